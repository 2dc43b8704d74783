package buyer

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
)

// A budget holds because what has been charged and what open contracts may yet charge never add up to more. A cap is
// raised only out of money that is free, and a lowered one frees nothing until its seller has confirmed it.

// aside is what the contract may yet cost.
func (c *contract) aside() money.Amount {
	return max(c.Rate.For(c.Cap.Exposure)-c.Receipt.Bill.Charge, 0)
}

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

// limits is what a plan for a round's tasks should keep within.
func (b *Buyer) limits(now time.Time, r *round) plan.Limits {
	// Tasks that cannot move will cost what they cost, whatever the plan.
	var spent, bound money.Amount
	if j := r.job; j != nil {
		spent = j.Cost()
		movable := map[source]int{}
		for _, c := range j.contracts {
			for _, a := range r.answers[c.Seller] {
				if _, counted := movable[a.source()]; !counted {
					movable[a.source()] = j.movable(a)
				}
			}
			moves := min(movable[c.source()], c.Open.Len())
			movable[c.source()] -= moves
			bound = bound.Plus(c.Rate.Over(cmp.Or(j.measured(c.Seller), c.TaskTime)).Times(c.Open.Len() - moves))
		}
	}
	limits := plan.Unlimited
	if most := min(left(r.policy.Budget, spent), b.allowance(r.spec.User)); most < money.Max {
		limits.Budget = max(most-bound, 0)
	}
	if deadline := r.spec.Deadline; !deadline.IsZero() {
		limits.Time = min(max(deadline.Sub(now), 0), limits.Time)
	}
	return limits
}

// need is what the contract should have set aside.
func (c *contract) need() money.Amount {
	if c.Rate == 0 {
		return 0
	}
	return max(c.Rate.For(c.Wants)-c.Receipt.Bill.Charge, 1)
}

// purse is what remains of a user's budget, while it is being shared among the contracts of all their jobs.
type purse struct {
	left, free, needs money.Amount
	// tight is set if some contract lacks much that others hold, so that even a little of theirs is worth taking back.
	tight bool
}

// lacks reports whether the contract has much less than its share, and more than is free.
func (c *contract) lacks(share, free money.Amount) bool {
	return min(share, c.need())-c.aside() > max(free, share/8)
}

// share is in proportion to need. While there is plenty, three quarters of what nobody needs stay free for new jobs.
func (p *purse) share(c *contract) money.Amount {
	if c.waits == negotiation.Early {
		return 0
	}
	return min(p.left, p.needs.Plus(max(p.left-p.needs, 0)/4)).Share(int64(c.need()), int64(max(p.needs, 1)))
}

// fundAll sees to the jobs whose money may need sharing out, and to all that draw on the same user's budget.
func (b *Buyer) fundAll() {
	var users []string
	for j := range b.unfunded.Drain {
		if b.allowance(j.User) == money.Max {
			b.fund(j, nil)
		} else if !slices.Contains(users, j.User) {
			users = append(users, j.User)
		}
	}
	for _, user := range users {
		p := &purse{left: b.allowance(user)}
		var aside money.Amount
		var jobs []*Job
		for _, j := range b.sortedJobs() {
			if j.User == user {
				jobs, aside = append(jobs, j), aside.Plus(j.aside())
			}
		}
		for _, j := range jobs {
			for _, c := range j.contracts {
				if c.waits != negotiation.Early {
					p.needs = p.needs.Plus(c.need())
				}
			}
		}
		p.free = p.left - aside
		p.tight = slices.ContainsFunc(jobs, func(j *Job) bool {
			return slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.lacks(min(p.share(c), left(j.policy.Budget, j.Cost())), p.free) })
		})
		for _, j := range jobs {
			b.fund(j, p)
		}
	}
}

// fund sets the caps of a job's contracts. The job's own budget is shared out whole, by what each contract wants, so
// that sellers can go on while the buyer sleeps.
func (b *Buyer) fund(j *Job, p *purse) {
	own := left(j.policy.Budget, j.Cost())
	if j.onTrial() {
		own = min(own, left(j.policy.TestBudget, j.Cost()))
	}
	needs := j.flow.needsLater()
	for _, c := range j.contracts {
		needs = needs.Plus(c.need())
	}
	free := own - j.aside()
	ownShare := func(c *contract) money.Amount { return own.Share(int64(c.need()), int64(max(needs, 1))) }
	tight := p != nil && p.tight || own < money.Max && slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.lacks(ownShare(c), free) })
	for _, c := range j.contracts {
		if c.Rate == 0 || own == money.Max && p == nil {
			b.setCap(c, money.Forever)
			continue
		}
		share, spare := money.Max, money.Max
		if own < money.Max {
			share, spare = ownShare(c), free
		}
		if p != nil {
			share, spare = min(share, p.share(c)), min(spare, p.free)
		}
		before, bill := c.aside(), c.Receipt.Bill
		limit := c.Rate.Buys(bill.Charge.Plus(min(share, before.Plus(max(spare, 0)))))
		if c.Cap.Worth(limit, bill.Micros, c.Wants) || (tight || spare < 0) && limit < c.Cap.Limit {
			b.setCap(c, limit)
		}
		if free -= c.aside() - before; p != nil {
			p.free -= c.aside() - before
		}
	}
}

func (b *Buyer) setCap(c *contract, limit int64) {
	if c.Cap.Limit != limit {
		b.amend(c)
		c.Cap.Set(limit, c.Version)
		b.Out.Urgent = true
	}
}

// capHeard takes what a statement says of money.
func (b *Buyer) capHeard(c *contract, s *negotiation.Statement) {
	if c.Open.Empty() || c.Cap.Limit >= money.Forever {
		return
	}
	if s.Wants > 0 && s.Wants != c.Wants || s.Waits != c.waits {
		c.Wants = cmp.Or(s.Wants, c.Wants)
		b.unfunded.Add(c.job)
	}
	if c.Cap.Hear(s, c.Receipt.Bill.Micros) {
		b.amended.Add(c)
		b.unfunded.Add(c.job)
	}
}

// broke reports whether every contract of the job stands at its cap, with no change on its way.
func (j *Job) broke() bool {
	return slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.waits == negotiation.AtCap }) && !slices.ContainsFunc(j.contracts, func(c *contract) bool {
		return c.waits != negotiation.AtCap && c.waits != negotiation.Following || c.heard < c.Version || len(c.arrived) > 0
	})
}
