package schedule

import (
	"runtime"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

// method is one way to schedule a list. With only an order, each task goes where it ends first.
type method struct {
	order  []int32
	chains *chains
	// ahead, if set, is added to a task's end at a site before sites are compared.
	ahead []time.Duration
	// due, if set, is when a step should end. Its tasks go to the cheapest site that is in time.
	due func(step int) time.Duration
	// sparing sends them to the slowest site that is in time instead, which leaves the fast cores to those that need them.
	sparing bool
	// rule, if set, picks the site instead.
	rule *rule
}

// draft is a schedule with its times, and the method that made it.
type draft struct {
	plan.Plan
	tasks  []placement
	method method
}

type placement struct {
	start, end time.Duration
	site       int32
}

// drafter places the steps one after another, each task in the first gap that holds it.
type drafter struct {
	*graph
	*draft
	in    inputs
	sites []timeline
	// promised books each chain as one long task, so that a head sees the work that earlier heads will bring.
	promised []timeline
	// throttle holds the tasks of the step in hand, if throttled.
	throttle  timeline
	throttled bool
	// previous is the site that was last given a task, and turn the last that a rule picked.
	previous, turn int
}

func (g *graph) draw(m method) *draft {
	tasks := make([]placement, g.first[len(g.Steps)])
	d := drafter{graph: g, draft: &draft{plan.Plan{Tasks: make([]int, len(g.Sites))}, tasks, m}, previous: Nowhere, turn: Nowhere}
	d.in, d.sites = newInputs(g, d.draft), g.timelines(g.widest)
	if m.chains != nil {
		d.promised = g.timelines(m.chains.widest)
	}
	for batch := range slices.Chunk(m.order, 32) {
		d.warm(batch)
		for _, step := range batch {
			d.placeStep(int(step))
		}
	}
	return d.draft
}

// warm reads ahead what some steps will need. The order jumps about in memory, and here the cache misses overlap.
func (d *drafter) warm(steps []int32) {
	sum := 0
	for _, i := range steps {
		sum += d.Steps[i].Tasks + d.Steps[i].Throttle + d.first[i]
	}
	for _, i := range steps {
		step := &d.Steps[i]
		for s := 0; s < len(step.Runs); s += 2 {
			sum += step.Runs[s].Cores
		}
		for k := range step.Needs {
			sum += step.Needs[k].Step
		}
	}
	runtime.KeepAlive(sum)
}

// detail is how many spans a timeline keeps. For a few thousand tasks, that is all of them.
func (g *graph) detail() int { return max(512, 20_000_000/(g.first[len(g.Steps)]+1)) }

func (g *graph) timelines(widest []int) []timeline {
	lines := make([]timeline, len(g.Sites))
	for s, site := range g.Sites {
		lines[s] = newTimeline(site.Cores, widest[s], g.shortest[s], g.detail())
	}
	return lines
}

// placeStep takes the tasks that have no choice first, so that the others can go around them.
func (d *drafter) placeStep(i int) {
	step := &d.Steps[i]
	if d.throttled = step.Throttle > 0 && step.Throttle < step.Tasks; d.throttled {
		d.throttle = newTimeline(availability.Openings{{Slots: step.Throttle}}, 1, 0, d.detail())
	}
	if !d.over[i] {
		d.in.openStep(i)
	}
	if d.graph.Tasks != nil {
		d.placeTasks(i, Settled)
		d.placeTasks(i, Pinned)
	}
	d.placeTasks(i, Free)
}

func (d *drafter) placeTasks(step int, state State) {
	for t := d.first[step]; t < d.first[step+1]; t++ {
		task := d.task(t)
		if task.State != state {
			continue
		}
		at := placement{end: min(max(task.Ends, 0), never), site: task.Site}
		if state != Settled {
			at = d.place(step, t-d.first[step], task)
		}
		if d.throttled {
			d.throttle.book(at.start, at.end, 1)
		}
		d.tasks[t], d.Finish = at, max(d.Finish, at.end)
	}
}

// length is how long a run holds its cores, which even the shortest needs for a moment.
func length(r Run) time.Duration { return min(max(r.Time, 1), never) }

func (d *drafter) place(step, index int, task Task) placement {
	d.in.openTask(index)
	runs, whole := d.Steps[step].Runs, d.Steps[step].Runs
	home, tied, promised := Nowhere, false, false
	if len(d.in.own) > 0 {
		home = d.in.own[0].site
	} else if len(d.in.common) == 1 {
		home = d.in.common[0].site
	}
	if c := d.method.chains; c != nil {
		if whole = c.whole[step]; c.leader[step] >= 0 {
			parent := d.first[c.leader[step]] + index
			home, tied, promised = int(d.tasks[parent].site), true, d.task(parent).State != Settled
		}
	}
	if home != Nowhere && !d.can(home, runs[home]) {
		home = Nowhere
	}

	var site int
	switch {
	case task.State == Pinned:
		site = int(task.Site)
	case tied && home != Nowhere:
		site = home
	case d.method.rule != nil:
		site = d.follow(runs, home)
	default:
		site = d.choose(step, whole, home)
	}
	if site == Nowhere {
		// What waits for it is still planned, as a site may yet turn up.
		return placement{d.in.earliest, min(d.in.earliest+duration(d.mean[step]), never), Nowhere}
	}

	r := runs[site]
	ready := max(d.in.ready(site), r.After)
	at := placement{ready, min(ready+length(r), never), int32(site)}
	if d.can(site, r) {
		at.start = d.fit(&d.sites[site], ready, r)
		at.end = min(at.start+length(r), never)
		d.sites[site].book(at.start, at.end, r.Cores)
		if w := whole[site]; d.promised != nil && (!promised || site != home) {
			start := d.promised[site].fit(ready, w.Cores, length(w))
			d.promised[site].book(start, min(start+length(w), never), w.Cores)
		}
	}
	d.in.send(site)
	d.Plan.Tasks[site]++
	d.Cost, d.previous = d.Cost.Plus(r.Cost), site
	return at
}

// fit returns the first start, no sooner than from, that both a timeline and the throttle allow.
func (d *drafter) fit(line *timeline, from time.Duration, r Run) time.Duration {
	for {
		start := line.fit(from, r.Cores, length(r))
		if !d.throttled {
			return start
		}
		if from = d.throttle.fit(start, 1, length(r)); from == start {
			return start
		}
	}
}

// option is what a task comes to at a site.
type option struct {
	inTime bool
	end    time.Duration
	cost   money.Amount
}

func (o option) beats(other option) bool {
	switch {
	case o.inTime != other.inTime:
		return o.inTime
	case o.end == other.end, o.inTime && o.cost != other.cost:
		return o.cost < other.cost
	}
	return o.end < other.end
}

// choose returns the best site for the task in hand. A tie goes to its parent's site, or else that of the task before.
func (d *drafter) choose(step int, runs []Run, home int) int {
	lines, due := d.sites, time.Duration(-1)
	if d.promised != nil {
		lines = d.promised
	}
	if d.method.due != nil {
		due = d.method.due(step)
	}
	if home == Nowhere {
		home = d.previous
	}
	site, best := Nowhere, option{}
	for k := -1; k < len(d.byCost); k++ {
		s := home
		if k >= 0 {
			s = d.byCost[k]
		}
		if s == Nowhere || k >= 0 && s == home || !d.can(s, runs[s]) {
			continue
		}
		r := runs[s]
		var ahead time.Duration
		if d.method.ahead != nil {
			ahead = d.method.ahead[step*len(runs)+s]
		}
		cost := r.Cost
		if d.method.sparing {
			cost = -money.Amount(r.Time)
		}
		from := func(start time.Duration) option {
			return option{start+length(r) <= due, start + length(r) + ahead, cost}
		}
		// Each bound is dearer to work out than the one before, and most sites fall at the first.
		if site != Nowhere && !from(d.in.earliest).beats(best) {
			continue
		}
		start := d.fit(&lines[s], max(d.in.earliest, r.After), r)
		if site != Nowhere && !from(start).beats(best) {
			continue
		}
		if ready := d.in.ready(s); ready > start {
			start = d.fit(&lines[s], ready, r)
		}
		if o := from(start); site == Nowhere || o.beats(best) {
			site, best = s, o
		}
	}
	return site
}
