package workflow

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/test/grid"
)

// steps writes a workflow of n steps that run /bin/true, and need what a function says.
func steps(n int, needs func(i int) string) string {
	var text strings.Builder
	text.WriteString("steps:\n")
	for i := range n {
		fmt.Fprintf(&text, "  s%d: {run: [/bin/true], needs: [%s]}\n", i, needs(i))
	}
	return text.String()
}

func after(gaps ...int) func(int) string {
	return func(i int) (needs string) {
		for _, gap := range gaps {
			if i >= gap {
				needs += fmt.Sprintf("s%d,", i-gap)
			}
		}
		return needs
	}
}

// BenchmarkGraphs times `souk run` from one node on another with two slots, and `souk plans` over three.
func BenchmarkGraphs(b *testing.B) {
	for _, c := range []struct{ name, command, flow string }{
		{"chain-200", "run", steps(200, after(1))},
		{"arrays-5000", "run", "steps:\n  a: {array: 1-2500, run: [/bin/true]}\n  b: {needs: [{step: a, each: true}], run: [/bin/true]}\n"},
		{"steps-5000", "run", steps(5000, after(100, 101))},
		{"plan-arrays-100000", "plans", "steps:\n  a: {array: 1-50000, run: x}\n  b: {needs: [{step: a, each: true}], run: x}\n  c: {needs: [b], run: x}\n"},
		{"plan-steps-100000", "plans", steps(100_000, after(1000, 1001))},
	} {
		b.Run(c.name, func(b *testing.B) {
			names := map[string][]string{"run": {"a"}, "plans": {"a", "b", "c"}}[c.command]
			laptop, _ := sites(b, "", names...)
			laptop.Write("flow.yaml", c.flow)
			for b.Loop() {
				laptop.Souk(c.command, "flow.yaml")
			}
		})
	}
}

// between is the time from the end of the step make at one node to the start of use at another.
func between(laptop *grid.Node, id string) time.Duration {
	laptop.Souk("wait", id)
	ran := tasks(laptop, id)
	return ran["use"].Started.Sub(*ran["make"].Ended)
}

// BenchmarkLargeFile times an input of 1 GB from the moment that the buyer has it until the seller has it on disk, and
// then kills the seller half way through another and counts what had to come again.
func BenchmarkLargeFile(b *testing.B) {
	const size = 1e9
	laptop, sellers := sites(b, "", "a")
	seller := sellers[0]
	sizeOf := func(pattern string) (total int64) {
		files, _ := filepath.Glob(filepath.Join(seller.Home, "files", pattern))
		for _, file := range files {
			if info, err := os.Stat(file); err == nil {
				total += info.Size()
			}
		}
		return total
	}
	submit := func() (id string, stored func() bool) {
		f, err := os.Create(filepath.Join(laptop.Dir, "big"))
		if err != nil {
			b.Fatal(err)
		}
		defer f.Close()
		if _, err := io.CopyN(f, rand.Reader, size); err != nil || f.Sync() != nil {
			b.Fatal(err)
		}
		whole := strings.Repeat("?", 64)
		before := sizeOf(whole)
		return laptop.Souk("submit", "--send", "big", "--", "true"), func() bool { return sizeOf(whole) >= before+size }
	}
	var took time.Duration
	for b.Loop() {
		id, stored := submit()
		began := laptop.Status(id).Submitted
		for !stored() {
			time.Sleep(5 * time.Millisecond)
		}
		took += time.Since(began)
		laptop.Souk("wait", id)
	}
	b.ReportMetric(size/1e6*float64(b.N)/took.Seconds(), "MB/s")
	b.ReportMetric(float64(max(laptop.MemoryMB("VmHWM"), seller.MemoryMB("VmHWM"))), "peak-MB")

	id, _ := submit()
	for sizeOf("partial/*") < size/2 {
		time.Sleep(5 * time.Millisecond)
	}
	seller.Kill()
	had := sizeOf("partial/*")
	seller.Up()
	if now := sizeOf("partial/*"); now > 0 && now < had {
		b.Errorf("the download began again: it had %d bytes, and has %d", had, now)
	}
	laptop.Souk("wait", id)
	b.ReportMetric(float64(had)/1e6, "MB-kept-at-kill")
}

// BenchmarkSmallFiles times 10,000 files of 1 KB from the end of the task that made them to the start of one at another
// site, which includes packing and unpacking them.
func BenchmarkSmallFiles(b *testing.B) {
	laptop, _ := sites(b, "", "a", "b")
	laptop.Write("flow.yaml", `steps:
  make: {sites: a, fetch: [], run: head -c 10000K /dev/urandom | split -b 1K -a 4}
  use: {sites: b, needs: [make], run: "[ $(ls make | wc -l) = 10000 ]"}
`)
	var took time.Duration
	for b.Loop() {
		took += between(laptop, laptop.Souk("submit", "flow.yaml"))
	}
	b.ReportMetric(took.Seconds()/float64(b.N), "s-to-move")
}
