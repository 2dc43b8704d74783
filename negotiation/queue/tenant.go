package queue

import (
	"fmt"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
)

// Tenant is whose tasks they are. The zero value is the node's own account.
type Tenant struct {
	// RunAs is the account that runs them, and Origin the owner of their job.
	RunAs, Origin string
	// Terms is set for a partner.
	Terms *access.Terms
	queue *named
}

func (t Tenant) partition() string {
	if t.Terms == nil {
		return ""
	}
	return t.Terms.Partition
}

// allowance is what the class's account may hold beside its pilots. That is nothing while it serves another owner: a
// subcontractor's clients share an account, and must not see each other's files.
func (c *Class) allowance(pilots []*Pilot) job.Resources {
	left := c.Terms.Quota()
	if c.RunAs == "" {
		return left
	}
	for _, p := range pilots {
		switch {
		case p.Shape.RunAs != c.RunAs:
		case p.Shape.Origin != c.Origin:
			return job.Resources{}
		default:
			left = left.Plus(p.Shape.Size, -1)
		}
	}
	return left
}

// held is what a task keeps from others.
func (c *Class) held() job.Resources {
	held := c.Need
	if c.Exclusive {
		held.CPUs = int(c.Billed / 1000)
	}
	return held
}

// withinTerms cuts the class's slots to its agreement, or says why that leaves none.
func (c *Class) withinTerms() string {
	allowed := c.allowance(nil)
	held := c.held()
	slots := allowed.Holds(held)
	if slots == 0 {
		return fmt.Sprintf("a task would hold %d cores, and the agreement with it allows %d", held.CPUs, allowed.CPUs)
	}
	c.Slots, c.HostSlots = min(c.Slots, slots), min(c.HostSlots, slots)
	return ""
}
