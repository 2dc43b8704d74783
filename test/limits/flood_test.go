//go:build !race

// Package limits gives real nodes and commands more than docs/limits.md allows, with little memory to bear it in.
package limits

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/codec"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// capped prepares a site whose every process dies if it needs more than so much memory.
func capped(t testing.TB, name string, mib int) *grid.Node {
	if _, err := exec.LookPath("prlimit"); err != nil {
		t.Skip("needs prlimit, to cap memory")
	}
	n := grid.New(t, name)
	n.Prefix, n.Env = []string{"prlimit", fmt.Sprint("--data=", mib<<20)}, []string{"GOMAXPROCS=2"}
	return n
}

// A flooder is a partner with no agreement, whose node has gone wrong.
type flooder struct {
	*mesh.Mesh
	epoch atomic.Pointer[string] // the seller's
	// answers counts what the seller has sent it.
	answers atomic.Int64
}

func flooded(t testing.TB) (seller, buyer *grid.Node, f *flooder) {
	seller = capped(t, "seller", 768).Up("--lrm", "local", "--cpus", "2", "--listen", "127.0.0.1:0")
	buyer = seller.Invite("buyer", "--lrm", "none")
	f = &flooder{}
	f.Mesh = value(mesh.Open(mesh.Config{
		Home: t.TempDir(), Name: "flooder",
		OnMessage: func(string, []byte) error {
			f.answers.Add(1)
			return nil
		},
		OnReport: func(from string, payload []byte) {
			if r := new(availability.Report); from == "seller" && codec.Decode(payload, r) == nil {
				f.epoch.Store(&r.Epoch)
			}
		},
	}))
	t.Cleanup(func() { _ = f.Close() })
	f.Start()
	if err := f.Join(t.Context(), seller.Souk("invite", "--partner")); err != nil {
		t.Fatal(err)
	}
	grid.Await(t, "the seller's report", func() bool { return f.epoch.Load() != nil })
	return seller, buyer, f
}

// flood calls send so many times a millisecond, until the function that it returns is called.
func flood(rate int, send func(serial int)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for serial := 1; ctx.Err() == nil; serial++ {
			if send(serial); serial%rate == 0 {
				time.Sleep(time.Millisecond)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

var origin = negotiation.Origin{Site: "flooder", Epoch: "abc", Job: 1}

func step(weight int) job.Step {
	s := job.Step{Command: []string{"true"}, Need: job.Resources{CPUs: 1}}
	for range weight / 100_000 {
		s.Command = append(s.Command, strings.Repeat("x", 100_000))
	}
	return s
}

func (f *flooder) repeat(rate int, m negotiation.Message) (stop func()) {
	payload := value(codec.Encode(m))
	return flood(rate, func(int) { f.Send("seller", payload) })
}

func (f *flooder) award(rate int, s job.Step) (stop func()) {
	return flood(rate, func(serial int) {
		f.Send("seller", value(codec.Encode(negotiation.Message{Order: &negotiation.Order{
			Contract: negotiation.ContractID{Epoch: "abc", Number: serial}, SellerEpoch: *f.epoch.Load(), Version: 1,
			Award: &negotiation.Terms{Brief: negotiation.Brief{Origin: origin, Job: "flooder-1", Step: s}, Tasks: span.Of(0), Attempt: 1},
		}})))
	})
}

var floods = []struct {
	name  string
	start func(*flooder) (stop func())
}{
	{"nothing", func(*flooder) func() { return func() {} }},
	{"requests", func(f *flooder) func() {
		return f.repeat(100, negotiation.Message{Request: &negotiation.Request{Round: 1, Origin: origin, Step: step(0), Tasks: 1}})
	}},
	{"awards", func(f *flooder) func() { return f.award(20, step(0)) }},
	{"large-awards", func(f *flooder) func() { return f.award(1, step(900_000)) }},
	// Each is a few bytes on the wire for every hundred in memory.
	{"large-statements", func(f *flooder) func() {
		return f.repeat(1, negotiation.Message{Statement: &negotiation.Statement{
			Contract: negotiation.ContractID{Epoch: "abc", Number: 1}, Entries: make([]negotiation.Entry, 200_000),
		}})
	}},
	{"reports", func(f *flooder) func() {
		return flood(20, func(serial int) {
			f.Publish(value(codec.Encode(availability.Report{Epoch: "abc", Life: uint64(serial), Load: availability.Load{LRM: "local"}})))
		})
	}},
}

func TestAFloodStarvesNobody(t *testing.T) {
	seller, buyer, f := flooded(t)
	for _, kind := range floods[1:] {
		stop := kind.start(f)
		time.Sleep(300 * time.Millisecond)
		got := buyer.Try("run", "-a", "1-20", "--", "true")
		if stop(); got.Code != 0 {
			t.Fatalf("in a flood of %s: %s", kind.name, got.Stderr)
		}
	}
	if f.answers.Load() == 0 {
		t.Error("the floods did not reach the seller's machine")
	}
	t.Logf("the seller held %d MB", seller.MemoryMB("VmHWM"))
}

// BenchmarkFlood times a site's job of 1,000 tasks while another has flooded its seller for three seconds, and goes on.
func BenchmarkFlood(b *testing.B) {
	for _, kind := range floods {
		b.Run(kind.name, func(b *testing.B) {
			seller, buyer, f := flooded(b)
			defer kind.start(f)()
			time.Sleep(3 * time.Second)
			for b.Loop() {
				grid.JSON[api.Status](buyer, "run", "-a", "1-1000", "--", "true")
			}
			b.ReportMetric(float64(seller.MemoryMB("VmHWM")), "MB")
		})
	}
}
