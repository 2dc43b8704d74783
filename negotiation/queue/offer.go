package queue

import (
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/negotiation"
)

// Offer says when slots would open for the Held tasks of d. What the site already holds unstarted of the same job is
// among those tasks, and so is not in their way.
func (q *Queue) Offer(now time.Time, d *Demand, demands []*Demand, pilots []*Pilot) (availability.Openings, *negotiation.Refusal) {
	c := d.Class
	if reason := q.Yielding(c); reason != "" {
		return nil, negotiation.NotNow("%s", reason)
	}
	if !c.BestEffort {
		pilots = regular(pilots)
	}
	if open, gated := q.opening(now, d, pilots); gated && q.Blocked(now, c) == "" {
		return open, nil
	}
	var open availability.Openings
	for _, p := range pilots {
		if p.Live() && !c.Own && q.takes(p, c, now) {
			open = append(open, q.openings(now, p, c.Need)...)
		}
	}
	blocked := q.Blocked(now, c)
	switch {
	case blocked != "":
	case q.local():
		open = q.openings(now, q.machine(pilots), c.Need)
	default:
		open = append(open, q.fromLRM(now, d, pilots)...)
	}
	if open = open.Tidy(c.Slots); len(open) == 0 {
		if blocked == "" {
			blocked = "no host of partition " + c.Partition + " that could run it is in service"
		}
		return nil, negotiation.NotNow("%s", blocked)
	}
	delay := backlog(d, demands, pilots) / float64(open.Slots()*c.Need.CPUs)
	for i := range open {
		open[i].In = time.Duration(min(float64(open[i].In)+delay, float64(negotiation.MaxDuration)))
	}
	return open, nil
}

// Queued is an allocation as it joined the LRM's queue, and the wait that it should then have kept within.
type Queued struct {
	At      time.Time        `msgpack:"at,omitempty"`
	Arrival forecast.Arrival `msgpack:"arrival"`
	Bound   time.Duration    `msgpack:"bound,omitempty"`
}

func (p *partition) arrival(cores int, request time.Duration) forecast.Arrival {
	return forecast.Arrival{Cores: cores, Request: request, Queued: len(p.Waiting)}
}

// StartBound is how long a new allocation for a demand waits in the LRM at most, 19 times in 20, or zero while too few
// have been seen.
func (q *Queue) StartBound(d *Demand) time.Duration {
	const enough = 20
	p := q.partition(d.Class.Partition)
	if p == nil || q.Waits.Seen < enough {
		return 0
	}
	return min(q.Waits.Bound(p.arrival(d.Class.Need.CPUs, pilotTime(d.Class, d.TaskTime))), negotiation.MaxDuration)
}

// fromLRM says when new allocations would bring slots.
func (q *Queue) fromLRM(now time.Time, d *Demand, pilots []*Pilot) availability.Openings {
	c := d.Class
	part := q.partition(c.Partition)
	if part == nil {
		return nil
	}
	open := part.current(pilots).Openings(c.Need.CPUs, c.Need.GPUs, pilotTime(c, d.TaskTime), c.Slots)
	lag := q.startLag(now)
	// Pilots that cannot take these tasks give their cores back when they have finished their own.
	for _, p := range pilots {
		switch {
		case p.Partition != c.Partition:
		case !p.Live() && !p.due.IsZero():
			lag = max(lag, now.Sub(p.due))
		case p.Live() && p.Shape.Own && len(p.Loads) > 0:
			left := p.Loads[0].Demand.sketch().Left(now.Sub(p.Began), p.Shape.Time)
			open = append(open, availability.Opening{Slots: p.Shape.Size.CPUs / c.Need.CPUs, In: time.Duration(left * float64(time.Second))})
		case p.Live() && !q.takes(p, c, now):
			o := availability.Opening{Slots: ceil(p.Shape.Size.CPUs, c.Need.CPUs)}
			if _, ends := q.endings(now, p); len(ends) > 0 {
				o.In = ends[len(ends)-1].in
			}
			open = append(open, o)
		}
	}
	if open = slices.DeleteFunc(open, func(o availability.Opening) bool { return o.Slots == 0 }); len(open) == 0 && part.ours.CPUs > 0 {
		// Only several of the site's own allocations together hold enough.
		open = availability.Openings{{Slots: 1, In: time.Duration(part.gate(now, pilots).when(c.Need.CPUs) * float64(time.Second))}}
	}
	for i := range open {
		open[i].In += lag
	}
	return open
}

// backlog is the core-nanoseconds of other jobs that go ahead of d's tasks. Jobs of one rank share the site evenly, so none
// of those delays d by more than d's own work, and one that came later does not delay its first task.
func backlog(d *Demand, demands []*Demand, pilots []*Pilot) float64 {
	work := func(d *Demand, tasks int) float64 { return float64(tasks) * float64(d.Need.CPUs) * float64(d.TaskTime) }
	leased := unstarted(pilots)
	share, sum := work(d, d.Held), 0.0
	for _, other := range demands {
		switch {
		case other.Job == d.Job:
			share = work(d, max(d.Held-1, 0))
		case other.Class.rank() > d.Class.rank():
			sum += work(other, other.Held+leased[other])
		case other.Class.rank() == d.Class.rank():
			sum += min(work(other, other.Held+leased[other]), share*float64(max(other.Jobs, 1)))
		}
	}
	return sum
}

// unstarted counts the leased tasks that wait inside agents.
func unstarted(pilots []*Pilot) map[*Demand]int {
	waiting := map[*Demand]int{}
	for _, p := range pilots {
		if p.Shape.Own {
			continue
		}
		for l, n := range p.running {
			waiting[l.Demand] += l.Tasks - n
		}
	}
	return waiting
}

// Unstarted counts the tasks of some demands that have not started.
func Unstarted(demands []*Demand, pilots []*Pilot) int {
	if len(demands) == 0 {
		return 0
	}
	leased, n := unstarted(pilots), 0
	for _, d := range demands {
		n += d.Held + leased[d]
	}
	return n
}

// Load sums the site up for its report.
func (q *Queue) Load(demands []*Demand, pilots []*Pilot) availability.Load {
	load := availability.Load{LRM: q.rules.LRM, Queued: Unstarted(demands, pilots)}
	traits := &load.Traits
	traits.Attributes = q.rules.Attributes
	counted := map[string]bool{}
	for _, p := range q.partitions {
		if !q.allowed(p.Name) && !q.local() {
			continue
		}
		load.FreeCPUs, load.Shared = load.FreeCPUs+p.ours.CPUs, load.Shared || p.sought || len(p.others) > 0
		for _, b := range p.Waiting {
			if !q.ours(b.Name) {
				load.Queued++
			}
		}
		for _, h := range p.Hosts {
			if !counted[h.Name] {
				counted[h.Name] = true
				load.CPUs, load.FreeCPUs, load.GPUs = load.CPUs+h.CPUs, load.FreeCPUs+h.FreeCPUs, load.GPUs+h.GPUs
				traits.Nodes, traits.NodeCPUs, traits.NodeMemMB = traits.Nodes+1, max(traits.NodeCPUs, h.CPUs), max(traits.NodeMemMB, h.MemMB)
			}
		}
	}
	load.CPUs = min(load.CPUs, lesser(load.CPUs, q.rules.CPUs))
	load.FreeCPUs = min(load.FreeCPUs, load.CPUs)
	for _, p := range regular(pilots) {
		if p.Shape.Own && p.Live() {
			load.FreeCPUs = max(load.FreeCPUs-p.Shape.Size.CPUs, 0)
			continue
		}
		for l, n := range p.running {
			load.FreeCPUs = max(load.FreeCPUs-n*l.Demand.Need.CPUs, 0)
		}
	}
	if q.Outage != "" && q.rules.LRM != None {
		load.Trouble = q.outage()
	}
	return load
}
