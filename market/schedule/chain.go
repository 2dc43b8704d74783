package schedule

import "slices"

// chains ties tasks to the site of a parent.
type chains struct {
	// leader is the step whose site each step follows, or -1.
	leader []int32
	// whole is what a task takes at each site together with all that follow it, and widest the most cores among those.
	whole  [][]Run
	widest []int
}

// leader returns the step that a step can stay with, or -1: that of its Each need with the most bytes, or the single
// parent of a single task.
func (g *graph) leader(i int) int {
	step, leader, most := &g.Steps[i], -1, int64(-1)
	for k := range step.Needs {
		n := &step.Needs[k]
		single := len(step.Needs) == 1 && step.Tasks == 1 && g.Steps[n.Step].Tasks == 1
		if (single || g.each(i, n)) && g.usualBytes(n) > most {
			leader, most = n.Step, g.usualBytes(n)
		}
	}
	return leader
}

// tying says which steps stay with their leaders. Each includes the one before.
type tying int

const (
	shortSteps tying = iota
	onlyChildren
	everyStep
)

// short reports whether moving a step's tasks would waste over a tenth of their time, which a busy grid cannot spare.
func (g *graph) short(i int) bool { return g.mean[i] < 10*float64(g.SetUp) }

// chain ties steps to their leaders. It returns nil if none is tied.
func (g *graph) chain(which tying) *chains {
	c := &chains{leader: make([]int32, len(g.Steps))}
	followers := make([]int32, len(g.Steps))
	for i := range g.Steps {
		if c.leader[i] = int32(g.leader(i)); c.leader[i] >= 0 {
			followers[c.leader[i]]++
		}
	}
	for i, l := range c.leader {
		if l < 0 {
			continue
		}
		if tied := which == everyStep || which == onlyChildren && followers[l] == 1 || g.short(i); !tied || g.over[i] {
			c.leader[i] = -1
		}
	}
	if !slices.ContainsFunc(c.leader, func(l int32) bool { return l >= 0 }) {
		return nil
	}
	g.weigh(c)
	return c
}

// tail is the work that follows a task at one site.
type tail struct {
	// Run has the longest path through it, the cores of its widest task, and all its cost.
	Run
	coreTime float64
}

func (t *tail) add(branch tail) {
	t.Cores, t.Time, t.Cost = max(t.Cores, branch.Cores), max(t.Time, branch.Time), t.Cost.Plus(branch.Cost)
	t.coreTime += branch.coreTime
}

func (t *tail) prepend(r Run) {
	t.Cores, t.Time, t.Cost = max(t.Cores, r.Cores), min(t.Time+r.Time, never), t.Cost.Plus(r.Cost)
	t.coreTime += float64(r.Cores) * float64(r.Time)
}

// block returns the work as one task. If its branches run side by side it is wider, by a width that fills the site.
func (t *tail) block(cores int) Run {
	r := t.Run
	for width := int(min(t.coreTime/float64(length(r)), float64(cores))); width > r.Cores; width-- {
		if cores%width == 0 {
			r.Cores = width
		}
	}
	r.Time = max(r.Time, duration(t.coreTime/float64(r.Cores)))
	return r
}

// weigh sums up every chain, from its last steps to its head.
func (g *graph) weigh(c *chains) {
	c.whole, c.widest = make([][]Run, len(g.Steps)), slices.Clone(g.widest)
	tails, none := make([][]tail, len(g.Steps)), make([]tail, len(g.Sites))
	for i, l := range slices.Backward(c.leader) {
		runs, own := g.Steps[i].Runs, tails[i]
		if c.whole[i] = runs; own != nil {
			c.whole[i] = slices.Clone(runs)
		} else if own = none; l >= 0 {
			clear(none)
		} else {
			continue
		}
		for s, r := range runs {
			if !g.can(s, r) {
				continue
			}
			if own[s].prepend(r); tails[i] != nil {
				c.whole[i][s] = own[s].block(g.cores[s])
				c.widest[s] = max(c.widest[s], c.whole[i][s].Cores)
			}
		}
		if l < 0 {
			continue
		}
		if tails[l] == nil {
			tails[l] = make([]tail, len(g.Sites))
		}
		away := tail{Run: g.elsewhere(i, int(l), c.whole[i])}
		for s, r := range runs {
			if g.can(s, r) {
				tails[l][s].add(own[s])
			} else {
				tails[l][s].add(away)
			}
		}
	}
}

// elsewhere is what the rest of a chain adds at a site that cannot run it: the move, and its time where it is quickest.
func (g *graph) elsewhere(step, leader int, runs []Run) Run {
	var away Run
	for s, r := range runs {
		if g.can(s, r) && (away.Cores == 0 || r.Time < away.Time) {
			away = r
		}
	}
	for k := range g.Steps[step].Needs {
		n := &g.Steps[step].Needs[k]
		if n.Step == leader {
			away.Time += duration(g.meanTransfer(n))
		}
	}
	return Run{Time: away.Time, Cost: away.Cost}
}
