package subcontract

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
)

const (
	// panel is the most suppliers asked for one request, and maxRounds the most requests passed on at once.
	panel     = 8
	maxRounds = 256
	maxRoutes = 50_000
	// Each hop waits less than the one above it, so that its answer is in time.
	patience, perHop = 1500 * time.Millisecond, 400 * time.Millisecond
)

// round is a request that has been passed on.
type round struct {
	id      int64
	client  *partner.Client
	request *negotiation.Request
	// transfer is how long the inputs take to get here.
	transfer time.Duration
	// running is set if the job has tasks with some supplier already.
	running  bool
	own      negotiation.Offer
	awaited  []string
	bids     map[string]*negotiation.Bid
	deadline negotiation.Alarm
}

// quoted is an offer as its award names it.
type quoted struct {
	buyer, route string
	rate         money.Amount
}

// route is the supplier's offer behind one of the broker's.
type route struct {
	supplier, epoch, route string
	rate                   money.Amount
	slots                  int
}

// Request answers with a bid of the site's own offer and those of its suppliers.
func (b *Broker) Request(now time.Time, buyer string, r *negotiation.Request, own negotiation.Offer, found negotiation.Findings) {
	round := &round{request: r, own: own}
	if b.config.On && b.Foreign(buyer) && r.Origin.Resell && len(r.Path) < negotiation.MaxPath && len(b.rounds) < maxRounds {
		round.awaited = b.suppliers(now, r)
	}
	var refusal *negotiation.Refusal
	if len(round.awaited) > 0 {
		round.client, refusal = b.admit(now, buyer, &r.Origin, r.Path, &r.Step)
	}
	if len(round.awaited) == 0 || refusal != nil {
		if own.Refusal != nil {
			own.Refusal = cmp.Or(refusal, b.unpassed(buyer, r, own.Refusal))
		}
		b.answer(buyer, r, []negotiation.Offer{own})
		return
	}
	round.transfer, round.bids = b.Transfer(buyer, r.Bytes-found.Cached), map[string]*negotiation.Bid{}
	b.lastRound = min(b.lastRound-1, -now.UnixNano())
	round.id, b.rounds[b.lastRound] = b.lastRound, round
	passed := *r
	passed.Round, passed.Path = round.id, append(slices.Clone(r.Path), b.Site)
	passed.Estimate = cmp.Or(r.Estimate, r.Step.Estimate[b.Site].Duration())
	round.deadline.Ring = func(time.Time) { b.conclude(round) }
	b.Clock.Set(&round.deadline, now.Add(patience-perHop*time.Duration(len(r.Path))))
	for _, site := range round.awaited {
		if absent := b.Absent(now, site); absent != nil {
			b.Bid(site, &negotiation.Bid{Round: round.id, Offers: []negotiation.Offer{{Refusal: absent}}})
		} else {
			b.Out.Send(site, negotiation.Message{Request: &passed})
		}
	}
}

func (b *Broker) answer(buyer string, r *negotiation.Request, offers []negotiation.Offer) {
	epoch := r.Origin.Epoch
	if len(r.Path) > 0 {
		epoch = b.Reports[buyer].Epoch + brokering
	}
	b.Out.Send(buyer, negotiation.Message{Bid: &negotiation.Bid{Round: r.Round, Epoch: b.Epoch, Taken: b.Taken(buyer, epoch), Offers: offers}})
}

// unpassed adds to the site's own refusal why its suppliers were not asked, if it has any and the buyer can change that.
func (b *Broker) unpassed(buyer string, r *negotiation.Request, own *negotiation.Refusal) *negotiation.Refusal {
	granted, resold := false, false
	for _, s := range b.desk.Standings {
		if s.State == access.Granted && s.Owner != b.Owners[buyer] {
			granted, resold = true, resold || s.Terms.Resell
		}
	}
	why := *own
	switch {
	case !b.config.On || !b.Foreign(buyer) || !granted:
	case !resold:
		why.Reason += ", and its suppliers have not granted it --resell"
	case !r.Origin.Resell:
		why.Reason += ", and the job has --no-subcontract"
	case !slices.Contains(r.Origin.Partners, job.AnyOwner):
		why.Reason += ", and --partners does not name its suppliers"
	}
	why.Reason = negotiation.Clip(why.Reason)
	return &why
}

// admit decides, for a bid and again for the award, whether the site passes a step on.
func (b *Broker) admit(now time.Time, buyer string, o *negotiation.Origin, path negotiation.Path, step *job.Step) (*partner.Client, *negotiation.Refusal) {
	client, refusal := b.desk.Admit(now, buyer, o, path, step)
	switch {
	case refusal != nil:
	case !b.config.On || client.Terms == nil:
		refusal = negotiation.Never("it does not subcontract")
	case b.Drained():
		refusal = negotiation.NotNow("it is drained")
	case b.Trouble != "":
		refusal = negotiation.NotNow("%s", b.Trouble)
	case len(b.sold) >= maxLinks:
		refusal = negotiation.NotNow("it passes on %d contracts, which is its limit", maxLinks)
	case client.Terms.MaxTime > 0 && step.Time == 0:
		refusal = negotiation.Never("the agreement with it limits a task's time, so a job that it passes on needs --time")
	default:
		_, refusal = b.desk.Judge(now, client, step, policy.Prices{})
	}
	return client, refusal
}

// suppliers returns the sites worth asking. No owner comes twice in a chain, so there are no loops.
func (b *Broker) suppliers(now time.Time, r *negotiation.Request) []string {
	var passed, sites []string
	for _, site := range append([]string{r.Origin.Site, b.Site}, r.Path...) {
		passed = append(passed, b.Owners[site])
	}
	for _, site := range slices.Sorted(maps.Keys(b.desk.Standings)) {
		if b.desk.Standings[site].Terms.Resell && b.desk.Closed(site, r.Origin.Partners) == nil && !slices.Contains(passed, b.Owners[site]) {
			sites = append(sites, site)
		}
	}
	if len(sites) <= panel {
		return sites
	}
	using := map[string]int{}
	for _, l := range b.sold {
		if l.terms.Origin.Key() == r.Origin.Key() {
			using[l.Bought.Peer] = 1
		}
	}
	room := func(site string) int {
		if b.Absent(now, site) != nil {
			return -1
		}
		return b.Reports[site].Load.FreeCPUs
	}
	slices.SortStableFunc(sites, func(x, y string) int { return cmp.Or(using[y]-using[x], cmp.Compare(room(y), room(x))) })
	return sites[:panel]
}

// Bid takes a supplier's answer.
func (b *Broker) Bid(supplier string, bid *negotiation.Bid) {
	b.awarded[supplier] = max(b.awarded[supplier], bid.Taken)
	r := b.rounds[bid.Round]
	if r == nil || !slices.Contains(r.awaited, supplier) {
		return
	}
	r.bids[supplier] = bid
	if len(r.bids) == len(r.awaited) {
		b.conclude(r)
	}
}

func (b *Broker) conclude(r *round) {
	delete(b.rounds, r.id)
	b.Clock.Clear(&r.deadline)
	own := r.own
	var lanes int
	lanes, r.running = b.lanes(r.client.Owner, r.request.Step.Need, r.request.Origin.Key())
	offers := []*negotiation.Offer{&own}
	for _, supplier := range r.awaited {
		bid := cmp.Or(r.bids[supplier], new(negotiation.Refuse(negotiation.Silent)))
		for _, o := range bid.Offers {
			offers = append(offers, b.resell(r, route{supplier, bid.Epoch, o.Route, o.Rate, o.Openings.Slots()}, o))
		}
	}
	negotiation.Distinct(offers)
	slices.SortStableFunc(offers[1:], func(x, y *negotiation.Offer) int {
		return cmp.Or(min(y.Holding, 1)-min(x.Holding, 1), cmp.Compare(x.Rate, y.Rate))
	})
	for _, o := range offers[1:] {
		if o.Refusal == nil && lanes == 0 {
			o.Refusal = negotiation.NotNow(noLanes)
		} else if o.Refusal == nil {
			o.Openings = o.Openings.Tidy(lanes)
			lanes -= o.Openings.Slots()
		}
	}
	b.answer(r.client.Site, r.request, bundle(own, offers[1:]))
	b.Out.Urgent = true
}

// resell turns a supplier's offer into the broker's.
func (b *Broker) resell(r *round, from route, o negotiation.Offer) *negotiation.Offer {
	o.Route = negotiation.Digest(b.Epoch, from.supplier, from.epoch, from.route)
	if o.Refusal != nil {
		return &o
	}
	// Whatever the agreement's price factor, the site does not sell at a loss.
	markUp := func(cost money.Amount) money.Amount {
		return max(r.client.Terms.Price(cost.Plus(cost.Scale(b.config.Margin))), cost)
	}
	o.Price, o.Rate = markUp(o.Price), markUp(o.Rate)
	if !r.running {
		o.Refusal, o.Openings = b.desk.Afford(r.client, &o), o.Openings.After(r.transfer)
	}
	if len(b.routes) >= maxRoutes {
		clear(b.routes)
	}
	b.routes[quoted{r.client.Site, o.Route, o.Rate}] = from
	return &o
}

const noLanes = "other jobs hold all that the agreement with it allows"

// lanes is how many more tasks an owner's agreement lets suppliers run at once, with one job's own left out, and
// whether that job has any.
func (b *Broker) lanes(owner string, need job.Resources, except string) (lanes int, own bool) {
	free := new(b.desk.Agreements[owner].Terms).Quota()
	for _, l := range b.sold {
		if l.Sold.Owner == owner && l.terms.Origin.Key() == except {
			own = true
		} else if l.Sold.Owner == owner {
			free = free.Plus(l.terms.Step.Need, -min(l.Lanes, l.open()))
		}
	}
	return min(free.Holds(need), job.MaxTasks), own
}

// bundle makes a bid's offers: the site's own, and the first of the others. A refusal stays an offer of its own only
// if it holds tasks; if nothing is offered, the first gives every reason.
func bundle(own negotiation.Offer, others []*negotiation.Offer) []negotiation.Offer {
	offers, reasons, final, noCommand := []negotiation.Offer{own}, []string(nil), true, false
	for _, o := range others {
		if (o.Refusal == nil || o.Holding > 0) && len(offers) <= negotiation.MaxOffers {
			offers = append(offers, *o)
		}
		if r := o.Refusal; r != nil && !slices.Contains(reasons, r.Reason) {
			reasons, final, noCommand = append(reasons, r.Reason), final && r.Final, noCommand || r.NoCommand
		}
	}
	if !slices.ContainsFunc(offers, func(o negotiation.Offer) bool { return o.Refusal == nil }) {
		offers[0].Refusal = &negotiation.Refusal{
			Reason: negotiation.Clip(own.Refusal.Reason + "; as a subcontractor: " + strings.Join(reasons, "; ")),
			Final:  final && own.Refusal.Final, NoCommand: noCommand || own.Refusal.NoCommand,
		}
	}
	return offers
}
