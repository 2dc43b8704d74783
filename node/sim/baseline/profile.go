package baseline

import (
	"slices"
	"time"

	"github.com/souk/souk/node/sim/easy"
)

// profile is a cluster's free cores over time. Each step lasts until the next, and the last has every core free.
type profile []step

type step struct {
	from time.Duration
	free int
}

// earliestStart finds the job's first gap once the whole queue is booked in order.
func earliestStart(c *easy.Cluster, job Arrival) time.Duration {
	p := profile{{job.Submit, c.Free()}}
	for _, j := range c.Running() {
		if last := p[len(p)-1]; j.Limit() > last.from {
			p = append(p, step{j.Limit(), last.free})
		}
		p[len(p)-1].free += j.Cores
	}
	for _, j := range c.Waiting() {
		p.book(j.Cores, j.Request)
	}
	return p.book(job.Cores, job.Request)
}

// book takes the first gap that is wide and long enough, and returns its start.
func (p *profile) book(cores int, length time.Duration) time.Duration {
	steps := *p
	first, after := 0, 0
	for ; after < len(steps) && steps[after].from < steps[first].from+length; after++ {
		if steps[after].free < cores && after+1 < len(steps) {
			first = after + 1
		}
	}
	if end := steps[first].from + length; after == len(steps) || steps[after].from > end {
		steps = slices.Insert(steps, after, step{end, steps[after-1].free})
	}
	for i := first; i < after; i++ {
		steps[i].free -= cores
	}
	*p = steps
	return steps[first].from
}
