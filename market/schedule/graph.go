package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// graph is a problem with what all its drafts share.
type graph struct {
	*Problem
	// first is the number of each step's first task, and then the count of tasks.
	first []int
	// cores is each site's total, and widest the most that one task takes there.
	cores, widest []int
	// shortest is the least time of a task at each site.
	shortest []time.Duration
	// byCost lists the sites, the cheapest first. priced is set if it matters to the cost where some task runs.
	byCost []int
	priced bool
	// mean is each step's time, averaged over the sites that can run it, and over is set if all its tasks are Settled.
	mean []float64
	over []bool
	// makes is each step's Makes, packed to stay in the cache.
	makes []int64
	// readers counts the steps that take a step's files task by task.
	readers []int32
	// delay and perByte give the mean time of a transfer, which only guides the order and the look-ahead.
	delay, perByte float64
	urgency        []time.Duration
	// classic is HEFT, held to the granularity if that is Sequential.
	classic method
	// effort is about how many drafts there is time for.
	effort int
	// thrift is the cheapest draft, once it has been asked for.
	thrift *draft
}

// patience is how many tasks and needs, times sites, to weigh in the search for a better draft: some milliseconds.
const patience = 200_000

func newGraph(p *Problem) *graph {
	steps, sites := len(p.Steps), len(p.Sites)
	g := &graph{
		Problem: p, first: make([]int, steps+1), cores: make([]int, sites), widest: make([]int, sites), byCost: make([]int, sites),
		mean: make([]float64, steps), over: make([]bool, steps), makes: make([]int64, steps), readers: make([]int32, steps),
	}
	g.shortest = slices.Repeat([]time.Duration{never}, sites)
	for s, site := range p.Sites {
		g.cores[s], g.byCost[s] = site.Cores.Slots(), s
	}
	costs := make([]float64, sites)
	work, largest := 1, int64(1)
	for i := range p.Steps {
		step := &p.Steps[i]
		g.first[i+1], g.makes[i] = g.first[i]+step.Tasks, step.Makes
		g.measure(i, costs)
		work += step.Tasks + len(step.Needs)
		for k := range step.Needs {
			n := &step.Needs[k]
			largest = max(largest, g.usualBytes(n))
			if g.each(i, n) {
				work += step.Tasks
				if n.Files {
					g.readers[n.Step]++
				}
			}
		}
	}
	slices.SortStableFunc(g.byCost, func(a, b int) int { return cmp.Compare(costs[a], costs[b]) })
	g.effort = min(patience/(work*max(sites, 1)), 48)
	g.sampleLinks(largest)
	g.urgency = g.ranks(func(i int) float64 { return g.mean[i] }, func(_ int, n *Need) float64 { return g.meanTransfer(n) })
	g.classic = method{order: byRank(g.urgency)}
	if p.Granularity == job.Sequential {
		g.classic.chains = g.chain(everyStep)
	} else if p.Granularity == job.Adaptive && p.SetUp > 0 {
		g.classic.chains = g.chain(shortSteps)
	}
	return g
}

// measure notes what a step takes, and adds its cost at each site to costs.
func (g *graph) measure(i int, costs []float64) {
	g.over[i] = true
	var ends time.Duration
	for t := g.first[i]; t < g.first[i+1] && g.over[i]; t++ {
		g.over[i], ends = g.task(t).State == Settled, max(ends, g.task(t).Ends)
	}
	if g.over[i] {
		g.mean[i] = float64(ends)
		return
	}
	step, able, before := &g.Steps[i], 0, Run{}
	for s, r := range step.Runs {
		if g.can(s, r) {
			g.priced = g.priced || able > 0 && r.Cost != before.Cost
			able, before = able+1, r
			g.mean[i] += float64(r.Time)
			g.widest[s], g.shortest[s] = max(g.widest[s], r.Cores), min(g.shortest[s], r.Time)
			costs[s] += float64(r.Cost) * float64(step.Tasks)
		}
	}
	g.mean[i] /= float64(max(able, 1))
}

// sampleLinks fits a line to the mean time of a transfer, so that no need has to be tried on every pair of sites.
func (g *graph) sampleLinks(bytes int64) {
	var empty, full, pairs float64
	for from := range g.Sites {
		for to := range g.Sites {
			if from != to {
				empty, full, pairs = empty+float64(g.Transfer(from, to, 0)), full+float64(g.Transfer(from, to, bytes)), pairs+1
			}
		}
	}
	if pairs > 0 {
		g.delay, g.perByte = empty/pairs, max(full-empty, 0)/pairs/float64(bytes)
	}
}

func (g *graph) task(t int) Task {
	if g.Tasks == nil {
		return Task{}
	}
	return g.Tasks[t]
}

func (g *graph) can(site int, r Run) bool { return r.Cores > 0 && r.Cores <= g.cores[site] }

// each reports whether a step's need is task by task. A need that has no task for every number is of the whole step.
func (g *graph) each(step int, n *Need) bool {
	return n.Each && g.Steps[step].Tasks <= g.Steps[n.Step].Tasks
}

// usualBytes is what a need takes from a task of which no more is known.
func (g *graph) usualBytes(n *Need) int64 {
	switch {
	case !n.Files:
		return 0
	case n.Bytes > 0:
		return n.Bytes
	}
	return g.makes[n.Step]
}

// bytes is what a need takes from one task.
func (g *graph) bytes(n *Need, t int) int64 {
	if made := g.task(t).Made; made > 0 && n.Files && n.Bytes == 0 {
		return made
	}
	return g.usualBytes(n)
}

func (g *graph) meanTransfer(n *Need) float64 { return g.delay + g.perByte*float64(g.usualBytes(n)) }

// duration rounds only at the end, so that ranks which should tie do.
func duration(ns float64) time.Duration { return time.Duration(math.Round(min(ns, float64(never)))) }

// ranks returns the longest path from each step's start to the end, given the time of steps and of their needs.
func (g *graph) ranks(takes func(step int) float64, waits func(step int, n *Need) float64) []time.Duration {
	ranks := make([]time.Duration, len(g.Steps))
	after := make([]struct{ start, end float64 }, len(g.Steps))
	for i := len(g.Steps) - 1; i >= 0; i-- {
		rank := max(takes(i)+after[i].end, after[i].start)
		ranks[i] = duration(rank)
		for k := range g.Steps[i].Needs {
			n := &g.Steps[i].Needs[k]
			path := &after[n.Step].end
			if n.Start {
				path = &after[n.Step].start
			}
			*path = max(*path, waits(i, n)+rank)
		}
	}
	return ranks
}

// byRank lists the steps, the highest rank first. No step outranks one that it needs, so it comes after.
func byRank(ranks []time.Duration) []int32 {
	order := make([]int32, len(ranks))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int {
		if ranks[a] != ranks[b] {
			return cmp.Compare(ranks[b], ranks[a])
		}
		return int(a - b)
	})
	return order
}

// lookAhead returns, for each step and site, the least time from its end there to the end of all, if cores were
// always free. This is the optimistic cost table of PEFT.
func (g *graph) lookAhead() []time.Duration {
	sites := len(g.Sites)
	ahead, rest := make([]time.Duration, len(g.Steps)*sites), make([]time.Duration, sites)
	for i := len(g.Steps) - 1; i >= 0; i-- {
		if g.over[i] {
			continue
		}
		least, one := never, g.task(g.first[i])
		for s, r := range g.Steps[i].Runs {
			rest[s] = never
			if g.can(s, r) && (g.Steps[i].Tasks > 1 || one.State == Free || int(one.Site) == s) {
				rest[s] = min(r.Time+ahead[i*sites+s], never)
			}
			least = min(least, rest[s])
		}
		for k := range g.Steps[i].Needs {
			n := &g.Steps[i].Needs[k]
			if n.Start || least == never {
				continue
			}
			moved := least + duration(g.meanTransfer(n))
			for s := range sites {
				ahead[n.Step*sites+s] = max(ahead[n.Step*sites+s], min(rest[s], moved))
			}
		}
	}
	return ahead
}
