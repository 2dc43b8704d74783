// Package site joins a buyer and a seller into the one machine that a node, a simulator or a test drives.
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
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
)

// Site is one site's machines. Users' requests go straight to Buyer, and news of the LRM to Seller.
type Site struct {
	*negotiation.Context
	Buyer  *buyer.Buyer
	Seller *seller.Seller
	// Uptime is what this site has seen of each other since it first reported, and since this one started.
	Uptime map[string]availability.Uptime

	// report is the last one made.
	report   availability.Report
	reported time.Time
}

const (
	lifeKey = "site/life"
	nameKey = "site/name"
)

// Open returns the site as its records left it. Members is as for SetMembers.
func Open(now time.Time, epoch string, config seller.Config, members map[string]bool, records negotiation.Reader) (*Site, error) {
	s := &Site{Context: &negotiation.Context{Site: config.Rules.Site, Epoch: epoch, Reports: availability.Board{}}}
	s.report.Epoch, s.Uptime = epoch, map[string]availability.Uptime{}
	name := s.Site
	_, err := negotiation.Get(records, lifeKey, &s.report.Life)
	if err == nil {
		_, err = negotiation.Get(records, nameKey, &name)
	}
	if err == nil {
		s.Buyer, err = buyer.Open(s.Context, records)
	}
	if err == nil {
		s.Seller, err = seller.Open(now, s.Context, config, records)
	}
	if err != nil {
		return nil, err
	}
	if name != s.Site && (s.Buyer.Busy() || s.Seller.Busy()) {
		return nil, fmt.Errorf("site %s has jobs that have not ended, so it cannot become %s yet; start it with --name %[1]s", name, s.Site)
	}
	s.report.Life++
	negotiation.Put(&s.Out, nameKey, s.Site)
	negotiation.Put(&s.Out, lifeKey, s.report.Life)
	s.Out.Urgent = true
	s.SetMembers(now, members)
	return s, nil
}

// SetMembers gives every site of the grid, this one included, and whether it can be reached. The site keeps the map.
func (s *Site) SetMembers(now time.Time, members map[string]bool) {
	before := s.Members
	s.Members = members
	maps.DeleteFunc(s.Reports, func(site string, _ availability.Heard) bool {
		_, member := members[site]
		return !member
	})
	s.Buyer.MembersChanged(now)
	s.Seller.MembersChanged()
	for _, site := range slices.Sorted(maps.Keys(members)) {
		if members[site] && !before[site] {
			s.reached(now, site)
		}
	}
}

func (s *Site) reached(now time.Time, site string) {
	s.Buyer.Reached(now, site)
	s.Seller.Reached(site)
}

// Receive takes a checked message from a member. Unfit goes with a request; see seller.Seller.Request.
func (s *Site) Receive(now time.Time, from string, m *negotiation.Message, unfit *negotiation.Refusal) {
	if _, member := s.Members[from]; !member {
		return
	}
	switch {
	case m.Request != nil:
		s.Seller.Request(now, from, m.Request, unfit)
		s.Out.Urgent = true
	case m.Bid != nil:
		s.Buyer.Bid(now, from, m.Bid)
	case m.Order != nil:
		s.Seller.Order(now, from, m.Order)
	case m.Statement != nil:
		s.Buyer.Statement(now, from, m.Statement)
	}
}

// Fetched takes the answer to one of a batch's fetches.
func (s *Site) Fetched(now time.Time, f negotiation.Fetch, end negotiation.Fetched) {
	if f.Inputs {
		s.Seller.Fetched(now, f, end)
	} else {
		s.Buyer.Fetched(now, f, end)
	}
}

// Hear takes a checked report from a member.
func (s *Site) Hear(now time.Time, from string, r availability.Report) {
	old, known := s.Reports[from]
	if _, member := s.Members[from]; !member || !s.Reports.Post(now, from, r) {
		return
	}
	switch {
	case known && (r.Epoch != old.Epoch || r.Life != old.Life):
		// It restarted, perhaps too quickly to be missed.
		s.reached(now, from)
	case !known || old.Void(now) || r.Load.FreeCPUs > old.Load.FreeCPUs || r.Load.Trouble != old.Load.Trouble:
		s.Buyer.Opportunity(now)
	}
}

// Report returns a report to gossip if the site's load has changed or a period has passed.
func (s *Site) Report(now time.Time) (availability.Report, bool) {
	load := s.Seller.Load()
	if load == s.report.Load && now.Sub(s.reported) < availability.Period {
		return availability.Report{}, false
	}
	s.report.Serial++
	s.report.Clock, s.report.Load, s.reported = now, load, now
	s.Hear(now, s.Site, s.report)
	return s.report, true
}

// Look adds this moment to the uptime of every site that has reported. Call it at even intervals.
func (s *Site) Look(now time.Time) {
	for site, r := range s.Reports {
		s.Uptime[site] = s.Uptime[site].With(s.Members[site] && !r.Void(now) && r.Load.Trouble == "")
	}
}

// Settle rings the alarms that are due and makes the decisions that the events so far call for. It reports whether
// there is anything to flush, and whether that should be done at once.
func (s *Site) Settle(now time.Time) (pending, urgent bool) {
	s.Clock.Advance(now)
	s.Seller.Settle(now)
	s.Buyer.Settle()
	out := &s.Out
	effects := len(out.Messages) + len(out.Fetches) + len(out.Commands)
	return out.Urgent || effects > 0 || s.Unsaved() || s.Seller.Pending(), out.Urgent
}

// Unsaved reports whether the buyer's jobs may differ from their records until the next flush.
func (s *Site) Unsaved() bool { return len(s.Out.Records) > 0 || s.Buyer.Pending() }

// Flush returns everything that the machines want done since the last flush.
func (s *Site) Flush(now time.Time) negotiation.Batch {
	s.Seller.Flush(now)
	s.Buyer.Flush(now)
	batch := s.Out
	s.Out = negotiation.Batch{}
	return batch
}
