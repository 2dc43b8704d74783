package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// A backlog decides which task starts next, and keeps count of what tasks hold. It does no I/O.
type backlog struct {
	size, free job.Resources
	// gpus is the free GPUs, numbered from 0 within the allocation.
	gpus span.Set
	// leases is those with a task that waits or runs, oldest first.
	leases []*lease
	last   work.LeaseID
}

type lease struct {
	work.Lease
	need    job.Resources
	waiting span.Set
	running int
	paused  bool
	// program is made when the first task starts.
	program *program
}

// A grant is a task with what it holds.
type grant struct {
	lease  *lease
	number int
	gpus   span.Set
}

func newBacklog(size job.Resources) *backlog {
	return &backlog{size: size, free: size, gpus: span.Range(0, size.GPUs)}
}

// add takes a lease, unless it is a repeat. It refuses one whose tasks could never start.
func (b *backlog) add(order work.Lease) error {
	if order.ID <= b.last {
		return nil
	}
	b.last = order.ID
	need := order.Step.Need
	if b.size.MemMB == 0 {
		need.MemMB = 0
	}
	switch {
	case !order.Tasks.Within(order.Step.Tasks()) || order.Step.Script == nil && len(order.Step.Command) == 0,
		!slices.IsSortedFunc(order.Step.Each, func(a, b job.TaskInput) int { return cmp.Compare(a.Task, b.Task) }):
		return fmt.Errorf("the node's order for job %s is malformed", order.Job)
	case need.CPUs < 1 || min(need.MemMB, need.GPUs) < 0 || b.size.Holds(need) == 0:
		return fmt.Errorf("a task of job %s needs %+v, and the allocation has %+v", order.Job, need, b.size)
	case !order.Tasks.Empty():
		b.leases = append(b.leases, &lease{Lease: order, need: need, waiting: order.Tasks})
	}
	return nil
}

// next takes the lowest task of the oldest lease that has room. Room is kept for an older lease that has nothing
// running, so small tasks cannot starve a wide one.
func (b *backlog) next() (grant, bool) {
	room := b.free
	for _, l := range b.leases {
		switch {
		case room.CPUs < 1:
			return grant{}, false
		case l.waiting.Empty(), l.paused:
		case room.Holds(l.need) > 0:
			first := l.waiting.First(1)
			g := grant{lease: l, number: first[0].From, gpus: b.gpus.First(l.need.GPUs)}
			l.waiting, b.gpus, b.free = l.waiting.Minus(first), b.gpus.Minus(g.gpus), b.free.Plus(l.need, -1)
			l.running++
			return g, true
		case l.running == 0:
			room = room.Plus(l.need, -1)
		}
	}
	return grant{}, false
}

// done frees what a task held.
func (b *backlog) done(g grant) {
	b.gpus, b.free = b.gpus.Union(g.gpus), b.free.Plus(g.lease.need, 1)
	g.lease.running--
	b.prune(g.lease)
}

// everyTask holds all the tasks of any lease.
var everyTask = span.Range(0, job.MaxTasks)

// withdraw takes out those of a lease's tasks that have not started, and returns them.
func (b *backlog) withdraw(id work.LeaseID, tasks span.Set) span.Set {
	l := b.find(id)
	if l == nil {
		return nil
	}
	tasks = l.waiting.Intersect(tasks)
	l.waiting = l.waiting.Minus(tasks)
	b.prune(l)
	return tasks
}

// waiting lists the chosen leases that have unstarted tasks.
func (b *backlog) waiting(chosen func(*lease) bool) []work.LeaseID {
	var ids []work.LeaseID
	for _, l := range b.leases {
		if !l.waiting.Empty() && chosen(l) {
			ids = append(ids, l.ID)
		}
	}
	return ids
}

// find returns nil for a lease that has no task left.
func (b *backlog) find(id work.LeaseID) *lease {
	if i, ok := b.index(id); ok {
		return b.leases[i]
	}
	return nil
}

func (b *backlog) index(id work.LeaseID) (int, bool) {
	return slices.BinarySearchFunc(b.leases, id, func(l *lease, id work.LeaseID) int { return cmp.Compare(l.ID, id) })
}

func (b *backlog) prune(l *lease) {
	if i, ok := b.index(l.ID); ok && l.over() {
		b.leases = slices.Delete(b.leases, i, i+1)
	}
}

func (l *lease) over() bool { return l.running == 0 && l.waiting.Empty() }

// fits reports whether a pilot with so much time left may start a task.
func (l *lease) fits(left time.Duration) bool { return left >= l.Limit-work.Slack }
