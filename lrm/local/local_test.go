//go:build linux

package local

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/drivertest"
)

var size = job.Resources{CPUs: 16, MemMB: 1000, GPUs: 3}

func newSite(t *testing.T) drivertest.Site {
	dir := t.TempDir()
	return drivertest.Site{Driver: New(size, dir), WorkDir: dir}
}

// forgetful leaves ended jobs out, as the suite expects of a tag that was never submitted.
type forgetful struct{ lrm.Driver }

func (d forgetful) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	jobs, err := d.Driver.List(ctx, tags)
	return slices.DeleteFunc(jobs, func(j lrm.Job) bool { return j.State == lrm.Ended }), err
}

func TestConformance(t *testing.T) {
	s := newSite(t)
	s.Driver = forgetful{s.Driver}
	drivertest.Run(t, s, nil)
}

// started submits a script, and returns its id and its first line of output.
func started(t *testing.T, d lrm.Driver, r lrm.Request) (id, line string) {
	t.Helper()
	id = drivertest.Submit(t, d, r)
	drivertest.Eventually(t, "the job to start", func() bool { return strings.Contains(drivertest.Log(r), "\n") })
	return id, strings.TrimSpace(drivertest.Log(r))
}

func TestAllocationsAreFoundAfterARestart(t *testing.T) {
	s := newSite(t)
	r := s.Request(t, "echo started; exec sleep 240")
	id, _ := started(t, s.Driver, r)
	running := []lrm.Job{{Tag: r.Tag, ID: id, State: lrm.Running}}

	// Another node of the same account may have the same tag.
	stranger := New(size, t.TempDir())
	drivertest.Await(t, stranger, r.Tag, lrm.Ended)
	if err := stranger.Cancel(t.Context(), r.Tag); err != nil {
		t.Fatal(err)
	}
	restarted := New(size, s.WorkDir)
	for range 2 {
		jobs, err := restarted.List(t.Context(), []work.Tag{r.Tag})
		drivertest.Equal(t, jobs, err, running)
	}
	if err := restarted.Cancel(t.Context(), r.Tag); err != nil {
		t.Fatal(err)
	}
	drivertest.Await(t, restarted, r.Tag, lrm.Ended)
	drivertest.Await(t, s.Driver, r.Tag, lrm.Ended)
}

func TestNothingOfTheNodeReachesAJob(t *testing.T) {
	t.Setenv("API_TOKEN", "hunter2")
	t.Setenv("SLURM_JOB_ID", "hunter2")
	s := newSite(t)
	if got := drivertest.Output(t, s.Driver, s.Request(t, "env")); strings.Contains(got, "hunter2") || !strings.Contains(got, "HOME=") {
		t.Errorf("the job has:\n%s", got)
	}
}

func TestAllocationsGetDifferentGPUs(t *testing.T) {
	t.Setenv(VisibleGPUs, "4,GPU-b,6,7")
	s := newSite(t)
	var got []string
	for _, n := range []int{2, 1, 0} {
		r := s.Request(t, `echo "$CUDA_VISIBLE_DEVICES"; exec sleep 240`)
		r.Shape.Size.GPUs = n
		_, names := started(t, s.Driver, r)
		got = append(got, names)
	}
	drivertest.Equal(t, got, nil, []string{"4,GPU-b", "6", ""})
}

func TestRefusals(t *testing.T) {
	s := newSite(t)
	for _, command := range [][]string{nil, {"sh"}, {"/no/such/souk"}} {
		r := s.Request(t, "")
		r.Command = command
		if _, err := s.Driver.Submit(t.Context(), r); !errors.Is(err, lrm.ErrRefused) {
			t.Errorf("%q gave %v", command, err)
		}
	}
}

func TestMachine(t *testing.T) {
	for list, want := range map[string]int{"": 0, "-1": 0, "0, 1": 2, "0,-1,2": 1} {
		t.Setenv(VisibleGPUs, list)
		if got := Machine(); got.GPUs != want || got.CPUs < 1 || got.MemMB < 1 {
			t.Errorf("with %q the machine has %+v", list, got)
		}
	}
	snap, err := New(size, os.TempDir()).Snapshot(t.Context())
	host := snap.Partitions[0].Hosts[0]
	drivertest.Equal(t, job.Resources{CPUs: host.FreeCPUs, MemMB: host.MemMB, GPUs: host.FreeGPUs}, err, size)
}
