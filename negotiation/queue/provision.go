package queue

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

// Provision returns the allocations to ask for, and those to close: one that waits is to be cancelled, and a live one
// leaves when it has finished its tasks. An idle pilot that is in nobody's way is left to time out by itself.
func (q *Queue) Provision(now time.Time, demands, standing []*Demand, pilots []*Pilot) Verdict {
	line := claims(now, demands, pilots)
	clear(q.wanted)
	for _, c := range line {
		q.noteWaiting(c)
	}
	// A partner's idle pilot makes way even when its own tasks are all that wait.
	contested := len(line) > 0
	line = slices.DeleteFunc(line, func(c *claim) bool { return q.yields(c.Class) })
	if q.local() {
		start, retire := q.provisionMachine(now, line, pilots)
		return Verdict{Start: start, Retire: retire}
	}
	var own, shared []*claim
	for _, c := range line {
		if c.Class.Own {
			own = append(own, c)
		} else {
			shared = append(shared, c)
		}
	}
	if len(q.partitions) == 0 {
		// After a restart nothing is known to be wanted yet, and what waits in the LRM must keep its place.
		return Verdict{}
	}
	for _, p := range q.partitions {
		// Such pilots are replaced one by one as they end, so a wide task that was held would never find its cores free.
		p.swept = slices.ContainsFunc(shared, func(c *claim) bool { return c.Class.Partition == p.Name && !c.Class.spare() }) &&
			slices.ContainsFunc(pilots, func(o *Pilot) bool { return o.Partition == p.Name && o.Live() && !o.Shape.Own })
	}
	v := q.admit(now, own, standing, pilots)
	if len(v.Start) > 0 {
		pilots = slices.Concat(pilots, v.Start)
	}
	v.Start, v.Retire = q.provisionPilots(now, shared, contested, pilots, v.Start, v.Retire)
	return v
}

// provisionPilots adds to start and retire the pilots for tasks that share them.
func (q *Queue) provisionPilots(now time.Time, line []*claim, contested bool, pilots, start, retire []*Pilot) (_, _ []*Pilot) {
	gaps, wanted := q.gaps(now, line, pilots)
	for _, p := range pilots {
		idle := p.Live() && len(p.Loads) == 0 && contested
		if !p.Closed && !p.Shape.Own && !wanted[p] && (!p.Live() || idle) && !slices.Contains(retire, p) {
			retire = append(retire, p)
		}
	}
	if len(gaps) == 0 {
		return start, retire
	}
	all := slices.DeleteFunc(slices.Clone(pilots), func(p *Pilot) bool { return !p.Live() && slices.Contains(retire, p) })
	// Each class gets a pilot in turn, so that one large job does not use up the limits.
	for len(gaps) > 0 {
		g := gaps[0]
		gaps = gaps[1:]
		p := q.pilotFor(now, g, all)
		if p == nil {
			if old := q.inTheWay(now, g.class, all); old != nil && !slices.Contains(retire, old) {
				retire = append(retire, old)
			}
			continue
		}
		q.noteDue(now, p, all)
		start, all = append(start, p), append(all, p)
		if g.slots -= p.Shape.Size.CPUs / g.class.Need.CPUs; g.slots > 0 {
			gaps = append(gaps, g)
		}
	}
	return start, retire
}

// gap is the slots that a class lacks, and the work that waits for them.
type gap struct {
	class *Class
	slots int
	// work is the time of all the tasks together, in seconds, and spread the slots that they would be spread over.
	work   float64
	spread int
}

// gaps sets the claims against the pilots that exist, and returns what is missing and which pilots are of use.
func (q *Queue) gaps(now time.Time, line []*claim, pilots []*Pilot) ([]*gap, map[*Pilot]bool) {
	if len(line) == 0 {
		return nil, nil
	}
	free, has := map[*Pilot]job.Resources{}, map[*Demand]int{}
	for _, p := range pilots {
		free[p] = p.Shape.Size
		for l, n := range p.running {
			free[p] = free[p].Plus(l.Demand.Need, -n)
			if c := l.Demand.Class; c != nil && q.lasts(now, p, c) {
				has[l.Demand] += n
			}
		}
	}
	var gaps []*gap
	byClass, wanted := map[string]*gap{}, map[*Pilot]bool{}
	for _, c := range line {
		// A slot is worth asking for only if it would have work for longer than it takes to get.
		work := float64(c.Held) * c.TaskTime.Seconds()
		worth := int(min(math.Ceil(work/q.startLag(now).Seconds()), job.MaxTasks))
		missing := min(c.left, worth-has[c.Demand])
		spread := missing + has[c.Demand]
		for _, p := range pilots {
			if n := min(missing, free[p].Holds(c.Need)); n > 0 && q.lasts(now, p, c.Class) {
				free[p], wanted[p] = free[p].Plus(c.Need, -n), true
				missing -= n
			}
		}
		if missing <= 0 {
			continue
		}
		g := byClass[c.Class.Key]
		if g == nil {
			g = &gap{class: c.Class}
			byClass[c.Class.Key], gaps = g, append(gaps, g)
		}
		g.slots, g.work, g.spread = g.slots+missing, g.work+work, g.spread+spread
	}
	return gaps, wanted
}

// lasts reports whether a pilot will still take a class's tasks when a successor asked for now could start.
func (q *Queue) lasts(now time.Time, p *Pilot, c *Class) bool {
	lead := min(time.Minute+q.startLag(now), max(p.Shape.Time-c.Room, 0)/4)
	return q.takes(p, c, now.Add(lead))
}

// pilotFor returns the next allocation for a gap, or nil if the site's limits allow none.
func (q *Queue) pilotFor(now time.Time, g *gap, pilots []*Pilot) *Pilot {
	c := g.class
	part := q.partition(c.Partition)
	if part == nil || q.Blocked(now, c) != "" {
		return nil
	}
	slots := min(g.slots, c.HostSlots)
	useful, waiting, cpus := 0, 0, 0
	for _, p := range pilots {
		cpus += p.Shape.Size.CPUs
		if !p.Closed && !c.Own && q.lasts(now, p, c) {
			useful += p.Shape.Size.Holds(c.Need)
		}
		if !p.Live() && p.Class == c.Key {
			waiting++
		}
	}
	if waiting >= cmp.Or(q.rules.MaxQueued, math.MaxInt) || waiting > 0 && q.failing(c) || q.atLimit(c, pilots) {
		return nil
	}
	slots = min(slots, c.Slots-useful, c.allowance(pilots).Holds(c.Need))
	if q.rules.CPUs > 0 {
		slots = min(slots, (q.rules.CPUs-cpus)/c.Need.CPUs)
	}
	if slots <= 0 {
		return nil
	}
	// What fits a host's idle cores starts now. Otherwise a part of a host is had sooner than a whole one.
	if slots > 1 {
		slots = min(slots, cmp.Or(part.idleSlots(c, pilots), max(c.HostSlots/4, 1)))
	}

	p := &Pilot{Shape: c.Shape, Partition: c.Partition, Class: c.Key}
	busy := time.Duration(min(g.work/float64(min(g.spread, c.Slots)), maxBusy.Seconds()) * float64(time.Second))
	p.Shape.Time = pilotTime(c, busy)
	if s := q.setbacks[c.Key]; s != nil && now.Sub(s.at) < remember {
		if p.shrunk = s.shrunk; p.shrunk > 0 {
			slots = max(slots/4, 1)
		}
		if p.shrunk > 1 {
			slots, p.Shape.Time = 1, min(p.Shape.Time, c.Room)
		}
	}
	p.Shape.Size = job.Resources{}.Plus(c.Need, slots)
	p.Queued.At, p.Queued.Arrival = now, part.arrival(p.Shape.Size.CPUs, p.Shape.Time)
	p.Queued.Bound = q.Waits.Bound(p.Queued.Arrival)
	return p
}

// underWay reports whether an allocation runs the one task that it is for. The site's cores bound those, not MaxPilots.
func (p *Pilot) underWay() bool { return p.Shape.Own && p.Live() }

// atLimit reports whether MaxPilots allows a class no further allocation. The gate is served first, so it must leave a
// tenth of the limit, or a long line at it would shut out all tasks that share pilots.
func (q *Queue) atLimit(c *Class, pilots []*Pilot) bool {
	own, shared := 0, 0
	for _, p := range pilots {
		if !p.Shape.Own {
			shared++
		} else if !p.underWay() {
			own++
		}
	}
	if c.Own {
		shared = max(shared, q.rules.MaxPilots/10)
	}
	return q.rules.MaxPilots > 0 && own+shared >= q.rules.MaxPilots
}

// overbooked reports whether tasks that are at other sites hold half of MaxPilots. The rest is for those that are here.
func (q *Queue) overbooked(pilots []*Pilot) bool {
	copies := 0
	for _, p := range pilots {
		if p.Speculative() {
			copies++
		}
	}
	return q.rules.MaxPilots > 0 && 2*copies >= q.rules.MaxPilots
}

// A pilot asks for time to start tasks during at least minBusy and at most maxBusy; longer ones backfill badly.
const (
	minBusy = 10 * time.Minute
	maxBusy = 4 * time.Hour
)

// pilotTime is the time to ask for, for a slot with so much work ahead of it.
func pilotTime(c *Class, busy time.Duration) time.Duration {
	switch {
	case c.Room == 0:
		return 0
	case slices.ContainsFunc(c.Sbatch, func(o string) bool { return strings.HasPrefix(o, "--signal=") }):
		// Slurm counts back from the allocation's end, so with slack the warning could come after the task's own limit.
		return c.Room
	case c.Own:
		return lesser(c.Room+work.Slack, c.MaxTime)
	}
	return lesser(c.Room+min(max(busy, minBusy), maxBusy), c.MaxTime)
}

// idleSlots is the most slots that one host has idle, once the site's pilots that the snapshot does not show as running
// have taken the emptiest hosts.
func (p *partition) idleSlots(c *Class, pilots []*Pilot) int {
	var idle []int
	for _, h := range p.Hosts {
		k := kind{size: job.Resources{CPUs: h.FreeCPUs, MemMB: h.MemMB, GPUs: h.FreeGPUs}, gpuType: h.GPUType}
		idle = append(idle, k.usable(c.GPUType).Holds(c.Need))
	}
	taken := -p.ours.CPUs
	for _, pilot := range pilots {
		if pilot.Partition == p.Name {
			taken += pilot.Shape.Size.CPUs
		}
	}
	if taken < 0 {
		idle = append(idle, -taken/c.Need.CPUs)
	}
	slices.Sort(idle)
	taken = ceil(max(taken, 0), c.Need.CPUs)
	best := 0
	for _, n := range slices.Backward(idle) {
		best = max(best, n-taken)
		taken = max(taken-n, 0)
	}
	return best
}

// inTheWay returns a pilot that has had its turn, if a class has none only because of the site's limits.
func (q *Queue) inTheWay(now time.Time, c *Class, pilots []*Pilot) *Pilot {
	leavesOrServes := func(p *Pilot) bool { return p.Closed && !p.underWay() || q.takes(p, c, now) }
	if q.Blocked(now, c) != "" || slices.ContainsFunc(pilots, leavesOrServes) {
		return nil
	}
	for _, p := range pilots {
		if p.Live() && !p.Shape.Own && now.Sub(p.Began) > minBusy && (!c.spare() || p.Shape.RunAs == c.RunAs) {
			return p
		}
	}
	return nil
}
