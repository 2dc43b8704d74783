package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/plan"
)

// rule picks sites with no thought for transfers or for when a task ends.
type rule struct {
	// inTurn takes the sites one after another. Otherwise a task goes to the first that has cores free.
	inTurn bool
	// prefer settles a tie between two sites, given what the task takes at each.
	prefer func(runs []Run, a, b int) int
	// left marks the sites that get only the tasks that no other can run.
	left []bool
}

// byRule drafts by a goal's rule. It returns nil if that is a ranking of which no site bids.
func (g *graph) byRule(goal plan.Goal) *draft {
	r := &rule{prefer: func([]Run, int, int) int { return 0 }, left: make([]bool, len(g.Sites))}
	switch goal.Rule {
	case plan.HEFT:
		return g.draw(g.classic)
	case plan.MasterWorker:
	case plan.RoundRobin:
		r.inTurn = true
	case plan.PerformancePrior:
		r.prefer = func(runs []Run, a, b int) int { return cmp.Compare(runs[a].Time, runs[b].Time) }
	case plan.ADJSA:
		r.prefer = func(_ []Run, a, b int) int { return cmp.Compare(g.Sites[b].Worth, g.Sites[a].Worth) }
	case plan.CostPrior:
		r.prefer = func(_ []Run, a, b int) int { return cmp.Compare(g.Sites[a].Price, g.Sites[b].Price) }
	case plan.Ranked:
		r.prefer = func(_ []Run, a, b int) int { return cmp.Compare(g.Sites[b].Rank, g.Sites[a].Rank) }
	default:
		places := make([]int, len(g.Sites))
		for s, site := range g.Sites {
			places[s] = slices.Index(goal.Sites, site.Name)
			r.left[s] = places[s] < 0
		}
		if !slices.Contains(r.left, false) {
			return nil
		}
		r.prefer = func(_ []Run, a, b int) int { return cmp.Compare(places[a], places[b]) }
	}
	m := g.classic
	m.rule = r
	return g.draw(m)
}

// follow returns the rule's site for the task in hand. Ties that the rule leaves go to its parent's site, or in turn.
func (d *drafter) follow(runs []Run, home int) int {
	rule, site := d.method.rule, Nowhere
	var first time.Duration
	for k := range runs {
		s := (d.turn + 1 + k) % len(runs)
		if !d.can(s, runs[s]) {
			continue
		}
		if rule.inTurn {
			site = s
			break
		}
		free := d.sites[s].fit(max(d.in.earliest, runs[s].After), runs[s].Cores, length(runs[s]))
		var better bool
		switch {
		case site == Nowhere:
			better = true
		case rule.left[s] != rule.left[site]:
			better = rule.left[site]
		case free != first:
			better = free < first
		default:
			order := rule.prefer(runs, s, site)
			better = order < 0 || order == 0 && s == home
		}
		if better {
			site, first = s, free
		}
	}
	d.turn = site
	return site
}
