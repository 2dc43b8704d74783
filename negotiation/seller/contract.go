package seller

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// contract is an accepted award. Its terms and each of its entries are records of their own.
type contract struct {
	Buyer string                 `msgpack:"buyer"`
	ID    negotiation.ContractID `msgpack:"id"`
	// Rank is its place among all the site's contracts.
	Rank uint64 `msgpack:"rank"`
	// Heard is the version of the last order applied.
	Heard     uint64   `msgpack:"heard"`
	Held      span.Set `msgpack:"held,omitempty"`
	Cancelled span.Set `msgpack:"cancelled,omitempty"`
	Vacated   span.Set `msgpack:"vacated,omitempty"`
	// Blocked tasks are held too, but wait for those that they follow. Feeds counts the records of what those made.
	Blocked   span.Set `msgpack:"blocked,omitempty"`
	Feeds     int      `msgpack:"feeds,omitempty"`
	Suspended bool     `msgpack:"suspended,omitempty"`
	// Unsent has the newest checkpoint of each running task, until it goes into an entry.
	Unsent []work.Result `msgpack:"unsent,omitempty"`
	// Recall is the number of the last recall, and Owed how many tasks it may still take.
	Recall int `msgpack:"recall,omitempty"`
	Owed   int `msgpack:"owed,omitempty"`
	// Received counts the entries that the buyer has.
	Received int `msgpack:"received,omitempty"`
	// Ready is set once the inputs are here.
	Ready bool `msgpack:"ready,omitempty"`
	// Disowned is set when there is no buyer any more to give results to.
	Disowned bool `msgpack:"disowned,omitempty"`
	// Ran is the tasks that have ended by themselves, and their time.
	Ran    ledger.Bill        `msgpack:"ran"`
	Period negotiation.Period `msgpack:"period"`
	// Queue is the named queue that admitted it.
	Queue string `msgpack:"queue,omitempty"`
	// Since is when its job began to wait.
	Since time.Time `msgpack:"since"`
	// Burden is what it counts for if its award was declined.
	Burden int `msgpack:"burden,omitempty"`

	Entry ledger.Entry `msgpack:"entry"`
	// Price is what a core-hour was at the time Priced.
	Price  money.Amount `msgpack:"price,omitempty"`
	Priced time.Time    `msgpack:"priced"`
	// Worked is the microseconds that results have been billed for. It stays within both the buyer's Cap and what its
	// credit has allowed.
	Worked int64 `msgpack:"worked,omitempty"`
	Cap    int64 `msgpack:"cap,omitempty"`
	Lanes  int   `msgpack:"lanes,omitempty"`

	// wants is the cap that the buyer was last asked for.
	allowed, wants int64
	// guessed is set while the task time rests on nothing, and early until the period begins.
	guessed, early bool
	// succeeded is set once a task has: until then its time says nothing of the next job's.
	succeeded bool
	// followers are the contracts that follow this one. Fed is the input that each task got from the one that it follows,
	// and unsaved those of them that are not stored yet.
	followers []*contract
	fed       map[int]job.Input
	unsaved   []job.TaskInput
	// folder is the Key of its leases.
	folder string
	// hesitates is until when it starts nothing, unless the buyer speaks first.
	hesitates time.Time
	// ran names the allocations that the audit has for it.
	ran []work.Tag

	key    string
	terms  negotiation.Terms
	demand queue.Demand
	leases []*lease
	// waitlist is set while it is not in line.
	waitlist *waitlist
	// entries are those that the buyer has not received, and draft is the one still being written.
	entries []negotiation.Entry
	draft   negotiation.Entry
	// kept is the bytes of the entries' messages and of their files.
	kept weight
	// sent counts the entries sent, and repeats the times in a row that some went unconfirmed.
	sent, repeats int
	resend        negotiation.Alarm
	waits         string
	stuck         bool
	// losses counts the times that tasks were lost since one last ended by itself.
	losses int
	streak streak

	fetching      bool
	fetchFailures int
	fetchFailure  string
	refetch       negotiation.Alarm
}

func (s *Seller) add(c *contract) {
	t := &c.terms
	c.demand = queue.Demand{
		Job: t.Origin.Key(), User: t.Origin.Submitter(), Need: t.Step.Need, Lanes: cmp.Or(c.Lanes, t.Lanes),
		Urgency: t.Urgency, Forecast: t.Forecast, Since: c.Since,
	}
	c.folder = folderKey(t)
	c.sent = c.Received
	c.resend.Ring = func(time.Time) {
		c.sent = c.Received
		c.repeats++
		s.news.Add(c)
	}
	c.refetch.Ring = func(time.Time) { s.fetch(c) }
	s.contracts[c.key], s.line = c, append(s.line, c)
	s.ofJob[c.demand.Job] = append(s.ofJob[c.demand.Job], c)
	s.shares.count(c, 1)
}

// hesitation is how long, after a restart, tasks that may not run twice wait for the buyer to show whether the store is
// up to date. It is short, since the buyer may be asleep.
const hesitation = 10 * time.Second

func (s *Seller) restoreContracts(now time.Time, records negotiation.Reader) error {
	err := negotiation.Each(records, contractsKey, func(_ string, c *contract) error {
		c.key = c.ID.Key(c.Buyer)
		if _, err := negotiation.Get(records, termsKey+c.key, &c.terms); err != nil {
			return err
		}
		if !c.terms.Step.Repeatable() {
			c.hesitates = now.Add(hesitation)
		}
		s.add(c)
		s.setAside(c, c.Worked)
		s.fetch(c)
		s.news.Add(c)
		if err := s.restoreFeeds(records, c); err != nil {
			return err
		}
		return negotiation.Each(records, entriesKey+c.key+"/", func(_ string, e *negotiation.Entry) error {
			c.entries, c.kept = append(c.entries, *e), c.kept.plus(e, 1)
			return nil
		})
	})
	slices.SortFunc(s.line, func(a, b *contract) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, c := range s.line {
		if leader := s.leader(c); leader != nil {
			leader.followers = append(leader.followers, c)
		}
	}
	return err
}

// Order brings a contract up to the buyer's position, and always answers. If the order awards a new contract that
// the caller has reason to decline, refusal is that.
func (s *Seller) Order(now time.Time, buyer string, o *negotiation.Order, refusal *negotiation.Refusal) {
	c := s.contracts[o.Contract.Key(buyer)]
	if c == nil {
		if o.Award != nil && s.deaf(buyer) {
			return
		}
		if c = s.accept(now, buyer, o, refusal); c == nil {
			s.Out.Send(buyer, negotiation.Message{Statement: &negotiation.Statement{Contract: o.Contract, Closed: true}})
			s.Out.Urgent = true
			return
		}
	}
	s.news.Add(c)
	if !c.hesitates.IsZero() {
		c.hesitates, s.unsettled = time.Time{}, true
	}
	// A seller that knows less than it has told the buyer cannot say which tasks have run.
	if o.Disown || o.Confirmed > c.Heard || o.Receipt.Entries > c.Received+len(c.entries) {
		s.disown(c)
	}
	if o.Version <= c.Heard {
		return
	}
	c.Heard = o.Version
	s.touch(c)
	s.receipt(now, c, o.Receipt)
	c.Cap = max(o.Cap, min(c.Cap, c.committed(now)))
	c.Lanes, c.demand.Lanes = o.Lanes, cmp.Or(o.Lanes, c.terms.Lanes)
	if len(o.Forecast) > 0 {
		c.demand.Forecast = o.Forecast
	}
	s.cancel(c, o.Cancelled)
	s.vacate(c, o.Vacate)
	if c.Suspended != o.Suspended {
		c.Suspended, s.Out.Urgent = o.Suspended, true
		for _, l := range c.leases {
			s.tell(l.allocation, work.Order{Pause: &work.Pause{Lease: l.ID, On: c.Suspended}})
		}
	}
	if o.Recall.Number > c.Recall {
		c.Recall, c.Owed, s.Out.Urgent = o.Recall.Number, o.Recall.Count, true
		s.repay(c)
		for _, l := range c.leases {
			if c.Owed > 0 {
				s.release(l)
			}
		}
	}
}

// accept makes a contract of an award that has not been seen before. One that the site cannot honour is still made,
// and declined in its first entry.
func (s *Seller) accept(now time.Time, buyer string, o *negotiation.Order, refusal *negotiation.Refusal) *contract {
	if !s.Fresh(buyer, o) {
		return nil
	}
	s.counters.Contracts++
	negotiation.Put(&s.Out, countersKey, s.counters)
	t := *o.Award
	if err := t.Unseal(s.Notary); err != nil && refusal == nil {
		refusal = negotiation.Never("%v", err)
	}
	t.Mandate = nil
	c := &contract{
		Buyer: buyer, ID: o.Contract, Rank: s.counters.Contracts, Held: t.Tasks, Period: t.Period(now), Since: now.Add(-t.Age),
		Entry: t.Entry(buyer, s.Owners[buyer]), key: o.Contract.Key(buyer), terms: t,
	}
	negotiation.Put(&s.Out, termsKey+c.key, t)
	var sale sale
	if refusal == nil {
		sale, refusal = s.consider(now, buyer, &t.Origin, t.Path, &t.Step, t.Attempt)
	}
	if refusal != nil || sale.rate > t.Rate {
		c.Burden = burden(&t.Step)
	}
	s.add(c)
	s.touch(c)
	s.Out.Urgent = true
	switch {
	case refusal != nil:
		s.decline(c, refusal.Reason)
	case sale.rate > t.Rate:
		s.decline(c, "its price has risen since its bid")
	default:
		c.take(sale.class)
		c.Price, c.Priced, c.Ready = sale.price, sale.priced, len(t.Step.Files()) == 0
		if b := s.dismiss(buyer, c.demand.Job); b != nil {
			c.demand.Called = b.Called
		}
		s.follow(c)
		s.fetch(c)
	}
	return c
}

func (c *contract) take(class *queue.Class) {
	c.demand.Class, c.demand.Need, c.Entry.RunAs = class, class.Need, class.RunAs
	c.Queue = class.Queue
}

// resting reports whether all that is left of the contract runs in allocations of its own, and needs no thought.
func (c *contract) resting() bool {
	return c.Held.Empty() && c.waits == "" && !c.stuck && c.Owed == 0 && c.demand.Class != nil && c.demand.Class.Own && c.Blocked.Empty()
}

// open counts the tasks that have not been settled.
func (c *contract) open() int { return c.Held.Len() + c.Blocked.Len() + c.leased() }

// unleased is the tasks that no agent has.
func (c *contract) unleased() span.Set { return c.Held.Union(c.Blocked) }

func (c *contract) leased() (n int) {
	for _, l := range c.leases {
		n += l.Tasks.Len()
	}
	return n
}

// results lists the files of the entries that the buyer has not received.
func (c *contract) results() []blob.Ref {
	refs := append(c.draft.Files(), (&negotiation.Entry{Checkpoints: c.Unsent}).Files()...)
	for i := range c.entries {
		refs = append(refs, c.entries[i].Files()...)
	}
	return refs
}

// touch notes that a contract has changed.
func (s *Seller) touch(c *contract) {
	s.wake(c)
	s.changed.Add(c)
	s.news.Add(c)
	s.unsettled = true
}

// giveBack returns held tasks to the buyer.
func (s *Seller) giveBack(c *contract, tasks span.Set) {
	if !tasks.Empty() {
		c.Held, c.draft.Returned = c.Held.Minus(tasks), c.draft.Returned.Union(tasks)
		c.Blocked = c.Blocked.Minus(tasks)
		s.touch(c)
		s.abandon(c, tasks)
		s.Out.Urgent = true
	}
}

func (s *Seller) decline(c *contract, reason string) {
	if tasks := c.unleased(); !tasks.Empty() {
		c.draft.Declined = negotiation.Clip(reason)
		s.giveBack(c, tasks)
	}
}

// lost notes a loss of tasks. A site that keeps losing them gives the rest back before it loses those too.
func (s *Seller) lost(c *contract, reason string) {
	const patience = 3
	if c.losses++; c.losses >= patience {
		s.decline(c, "it keeps losing tasks: "+reason)
	}
}

// repay gives the buyer the held tasks that its recall is still owed.
func (s *Seller) repay(c *contract) {
	tasks := c.unleased().Last(c.Owed)
	c.Owed -= tasks.Len()
	s.giveBack(c, tasks)
}

func (s *Seller) cancel(c *contract, tasks span.Set) {
	if tasks = tasks.Minus(c.Cancelled); tasks.Empty() {
		return
	}
	c.Cancelled, s.Out.Urgent = c.Cancelled.Union(tasks), true
	s.giveBack(c, c.unleased().Intersect(tasks))
	for _, l := range c.leases {
		s.cancelLeased(l, tasks)
	}
}

// disown stops a contract whose buyer is gone, and drops its results.
func (s *Seller) disown(c *contract) {
	if !c.Disowned {
		c.Disowned = true
		s.cancel(c, c.terms.Tasks)
		s.touch(c)
	}
}

func (s *Seller) fetch(c *contract) {
	if !c.Ready && !c.fetching && c.open() > 0 {
		c.fetching = true
		s.Out.Fetches = append(s.Out.Fetches, negotiation.Fetch{Site: c.Buyer, Contract: c.ID, Inputs: true, Files: c.terms.Step.Files(), From: s.holders(c)})
	}
}

// Fetched takes the answer to a fetch of inputs.
func (s *Seller) Fetched(now time.Time, f negotiation.Fetch, end negotiation.Fetched) {
	c := s.contracts[f.Contract.Key(f.Site)]
	if c == nil {
		return
	}
	c.fetching, c.fetchFailure = false, end.Failure
	s.touch(c)
	switch {
	case end.Failure == "":
		c.Ready, s.Out.Urgent = true, true
	case len(end.Missing) > 0:
		c.draft.Lacking = end.Missing[:min(len(end.Missing), 1000)]
		s.decline(c, "it could not get the inputs: "+end.Failure)
	default:
		s.Clock.Set(&c.refetch, now.Add(negotiation.Resend(c.fetchFailures)))
		c.fetchFailures++
	}
}

// pace is how long the contract's tasks take, as far as can be told.
func (c *contract) pace(now time.Time) pace {
	p := pace{ended: c.Ran.Attempts, took: float64(c.Ran.Micros) / 1e6}
	if !c.succeeded && c.terms.Wary {
		// A site that fails everything must not look fast.
		p = pace{}
	}
	for _, l := range c.leases {
		for _, r := range l.Running {
			p.running++
			p.runningFor += max(now.Sub(r.Noticed), 0).Seconds()
		}
	}
	return p
}

// waits says why none of a contract's held tasks can start, if that is so.
func (s *Seller) waits(now time.Time, c *contract) string {
	class := c.demand.Class
	switch {
	case c.Held.Empty() && !c.Blocked.Empty() && len(c.leases) == 0:
		return negotiation.Following
	case c.Held.Empty():
		return ""
	case c.Suspended:
		return "it is suspended"
	case s.booked.waits[c] != "" && len(c.leases) == 0:
		return s.booked.waits[c]
	case c.early:
		return negotiation.Early
	case !c.Ready && c.fetchFailure != "":
		return negotiation.Clip("it cannot fetch the inputs: " + c.fetchFailure)
	case !c.Ready:
		return "it is fetching the inputs"
	case class == nil:
		return "it cannot yet use its batch system"
	case !c.demand.Ready && c.terms.Wary && c.streak.long():
		return "its last tasks failed, and it waits to see how the running ones do"
	case !c.demand.Ready:
		return "it keeps too many results that have not been collected"
	case len(c.leases) > 0:
		return ""
	case c.demand.Unfunded == c.Held.Len():
		return negotiation.AtCap
	}
	for _, a := range s.allocations {
		if p := &a.Pilot; !p.Live() && !p.Closed && p.Partition == class.Partition && p.Shape.RunAs == class.RunAs {
			if s.config.Rules.LRM == queue.Local {
				return ""
			} else if class.Own && p.Job != c.demand.Job {
				continue
			}
			return negotiation.Clip(a.describe(s.config.Rules.LRM))
		}
	}
	return negotiation.Clip(cmp.Or(s.queue.Blocked(now, class), s.queue.Behind(class)))
}

// Running finds the lease in which a buyer's task runs.
func (s *Seller) Running(buyer string, id negotiation.ContractID, task int) (work.Tag, work.LeaseID, bool) {
	if c := s.contracts[id.Key(buyer)]; c != nil {
		for _, l := range c.leases {
			if l.Tasks.Has(task) {
				return l.allocation.Tag, l.ID, true
			}
		}
	}
	return "", 0, false
}

func (c *contract) entryKey(n int) string {
	return entriesKey + c.key + "/" + negotiation.Padded(uint64(n))
}
