package queue

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// rank orders work of different kinds: a higher one always goes first. Its multiples of MaxNamed are the tiers below,
// and the rest is the level of its queue.
type rank int

const (
	bestEffortTier rank = (iota - 2) * MaxNamed
	// spareTier is for partners that get only what nobody else waits for.
	spareTier
	regularTier
)

func (c *Class) tier() rank {
	switch {
	case c == nil:
		return regularTier
	case c.BestEffort:
		return bestEffortTier
	case c.Terms != nil && !c.Terms.Compete:
		return spareTier
	}
	return regularTier
}

func (c *Class) rank() rank {
	if c == nil {
		return regularTier
	}
	return c.tier() + rank(c.level)
}

// spare reports whether the class gets only what nobody else waits for.
func (c *Class) spare() bool { return c.tier() < regularTier }

func (c *Class) bestEffort() bool { return c.tier() == bestEffortTier }

// precedence scales a task's impatience at the gate, by so much that no forecast or wait outweighs a queue's priority.
func (c *Class) precedence() float64 { return math.Pow(1e12, float64(c.level)) }

// Yielding says why a class must start nothing for now, if that is so.
func (q *Queue) Yielding(c *Class) string {
	if level, draining := q.draining[c.Partition]; draining && c.rank() < level && !c.Own {
		return "it is making room for a queue of higher priority"
	}
	// On one machine, best-effort tasks can give their cores back at any moment.
	if !c.spare() || c.BestEffort && q.local() {
		return ""
	}
	best, waits := q.wanted[c.Partition]
	switch p := q.partition(c.Partition); {
	case (!waits || best < c.tier()+MaxNamed) && (p == nil || !p.sought):
		return ""
	case c.BestEffort:
		return "other jobs are waiting, and best-effort tasks get only idle cores"
	}
	return "local jobs are waiting, and partners get only spare capacity"
}

func (q *Queue) yields(c *Class) bool { return c != nil && q.Yielding(c) != "" }

func (q *Queue) noteWaiting(c *claim) {
	if best, waits := q.wanted[c.Class.Partition]; !waits || c.Class.rank() > best {
		q.wanted[c.Class.Partition] = c.Class.rank()
	}
}

// Behind says what a class's tasks wait for, when nothing is wrong.
func (q *Queue) Behind(c *Class) string {
	why := "other tasks hold what it has to offer"
	if best, waits := q.wanted[c.Partition]; c.BestEffort {
		why = "best-effort tasks get only idle cores"
	} else if waits && best > c.rank() {
		why = "tasks of higher priority go first"
	}
	if c.Queue != "" {
		return "in queue " + c.Queue + ", " + why
	}
	return why
}

// starved returns the claims in a partition that would get allocations if there were cores for them.
func (q *Queue) starved(now time.Time, p *partition, line []*claim, pilots []*Pilot) []*claim {
	return slices.DeleteFunc(slices.Clone(line), func(c *claim) bool {
		class := c.Class
		return class.BestEffort || class.Partition != p.Name || q.Blocked(now, class) != "" || class.allowance(live(pilots)).Holds(class.Need) == 0
	})
}

func live(pilots []*Pilot) []*Pilot {
	return slices.DeleteFunc(slices.Clone(pilots), func(p *Pilot) bool { return !p.Live() })
}

// attainable is the cores that new allocations could have now, under the site's limits too.
func (q *Queue) attainable(p *partition, pilots []*Pilot) int {
	running, cores := live(pilots), q.rules.CPUs
	if len(slices.DeleteFunc(slices.Clone(running), (*Pilot).underWay)) >= cmp.Or(q.rules.MaxPilots, math.MaxInt) {
		return 0
	} else if cores == 0 {
		return p.unused(pilots)
	}
	for _, pilot := range running {
		cores -= pilot.Shape.Size.CPUs
	}
	return min(cores, p.unused(pilots))
}

// drain notes where pilots are to take no more tasks of lower queues and leave, because they hold the cores of a task
// that they cannot run. Where other users wait, the cores would go to them.
func (q *Queue) drain(now time.Time, p *partition, starved []*claim, pilots []*Pilot) {
	for _, c := range starved {
		if c.Class.level == 0 || p.sought || c.Need.CPUs <= q.attainable(p, pilots) {
			continue
		}
		if slices.ContainsFunc(pilots, func(o *Pilot) bool {
			return o.Live() && !o.Shape.Own && o.Partition == p.Name && !q.takes(o, c.Class, now)
		}) {
			q.draining[p.Name] = c.Class.rank()
			return
		}
	}
}
