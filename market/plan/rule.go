package plan

import (
	"cmp"
	"slices"
	"time"
)

// byRule shares n tasks by one of the papers' heuristics or a ranking. It reports false if no site of the ranking bids.
func byRule(name string, sites []string, offers []Offer, n int) (Plan, bool) {
	order := make([]int, len(offers))
	for i := range order {
		order[i] = i
	}
	by := func(compare func(a, b Offer) int) {
		slices.SortStableFunc(order, func(a, b int) int { return compare(offers[a], offers[b]) })
	}
	helping := func(o Offer) int { return o.Openings.Slots() }
	switch name {
	case MasterWorker:
		return masterWorker(offers, n), true
	case RoundRobin:
		helping = func(Offer) int { return 1 }
	case PerformancePrior:
		by(func(a, b Offer) int { return cmp.Compare(a.TaskTime, b.TaskTime) })
	case ADJSA:
		by(func(a, b Offer) int { return cmp.Compare(b.Worth, a.Worth) })
	case CostPrior:
		by(func(a, b Offer) int { return cmp.Compare(a.Price, b.Price) })
	case Ranked:
		by(func(a, b Offer) int { return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.next(0), b.next(0))) })
	default:
		order = order[:0]
		for _, site := range sites {
			for i, o := range offers {
				if o.Site == site {
					order = append(order, i)
				}
			}
		}
	}
	wave := 0
	for _, i := range order {
		wave += helping(offers[i])
	}
	if wave == 0 {
		return Plan{}, false
	}
	tasks, left := make([]int, len(offers)), n%wave
	for _, i := range order {
		last := min(helping(offers[i]), left)
		tasks[i], left = tasks[i]+n/wave*helping(offers[i])+last, left-last
	}
	return Evaluate(offers, tasks), true
}

// masterWorker gives each task to the slot that is free first, however slow it is. That is the earliest finish among
// offers whose tasks end the moment after they start.
func masterWorker(offers []Offer, n int) Plan {
	var longest time.Duration
	for _, o := range offers {
		longest = max(longest, o.TaskTime)
	}
	starts := tier{}
	for i, o := range offers {
		o.Openings = slices.Clone(o.Openings)
		for k := range o.Openings {
			o.Openings[k].In += longest - o.TaskTime
		}
		starts.offers, starts.places = append(starts.offers, o), append(starts.places, i)
	}
	tasks := make([]int, len(offers))
	starts.share(n, tasks)
	return Evaluate(offers, tasks)
}
