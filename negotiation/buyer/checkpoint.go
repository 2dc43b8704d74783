package buyer

import (
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// vacate asks a seller to give up some tasks, running or not. They come back as pending.
func (b *Buyer) vacate(c *contract, tasks span.Set) {
	if tasks = c.Open.Intersect(tasks).Minus(c.Vacated); !tasks.Empty() {
		c.Vacated, b.Out.Urgent = c.Vacated.Union(tasks), true
		b.amend(c)
	}
}

// preempted takes back a task that was killed to make way or to move. That is neither its failure nor the site's.
func (b *Buyer) preempted(c *contract, r work.Result) {
	r.Preempt(r.Note)
	if next := c.Try; c.step().Repeatable() || c.Cancelled.Has(r.Task) {
		next.Attempt++
		b.requeue(c, next, one(r.Task))
		b.record(c, Failed, r)
		return
	}
	c.job.Unknown++
	b.mark(c.job, one(r.Task), graph.Failed)
	b.record(c, Unknown, r)
}
