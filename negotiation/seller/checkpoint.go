package seller

import (
	"slices"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// vacate gives tasks up, so that they can go on elsewhere.
func (s *Seller) vacate(c *contract, tasks span.Set) {
	if tasks = tasks.Minus(c.Vacated); tasks.Empty() {
		return
	}
	c.Vacated, s.Out.Urgent = c.Vacated.Union(tasks), true
	s.touch(c)
	s.giveBack(c, c.unleased().Intersect(tasks))
	for _, l := range c.leases {
		s.vacateLeased(l, tasks)
	}
}

func (s *Seller) vacateLeased(l *lease, tasks span.Set) {
	if tasks = l.Tasks.Intersect(tasks); !tasks.Empty() {
		s.tell(l.allocation, work.Order{Cancel: &work.Cancel{Lease: l.ID, Tasks: tasks, Vacate: true}})
	}
}

// checkpoint takes that of a task which goes on.
func (s *Seller) checkpoint(now time.Time, l *lease, r work.Result) {
	if l == nil || !l.Tasks.Has(r.Task) || r.Outcome != work.Saved || !l.contract.terms.Step.Checkpoint {
		return
	}
	c := l.contract
	s.running(now, l, &work.Running{Task: r.Task, Started: r.Started})
	r = work.Result{
		Task: r.Task, Outcome: work.Saved, Started: r.Started, Took: min(r.Took, max(now.Sub(l.At), 0)), Checkpoint: r.Checkpoint, SaveCost: r.SaveCost,
	}
	l.find(r.Task).Secured = r.Took
	c.supersede(r.Task)
	c.Unsent = append(c.Unsent, r)
	s.touch(c)
}

func (l *lease) find(task int) *running {
	if i := slices.IndexFunc(l.Running, func(r running) bool { return r.Task == task }); i >= 0 {
		return &l.Running[i]
	}
	return nil
}

func (c *contract) supersede(task int) {
	c.Unsent = slices.DeleteFunc(c.Unsent, func(r work.Result) bool { return r.Task == task })
}

// secure sets a result against the checkpoints that came before it.
func (l *lease) secure(r *work.Result) {
	c := l.contract
	if r.Secured = 0; r.OK() || r.Outcome == work.Saved {
		c.supersede(r.Task)
	} else if run := l.find(r.Task); run != nil {
		r.Secured = min(run.Secured, r.Took)
	}
	// Whatever else became of the task, the buyer needs its last checkpoint no later than it hears that.
	if i := slices.IndexFunc(c.Unsent, func(o work.Result) bool { return o.Task == r.Task }); i >= 0 {
		c.draft.Checkpoints = append(c.draft.Checkpoints, c.Unsent[i])
		c.supersede(r.Task)
	}
}

// salvage gives a result to each task of a lost lease that has a checkpoint, since a part of its work counts.
func (s *Seller) salvage(now time.Time, l *lease, loss string) {
	for _, r := range slices.Clone(l.Running) {
		if r.Secured > 0 {
			s.finished(now, l, work.Result{Task: r.Task, Outcome: work.Lost, Note: loss, Started: r.At, Took: r.Secured})
		}
	}
}

// sendCheckpoints drafts those that wait, once the buyer has the ones before. A buyer that is away or far off thus costs
// the site two checkpoints a task, and gets the newest.
func (c *contract) sendCheckpoints() {
	if len(c.Unsent) > 0 && !slices.ContainsFunc(c.entries, func(e negotiation.Entry) bool { return len(e.Checkpoints) > 0 }) {
		n := min(len(c.Unsent), maxEntry/c.Unsent[0].Weight())
		c.draft.Checkpoints, c.Unsent = append(c.draft.Checkpoints, c.Unsent[:n]...), c.Unsent[n:]
	}
}
