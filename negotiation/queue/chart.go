package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/availability"
)

// Chart is a partition's cores over time, for people to look at. No decision rests on it.
type Chart struct {
	Partition string
	CPUs      int
	Blocks    []Block
	// Omitted counts the bookings past maxBlocks.
	Omitted int
}

// Block is some cores from one time to another, both counted from now.
type Block struct {
	// Demand is set for Tasks of the site's, and Pilot for an allocation in which those run. Otherwise it is another job of the LRM.
	Demand *Demand
	Tasks  int
	Pilot  bool

	Waiting    bool
	Core, CPUs int
	From, To   time.Duration
	// Endless is set if To stands for no known end.
	Endless bool
}

const (
	maxBlocks = 1000
	endless   = 24 * time.Hour
	// farthest keeps the sum of all a chart's times within a Duration.
	farthest = 90 * 24 * time.Hour
)

// Charts shows what runs, and books what waits in order of arrival: tasks in the pilots that take them, or else behind the
// LRM's own queue. Tasks last as long as expected, and the LRM's jobs as long as their limits.
func (q *Queue) Charts(now time.Time, demands []*Demand, pilots []*Pilot) (charts []Chart) {
	for _, part := range q.partitions {
		c := &Chart{Partition: part.Name, CPUs: part.size.CPUs}
		cores := availability.Cores{{Count: c.CPUs}}
		var live []*Pilot
		inside := map[*Pilot]*availability.Cores{}
		for _, p := range pilots {
			if p.Live() && p.Partition == part.Name {
				live, inside[p] = append(live, p), q.chartPilot(now, c, &cores, p)
			}
		}
		for _, b := range part.others {
			c.book(&cores, Block{CPUs: b.CPUs}, b.Time)
		}
		for _, b := range part.Waiting {
			if !q.ours(b.Name) {
				c.book(&cores, Block{CPUs: b.CPUs, Waiting: true}, b.Time)
			}
		}
		for _, d := range demands {
			if d.Class == nil || d.Class.Partition != part.Name || d.Held == 0 {
				continue
			} else if len(c.Blocks) >= maxBlocks {
				c.Omitted++
				continue
			}
			takers := slices.DeleteFunc(slices.Clone(live), func(p *Pilot) bool { return d.Class.Own || !q.takes(p, d.Class, now) })
			slots, left := 0, d.Held
			for _, p := range takers {
				slots += q.size(p).Holds(d.Need)
			}
			for _, p := range takers {
				own := q.size(p).Holds(d.Need)
				share := left * own / max(slots, 1)
				c.bookTasks(inside[p], d, share, own)
				slots, left = slots-own, left-share
			}
			c.bookTasks(&cores, d, left, d.Class.Slots)
		}
		if len(c.Blocks) > 0 || len(q.rules.Partitions) == 0 || slices.Contains(q.rules.Partitions, part.Name) {
			charts = append(charts, *c)
		}
	}
	return charts
}

// chartPilot books a pilot and the tasks that it has been given, and returns its cores.
func (q *Queue) chartPilot(now time.Time, c *Chart, all *availability.Cores, p *Pilot) *availability.Cores {
	// On one machine the allocations of all accounts share the cores, and stand for nothing that a user would know.
	cores := all
	if !q.local() {
		var left time.Duration
		if p.Shape.Time > 0 {
			left = max(p.left(now), time.Second)
		}
		cores = new(c.book(all, Block{Pilot: true, CPUs: p.Shape.Size.CPUs, From: p.Began.Sub(now)}, left))
	}
	for l, n := range p.running {
		began := l.Since
		if len(l.Started) > 0 {
			began = slices.MaxFunc(l.Started, time.Time.Compare)
		}
		age := max(now.Sub(began), 0)
		c.book(cores, Block{Demand: l.Demand, Tasks: n, CPUs: n * l.Demand.Need.CPUs, From: -age}, max(l.Demand.TaskTime-age, age/10, time.Second))
	}
	for l, n := range p.running {
		c.bookTasks(cores, l.Demand, l.Tasks-n, q.size(p).Holds(l.Demand.Need))
	}
	return cores
}

// bookTasks books waiting tasks as one block, in which they run in waves.
func (c *Chart) bookTasks(cores *availability.Cores, d *Demand, tasks, slots int) {
	if slots = min(slots, tasks, cmp.Or(d.Lanes, slots)); slots > 0 {
		waves := float64((tasks + slots - 1) / slots)
		length := time.Duration(min(waves*float64(d.TaskTime), float64(farthest)))
		c.book(cores, Block{Demand: d, Tasks: tasks, Waiting: true, CPUs: slots * d.Need.CPUs}, length)
	}
}

// book adds a block for each stretch of the cores that it takes. A length of zero is an unknown one.
func (c *Chart) book(cores *availability.Cores, b Block, length time.Duration) availability.Cores {
	if len(c.Blocks) >= maxBlocks {
		c.Omitted++
		return nil
	}
	b.Endless, length = length == 0, min(cmp.Or(length, endless), farthest)
	taken, start := cores.Book(b.CPUs, length)
	if b.To = length; b.Waiting {
		b.From, b.To = start, start+length
	}
	for _, s := range taken {
		b.Core, b.CPUs = s.First, s.Count
		c.Blocks = append(c.Blocks, b)
	}
	return taken
}
