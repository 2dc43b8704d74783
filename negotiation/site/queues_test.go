package site_test

import (
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
)

func withQueues(queues ...queue.Named) seller.Config {
	return seller.Config{Rules: queue.Rules{Queues: queues, Attributes: "[ssd = true]"}}
}

func queued(name string, spec job.Spec) job.Spec {
	spec.Steps[0].Batch.Queue = job.BySite{"": name}
	return spec
}

func wide(cores int, spec job.Spec) job.Spec {
	spec.Steps[0].Need.CPUs = cores
	return spec
}

func bestEffort(spec job.Spec) job.Spec {
	spec.Steps[0].Batch.BestEffort = true
	return spec
}

// crowded has a site's LRM start allocations only as far as it has cores.
func (h *host) crowded() *host {
	h.room = func(a *agent) bool { return h.snapshot().Partitions[0].Hosts[0].FreeCPUs >= a.size.CPUs }
	return h
}

func (h *host) busy() (tasks int) {
	for _, a := range h.agents {
		tasks += len(a.tasks)
	}
	return tasks
}

func TestQueuesAdmitOrSayWhyNot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 8, withQueues(
		queue.Named{Name: "short", Default: true, MaxTime: 30 * time.Minute, MaxCPUs: 2},
		queue.Named{Name: "long", Default: true, MaxCPUs: 4},
		queue.Named{Name: "filled", DefaultTime: time.Minute, DefaultMemMB: 10, Admit: "ssd && request_time == 60 && request_memory == 10"},
		queue.Named{Name: "night", Admit: "hour >= 20", Reason: "it opens at 20:00"},
	))
	w.start()
	timed := func(seconds job.Seconds, spec job.Spec) job.Spec {
		spec.Steps[0].Time = seconds
		return spec
	}
	for _, c := range []struct {
		spec  job.Spec
		words string
		final bool
	}{
		{timed(3000, array(1)), "", false},
		{queued("filled", array(1)), "", false},
		{queued("short", timed(3000, array(1))), "in queue short, a task may take at most 30m", true},
		{wide(8, array(1)), "at most 2 cores, not 8; in queue long, a task may hold at most 4 cores, not 8; it also has --queue filled, night", true},
		{queued("filled", timed(61, array(1))), "in queue filled, request_time == 60 is false", true},
		{queued("night", array(1)), "in queue night, it opens at 20:00", false},
		{queued("nite", array(1)), "it has no queue nite, only: short, long, filled, night", true},
	} {
		q := h.quote(c.spec)
		refusal := append(q.Bids, q.Refusals...)[0].Refusal
		if (refusal == nil) != (c.words == "") || refusal != nil && (!strings.Contains(refusal.Reason, c.words) || refusal.Final != c.final) {
			t.Errorf("want %q, final %t; got %+v", c.words, c.final, refusal)
		}
	}
}

func TestAnAdmittedJobStaysInItsQueue(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	h := w.add("h", "local", 2, withQueues(queue.Named{Name: "quiet", Admit: "load < 0.5"}))
	w.start()
	number := h.begin(array(20))
	w.pass(15 * time.Second)
	h.crash()
	h.up()
	h.finish(number, 95*time.Second)
}

func TestAHigherQueueGoesFirst(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lrm           string
		sweep, urgent job.Spec
		// within allows for the running tasks to end and the urgent ones to run, but for no more of the sweep.
		within time.Duration
	}{
		"one machine":          {"local", array(400), array(8), 305 * time.Second},
		"wide on one machine":  {"local", array(400), wide(3, array(2)), 305 * time.Second},
		"shared pilots":        {"slurm", array(400), array(8), 305 * time.Second},
		"wider than any pilot": {"slurm", array(400), wide(4, array(1)), 220 * time.Second},
		"own behind pilots":    {"slurm", array(400), batchJob("urgent", 4), 220 * time.Second},
		"own behind own":       {"slurm", alone(array(400)), batchJob("urgent", 4), 220 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			config := withQueues(queue.Named{Name: "normal"}, queue.Named{Name: "urgent", Priority: 1})
			config.Rules.PilotCPUs = 2
			h := w.add("h", c.lrm, 4, config).crowded()
			w.lasting(100, 100)
			w.start()
			sweep := h.begin(c.sweep)
			w.pass(130 * time.Second)
			h.finish(h.begin(queued("urgent", c.urgent)), c.within)
			if w.pass(time.Minute); h.busy() != 4 || h.view(sweep).Done < 4 {
				t.Errorf("the sweep goes on with %d tasks", h.busy())
			}
		})
	}
}

func alone(spec job.Spec) job.Spec {
	spec.Steps[0].Batch.Own = true
	return spec
}

func TestBestEffortTasksYieldUnbilled(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lrm            string
		spare, regular job.Spec
		stopped        int
	}{
		"one machine":          {"local", array(4), array(1), 1},
		"in their pilot":       {"slurm", array(4), array(1), 1},
		"to a wide task":       {"slurm", array(4), wide(4, array(1)), 4},
		"to an own allocation": {"slurm", array(4), batchJob("regular", 2), 2},
		"from their own":       {"slurm", alone(array(4)), array(1), 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			laptop, config := w.add("laptop", "none", 0, seller.Config{}), priced(3600)
			config.Rules.PilotCPUs = 2
			w.add("h", c.lrm, 4, config).crowded()
			w.lasting(1000, 10)
			w.start()
			c.spare.Steps[0].Time, c.regular.Steps[0].Time = 1100, 60
			spare := laptop.begin(bestEffort(c.spare))
			w.pass(100 * time.Second)
			if in := laptop.quote(c.regular).Bids[0].Openings; len(in) == 0 || in[0].In > 3*time.Second {
				t.Errorf("a regular job is offered %v", in)
			}
			laptop.finish(laptop.begin(c.regular), 15*time.Second)
			v := laptop.finish(spare, 1100*time.Second)
			if cost := v.Sites["h"].Bill.Charge; cost != money.Credit.Times(4000) || w.attempts() != 5+c.stopped {
				t.Errorf("4 tasks of 1,000 s cost %s, and %d were stopped", cost, w.attempts()-5)
			}
		})
	}
}

func TestBestEffortTasksYieldToOtherUsers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	config := withQueues(queue.Named{Name: "idle", BestEffort: true})
	config.Rules.PilotCPUs = 2
	h := w.add("h", "slurm", 6, config).crowded()
	w.lasting(1000)
	w.start()
	number := h.begin(array(6))
	w.pass(100 * time.Second)
	h.waiting = []availability.Booking{{Name: "thesis", CPUs: 2}}
	if w.pass(3100 * time.Millisecond); h.busy() != 4 {
		t.Errorf("%d tasks run, after one look at a job that waits for 2 cores", h.busy())
	}
	// It still waits, so those cores were not the ones that it needs.
	if w.pass(10 * time.Second); len(h.agents) > 0 || !strings.Contains(h.view(number).Waits(h.members()), "best-effort tasks get only idle cores") {
		t.Errorf("%d allocations are left, and the job says %q", len(h.agents), h.view(number).Waits(h.members()))
	}
	h.waiting = nil
	h.finish(number, 1100*time.Second)
}
