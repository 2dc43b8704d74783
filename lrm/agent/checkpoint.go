package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// A task with Checkpoint saves itself on SIGUSR1 and exits. Unless it is leaving, its command is then started again in
// the same folder, within the same attempt, and the checkpoint goes to the node meanwhile.

const (
	checkpointVariable = "SOUK_CHECKPOINT_DIR"
	// askAgain is the first wait before a signal that has had no effect is repeated.
	askAgain = 5 * time.Second
	// A task fails if it saves itself unasked maxHasty times in a row, each within hasty of its start.
	maxHasty = 20
	hasty    = time.Second
)

// A departure is why a task's attempt ends with its next checkpoint.
type departure uint8

const (
	staying departure = iota
	timeIsUp
	vacated
)

// saving is the state of a task's checkpoints. It belongs to run, and to watch while the command runs.
type saving struct {
	// cost is how long the last save took.
	cost time.Duration
	// state is what the checkpoint's folder held when the command started, or when it was asked to save itself.
	state map[string]stamp
	// asked is when it was first signalled in this run, and indirectly is set if only its descendants were.
	asked      time.Time
	indirectly bool
	// resumed is the sum of the state from which the attempt began, if it did not begin afresh.
	resumed blob.Sum
	// sent is the file of the last checkpoint, which the node removes once it has stored it.
	sent  string
	hasty int
}

// vacate has a task save itself if it can, and otherwise kills it.
func (t *task) vacate() {
	if !t.lease.Step.Checkpoint || !t.leave(vacated) {
		t.stop(work.Preempted, "it was stopped to make way or to move")
	}
}

// leave makes the next checkpoint the last, and reports whether the task has started.
func (t *task) leave(why departure) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started.IsZero() {
		return false
	}
	if t.leaving = max(t.leaving, why); t.resumed != nil {
		t.wake()
		t.limit.resume()
		if t.tree != nil {
			t.reaper.Thaw(t.tree)
		}
	}
	return true
}

// situation says whether the task is leaving or paused, and how long it may run in all and from now. Zero is for ever.
func (t *task) situation(now time.Time) (leaving departure, paused bool, limit, left time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if paused = t.resumed != nil; t.lease.Limit > 0 && !paused {
		limit, left = t.lease.Limit, t.limit.left-now.Sub(t.limit.since)
	}
	if rest := t.last.Sub(now); !t.last.IsZero() && (limit == 0 || rest < left) {
		limit, left = t.last.Sub(t.started), rest
	}
	return t.leaving, paused, limit, left
}

// watch asks the command to save itself when that is due, until the function that it returns is called.
func (t *task) watch(tree *proc.Tree) (stop func()) {
	if !t.lease.Step.Checkpoint {
		return func() {}
	}
	ended, gone := make(chan struct{}), make(chan struct{})
	w := &watcher{task: t, tree: tree, interval: work.Interval(&t.lease.Step, t.saving.cost), since: time.Now(), pause: tick}
	go func() {
		defer close(gone)
		for ticks := time.Tick(tick); ; {
			select {
			case <-ended:
				return
			case <-ticks:
				w.look(time.Now())
			}
		}
	}()
	return func() {
		close(ended)
		<-gone
	}
}

// A watcher follows one run of a command.
type watcher struct {
	*task
	tree *proc.Tree
	// A periodic checkpoint is due an interval after since. Deaf is set if one found no handler.
	interval time.Duration
	since    time.Time
	deaf     bool
	// next is the earliest time for another signal, and pause the wait after that. Deadline is set once the task is leaving.
	next, deadline time.Time
	pause          time.Duration
}

func (w *watcher) look(now time.Time) {
	leaving, paused, limit, left := w.situation(now)
	switch grace := work.Grace(w.saving.cost); {
	case leaving == staying && limit > 0 && left <= work.Notice(limit, w.saving.cost):
		w.leave(timeIsUp)
	case leaving != staying && w.deadline.IsZero():
		w.next, w.pause, w.deadline = now, tick, now.Add(grace)
	case leaving == vacated && now.After(w.deadline):
		w.stop(work.Preempted, fmt.Sprintf("it did not save itself within %v", grace.Round(time.Second)))
	}
	if due := leaving != staying || w.interval > 0 && now.Sub(w.since) >= w.interval && !paused; !due || now.Before(w.next) {
		return
	}
	most := 5 * time.Second
	w.printing.take(func() {
		switch {
		case leaving == staying && w.saving.waits():
			// Checkpoints would only pile up while the node is away.
		case leaving == staying && w.deaf:
			// A program that is slow to start must have time to work too.
			if w.deaf = !w.tree.Listens(syscall.SIGUSR1); !w.deaf {
				w.since = now
			}
		case w.ask(now, w.tree):
			w.pause, most = max(w.pause, askAgain), 10*time.Minute
		default:
			w.deaf = true
		}
	})
	w.next, w.pause = now.Add(w.pause), min(2*w.pause, most)
}

func (s *saving) waits() bool {
	_, err := os.Lstat(s.sent)
	return err == nil
}

// ask signals the task unless it has begun to save itself, and reports whether it has been reached.
func (t *task) ask(now time.Time, tree *proc.Tree) bool {
	s := &t.saving
	state, _ := stamps(t.slot.checkpoint())
	if !s.asked.IsZero() && !maps.Equal(state, s.state) && now.Sub(s.asked) < work.Grace(s.cost) {
		return true
	}
	some, command := tree.Ask(syscall.SIGUSR1)
	if some && (s.asked.IsZero() || !maps.Equal(state, s.state)) {
		s.asked, s.state, s.indirectly = now, state, !command
	}
	return some
}

// saved deals with the end of a command that was not stopped and began to run at a time. It reports whether the command
// is to start again.
func (t *task) saved(began, ended time.Time) (again bool) {
	s, r := &t.saving, &t.result
	state, _ := survey(t.slot.checkpoint())
	leaving, _, _, _ := t.situation(ended)
	asked, changed := !s.asked.IsZero(), !maps.Equal(state, s.state)
	if s.hasty++; asked || ended.Sub(began) >= hasty {
		s.hasty = 0
	}
	var err error
	switch {
	// A wrapper such as "program | tee log" hides the code, and a half-done task must not pass for a success.
	case r.Exit == 0 && asked && s.indirectly && changed && len(state) > 1 && ended.Sub(s.asked) < work.Grace(s.cost):
		r.Exit = work.SavedExit
	case r.Exit == signalled(syscall.SIGUSR1) && asked:
		if r.Note = "the signal to save itself killed it; it needs a handler for SIGUSR1"; leaving == vacated {
			r.Outcome = work.Preempted
		}
		return false
	case r.Exit != work.SavedExit:
		return false
	case len(state) <= 1 && leaving == vacated:
		t.overrule(work.Preempted, "it saved nothing")
		return false
	case len(state) <= 1:
		err = errors.New("it exited with 85 and left nothing in " + checkpointVariable)
	case !asked && !changed && leaving == staying:
		err = errors.New("it exited with 85 and saved nothing new in " + checkpointVariable)
	case s.hasty >= maxHasty:
		err = fmt.Errorf("it exited with 85 unasked %d times in a row, each within %v of its start", maxHasty, hasty)
	}
	if err != nil {
		t.blame(jobError{work.SavedExit, err})
		return false
	}
	if leaving == timeIsUp && s.resumed != "" && s.resumed == t.slot.stateSum(state) {
		t.overrule(work.TimedOut, "it made no progress within its time limit")
		return false
	}
	if again, err = t.send(state, ended); err != nil {
		t.blame(fmt.Errorf("cannot keep its checkpoint: %w", err))
	}
	s.state, s.asked = state, time.Time{}
	return again
}

// send packs a checkpoint. That is the task's result if it is leaving, and otherwise goes out by itself.
func (t *task) send(state map[string]stamp, ended time.Time) (again bool, err error) {
	s := &t.saving
	if leaving, _, _, _ := t.situation(ended); leaving == staying && s.waits() {
		return true, nil
	}
	r := t.result
	r.Outcome = work.Saved
	path := t.dir.Result(t.lease.ID, t.number, folder.Checkpoint(&r))
	if r.Checkpoint, err = t.archive(state, path); err != nil {
		return false, err
	}
	if s.cost, s.sent = time.Since(ended), path; !s.asked.IsZero() {
		s.cost = time.Since(s.asked)
	}
	r.SaveCost = s.cost
	t.mu.Lock()
	again = t.leaving == staying && t.stopped == nil
	t.mu.Unlock()
	if again {
		t.outbox.send(work.Event{Finished: &work.Finished{Lease: t.lease.ID, Result: r, GoesOn: true}}, false)
	} else {
		t.result = r
	}
	return again, nil
}
