package faults

import (
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// notice is how long a batch system takes to give a server up, as Slurm does by default.
const notice = 5 * time.Minute

// server runs one job at a time, and so counts as one core.
type server struct {
	host   *host
	faults int
	holder *allocation
}

func (s *server) free() bool { return s.faults == 0 && s.holder == nil }

func (s *server) change(repaired bool) {
	h := s.host
	if repaired {
		s.faults = max(s.faults-1, 0)
	} else {
		s.faults++
	}
	if a := s.holder; a != nil && !repaired && !a.dead {
		a.strike()
		h.w.after(notice, func() { a.end("a server failed") })
	}
	h.changed()
}

// allocation is a job in a cluster, and the agent in it, which runs one task.
type allocation struct {
	*host
	tag     work.Tag
	size    int
	held    []*server
	cursor  uint64
	dead    bool
	lease   *work.Lease
	job     *arrival
	started time.Duration
	// The task works from since until the next of its pauses, or stands still if since is still to come. Paused is when
	// the last pause began, and done the work up to then.
	paused, since, done time.Duration
}

// changed starts what fits, in order and on servers chosen at random, and shows the site its cluster.
func (h *host) changed() {
	h.later(0, func() {
		free := slices.DeleteFunc(slices.Clone(h.servers), func(s *server) bool { return !s.free() })
		h.w.random.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
		for _, a := range h.line {
			if a.held != nil {
				continue
			} else if a.size > len(free) {
				break
			}
			a.held, free = free[:a.size], free[a.size:]
			for _, s := range a.held {
				s.holder = a
			}
			a.tell(work.Event{Hello: &work.Hello{}})
		}
		h.look()
	})
}

func (h *host) look() {
	p := availability.Partition{Default: true, Hosts: make([]availability.Host, len(h.servers))}
	for i, s := range h.servers {
		if p.Hosts[i] = (availability.Host{CPUs: 1, Down: s.faults > 0}); s.free() {
			p.Hosts[i].FreeCPUs = 1
		}
	}
	for _, a := range h.line {
		if b := (availability.Booking{Name: string(a.tag), CPUs: a.size}); a.held == nil {
			p.Waiting = append(p.Waiting, b)
		} else {
			p.Running = append(p.Running, b)
		}
	}
	h.Seller.Observe(h.w.time(), availability.Snapshot{Partitions: []availability.Partition{p}})
	h.report.Load = h.Seller.Load()
}

func (h *host) command(c negotiation.Command) {
	switch a := h.allocations[c.Tag]; {
	case c.Verb == negotiation.Start:
		a = &allocation{host: h, tag: c.Tag, size: c.Shape.Size.CPUs}
		h.allocations[c.Tag], h.line = a, append(h.line, a)
		h.changed()
	case c.Verb == negotiation.Forget:
		delete(h.allocations, c.Tag)
	case a.dead:
	case c.Verb == negotiation.Stop, c.Order.Quit && a.lease == nil:
		a.end("it was not needed")
	case c.Order.Lease != nil:
		a.run(c.Order.Lease)
	case c.Order.Release != 0:
		a.tell(work.Event{Returned: &work.Returned{Lease: c.Order.Release}})
	case c.Order.Cancel != nil:
		a.vacate()
	}
}

func (a *allocation) tell(events ...work.Event) {
	a.cursor += uint64(len(events))
	news := seller.News{Tag: a.tag, Events: events, Cursor: a.cursor}
	a.later(0, func() { a.Seller.Hear(a.w.time(), news) })
}

func (a *allocation) end(reason string) {
	a.dead, a.line = true, slices.DeleteFunc(a.line, func(o *allocation) bool { return o == a })
	for _, s := range a.held {
		s.holder = nil
	}
	a.later(0, func() { a.Seller.Hear(a.w.time(), seller.News{Tag: a.tag, Ended: true, Reason: reason}) })
	a.changed()
}

// unlessDead does something after a time, if the task has not been stopped or set another course by then.
func (a *allocation) unlessDead(d time.Duration, do func()) {
	since := a.since
	a.w.after(d, func() {
		if !a.dead && a.since == since {
			do()
		}
	})
}

func (a *allocation) run(l *work.Lease) {
	w := a.w
	a.lease, a.job, a.started, a.paused, a.since = l, w.jobs[l.JobNumber-1], w.now, w.now, w.now
	a.tell(work.Event{Running: &work.Running{Lease: l.ID, Started: w.time()}})
	var cost time.Duration
	if saves := l.Step.Saves; saves != nil {
		cost = saves.Cost
	}
	for _, archive := range l.Step.Saves.Archives() {
		a.done, a.since = w.progress[archive.Sum], w.now+w.Save
	}
	a.proceed(cost)
}

// proceed works until the task ends or its next checkpoint is due.
func (a *allocation) proceed(cost time.Duration) {
	w, step := a.w, &a.lease.Step
	end := a.since + a.job.run - a.done - w.now
	if every := work.Interval(step, cost); step.Checkpoint && every > 0 && max(every, a.since-w.now+time.Second) < end {
		a.unlessDead(max(every, a.since-w.now+time.Second), func() { a.save(true) })
		return
	}
	a.unlessDead(end, func() {
		a.job.done = true
		a.finish(a.result(work.Exited, 0))
	})
}

func (a *allocation) result(outcome work.Outcome, exit int) work.Result {
	return work.Result{Outcome: outcome, Exit: exit, Started: epoch.Add(a.started), Took: a.w.now - a.started}
}

func (a *allocation) save(goOn bool) {
	w := a.w
	a.job.saving += min(a.since, w.now) - a.paused
	a.done, a.paused, a.since = a.done+max(w.now-a.since, 0), w.now, w.now+2*w.Save
	a.unlessDead(w.Save, func() {
		r := a.result(work.Saved, work.SavedExit)
		r.Checkpoint, r.SaveCost = blob.Ref{Size: 1, Sum: blob.Sum(fmt.Sprintf("%064x", len(w.progress)))}, w.Save
		w.progress[r.Checkpoint.Sum] = a.done
		if a.job.saves++; !goOn {
			a.finish(r)
			return
		}
		a.tell(work.Event{Finished: &work.Finished{Lease: a.lease.ID, Result: r, GoesOn: true}})
		a.proceed(w.Save)
	})
}

func (a *allocation) vacate() {
	if a.lease.Step.Checkpoint {
		a.save(false)
	} else {
		a.finish(a.result(work.Preempted, 1))
	}
}

// account closes the books on the task's attempt.
func (a *allocation) account() {
	a.job.held += a.w.now - a.started
	a.job.saving += min(a.since, a.w.now) - a.paused
}

func (a *allocation) finish(r work.Result) {
	a.account()
	a.tell(work.Event{Finished: &work.Finished{Lease: a.lease.ID, Result: r}}, work.Event{Bye: &work.Bye{}})
	a.end("its task ended")
}

func (a *allocation) strike() {
	if a.dead = true; a.job != nil {
		a.job.hits++
		a.account()
	}
}
