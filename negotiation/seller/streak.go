package seller

import (
	"fmt"
	"time"

	"github.com/souk/souk/negotiation/work"
)

// streak is a contract's failures since a task last succeeded, or outlived them. A site whose every task fails could burn
// through an array in moments, so under wary terms it waits for the tasks that it has started, and if those fail too
// gives the rest back.
type streak struct {
	failures int
	longest  time.Duration
}

const streakPatience = 3

func (k *streak) add(r *work.Result) {
	if r.OK() {
		*k = streak{}
	} else if r.Outcome == work.Exited {
		k.failures, k.longest = k.failures+1, max(k.longest, r.Took)
	}
}

// trusted reports whether the contract's tasks may be handed out ahead of time.
func (c *contract) trusted() bool {
	return !c.terms.Wary || c.succeeded && c.streak.failures < streakPatience
}

// halted reports whether a contract must start no task for now.
func (s *Seller) halted(now time.Time, c *contract) bool {
	k := &c.streak
	if !c.terms.Wary || k.failures < streakPatience {
		return false
	}
	for _, l := range c.leases {
		if l.Ahead {
			s.release(l)
		}
		for _, r := range l.Running {
			outlives := r.Noticed.Add(2*k.longest + time.Second)
			if !now.Before(outlives) {
				*k = streak{}
				return false
			}
			s.Clock.SetBy(&s.review, outlives)
		}
	}
	if len(c.leases) == 0 {
		s.decline(c, fmt.Sprintf("it failed %d tasks in a row", k.failures))
	}
	return true
}
