//go:build linux

package agent

import (
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s") }

// BenchmarkTasks runs tasks in two slots, from the order to the last result. "bare" is the same with no agent.
func BenchmarkTasks(b *testing.B) {
	b.Run("bare", func(b *testing.B) {
		var slots sync.WaitGroup
		for slot := range 2 {
			slots.Go(func() {
				for i := slot; i < b.N; i += 2 {
					if err := exec.Command("/bin/true").Run(); err != nil {
						b.Error(err)
					}
				}
			})
		}
		slots.Wait()
		reportRate(b)
	})
	in := []job.Input{{Path: "in", Mode: 0o644, Content: blob.Inline([]byte("text"))}}
	for _, c := range []struct {
		name string
		step job.Step
	}{
		{"true", job.Step{Command: []string{"/bin/true"}}},
		{"echo", job.Step{Command: []string{"/bin/echo", "hello"}}},
		{"files", job.Step{Command: []string{"tee", "out"}, Inputs: in}},
	} {
		b.Run(c.name, func(b *testing.B) {
			setup := cores(2)
			setup.Pulse = time.Second
			n := prepare(b, setup).start()
			n.await("Hello", func() bool { return n.hello != nil })
			b.ResetTimer()
			id := n.lease(times(b.N, c.step))
			n.await("the results", func() bool { return len(n.results) == b.N })
			b.StopTimer()
			n.output(id, b.N-1)
			reportRate(b)
		})
	}
}

// BenchmarkKeys runs one-task leases with different keys in two slots: all at once, or each after the last one's result.
func BenchmarkKeys(b *testing.B) {
	bare := job.Step{Command: []string{"/bin/true"}}
	fed := job.Step{Command: []string{"tee", "out"}, Feeds: true}
	own, shared := fed, fed
	own.Each, shared.Inputs = []job.TaskInput{{Input: file("up/in", "text")}}, []job.Input{file("up/in", "text")}
	for _, c := range []struct {
		name  string
		step  job.Step
		chain bool
	}{
		{"bare", bare, false}, {"script", script("#!/bin/true\n"), false}, {"each", own, false}, {"inputs", shared, false},
		{"chain", shared, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			setup := cores(2)
			setup.Pulse = time.Second
			n := prepare(b, setup).start()
			n.await("Hello", func() bool { return n.hello != nil })
			b.ResetTimer()
			for range b.N {
				if id := n.lease(c.step); c.chain {
					n.output(id, 0)
				}
			}
			n.await("the results", func() bool { return len(n.results) == b.N })
			b.StopTimer()
			n.output(n.leases, 0)
			reportRate(b)
		})
	}
}

// BenchmarkStart times an agent from its start to its Hello.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		n := prepare(b, cores(2))
		b.StartTimer()
		n.start().await("Hello", func() bool { return n.hello != nil })
		b.StopTimer()
		n.tell(work.Order{Quit: true})
		n.awaitExit()
		b.StartTimer()
	}
}
