package queue

import (
	"cmp"
	"slices"
	"time"
)

// Verdict is what the gate has decided.
type Verdict struct {
	Start, Retire []*Pilot
	// Call is the demands that stand by and should come now.
	Call []*Demand
}

// admit runs the gate for the claims that need allocations of their own, and for those that stand by.
func (q *Queue) admit(now time.Time, line []*claim, standing []*Demand, pilots []*Pilot) (v Verdict) {
	var suitors []*suitor
	for _, c := range line {
		suitors = append(suitors, q.suitor(now, c.Demand, c.left))
	}
	for _, d := range standing {
		if !q.yields(d.Class) {
			suitors = append(suitors, q.suitor(now, d, d.Held))
		}
	}
	for _, p := range pilots {
		if !p.Shape.Own || p.Closed {
			continue
		}
		i := slices.IndexFunc(suitors, func(s *suitor) bool { return s.Job == p.Job && s.Class.Key == p.Class && len(s.pilots) < s.left })
		if i < 0 {
			if v.Retire = append(v.Retire, p); q.overdue(now, p) {
				q.misled = now
			}
		} else {
			suitors[i].pilots, p.suitor = append(suitors[i].pilots, p), suitors[i].Demand
		}
	}
	slices.SortStableFunc(suitors, func(a, b *suitor) int { return cmp.Compare(b.index, a.index) })
	for _, p := range q.partitions {
		if p.blocked, p.kept = nil, 0; slices.ContainsFunc(suitors, func(s *suitor) bool { return s.Class.Partition == p.Name }) {
			pilots = q.letIn(now, p, suitors, pilots, &v)
		}
	}
	return v
}

// sitting is one run of a partition's gate.
type sitting struct {
	*gate
	q *Queue
	v *Verdict
	// all is the site's allocations, with those that have just been asked for.
	all []*Pilot
}

// letIn serves a partition's suitors, the most urgent first, and returns the pilots with those that it asked for.
func (q *Queue) letIn(now time.Time, p *partition, suitors []*suitor, pilots []*Pilot, v *Verdict) []*Pilot {
	t := sitting{gate: p.gate(now, pilots), q: q, v: v, all: pilots}
	for _, s := range suitors {
		if s.Class.Partition == p.Name && s.called(now) {
			t.honourCall(s)
		}
	}
	for _, s := range suitors {
		switch {
		case s.Class.Partition != p.Name || s.Standby && s.called(now):
		case s.Standby && slices.ContainsFunc(s.pilots, (*Pilot).Live):
			v.Call = append(v.Call, s.Demand)
		case q.contested(now, p, s.Class) || s.Standby && q.failing(s.Class):
			// A task gives up its place elsewhere when it is called, so after a failure it is called only to a live agent.
			t.enqueue(s)
		default:
			t.hold(s)
		}
	}
	p.blocked = t.blocked
	return t.all
}

func (s *suitor) called(now time.Time) bool { return now.Sub(s.Called) < CallPatience }

// failing reports whether the last allocation for a class came to nothing.
func (q *Queue) failing(c *Class) bool {
	s := q.setbacks[c.Key]
	return s != nil && s.failures > 0
}

// honourCall sees that cores which were kept for a task stay its own, both while it is on its way and when it has come.
func (t *sitting) honourCall(s *suitor) {
	switch {
	case len(s.pilots) > 0:
	case s.Standby:
		t.keep(s)
	case t.submit(s) != nil:
		t.take(s)
	}
}

// enqueue gives a suitor's tasks places in the LRM's queue. One that stands by gets a single place.
func (t *sitting) enqueue(s *suitor) {
	for len(s.pilots) < s.left && (!s.Standby || len(s.pilots) == 0) {
		pilot := t.submit(s)
		if pilot == nil {
			break
		}
		if !pilot.due.IsZero() {
			t.take(s)
		}
		// An allocation that the LRM may refuse again is no reason to withdraw others.
		if len(s.pilots) == 1 && !t.q.failing(s.Class) {
			t.overtake(s)
		}
	}
	s.Stuck = t.stuck(s)
}

// hold lets in those of a suitor's tasks that would start at once and should, or calls one from where it waits.
func (t *sitting) hold(s *suitor) {
	// At the site's limits, idle cores are no reason to call a task.
	if s.Standby && len(s.pilots) == 0 && t.admits(s) && t.allocation(s) != nil {
		t.keep(s)
		t.v.Call = append(t.v.Call, s.Demand)
		return
	}
	for !s.Standby && len(s.pilots) < s.left && t.admits(s) && t.submit(s) != nil {
		t.take(s)
	}
	if s.Stuck = t.stuck(s); s.Stuck && len(t.blocked) < heeded && s.Class.Need.CPUs > t.free {
		t.blocked = append(t.blocked, s)
	}
}

// keep sets cores aside for a task that is at another site.
func (t *sitting) keep(s *suitor) {
	t.take(s)
	t.kept += s.Class.Need.CPUs
}

func (t *sitting) stuck(s *suitor) bool {
	return len(s.pilots) < s.left || slices.ContainsFunc(s.pilots, func(p *Pilot) bool {
		return !p.Live() && p.due.IsZero() || t.q.overdue(t.now, p)
	})
}

// allocation returns what to ask for to run one task, or nil at the site's limits.
func (t *sitting) allocation(s *suitor) *Pilot {
	return t.q.pilotFor(t.now, &gap{class: s.Class, slots: 1, spread: 1}, t.all)
}

// submit asks for one task's allocation, and returns it. At the site's limits it has a pilot make way instead.
func (t *sitting) submit(s *suitor) *Pilot {
	if s.Standby && t.q.overbooked(t.all) {
		return nil
	}
	pilot := t.allocation(s)
	if pilot != nil {
		pilot.Job, pilot.suitor = s.Job, s.Demand
		t.q.noteDue(t.now, pilot, t.all)
		t.q.relieve(t.now, s.Demand)
		t.v.Start, s.pilots, t.all = append(t.v.Start, pilot), append(s.pilots, pilot), append(slices.Clip(t.all), pilot)
	} else if old := t.q.inTheWay(t.now, s.Class, t.all); old != nil && !s.Standby && !slices.Contains(t.v.Retire, old) {
		t.v.Retire = append(t.v.Retire, old)
	}
	return pilot
}

// overtake withdraws the allocations that would keep a much more urgent task waiting; they are asked for again at once.
// One with another user's job behind it would lose the time that it has queued, so it yields only for a far larger gain.
func (t *sitting) overtake(s *suitor) {
	q, now, p, v := t.q, t.now, t.partition, t.v
	// Ahead counts ours that have another user's job behind them, which are the oldest.
	ahead, ours := 0, 0
	for _, b := range p.Waiting {
		if q.ours(b.Name) {
			ours++
		} else {
			ahead = ours
		}
	}
	for _, r := range t.all {
		if r.Live() || r.Closed || r.Partition != p.Name {
			continue
		}
		if ahead--; r.suitor == nil || !r.due.IsZero() || slices.Contains(v.Start, r) || slices.Contains(v.Retire, r) {
			continue
		}
		// It counts with its whole age. Relief shifts with every submit, and tasks would withdraw each other without end.
		o := aged(r.suitor, 1, max(now.Sub(r.suitor.Since), 0))
		gain := s.impatience * o.mean * float64(o.Class.Need.CPUs) / float64(p.size.CPUs)
		loss := o.impatience * (now.Sub(r.Queued.At).Seconds() + s.mean)
		if 2*o.index < s.index && (ahead < 0 || gain > 4*loss) {
			v.Retire = append(v.Retire, r)
		}
	}
}
