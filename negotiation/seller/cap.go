package seller

import (
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// limit is the most microseconds that the contract may be billed for.
func (c *contract) limit() int64 {
	if c.terms.Rate == 0 {
		return money.Forever
	}
	return min(c.Cap, c.allowed)
}

// used is the microseconds billed so far, and those of the tasks that run.
func (c *contract) used(now time.Time) int64 {
	return c.Worked + int64(c.pace(now).runningFor*1e6)
}

// committed is what the contract should have used when its leased tasks have ended.
func (c *contract) committed(now time.Time) int64 {
	leased := min(float64(c.leased())*float64(c.demand.TaskTime.Microseconds()), money.Forever/2)
	return max(c.used(now), c.Worked+int64(leased))
}

func (s *Seller) setAside(c *contract, allowed int64) {
	c.allowed = allowed
	s.desk.Hold(c.key, &c.Entry, c.terms.Rate, allowed)
}

// credit raises what a contract is allowed towards what it wants, as far as its buyer's credit goes.
func (s *Seller) credit(c *contract, want int64) {
	if room := s.desk.Room(c.key, &c.Entry, c.terms.Rate); room == money.Forever {
		s.setAside(c, room)
	} else {
		s.setAside(c, max(c.allowed, min(want, room, c.Cap)))
	}
}

// fund shares out each partner's credit afresh: first to the tasks that run, and then for the next ones to start.
func (s *Seller) fund(now time.Time) {
	var priced []*contract
	for _, c := range s.line {
		if c.demand.Unfunded = 0; c.terms.Rate > 0 {
			priced = append(priced, c)
			s.setAside(c, max(min(c.allowed, c.committed(now)), c.Worked))
		}
	}
	for _, c := range priced {
		p := c.pace(now)
		s.credit(c, max(c.committed(now), c.used(now)+int64((p.runningFor/4+float64(p.running))*1e6)))
	}
	for _, c := range priced {
		if d := &c.demand; d.Class != nil && !c.early && c.allowed < money.Forever {
			next := min(float64(c.Held.Len())*d.TaskTime.Seconds(), float64(d.Class.Slots)*max(d.TaskTime, 2*queue.Horizon).Seconds())
			s.credit(c, c.committed(now)+int64(min(next*1e6+1, money.Forever/4)))
		}
		s.restrain(now, c)
	}
}

// restrain keeps a contract within its limit. It asks for more while that is in sight, starts only tasks that it can
// pay for, and kills those that run when nothing is left.
func (s *Seller) restrain(now time.Time, c *contract) {
	d, used, committed, wants := &c.demand, c.used(now), c.committed(now), c.Worked
	if open := c.open(); open > 0 {
		wants = negotiation.Wanted(used, float64(open)*d.TaskTime.Seconds())
	}
	// Every change of it costs a round of messages.
	if change := wants - c.wants; c.Cap < money.Forever && max(change, -change) > (wants-used)/8 {
		c.wants = wants
		s.news.Add(c)
	}
	limit := c.limit()
	if limit >= money.Forever {
		return
	}
	funded := max(limit-committed, 0) / max(d.TaskTime.Microseconds(), 1)
	if funded == 0 && c.guessed && len(c.leases) == 0 && limit > used {
		funded = 1
	}
	d.Unfunded = int(max(int64(c.Held.Len())-funded, 0))
	if funded == 0 && len(c.leases) == 0 && d.Class != nil && !c.early && c.allowed < c.Cap {
		s.decline(c, partner.NoCredit)
	}
	s.meter(now, c, limit-used)
}

// meter looks again before the running tasks can have used what is left, or stops them if they have.
func (s *Seller) meter(now time.Time, c *contract, left int64) {
	const grain = 10 * time.Millisecond
	running := c.pace(now).running
	if running == 0 {
		return
	}
	if lasts := time.Duration(min(left/int64(running), time.Hour.Microseconds())) * time.Microsecond; lasts > 0 {
		s.Clock.SetBy(&s.review, now.Add(max(lasts/2, grain)))
		return
	}
	for _, l := range c.leases {
		if !l.Capped {
			l.Capped, s.Out.Urgent = true, true
			s.cancelLeased(l, l.Tasks)
			s.moved.Add(l.allocation)
		}
	}
}

// charge bills a result, as far as the limit allows. The rest is the site's loss.
func (s *Seller) charge(l *lease, r *work.Result) {
	c := l.contract
	r.Unbilled = 0
	if r.Outcome == work.Capped || r.Outcome == work.Cancelled && !c.Cancelled.Has(r.Task) {
		r.Outcome = work.Lost
		if l.Capped {
			r.Outcome, r.Note = work.Capped, "it was stopped when the budget was used up"
		}
		if l.Capped && c.allowed < c.Cap {
			r.Note = "it was stopped because " + partner.NoCredit
		}
	}
	s.credit(c, c.Worked+r.Billed().Microseconds())
	if over := r.Billed().Microseconds() - max(c.limit()-c.Worked, 0); over > 0 {
		r.Unbilled = time.Duration(over) * time.Microsecond
	}
	c.Worked += r.Billed().Microseconds()
}
