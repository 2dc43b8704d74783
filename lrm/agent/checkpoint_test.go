//go:build linux

package agent

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// saver counts its runs, and saves itself when asked until $T/open exists.
const saver = `n=$(cat "$SOUK_CHECKPOINT_DIR/n" 2>/dev/null); n=$((n+1))
echo run $n; echo $n >> made
trap 'echo $n > "$SOUK_CHECKPOINT_DIR/n"; exit 85' USR1; : > $T/up
until [ -e $T/open ]; do sleep 0.05; done`

func checkpointing(step job.Step) job.Step {
	step.Checkpoint, step.Env = true, []string{"SAVER=" + saver}
	return step
}

func (n *node) vacate(id work.LeaseID) work.Result {
	n.Helper()
	n.tell(work.Order{Cancel: &work.Cancel{Lease: id, Tasks: span.Of(0), Vacate: true}})
	return n.result(id, 0)
}

func (n *node) awaitFile(name string) {
	n.Helper()
	n.await("the file "+name, func() bool { return os.Remove(n.scratch+"/"+name) == nil })
}

// from returns a step that goes on from a checkpoint, which it takes out of the results as a node would.
func (n *node) from(step job.Step, id work.LeaseID, r work.Result) job.Step {
	n.Helper()
	n.wantEnd(r, work.Saved, work.SavedExit, "")
	n.must(os.Rename(n.dir.Result(id, 0, folder.Checkpoint(&r)), n.dir.Input(r.Checkpoint.Sum)))
	step.Saves = &job.Saves{Last: []job.Save{{Archive: r.Checkpoint}}}
	return step
}

func TestAVacatedTaskGoesOnWithItsOutputAndFiles(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]job.Step{
		"by itself":         sh(saver),
		"in a wrapper":      sh(`sh -c "$SAVER" && true`),
		"in a pipe":         sh(`sh -c "$SAVER" | cat`),
		"with an exit trap": {Command: []string{"bash", "-c", `trap true EXIT; sh -c "$SAVER" && true`}},
	} {
		t.Run(name, func(t *testing.T) {
			n, step := begin(t, cores(1)), checkpointing(command)
			for range 2 {
				id := n.lease(step)
				n.awaitFile("up")
				step = n.from(step, id, n.vacate(id))
			}
			n.open()
			id := n.lease(step)
			equal(t, n.output(id, 0), "run 1\nrun 2\nrun 3")
			equal(t, n.made(id, 0), map[string]string{"made": "1\n2\n3\n"})
		})
	}
}

func TestACheckpointHoldsChangesToInputsAndLongOutput(t *testing.T) {
	n := begin(t, cores(1))
	step := checkpointing(sh(`if [ -e removed ]; then rm removed; echo new > changed; seq 20000; echo 1 >&2; echo > "$SOUK_CHECKPOINT_DIR/x"; ` +
		`trap 'exit 85' USR1; : > $T/up; while sleep 0.05; do :; done; fi; cat *; echo 2 >&2`))
	step.Stderr = ".errors"
	for _, name := range []string{"changed", "removed", "same"} {
		step.Inputs = append(step.Inputs, job.Input{Path: name, Mode: 0o644, Content: blob.Inline([]byte("old\n"))})
	}
	id := n.lease(step)
	n.awaitFile("up")
	id = n.lease(n.from(step, id, n.vacate(id)))
	if out := n.output(id, 0); !strings.HasSuffix(out, "\n20000\nnew\nold") || strings.Count(out, "\n") != 20001 {
		t.Errorf("the output has %d lines and ends in %q", strings.Count(out, "\n"), out[max(len(out)-30, 0):])
	}
	equal(t, n.made(id, 0), map[string]string{"changed": "new\n", ".errors": "1\n2\n"})
}

func TestTheSignalWaitsForAHandlerAndWakesAFrozenTask(t *testing.T) {
	n := begin(t, cores(1))
	id := n.lease(checkpointing(sh(`: > $T/early; sleep 1; ` + saver)))
	n.awaitFile("early")
	n.awaitRunning(id, 0)
	n.tell(work.Order{Pause: &work.Pause{Lease: id, On: true}})
	n.wantEnd(n.vacate(id), work.Saved, work.SavedExit, "")
}

func TestAVacatedTaskThatCannotSaveItselfIsPreempted(t *testing.T) {
	n := begin(t, cores(1))
	for _, step := range []job.Step{sh(saver), checkpointing(sh(`trap 'exit 85' USR1; echo x; : > $T/up; while sleep 0.05; do :; done`))} {
		id := n.lease(step)
		n.awaitFile("up")
		if r := n.vacate(id); r.Outcome != work.Preempted || r.Stdout.Size+r.Made.Size+r.Checkpoint.Size > 0 {
			t.Errorf("it ended with %+v", r)
		}
	}
}

func TestPeriodicCheckpointsStayInOneAttemptAndWaitForTheNode(t *testing.T) {
	n, step := begin(t, cores(1)), checkpointing(sh(saver))
	step.CheckpointEvery = new(job.Seconds(0.1))
	id := n.lease(step)
	n.await("a checkpoint", func() bool { return len(n.checkpoints) == 1 })
	time.Sleep(500 * time.Millisecond)
	n.from(step, id, n.checkpoints[0])
	n.await("another", func() bool { return len(n.checkpoints) == 2 })
	n.open()
	equal(t, n.output(id, 0), "run 1\nrun 2\nrun 3")
}

func TestATaskSavesItselfBeforeItsTimeIsUp(t *testing.T) {
	t.Parallel()
	t.Run("its limit", func(t *testing.T) {
		n := begin(t, cores(1))
		step := checkpointing(sh(strings.Replace(saver, "n=$((n+1))", "n=1", 1)))
		step.Time = 6
		id := n.lease(step)
		step = n.from(step, id, n.result(id, 0))
		n.wantEnd(n.run(step), work.TimedOut, work.SavedExit, "no progress")
	})
	t.Run("its allocation", func(t *testing.T) {
		setup := cores(1)
		setup.Shape.Time = 10 * time.Second
		n := begin(t, setup)
		n.wantEnd(n.run(checkpointing(sh(saver))), work.Saved, work.SavedExit, "")
	})
}

func TestExit85Unasked(t *testing.T) {
	n := begin(t, cores(1))
	const grow = `echo >> "$SOUK_CHECKPOINT_DIR/n"; `
	n.wantEnd(n.run(sh("exit 85")), work.Exited, 85, "")
	n.wantEnd(n.run(checkpointing(sh("exit 85"))), work.Exited, 85, "left nothing")
	n.wantEnd(n.run(checkpointing(sh(`mkdir -p "$SOUK_CHECKPOINT_DIR/d"; exit 85`))), work.Exited, 85, "nothing new")
	n.wantEnd(n.run(checkpointing(sh(grow+`[ $(wc -l < "$SOUK_CHECKPOINT_DIR/n") = 3 ] || exit 85`))), work.Exited, 0, "")
	// A run that a busy machine makes slow starts the count afresh, and the end comes all the same.
	n.wantEnd(n.run(checkpointing(sh(grow+"exit 85"))), work.Exited, 85, "in a row")
}

func TestADamagedCheckpointFailsTheTask(t *testing.T) {
	n, step := begin(t, cores(1)), checkpointing(sh("true"))
	step.Saves = &job.Saves{Last: []job.Save{{Archive: n.send(make([]byte, 20<<10))}}}
	n.wantEnd(n.run(step), work.Exited, cannotRun, "not a checkpoint")
}
