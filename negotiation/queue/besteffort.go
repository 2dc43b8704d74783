package queue

import (
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// Other tasks are offered slots and dispatched as if best-effort ones were not there. MakeWay then stops those of them
// that no longer fit.

// Eviction is a number of tasks to stop in one of a pilot's Loads.
type Eviction struct {
	Pilot       *Pilot
	Load, Tasks int
}

func (l *Load) bestEffort() bool { return l.Demand.Class.bestEffort() }

func (p *Pilot) hasBestEffort() bool { return slices.ContainsFunc(p.Loads, (*Load).bestEffort) }

// expendable reports whether a pilot runs best-effort tasks and no others.
func (p *Pilot) expendable() bool { return p.hasBestEffort() && len(p.regular().Loads) == 0 }

// regular is a pilot as it would be without its best-effort tasks.
func (p *Pilot) regular() *Pilot {
	if !p.hasBestEffort() {
		return p
	}
	view := *p
	view.Loads = slices.DeleteFunc(slices.Clone(p.Loads), (*Load).bestEffort)
	return &view
}

// regular is the site as it would be without its best-effort tasks.
func regular(pilots []*Pilot) (view []*Pilot) {
	if !slices.ContainsFunc(pilots, (*Pilot).hasBestEffort) {
		return pilots
	}
	for _, p := range pilots {
		if !p.expendable() {
			view = append(view, p.regular())
		}
	}
	return view
}

// MakeWay returns the best-effort tasks to stop and the pilots to close, for the sake of all else that waits or has just
// been dispatched. It also decides which queues make room for higher ones.
func (q *Queue) MakeWay(now time.Time, demands []*Demand, pilots []*Pilot) (stop []Eviction, retire []*Pilot) {
	clear(q.draining)
	some := slices.ContainsFunc(pilots, (*Pilot).hasBestEffort)
	if !some && len(q.named) == 0 {
		return nil, nil
	}
	if q.local() {
		return q.evictFromMachine(pilots), nil
	}
	line := claims(now, demands, pilots)
	for _, p := range q.partitions {
		starved := q.starved(now, p, line, pilots)
		if q.drain(now, p, starved, regular(pilots)); some {
			retire = append(retire, q.surrender(now, p, starved, pilots)...)
		}
	}
	for _, p := range pilots {
		if slices.Contains(retire, p) {
			stop = append(stop, evict(job.Resources{}, p)...)
		} else if p.hasBestEffort() && !p.Shape.Own {
			stop = append(stop, evict(p.Shape.Size, p)...)
		}
	}
	return stop, retire
}

// evictFromMachine first fits each agent's tasks into the agent, which a partner's quota may keep small, and once they
// do, all into the machine.
func (q *Queue) evictFromMachine(pilots []*Pilot) (stop []Eviction) {
	for _, p := range pilots {
		stop = append(stop, evict(p.Shape.Size, p)...)
	}
	if len(stop) > 0 || len(pilots) < 2 || len(q.partitions) == 0 {
		return stop
	}
	return evict(q.partitions[0].size, pilots...)
}

// evict fits the tasks of some pilots into a size. The best-effort ones that have run longest stay.
func evict(size job.Resources, pilots ...*Pilot) []Eviction {
	var all []Eviction
	for _, p := range pilots {
		for i, l := range p.Loads {
			if l.bestEffort() {
				all = append(all, Eviction{p, i, l.Tasks - l.Leaving})
			} else {
				size = size.Plus(l.Demand.Need, -l.Tasks)
			}
		}
	}
	load := func(e Eviction) *Load { return e.Pilot.Loads[e.Load] }
	slices.SortStableFunc(all, func(a, b Eviction) int { return load(a).Leased.Compare(load(b).Leased) })
	for i, e := range all {
		stay := min(e.Tasks, size.Holds(load(e).Demand.Need))
		size, all[i].Tasks = size.Plus(load(e).Demand.Need, -stay), e.Tasks-stay
	}
	return slices.DeleteFunc(all, func(e Eviction) bool { return e.Tasks == 0 })
}

// surrender picks the pilots to give back to the LRM, the youngest first, until their cores would serve what waits.
func (q *Queue) surrender(now time.Time, p *partition, starved []*claim, pilots []*Pilot) (retire []*Pilot) {
	var staying []*Pilot
	leaving := 0
	for _, pilot := range pilots {
		cores := pilot.Shape.Size.CPUs
		switch {
		case pilot.Partition != p.Name || !pilot.Live():
		case pilot.Closed && !slices.ContainsFunc(pilot.Loads, func(l *Load) bool { return l.Leaving < l.Tasks }):
			leaving += cores
		case pilot.expendable():
			staying = append(staying, pilot)
		}
	}
	ours, free := 0, max(q.attainable(p, pilots), 0)
	for _, c := range starved {
		if c.Need.CPUs <= q.attainable(p, regular(pilots))+leaving {
			ours += min(c.left, c.Class.Slots) * c.Need.CPUs
		}
	}
	if !p.reckoned {
		p.reckoned, p.owed = true, q.owed(now, p, starved, pilots)-leaving
	}
	slices.SortStableFunc(staying, func(a, b *Pilot) int { return b.Began.Compare(a.Began) })
	for _, pilot := range staying {
		if ours <= free+leaving && p.owed <= 0 {
			break
		}
		retire, leaving, p.owed = append(retire, pilot), leaving+pilot.Shape.Size.CPUs, p.owed-pilot.Shape.Size.CPUs
	}
	return retire
}

// owed is the cores of the jobs that a snapshot shows waiting, whatever is idle: that may be scattered, or lack memory or
// GPUs. Only jobs that have just come may be about to start on it.
func (q *Queue) owed(now time.Time, p *partition, starved []*claim, pilots []*Pilot) (cores int) {
	for _, b := range p.Waiting {
		if !q.ours(b.Name) {
			cores += max(b.CPUs, 1)
		}
	}
	if !p.soughtBefore {
		cores = max(cores-max(p.idle, 0), 0)
	}
	for _, o := range pilots {
		stuck := q.overdue(now, o) || !o.Live() && o.due.IsZero() && o.Shape.Size.GPUs > 0
		if stuck && !o.Closed && slices.ContainsFunc(starved, func(c *claim) bool { return c.Class.Key == o.Class }) {
			cores += o.Shape.Size.CPUs
		}
	}
	return cores
}
