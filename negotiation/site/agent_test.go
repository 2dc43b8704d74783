package site_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// agent is the contract of package work, and the node's watch on it.
type agent struct {
	*host
	tag          work.Tag
	runAs        string
	size, free   job.Resources
	alive, ended bool
	quit         bool
	refused      string
	lastLease    work.LeaseID
	leases       []*work.Lease
	tasks        []*task
	// idle counts the times that it fell idle, so that only the last one's timer ends it.
	idle int

	barrier barrier

	journal []work.Event
	watched bool
	read    uint64
}

type task struct {
	*run
	lease   *work.Lease
	started time.Time
}

func (h *host) command(c negotiation.Command) {
	a := h.agents[c.Tag]
	switch {
	case c.Verb == negotiation.Start && a != nil:
		h.t.Fatalf("%s submitted %s twice", h.name, c.Tag)
	case c.Verb == negotiation.Start, c.Verb == negotiation.Resume && a == nil:
		a = &agent{host: h, tag: c.Tag, runAs: c.Shape.RunAs, size: c.Shape.Size, free: c.Shape.Size, watched: true, refused: h.refusal}
		h.agents[c.Tag] = a
		a.hold(c.Shape)
		if h.submits++; a.refused != "" {
			a.die()
		}
		h.after(h.queueWait+10*time.Millisecond, a.begin)
	case c.Verb == negotiation.Resume:
		a.watched, a.read = true, c.Cursor
		a.emit()
	case c.Verb == negotiation.Tell:
		a.obey(c.Order)
	case c.Verb == negotiation.Stop:
		a.die()
	case c.Verb == negotiation.Forget:
		delete(h.agents, c.Tag)
	}
}

func (a *agent) begin() {
	if !a.ended && a.room != nil && !a.room(a) {
		a.after(time.Second, a.begin)
	} else if !a.ended {
		a.alive = true
		a.emit(work.Event{Hello: &work.Hello{Host: "n1"}})
		a.proceed()
	}
}

func (a *agent) emit(events ...work.Event) {
	a.journal = append(a.journal, events...)
	a.later(time.Millisecond, func() {
		if !a.watched {
			return
		}
		news := seller.News{Tag: a.tag, Events: a.journal[a.read:], Cursor: uint64(len(a.journal)), Ended: a.ended}
		if a.ended {
			news.Refused, news.Reason = a.refused != "", a.refused
		}
		a.read, a.watched = news.Cursor, !a.ended
		a.machine.Seller.Hear(a.now, news)
	})
}

// die ends the agent and its tasks without a word.
func (a *agent) die() {
	for _, t := range a.tasks {
		t.stopped = true
	}
	a.tasks, a.alive, a.ended = nil, false, true
	a.emit()
}

func (a *agent) obey(o work.Order) {
	switch {
	case a.ended:
		return
	case o.Lease != nil && o.Lease.ID > a.lastLease:
		a.lastLease, a.leases = o.Lease.ID, append(a.leases, new(*o.Lease))
	case o.Release != 0:
		a.giveBack(o.Release, span.Range(0, job.MaxTasks))
	case o.Cancel != nil:
		for _, t := range slices.Clone(a.tasks) {
			switch {
			case t.lease.ID != o.Cancel.Lease || !o.Cancel.Tasks.Has(t.task):
			case o.Cancel.Vacate && t.lease.Step.Checkpoint && !a.deaf():
				a.finish(t, work.Saved, work.SavedExit)
			case o.Cancel.Vacate:
				a.finish(t, work.Preempted, 143)
			default:
				a.finish(t, work.Cancelled, 143)
			}
		}
		a.giveBack(o.Cancel.Lease, o.Cancel.Tasks)
	case o.Go != nil:
		a.letGo(o.Go)
	case o.Quit:
		a.quit = true
	}
	a.proceed()
}

func (a *agent) giveBack(id work.LeaseID, tasks span.Set) {
	returned := &work.Returned{Lease: id}
	for _, l := range a.leases {
		if l.ID == id {
			returned.Tasks, l.Tasks = l.Tasks.Intersect(tasks), l.Tasks.Minus(tasks)
		}
	}
	a.emit(work.Event{Returned: returned})
}

func (a *agent) proceed() {
	if !a.alive {
		return
	}
	for _, l := range a.leases {
		for !l.Tasks.Empty() && a.free.Holds(l.Step.Need) > 0 && a.passes(l) {
			a.launch(l)
		}
	}
	a.leases = slices.DeleteFunc(a.leases, func(l *work.Lease) bool { return l.Tasks.Empty() })
	a.idle++
	if idle, wait := a.idle, 20*time.Second; len(a.tasks) == 0 && !a.stays() {
		if a.quit {
			wait = 0
		}
		a.after(wait, func() {
			if a.alive && a.idle == idle {
				a.emit(work.Event{Bye: &work.Bye{}})
				a.die()
			}
		})
	}
}

func (a *agent) launch(l *work.Lease) {
	t := &task{&run{taskID: taskID{strings.TrimSuffix(l.Job+"."+l.Step.Name, "."), l.Tasks[0].From}, site: a.name, runAs: a.runAs, attempt: l.Attempt}, l, a.now}
	for _, in := range l.Step.EachOf(span.Of(t.task)) {
		t.inputs = append(t.inputs, in.Input)
	}
	t.inputs = append(t.inputs, l.Step.Inputs...)
	for _, in := range t.inputs {
		if a.made[in.Content.Sum] && !a.files[in.Content.Sum] {
			a.t.Fatalf("%s starts without %s", t.signature(), in.Path)
		}
	}
	a.resume(t)
	a.onStart(t.run)
	a.runs[t.taskID] = append(a.runs[t.taskID], t.run)
	l.Tasks, a.free, a.tasks = l.Tasks.Minus(span.Of(t.task)), a.free.Plus(l.Step.Need, -1), append(a.tasks, t)
	took, exit := a.behave(a.name, t.run)
	a.after(100*time.Millisecond, func() {
		if !t.stopped {
			a.emit(work.Event{Running: &work.Running{Lease: l.ID, Task: t.task, Started: t.started}})
		}
	})
	a.keepSaving(t)
	a.after(max(took-a.progress[t.from], 0), func() {
		if !t.stopped {
			a.finish(t, work.Exited, exit)
			a.proceed()
		}
	})
}

func (a *agent) finish(t *task, outcome work.Outcome, exit int) {
	t.stopped = true
	t.result = &work.Result{
		Task: t.task, Outcome: outcome, Exit: exit, Started: t.started, Took: a.now.Sub(t.started), Stdout: blob.Inline([]byte(t.signature())),
	}
	switch {
	case outcome == work.Saved:
		*t.result = a.save(t)
	case t.lease.Step.Feeds && exit == 0:
		t.result.Kept = a.archive(t.run)
	case a.rand.IntN(4) == 0:
		t.result.Made = blob.Ref{Size: 1 << 20, Sum: blob.Sum(fmt.Sprintf("%064x", a.rand.Uint64()))}
	}
	a.tasks, a.free = slices.DeleteFunc(a.tasks, func(o *task) bool { return o == t }), a.free.Plus(t.lease.Step.Need, 1)
	a.emit(work.Event{Finished: &work.Finished{Lease: t.lease.ID, Result: *t.result}})
}

// archive has one file, named after the run. A large one is only a name.
func (a *agent) archive(r *run) blob.Ref {
	if size := a.makes(r); size > blob.MaxInline {
		sum := blob.Sum(fmt.Sprintf("%x", sha256.Sum256([]byte(r.signature()))))
		a.made[sum], a.files[sum] = true, true
		return blob.Ref{Size: size, Sum: sum}
	}
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	if err := errors.Join(w.WriteHeader(&tar.Header{Name: strings.ReplaceAll(r.signature(), "/", " "), Mode: 0o644}), w.Close()); err != nil {
		a.t.Fatal(err)
	}
	return blob.Inline(data.Bytes())
}

func (r *run) signature() string {
	return fmt.Sprintf("%s.%d attempt %d at %s", r.job, r.task, r.attempt, r.site)
}
