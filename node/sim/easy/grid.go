package easy

import (
	"slices"
	"time"
)

// Grid is clusters that share a clock. Of simultaneous events, the earlier cluster's come first.
type Grid []*Cluster

// Schedule runs EASY wherever something has changed, until nothing more starts.
func (g Grid) Schedule(now time.Duration) {
	for slices.ContainsFunc(g, func(c *Cluster) bool { return c.changed }) {
		for _, c := range g {
			c.Schedule(now)
		}
	}
}

// NextEnd is when the next running job ends, or Never.
func (g Grid) NextEnd() time.Duration {
	_, at := g.first()
	return at
}

// RunUntil ends, in order, the jobs that are due up to and at t, and schedules after each.
func (g Grid) RunUntil(t time.Duration) {
	for c, at := g.first(); c != nil && at <= t; c, at = g.first() {
		c.End(at, c.ending[0])
		g.Schedule(at)
	}
}

func (g Grid) first() (first *Cluster, at time.Duration) {
	at = Never
	for _, c := range g {
		if len(c.ending) > 0 && c.ending[0].end() < at {
			first, at = c, c.ending[0].end()
		}
	}
	return first, at
}
