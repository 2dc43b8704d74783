package seller

import (
	"slices"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

const (
	// maxEntry and maxWindow bound the bytes of an entry, and of the entries that are on their way unconfirmed.
	maxEntry  = 256 << 10
	maxWindow = 4 << 20
	// No more of a buyer's tasks are leased while its uncollected results weigh more than these.
	maxKeptInline = 64 << 20
	maxKeptFiles  = 20 << 30
)

// weight is the bytes that entries hold in memory and in files.
type weight struct{ inline, files int64 }

func (w weight) plus(e *negotiation.Entry, sign int64) weight {
	w.inline += sign * int64(e.Weight())
	for _, f := range e.Files() {
		w.files += sign * f.Size
	}
	return w
}

// seal turns a contract's draft into stored entries.
func (s *Seller) seal(c *contract) {
	rest := c.draft
	c.draft = negotiation.Entry{}
	for len(rest.Results)+len(rest.Returned)+len(rest.Lost)+len(rest.Checkpoints) > 0 {
		e, n := rest, 0
		for size := 0; n < len(rest.Results) && size < maxEntry; n++ {
			size += rest.Results[n].Weight()
		}
		e.Results, rest = rest.Results[:n], negotiation.Entry{Results: rest.Results[n:]}
		negotiation.Put(&s.Out, c.entryKey(c.Received+len(c.entries)), e)
		c.entries, c.kept = append(c.entries, e), c.kept.plus(&e, 1)
	}
}

// drop forgets the entries before number n.
func (s *Seller) drop(c *contract, n int) {
	for ; c.Received < n; c.Received++ {
		s.Out.Delete(c.entryKey(c.Received))
		c.kept = c.kept.plus(&c.entries[0], -1)
		c.entries = c.entries[1:]
	}
	c.sent = max(c.sent, c.Received)
}

func (s *Seller) receipt(now time.Time, c *contract, r negotiation.Receipt) {
	if r.Entries <= c.Received || r.Entries > c.Received+len(c.entries) {
		return
	}
	s.drop(c, r.Entries)
	c.repeats = 0
	s.Clock.Clear(&c.resend)
	if bill := r.Bill.At(c.terms.Rate, c.Worked); bill != c.Entry.Bill && bill.Micros >= c.Entry.Bill.Micros {
		s.Post(now, negotiation.Sold, c.key, &c.Entry, bill, 0)
		s.setAside(c, c.allowed)
	}
}

// store records a contract, or forgets it if nothing of it is left.
func (s *Seller) store(now time.Time, c *contract) {
	c.sendCheckpoints()
	s.seal(c)
	if c.Disowned {
		s.drop(c, c.Received+len(c.entries))
	}
	if c.open() > 0 || len(c.entries) > 0 {
		s.storeFeeds(c)
		negotiation.Put(&s.Out, contractsKey+c.key, c)
		return
	}
	s.desk.Close(now, c.key, &c.Entry, c.terms.Rate, c.Worked)
	s.Out.Delete(contractsKey + c.key)
	s.Out.Delete(termsKey + c.key)
	for n := range c.Feeds {
		s.Out.Delete(c.feedKey(n))
	}
	s.Clock.Clear(&c.resend)
	s.Clock.Clear(&c.refetch)
	delete(s.contracts, c.key)
	s.shares.count(c, -1)
	is, job := func(o *contract) bool { return o == c }, c.demand.Job
	if s.line, s.ofJob[job] = slices.DeleteFunc(s.line, is), slices.DeleteFunc(s.ofJob[job], is); len(s.ofJob[job]) == 0 {
		delete(s.ofJob, job)
	}
}

// state sends the seller's position, with as many unsent entries as the window allows.
func (s *Seller) state(now time.Time, c *contract) {
	if c.Disowned {
		return
	}
	st := &negotiation.Statement{Contract: c.ID, Closed: true}
	if s.contracts[c.key] == c {
		st = &negotiation.Statement{Contract: c.ID, Heard: c.Heard, Cap: c.Cap, Wants: c.wants, From: c.sent, Waits: c.waits, Stuck: c.stuck}
		window := 0
		for i := 0; i < len(c.entries) && window < maxWindow; i++ {
			window += c.entries[i].Weight()
			if c.Received+i == c.sent {
				st.Entries = append(st.Entries, c.entries[i])
				c.sent++
			}
		}
		for _, l := range c.leases {
			for _, r := range l.Running {
				st.Running = append(st.Running, negotiation.Started{Task: r.Task, At: r.At})
			}
		}
		if len(c.entries) > 0 && !c.resend.IsSet() {
			s.Clock.Set(&c.resend, now.Add(negotiation.Resend(c.repeats)))
		}
	}
	s.Out.Send(c.Buyer, negotiation.Message{Statement: st})
}

// settle adds a task's result to its contract.
func (s *Seller) settle(now time.Time, l *lease, r work.Result) {
	c := l.contract
	// No agent's word makes a task longer than this site's own clock allows.
	r.Took = min(r.Took, max(now.Sub(l.At), 0))
	// When a task may take all of an allocation, the LRM's limit can come just before the agent's.
	if r.Outcome == work.Lost && !c.terms.Step.Checkpoint && l.Limit > 0 && l.allocation.Pilot.Shape.Time > 0 && r.Took >= l.Limit-l.Limit/50 {
		r.Outcome, r.Note = work.TimedOut, "it reached its time limit"
	}
	// An older agent takes Vacate for a plain Cancel.
	if r.Outcome == work.Preempted || r.Outcome == work.Cancelled && c.Vacated.Has(r.Task) && !c.Cancelled.Has(r.Task) && !l.Capped {
		r.Preempt(r.Note)
	}
	l.secure(&r)
	s.charge(l, &r)
	if r.Outcome != work.Exited && r.Exit == 0 {
		r.Exit = 1
	}
	switch r.Outcome {
	case work.Exited, work.TimedOut:
		c.Ran, c.losses, c.succeeded = c.Ran.Add(r.Took, 0), 0, c.succeeded || r.OK()
	case work.Saved:
		c.losses = 0
	case work.Lost:
		s.lost(c, r.Note)
	case work.Cancelled, work.Capped, work.Preempted:
	}
	c.streak.add(&r)
	s.keep(now, c, &r)
	s.lead(c, &r)
	c.draft.Results = append(c.draft.Results, r)
}

// audit records that a contract has run in an allocation.
func (s *Seller) audit(now time.Time, l *lease) {
	c, a := l.contract, l.allocation
	if c.Entry.At.IsZero() {
		s.Post(now, negotiation.Sold, c.key, &c.Entry, c.Entry.Bill, 0)
	}
	if a.id != "" && !slices.Contains(c.ran, a.Tag) {
		c.ran = append(c.ran, a.Tag)
		negotiation.Put(&s.Out, negotiation.Runs+c.key+"/"+string(a.Tag), a.id)
	}
}
