package buyer

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
)

// Quote is the outcome of a round: an answer for every site that the job may use.
type Quote struct {
	// Bids has this site first, so that it wins ties.
	Bids     []Answer `msgpack:"bids,omitempty"`
	Refusals []Answer `msgpack:"refusals,omitempty"`

	throttle int
	thrifty  bool
}

// Answer is a site's bid or refusal.
type Answer struct {
	Site            string `msgpack:"site"`
	negotiation.Bid `msgpack:"bid,noinline"`
}

// TaskCost is the expected charge for one task.
func (a Answer) TaskCost() money.Amount { return a.Rate.Over(a.TaskTime) }

func newQuote(self string, r *round) Quote {
	q := Quote{throttle: r.spec.Steps[0].Throttle, thrifty: r.spec.Plan == plan.Cheapest}
	var known []time.Duration
	for _, site := range slices.Sorted(maps.Keys(r.answers)) {
		switch a := (Answer{site, r.answers[site]}); {
		case a.Refusal != nil:
			q.Refusals = append(q.Refusals, a)
		case site == self:
			q.Bids = slices.Insert(q.Bids, 0, a)
		default:
			q.Bids = append(q.Bids, a)
		}
	}
	for _, a := range q.Bids {
		if !a.Guessed {
			known = append(known, a.TaskTime)
		}
	}
	// A site that has never seen the command is more like the others than like its own guess.
	slices.Sort(known)
	for i := range q.Bids {
		if a := &q.Bids[i]; a.Guessed && len(known) > 0 {
			a.TaskTime, a.Guessed = known[len(known)/2], false
		}
	}
	return q
}

// abridged is small enough to keep with every job, however large the grid.
func (q Quote) abridged() *Quote {
	return &Quote{Bids: q.Bids[:min(len(q.Bids), panel)], Refusals: q.Refusals[:min(len(q.Refusals), panel)]}
}

// Hopeless reports whether every site has refused for good.
func (q Quote) Hopeless() bool {
	return len(q.Bids) == 0 && !slices.ContainsFunc(q.Refusals, func(a Answer) bool { return !a.Refusal.Final })
}

// Reasons lists each refusal with its site.
func (q Quote) Reasons() []string {
	var reasons []string
	for _, a := range q.Refusals {
		reasons = append(reasons, a.Site+": "+a.Refusal.Reason)
	}
	return reasons
}

func (q Quote) noOffer() string {
	return "no site offers to run it: " + strings.Join(q.Reasons(), "; ")
}

// avoiding turns the bids of some sites into refusals, unless no bid would be left.
func (q Quote) avoiding(avoid func(site string) bool) Quote {
	others := q
	others.Bids, others.Refusals = nil, slices.Clone(q.Refusals)
	for _, a := range q.Bids {
		if avoid(a.Site) {
			others.Refusals = append(others.Refusals, a)
		} else {
			others.Bids = append(others.Bids, a)
		}
	}
	if len(others.Bids) == 0 {
		return q
	}
	return others
}

// Offers returns the bids that a plan may use, and each as an offer. A throttled job uses only its best slots.
func (q Quote) Offers() ([]Answer, []plan.Offer) { return q.offersUpTo(money.Max) }

func (q Quote) offersUpTo(price money.Amount) ([]Answer, []plan.Offer) {
	bids := slices.DeleteFunc(slices.Clone(q.Bids), func(a Answer) bool { return a.Price > price })
	if q.throttle > 0 {
		bids = q.bestSlots(bids)
	}
	offers := make([]plan.Offer, len(bids))
	for i, a := range bids {
		offers[i] = plan.Offer{Openings: a.Openings, TaskTime: a.TaskTime, TaskCost: a.TaskCost()}
	}
	return bids, offers
}

func (q Quote) bestSlots(bids []Answer) []Answer {
	type slots struct {
		bid, count int
		ends       time.Duration
		cost       money.Amount
	}
	var all []slots
	for i, a := range bids {
		for _, o := range a.Openings {
			all = append(all, slots{i, o.Slots, o.In + a.TaskTime, a.TaskCost()})
		}
	}
	slices.SortStableFunc(all, func(x, y slots) int {
		if q.thrifty {
			return cmp.Or(cmp.Compare(x.cost, y.cost), cmp.Compare(x.ends, y.ends))
		}
		return cmp.Or(cmp.Compare(x.ends, y.ends), cmp.Compare(x.cost, y.cost))
	})
	kept, left := make([]int, len(bids)), q.throttle
	for _, s := range all {
		n := min(s.count, left)
		kept[s.bid], left = kept[s.bid]+n, left-n
	}
	for i := range bids {
		bids[i].Openings = bids[i].Openings.Tidy(kept[i])
	}
	return slices.DeleteFunc(bids, func(a Answer) bool { return len(a.Openings) == 0 })
}
