// Package easy simulates clusters that run EASY backfilling on requested times: jobs start in order of submission,
// and a later one may jump ahead if that does not delay the first.
//
// Time is virtual, and is the caller's to give. Submit, Cancel and End only record a change, so callbacks may call them
// on any cluster. The caller's loop is: [Grid.RunUntil] the time of its next event or [Grid.NextEnd], whichever is
// sooner; make its changes; [Grid.Schedule].
package easy

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"
)

// Never is later than every event.
const Never = time.Duration(math.MaxInt64)

// State is where a job is in its life.
type State uint8

// The states of a job.
const (
	Waiting State = iota + 1
	Running
	Ended
	Cancelled // before it started
)

// Job is one submission to one cluster. The caller fills the first four fields and the cluster the rest.
type Job struct {
	ID      int // the caller's own
	Cores   int
	Request time.Duration
	Run     time.Duration // the job ends after Run or Request, whichever is less; Never suits a pilot

	State                     State
	Submitted, Started, Ended time.Duration
}

// Limit is when a running job's requested time is up.
func (j *Job) Limit() time.Duration { return j.Started + j.Request }

func (j *Job) end() time.Duration { return j.Started + min(j.Run, j.Request) }

// Cluster is one machine and its queue.
type Cluster struct {
	// OnStart and OnEnd, if set, are called once the job's state has changed. They must not call Schedule or RunUntil.
	OnStart, OnEnd func(*Job)

	cores, free int
	waiting     []*Job // by submission
	running     []*Job // by Limit
	ending      []*Job // the same jobs, by true end
	changed     bool
}

// New returns an idle cluster.
func New(cores int) *Cluster { return &Cluster{cores: cores, free: cores} }

// Cores is the cluster's size.
func (c *Cluster) Cores() int { return c.cores }

// Free counts the cores that run nothing.
func (c *Cluster) Free() int { return c.free }

// Waiting lists the queue in order. The slice is read-only, and valid until the next change.
func (c *Cluster) Waiting() []*Job { return c.waiting }

// Running lists the running jobs by Limit. The slice is read-only, and valid until the next change.
func (c *Cluster) Running() []*Job { return c.running }

// Submit queues a job, or refuses one that could never run.
func (c *Cluster) Submit(now time.Duration, j *Job) error {
	if j.Cores < 1 || j.Cores > c.cores || j.Request <= 0 || j.Run < 0 {
		return fmt.Errorf("a job of %d cores for %v cannot run: ask for 1 to %d cores and a positive time", j.Cores, j.Request, c.cores)
	}
	j.State, j.Submitted = Waiting, now
	c.waiting = append(c.waiting, j)
	c.changed = true
	return nil
}

// Cancel withdraws a job, and reports whether it was still waiting here.
func (c *Cluster) Cancel(j *Job) bool {
	if !remove(&c.waiting, j) {
		return false
	}
	j.State, c.changed = Cancelled, true
	return true
}

// End ends a job now, and reports whether it was running here.
func (c *Cluster) End(now time.Duration, j *Job) bool {
	if !remove(&c.running, j) {
		return false
	}
	remove(&c.ending, j)
	j.State, j.Ended = Ended, now
	c.free += j.Cores
	c.changed = true
	if c.OnEnd != nil {
		c.OnEnd(j)
	}
	return true
}

// Schedule starts every job that EASY allows now.
func (c *Cluster) Schedule(now time.Duration) {
	for c.changed {
		j := c.next(now)
		if j == nil {
			c.changed = false
			return
		}
		remove(&c.waiting, j)
		j.State, j.Started = Running, now
		c.free -= j.Cores
		insert(&c.running, j, (*Job).Limit)
		insert(&c.ending, j, (*Job).end)
		if c.OnStart != nil {
			c.OnStart(j)
		}
	}
}

// next picks one job at a time, because a callback may change the queue.
func (c *Cluster) next(now time.Duration) *Job {
	if len(c.waiting) == 0 || c.free == 0 {
		return nil
	}
	head := c.waiting[0]
	if head.Cores <= c.free {
		return head
	}
	// The head is promised the shadow time, at which it leaves spare cores over.
	shadow, spare := now, c.free-head.Cores
	for _, j := range c.running {
		if spare >= 0 && j.Limit() > shadow {
			break
		}
		shadow, spare = j.Limit(), spare+j.Cores
	}
	for _, j := range c.waiting[1:] {
		if j.Cores <= c.free && (j.Cores <= spare || now+j.Request <= shadow) {
			return j
		}
	}
	return nil
}

func insert(jobs *[]*Job, j *Job, key func(*Job) time.Duration) {
	at := sort.Search(len(*jobs), func(i int) bool { return key((*jobs)[i]) > key(j) })
	*jobs = slices.Insert(*jobs, at, j)
}

func remove(jobs *[]*Job, j *Job) bool {
	i := slices.Index(*jobs, j)
	if i >= 0 {
		*jobs = slices.Delete(*jobs, i, i+1)
	}
	return i >= 0
}
