package buyer

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// Cancel stops those of a job's tasks that have not ended, and counts them. Tasks at a seller count as cancelled only
// once it has confirmed that they are gone.
func (b *Buyer) Cancel(now time.Time, j *Job, tasks span.Set) int {
	if !j.Ended.IsZero() {
		return 0
	}
	var stopped Lots
	stopped, j.Pending = j.Pending.split(tasks)
	n := stopped.Len()
	for _, lot := range stopped {
		j.Cancelled = j.Cancelled.with(lot.Try, lot.Tasks)
	}
	for _, c := range j.contracts {
		if open := c.Open.Intersect(tasks); !open.Empty() {
			n += open.Len()
			// Naming ended tasks too keeps the set one range.
			c.Cancelled = c.Cancelled.Union(tasks)
			b.amend(c)
		}
	}
	j.Stopping = j.Stopping || tasks.Len() == j.Tasks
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
	if j.Skipped != "" {
		j.Skipped = ""
		b.revive(now, j)
		return j.Pending.Len(), nil
	}
	byAttempt, unknown, codes := map[int][]int{}, 0, map[int]int{}
	if err := j.View(now, tasks).Each(records, 0, func(t *Task) bool {
		switch t.State {
		case Unknown:
			unknown++
		case Failed:
			codes[t.Result.Exit]++
		default:
			return true
		}
		byAttempt[t.Attempt+1] = append(byAttempt[t.Attempt+1], t.Number)
		return true
	}); err != nil {
		return 0, err
	}
	j.Unknown -= unknown
	for code, n := range codes {
		if j.Failed[code] -= n; j.Failed[code] == 0 {
			delete(j.Failed, code)
		}
	}
	var again Lots
	again, j.Cancelled = j.Cancelled.split(tasks)
	for _, attempt := range slices.Sorted(maps.Keys(byAttempt)) {
		again = append(again, Lot{Try{Attempt: attempt}, span.Of(byAttempt[attempt]...)})
	}
	for _, lot := range again {
		j.Pending = j.Pending.with(Try{Attempt: lot.Try.Attempt}, lot.Tasks)
	}
	if len(again) > 0 {
		b.revive(now, j)
	}
	return again.Len(), nil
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
	delete(b.jobs, j.Number)
	b.Out.Delete(key(jobsKey, j.Number))
	b.Out.Delete(key(specsKey, j.Number))
	if j.User != "" {
		b.Out.Delete(key(ownedKey+j.User+"/", j.Number))
	}
	b.Out.DeleteAll(key(tasksKey, j.Number) + "/")
	b.Out.DeleteAll(key(filesKey, j.Number) + "/")
	return nil
}
