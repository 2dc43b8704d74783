package buyer

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/negotiation"
)

// Quote is the outcome of a round: an answer for every site that the job may use.
type Quote struct {
	// Bids has this site first, so that it wins ties.
	Bids     []Answer `msgpack:"bids,omitempty"`
	Refusals []Answer `msgpack:"refusals,omitempty"`

	policy   *policy.Policy
	throttle int
	// tasks is how many it was for, and limits what their plans should keep within.
	tasks  int
	limits plan.Limits
	// seen is the cost of the plan that the user picked, if they did.
	seen *money.Amount
	// survey is set for a workflow, whose Bids and Refusals are then only for people to read.
	survey *survey
}

// Answer is one offer or refusal of a site.
type Answer struct {
	Site              string `msgpack:"site"`
	Epoch             string `msgpack:"epoch,omitempty"`
	negotiation.Offer `msgpack:"offer,noinline"`
	// Reliability is the share of this buyer's attempts that the site has lately seen through.
	Reliability float64 `msgpack:"reliability,omitempty"`
	worth       float64
	// rank is the user's liking for it, and barred whether the user's policy rules it out.
	rank   float64
	barred bool
}

// source is the slots that one site offers by one route.
type source struct{ site, route string }

func (a Answer) source() source { return source{a.Site, a.Route} }

func (b *Buyer) newQuote(now time.Time, r *round) Quote {
	q := Quote{policy: r.policy, throttle: r.step.Throttle, tasks: r.tasks, seen: r.spec.PlanCost, limits: b.limits(now, r)}
	var answers []*Answer
	var offers []*negotiation.Offer
	for _, site := range slices.Sorted(maps.Keys(r.answers)) {
		for i := range r.answers[site] {
			a := &r.answers[site][i]
			answers, offers = append(answers, a), append(offers, &a.Offer)
		}
	}
	negotiation.Distinct(offers)
	begins, _ := r.spec.Opens(now)
	for _, a := range answers {
		switch a.Openings = a.Openings.After(min(begins.Sub(now), negotiation.MaxDuration)); {
		case a.Refusal != nil:
			q.Refusals = append(q.Refusals, *a)
		case a.Site == b.Site:
			q.Bids = slices.Insert(q.Bids, 0, *a)
		default:
			q.Bids = append(q.Bids, *a)
		}
	}
	if r.step.Batch.Own && r.tasks == 1 {
		slices.SortStableFunc(q.Bids, func(x, y Answer) int { return cmp.Compare(b.reluctance(x.Site), b.reluctance(y.Site)) })
	}
	var known []time.Duration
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

// reluctance decides between sites that would start a task equally soon. The smallest takes it, which keeps the room at
// large ones for wide jobs; but that would crowd out a small cluster's other users, so those with a queue come last, and
// this site first if it has such users.
func (b *Buyer) reluctance(site string) int {
	switch load := b.Reports[site].Load; {
	case load.Shared && load.Queued > 0:
		return 1<<41 + load.CPUs
	case load.Shared && site == b.Site:
		return -1
	default:
		return load.CPUs
	}
}

// bidOf returns the place of a source's bid, or -1 if it made none.
func (q Quote) bidOf(s source) int {
	return slices.IndexFunc(q.Bids, func(a Answer) bool { return a.source() == s })
}

// abridged is small enough to keep with every job, however large the grid.
func (q Quote) abridged() *Quote {
	return &Quote{Bids: q.Bids[:min(len(q.Bids), panel)], Refusals: q.Refusals[:min(len(q.Refusals), panel)]}
}

// Hopeless reports whether every site has refused for good.
func (q Quote) Hopeless() bool {
	if q.survey != nil {
		return q.survey.hopeless
	}
	return len(q.Bids) == 0 && !slices.ContainsFunc(q.Refusals, func(a Answer) bool { return !a.Refusal.Final })
}

// Refusers returns the refusals of the sites that offer nothing by any route.
func (q Quote) Refusers() []Answer {
	shown := map[string]bool{}
	for _, a := range q.Bids {
		shown[a.Site] = true
	}
	var refusers []Answer
	for _, a := range q.Refusals {
		// A site with no slots of its own is better explained by why its suppliers' were passed over.
		if last := len(refusers) - 1; shown[a.Site] && last >= 0 && refusers[last].Site == a.Site && a.Source != "" {
			refusers[last] = a
		} else if !shown[a.Site] {
			refusers, shown[a.Site] = append(refusers, a), true
		}
	}
	return refusers
}

// Reasons lists each refusal with its site.
func (q Quote) Reasons() []string {
	var reasons []string
	for _, a := range q.Refusers() {
		reasons = append(reasons, a.Site+": "+a.Refusal.Reason)
	}
	return reasons
}

func (q Quote) noOffer() string {
	return "no site offers to run it: " + strings.Join(q.Reasons(), "; ")
}

// without turns the bids of some sites into refusals.
func (q Quote) without(avoid func(site string) bool) Quote {
	if !slices.ContainsFunc(q.Bids, func(a Answer) bool { return avoid(a.Site) }) {
		return q
	}
	others := q
	others.Bids, others.Refusals = nil, slices.Clone(q.Refusals)
	for _, a := range q.Bids {
		if avoid(a.Site) {
			others.Refusals = append(others.Refusals, a)
		} else {
			others.Bids = append(others.Bids, a)
		}
	}
	return others
}

// avoiding is without, unless no bid up to a price would be left.
func (q Quote) avoiding(price money.Amount, avoid func(site string) bool) Quote {
	if others := q.without(avoid); slices.ContainsFunc(others.Bids, func(a Answer) bool { return a.Price <= price }) {
		return others
	}
	return q
}

// Menu returns the bids that a plan may use, and the plans over them.
func (q Quote) Menu() ([]Answer, plan.Menu) {
	if s := q.survey; s != nil && len(q.Bids) > 0 {
		return s.sources, schedule.NewMenu(s.problem, q.taste())
	}
	bids, offers := q.offersUpTo(money.Max)
	if len(bids) == 0 || q.tasks == 0 {
		return nil, nil
	}
	return bids, q.menu(offers, q.tasks)
}

func (q Quote) menu(offers []plan.Offer, n int) plan.Menu {
	return plan.NewMenu(offers, n, q.taste())
}

func (q Quote) taste() plan.Taste {
	return plan.Taste{Limits: q.limits, Rankings: q.policy.Rankings, Ranks: q.policy.Ranks(), Worth: q.policy.Worth}
}

// offersUpTo returns the bids up to a price, and each as an offer. A throttled job uses only its best slots.
func (q Quote) offersUpTo(price money.Amount) ([]Answer, []plan.Offer) {
	bids := slices.DeleteFunc(slices.Clone(q.Bids), func(a Answer) bool { return a.Price > price })
	if q.throttle > 0 {
		bids = q.bestSlots(bids)
	}
	offers := make([]plan.Offer, len(bids))
	for i, a := range bids {
		// A lost attempt costs its time again, though not its price.
		takes := time.Duration(float64(a.TaskTime) / max(a.Reliability, 0.1))
		offers[i] = plan.Offer{Openings: a.Openings, TaskTime: takes, Worth: a.worth, TaskCost: a.TaskCost(), Site: a.Site, Price: a.Price, Rank: a.rank}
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
		if q.policy.Plan == plan.Cheapest {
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
