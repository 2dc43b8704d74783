package schedule

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
)

func sooner(a, b *draft) int {
	return cmp.Or(cmp.Compare(a.Finish, b.Finish), cmp.Compare(a.Cost, b.Cost))
}

func cheaper(a, b *draft) int {
	return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.Finish, b.Finish))
}

// whenever is the due time of a step that should only be cheap.
func whenever(int) time.Duration { return 4 * never }

// fastest returns the soonest draft that it finds, which is no later than heft's.
func (g *graph) fastest(heft *draft) *draft {
	best := g.improve(heft, g.effort, sooner)
	if g.effort < 8 {
		return best
	}
	others := []*draft{best, g.byRule(plan.Goal{Rule: plan.PerformancePrior}), g.byRule(plan.Goal{Rule: plan.MasterWorker})}
	if g.priced {
		// Tasks off the critical path may have time to run somewhere cheaper.
		others = append(others, g.relaxed(best, g.slack(best), 1), g.cheapest())
	}
	return slices.MinFunc(others, sooner)
}

// cheapest returns a draft with every task at its cheapest site, and the soonest such that it finds.
func (g *graph) cheapest() *draft {
	if g.thrift == nil {
		m := g.classic
		m.due = whenever
		if g.thrift = g.draw(m); g.effort > 0 {
			g.thrift = g.improve(g.thrift, g.effort/4, cheaper)
		}
	}
	return g.thrift
}

// improve returns the best of a classic draft and some variations on it. Adaptive granularity is decided here, whatever
// the effort: chains are kept together unless spreading them over the cores on offer does better.
func (g *graph) improve(best *draft, effort int, compare func(a, b *draft) int) *draft {
	if len(g.Sites) == 0 {
		return best
	}
	base := best.method
	forms := []*chains{base.chains}
	if g.Granularity == job.Adaptive {
		if base.chains = g.chain(everyStep); base.chains != nil {
			best = slices.MinFunc([]*draft{g.draw(base), best}, compare)
			forms = append(forms, base.chains)
		}
	}
	if effort -= len(forms); effort <= 0 {
		return best
	}
	if len(forms) > 1 {
		if c := g.chain(onlyChildren); c != nil && !slices.Equal(c.leader, base.chains.leader) {
			forms = append(forms, c)
		}
	}
	for m := range g.variations(forms, func() *draft { return best }) {
		if d := g.draw(m); compare(d, best) < 0 {
			best = d
		}
		if effort--; effort == 0 {
			break
		}
	}
	return best
}

// variations yields methods without end, the most promising first. Most build on the best draft so far.
func (g *graph) variations(forms []*chains, best func() *draft) iter.Seq[method] {
	return func(yield func(method) bool) {
		ahead := g.lookAhead()
		m := best().method
		hurried := m.due == nil
		for i, c := range forms {
			if m.chains, m.ahead = c, nil; i > 1 && !yield(m) {
				return
			}
			if m.ahead = ahead; !yield(m) {
				return
			}
		}
		if len(g.Steps) == 1 {
			return
		}
		random := rand.New(rand.NewPCG(1, 1))
		for round := 0; ; round++ {
			b := best()
			m = b.method
			takes, waits := g.asDrafted(b)
			if hurried && round%2 == 1 {
				// Aim a little sooner than the best, as in packing bins.
				m.due, m.sparing = stretched(g.slack(b), 1-0.1*random.Float64()*random.Float64()), true
				if !yield(m) {
					return
				}
			}
			if m = b.method; hurried && round%4 != 3 {
				m.due, m.sparing = nil, false
			}
			switch round {
			case 0:
			case 1:
				takes, waits = g.wholeTime, func(int, *Need) float64 { return 0 }
			default:
				exact, spread := takes, random.Float64()
				takes = func(i int) float64 { return exact(i) * (1 + spread*(2*random.Float64()-1)) }
				if round%3 == 0 {
					m.chains, m.ahead = forms[random.IntN(len(forms))], [][]time.Duration{nil, ahead}[random.IntN(2)]
				}
			}
			if m.order = byRank(g.ranks(takes, waits)); !yield(m) {
				return
			}
		}
	}
}

// asDrafted gives the times of steps and needs where a draft put the last task of each step.
func (g *graph) asDrafted(d *draft) (takes func(int) float64, waits func(int, *Need) float64) {
	last := func(step int) placement {
		if g.Steps[step].Tasks == 0 {
			return placement{}
		}
		return d.tasks[g.first[step+1]-1]
	}
	takes = func(i int) float64 { return float64(last(i).end - last(i).start) }
	return takes, func(i int, n *Need) float64 {
		if last(i).site == last(n.Step).site {
			return 0
		}
		return g.meanTransfer(n)
	}
}

// wholeTime is about how long all tasks of a step take with the sites to themselves.
func (g *graph) wholeTime(i int) float64 {
	step, slots := &g.Steps[i], 0
	for s, r := range step.Runs {
		if g.can(s, r) {
			slots += g.cores[s] / r.Cores
		}
	}
	if step.Throttle > 0 {
		slots = min(slots, step.Throttle)
	}
	return g.mean[i] * max(float64(step.Tasks)/float64(max(slots, 1)), 1)
}
