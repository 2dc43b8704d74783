package seller

import (
	"cmp"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
)

// maxContracts bounds the contracts that a site holds at once.
const maxContracts = 100_000

// priceHolds is how long a job can add to its tasks at the price of its first contract.
const priceHolds = time.Hour

// Offer answers a request with the site's own slots.
func (s *Seller) Offer(now time.Time, buyer string, r *negotiation.Request, found negotiation.Findings) (o negotiation.Offer) {
	d := &queue.Demand{Job: r.Origin.Key(), User: r.Origin.Submitter(), Need: r.Step.Need, Held: r.Tasks, Forecast: r.Forecast, Since: now.Add(-r.Age)}
	demands, pilots := s.waiting(s.demands(), d), s.pilots()
	var ours []*queue.Demand
	var pace pace
	owed, transfer := 0, s.Transfer(buyer, r.Bytes-found.Cached)
	for _, c := range s.ofJob[d.Job] {
		if c.Buyer == buyer {
			ours, owed, transfer = append(ours, &c.demand), owed+c.Owed, 0
			if c.terms.Step.Name == r.Step.Name {
				pace = pace.plus(c.pace(now))
			}
		}
	}
	o.Holding = max(queue.Unstarted(ours, pilots)-owed, 0)
	sale, refusal := s.consider(now, buyer, &r.Origin, r.Path, &r.Step, 1)
	if o.Refusal = refusal; found.Unfit != nil && (refusal == nil || !refusal.Final) {
		o.Refusal = found.Unfit
	}
	if o.Refusal != nil {
		return o
	}
	d.Class = sale.class
	d.TaskTime, o.Guessed = s.taskTime(&r.Step, pace, r.Estimate)
	o.Source, o.TaskTime, o.Price, o.Rate, o.Ignores = negotiation.Digest(s.Site, s.Epoch), d.TaskTime, sale.price, sale.rate, d.Class.Ignores
	if s.offerBooked(now, buyer, r, transfer, &o) {
		return o
	}
	if o.Openings, o.Refusal = s.queue.Offer(now, d, demands, pilots); o.Refusal == nil && len(ours) == 0 {
		o.Refusal = s.desk.Afford(sale.client, &o)
	}
	if bound := s.queue.StartBound(d); bound > 0 && o.Refusal == nil && o.Openings[0].In > 0 {
		o.StartBound = max(bound, o.Openings[0].In, transfer)
	}
	o.Openings = s.afterBookings(now, d, &r.Step, o.Openings)
	if o.Openings = o.Openings.After(transfer); r.Describe {
		o.Load = new(s.Load())
	}
	return o
}

// sale is how the site would run a step, and at what price.
type sale struct {
	client      *partner.Client
	class       *queue.Class
	price, rate money.Amount
	// priced is when those were set.
	priced time.Time
}

// admit says how the site could run a step for a buyer.
func (s *Seller) admit(now time.Time, buyer string, o *negotiation.Origin, path negotiation.Path, step *job.Step, attempt int) (sale, *negotiation.Refusal) {
	if s.config.Private && buyer != s.Site {
		return sale{}, negotiation.Never("it runs only its own jobs; start it with --lrm local to take others'")
	}
	client, refusal := s.desk.Admit(now, buyer, o, path, step)
	if refusal != nil {
		return sale{}, refusal
	}
	class, refusal := s.queue.Admit(step, attempt, queue.Tenant{RunAs: client.RunAs, Origin: client.Origin, Terms: client.Terms}, s.applicant(now, client, o, step))
	return sale{client: client, class: class, priced: now}, refusal
}

// consider decides, for a bid and again for the award, whether the site takes a step and at what price.
func (s *Seller) consider(now time.Time, buyer string, o *negotiation.Origin, path negotiation.Path, step *job.Step, attempt int) (sale, *negotiation.Refusal) {
	sale, refusal := s.admit(now, buyer, o, path, step, attempt)
	switch {
	case refusal != nil:
		return sale, refusal
	case s.trouble() != "":
		return sale, negotiation.NotNow("%s", s.trouble())
	case len(s.contracts) >= maxContracts:
		return sale, negotiation.NotNow("it holds %d contracts, which is its limit", maxContracts)
	case buyer != s.Site && s.shares[buyer].contracts >= maxContractsEach:
		return sale, negotiation.NotNow("it holds %d contracts of this site's, which is its limit", maxContractsEach)
	}
	if refusal := s.bookable(buyer, o, step); refusal != nil || inBooking(step) {
		return sale, refusal
	}
	// A job that has tasks here keeps its terms. Otherwise its own load would raise its price and drive it away.
	for _, c := range s.ofJob[o.Key()] {
		if c.Buyer == buyer && c.open() > 0 && c.demand.Class != nil && c.demand.Class.Billed == sale.class.Billed &&
			c.demand.Need == sale.class.Need && now.Sub(c.Priced) < priceHolds {
			sale.price, sale.rate, sale.priced = c.Price, c.terms.Rate, c.Priced
			return sale, nil
		}
	}
	prices, refusal := s.desk.Judge(now, sale.client, step, policy.Prices{Core: s.config.Price, GPU: s.config.GPUPrice})
	sale.price, sale.rate = prices.Core, prices.Core.Share(sale.class.Billed, 1000).Plus(prices.GPU.Times(sale.class.Need.GPUs))
	return sale, refusal
}

// pace is the time that some tasks have taken, in seconds: those that ended, and those still running.
type pace struct {
	ended, running   int
	took, runningFor float64
}

func (p pace) plus(q pace) pace {
	return pace{p.ended + q.ended, p.running + q.running, p.took + q.took, p.runningFor + q.runningFor}
}

// guess is the time assumed for a task of which nothing is known.
const guess = time.Minute

// taskTime prefers what was measured here, then the buyer's figure, then earlier jobs with the same command. Tasks that
// are still running can only raise it.
func (s *Seller) taskTime(step *job.Step, p pace, estimate time.Duration) (t time.Duration, guessed bool) {
	if p.ended > 0 {
		t = job.Seconds(p.took / float64(p.ended)).Duration()
	} else if t = cmp.Or(estimate, step.EstimateAt(s.Site)); t == 0 {
		t = s.history[signature(step)]
	}
	if t == 0 {
		t, guessed = min(cmp.Or(step.Time.Duration(), guess), guess), true
	}
	if p.running > 0 {
		t = max(t, job.Seconds((p.took+p.runningFor)/float64(p.ended+p.running)).Duration())
	}
	return min(max(t, time.Microsecond), negotiation.MaxDuration), guessed
}

// history is the mean task time of recent contracts, by signature.
type history map[uint64]time.Duration

func (h history) note(step *job.Step, mean time.Duration) {
	if len(h) >= 10_000 {
		clear(h)
	}
	h[signature(step)] = mean
}

func signature(step *job.Step) uint64 {
	return uint64(forecast.CommandOf(step.Identity()...))<<32 | uint64(uint32(step.Need.CPUs<<8+step.Need.GPUs))
}
