package buyer

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
)

// A budget holds because what has been charged and what open contracts may yet charge never add up to more. A cap is
// raised only out of money that is free, and a lowered one frees nothing until its seller has confirmed it.

// aside is what the contract may yet cost.
func (c *contract) aside() money.Amount { return max(c.Rate.For(c.Exposure)-c.Receipt.Bill.Charge, 0) }

func (j *Job) aside() (sum money.Amount) {
	for _, c := range j.contracts {
		sum = sum.Plus(c.aside())
	}
	return sum
}

// Cost is the sum of the job's charges.
func (j *Job) Cost() (cost money.Amount) {
	for _, t := range j.Sites {
		cost = cost.Plus(t.Bill.Charge)
	}
	return cost
}

// left is what remains of a budget, or money.Max if there is none.
func left(budget *money.Amount, spent money.Amount) money.Amount {
	if budget == nil {
		return money.Max
	}
	return max(*budget-spent, 0)
}

// Spent is what a user's jobs have cost.
func (b *Buyer) Spent(user string) money.Amount { return b.spent[user] }

func (b *Buyer) spend(user string, charge money.Amount) {
	if user != "" && charge > 0 {
		b.spent[user] = b.spent[user].Plus(charge)
		negotiation.Put(&b.Out, spentKey+user, b.spent[user])
	}
}

// allowance is what remains of a user's budget. An account that may no longer use the node has nothing.
func (b *Buyer) allowance(user string) money.Amount {
	u, known := b.desk.Users[user]
	if !known && user != "" {
		return 0
	}
	return left(u.Budget, b.spent[user])
}

// limits is what a plan for the unstarted tasks of a job, or for a new one, should keep within.
func (b *Buyer) limits(now time.Time, j *Job, spec *job.Spec, p *policy.Policy) plan.Limits {
	var spent, running money.Amount
	if j != nil {
		spent = j.Cost()
		for _, c := range j.contracts {
			running = running.Plus(c.Rate.Over(j.measured(c.Seller)).Times(len(c.running)))
		}
	}
	limits := plan.Unlimited
	if most := min(left(p.Budget, spent), b.allowance(spec.User)); most < money.Max {
		limits.Budget = max(most-running, 0)
	}
	if !spec.Deadline.IsZero() {
		limits.Time = min(max(spec.Deadline.Sub(now), 0), limits.Time)
	}
	return limits
}

// fund sets the caps of a job's contracts. The job's own budget is shared out whole, by what each contract wants, so
// that sellers can go on while the buyer sleeps. A user's budget serves all their jobs, and gives each only what it wants.
func (b *Buyer) fund(j *Job) {
	own, pool := left(j.policy.Budget, j.Cost()), b.allowance(j.User)
	if j.onTrial() {
		own = min(own, left(j.policy.TestBudget, j.Cost()))
	}
	free := money.Max
	if own < money.Max {
		free = own - j.aside()
	}
	if pool < money.Max {
		var aside money.Amount
		for _, other := range b.jobs {
			if other.User == j.User {
				aside = aside.Plus(other.aside())
			}
		}
		free = min(free, pool-aside)
	}
	need := func(c *contract) money.Amount { return max(c.Rate.For(c.Wants)-c.Receipt.Bill.Charge, 1) }
	var needs money.Amount
	for _, c := range j.contracts {
		if c.Rate > 0 {
			needs = needs.Plus(need(c))
		}
	}
	overdrawn := free < 0
	for _, c := range j.contracts {
		if c.Rate == 0 || free == money.Max {
			b.setCap(c, money.Forever)
			continue
		}
		share := min(own, pool).Share(int64(need(c)), int64(needs))
		if pool < money.Max {
			share = min(share, need(c))
		}
		share = min(share, c.aside().Plus(max(free, 0)))
		limit := c.Rate.Buys(c.Receipt.Bill.Charge.Plus(share))
		// Every change costs a round of messages.
		if change := limit - c.Cap; max(change, -change) > (max(limit, c.Cap)-c.Receipt.Bill.Micros)/8 || overdrawn && change < 0 {
			free += c.aside()
			b.setCap(c, limit)
			free -= c.aside()
		}
	}
}

func (b *Buyer) setCap(c *contract, limit int64) {
	if c.Cap != limit {
		b.amend(c)
		c.Cap, c.Capped, c.Exposure, b.Out.Urgent = limit, c.Version, max(c.Exposure, limit), true
	}
}

// capHeard takes what a statement says of money.
func (b *Buyer) capHeard(c *contract, s *negotiation.Statement) {
	if c.Open.Empty() || c.Cap >= money.Forever {
		return
	}
	if s.Wants > 0 && s.Wants != c.Wants {
		c.Wants = s.Wants
		b.unfunded.Add(c.job)
	}
	if exposure := max(c.Cap, s.Cap, c.Receipt.Bill.Micros); s.Heard >= c.Capped && exposure < c.Exposure {
		c.Exposure = exposure
		b.amended.Add(c)
		b.freed(c.job)
	}
}

// freed offers money that a job's contract no longer holds to those that may use it.
func (b *Buyer) freed(j *Job) {
	if b.allowance(j.User) == money.Max {
		b.unfunded.Add(j)
		return
	}
	for _, number := range slices.Sorted(maps.Keys(b.jobs)) {
		if other := b.jobs[number]; other.User == j.User {
			b.unfunded.Add(other)
		}
	}
}

// broke reports whether every contract of the job stands at its cap, with no change on its way.
func (j *Job) broke() bool {
	return len(j.contracts) > 0 && !slices.ContainsFunc(j.contracts, func(c *contract) bool {
		return c.waits != negotiation.AtCap || c.heard < c.Version || len(c.arrived) > 0
	})
}
