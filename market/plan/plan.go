// Package plan shares a number of equal tasks among offers. Frontier gives the ways to do so that no other beats in
// both time and cost, and a Goal picks one of them, at first and again whenever the job is rebalanced.
package plan

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
)

// Offer is what planning needs of a bid. It has at least one slot and a positive TaskTime.
type Offer struct {
	Openings availability.Openings
	TaskTime time.Duration
	TaskCost money.Amount
	// Site, Price, which is for a core-hour, and Rank matter only to the plans that follow a rule.
	Site  string
	Price money.Amount
	Rank  float64
	// Worth is by ADJSA's measure.
	Worth float64
}

// Plan gives Tasks[i] tasks to offer i.
type Plan struct {
	Tasks  []int
	Finish time.Duration
	Cost   money.Amount
}

// never is later than any plan ends, and small enough that sums of times do not overflow.
const never = time.Duration(math.MaxInt64 / 4)

// capacity is how many tasks, up to most, the offer finishes by t.
func (o Offer) capacity(t time.Duration, most int) int {
	if t >= never {
		return most
	}
	n := 0
	for _, p := range o.Openings {
		if t > p.In {
			n += min(p.Slots, most) * min(int((t-p.In)/o.TaskTime), most)
		}
	}
	return min(n, most)
}

// next is the first time after t at which the offer finishes a task.
func (o Offer) next(t time.Duration) time.Duration {
	next := never
	for _, p := range o.Openings {
		next = min(next, p.In+(max(t-p.In, 0)/o.TaskTime+1)*o.TaskTime)
	}
	return next
}

// earliest is the first time by which the offers together finish n tasks.
func earliest(n int, offers ...Offer) time.Duration {
	enough := func(t time.Duration) bool {
		done := 0
		for _, o := range offers {
			done += o.capacity(t, n)
		}
		return done >= n
	}
	if n == 1 {
		first := never
		for _, o := range offers {
			first = min(first, o.next(0))
		}
		return first
	}
	bound := time.Second
	for !enough(bound) {
		bound = min(4*bound, never)
	}
	return time.Duration(sort.Search(int(bound), func(t int) bool { return enough(time.Duration(t)) }))
}

// Evaluate gives the time and cost of a sharing.
func Evaluate(offers []Offer, tasks []int) Plan {
	p := Plan{Tasks: tasks}
	for i, n := range tasks {
		if n == 0 {
			continue
		}
		if offers[i].capacity(p.Finish, n) < n {
			p.Finish = earliest(n, offers[i])
		}
		p.Cost = p.Cost.Plus(offers[i].TaskCost.Times(n))
	}
	return p
}

// tier is the offers of one cost, and their places in the whole list.
type tier struct {
	offers []Offer
	places []int
}

func tiers(offers []Offer) []tier {
	order := make([]int, len(offers))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(offers[a].TaskCost, offers[b].TaskCost) })
	var out []tier
	for _, i := range order {
		if len(out) == 0 || out[len(out)-1].offers[0].TaskCost != offers[i].TaskCost {
			out = append(out, tier{})
		}
		t := &out[len(out)-1]
		t.offers, t.places = append(t.offers, offers[i]), append(t.places, i)
	}
	return out
}

// share gives n tasks to the tier for the earliest finish. The last wave is spread in proportion to the room in it.
func (t tier) share(n int, tasks []int) {
	end := earliest(n, t.offers...)
	room := make([]int, len(t.offers))
	left, total := n, 0
	for i, o := range t.offers {
		before := o.capacity(end-1, n)
		tasks[t.places[i]], left = before, left-before
		room[i] = o.capacity(end, n) - before
		total += room[i]
	}
	for i, r := range room {
		if r > 0 {
			take := (left*r + total - 1) / total
			tasks[t.places[i]] += take
			left, total = left-take, total-r
		}
	}
}

// cheapestBy is the cheapest plan that ends by t, which must be possible, and the first later time at which a cheaper
// one ends.
func cheapestBy(t time.Duration, n int, offers []Offer, tiers []tier) (Plan, time.Duration) {
	tasks := make([]int, len(offers))
	next := never
	for _, tier := range tiers {
		room := 0
		for i, o := range tier.offers {
			tasks[tier.places[i]] = o.capacity(t, n)
			room += tasks[tier.places[i]]
		}
		if room >= n {
			tier.share(n, tasks)
			break
		}
		n -= room
		for _, o := range tier.offers {
			next = min(next, o.next(t))
		}
	}
	return Evaluate(offers, tasks), next
}

// maxPoints is the size up to which a frontier is complete.
const maxPoints = 64

// Frontier returns the plans for n tasks that no other beats in both time and cost, fastest first and cheapest last.
// Where there are more than 64, it returns both ends and a selection spread evenly in the logarithm of time. There
// must be at least one offer and one task.
func Frontier(offers []Offer, n int) []Plan {
	tiers := tiers(offers)
	first, last := earliest(n, offers...), earliest(n, tiers[0].offers...)
	walk := func(stride float64) (plans []Plan, whole bool) {
		for t := first; len(plans) <= maxPoints; {
			p, next := cheapestBy(t, n, offers, tiers)
			plans = append(plans, p)
			if t >= last {
				return plans, true
			}
			t = min(max(next, time.Duration(min(float64(t)*stride, float64(last)))), last)
		}
		return plans, false
	}
	plans, whole := walk(1)
	if !whole {
		plans, _ = walk(math.Pow(float64(last)/float64(first), 1.0/(maxPoints-2)))
	}
	return plans
}
