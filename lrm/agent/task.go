package agent

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// showAfter is how long a task runs before it is reported as running.
const showAfter = 100 * time.Millisecond

// A task is one attempt, from its grant to its event.
type task struct {
	*agent
	grant
	slot *slot
	// last is when the allocation's tasks must stop, or zero.
	last time.Time

	// mu guards what the loop and the timers touch while run is at work.
	mu sync.Mutex
	// tree is set while the command itself runs.
	tree    *proc.Tree
	started time.Time
	stopped *verdict

	// The rest belongs to run, and then to the loop.
	result work.Result
	// unstarted is set if it was stopped in time to be returned, and setback if the site failed it.
	unstarted, setback bool
	// doubtUntil is until when an end of the allocation would explain how the command ended.
	doubtUntil time.Time
}

// A verdict is why the agent ended a task.
type verdict struct {
	outcome work.Outcome
	note    string
}

var errStopped = errors.New("the task was stopped")

// stop ends the task, unless its command has ended by itself. The first reason counts.
func (t *task) stop(outcome work.Outcome, note string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped != nil {
		return
	}
	t.stopped = &verdict{outcome, note}
	if t.tree != nil {
		t.tree.End()
	}
}

// outOfTime stops a task as timed out if the end of the allocation cost it only the lesser part of its limit.
func (t *task) outOfTime(now time.Time) {
	t.mu.Lock()
	started := t.started
	t.mu.Unlock()
	if limit, had := t.lease.Limit, now.Sub(started); limit > 0 && !started.IsZero() && had >= limit/2 {
		t.stop(work.TimedOut, fmt.Sprintf("it reached the end of its allocation after %v", had.Round(time.Second)))
	}
}

func (t *task) notify(sig syscall.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.tree != nil {
		t.tree.Notify(sig)
	}
}

// wanted gives errStopped once the task has been stopped.
func (t *task) wanted() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped != nil {
		return errStopped
	}
	return nil
}

func (t *task) run() {
	t.result = work.Result{Task: t.number, Started: time.Now()}
	var c *command
	var err error
	t.filing.take(func() {
		if err = t.slot.fill(t); err == nil {
			c, err = t.command()
		}
	})
	if err == nil {
		err = t.execute(c)
	}
	t.filing.take(func() {
		if err == nil {
			err = t.gather(c)
		}
		c.close()
		if err != nil {
			t.slot.spent = true
			t.blame(err)
		}
		if t.slot.spent {
			t.slot.discard()
		}
	})
}

// execute runs the command until all its processes are gone.
func (t *task) execute(c *command) error {
	t.slot.stdout.begin(t.dir.Live(t.lease.ID, t.number, folder.Stdout))
	t.slot.stderr.begin(t.dir.Live(t.lease.ID, t.number, folder.Stderr))
	tree, err := t.launch(c)
	if err != nil {
		return err
	}
	t.mu.Lock()
	t.tree, t.started = tree, t.result.Started
	if t.stopped != nil {
		tree.End()
	}
	t.mu.Unlock()

	shown := make(chan struct{})
	show := time.AfterFunc(showAfter, func() {
		defer close(shown)
		t.slot.stdout.show()
		t.slot.stderr.show()
		t.outbox.send(work.Event{Running: &work.Running{Lease: t.lease.ID, Task: t.number, Started: t.started}}, false)
	})
	if limit := t.lease.Limit; limit > 0 {
		defer time.AfterFunc(limit, func() {
			t.stop(work.TimedOut, fmt.Sprintf("it reached its time limit of %v", limit.Round(time.Millisecond)))
		}).Stop()
	}
	status := tree.Wait()
	ended := time.Now()
	t.mu.Lock()
	stopped := t.stopped
	t.tree = nil
	t.mu.Unlock()
	if !show.Stop() {
		<-shown
	}
	t.slot.spent = tree.Clear()

	t.result.Took, t.result.Exit = ended.Sub(t.started), status.ExitStatus()
	if status.Signaled() {
		t.result.Exit = signalled(status.Signal())
	}
	if status.Signaled() && status.Signal() == syscall.SIGKILL {
		t.result.Note = "it was killed, perhaps for using too much memory"
	}
	if stopped != nil {
		t.overrule(stopped.outcome, stopped.note)
	} else {
		t.doubtUntil = ended.Add(doubt(&t.result, t.setup.Shape.Own))
	}
	return nil
}

func signalled(sig syscall.Signal) int { return 128 + int(sig) }

// doubt is how long a result waits. A batch system ends a job by signalling its processes one by one, srun's first,
// so a task can die of that, or catch it and exit with any code, before the agent has its own signal.
func doubt(r *work.Result, own bool) time.Duration {
	switch {
	case own && r.Exit != 0, r.Exit == signalled(syscall.SIGTERM), r.Exit == signalled(syscall.SIGKILL):
		return time.Second
	case own, r.Exit != 0:
		return 50 * time.Millisecond
	case r.Took > showAfter:
		return 5 * time.Millisecond
	}
	return 0
}

// overrule says that the task did not end by itself. It is then no success, whatever its command made of the signal.
func (t *task) overrule(outcome work.Outcome, note string) {
	t.result.Outcome, t.result.Note = outcome, clip(note)
	if t.result.Exit == 0 {
		t.result.Exit = signalled(syscall.SIGTERM)
	}
}

// A jobError is the job's own failure, and would happen again. Any other error is the site's.
type jobError struct {
	exit int
	error
}

func (e jobError) Unwrap() error { return e.error }

// blame records an error in running the task.
func (t *task) blame(err error) {
	r := &t.result
	own, isOwn := errors.AsType[jobError](err)
	switch {
	case errors.Is(err, errStopped):
		t.unstarted = true
	case r.Outcome != work.Exited:
		r.Note = clip(strings.TrimPrefix(r.Note+"; "+err.Error(), "; "))
	case isOwn && !scarcity(err):
		r.Note = clip(err.Error())
		if r.Exit == 0 {
			r.Exit = own.exit
		}
	default:
		r.Outcome, r.Exit, r.Note, t.setback = work.Lost, max(r.Exit, 1), clip(err.Error()), true
	}
}

// scarcity reports whether an error comes from the state of the host, whatever was being done.
func scarcity(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO, syscall.ESTALE,
		syscall.ENOMEM, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE:
		return true
	default:
		return false
	}
}

func (t *task) event() work.Event {
	if t.unstarted {
		return work.Event{Returned: &work.Returned{Lease: t.lease.ID, Tasks: span.Of(t.number)}}
	}
	return work.Event{Finished: &work.Finished{Lease: t.lease.ID, Result: t.result}}
}

func clip(note string) string { return strings.ToValidUTF8(note[:min(len(note), work.MaxNote)], "") }
