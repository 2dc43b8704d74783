package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/souk/souk/test/grid"
)

// BenchmarkTaskRate times `souk run` from its start to its exit, each round on fresh nodes and followed by Parsl on the
// same work. It reports medians. Parsl needs root and micromamba; see peers/task-rate.
func BenchmarkTaskRate(b *testing.B) {
	const tasks = 5000
	var ours, theirs []float64
	for b.Loop() {
		buyer, seller := grid.Pair(b, 2)
		ours = append(ours, tasks/grid.Timed(func() { buyer.Souk("run", "-a", fmt.Sprint("1-", tasks), "--", "/bin/true") }).Seconds())
		if done := buyer.Status("last").Sites["seller"]; done != tasks {
			b.Fatalf("the seller did %d tasks", done)
		}
		buyer.Souk("down")
		seller.Souk("down")

		var peer struct {
			Rate float64 `json:"tasks_per_s"`
		}
		cmd := exec.Command("peers/task-rate", "parsl", fmt.Sprint(tasks), "2")
		cmd.Stderr = os.Stderr
		if out, err := cmd.Output(); err != nil || json.Unmarshal(out, &peer) != nil {
			b.Fatalf("Parsl did not run: %v: %s", err, out)
		}
		theirs = append(theirs, peer.Rate)
	}
	b.ReportMetric(grid.Median(ours), "souk-tasks/s")
	b.ReportMetric(grid.Median(theirs), "parsl-tasks/s")
	b.ReportMetric(grid.Median(ours)/grid.Median(theirs), "x-parsl")
}

// BenchmarkOneTask times `souk run -- /bin/true` across two nodes: the first, which starts an agent, and later ones.
func BenchmarkOneTask(b *testing.B) {
	buyer, _ := grid.Pair(b, 2)
	time.Sleep(time.Second) // A node that has just started is still reading its login files.
	run := func() { buyer.Souk("run", "--", "/bin/true") }
	first := grid.Timed(run)
	var later []time.Duration
	for b.Loop() {
		later = append(later, grid.Timed(run))
	}
	b.ReportMetric(first.Seconds()*1000, "first-ms")
	b.ReportMetric(grid.Median(later).Seconds()*1000, "median-ms")
}

// BenchmarkIdleNode reports the resident memory of a seller with one peer, after ten idle seconds.
func BenchmarkIdleNode(b *testing.B) {
	_, seller := grid.Pair(b, 2)
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	b.ReportMetric(float64(seller.MemoryMB("VmRSS")), "MB")
}
