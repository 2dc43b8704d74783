// Package seller is the machine that bids for tasks and sees them run.
//
// A task of a contract is in one of three places: held by the seller, leased to an agent, or settled in an entry for
// the buyer. Only a held task is ever returned, and a leased one becomes held again only on its agent's word, so no
// task that may have started is offered to another site. Package queue makes the scheduling decisions.
package seller

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/store/blob"
)

// Config is what the operator says about selling.
type Config struct {
	Rules queue.Rules
	// Price is for a core-hour and GPUPrice for a GPU-hour.
	Price, GPUPrice money.Amount
	// Private keeps the site for its own jobs.
	Private bool
	Booking booking.Config
}

// The seller's records. Those of a contract end in its Key.
const (
	contractsKey   = "seller/contract/"
	termsKey       = "seller/terms/"
	entriesKey     = "seller/entry/"
	allocationsKey = "seller/allocation/"
	feedsKey       = "seller/feed/"
	waitsKey       = "seller/waits"
	countersKey    = "seller/counters"
)

type counters struct {
	Contracts   uint64 `msgpack:"contracts"`
	Allocations uint64 `msgpack:"allocations"`
}

// Seller is one site's selling side.
type Seller struct {
	*negotiation.Context
	config   Config
	desk     *partner.Desk
	queue    *queue.Queue
	counters counters
	history  history
	// Trouble, while set, is why the site takes no new work.
	Trouble string
	drained bool

	contracts map[string]*contract
	shares    shares
	// line and allocations are in order of arrival.
	line        []*contract
	allocations []*allocation
	// waitlists has the contracts that are not in line, and ofJob all of each job.
	waitlists map[kind]*waitlist
	ofJob     map[string][]*contract
	standbys  []*standby
	// These are the lists that the queue is shown, kept to be filled again.
	shown struct {
		demands []*queue.Demand
		pilots  []*queue.Pilot
	}

	Book   *booking.Book
	booked booked

	// keeping is the jobs whose files it keeps.
	keeping map[string]keeping
	asking  negotiation.Alarm

	// unsettled is set when the queue should be run at the end of the batch.
	unsettled     bool
	review        negotiation.Alarm
	changed, news negotiation.Dirty[*contract]
	moved         negotiation.Dirty[*allocation]
}

// Open returns the seller as its records left it, and resumes its allocations and statements.
func Open(now time.Time, desk *partner.Desk, config Config, records negotiation.Reader) (*Seller, error) {
	s := &Seller{
		Context: desk.Context, desk: desk, config: config, queue: queue.New(config.Rules, tagPrefix(desk.Epoch)), history: history{},
		contracts: map[string]*contract{}, waitlists: map[kind]*waitlist{}, ofJob: map[string][]*contract{}, shares: shares{}, unsettled: true,
	}
	s.review.Ring = func(time.Time) { s.unsettled = true }
	if _, err := negotiation.Get(records, countersKey, &s.counters); err != nil {
		return nil, err
	}
	if _, err := negotiation.Get(records, waitsKey, &s.queue.Waits); err != nil {
		return nil, err
	}
	if _, err := negotiation.Get(records, drainKey, &s.drained); err != nil {
		return nil, err
	}
	if err := s.openBook(now, records); err != nil {
		return nil, err
	}
	if err := s.restoreKeeping(now, records); err != nil {
		return nil, err
	}
	if err := s.restoreContracts(now, records); err != nil {
		return nil, err
	}
	return s, s.restoreAllocations(now, records)
}

// Observe takes a fresh view of the LRM.
func (s *Seller) Observe(now time.Time, snapshot availability.Snapshot) {
	s.queue.Observe(now, snapshot, s.pilots())
	s.unsettled, s.booked.observed = true, now
}

// Outage notes why the LRM could not be asked.
func (s *Seller) Outage(reason string) { s.queue.Outage, s.unsettled = reason, true }

// Reached repeats at once what a buyer that was out of reach has not confirmed.
func (s *Seller) Reached(buyer string) {
	for _, c := range s.all() {
		if c.Buyer == buyer {
			c.sent, c.repeats = c.Received, 0
			s.news.Add(c)
			s.fetch(c)
		}
	}
}

// MembersChanged stops the work of buyers that have left the grid.
func (s *Seller) MembersChanged() {
	s.dismissAll(s.estranged)
	for _, c := range s.all() {
		if s.Gone(&c.Entry) {
			s.disown(c)
		}
	}
}

// Reconsider follows a change in an owner's credit or, with terms, in its agreement. Running tasks finish; the others
// are admitted afresh, and get new allocations.
func (s *Seller) Reconsider(owner string, terms bool) {
	s.unsettled = true
	if !terms {
		return
	}
	s.dismissAll(func(b *standby) bool { return s.Owners[b.buyer] == owner })
	accounts := []string{s.desk.Agreements[owner].Terms.RunAs}
	for _, c := range s.all() {
		if c.Entry.Owner == owner {
			s.wake(c)
			accounts, c.demand.Class = append(accounts, c.Entry.RunAs), nil
			for _, l := range c.leases {
				s.release(l)
			}
		}
	}
	for _, a := range s.allocations {
		if account := a.Pilot.Shape.RunAs; account != "" && slices.Contains(accounts, account) && !a.Pilot.Closed {
			s.retire(a)
		}
	}
}

// Load sums the site up for its report.
func (s *Seller) Load() availability.Load {
	load := s.queue.Load(s.waiting(s.demands(), &queue.Demand{}), s.pilots())
	load.Price = int64(s.config.Price)
	load.FreeCPUs = s.unbooked(load.FreeCPUs)
	load.Trouble = negotiation.Clip(cmp.Or(s.trouble(), load.Trouble))
	return load
}

// Files lists the files that contracts still need.
func (s *Seller) Files() []blob.Ref {
	var refs []blob.Ref
	for _, c := range s.all() {
		refs = append(refs, c.terms.Step.Files()...)
		for _, in := range c.fed {
			refs = append(refs, blob.Files(in.Content)...)
		}
		refs = append(refs, c.results()...)
	}
	return refs
}

// Shared lists the files that a site may fetch.
func (s *Seller) Shared(site string) (refs []blob.Ref) {
	for _, c := range s.line {
		if c.Buyer == site {
			refs = append(refs, c.results()...)
		}
	}
	return refs
}

// Settle runs the queue if anything has changed. It may make the batch urgent.
func (s *Seller) Settle(now time.Time) {
	if s.unsettled {
		s.runQueue(now)
		// Contracts that came into an empty line have not been seen to.
		for s.ration() {
			s.runQueue(now)
		}
	}
}

func (s *Seller) runQueue(now time.Time) {
	s.unsettled = false
	s.refresh(now)
	s.serveBookings(now)
	s.dispatch(now)
	s.preempt(now)
	s.provision(now)
	var pause time.Duration
	if len(s.standbys) > 0 {
		pause = queue.GatePause
	}
	for _, c := range s.line {
		if c.resting() {
			continue
		}
		stuck := c.demand.Stuck && !c.Held.Empty()
		if waits := s.waits(now, c); waits != c.waits || stuck != c.stuck {
			c.waits, c.stuck = waits, stuck
			s.news.Add(c)
		}
		switch waiting := !c.Held.Empty() && !c.early; {
		case waiting && stuck && c.terms.Rate == 0:
			pause = cmp.Or(pause, queue.GatePause)
		case waiting || slices.ContainsFunc(c.leases, func(l *lease) bool { return l.Ahead }):
			pause = queue.Horizon
		}
	}
	if pause > 0 {
		s.Clock.SetBy(&s.review, now.Add(pause))
	}
}

// Flush ends a batch: it adds the records of all that changed, and the statements that tell buyers so.
func (s *Seller) Flush(now time.Time) {
	for c := range s.changed.Drain {
		s.store(now, c)
	}
	for c := range s.news.Drain {
		s.state(now, c)
	}
	for a := range s.moved.Drain {
		s.storeAllocation(a)
	}
}

// Busy reports whether the site holds any contract.
func (s *Seller) Busy() bool { return len(s.contracts) > 0 || s.Book.Busy() }

// Pending reports whether Flush has anything to add.
func (s *Seller) Pending() bool { return s.changed.Len()+s.news.Len()+s.moved.Len() > 0 }

func (s *Seller) demands() []*queue.Demand {
	demands := s.shown.demands[:0]
	for _, c := range s.line {
		if c.demand.Held = c.Held.Len(); c.early {
			c.demand.Held = 0
		}
		demands = append(demands, &c.demand)
	}
	s.shown.demands = demands
	return demands
}

func (s *Seller) pilots() []*queue.Pilot {
	pilots := s.shown.pilots[:0]
	for _, a := range s.allocations {
		if a.Pilot.Shape.Held {
			continue
		}
		// The one task of an allocation of its own has nothing more to tell.
		if pilots = append(pilots, &a.Pilot); a.Pilot.Shape.Own && len(a.Leases) == 1 && len(a.Pilot.Loads) == 1 {
			continue
		}
		a.Pilot.Loads = a.Pilot.Loads[:0]
		for _, l := range a.Leases {
			a.Pilot.Loads = append(a.Pilot.Loads, l.load())
		}
	}
	s.shown.pilots = pilots
	return pilots
}
