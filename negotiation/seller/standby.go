package seller

import (
	"slices"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
)

// maxStandbys bounds the jobs that stand by at one site.
const maxStandbys = 2000

// standby is tasks that wait at another site, and would come here if called. It is not stored.
type standby struct {
	queue.Demand
	buyer   string
	job     negotiation.JobRef
	expires time.Time
}

// Standby takes a buyer's word that some tasks stand by.
func (s *Seller) Standby(now time.Time, buyer string, m *negotiation.Standby) {
	key := m.Origin.Key()
	old := s.dismiss(buyer, key)
	if m.Tasks == 0 || len(s.standbys) >= maxStandbys || !m.Step.Batch.Own {
		return
	}
	sale, refusal := s.consider(now, buyer, &m.Origin, nil, &m.Step, 1)
	if refusal != nil || !sale.class.Own || sale.rate > m.Rate {
		return
	}
	b := &standby{buyer: buyer, job: negotiation.JobRef{Epoch: m.Origin.Epoch, Job: m.Origin.Job}, expires: now.Add(negotiation.StandbyLasts)}
	b.Demand = queue.Demand{
		Job: key, User: m.Origin.Submitter(), Need: sale.class.Need, Class: sale.class, Held: m.Tasks,
		TaskTime: m.Estimate, Forecast: m.Forecast, Since: now.Add(-m.Age), Standby: true,
	}
	if old != nil {
		b.Called = old.Called
	}
	s.standbys, s.unsettled = append(s.standbys, b), true
}

// StandDown ends a standby.
func (s *Seller) StandDown(buyer string, job negotiation.JobRef) {
	s.dismiss(buyer, keeping{buyer, job}.key())
}

// dismiss removes a job's standby and returns it, if it has one.
func (s *Seller) dismiss(buyer, job string) *standby {
	i := slices.IndexFunc(s.standbys, func(b *standby) bool { return b.Job == job && b.buyer == buyer })
	if i < 0 {
		return nil
	}
	b := s.standbys[i]
	s.standbys, s.unsettled = slices.Delete(s.standbys, i, i+1), true
	return b
}

// dismissAll removes the standbys that match.
func (s *Seller) dismissAll(match func(*standby) bool) {
	s.standbys = slices.DeleteFunc(s.standbys, match)
}

// estranged reports whether a standby's buyer has left the grid.
func (s *Seller) estranged(b *standby) bool {
	_, member := s.Owners[b.buyer]
	return !member && b.buyer != s.Site
}

// turnAway drops the standby, if any, whose allocation came to nothing. Its buyer offers it again in due course.
func (s *Seller) turnAway(p *queue.Pilot) {
	s.dismissAll(func(b *standby) bool { return b.Job == p.Job })
}

// standing returns the demands that stand by. One that did not come when it was called is dropped, and so are all while
// the site would decline them.
func (s *Seller) standing(now time.Time) (demands []*queue.Demand) {
	s.dismissAll(func(b *standby) bool { return !now.Before(b.expires) || s.Trouble != "" })
	for _, b := range s.standbys {
		demands = append(demands, &b.Demand)
	}
	return demands
}

func (s *Seller) call(now time.Time, d *queue.Demand) {
	b := s.standbys[slices.IndexFunc(s.standbys, func(b *standby) bool { return &b.Demand == d })]
	b.Called, b.expires, s.Out.Urgent = now, now.Add(queue.CallPatience), true
	s.Out.Send(b.buyer, negotiation.Message{Call: &b.job})
	s.Clock.SetBy(&s.review, b.expires)
}
