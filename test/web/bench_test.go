//go:build !race

package web

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/test/grid"
)

// BenchmarkLargeJob runs 100,000 tasks at two sites. It then times a fresh load of the job's page, until the frame that
// has its figures, timeline, tasks and output.
func BenchmarkLargeJob(b *testing.B) {
	page := newTab(b)
	lyon := grid.Up(b, "lyon", "--lrm", "local", "--cpus", "2")
	lyon.Invite("oslo", "--lrm", "local", "--cpus", "2")
	lyon.AwaitPeers(2)
	if out, err := lyon.Command("run", "-a", "1-100000", "--", "true").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	address := lyon.Souk("web")
	bare, _, _ := strings.Cut(address, "#")
	page.open(address)
	page.sees("#link", "live")
	var times []time.Duration
	for b.Loop() {
		page.open("about:blank")
		began := time.Now()
		page.open(bare + "#/jobs/lyon-1")
		page.await(`["#timeline .area", "#tasks td", "#output pre"].every((part) => document.querySelector(part))`)
		eval[int](page, "requestAnimationFrame(() => setTimeout(() => (window.painted = true)))")
		page.await("window.painted === true")
		times = append(times, time.Since(began))
		page.sees("#timeline", "100,000 done")
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "worst-ms")
}
