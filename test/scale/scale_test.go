// Package scale measures the product at the sizes of a demanding site. It has only benchmarks; docs/benchmarks.md has
// their figures.
package scale

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/node/client"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// crowd does something so many times, from 64 goroutines.
func crowd(b *testing.B, times int, do func(i int) error) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range 64 {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= times && !b.Failed(); i = int(next.Add(1)) {
				if err := do(i - 1); err != nil {
					b.Error(err)
				}
			}
		})
	}
	workers.Wait()
}

// runJobs submits one-task jobs through the Go client, and then waits for them all.
func runJobs(b *testing.B, n *grid.Node, count int) {
	c, jobs := client.New(n.Home), make([]*client.Job, count)
	defer c.Close()
	crowd(b, count, func(i int) (err error) {
		jobs[i], err = c.Start(b.Context(), client.Command("/bin/true"))
		return err
	})
	crowd(b, count, func(i int) error {
		_, err := jobs[i].Wait(b.Context())
		return err
	})
}

// BenchmarkSmallJobs times separate jobs, each negotiated and synced, from the first submission to the last result.
func BenchmarkSmallJobs(b *testing.B) {
	for _, jobs := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			var rates []float64
			for b.Loop() {
				buyer, _ := grid.Pair(b, 2)
				took := grid.Timed(func() { runJobs(b, buyer, jobs) })
				rates = append(rates, float64(jobs)/took.Seconds())
			}
			b.ReportMetric(grid.Median(rates), "jobs/s")
		})
	}
}

// BenchmarkShortTasks runs 6,400 tasks of 100 ms on 64 slots, which ideally takes 10 s.
func BenchmarkShortTasks(b *testing.B) {
	buyer, _ := grid.Pair(b, 64)
	var took []time.Duration
	for b.Loop() {
		took = append(took, grid.Timed(func() { buyer.Souk("run", "-a", "1-6400", "--", "sleep", "0.1") }))
	}
	b.ReportMetric(100*(grid.Median(took).Seconds()/10-1), "%-over-ideal")
}

// BenchmarkMillionTasks times commands on an array that has run for half a minute.
func BenchmarkMillionTasks(b *testing.B) {
	for b.Loop() {
		buyer, seller := grid.Pair(b, 2)
		b.ReportMetric(grid.Timed(func() { buyer.Souk("submit", "-a", "1-1000000", "--", "/bin/true") }).Seconds(), "submit-s")
		time.Sleep(30 * time.Second)
		b.ReportMetric(grid.Timed(func() { buyer.Souk("status", "last") }).Seconds(), "status-s")
		b.ReportMetric(grid.Timed(func() { buyer.Souk("cancel", "last") }).Seconds(), "cancel-s")
		b.ReportMetric(float64(buyer.Status("last").Counts.Done), "tasks-done")
		b.ReportMetric(float64(buyer.MemoryMB("VmHWM")), "buyer-MB")
		b.ReportMetric(float64(seller.MemoryMB("VmHWM")), "seller-MB")
	}
}

// BenchmarkFullStore compares commands on a store of 100,000 finished jobs with those on one of 100.
func BenchmarkFullStore(b *testing.B) {
	commands := [][]string{{"jobs"}, {"status", "last"}, {"run", "--", "true"}, {"logs", "1"}, {"ledger"}, {"advice"}, {"peers"}}
	for b.Loop() {
		buyer, seller := grid.Pair(b, 2)
		measure := func() (took []time.Duration) {
			for _, command := range commands {
				var times []time.Duration
				for range 15 {
					times = append(times, grid.Timed(func() { buyer.Souk(command...) }))
				}
				took = append(took, grid.Median(times))
			}
			return took
		}
		runJobs(b, buyer, 100)
		few := measure()
		for range 100 {
			runJobs(b, buyer, 1000)
		}
		time.Sleep(5 * time.Second)
		for i, took := range measure() {
			b.ReportMetric(took.Seconds()/few[i].Seconds(), "x-"+commands[i][0])
		}
		buyer.Souk("down")
		b.ReportMetric(grid.Timed(func() { buyer.Up() }).Seconds(), "restart-s")
		b.ReportMetric(diskMB(b, buyer.Home), "buyer-disk-MB")
		b.ReportMetric(diskMB(b, seller.Home), "seller-disk-MB")
	}
}

func diskMB(b *testing.B, dir string) (mb float64) {
	if err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			mb += float64(info.Sys().(*syscall.Stat_t).Blocks) * 512 / (1 << 20)
		}
		return nil
	}); err != nil {
		b.Fatal(err)
	}
	return mb
}

func most[T int | float64](nodes []*grid.Node, of func(*grid.Node) T) T {
	values := make([]T, len(nodes))
	for i, n := range nodes {
		values[i] = of(n)
	}
	return slices.Max(values)
}
