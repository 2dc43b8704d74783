//go:build linux

package agent

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// brood leaves four processes that ignore SIGTERM: a child, a grandchild in a session of its own, a daemon that has
// forked twice and emptied its environment, and the shell itself.
const brood = `trap '' TERM
	sleep 300 & echo $! >> $T/pids
	sh -c 'setsid sleep 300 & echo $! >> $T/pids; wait' &
	(setsid env -i sleep 300 & echo $! >> $T/pids)
	echo $$ >> $T/pids
	wait`

func TestQuitWaitsForTasks(t *testing.T) {
	n := begin(t, cores(1))
	id := n.lease(times(2, sh(gate+"; echo $SOUK_TASK")))
	n.tell(work.Order{Quit: true})
	n.awaitRunning(id, 0)
	n.open()
	equal(t, n.awaitExit(), &work.Bye{})
	equal(t, n.output(id, 1), "1")
	equal(t, n.cmd.ProcessState.ExitCode(), 0)
	host, _ := os.Hostname()
	equal(t, n.hello.Host, host)
	for _, name := range []string{"slots", "live"} {
		left, err := os.ReadDir(n.dir.Path(name))
		n.must(err)
		equal(t, len(left), 0)
	}
}

func TestLeavesOnlyWhenIdle(t *testing.T) {
	t.Parallel()
	setup := cores(1)
	setup.Idle, setup.Local = 500*time.Millisecond, false
	n := prepare(t, setup)
	id := n.lease(sh("sleep 0.8; echo done"))
	equal(t, n.start().awaitExit(), &work.Bye{})
	equal(t, n.output(id, 0), "done")
	if n.dir.Pulse() < time.Second {
		t.Errorf("the last pulse was at the age of %v", n.dir.Pulse())
	}
}

func TestRepeatedLeasesKeepAnIdleAgent(t *testing.T) {
	setup := cores(1)
	setup.Idle = time.Second
	n := begin(t, setup)
	n.await("twice the idle time", func() bool {
		n.tell(work.Order{Lease: &work.Lease{}})
		return n.dir.Pulse() > 2*setup.Idle || n.bye != nil
	})
	equal(t, n.bye, nil)
}

func TestRerunLaunchesNothing(t *testing.T) {
	n := begin(t, cores(1))
	n.run(sh("echo ran >> $T/runs"))
	n.must(n.cmd.Process.Kill())
	n.awaitExit()
	frames := n.frames
	n.start().awaitExit()
	equal(t, n.cmd.ProcessState.ExitCode(), 0)
	equal(t, n.read("runs"), "ran\n")
	equal(t, n.frames, frames)
}

func TestStoppedBeforeItStarts(t *testing.T) {
	t.Parallel()
	n := prepare(t, cores(1))
	n.lease(sh("echo ran > $T/runs"))
	n.must(n.dir.Stop())
	equal(t, n.start().awaitExit(), &work.Bye{})
	equal(t, n.read("runs"), "")
}

func TestFolderThatIsNotThere(t *testing.T) {
	t.Parallel()
	n := prepare(t, cores(1))
	n.must(folder.Remove(string(n.dir)))
	n.start().awaitExit()
	equal(t, n.cmd.ProcessState.ExitCode(), 1)
	equal(t, strings.Contains(n.read("lrm.log"), "work_dir must be shared"), true)
}

func TestEndOfAllocation(t *testing.T) {
	for name, end := range map[string]func(*node) error{
		"stop file": func(n *node) error { return n.dir.Stop() },
		"SIGTERM":   func(n *node) error { return n.cmd.Process.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			n := begin(t, cores(1))
			id := n.lease(times(5, sh("trap 'exit 0' TERM; echo so far | tee part; echo $$ >> $T/pids; sleep 300 & wait")))
			n.pids(1)
			n.must(end(n))
			equal(t, n.awaitExit(), &work.Bye{})
			r := n.result(id, 0)
			n.wantEnd(r, work.Lost, 143, "its allocation")
			equal(t, string(r.Stdout.Data), "so far\n")
			equal(t, n.made(id, 0), map[string]string{"part": "so far\n"})
			equal(t, n.returned[id], span.Range(1, 5))
		})
	}
}

func TestSIGTERMReachesTheTaskFirst(t *testing.T) {
	setup := cores(1)
	setup.Shape.Own = true
	for name, c := range map[string]struct {
		setup  folder.Setup
		script string
		exit   int
	}{
		"it dies":        {cores(1), "echo $$ >> $T/pids; exec sleep 300", 143},
		"its srun fails": {setup, "trap 'exit 1' TERM; echo $$ >> $T/pids; " + gate, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n := begin(t, c.setup)
			id := n.lease(sh(c.script))
			pids := n.pids(1)
			n.must(syscall.Kill(pids[0], syscall.SIGTERM))
			n.await("the task to die", func() bool { return alive(pids) == nil })
			n.must(n.cmd.Process.Signal(syscall.SIGTERM))
			n.wantEnd(n.result(id, 0), work.Lost, c.exit, "batch system")
		})
	}
}

func TestWarningsReachAnOwnTask(t *testing.T) {
	setup := cores(1)
	setup.Shape.Own, setup.Shape.Sbatch = true, []string{"--signal=B:TERM@120"}
	n := begin(t, setup)
	id := n.lease(sh("trap 'echo $$ >> $T/pids' USR1; trap 'echo saved; exit 0' TERM; echo $$ >> $T/pids; " + gate))
	n.awaitRunning(id, 0)
	n.pids(1)
	n.must(n.cmd.Process.Signal(syscall.SIGUSR1))
	n.pids(2)
	n.must(n.cmd.Process.Signal(syscall.SIGTERM))
	equal(t, n.output(id, 0), "saved")
}

func TestNoSurvivors(t *testing.T) {
	t.Run("cancel", func(t *testing.T) {
		n := begin(t, cores(2))
		neighbour := n.lease(sh(`(setsid sleep 300 & echo $! > daemon); ` + gate + `; kill $(cat daemon) && echo spared`))
		id := n.lease(sh(brood))
		pids := n.pids(4)
		n.tell(work.Order{Cancel: &work.Cancel{Lease: id, Tasks: span.Of(0)}})
		n.wantEnd(n.result(id, 0), work.Cancelled, 137, "")
		equal(t, alive(pids), nil)
		n.open()
		equal(t, n.output(neighbour, 0), "spared")
	})
	t.Run("time limit", func(t *testing.T) {
		n := begin(t, cores(1))
		step := sh(brood)
		step.Time = 1
		r := n.run(step)
		n.wantEnd(r, work.TimedOut, 137, "time limit of 1s")
		equal(t, alive(n.pids(4)), nil)
		equal(t, r.Took >= time.Second+proc.Grace, true)
	})
	t.Run("the command ends", func(t *testing.T) {
		n := begin(t, cores(1))
		id := n.lease(times(2, sh(`(setsid sleep 300 & echo $! >> $T/pids); pwd`)))
		first := n.output(id, 0)
		equal(t, alive(n.pids(1)[:1]), nil)
		equal(t, n.output(id, 1) == first, false)
	})
	t.Run("the folder is deleted", func(t *testing.T) {
		n := begin(t, cores(1))
		n.lease(times(2, sh(brood)))
		pids := n.pids(4)
		n.must(folder.Remove(string(n.dir)))
		n.awaitExit()
		equal(t, alive(pids), nil)
		equal(t, len(n.pids(4)), 4)
		_, err := os.Stat(string(n.dir))
		equal(t, os.IsNotExist(err), true)
	})
	t.Run("the agent's process group is killed", func(t *testing.T) {
		n := begin(t, cores(2))
		n.lease(times(2, sh(brood)))
		pids := n.pids(8)
		n.must(syscall.Kill(-n.cmd.Process.Pid, syscall.SIGKILL))
		n.await("the tasks to die", func() bool { return alive(pids) == nil })
		equal(t, n.awaitExit(), nil)
	})
}

func TestPilotStartsOnlyWhatFits(t *testing.T) {
	setup := cores(1)
	setup.Shape.Time = 10 * time.Minute
	n := begin(t, setup)
	step := times(3, sh("true"))
	step.Time = job.InSeconds(setup.Shape.Time + work.Slack)
	long := n.lease(step)
	step.Time = job.InSeconds(setup.Shape.Time)
	n.output(n.lease(step), 2)
	equal(t, n.returned[long], span.Range(0, 3))
}

func TestPilotRunsOutOfTime(t *testing.T) {
	setup := cores(3)
	setup.Shape.Time = 3 * time.Second
	n := begin(t, setup)
	step := sh("sleep 300")
	step.Time = 3
	whole := n.lease(step)
	step.Time = 25
	short := n.lease(step)
	unlimited := n.lease(times(2, sh("sleep 300")))
	equal(t, n.awaitExit(), &work.Bye{})
	n.wantEnd(n.result(whole, 0), work.TimedOut, 143, "end of its allocation")
	n.wantEnd(n.result(short, 0), work.Lost, 143, "ran out of time")
	n.wantEnd(n.result(unlimited, 0), work.Lost, 143, "ran out of time")
	equal(t, n.returned[unlimited], span.Of(1))
}

func TestFaults(t *testing.T) {
	wantFault := func(n *node, words string) {
		n.Helper()
		if bye := n.awaitExit(); bye == nil || !strings.Contains(bye.Fault, words) {
			n.Errorf("got %+v, want a fault with %q", bye, words)
		}
		equal(n, n.cmd.ProcessState.ExitCode(), 1)
	}
	t.Run("set-up line", func(t *testing.T) {
		setup := cores(1)
		setup.Env, setup.Lines = nil, []string{"true", "echo no such module >&2; false"}
		wantFault(begin(t, setup), "failed with exit status 1: no such module")
	})
	t.Run("too few GPUs", func(t *testing.T) {
		setup := cores(1)
		setup.Shape.Size.GPUs = 2
		wantFault(begin(t, setup, "CUDA_VISIBLE_DEVICES=3"), "asked for 2 GPUs")
	})
	t.Run("a task that can never fit", func(t *testing.T) {
		n := begin(t, cores(1))
		n.lease(job.Step{Command: []string{"true"}, Need: job.Resources{CPUs: 2}})
		wantFault(n, "needs {CPUs:2")
	})
	t.Run("a damaged order", func(t *testing.T) {
		n := begin(t, cores(1))
		n.must(n.orders.Append([]byte{0xc1}))
		wantFault(n, "cannot read an order")
	})
	t.Run("inputs are missing", func(t *testing.T) {
		n := begin(t, cores(1))
		step := times(100, sh("true"))
		step.Inputs = []job.Input{{Path: "in", Mode: 0o644, Content: n.send([]byte("x"))}}
		n.must(os.Remove(n.dir.Input(step.Inputs[0].Content.Sum)))
		id := n.lease(step)
		wantFault(n, `cannot put "in"`)
		n.wantEnd(n.result(id, 0), work.Lost, 1, `cannot put "in"`)
		equal(t, n.returned[id], span.Range(maxSetbacks, 100))
	})
}

func TestSIGTERMDuringLogin(t *testing.T) {
	setup := cores(1)
	setup.Env, setup.Lines = nil, []string{`setsid sleep 300 & echo $! >> ~/pids; sleep 300`}
	n := begin(t, setup)
	pids := n.pids(1)
	n.must(n.cmd.Process.Signal(syscall.SIGTERM))
	equal(t, n.awaitExit(), &work.Bye{})
	equal(t, alive(pids), nil)
}
