package seller

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// allocation is a job in the LRM. It is stored before it is submitted.
type allocation struct {
	Tag   work.Tag    `msgpack:"tag"`
	Pilot queue.Pilot `msgpack:"pilot"`
	// Stopped is set if it was cancelled while it waited.
	Stopped bool `msgpack:"stopped,omitempty"`
	// Cursor is how far its agent's events have been applied.
	Cursor    uint64       `msgpack:"cursor,omitempty"`
	LastLease work.LeaseID `msgpack:"last_lease,omitempty"`
	Leases    []*lease     `msgpack:"leases,omitempty"`
	// Fault is why its agent could not work.
	Fault string `msgpack:"fault,omitempty"`

	// id and reason are the LRM's name for it and words on why it waits.
	id, reason string
	// stored is the cursor that the caller was last told about.
	stored uint64
	ended  bool
}

func (a *allocation) describe(lrm string) string {
	switch {
	case a.id == "":
		return fmt.Sprintf("it is submitting an allocation to %s", lrm)
	case a.reason == "":
		return fmt.Sprintf("its allocation waits as %s job %s", lrm, a.id)
	}
	return fmt.Sprintf("its allocation waits as %s job %s (%s)", lrm, a.id, a.reason)
}

func tagPrefix(epoch string) string { return "souk-" + epoch + "-" }

// News is what has become of an allocation.
type News struct {
	Tag work.Tag
	// ID and Reason are the LRM's name for it and words on why it waits, if they have changed.
	ID, Reason string
	// Events are its agent's, in order, up to Cursor.
	Events []work.Event
	Cursor uint64
	// Ended says that no task runs in it and no event will come. Refused says that the LRM would not run it. In both
	// cases Reason says why.
	Ended, Refused bool
}

func (s *Seller) restoreAllocations(now time.Time, records negotiation.Reader) error {
	return negotiation.Each(records, allocationsKey, func(_ string, a *allocation) error {
		a.Pilot.Old, a.stored = s.config.Rules.LRM == queue.Local, a.Cursor
		s.allocations = append(s.allocations, a)
		s.command(a, negotiation.Command{Verb: negotiation.Resume, Shape: a.Pilot.Shape, Cursor: a.Cursor})
		// The last orders may not have reached the agent.
		for _, l := range a.Leases {
			c := s.contracts[l.Contract]
			if c == nil {
				return fmt.Errorf("allocation %s holds tasks of contract %s, of which there is no record", a.Tag, l.Contract)
			}
			l.contract, l.allocation, l.since = c, a, now
			c.leases = append(c.leases, l)
			s.tellLease(l)
			if s.cancelLeased(l, c.Cancelled); l.Capped {
				s.cancelLeased(l, l.Tasks)
			}
			s.vacateLeased(l, c.Vacated)
			s.tell(a, work.Order{Pause: &work.Pause{Lease: l.ID, On: c.Suspended}})
			if l.Releasing {
				s.tell(a, work.Order{Release: l.ID})
			}
		}
		if a.Pilot.Closed {
			s.close(a)
		}
		return nil
	})
}

func (s *Seller) storeAllocation(a *allocation) {
	key := allocationsKey + string(a.Tag)
	if a.ended {
		s.Out.Delete(key)
		return
	}
	negotiation.Put(&s.Out, key, a)
	if a.stored != a.Cursor {
		a.stored = a.Cursor
		s.command(a, negotiation.Command{Verb: negotiation.Stored, Cursor: a.Cursor})
	}
}

func (s *Seller) command(a *allocation, c negotiation.Command) {
	c.Tag = a.Tag
	s.Out.Commands = append(s.Out.Commands, c)
}

func (s *Seller) tell(a *allocation, o work.Order) {
	s.command(a, negotiation.Command{Verb: negotiation.Tell, Order: o})
}

func (s *Seller) close(a *allocation) {
	if a.Stopped {
		s.command(a, negotiation.Command{Verb: negotiation.Stop})
	} else {
		s.tell(a, work.Order{Quit: true})
	}
}

func (s *Seller) allocationOf(p *queue.Pilot) *allocation {
	return s.allocations[slices.IndexFunc(s.allocations, func(a *allocation) bool { return &a.Pilot == p })]
}

func (s *Seller) retire(a *allocation) {
	a.Pilot.Closed, a.Stopped = true, !a.Pilot.Live()
	s.close(a)
	s.moved.Add(a)
	s.Out.Urgent = true
}

func (s *Seller) provision(now time.Time) {
	pilots := s.pilots()
	v := s.queue.Provision(now, s.demands(), s.standing(now), pilots)
	v = s.makeWay(now, v)
	for _, d := range v.Call {
		s.call(now, d)
	}
	for _, p := range v.Retire {
		if !p.Live() && !p.Speculative() {
			s.queue.Abandoned(now, p, pilots)
		}
		s.retire(s.allocationOf(p))
	}
	for _, p := range v.Start {
		s.counters.Allocations++
		negotiation.Put(&s.Out, countersKey, s.counters)
		a := &allocation{Tag: work.Tag(tagPrefix(s.Epoch) + strconv.FormatUint(s.counters.Allocations, 10)), Pilot: *p}
		s.allocations = append(s.allocations, a)
		s.command(a, negotiation.Command{Verb: negotiation.Start, Shape: p.Shape})
		s.moved.Add(a)
		s.Out.Urgent = true
	}
}

// Leasing reports whether any agent has tasks.
func (s *Seller) Leasing() bool {
	return slices.ContainsFunc(s.allocations, func(a *allocation) bool { return len(a.Leases) > 0 })
}

// Tags lists the allocations that the seller knows.
func (s *Seller) Tags() []work.Tag {
	var tags []work.Tag
	for _, a := range s.allocations {
		tags = append(tags, a.Tag)
	}
	return tags
}

// Hear applies news of an allocation.
func (s *Seller) Hear(now time.Time, n News) {
	i := slices.IndexFunc(s.allocations, func(a *allocation) bool { return a.Tag == n.Tag })
	if i < 0 {
		return
	}
	a := s.allocations[i]
	s.unsettled = true
	if n.ID != "" {
		a.id, a.reason = n.ID, n.Reason
		for _, l := range a.Leases {
			s.audit(now, l)
		}
	}
	if len(n.Events) > 0 {
		a.Cursor = n.Cursor
		s.moved.Add(a)
	}
	for i := range n.Events {
		s.apply(now, a, &n.Events[i])
	}
	if n.Ended {
		s.allocations = slices.Delete(s.allocations, i, i+1)
		s.end(now, a, n)
	}
	s.Book.Hear(now, a.Tag, n.Events, n.Ended, cmp.Or(a.Fault, n.Reason))
}

func (s *Seller) apply(now time.Time, a *allocation, e *work.Event) {
	switch {
	case e.Hello != nil && !a.Pilot.Live():
		a.Pilot.Began = now.Add(-e.Hello.Age)
		s.queue.Began(now, &a.Pilot)
		negotiation.Put(&s.Out, waitsKey, &s.queue.Waits)
	case e.Running != nil:
		s.running(now, a.lease(e.Running.Lease), e.Running)
	case e.Finished != nil && e.Finished.GoesOn:
		s.checkpoint(now, a.lease(e.Finished.Lease), e.Finished.Result)
	case e.Finished != nil:
		s.finished(now, a.lease(e.Finished.Lease), e.Finished.Result)
	case e.Returned != nil:
		s.returned(a.lease(e.Returned.Lease), e.Returned.Tasks)
	case e.Bye != nil:
		a.Pilot.Closed, a.Fault = true, e.Bye.Fault
		for _, l := range slices.Clone(a.Leases) {
			s.returned(l, l.Tasks)
		}
	}
}

// end settles what an allocation still held as lost.
func (s *Seller) end(now time.Time, a *allocation, n News) {
	a.ended, s.Out.Urgent = true, true
	s.moved.Add(a)
	s.command(a, negotiation.Command{Verb: negotiation.Forget})
	reason := cmp.Or(a.Fault, n.Reason, "no reason was given")
	for _, l := range slices.Clone(a.Leases) {
		c, loss := l.contract, negotiation.Clip("its allocation ended: "+reason)
		if s.salvage(now, l, loss); l.Tasks.Empty() {
			continue
		}
		c.draft.Lost, c.draft.Loss = c.draft.Lost.Union(l.Tasks), loss
		s.abandon(c, l.Tasks)
		s.take(l, l.Tasks)
		s.lost(c, reason)
	}
	if !a.Stopped && (!a.Pilot.Live() || a.Fault != "") {
		if !n.Refused {
			reason = "its allocation ended before it could run a task: " + reason
		}
		s.queue.Failed(now, &a.Pilot, reason, n.Refused, s.pilots())
		s.turnAway(&a.Pilot)
	}
}

func (a *allocation) lease(id work.LeaseID) *lease {
	if i, found := slices.BinarySearchFunc(a.Leases, id, func(l *lease, id work.LeaseID) int { return cmp.Compare(l.ID, id) }); found {
		return a.Leases[i]
	}
	return nil
}

func one(task int) span.Set { return span.Range(task, task+1) }
