package seller

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
)

// applicant describes a client and its step to the site's queues.
func (s *Seller) applicant(now time.Time, client *partner.Client, o *negotiation.Origin, step *job.Step) queue.Applicant {
	a := queue.Applicant{Now: now, Site: policy.Site{Name: s.Site, Load: s.Reports[s.Site].Load}, Buyer: client.Buyer}
	if len(s.config.Rules.Queues) == 0 {
		return a
	}
	// The last report may be older than the first view of the LRM.
	a.Site.Load = s.Load()
	for _, c := range s.ofJob[o.Key()] {
		if c.Queue != "" && c.terms.Step.Name == step.Name && c.Buyer == client.Site {
			a.Queue = c.Queue
		}
	}
	return a
}

// preempt stops the best-effort tasks that are in the way of others. They go back to their buyers, unbilled.
func (s *Seller) preempt(now time.Time) {
	stop, retire := s.queue.MakeWay(now, s.demands(), s.pilots())
	for _, e := range stop {
		l := s.allocationOf(e.Pilot).Leases[e.Load]
		s.vacate(l.contract, l.Tasks.Minus(l.contract.Vacated).Last(e.Tasks))
		l.load()
	}
	for _, p := range retire {
		if !p.Closed {
			s.retire(s.allocationOf(p))
		}
	}
	s.yieldTasks(now)
}
