package schedule

import (
	"math"
	"slices"
	"time"

	"github.com/souk/souk/market/plan"
)

// frontier returns drafts of which none beats another in both time and cost, from the fastest to the cheapest. Those
// between are the fastest with its times stretched, and each task at the cheapest site that keeps to them.
func (g *graph) frontier(fastest *draft, limits plan.Limits) []*draft {
	if !g.priced {
		return []*draft{fastest}
	}
	cheapest := g.cheapest()
	if cheapest.Cost >= fastest.Cost || cheapest.Finish <= fastest.Finish {
		return []*draft{slices.MinFunc([]*draft{fastest, cheapest}, sooner)}
	}
	type rung struct {
		stretch float64
		*draft
	}
	ladder := []rung{{1, fastest}, {float64(cheapest.Finish) / float64(max(fastest.Finish, 1)), cheapest}}
	due := g.slack(fastest)
	// divide adds a rung between those that are the farthest apart by some measure, if any are.
	divide := func(apart func(a, b rung) float64) {
		at, most := 0, 0.0
		for i := 1; i < len(ladder); i++ {
			if gap := apart(ladder[i-1], ladder[i]); gap > most {
				at, most = i, gap
			}
		}
		if at > 0 {
			stretch := math.Sqrt(ladder[at-1].stretch * ladder[at].stretch)
			ladder = slices.Insert(ladder, at, rung{stretch, g.relaxed(fastest, due, stretch)})
		}
	}
	for range min(max(g.effort/2, 2), 15) {
		divide(func(a, b rung) float64 { return math.Log(b.stretch/a.stretch) * math.Abs(float64(a.Cost-b.Cost)) })
	}
	for range min(max(g.effort/2, 2), 6) {
		divide(func(a, b rung) float64 {
			if a.Cost > limits.Budget && b.Cost <= limits.Budget || a.Finish <= limits.Time && b.Finish > limits.Time {
				return b.stretch / a.stretch
			}
			return 0
		})
	}

	slices.SortStableFunc(ladder, func(a, b rung) int { return sooner(a.draft, b.draft) })
	frontier := []*draft{fastest}
	for _, r := range ladder {
		// Haste does not climb the ladder, so the menu must not promise it a rung that is sooner by luck.
		if r.Finish > fastest.Finish && r.Cost < frontier[len(frontier)-1].Cost {
			frontier = append(frontier, r.draft)
		}
	}
	return frontier
}

// slack returns how late each step of a draft could end without holding up another.
func (g *graph) slack(d *draft) []time.Duration {
	due := slices.Repeat([]time.Duration{d.Finish}, len(g.Steps))
	for i := len(g.Steps) - 1; i >= 0; i-- {
		start, end := never, time.Duration(0)
		for _, at := range d.tasks[g.first[i]:g.first[i+1]] {
			start, end = min(start, at.start), max(end, at.end)
		}
		due[i] = max(due[i], end)
		for k := range g.Steps[i].Needs {
			n := &g.Steps[i].Needs[k]
			due[n.Step] = min(due[n.Step], start-duration(g.meanTransfer(n)))
		}
	}
	if c := d.method.chains; c != nil {
		// A head is judged by the end of its chain.
		for i, l := range slices.Backward(c.leader) {
			if l >= 0 {
				due[l] = max(due[l], due[i])
			}
		}
	}
	return due
}

// relaxed drafts again for the least cost that keeps to some due times, stretched.
func (g *graph) relaxed(d *draft, due []time.Duration, stretch float64) *draft {
	m := d.method
	m.rule, m.sparing, m.due = nil, false, stretched(due, stretch)
	return g.draw(m)
}

func stretched(due []time.Duration, by float64) func(int) time.Duration {
	return func(step int) time.Duration { return duration(float64(due[step]) * by) }
}

func plans(drafts []*draft) []plan.Plan {
	plans := make([]plan.Plan, len(drafts))
	for i, d := range drafts {
		plans[i] = d.Plan
	}
	return plans
}
