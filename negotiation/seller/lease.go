package seller

import (
	"slices"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// lease is tasks that an agent has been given and has not accounted for. Any of them may have started.
type lease struct {
	ID       work.LeaseID  `msgpack:"id"`
	Contract string        `msgpack:"contract"`
	Tasks    span.Set      `msgpack:"tasks"`
	At       time.Time     `msgpack:"at"`
	Limit    time.Duration `msgpack:"limit,omitempty"`
	Running  []running     `msgpack:"running,omitempty"`
	// Ahead is set if it was given before there was room to run it all, until the agent is asked to release the rest.
	Ahead bool `msgpack:"ahead,omitempty"`
	// Releasing is set while the answer to that is awaited.
	Releasing bool `msgpack:"releasing,omitempty"`
	// Capped is set once its tasks have been cancelled for want of money.
	Capped bool `msgpack:"capped,omitempty"`

	contract   *contract
	allocation *allocation
	// since is when it was given or last gave a result.
	since time.Time
	view  queue.Load
}

type running struct {
	Task int `msgpack:"task"`
	// At is the start by the agent's clock, and Noticed when this node heard of it, by its own.
	At      time.Time `msgpack:"at"`
	Noticed time.Time `msgpack:"noticed"`
	// Secured is how much of its run its last checkpoint holds.
	Secured time.Duration `msgpack:"secured,omitempty"`
}

func (l *lease) load() *queue.Load {
	l.view = queue.Load{Demand: &l.contract.demand, Tasks: l.Tasks.Len(), Since: l.since, Started: l.view.Started[:0]}
	l.view.Leased, l.view.Leaving = l.At, l.Tasks.Intersect(l.contract.Vacated).Len()
	for _, r := range l.Running {
		l.view.Started = append(l.view.Started, r.Noticed)
	}
	return &l.view
}

// refresh brings each contract's demand up to date, and gives back what cannot run here after all.
func (s *Seller) refresh(now time.Time) {
	kept := map[string]weight{}
	for _, c := range s.line {
		if c.kept != (weight{}) {
			w := kept[c.Buyer]
			kept[c.Buyer] = weight{w.inline + c.kept.inline, w.files + c.kept.files}
		}
	}
	pilots := s.pilots()
	for _, c := range s.line {
		if c.resting() {
			continue
		} else if c.demand.Class == nil && c.open() > 0 {
			s.readmit(now, c)
		}
		s.keepPeriod(now, c)
	}
	shared := s.queue.Shared(s.demands(), pilots)
	for _, c := range s.line {
		d, step := &c.demand, &c.terms.Step
		if c.resting() && c.terms.Rate == 0 {
			continue
		}
		if d.Class != nil && !c.Held.Empty() {
			if reason := s.queue.Stranded(now, d.Class, pilots); reason != "" {
				s.decline(c, reason)
			}
		}
		d.Ready = !s.halted(now, c) && c.Ready && !c.Suspended && kept[c.Buyer].inline < maxKeptInline && kept[c.Buyer].files < maxKeptFiles
		if c.Ran.Attempts > 0 || len(c.leases) > 0 || d.TaskTime == 0 {
			d.TaskTime, c.guessed = s.taskTime(step, c.pace(now), c.terms.TaskTime)
			d.Guessed = c.guessed
		}
		if c.Ran.Attempts > 0 {
			// Its own tasks say more than the user's earlier ones.
			d.Forecast = nil
		}
		// If an agent dies, all that it was given may have started. That must be little where it cannot be run again.
		d.Lone = step.Name == "" && step.Tasks() == 1
		timed := c.Ran.Attempts > 0 || (step.Name != "" || d.Lone) && c.terms.TaskTime > 0
		d.Eager = timed && c.trusted() && step.Repeatable() && (d.Class == nil || !d.Class.Own) && !shared
		for _, l := range c.leases {
			if l.Ahead && (shared || now.Sub(l.At) > 3*queue.Horizon) {
				s.release(l)
			}
		}
		if c.Owed > 0 && !slices.ContainsFunc(c.leases, func(l *lease) bool { return l.Releasing }) {
			c.Owed = 0
			s.changed.Add(c)
		}
	}
	s.fund(now)
}

// readmit is for a contract from before a restart or a change of its agreement.
func (s *Seller) readmit(now time.Time, c *contract) {
	t := &c.terms
	if sale, refusal := s.admit(now, c.Buyer, &t.Origin, t.Path, &t.Step, t.Attempt); refusal == nil {
		c.take(sale.class)
	} else if refusal.Final {
		s.decline(c, refusal.Reason)
	}
}

// keepPeriod holds tasks until their period begins, and gives back those that have not started when it ends.
func (s *Seller) keepPeriod(now time.Time, c *contract) {
	switch c.early = now.Before(c.Period.From); {
	case c.early:
		s.Clock.SetBy(&s.review, c.Period.From)
	case c.Period.Until.IsZero():
	case now.Before(c.Period.Until):
		s.Clock.SetBy(&s.review, c.Period.Until)
	default:
		s.giveBack(c, c.unleased())
		for _, l := range c.leases {
			if l.Ahead {
				s.release(l)
			}
		}
	}
}

func (s *Seller) dispatch(now time.Time) {
	grants := s.queue.Dispatch(now, s.demands(), s.pilots())
	if len(grants) == 0 {
		return
	}
	contracts := make(map[*queue.Demand]*contract, len(grants))
	for _, c := range s.line {
		if !c.Held.Empty() {
			contracts[&c.demand] = c
		}
	}
	for _, g := range s.trim(now, grants, contracts) {
		c, most := contracts[g.Demand], g.Tasks
		if now.Before(c.hesitates) {
			s.Clock.SetBy(&s.review, c.hesitates)
			continue
		}
		if len(c.terms.Step.Each)+len(c.fed) > 0 {
			// Their inputs travel in the lease.
			most = 128
		}
		for ; g.Tasks > 0; g.Tasks -= most {
			s.lease(now, c, s.allocationOf(g.Pilot), min(g.Tasks, most))
		}
	}
}

func (s *Seller) lease(now time.Time, c *contract, a *allocation, tasks int) {
	a.LastLease++
	l := &lease{
		ID: a.LastLease, Contract: c.key, Tasks: c.Held.First(tasks), At: now, Limit: a.Pilot.Limit(now, c.demand.Class),
		Ahead: c.demand.Eager, contract: c, allocation: a, since: now,
	}
	c.Held, c.leases, c.demand.Served = c.Held.Minus(l.Tasks), append(c.leases, l), now
	a.Leases, a.Pilot.Used = append(a.Leases, l), true
	s.tellLease(l)
	s.audit(now, l)
	if a.Pilot.Shape.Own && c.terms.Step.Booking.Reservation == "" {
		s.retire(a)
	}
	s.changed.Add(c)
	s.moved.Add(a)
	s.Out.Urgent = true
}

func (s *Seller) tellLease(l *lease) {
	c := l.contract
	step := c.terms.Step
	step.Need, step.Each, step.Saves = c.demand.Need, c.inputsOf(l.Tasks), step.Saves.Of(l.Tasks)
	s.tell(l.allocation, work.Order{Lease: &work.Lease{
		ID: l.ID, Key: c.folder, Job: c.terms.Job, JobNumber: c.terms.Origin.Job, JobName: c.terms.JobName,
		Step: step, Tasks: l.Tasks, Attempt: c.terms.Attempt, Limit: l.Limit,
	}})
}

// release asks an agent for a lease's unstarted tasks.
func (s *Seller) release(l *lease) {
	l.Ahead = false
	s.moved.Add(l.allocation)
	if !l.Releasing && l.Tasks.Len() > len(l.Running) {
		l.Releasing, s.Out.Urgent = true, true
		s.tell(l.allocation, work.Order{Release: l.ID})
	}
}

func (s *Seller) cancelLeased(l *lease, tasks span.Set) {
	if tasks = l.Tasks.Intersect(tasks); !tasks.Empty() {
		s.tell(l.allocation, work.Order{Cancel: &work.Cancel{Lease: l.ID, Tasks: tasks}})
	}
}

// take removes tasks from a lease, and the lease with its last one.
func (s *Seller) take(l *lease, tasks span.Set) {
	c, a := l.contract, l.allocation
	l.Tasks = l.Tasks.Minus(tasks)
	l.Running = slices.DeleteFunc(l.Running, func(r running) bool { return tasks.Has(r.Task) })
	s.touch(c)
	if !l.Tasks.Empty() {
		return
	}
	is := func(o *lease) bool { return o == l }
	c.leases, a.Leases = slices.DeleteFunc(c.leases, is), slices.DeleteFunc(a.Leases, is)
	if c.open() == 0 {
		s.Out.Urgent = true
		if c.succeeded && len(c.terms.Step.Saves.Archives()) == 0 {
			s.history.note(&c.terms.Step, c.Ran.Mean())
		}
	}
}

func (s *Seller) running(now time.Time, l *lease, r *work.Running) {
	if l != nil && l.Tasks.Has(r.Task) && l.find(r.Task) == nil {
		l.Running = append(l.Running, running{Task: r.Task, At: r.Started, Noticed: now})
		s.news.Add(l.contract)
	}
}

func (s *Seller) finished(now time.Time, l *lease, r work.Result) {
	if l != nil && l.Tasks.Has(r.Task) {
		l.since = now
		s.settle(now, l, r)
		s.take(l, one(r.Task))
	}
}

// returned holds tasks again that their agent did not start.
func (s *Seller) returned(l *lease, tasks span.Set) {
	if l == nil {
		return
	}
	c := l.contract
	tasks = l.Tasks.Intersect(tasks)
	l.Releasing, c.Held = false, c.Held.Union(tasks)
	s.take(l, tasks)
	s.giveBack(c, tasks.Intersect(c.Cancelled.Union(c.Vacated)))
	if s.repay(c); s.drained {
		s.decline(c, Drained)
	}
}
