// Package site joins a buyer, a seller, a broker and their desk into the one machine that a node, a simulator or a test drives.
//
// The caller's loop is:
//
//	give the site any number of events, each with the time
//	if site.Settle(now) says so, or a short while after it first says that something is pending:
//		batch := site.Flush(now)
//		store batch.Records
//		send batch.Messages, start batch.Fetches, carry out batch.Commands
//	sleep until the next event or site.Clock.Next()
//
// A message to the site itself goes round that loop like any other, so a node buys from itself as from anyone.
package site

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/catalog"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/subcontract"
	"github.com/souk/souk/store/blob"
)

// Config is what the operator says about the site.
type Config struct {
	seller.Config
	Subcontract subcontract.Config
	// Users is the other local accounts that may use it.
	Users map[string]partner.User
	// LostAfter is how long a site may be out of reach before its work is done elsewhere. Zero is for ever.
	LostAfter time.Duration
	// Whereabouts names the settings by which the node finds its allocations.
	Whereabouts string
}

// Roster is every site of the grid, this one included: whether it can be reached, and its owner.
type Roster struct {
	Reachable map[string]bool
	Owners    map[string]string
}

// Site is one site's machines. Users' requests go straight to Buyer and Desk, and news of the LRM to Seller.
type Site struct {
	*negotiation.Context
	Buyer   *buyer.Buyer
	Seller  *seller.Seller
	Broker  *subcontract.Broker
	Desk    *partner.Desk
	Catalog *catalog.Catalog
	Health  *health.Health

	// report is the last one made.
	report   availability.Report
	reported time.Time
}

const (
	lifeKey  = "site/life"
	nameKey  = "site/name"
	whereKey = "site/whereabouts"
)

// Open returns the site as its records left it.
func Open(now time.Time, epoch string, config Config, notary negotiation.Notary, roster Roster, records negotiation.Reader) (*Site, error) {
	s := &Site{report: availability.Report{Epoch: epoch}}
	name, where := config.Rules.Site, config.Whereabouts
	var err error
	for _, open := range []func(){
		func() { _, err = negotiation.Get(records, lifeKey, &s.report.Life) },
		func() { _, err = negotiation.Get(records, nameKey, &name) },
		func() { _, err = negotiation.Get(records, whereKey, &where) },
		func() { s.Context, err = negotiation.NewContext(config.Rules.Site, epoch, notary, records) },
		func() { s.Desk, err = partner.Open(s.Context, config.Users, records) },
		func() { s.Health, err = health.Open(s.Context, records) },
		func() { s.Buyer, err = buyer.Open(s.Desk, s.Health, config.LostAfter, records) },
		func() { s.Catalog, err = catalog.Open(s.Context, records) },
		func() { s.Seller, err = seller.Open(now, s.Desk, config.Config, records) },
		func() { s.Broker, err = subcontract.Open(s.Desk, config.Subcontract, records) },
	} {
		if open(); err != nil {
			return nil, err
		}
	}
	if name != s.Site && (s.Buyer.Busy() || s.Seller.Busy() || s.Broker.Busy()) {
		return nil, fmt.Errorf("site %s has jobs that have not ended, so it cannot become %s yet; start it with --name %[1]s", name, s.Site)
	}
	if where != config.Whereabouts && s.Seller.Leasing() {
		return nil, fmt.Errorf("the site's allocations hold tasks or results that these settings would lose; start it with %s until its jobs have ended", where)
	}
	s.Broker.Drained = s.Seller.Draining
	s.Desk.OnStanding = s.Buyer.Opportunity
	s.Desk.OnChange = func(owner string, terms bool) {
		if s.Seller.Reconsider(owner, terms); terms {
			s.Seller.Book.Reconsider(owner)
			s.Broker.Reconsider(owner)
		}
	}
	s.report.Life++
	negotiation.Put(&s.Out, nameKey, s.Site)
	negotiation.Put(&s.Out, whereKey, config.Whereabouts)
	negotiation.Put(&s.Out, lifeKey, s.report.Life)
	s.Out.Urgent = true
	s.SetMembers(now, roster)
	return s, nil
}

// SetMembers follows a change in the grid. The site keeps the roster's maps.
func (s *Site) SetMembers(now time.Time, roster Roster) {
	before := s.Members
	s.Members, s.Owners = roster.Reachable, roster.Owners
	maps.DeleteFunc(s.Reports, func(site string, _ availability.Heard) bool {
		_, member := s.Members[site]
		return !member
	})
	s.Desk.MembersChanged(now)
	s.Buyer.MembersChanged(now)
	s.Seller.MembersChanged()
	s.Buyer.Planner.MembersChanged(now)
	s.Seller.Book.MembersChanged(now)
	s.Broker.MembersChanged(now)
	for _, site := range slices.Sorted(maps.Keys(s.Members)) {
		if _, known := before[site]; !known && before != nil {
			s.Buyer.Appeared(now, site, advice.NewSite)
		}
		if s.Members[site] && !before[site] {
			s.reached(now, site)
		}
	}
}

func (s *Site) reached(now time.Time, site string) {
	s.Desk.Reached(now, site)
	s.Buyer.Reached(now, site)
	s.Seller.Reached(site)
	s.Buyer.Planner.Reached(now, site)
	s.Seller.Book.Reached(site)
	s.Broker.Reached(site)
	s.Catalog.Reached(now, site)
}

// Observe takes a fresh view of the LRM.
func (s *Site) Observe(now time.Time, snapshot availability.Snapshot) {
	s.Seller.Observe(now, snapshot)
	s.Health.Observe(now, &snapshot)
}

// Outage notes why the LRM could not be asked.
func (s *Site) Outage(now time.Time, reason string) {
	s.Seller.Outage(reason)
	s.Health.Observe(now, nil)
}

// SetTrouble says why the site takes no new work, or with "" that it does again.
func (s *Site) SetTrouble(trouble string) { s.Seller.Trouble, s.Broker.Trouble = trouble, trouble }

// Receive takes a checked message from a member. Found goes with a request.
func (s *Site) Receive(now time.Time, from string, m *negotiation.Message, found negotiation.Findings) {
	if _, member := s.Members[from]; !member {
		return
	}
	switch {
	case m.Request != nil:
		offer := s.Seller.Offer(now, from, m.Request, found)
		if offer.Load != nil {
			offer.Load.Claim = s.report.Load.Claim
		}
		s.Broker.Request(now, from, m.Request, offer, found)
		s.Out.Urgent = true
	case m.Bid != nil && m.Bid.Round < 0:
		s.Broker.Bid(from, m.Bid)
	case m.Bid != nil:
		s.Buyer.Bid(now, from, m.Bid)
	case m.Order != nil:
		if taken, refusal := s.Broker.Order(now, from, m.Order); !taken {
			s.Seller.Order(now, from, m.Order, refusal)
		}
	case m.Statement != nil && s.Broker.Awarded(m.Statement.Contract):
		s.Broker.Statement(now, from, m.Statement)
	case m.Statement != nil:
		s.Buyer.Statement(now, from, m.Statement)
	case m.Keeping != nil:
		s.Buyer.Keeping(now, from, *m.Keeping)
	case m.Release != nil:
		s.Seller.Release(from, *m.Release)
	case m.Standby != nil:
		s.Seller.Standby(now, from, m.Standby)
	case m.StandDown != nil:
		s.Seller.StandDown(from, *m.StandDown)
	case m.Call != nil:
		s.Buyer.Call(now, from, *m.Call)
	case m.Hold != nil:
		s.Seller.Book.Hold(now, from, m.Hold)
	case m.Held != nil:
		s.Buyer.Planner.Held(now, from, m.Held)
	case m.Catalog != nil:
		s.Catalog.Hear(from, m.Catalog)
	case m.Petition:
		s.Desk.Petition(now, from)
	case m.Standing != nil:
		s.Desk.Standing(now, from, m.Standing)
	}
}

// Fetched takes the answer to one of a batch's fetches.
func (s *Site) Fetched(now time.Time, f negotiation.Fetch, end negotiation.Fetched) {
	switch s.Timed(end.Moves); {
	case f.Link != "":
		s.Broker.Fetched(f, end)
	case f.Inputs:
		s.Seller.Fetched(now, f, end)
	default:
		s.Buyer.Fetched(now, f, end)
	}
}

// Shared lists the files that contracts with a site let it fetch.
func (s *Site) Shared(site string) []blob.Ref {
	return slices.Concat(s.Buyer.Shared(site), s.Seller.Shared(site), s.Broker.Shared(site))
}

// Hear takes a checked report from a member.
func (s *Site) Hear(now time.Time, from string, r availability.Report) {
	old, known := s.Reports[from]
	if _, member := s.Members[from]; !member || !s.Reports.Post(now, from, r) {
		return
	}
	restarted := known && (r.Epoch != old.Epoch || r.Life != old.Life)
	s.Health.Heard(from, restarted)
	if known && r.Load.Price < old.Load.Price {
		s.Buyer.Appeared(now, from, advice.Price)
	}
	if r.Load.Claim.Index().Level() < old.Load.Claim.Index().Level() || r.Downtime.For > old.Downtime.For {
		s.Buyer.Worsened(from)
	}
	switch {
	case restarted:
		// It restarted, perhaps too quickly to be missed.
		s.reached(now, from)
	case !known || old.Void(now) || r.Load.FreeCPUs > old.Load.FreeCPUs || r.Load.Trouble != old.Load.Trouble || r.Load.Claim != old.Load.Claim:
		s.Buyer.Opportunity(now)
	}
}

// Report returns a report to gossip if the site's load has changed or a period has passed.
func (s *Site) Report(now time.Time) (availability.Report, bool) {
	r := s.Describe(now)
	if r.Load == s.report.Load && r.Downtime.For > 0 == (s.report.Downtime.For > 0) && now.Sub(s.reported) < availability.Period {
		return availability.Report{}, false
	}
	r.Serial++
	s.report, s.reported = r, now
	s.Hear(now, s.Site, r)
	return r, true
}

// Describe returns what the site would report now.
func (s *Site) Describe(now time.Time) availability.Report {
	r := s.report
	r.Clock, r.Load, r.Bandwidth = now, s.Seller.Load(), s.Bandwidth
	s.Health.Describe(now, &r)
	return r
}

// Look counts the time that other sites are away. Call it every second or so.
func (s *Site) Look(now time.Time) {
	s.Health.Look(now)
	s.Buyer.Look(now)
}

// Settle rings the alarms that are due and makes the decisions that the events so far call for. It reports whether
// there is anything to flush, and whether that should be done at once.
func (s *Site) Settle(now time.Time) (pending, urgent bool) {
	s.Clock.Advance(now)
	s.Seller.Settle(now)
	s.Buyer.Settle(now)
	out := &s.Out
	effects := len(out.Messages) + len(out.Fetches) + len(out.Commands)
	return out.Urgent || effects > 0 || s.Unsaved() || s.Seller.Pending() || s.Broker.Pending(), out.Urgent
}

// Unsaved reports whether the buyer's jobs may differ from their records until the next flush.
func (s *Site) Unsaved() bool { return len(s.Out.Records) > 0 || s.Buyer.Pending() }

// Flush returns everything that the machines want done since the last flush.
func (s *Site) Flush(now time.Time) negotiation.Batch {
	s.Seller.Flush(now)
	s.Broker.Flush(now)
	s.Buyer.Flush(now)
	batch := s.Out
	s.Out = negotiation.Batch{Unstored: batch.Unstored}
	return batch
}
