package drivertest

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
)

// The checks in this file each need the cluster to themselves.

// idle waits for the default partition to have no jobs, and returns it.
func (s Site) idle(t *testing.T) (p availability.Partition) {
	Eventually(t, "an idle cluster", func() bool {
		p = s.partition(t)
		return len(p.Running)+len(p.Waiting) == 0 && !slices.ContainsFunc(p.Hosts, func(h availability.Host) bool { return h.FreeCPUs < h.CPUs })
	})
	return p
}

func (s Site) partition(t *testing.T) availability.Partition {
	snap, err := s.Driver.Snapshot(t.Context())
	must(t, err)
	i := slices.IndexFunc(snap.Partitions, func(p availability.Partition) bool { return p.Default })
	if i < 0 || snap.Partitions[i].Closed || len(snap.Partitions[i].Hosts) == 0 {
		t.Fatalf("no open default partition in %+v", snap)
	}
	return snap.Partitions[i]
}

// snapshot fills all but one core of each host with a stranger's jobs, and queues two jobs behind them.
func (s Site) snapshot(t *testing.T) {
	p := s.idle(t)
	cores := p.Hosts[0].CPUs
	filler := s.Request(t, sleeper)
	filler.Dir, filler.Shape.Size.CPUs = s.folder(t, "filler", clusters.Other), cores-1
	for range p.Hosts {
		Submit(t, s.Stranger, filler)
	}
	Eventually(t, "the cluster to fill", func() bool { return strings.Count(Log(filler), "started") == len(p.Hosts) })
	var want []availability.Booking
	for _, cpus := range []int{3, 2} { // Two cores are free, but not on one host. Grid Engine serves wide jobs first.
		r := s.Request(t, sleeper)
		r.Shape.Size.CPUs, r.Shape.Time, r.Shape.Place.Partition = cpus, 10*time.Minute-time.Millisecond, p.Name
		Submit(t, s.Driver, r)
		Await(t, s.Driver, r.Tag, lrm.Waiting)
		want = append(want, availability.Booking{Name: string(r.Tag), CPUs: cpus, Time: 10 * time.Minute})
	}
	Eventually(t, "the jobs to show", func() bool {
		p = s.partition(t)
		return len(p.Running) == len(p.Hosts) && len(p.Waiting) == len(want)
	})
	Equal(t, p.Waiting, nil, want)
	for i, b := range p.Running {
		if b.Name != string(filler.Tag) || b.CPUs != cores-1 || b.Time <= 0 || b.Time > filler.Shape.Time || p.Hosts[i].FreeCPUs != 1 {
			t.Errorf("%+v runs beside %+v", b, p.Hosts[i])
		}
	}
}

func (s Site) reservation(t *testing.T) {
	d, ok := s.Operator.(lrm.Reserver)
	if !ok {
		return
	}
	s.idle(t)
	booking := lrm.Reservation{Tag: Tag(), Start: time.Now().Add(5 * time.Second), Length: 20 * time.Minute, CPUs: 4}
	id, err := d.Reserve(t.Context(), booking)
	must(t, err)
	again, err := d.Reserve(t.Context(), booking)
	Equal(t, again, err, id)
	_, err = d.Reserve(t.Context(), lrm.Reservation{Tag: Tag(), Start: time.Now().Add(time.Hour), Length: time.Minute, CPUs: 1000})
	WantRefusal(t, err, "")

	r := s.Request(t, sleeper)
	r.Reservation, r.Shape.Size.CPUs = id, 2
	Submit(t, s.Operator, r)
	Await(t, s.Operator, r.Tag, lrm.Running)
	must(t, d.Release(t.Context(), booking.Tag))
	AwaitEnd(t, s.Operator, r.Tag)
	must(t, d.Release(t.Context(), booking.Tag))
	must(t, d.Release(t.Context(), Tag()))
	s.idle(t)
}

// outage checks that a submit during an outage is never called a refusal, and that no job seems to end in one.
func (s Site) outage(t *testing.T, begin, end string) {
	old, r := s.Request(t, sleeper), s.Request(t, sleeper)
	Submit(t, s.Driver, old)
	Await(t, s.Driver, old.Tag, lrm.Running)
	Eventually(t, "the job to start", func() bool { return Log(old) != "" })

	s.Cluster.Controller(t, begin)
	// Long enough for Slurm to give up by itself, and too short for Grid Engine.
	ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
	defer cancel()
	var calls sync.WaitGroup
	var submitErr error
	calls.Go(func() { _, submitErr = s.Driver.Submit(ctx, r) })
	calls.Go(func() {
		if jobs, err := s.Driver.List(ctx, []work.Tag{old.Tag}); err == nil && len(command.Live(jobs)) != 1 {
			t.Errorf("the running job was listed as %+v", jobs)
		}
	})
	calls.Go(func() {
		if snap, err := s.Driver.Snapshot(ctx); err == nil && len(snap.Partitions) == 0 {
			t.Error("the cluster was shown as empty")
		}
	})
	calls.Wait()
	s.Cluster.Controller(t, end)

	t.Logf("submit: %v", submitErr)
	if submitErr != nil {
		WantUnknown(t, submitErr)
	} else {
		Await(t, s.Driver, r.Tag, lrm.Running)
	}
	if jobs := list(t, s.Driver, r.Tag); len(jobs) > 1 {
		t.Errorf("one submit made %+v", jobs)
	}
	must(t, s.Driver.Cancel(t.Context(), r.Tag))
	Equal(t, strings.Count(Log(old), "started"), nil, 1)
}

// gpus takes one of a host's two GPUs, with three cores and some memory, and looks for that in the snapshot.
func (s Site) gpus(t *testing.T) {
	s.idle(t)
	r := s.Request(t, sleeper)
	r.Shape.Size, r.Shape.GPUType = job.Resources{CPUs: 3, MemMB: 100, GPUs: 1}, "fake"
	Submit(t, s.Driver, r)
	Await(t, s.Driver, r.Tag, lrm.Running)
	p, taken := s.partition(t), 0
	for _, h := range p.Hosts {
		if taken += h.GPUs - h.FreeGPUs; h.GPUs != 2 || h.GPUType != "fake" || h.MemMB < 100 {
			t.Errorf("a host is %+v", h)
		}
	}
	if taken != 1 || len(p.Running) != 1 || p.Running[0].GPUs != 1 || p.Running[0].CPUs < 3 {
		t.Errorf("%+v run on %+v", p.Running, p.Hosts)
	}
}
