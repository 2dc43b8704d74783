//go:build linux

package agent

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

func leaseOf(id work.LeaseID, tasks int, need job.Resources) work.Lease {
	step := times(tasks, sh("true"))
	step.Need = need
	return work.Lease{ID: id, Step: step, Tasks: span.Range(0, tasks)}
}

func TestBacklogNeverOverbooksOrStalls(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := job.Resources{CPUs: 8, MemMB: 100, GPUs: 3}
		b := newBacklog(size)
		var running []grant
		open := map[work.LeaseID]span.Set{}
		t.Repeat(map[string]func(*rapid.T){
			"lease": func(t *rapid.T) {
				l := leaseOf(b.last+1, rapid.IntRange(1, 6).Draw(t, "tasks"), job.Resources{
					CPUs: rapid.IntRange(1, 8).Draw(t, "cpus"), MemMB: rapid.IntRange(0, 100).Draw(t, "mem"), GPUs: rapid.IntRange(0, 3).Draw(t, "gpus"),
				})
				if err := b.add(l); err != nil {
					t.Fatal(err)
				}
				open[l.ID] = l.Tasks
			},
			"end": func(t *rapid.T) {
				if len(running) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(running)-1).Draw(t, "task")
				b.done(running[i])
				running = slices.Delete(running, i, i+1)
			},
			"withdraw": func(t *rapid.T) {
				id, tasks := work.LeaseID(rapid.IntRange(0, int(b.last)).Draw(t, "lease")), span.Range(rapid.IntRange(0, 5).Draw(t, "from"), 6)
				if got := b.withdraw(id, tasks); !slices.Equal(got, open[id].Intersect(tasks)) {
					t.Fatalf("got %v back of %v", got, open[id])
				}
				open[id] = open[id].Minus(tasks)
			},
			"": func(t *rapid.T) {
				for g, ok := b.next(); ok; g, ok = b.next() {
					if !slices.Equal(open[g.lease.ID].First(1), span.Of(g.number)) {
						t.Fatalf("task %d is not the lowest of %v", g.number, open[g.lease.ID])
					}
					running, open[g.lease.ID] = append(running, g), open[g.lease.ID].Minus(span.Of(g.number))
				}
				free, gpus := size, span.Range(0, size.GPUs)
				for _, g := range running {
					free, gpus = free.Plus(g.lease.Step.Need, -1), gpus.Minus(g.gpus)
				}
				if min(free.CPUs, free.MemMB, free.GPUs) < 0 || gpus.Len() != free.GPUs || len(running) == 0 && len(b.leases) > 0 {
					t.Fatalf("%+v and GPUs %v are free, with %d tasks of %d leases running", free, gpus, len(running), len(b.leases))
				}
			},
		})
	})
}

func TestSmallTasksDoNotStarveAWideOne(t *testing.T) {
	b := newBacklog(job.Resources{CPUs: 2})
	for _, l := range []work.Lease{leaseOf(1, 1, job.Resources{CPUs: 1}), leaseOf(2, 1, job.Resources{CPUs: 2}), leaseOf(3, 9, job.Resources{CPUs: 1})} {
		equal(t, b.add(l), nil)
	}
	first, _ := b.next()
	_, passed := b.next()
	equal(t, passed, false)
	b.done(first)
	wide, _ := b.next()
	equal(t, wide.lease.ID, 2)
}

func TestMadeUpIDsAreNoSlurmJobs(t *testing.T) {
	const highestReal = 1<<26 - 1
	rapid.Check(t, func(t *rapid.T) {
		origin, number := rapid.Uint32().Draw(t, "origin"), rapid.Uint64().Draw(t, "number")
		for _, id := range []uint64{jobID(origin, number), arrayTaskID(origin, number, rapid.IntRange(0, job.MaxTasks).Draw(t, "task"))} {
			if id <= highestReal || id >= 1<<31 {
				t.Fatalf("the id is %d", id)
			}
		}
	})
	var firsts []uint64
	for number := range uint64(1000) {
		firsts = append(firsts, arrayTaskID(7, number, 0))
	}
	slices.Sort(firsts)
	for i := range firsts[1:] {
		if gap := firsts[i+1] - firsts[i]; gap < 300_000 {
			t.Fatalf("two arrays start only %d apart", gap)
		}
	}
}

var someNames = names{job: "128", array: "120", index: "8", jobName: "fit", user: "ada", host: "n1"}

func TestPatterns(t *testing.T) {
	for pattern, want := range map[string]string{
		"%x-%j.out": "fit-128.out", "%A_%a": "120_8", "%J.%s.%n.%t": "128.batch.0.0", "%u@%N": "ada@n1",
		"%5j-%2t-%9x": "00128-00-fit", "%99a": "0000000008", "100%%j": "100%j", "%q%": "%q%", `\%j`: "%j",
	} {
		equal(t, someNames.expand(pattern), want)
	}
}

// A job's name cannot lead an output file into another folder.
func FuzzPatterns(f *testing.F) {
	f.Add("%x/%2j", "../..")
	f.Add("%x%x/out", ".")
	f.Fuzz(func(t *testing.T, pattern, jobName string) {
		n := someNames
		n.jobName = jobName
		got := n.expand(pattern)
		if strings.Count(got, "/") != strings.Count(pattern, "/") || !strings.Contains(pattern, ".") && slices.Contains(strings.Split(got, "/"), "..") {
			t.Errorf("%q gave %q", pattern, got)
		}
	})
}

func TestGrantedGPUs(t *testing.T) {
	for variable, want := range map[string][]string{
		"OTHER=1": {"0", "1"}, "CUDA_VISIBLE_DEVICES=2,MIG-x": {"2", "MIG-x"}, "ROCR_VISIBLE_DEVICES=4,6": {"4", "6"},
		"CUDA_VISIBLE_DEVICES=": nil, "CUDA_VISIBLE_DEVICES=NoDevFiles": nil,
	} {
		got, err := grantedGPUs([]string{variable}, 2)
		equal(t, got, want)
		equal(t, err != nil, want == nil)
	}
}
