package buyer

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// Cancel stops those of some tasks, or of the whole job, that have not ended, and counts them. Tasks at a seller count as cancelled only
// once it has confirmed that they are gone.
func (b *Buyer) Cancel(now time.Time, j *Job, tasks span.Set, whole bool) int {
	if b.forgo(j, tasks); !j.Ended.IsZero() {
		return 0
	}
	for _, q := range slices.Clone(j.Inquiries) {
		if held, _ := q.Held.split(tasks); len(held) > 0 {
			b.dismiss(j, q)
		}
	}
	var stopped Lots
	stopped, j.Pending = j.Pending.split(tasks)
	n := stopped.Len()
	for _, lot := range stopped {
		j.Cancelled = j.Cancelled.with(lot.Try, lot.Tasks)
		b.mark(j, lot.Tasks, graph.Dropped)
	}
	for _, c := range j.contracts {
		if open := c.Open.Intersect(tasks); !open.Empty() {
			n += open.Len()
			// Naming ended tasks too keeps the set one range.
			c.Cancelled = c.Cancelled.Union(tasks.Intersect(j.layout.Tasks(c.Step)))
			b.amend(c)
		}
	}
	if whole {
		j.Stopping, j.Open = true, false
		b.expire(j)
	}
	b.stopWaiting(now, j)
	b.Out.Urgent = true
	b.progressed(now, j)
	return n
}

// Retry makes pending again those of a job's tasks that ended without success, and counts them. The records must hold
// every batch so far, with no event since.
func (b *Buyer) Retry(now time.Time, records negotiation.Reader, j *Job, tasks span.Set) (int, error) {
	if j.Stopping && j.Ended.IsZero() {
		return 0, fail(ErrRefused, "job %s is still being cancelled; retry it when it has stopped", j.ID)
	}
	// A job that ended while it waited for others has not been following them.
	if len(j.Gates) > 0 && !j.Ended.IsZero() {
		if err := b.setGates(records, j); err != nil {
			return 0, err
		}
	}
	skipped := j.Skipped != ""
	j.Skipped = ""
	if err := b.restoreFlow(records, j); err != nil {
		return 0, err
	}
	if skipped {
		b.revive(now, j)
		return j.Pending.Len(), nil
	}
	var failed []int
	if err := j.View(now, tasks).Each(records, 0, func(t *Task) bool {
		if t.State == Unknown || t.State == Failed {
			failed = append(failed, t.Number)
		}
		return true
	}); err != nil {
		return 0, err
	}
	cancelled, _ := j.Cancelled.split(tasks)
	for _, lot := range cancelled {
		failed = append(failed, slices.Collect(lot.Tasks.All())...)
	}
	if tasks = span.Of(failed...); j.flow != nil {
		tasks = tasks.Union(j.flow.Dependents(tasks))
	}
	n, err := b.reset(now, records, j, tasks)
	if n > 0 {
		b.revive(now, j)
	}
	return n, err
}

// reset makes pending again those of some tasks that have ended, and counts them.
func (b *Buyer) reset(now time.Time, records negotiation.Reader, j *Job, tasks span.Set) (int, error) {
	byAttempt := map[int][]int{}
	var ended []Task
	if err := j.View(now, tasks).Each(records, 0, func(t *Task) bool {
		if t.State == Done || t.State == Failed || t.State == Unknown {
			byAttempt[t.Attempt+1] = append(byAttempt[t.Attempt+1], t.Number)
			ended = append(ended, Task{Record: Record{State: t.State, Site: t.Site, Result: work.Result{Exit: t.Result.Exit}}})
		}
		return true
	}); err != nil {
		return 0, err
	}
	b.forgo(j, tasks)
	for i := range ended {
		j.uncount(&ended[i].Record)
	}
	var cancelled, skipped Lots
	cancelled, j.Cancelled = j.Cancelled.split(tasks)
	skipped, j.Skips = j.Skips.split(tasks)
	again := slices.Concat(cancelled, skipped)
	for _, attempt := range slices.Sorted(maps.Keys(byAttempt)) {
		again = append(again, Lot{Try{Attempt: attempt}, span.Of(byAttempt[attempt]...)})
	}
	for _, lot := range again {
		j.Pending = j.Pending.with(Try{Attempt: lot.Try.Attempt}, lot.Tasks)
		b.mark(j, lot.Tasks, graph.Idle)
	}
	return again.Len(), nil
}

// uncount takes a task's end out of the job's counts.
func (j *Job) uncount(r *Record) {
	switch code := r.Result.Exit; {
	case r.State == Done:
		tally := j.Sites[r.Site]
		tally.Done--
		j.Done, j.Sites[r.Site] = j.Done-1, tally
	case r.State == Unknown:
		j.Unknown--
	case j.Failed[code] > 1:
		j.Failed[code]--
	default:
		delete(j.Failed, code)
	}
}

// Suspend freezes a job's running tasks and takes the others back, or lets the job go on. It counts the tasks concerned.
func (b *Buyer) Suspend(now time.Time, j *Job, on bool) (int, error) {
	if !j.Ended.IsZero() || j.Stopping {
		return 0, fail(ErrRefused, "job %s has ended or been cancelled", j.ID)
	}
	n := j.Pending.Len()
	for _, c := range j.contracts {
		if n += c.Open.Len(); c.Suspended != on {
			c.Suspended, c.Continued = on, now
			b.amend(c)
		}
		if on {
			b.recall(c, job.MaxTasks)
		}
	}
	j.Suspended, b.Out.Urgent = on, true
	b.expire(j)
	b.changed.Add(j)
	b.want(j)
	return n, nil
}

// MarkFetched records that the user has a job's files as they were at a revision.
func (b *Buyer) MarkFetched(j *Job, revision uint64) {
	j.Fetched = max(j.Fetched, min(revision, j.Revision))
	b.changed.Add(j)
	b.Out.Urgent = true
}

// Remove deletes an ended job. Unless forced, it spares one with files that the user has not fetched.
func (b *Buyer) Remove(j *Job, force bool) error {
	if j.Ended.IsZero() {
		return fail(ErrRefused, "job %s has not ended; stop it first with: souk cancel %s", j.ID, j.ID)
	}
	if j.Made > j.Fetched && !force {
		return fail(ErrRefused, "job %s has files that were never fetched; run souk get %s, or drop them with --force", j.ID, j.ID)
	}
	j.removed, b.Out.Urgent = true, true
	b.forgo(j, span.Range(0, j.Tasks))
	b.Out.DeleteAll(key(adviceKey, j.Number) + "/")
	delete(b.jobs, j.Number)
	b.Out.Delete(key(jobsKey, j.Number))
	b.Out.Delete(key(specsKey, j.Number))
	if j.User != "" {
		b.Out.Delete(key(ownedKey+j.User+"/", j.Number))
	}
	b.setRetryable(j, false)
	b.release(j)
	b.Out.DeleteAll(key(stepsKey, j.Number) + "/")
	b.Out.DeleteAll(key(eachKey, j.Number) + "/")
	b.Out.DeleteAll(key(tasksKey, j.Number) + "/")
	b.Out.DeleteAll(key(checkpointsKey, j.Number) + "/")
	b.Out.DeleteAll(key(filesKey, j.Number) + "/")
	return nil
}
