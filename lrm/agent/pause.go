package agent

import (
	"time"

	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/negotiation/work"
)

// pause freezes or thaws a lease.
func (l *loop) pause(p *work.Pause) {
	lease := l.backlog.find(p.Lease)
	if lease == nil || lease.paused == p.On {
		return
	}
	lease.paused = p.On
	var trees []*proc.Tree
	for _, t := range l.running {
		if t.lease != lease {
			continue
		}
		if tree := t.pause(p.On); tree != nil {
			trees = append(trees, tree)
		}
	}
	if p.On {
		l.reaper.Freeze(trees...)
	} else {
		l.reaper.Thaw(trees...)
	}
}

// pause holds the task back, or lets it go on. It returns the processes, if there are any, for the caller to signal.
func (t *task) pause(on bool) *proc.Tree {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.stopped != nil, t.leaving != staying:
		return nil
	case on:
		t.resumed = make(chan struct{})
		t.limit.hold()
	default:
		t.wake()
		t.limit.resume()
	}
	return t.tree
}

// wake ends awaitResume. The caller holds the lock.
func (t *task) wake() {
	if t.resumed != nil {
		close(t.resumed)
		t.resumed = nil
	}
}

// awaitResume returns once the task is not paused, or has been stopped.
func (t *task) awaitResume() {
	for {
		t.mu.Lock()
		resumed := t.resumed
		t.mu.Unlock()
		if resumed == nil {
			return
		}
		<-resumed
	}
}

// A countdown is a timer that can stand still. Until start, and after cancel, it does nothing.
type countdown struct {
	timer *time.Timer
	left  time.Duration
	since time.Time
	// held is set once it has stood still.
	held bool
}

func (c *countdown) start(d time.Duration, expire func()) {
	c.timer, c.left, c.since = time.AfterFunc(d, expire), d, time.Now()
}

func (c *countdown) hold() {
	if c.timer != nil && c.timer.Stop() {
		c.left, c.held = c.left-time.Since(c.since), true
	}
}

func (c *countdown) resume() {
	if c.timer != nil {
		c.since = time.Now()
		c.timer.Reset(c.left)
	}
}

func (c *countdown) cancel() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}
