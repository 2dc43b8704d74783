package buyer

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// The buyer keeps the last checkpoint of each task until the task is done, and sends it with every award of that task.

const (
	// checkpointsKey is followed by a job's number and a task's, and hazardsKey by a site's name.
	checkpointsKey = "buyer/checkpoint/"
	hazardsKey     = "buyer/hazard/"
)

type checkpoint struct {
	Task    int      `msgpack:"task"`
	Archive blob.Ref `msgpack:"archive"`
	// Ran is the run time that it holds, over all attempts, and Cost how long it took to make.
	Ran  time.Duration `msgpack:"ran"`
	Cost time.Duration `msgpack:"cost"`
}

// checkpoints is those of one job, by task, and the cost of the last one of each step.
type checkpoints struct {
	last  map[int]checkpoint
	costs map[int]time.Duration
}

func checkpointKey(job uint64, task int) string {
	return key(checkpointsKey, job) + "/" + negotiation.Padded(uint64(task))
}

func (j *Job) noteCheckpoint(c checkpoint) {
	if j.checkpoints.last == nil {
		j.checkpoints = checkpoints{map[int]checkpoint{}, map[int]time.Duration{}}
	}
	j.checkpoints.last[c.Task], j.checkpoints.costs[j.layout.StepOf(c.Task)] = c, c.Cost
}

func (j *Job) loadCheckpoints(records negotiation.Reader) error {
	return negotiation.Each(records, key(checkpointsKey, j.Number)+"/", func(_ string, c *checkpoint) error {
		j.noteCheckpoint(*c)
		return nil
	})
}

func checkpointFiles(records negotiation.Reader, visit func(blob.Sum)) error {
	return negotiation.Each(records, checkpointsKey, func(_ string, c *checkpoint) error {
		visit(c.Archive.Sum)
		return nil
	})
}

// Saved is saved for any goroutine, from the records of the moment of the view.
func (v *View) Saved(records negotiation.Reader, t *Task) (ran time.Duration, bytes int64, err error) {
	var last checkpoint
	if t.Step.Checkpoint && t.State != Done {
		_, err = negotiation.Get(records, checkpointKey(v.Number, t.Number), &last)
	}
	return last.Ran, last.Archive.Size, err
}

// vacate asks a seller to give up some tasks, running or not. They come back as pending.
func (b *Buyer) vacate(c *contract, tasks span.Set) {
	if tasks = c.Open.Intersect(tasks).Minus(c.Vacated); !tasks.Empty() {
		c.Vacated, b.Out.Urgent = c.Vacated.Union(tasks), true
		b.amend(c)
	}
}

// resume gives a new contract its tasks' checkpoints. Tasks for which it has no room stay pending.
func (b *Buyer) resume(c *contract) {
	j, step := c.job, *cmp.Or(c.Awarded, c.step())
	if !step.Checkpoint {
		return
	}
	step.Saves = &job.Saves{MeanLife: b.hazards[c.Seller].meanLife() / time.Duration(hosts(&step)), Cost: j.checkpoints.costs[c.Step]}
	c.Awarded, c.Carried = &step, map[int]time.Duration{}
	for task := range c.Open.All() {
		last, found := j.checkpoints.last[task]
		if !found {
			continue
		}
		if len(step.Saves.Last) == job.MaxSaves {
			rest := c.Open.Minus(span.Range(0, task))
			c.Open, j.Pending = c.Open.Minus(rest), j.Pending.with(c.Try, rest)
			return
		}
		step.Saves.Last, c.Carried[task] = append(step.Saves.Last, job.Save{Task: task - c.Base, Archive: last.Archive}), last.Ran
	}
}

// checkpointed takes what an entry means for checkpoints, before its tasks are settled.
func (b *Buyer) checkpointed(c *contract, e *negotiation.Entry) {
	if !c.step().Checkpoint {
		return
	}
	j, h, open := c.job, b.hazards[c.Seller], c.Open
	for i, r := range slices.Concat(e.Checkpoints, e.Results) {
		if !open.Has(r.Task) {
			continue
		}
		if i >= len(e.Checkpoints) {
			open = open.Minus(one(r.Task))
		}
		ran := min(c.Carried[r.Task]+r.Took, negotiation.MaxDuration)
		h.HostHours += max(ran-j.checkpoints.last[r.Task].Ran, 0).Hours() * float64(hosts(c.step()))
		switch {
		case r.Outcome == work.Saved:
			last := checkpoint{r.Task, r.Checkpoint, ran, r.SaveCost}
			j.noteCheckpoint(last)
			negotiation.Put(&b.Out, checkpointKey(j.Number, r.Task), last)
		case r.OK():
			delete(j.checkpoints.last, r.Task)
			b.Out.Delete(checkpointKey(j.Number, r.Task))
		case r.Outcome == work.Lost:
			h.Losses++
		}
	}
	h.Losses += float64(open.Intersect(e.Lost).Len())
	b.hazards[c.Seller] = h.faded()
	negotiation.Put(&b.Out, hazardsKey+c.Seller, b.hazards[c.Seller])
}

// dropMissing takes out of an entry the checkpoints that could not be had.
func dropMissing(e *negotiation.Entry, missing []blob.Sum) {
	e.Checkpoints = slices.DeleteFunc(slices.Clone(e.Checkpoints), func(r work.Result) bool { return slices.Contains(missing, r.Checkpoint.Sum) })
}

// charge bills the contract for a result, and returns what that adds to the job's cost.
func (c *contract) charge(r *work.Result) money.Amount {
	before := c.Receipt.Bill.Charge
	if c.Receipt.Bill = c.Receipt.Bill.Add(r.Billed(), c.Rate); c.Rate > 0 {
		c.Receipt.Bill = c.Receipt.Bill.At(c.Rate, c.Cap.Exposure)
	}
	return c.Receipt.Bill.Charge - before
}

// chargePart bills an attempt that ended before its task did, for the work that its checkpoints hold. That says
// nothing of how long a task takes.
func (c *contract) chargePart(r *work.Result) {
	if r.Billed() == 0 {
		return
	}
	j := c.job
	if j.Sites == nil {
		j.Sites = map[string]Tally{}
	}
	tally := j.Sites[c.Seller]
	tally.Bill.Charge = tally.Bill.Charge.Plus(c.charge(r))
	j.Sites[c.Seller], c.Partial = tally, true
}

// interrupted takes back a task that saved itself, or was killed to make way or to move. That is neither its failure nor
// the site's.
func (b *Buyer) interrupted(c *contract, r work.Result) {
	c.chargePart(&r)
	next, saved := c.Try, r.Outcome == work.Saved && c.step().Checkpoint
	if next.Attempt++; saved {
		next.Losses = 0
	}
	// The task's record outlasts its checkpoint.
	r = work.Result{Task: r.Task, Outcome: r.Outcome, Exit: r.Exit, Note: r.Note, Started: r.Started, Took: r.Took}
	if saved || c.step().Repeatable() || c.Cancelled.Has(r.Task) {
		b.requeue(c, next, one(r.Task), nil)
		b.record(c, Failed, r)
		return
	}
	c.job.Unknown++
	b.mark(c.job, one(r.Task), graph.Failed)
	b.record(c, Unknown, r)
}

// hazard is how long a site has run this buyer's checkpointing tasks, and how many of them it has lost.
type hazard struct {
	HostHours float64 `msgpack:"host_hours"`
	Losses    float64 `msgpack:"losses"`
}

func hosts(step *job.Step) int { return max(step.Batch.Nodes, 1) }

// meanLife is the time between losses on one host. It starts from the belief that there is one a week.
func (h hazard) meanLife() time.Duration {
	const prior = 7 * 24
	return time.Duration(min((h.HostHours+prior)/(h.Losses+1), job.MaxTime.Hours()) * float64(time.Hour))
}

// faded keeps the weight of the past to that of a number of losses, so that a site can mend or decay.
func (h hazard) faded() hazard {
	const memory = 32
	if h.Losses <= memory {
		return h
	}
	return hazard{h.HostHours * memory / h.Losses, memory}
}
