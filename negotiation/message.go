// Package negotiation is the protocol between a buyer and a seller, and the shape of the machines that speak it.
//
// A buyer sends a Request, and the seller answers with a Bid, which may be a refusal. Neither is stored. The buyer
// then awards a contract: some tasks of one job, each to be tried once.
//
// From then on each side repeats its whole position until the other confirms it. The buyer's Order says what it has
// awarded, recalled, cancelled and received. The seller's Statement carries numbered entries, in which every task of
// the contract appears exactly once: with a result, as returned unstarted, or as lost. Orders have versions and entries
// numbers, so a message that is dropped, doubled or overtaken does no harm. When the buyer has received every entry, the seller
// forgets all but the contract's number, and the buyer then forgets the contract.
//
// The machines (packages buyer, seller, subcontract and partner, joined by site) own no socket, disk, clock or
// goroutine. They take events with the time and add to a Batch, which their caller stores first and then acts on.
package negotiation

import (
	"slices"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// Message is one of these kinds. One from a newer version may have none of them, and is ignored.
type Message struct {
	Request   *Request   `msgpack:"request,omitempty"`
	Bid       *Bid       `msgpack:"bid,omitempty"`
	Order     *Order     `msgpack:"order,omitempty"`
	Statement *Statement `msgpack:"statement,omitempty"`
	// Petition asks for an agreement. It is repeated until a Standing answers it.
	Petition bool      `msgpack:"petition,omitempty"`
	Standing *Standing `msgpack:"standing,omitempty"`
	// Keeping says that a seller keeps files for a job. Release is the buyer's word, asked for or not, that it need not.
	Keeping *JobRef `msgpack:"keeping,omitempty"`
	Release *JobRef `msgpack:"release,omitempty"`
	// Standby is soft state, which StandDown ends. Call is the seller's word that it has room now.
	Standby   *Standby `msgpack:"standby,omitempty"`
	StandDown *JobRef  `msgpack:"stand_down,omitempty"`
	Call      *JobRef  `msgpack:"call,omitempty"`
	Catalog   []Copy   `msgpack:"catalog,omitempty"`
	// Hold and Held are the two positions in a booking.
	Hold *Hold `msgpack:"hold,omitempty"`
	Held *Held `msgpack:"held,omitempty"`
}

// JobRef names a job at a given buyer.
type JobRef struct {
	Epoch string `msgpack:"epoch"`
	Job   uint64 `msgpack:"job"`
}

// Copy says where a data set lies, as User, or the operator, last said. With no Path it has been removed.
type Copy struct {
	Name    string `msgpack:"name"`
	Site    string `msgpack:"site"`
	User    string `msgpack:"user,omitempty"`
	Path    string `msgpack:"path,omitempty"`
	Version int64  `msgpack:"version"`
}

// MaxCopies bounds a catalog.
const MaxCopies = 1500

// Standing tells a partner's site how its owner stands with the sender. It is repeated every minute.
type Standing struct {
	// Version rises, within an epoch, with every change.
	Epoch   string       `msgpack:"epoch"`
	Version uint64       `msgpack:"version"`
	State   access.State `msgpack:"state"`
	Terms   access.Terms `msgpack:"terms"`
	// Paid is how much of that site's purchases the sender has marked as paid.
	Paid money.Amount `msgpack:"paid,omitempty"`
}

// ContractID names a contract between two given sites. A buyer numbers its contracts with each seller from 1, without
// gaps, so that the seller can remember all that it has ever closed as one range.
type ContractID struct {
	// Epoch names the buyer's store.
	Epoch  string `msgpack:"epoch"`
	Number int    `msgpack:"number"`
}

// Terms is what a contract is for. It never changes.
type Terms struct {
	Brief `msgpack:"brief,noinline"`
	// Route is that of the offer. Terms with a Route or a Path have a Mandate.
	Route   string   `msgpack:"route,omitempty"`
	Path    Path     `msgpack:"path,omitempty"`
	Mandate *Mandate `msgpack:"mandate,omitempty"`

	Tasks   span.Set `msgpack:"tasks"`
	Attempt int      `msgpack:"attempt"`
	// Rate is that of the offer, and so is TaskTime unless that was a guess.
	Rate     money.Amount  `msgpack:"rate,omitempty"`
	TaskTime time.Duration `msgpack:"task_time,omitempty"`
	// Lanes is the most tasks that may run at once. Zero means no limit.
	Lanes int `msgpack:"lanes,omitempty"`
	// Tasks may start from StartIn after the award until StartWithin after it, or if that is zero for ever.
	StartIn     time.Duration `msgpack:"start_in,omitempty"`
	StartWithin time.Duration `msgpack:"start_within,omitempty"`
	// Forecast and Age are as in a request.
	Forecast forecast.Sketch `msgpack:"forecast,omitempty"`
	Age      time.Duration   `msgpack:"age,omitempty"`
	// Urgency orders the contracts of one job: the highest goes first.
	Urgency time.Duration `msgpack:"urgency,omitempty"`
	Follows *Follows      `msgpack:"follows,omitempty"`
	// Wary asks the seller to give the rest back if all the tasks that it has started fail.
	Wary bool `msgpack:"wary,omitempty"`
}

// Follows ties each task to the one with the same number in an earlier contract of the same job. It starts once that has
// succeeded, with its files in the folder As if that is set, and otherwise is returned.
type Follows struct {
	Contract int    `msgpack:"contract"`
	As       string `msgpack:"as,omitempty"`
}

// Period is when a contract's tasks may start, by one site's clock. Either end may be zero for none.
type Period struct {
	From  time.Time `msgpack:"from,omitempty"`
	Until time.Time `msgpack:"until,omitempty"`
}

// Period reads terms that have just come.
func (t *Terms) Period(now time.Time) (p Period) {
	if t.StartIn > 0 {
		p.From = now.Add(t.StartIn)
	}
	if t.StartWithin > 0 {
		p.Until = now.Add(t.StartWithin)
	}
	return p
}

// SetPeriod writes terms that are about to go.
func (t *Terms) SetPeriod(now time.Time, p Period) {
	t.StartIn, t.StartWithin = min(max(p.From.Sub(now), 0), MaxDuration), 0
	if !p.Until.IsZero() {
		t.StartWithin = min(max(p.Until.Sub(now), 1), MaxDuration)
	}
}

// Entry is how the contract starts in the book of a site that has it with peer.
func (b *Brief) Entry(peer, owner string) ledger.Entry {
	return ledger.Entry{Peer: peer, Owner: owner, Job: b.Job, Origin: b.Origin.Site, User: b.Origin.User, Command: ledger.CommandOf(&b.Step)}
}

// Order is the buyer's position in a contract.
type Order struct {
	Contract ContractID `msgpack:"contract"`
	// SellerEpoch names the store that made the bid. A seller with another cannot know what its former self ran.
	SellerEpoch string `msgpack:"seller_epoch"`
	// Version rises with every change below.
	Version uint64 `msgpack:"version"`
	// Confirmed is a version that the seller has said it has. If it has not, its store was restored from an older copy.
	Confirmed uint64 `msgpack:"confirmed,omitempty"`
	// Award is included until the seller has answered, so nothing can overtake it.
	Award     *Terms   `msgpack:"award,omitempty"`
	Recall    Recall   `msgpack:"recall"`
	Cancelled span.Set `msgpack:"cancelled,omitempty"`
	// Vacate is the tasks that the seller is to give up: unstarted ones are returned, and running ones saved or preempted.
	Vacate  span.Set `msgpack:"vacate,omitempty"`
	Receipt Receipt  `msgpack:"receipt"`
	// Cap is the most task time, in microseconds, that may be billed in all; money.Forever is no limit. Being a time, it
	// passes through subcontractors unchanged.
	Cap int64 `msgpack:"cap"`
	// Forecast, if set, replaces that of the terms.
	Forecast forecast.Sketch `msgpack:"forecast,omitempty"`
	// Suspended freezes the running tasks and starts no others.
	Suspended bool `msgpack:"suspended,omitempty"`
	// Lanes, if set, replaces that of the terms. It only rises.
	Lanes int `msgpack:"lanes,omitempty"`
	// Disown says that the buyer accepts nothing beyond Receipt: it gave the contract up, or has no record of it.
	Disown bool `msgpack:"disown,omitempty"`
}

// Recall asks, once for each Number, for up to Count unstarted tasks back.
type Recall struct {
	Number int `msgpack:"number,omitempty"`
	Count  int `msgpack:"count,omitempty"`
}

// Receipt says that the first Entries entries are on the buyer's disk, files included, and what they cost.
type Receipt struct {
	Entries int         `msgpack:"entries,omitempty"`
	Bill    ledger.Bill `msgpack:"bill"`
}

// Statement is the seller's position in a contract.
type Statement struct {
	Contract ContractID `msgpack:"contract"`
	// Closed says that the seller has no such contract and never will. It stands for the rest.
	Closed bool `msgpack:"closed,omitempty"`
	// Heard is the version of the latest order that the seller has stored.
	Heard uint64 `msgpack:"heard,omitempty"`
	// Cap is the cap in force as of that order: a lower one cannot take back time that was already used. Wants is the
	// cap that would see the contract through.
	Cap   int64 `msgpack:"cap,omitempty"`
	Wants int64 `msgpack:"wants,omitempty"`
	// Entries are numbered from 0, and these start at From.
	From    int     `msgpack:"from,omitempty"`
	Entries []Entry `msgpack:"entries,omitempty"`
	// Stuck is set while tasks that need allocations of their own cannot have them.
	Stuck bool `msgpack:"stuck,omitempty"`
	// Running and Waits are for people to read, and may be stale.
	Running []Started `msgpack:"running,omitempty"`
	Waits   string    `msgpack:"waits,omitempty"`
}

// MaxUnfetched bounds the bytes of a contract's entries that wait for their files; an honest seller's window is smaller.
const MaxUnfetched = 8 << 20

// The Waits that machines act on: a contract can start nothing more under its cap, its period has not begun, or
// its tasks follow others.
const (
	Following = "its tasks wait for the step before"
	AtCap     = "it has used up its part of the budget"
	Early     = "it holds the tasks until they may begin"
)

// Shift returns the statement with n added to the number of every task.
func (s *Statement) Shift(n int) *Statement {
	if n == 0 {
		return s
	}
	out := *s
	out.Running, out.Entries = slices.Clone(s.Running), slices.Clone(s.Entries)
	for i := range out.Running {
		out.Running[i].Task += n
	}
	for i := range out.Entries {
		e := &out.Entries[i]
		e.Returned, e.Lost, e.Results = e.Returned.Shift(n), e.Lost.Shift(n), slices.Clone(e.Results)
		for k := range e.Results {
			e.Results[k].Task += n
		}
		e.Checkpoints = slices.Clone(e.Checkpoints)
		for k := range e.Checkpoints {
			e.Checkpoints[k].Task += n
		}
	}
	return &out
}

// Started is a running task.
type Started struct {
	Task int       `msgpack:"task"`
	At   time.Time `msgpack:"at"`
}

// Entry settles some tasks of a contract.
type Entry struct {
	Results []work.Result `msgpack:"results,omitempty"`
	// Checkpoints are Saved results of tasks that went on. They settle nothing, and come before the rest.
	Checkpoints []work.Result `msgpack:"checkpoints,omitempty"`
	// Returned tasks never started. Declined is the reason, if the buyer had not asked for them.
	Returned span.Set `msgpack:"returned,omitempty"`
	Declined string   `msgpack:"declined,omitempty"`
	// Failing is set if that is because its tasks keep failing.
	Failing bool `msgpack:"failing,omitempty"`
	// Lacking lists inputs that the seller could get nowhere, if that is why.
	Lacking []blob.Sum `msgpack:"lacking,omitempty"`
	// Lost tasks may have started, and are no longer running. Loss is what happened.
	Lost span.Set `msgpack:"lost,omitempty"`
	Loss string   `msgpack:"loss,omitempty"`
}

// Files lists what the buyer must fetch before it accepts the entry.
func (e *Entry) Files() []blob.Ref {
	var refs []blob.Ref
	for i := range e.Results {
		refs = append(refs, e.Results[i].Files()...)
	}
	for i := range e.Checkpoints {
		refs = append(refs, e.Checkpoints[i].Checkpoint)
	}
	return refs
}

// Micros is the time that the entry's results are billed for.
func (e *Entry) Micros() (micros int64) {
	for i := range e.Results {
		micros = min(micros+e.Results[i].Billed().Microseconds(), money.Forever)
	}
	return micros
}

// Weight is about how many bytes the entry adds to a message.
func (e *Entry) Weight() int {
	n := 64 + 16*(len(e.Returned)+len(e.Lost)) + 70*len(e.Lacking)
	for i := range e.Results {
		n += e.Results[i].Weight()
	}
	for i := range e.Checkpoints {
		n += e.Checkpoints[i].Weight()
	}
	return n
}
