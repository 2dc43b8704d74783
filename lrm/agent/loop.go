package agent

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/souk/souk/negotiation/work"
)

const (
	tick = 100 * time.Millisecond
	// windDown is the part of an allocation's time that is kept for ending tasks and reporting on them.
	windDown = 10 * time.Second
	// After the site has failed a task the next one waits, so that a full disk does not lose a whole lease. After
	// maxSetbacks in a row the agent gives up.
	setbackPause = time.Second
	maxSetbacks  = 3
	// spareSlots is how many idle slots are kept beside a new one, so that jobs which take turns keep their inputs.
	spareSlots = 4
)

// loop is the state of the goroutine that takes orders and starts tasks.
type loop struct {
	*agent
	backlog *backlog
	// end is when the allocation's time is up, and last when tasks must stop. Both are zero if there is no limit.
	end, last time.Time

	running []*task
	// unreported counts the tasks that have been started and not yet accounted for.
	unreported int
	// ended gets a task when its slot is free, and believed again if its result had to wait.
	ended, believed chan *task
	idleSlots       []*slot
	slotsMade       int
	janitor         janitor
	lines           lineCache

	quit bool
	// warned is set once a SIGTERM has been passed on as a warning. It may have been the real thing.
	warned     bool
	busyAt     time.Time
	setbacks   int
	setback    string
	pausedTill time.Time
}

func newLoop(a *agent) *loop {
	l := &loop{
		agent: a, backlog: newBacklog(a.setup.Shape.Size), ended: make(chan *task), believed: make(chan *task),
		janitor: newJanitor(), lines: lineCache{}, busyAt: time.Now(),
	}
	if limit := a.setup.Shape.Time; limit > 0 {
		l.end = a.born.Add(limit)
		l.last = l.end.Add(-min(windDown, limit/10))
	}
	return l
}

func (l *loop) run(orders <-chan []work.Order, warnings <-chan os.Signal) {
	ticks, halting := time.Tick(tick), l.life.Done()
	for l.advance(time.Now()) {
		select {
		case batch := <-orders:
			for _, o := range batch {
				l.obey(o)
			}
		case t := <-l.ended:
			l.free(t)
		case t := <-l.believed:
			l.report(t)
		case sig := <-warnings:
			l.warned = l.warned || sig == syscall.SIGTERM
			for _, t := range l.running {
				if sig == syscall.SIGUSR1 && t.lease.Step.Checkpoint {
					t.leave(timeIsUp)
				} else {
					t.notify(sig.(syscall.Signal))
				}
			}
		case <-halting:
			halting = nil
		case <-ticks:
			l.reaper.Reap()
		}
	}
	for _, s := range l.idleSlots {
		s.discard()
	}
	l.janitor.finish()
}

func (l *loop) obey(o work.Order) {
	switch {
	case o.Lease != nil:
		// A repeat counts too: with those the node keeps the agent while it copies large inputs.
		l.busyAt = time.Now()
		if err := l.backlog.add(*o.Lease); err != nil {
			l.fail(err)
		}
	case o.Release != 0:
		l.release(o.Release)
	case o.Cancel != nil:
		if tasks := l.backlog.withdraw(o.Cancel.Lease, o.Cancel.Tasks); !tasks.Empty() {
			l.outbox.send(work.Event{Returned: &work.Returned{Lease: o.Cancel.Lease, Tasks: tasks}}, true)
		}
		for _, t := range l.running {
			switch {
			case t.lease.ID != o.Cancel.Lease || !o.Cancel.Tasks.Has(t.number):
			case o.Cancel.Vacate:
				t.vacate()
			default:
				t.stop(work.Cancelled, "")
			}
		}
	case o.Pause != nil:
		l.pause(o.Pause)
	case o.Go != nil:
		l.letGo(o.Go)
	case o.Quit:
		l.quit = true
	}
}

func (l *loop) release(id work.LeaseID) {
	l.outbox.send(work.Event{Returned: &work.Returned{Lease: id, Tasks: l.backlog.withdraw(id, everyTask)}}, true)
}

// advance gives back what cannot run and starts what can. It reports whether the agent is to stay.
func (l *loop) advance(now time.Time) bool {
	if !l.last.IsZero() && now.After(l.last) {
		for _, t := range l.running {
			t.outOfTime(now)
		}
		l.halt("its allocation ran out of time")
	}
	if l.setbacks >= maxSetbacks && len(l.running) == 0 {
		l.fail(errors.New(l.setback))
	}
	h := l.halted()
	if timed := !l.end.IsZero() && !l.setup.Shape.Own; timed || h != nil {
		left := l.end.Sub(now)
		for _, id := range l.backlog.waiting(func(x *lease) bool { return h != nil || !x.fits(left) }) {
			l.release(id)
		}
	}
	if h != nil {
		for _, t := range l.running {
			t.stop(work.Lost, h.why)
		}
	} else if now.After(l.pausedTill) && !l.outbox.jammed() {
		for g, ok := l.backlog.next(); ok; g, ok = l.backlog.next() {
			l.start(g)
		}
	}
	if l.unreported > 0 || len(l.backlog.leases) > 0 {
		return true
	}
	return h == nil && !l.quit && (l.setup.Shape.Held || now.Sub(l.busyAt) < l.setup.Idle)
}

func (l *loop) start(g grant) {
	if g.lease.program == nil {
		g.lease.program = l.site.program(&g.lease.Lease, l.lines.of(l.dir, g.lease.Step.Lines))
	}
	t := &task{agent: l.agent, grant: g, janitor: l.janitor, last: l.last}
	var stale *slot
	t.slot, stale = l.slotFor(g.lease)
	l.running = append(l.running, t)
	l.unreported++
	go func() {
		if stale != nil {
			l.janitor.litter <- stale
		}
		t.run()
		l.ended <- t
	}()
}

// slotFor prefers a slot of the same key, which has the inputs in place, and then a light one of the same job. Otherwise
// the one that has been idle longest may have to make way.
func (l *loop) slotFor(x *lease) (chosen, stale *slot) {
	i := slices.IndexFunc(l.idleSlots, func(s *slot) bool { return s.key == x.Key })
	if i < 0 {
		i = slices.IndexFunc(l.idleSlots, func(s *slot) bool { return s.job == x.Job && s.light() })
	}
	if i >= 0 {
		chosen = l.idleSlots[i]
		l.idleSlots = slices.Delete(l.idleSlots, i, i+1)
		return chosen, nil
	}
	if len(l.idleSlots) > spareSlots {
		stale, l.idleSlots = l.idleSlots[0], l.idleSlots[1:]
	}
	l.slotsMade++
	return &slot{job: x.Job, dir: l.dir.Slot(l.slotsMade)}, stale
}

// free takes back what a task held, and reports on it as soon as its result can be believed.
func (l *loop) free(t *task) {
	l.backlog.done(t.grant)
	l.running = slices.DeleteFunc(l.running, func(other *task) bool { return other == t })
	if !t.slot.spent {
		l.idleSlots = append(l.idleSlots, t.slot)
	}
	if t.setback {
		l.setbacks, l.setback, l.pausedTill = l.setbacks+1, t.result.Note, time.Now().Add(setbackPause)
	} else {
		l.setbacks = 0
	}
	if wait := time.Until(t.doubtUntil); wait > 0 && l.halted() == nil {
		time.AfterFunc(wait, func() { l.believed <- t })
	} else {
		l.report(t)
	}
}

func (l *loop) report(t *task) {
	if h := l.halted(); h != nil && t.doubtUntil.After(h.at) {
		t.overrule(work.Lost, h.why)
	} else if l.warned && t.result.Outcome == work.Exited && t.result.Exit == signalled(syscall.SIGTERM) {
		t.overrule(work.Lost, "the batch system sent it SIGTERM")
	}
	if !t.result.OK() && !t.result.Kept.IsZero() {
		t.keepNothing()
	}
	l.unreported--
	l.busyAt = time.Now()
	l.outbox.send(t.event(), t.lease.over())
}
