package seller

import (
	"fmt"
	"math"
	"time"

	"github.com/souk/souk/negotiation/work"
)

// streak is a contract's failures in a row. A site whose every task fails could burn through an array in moments, so
// under wary terms it waits for the tasks that it has started since, and if those fail too gives the rest back. Older
// tasks say nothing: the site may have broken after they began.
type streak struct {
	failures int
	longest  time.Duration
	// since is the start of the first, by its agent's clock.
	since time.Time
	// forgiven counts the failures of earlier streaks, and passed the tasks that ended those or succeeded.
	forgiven, passed int
}

func (k *streak) add(r *work.Result) {
	switch {
	case r.OK() && k.recent(r.Started):
		k.end()
	case r.OK():
		k.passed++
	case r.Outcome == work.Exited:
		if k.failures++; k.failures == 1 {
			k.since = r.Started
		}
		k.longest = max(k.longest, r.Took)
	}
}

func (k *streak) recent(started time.Time) bool { return !started.Before(k.since.Add(-time.Second)) }

func (k *streak) end() { *k = streak{forgiven: k.forgiven + k.failures, passed: k.passed + 1} }

// long reports whether chance is an unlikely cause, given how often the command has failed here before.
func (k *streak) long() bool {
	const least, most, chance = 3, 32, 1e-4
	return k.failures >= most || k.failures >= least && math.Pow(float64(k.forgiven)/float64(max(k.forgiven+k.passed, 1)), float64(k.failures)) < chance
}

// trusted reports whether the contract's tasks may be handed out ahead of time.
func (c *contract) trusted() bool { return !c.terms.Wary || c.succeeded && !c.streak.long() }

// halted reports whether a contract must start no task for now.
func (s *Seller) halted(now time.Time, c *contract) bool {
	k := &c.streak
	if !c.terms.Wary || !k.long() {
		return false
	}
	awaited := c.leased()
	for _, l := range c.leases {
		if l.Ahead {
			s.release(l)
		}
		for _, r := range l.Running {
			switch outlives := r.Noticed.Add(2*k.longest + time.Second); {
			case !k.recent(r.At):
				awaited--
			case now.Before(outlives):
				s.Clock.SetBy(&s.review, outlives)
			default:
				k.end()
				return false
			}
		}
	}
	if awaited == 0 && !c.unleased().Empty() {
		c.draft.Failing = true
		s.decline(c, fmt.Sprintf("it failed %d tasks in a row", k.failures))
	}
	return true
}
