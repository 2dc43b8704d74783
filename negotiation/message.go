// Package negotiation is the protocol between a buyer and a seller, and the shape of the machines that speak it.
//
// A buyer sends a Request, and the seller answers with a Bid, which may be a refusal. Neither is stored. The buyer
// then awards a contract: some tasks of one job, each to be tried once.
//
// From then on each side repeats its whole position until the other confirms it. The buyer's Order says what it has
// awarded, recalled, cancelled and received. The seller's Statement carries numbered entries, in which every task of
// the contract appears exactly once: with a result, as returned unstarted, or as lost. Everything in both only grows,
// so a message that is dropped, doubled or overtaken does no harm. When the buyer has received every entry, the seller
// forgets all but the contract's number, and the buyer then forgets the contract.
//
// The machines (packages buyer and seller, joined by site) own no socket, disk, clock or goroutine. They take events
// with the time and add to a Batch, which their caller stores first and then acts on.
package negotiation

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// Message is one of the four kinds. One from a newer version may have none of them, and is ignored.
type Message struct {
	Request   *Request   `msgpack:"request,omitempty"`
	Bid       *Bid       `msgpack:"bid,omitempty"`
	Order     *Order     `msgpack:"order,omitempty"`
	Statement *Statement `msgpack:"statement,omitempty"`
}

// Request asks what a seller would offer for the tasks of a step that have not started.
type Request struct {
	Round int64 `msgpack:"round"`
	// Epoch and Job name the job, if it exists yet, so that the seller does not count it as being in its own way.
	Epoch string `msgpack:"epoch"`
	Job   uint64 `msgpack:"job,omitempty"`
	// Step has its inputs and lines left out.
	Step  job.Step `msgpack:"step"`
	Tasks int      `msgpack:"tasks"`
	// Estimate is the buyer's figure for one task at this seller, if it has one.
	Estimate time.Duration `msgpack:"estimate,omitempty"`
}

// Bid answers a Request. It holds nothing, and counts only in the round that asked for it.
type Bid struct {
	Round int64 `msgpack:"round"`
	// Epoch names the seller's store.
	Epoch string `msgpack:"epoch"`
	// Holding is how many of the job's tasks the seller has and could give back.
	Holding int `msgpack:"holding,omitempty"`
	// Refusal, if set, stands for the rest.
	Refusal *Refusal `msgpack:"refusal,omitempty"`

	Openings availability.Openings `msgpack:"openings,omitempty"`
	TaskTime time.Duration         `msgpack:"task_time,omitempty"`
	// Guessed is set when TaskTime rests on nothing.
	Guessed bool `msgpack:"guessed,omitempty"`
	// Price is for a core-hour, and Rate for an hour of one task, its memory and GPUs included.
	Price money.Amount `msgpack:"price,omitempty"`
	Rate  money.Amount `msgpack:"rate,omitempty"`
	// Ignores names options of the step that have no effect at this site.
	Ignores string `msgpack:"ignores,omitempty"`
}

// Refusal is why a site makes no offer, in words that a person can act on.
type Refusal struct {
	Reason string `msgpack:"reason"`
	// Final is set when waiting will not help.
	Final bool `msgpack:"final,omitempty"`
	// NoCommand is set when the site lacks the step's program.
	NoCommand bool `msgpack:"no_command,omitempty"`
}

// Never returns a final refusal.
func Never(format string, args ...any) *Refusal {
	return &Refusal{Reason: Clip(fmt.Sprintf(format, args...)), Final: true}
}

// NotNow returns a refusal that may pass.
func NotNow(format string, args ...any) *Refusal {
	return &Refusal{Reason: Clip(fmt.Sprintf(format, args...))}
}

// Clip cuts a reason to the length that a message may carry.
func Clip(reason string) string { return reason[:min(len(reason), work.MaxNote)] }

// ContractID names a contract between two given sites. A buyer numbers its contracts with each seller from 1, without
// gaps, so that the seller can remember all that it has ever closed as one range.
type ContractID struct {
	// Epoch names the buyer's store.
	Epoch  string `msgpack:"epoch"`
	Number int    `msgpack:"number"`
}

// Terms is what a contract is for. It never changes.
type Terms struct {
	// Job is the id that users see.
	Job       string       `msgpack:"job"`
	JobNumber uint64       `msgpack:"job_number"`
	JobName   string       `msgpack:"job_name"`
	Step      job.Step     `msgpack:"step"`
	Tasks     span.Set     `msgpack:"tasks"`
	Attempt   int          `msgpack:"attempt"`
	Rate      money.Amount `msgpack:"rate,omitempty"`
	// Lanes is this contract's part of the step's throttle. Zero means no limit.
	Lanes int `msgpack:"lanes,omitempty"`
}

// Order is the buyer's position in a contract.
type Order struct {
	Contract ContractID `msgpack:"contract"`
	// SellerEpoch names the store that made the bid. A seller with another cannot know what its former self ran.
	SellerEpoch string `msgpack:"seller_epoch"`
	// Version rises with every change below.
	Version uint64 `msgpack:"version"`
	// Award is included until the seller has answered, so nothing can overtake it.
	Award     *Terms   `msgpack:"award,omitempty"`
	Recall    Recall   `msgpack:"recall"`
	Cancelled span.Set `msgpack:"cancelled,omitempty"`
	Receipt   Receipt  `msgpack:"receipt"`
	// Disown says that the buyer has no record of the contract: its disk was lost.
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
	// Entries are numbered from 0, and these start at From.
	From    int     `msgpack:"from,omitempty"`
	Entries []Entry `msgpack:"entries,omitempty"`
	// Running and Waits are for people to read, and may be stale.
	Running []Started `msgpack:"running,omitempty"`
	Waits   string    `msgpack:"waits,omitempty"`
}

// Started is a running task.
type Started struct {
	Task int       `msgpack:"task"`
	At   time.Time `msgpack:"at"`
}

// Entry settles some tasks of a contract.
type Entry struct {
	Results []work.Result `msgpack:"results,omitempty"`
	// Returned tasks never started. Declined is the reason, if the buyer had not asked for them.
	Returned span.Set `msgpack:"returned,omitempty"`
	Declined string   `msgpack:"declined,omitempty"`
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
	return refs
}

// Weight is about how many bytes the entry adds to a message.
func (e *Entry) Weight() int {
	n := 64 + 16*(len(e.Returned)+len(e.Lost))
	for i := range e.Results {
		n += e.Results[i].Weight()
	}
	return n
}

// Check refuses a message that no honest site sends. The machines rely on it.
func (m *Message) Check() error {
	var ok bool
	var err error
	switch {
	case m.Request != nil:
		r := m.Request
		ok, err = count(r.Tasks) && duration(r.Estimate), r.Step.Check()
	case m.Bid != nil:
		ok = m.Bid.sound()
	case m.Order != nil:
		ok = m.Order.sound()
		if m.Order.Award != nil {
			err = m.Order.Award.Step.Check()
		}
	case m.Statement != nil:
		ok = m.Statement.sound()
	default:
		return nil
	}
	if err == nil && !ok {
		err = errors.New("a message has a value out of range")
	}
	return err
}

// MaxDuration bounds every duration in a message.
const MaxDuration = 10 * 365 * 24 * time.Hour

func count(n int) bool              { return n >= 0 && n <= job.MaxTasks }
func duration(d time.Duration) bool { return d >= 0 && d <= MaxDuration }
func amount(a money.Amount) bool    { return a >= 0 && a <= money.Max }
func text(s string) bool            { return len(s) <= work.MaxNote }

func (id ContractID) sound() bool {
	for _, c := range id.Epoch {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') {
			return false
		}
	}
	return id.Number > 0 && id.Number < math.MaxInt && id.Epoch != "" && len(id.Epoch) <= 32
}

func (b *Bid) sound() bool {
	if !count(b.Holding) || !text(b.Epoch) || !text(b.Ignores) {
		return false
	}
	if b.Refusal != nil {
		return text(b.Refusal.Reason)
	}
	var last time.Duration
	for _, o := range b.Openings {
		if o.Slots < 1 || !count(o.Slots) || !duration(o.In) || o.In < last {
			return false
		}
		last = o.In
	}
	return len(b.Openings) > 0 && len(b.Openings) <= availability.MaxOpenings &&
		b.TaskTime > 0 && duration(b.TaskTime) && amount(b.Price) && amount(b.Rate)
}

func (o *Order) sound() bool {
	if t := o.Award; t != nil && (t.Tasks.Empty() || !t.Tasks.Within(t.Step.Tasks()) || t.Attempt < 1 ||
		!amount(t.Rate) || !count(t.Lanes) || !text(t.Job) || !text(t.JobName)) {
		return false
	}
	return o.Contract.sound() && count(o.Recall.Count) && o.Cancelled.Within(job.MaxTasks) &&
		o.Receipt.Entries >= 0 && amount(o.Receipt.Bill.Charge)
}

func (s *Statement) sound() bool {
	for _, e := range s.Entries {
		if !e.Returned.Within(job.MaxTasks) || !e.Lost.Within(job.MaxTasks) || !text(e.Declined) || !text(e.Loss) {
			return false
		}
		for i := range e.Results {
			if e.Results[i].Check() != nil {
				return false
			}
		}
	}
	for _, r := range s.Running {
		if (&work.Result{Task: r.Task, Started: r.At}).Check() != nil {
			return false
		}
	}
	return s.Contract.sound() && s.From >= 0 && text(s.Waits)
}
