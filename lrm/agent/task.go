package agent

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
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
	slot    *slot
	janitor janitor
	// last is when the allocation's tasks must stop, or zero.
	last time.Time
	// signal ends the wait at the barrier.
	signal atomic.Pointer[work.Go]

	// mu guards what the loop and the timers touch while run is at work.
	mu sync.Mutex
	// tree is set while the command itself runs.
	tree    *proc.Tree
	started time.Time
	stopped *verdict
	// resumed is set while the task is paused, and closed when that ends.
	resumed chan struct{}
	limit   countdown
	leaving departure

	// The rest belongs to run, and then to the loop.
	result work.Result
	saving saving
	// found is what its folder held when it started, which is more than the slot's inputs if it hasOwn.
	found  map[string]stamp
	hasOwn bool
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
	t.wake()
}

// outOfTime stops a task as timed out if the end of the allocation cost it only the lesser part of its limit.
// One that was ever paused is not to blame.
func (t *task) outOfTime(now time.Time) {
	t.mu.Lock()
	started, paused := t.started, t.limit.held
	t.mu.Unlock()
	if limit, had := t.lease.Limit, now.Sub(started); limit > 0 && !paused && !started.IsZero() && had >= limit/2 {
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
	gpus, release, err := t.holdGPUs()
	if err == nil {
		t.filing.take(func() { c, err = t.prepare(gpus) })
	}
	if err == nil {
		err = t.meet(c)
	}
	if err == nil {
		err = t.execute(c)
	}
	release()
	t.filing.take(func() {
		if outcome := t.result.Outcome; err == nil && outcome != work.Saved && outcome != work.Preempted {
			err = t.gather(c)
		} else {
			t.slot.abandon()
		}
		c.close()
		if err != nil {
			t.slot.spent = true
			t.blame(err)
		}
		// The disk may be full, and then the next task needs the room.
		if t.setback {
			t.slot.spent = true
			t.slot.discard()
		}
	})
	if t.slot.spent && !t.setback {
		t.janitor.litter <- t.slot
	}
	// If the allocation is ending, a task started in this one's place would be lost too.
	if t.result.Exit != 0 && t.result.Took > showAfter {
		select {
		case <-time.After(time.Until(t.doubtUntil)):
		case <-t.life.Done():
		}
	}
}

// prepare fills the slot, and returns the command that is to run in it.
func (t *task) prepare(gpus span.Set) (*command, error) {
	if err := t.slot.fill(t); err != nil {
		return nil, err
	}
	t.slot.stdout.begin(t.dir.Live(t.lease.ID, t.number, folder.Stdout))
	t.slot.stderr.begin(t.dir.Live(t.lease.ID, t.number, folder.Stderr))
	if t.lease.Step.Checkpoint {
		if err := t.resume(); err != nil {
			return nil, err
		}
	}
	return t.command(gpus)
}

// execute runs the command, and again after each checkpoint, until all its processes are gone.
func (t *task) execute(c *command) error {
	tree, err := t.launch(c)
	if err != nil {
		return err
	}
	t.mu.Lock()
	t.started = t.result.Started
	if limit := t.lease.Limit; limit > 0 {
		t.limit.start(limit, func() {
			t.stop(work.TimedOut, fmt.Sprintf("it reached its time limit of %v", limit.Round(time.Millisecond)))
		})
	}
	t.mu.Unlock()
	shown := make(chan struct{})
	show := time.AfterFunc(showAfter, func() {
		defer close(shown)
		t.slot.stdout.show()
		t.slot.stderr.show()
		t.outbox.send(work.Event{Running: &work.Running{Lease: t.lease.ID, Task: t.number, Started: t.started}}, false)
	})
	for t.await(tree) {
		if tree, err = t.launch(c); errors.Is(err, errStopped) {
			t.overrule(t.stopped.outcome, t.stopped.note)
			break
		} else if err != nil {
			t.blame(err)
			break
		}
	}
	t.mu.Lock()
	t.limit.cancel()
	t.mu.Unlock()
	if !show.Stop() {
		<-shown
	}
	return nil
}

// await sees one run of the command to its end, and reports whether it is to start again.
func (t *task) await(tree *proc.Tree) (again bool) {
	t.mu.Lock()
	if t.tree = tree; t.stopped != nil {
		tree.End()
	} else if t.resumed != nil {
		t.limit.hold()
		t.reaper.Freeze(tree)
	}
	t.mu.Unlock()
	began, unwatch := time.Now(), t.watch(tree)
	status := tree.Wait()
	ended := time.Now()
	t.mu.Lock()
	stopped := t.stopped
	t.tree = nil
	t.mu.Unlock()
	unwatch()
	t.slot.spent = tree.Clear() || t.slot.spent

	t.result.Took, t.result.Exit = ended.Sub(t.started), status.ExitStatus()
	if status.Signaled() {
		t.result.Exit = signalled(status.Signal())
	}
	if status.Signaled() && status.Signal() == syscall.SIGKILL {
		t.result.Note = "it was killed, perhaps for using too much memory"
	}
	if stopped != nil {
		t.overrule(stopped.outcome, stopped.note)
	} else if t.lease.Step.Checkpoint {
		t.filing.take(func() { again = t.saved(began, ended) })
	}
	if !again && t.result.Outcome == work.Exited {
		t.doubtUntil = ended.Add(doubt(&t.result, &t.setup, t.site.oneHost && !t.lease.Step.Batch.Srun))
	}
	return again
}

func (t *task) alone() span.Set { return span.Of(t.number) }

func (t *task) event() work.Event {
	if t.unstarted {
		return work.Event{Returned: &work.Returned{Lease: t.lease.ID, Tasks: t.alone()}}
	}
	return work.Event{Finished: &work.Finished{Lease: t.lease.ID, Result: t.result}}
}
