package schedule

import "github.com/souk/souk/market/plan"

// Make returns the schedule that suits a goal. A rule that would break the limits gives way to them. The same problem
// always gives the same schedule.
func Make(p *Problem, goal plan.Goal, limits plan.Limits) Schedule {
	g := newGraph(p)
	d := g.best(goal, limits)
	s := Schedule{Plan: d.Plan, Site: make([]int32, len(d.tasks)), Urgency: g.urgency}
	for t, at := range d.tasks {
		if s.Site[t] = at.site; g.task(t).State == Settled {
			s.Site[t] = Nowhere
		}
	}
	return s
}

func (g *graph) best(goal plan.Goal, limits plan.Limits) *draft {
	d := g.pick(goal, limits)
	g.renumber(d)
	return d
}

func (g *graph) pick(goal plan.Goal, limits plan.Limits) *draft {
	if goal.Rule != "" {
		if d := g.byRule(goal); d != nil && limits.Admits(d.Plan) {
			return d
		}
	}
	// Only a small graph is worth the whole frontier when one end of it will do.
	if g.priced && g.effort == 0 && goal.Thrifty() && limits.Admits(g.cheapest().Plan) {
		return g.cheapest()
	}
	d := g.fastest(g.draw(g.classic))
	if goal.Haste && d.Cost <= limits.Budget {
		return d
	}
	frontier := g.frontier(d, limits)
	return frontier[goal.Pick(plans(frontier), limits)]
}

// NewMenu returns the named plans for a whole workflow, and some others between the fastest and the cheapest.
func NewMenu(p *Problem, t plan.Taste) plan.Menu {
	g := newGraph(p)
	heft := g.draw(g.classic)
	return plan.MenuOf(plans(g.frontier(g.fastest(heft), t.Limits)), t, func(goal plan.Goal) (plan.Plan, bool) {
		if goal.Rule == plan.HEFT {
			return heft.Plan, true
		}
		if d := g.byRule(goal); d != nil {
			return d.Plan, true
		}
		return plan.Plan{}, false
	})
}
