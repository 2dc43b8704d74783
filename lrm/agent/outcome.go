package agent

import (
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation/work"
)

func signalled(sig syscall.Signal) int { return 128 + int(sig) }

// doubt is how long a result waits. A batch system ends a job by signalling its processes one by one, srun's first,
// so a task can die of that, or catch it and exit with any code, before the agent has its own signal. The wait is
// longer where that is likely, or where it costs little beside the task's own time.
func doubt(r *work.Result, setup *folder.Setup, oneStep bool) time.Duration {
	const least, most = 100 * time.Millisecond, time.Second
	switch {
	case oneStep && r.Exit == 0:
		// The agent is signalled in the same sweep as the task, and the whole allocation stands idle meanwhile.
		return min(least+r.Took/500, most)
	case r.Exit == signalled(syscall.SIGTERM), r.Exit == signalled(syscall.SIGKILL), setup.Shape.Own:
		return most
	case setup.Local, r.Exit == 0 && r.Took < showAfter:
		return 0
	}
	return min(least+r.Took/50, most)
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

func clip(note string) string { return strings.ToValidUTF8(note[:min(len(note), work.MaxNote)], "") }
