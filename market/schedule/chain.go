package schedule

import "slices"

// chains ties tasks to the site of a parent.
type chains struct {
	// leader is the step whose site each step follows, or -1.
	leader []int32
	// whole is what a task takes at each site together with all that follow it.
	whole [][]Run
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

// chain ties steps to their leaders, or with unbranched only those that have no sibling. It returns nil if none is tied.
func (g *graph) chain(unbranched bool) *chains {
	c := &chains{leader: make([]int32, len(g.Steps))}
	followers := make([]int32, len(g.Steps))
	for i := range g.Steps {
		if c.leader[i] = int32(g.leader(i)); c.leader[i] >= 0 {
			followers[c.leader[i]]++
		}
	}
	for i, l := range c.leader {
		if l >= 0 && (g.over[i] || unbranched && followers[l] > 1) {
			c.leader[i] = -1
		}
	}
	if !slices.ContainsFunc(c.leader, func(l int32) bool { return l >= 0 }) {
		return nil
	}
	c.whole = make([][]Run, len(g.Steps))
	for i, l := range slices.Backward(c.leader) {
		if c.whole[i] == nil {
			c.whole[i] = g.Steps[i].Runs
		}
		if l < 0 {
			continue
		}
		if c.whole[l] == nil {
			c.whole[l] = slices.Clone(g.Steps[l].Runs)
		}
		away := g.elsewhere(i, int(l), c.whole[i])
		for s, r := range c.whole[i] {
			if !g.can(s, r) {
				r = away
			}
			if w := &c.whole[l][s]; g.can(s, *w) {
				w.Cores, w.Time, w.Cost = max(w.Cores, r.Cores), min(w.Time+r.Time, never), w.Cost.Plus(r.Cost)
			}
		}
	}
	return c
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
