package buyer

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// Silence is not failure, but it cannot be waited out for ever. When a site has been away for lostAfter, tasks that may
// run twice go to a site that bids for them. The others become unknown, and their contract stays, so that a late
// result still counts.

// absence is how long a site has been out of reach while this node was awake: with others in reach, and alone. Alone,
// the fault may be the node's own.
type absence struct{ witnessed, alone time.Duration }

func (b *Buyer) lost(site string) bool {
	return b.lostAfter > 0 && b.away[site].witnessed >= b.lostAfter
}

// overdue reports whether a site has been away for long enough to think about its tasks.
func (b *Buyer) overdue(site string) bool {
	return b.lostAfter > 0 && b.away[site].witnessed+b.away[site].alone >= b.lostAfter
}

// Look counts the time that sites are away. Call it every second or so.
func (b *Buyer) Look(now time.Time) {
	passed, connected := negotiation.Awake(b.looked, now), b.Connected()
	if b.looked = now; b.lostAfter == 0 || !b.Busy() {
		return
	}
	for _, site := range slices.Sorted(maps.Keys(b.Members)) {
		if b.Members[site] {
			continue
		}
		away, wasLost, wasOverdue := b.away[site], b.lost(site), b.overdue(site)
		if connected {
			away.witnessed += passed
		} else {
			away.alone += passed
		}
		if b.away[site] = away; b.lost(site) == wasLost && b.overdue(site) == wasOverdue {
			continue
		}
		for _, j := range b.sortedJobs() {
			if j.openAt(site) > 0 {
				b.stopWaiting(now, j)
				b.want(j)
			}
		}
		if b.lost(site) {
			b.loseHolders(func(holder string) bool { return holder == site })
		}
	}
}

func (b *Buyer) unreached(site string) string {
	return fmt.Sprintf("site %s could not be reached for %s", site, job.FormatTime(b.lostAfter))
}

// stopWaiting writes off a job's tasks at lost sites that will not run elsewhere anyway.
func (b *Buyer) stopWaiting(now time.Time, j *Job) {
	for _, c := range slices.Clone(j.contracts) {
		if b.lost(c.Seller) && !c.step().Repeatable() || b.overdue(c.Seller) && c.Open.Minus(c.Cancelled).Empty() {
			b.writeOff(now, c)
		}
	}
}

func (b *Buyer) writeOff(now time.Time, c *contract) {
	unknown := c.Open.Minus(c.Cancelled)
	if c.step().Repeatable() || unknown.Empty() {
		b.giveUp(now, c, b.unreached(c.Seller))
		return
	}
	// An award that has not arrived by now must not.
	c.Unknown, c.Accepted, c.Awarded = unknown, true, nil
	b.amended.Add(c)
	b.accept(now, c, &negotiation.Entry{Lost: c.Open, Loss: b.unreached(c.Seller) + "; its result still counts if it comes"})
}

// abandon gives up all of a job's tasks at a site that is away, and reports whether it had any.
func (b *Buyer) abandon(now time.Time, j *Job, site string) (some bool) {
	for _, c := range slices.Clone(j.contracts) {
		if c.Seller == site && !b.Members[site] {
			b.writeOff(now, c)
			some = true
		}
	}
	return some
}

// weighAbsence moves the tasks of a lost site if another bids for them. If no other site has been in reach, it asks.
func (s *session) weighAbsence(c *contract) {
	j := s.job
	bids := j.quoteFor(c.Step).Bids
	if s.lost(c.Seller) {
		if len(bids) > 0 {
			s.writeOff(s.now, c)
		}
		return
	}
	if slices.ContainsFunc(j.advice, func(n *counsel) bool { return n.Abandon && n.From == c.Seller && n.State == advice.Denied }) {
		return
	}
	n := &counsel{Abandon: true, Unsure: true, Advice: advice.Advice{
		Cause: advice.Failure, From: c.Seller, Tasks: c.Open.Len(), Running: c.Open,
		Reason: s.unreached(c.Seller) + ", nor could any other, so the fault may be here; accept to give up its tasks",
	}}
	if len(bids) > 0 && c.step().Repeatable() {
		a := bids[0]
		n.To, n.Price, n.CostChange = a.Site, a.Price, advice.CostChange(n.Tasks, c.agreed(a.TaskTime), c.Rate, a.TaskCost(), a.Rate)
	}
	s.add(n)
}

// reopen takes up again the unknown tasks of a contract whose seller has spoken.
func (b *Buyer) reopen(now time.Time, c *contract) error {
	j, err := b.load(b.records, c.Job)
	if err == nil {
		err = b.restoreFlow(b.records, j)
	}
	if err != nil {
		return err
	}
	// Meanwhile its part of the budget was free for others.
	free := min(left(j.policy.Budget, j.Cost().Plus(j.aside())), b.allowance(j.User))
	if limit := c.Rate.Buys(c.Receipt.Bill.Charge.Plus(free)); c.Rate > 0 && limit < c.Cap.Exposure {
		c.Cap.Exposure = limit
	}
	c.job, c.Open, c.Unknown = j, c.Unknown, nil
	j.Unknown, j.contracts = j.Unknown-c.Open.Len(), append(j.contracts, c)
	if b.mark(j, c.Open, graph.Running); j.flow != nil {
		var skipped Lots
		skipped, j.Skips = j.Skips.split(j.flow.Dependents(c.Open))
		for _, lot := range skipped {
			j.Pending = j.Pending.with(lot.Try, lot.Tasks)
			b.mark(j, lot.Tasks, graph.Idle)
		}
	}
	if j.Ended.IsZero() {
		b.changed.Add(j)
		b.unfunded.Add(j)
	} else {
		b.revive(now, j)
	}
	b.amended.Add(c)
	return nil
}

// forgo stops waiting for late results of some of a job's tasks. If their site comes back, it kills them.
func (b *Buyer) forgo(j *Job, tasks span.Set) {
	if j.Unknown == 0 {
		return
	}
	for _, c := range b.sortedContracts() {
		if given := c.Unknown.Intersect(tasks); c.Job == j.Number && !given.Empty() {
			c.Unknown, c.Cancelled = c.Unknown.Minus(given), c.Cancelled.Union(given)
			b.amend(c)
		}
	}
}
