//go:build linux

package agent

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

func TestLowestFirstAndRepeatsAreHarmless(t *testing.T) {
	n := begin(t, cores(1))
	l := n.order(times(10, sh("echo $SOUK_TASK >> $T/order")))
	l.Tasks = span.Of(7, 2, 3, 9)
	n.tell(work.Order{Lease: l}, work.Order{Lease: l}, work.Order{})
	n.result(l.ID, 9)
	n.tell(work.Order{Lease: l}, work.Order{Cancel: &work.Cancel{Lease: l.ID, Tasks: l.Tasks}}, work.Order{Quit: true})
	equal(t, n.awaitExit(), &work.Bye{})
	equal(t, n.read("order"), "2\n3\n7\n9\n")
}

func TestRelease(t *testing.T) {
	n := begin(t, cores(2))
	id := n.lease(times(1_000_000, sh(gate)))
	n.awaitRunning(id, 0)
	n.awaitRunning(id, 1)
	n.tell(work.Order{Release: id}, work.Order{Release: id}, work.Order{Release: 99})
	n.await("every answer", func() bool { return n.answers[id] == 2 && n.answers[99] == 1 })
	equal(t, n.returned[id], span.Range(2, 1_000_000))
	n.open()
	n.output(id, 0)
	n.output(id, 1)
}

func TestCancel(t *testing.T) {
	n := begin(t, cores(1))
	id := n.lease(times(4, sh(`[ $SOUK_TASK != 0 ] || exec sleep 300`)))
	n.awaitRunning(id, 0)
	n.tell(work.Order{Cancel: &work.Cancel{Lease: id, Tasks: span.Of(0, 2)}})
	n.wantEnd(n.result(id, 0), work.Cancelled, 143, "")
	n.output(id, 1)
	n.output(id, 3)
	equal(t, n.returned[id], span.Of(2))
}

func TestCancelOfAnEarlierAttemptIsIgnored(t *testing.T) {
	n := begin(t, cores(1))
	first := n.lease(sh("exit 1"))
	n.result(first, 0)
	second := n.order(sh(gate + "; echo $SOUK_ATTEMPT"))
	second.Attempt = 2
	n.tell(work.Order{Lease: second})
	n.awaitRunning(second.ID, 0)
	n.tell(work.Order{Cancel: &work.Cancel{Lease: first, Tasks: span.Of(0)}}, work.Order{Release: first})
	n.await("the answer", func() bool { return n.answers[first] == 1 })
	n.open()
	equal(t, n.output(second.ID, 0), "2")
}

// Every task is accounted for once, which the harness checks, whatever stage a Cancel finds it in.
func TestCancelsRaceWithShortTasks(t *testing.T) {
	n := begin(t, cores(4))
	const leases, tasks = 40, 30
	for range leases {
		id := n.lease(times(tasks, sh("true")))
		n.result(id, 0)
		n.tell(work.Order{Cancel: &work.Cancel{Lease: id, Tasks: everyTask}})
	}
	n.tell(work.Order{Quit: true})
	n.awaitExit()
	accounted := len(n.results)
	for _, returned := range n.returned {
		accounted += returned.Len()
	}
	equal(t, accounted, leases*tasks)
}

func TestResourcesAreSharedAcrossLeases(t *testing.T) {
	setup := cores(4)
	setup.Shape.Size.MemMB, setup.Shape.Size.GPUs = 1000, 3
	n := begin(t, setup, "CUDA_VISIBLE_DEVICES=GPU-a,5,GPU-c")
	lease := func(tasks int, need job.Resources) work.LeaseID {
		step := times(tasks, sh(gate+`; echo "[${CUDA_VISIBLE_DEVICES-unset}]"`))
		step.Need = need
		return n.lease(step)
	}
	pairs, heavy := lease(2, job.Resources{GPUs: 2}), lease(2, job.Resources{GPUs: 1, MemMB: 600})
	light, plain := lease(2, job.Resources{MemMB: 300}), lease(2, job.Resources{})
	ids := []work.LeaseID{pairs, heavy, light, plain}
	for _, id := range ids {
		n.awaitRunning(id, 0)
	}
	for _, id := range ids {
		n.tell(work.Order{Release: id})
		n.await("the answer", func() bool { return n.answers[id] == 1 })
		equal(t, n.returned[id], span.Of(1))
	}
	n.open()
	equal(t, []string{n.output(pairs, 0), n.output(heavy, 0), n.output(plain, 0)}, []string{"[GPU-a,5]", "[GPU-c]", "[]"})
}

func TestShortTasksShareFramesAndAFolder(t *testing.T) {
	n := begin(t, cores(2))
	const tasks = 400
	id := n.lease(times(tasks, sh("echo $SOUK_TASK $PWD")))
	var folders []string
	for task := range tasks {
		index, dir, _ := strings.Cut(n.output(id, task), " ")
		equal(t, index, fmt.Sprint(task))
		folders = append(folders, dir)
	}
	equal(t, len(slices.Compact(slices.Sorted(slices.Values(folders)))), 2)
	other := n.order(sh("pwd"))
	other.Job = "paris-43"
	n.tell(work.Order{Lease: other})
	equal(t, slices.Contains(folders, n.output(other.ID, 0)), false)
	if n.frames >= tasks {
		t.Errorf("%d tasks took %d frames", tasks, n.frames)
	}
	for a := range n.running {
		equal(t, n.results[a].Took >= showAfter/2, true)
	}
}

func TestThreadsStayBounded(t *testing.T) {
	const slots = 256
	// The limit also counts whatever else the account is running.
	const limited = `ulimit -u $((1024 + $(ls -d /proc/[0-9]*/task/* 2>/dev/null | wc -l))) 2>/dev/null; exec "$@"`
	n := begin(t, cores(slots), "GOMAXPROCS=256", "bash", "-c", limited, "bash")
	id := n.lease(times(slots, sh("echo started | tee file; exec sleep 300")))
	n.await("all tasks to run", func() bool { return len(n.running) == slots })
	n.tell(work.Order{Cancel: &work.Cancel{Lease: id, Tasks: everyTask}})
	for task := range slots {
		n.wantEnd(n.result(id, task), work.Cancelled, 143, "")
	}
	// Go never ends a thread, so this is the peak. With so many cores its runtime starts about 70 before any of our code.
	if threads := n.status("Threads"); threads > 100 {
		t.Errorf("the agent has %d threads", threads)
	}
}
