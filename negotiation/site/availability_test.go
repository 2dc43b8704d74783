package site_test

import (
	"testing"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/negotiation/seller"
)

func (h *host) probe(level float64) { h.user(func() { h.machine.Health.Machine.Probe = 1 - level }) }

func TestAvailabilityIsAskedForAndWatched(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.host("a").probe(0.9)
	w.pass(5 * time.Second)
	spec := timed(20)
	spec.Availability = 0.99
	number := laptop.begin(spec)
	w.pass(25 * time.Second)
	w.host("b").probe(0.95)
	w.pass(time.Minute)
	if v := laptop.view(number); v.Done != 6 || v.Sites["b"].Done != 6 || len(v.Quote.Refusals) != 3 {
		t.Fatalf("with no site fit, %d tasks are done, at %v: %s", v.Done, v.Sites, v.Waits(laptop.members()))
	}
	w.host("a").probe(1)
	laptop.finish(number, 80*time.Second)
	laptop.only(advice.Used, advice.Availability, 14, "b", "a")
}

func TestWhatMovesAheadOfAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		checkpoint, noRequeue bool
		after                 time.Duration
		level                 float64
		attempts              int
	}{
		"a checkpointing task":       {true, false, 30 * time.Minute, 0, 2},
		"one that is about to end":   {true, false, 59 * time.Minute, 0, 1},
		"a plain task":               {false, false, 30 * time.Minute, 0, 2},
		"one that may not run twice": {false, true, 30 * time.Minute, 0, 1},
		"not for a small risk":       {false, false, 30 * time.Minute, 0.98, 1},
		"unless it can be saved":     {true, false, 30 * time.Minute, 0.98, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w, laptop := twins(t, 1, 2)
			w.behave = func(string, *run) (time.Duration, int) { return time.Hour, 0 }
			spec := array(1)
			s := &spec.Steps[0]
			spec.Availability, s.Checkpoint, s.NoRequeue, s.Estimate = 0.99, c.checkpoint, c.noRequeue, map[string]job.Seconds{"": 3600}
			number := laptop.begin(spec)
			w.pass(c.after)
			w.host("a").probe(c.level)
			within := time.Hour - c.after + 10*time.Second
			if c.attempts == 2 && !c.checkpoint {
				within += c.after
			}
			if laptop.finish(number, within); w.attempts() != c.attempts || len(laptop.advice()) != c.attempts-1 {
				t.Errorf("it took %d attempts, with the advice %+v", w.attempts(), laptop.advice())
			}
		})
	}
}

func TestDowntimeTakesOnlyTasksThatEndBeforeIt(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	a := w.host("a")
	a.user(func() {
		a.machine.Health.Announce(health.Downtime{From: w.now.Add(time.Hour), Until: w.now.Add(2 * time.Hour)})
	})
	a.crash()
	a.up()
	w.pass(10 * time.Second)
	for estimate, bids := range map[job.Seconds]int{600: 2, 7200: 1} {
		spec := array(1)
		spec.Steps[0].Estimate = map[string]job.Seconds{"": estimate}
		if q := laptop.quote(spec); len(q.Bids) != bids {
			t.Errorf("a task of %v s has the bids %+v", estimate, q.Bids)
		}
	}
	w.behave = func(string, *run) (time.Duration, int) { return 3 * time.Hour, 0 }
	spec := array(1)
	spec.Steps[0].Checkpoint = true
	laptop.finish(laptop.begin(spec), 3*time.Hour+time.Minute)
	if moved := laptop.only(advice.Used, advice.Availability, 1, "a", "b"); w.now.Sub(moved.At) < 2*time.Hour {
		t.Errorf("the task moved at %s", moved.At)
	}
}

func TestOutagesAreRememberedSharedAndForgiven(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	level := func(h *host) float64 { return h.machine.Buyer.Index(w.now, "a").Level() }
	w.host("a").crash()
	if w.pass(10 * time.Minute); level(laptop) != 0 {
		t.Errorf("a site that is down has %v", level(laptop))
	}
	w.host("a").up()
	w.pass(10 * time.Second)
	laptop.crash()
	laptop.up()
	newcomer := w.add("new", "none", 0, seller.Config{})
	newcomer.up()
	if w.pass(10 * time.Second); level(laptop) > 0.87 || level(laptop) < 0.7 || level(newcomer) > 0.9 {
		t.Errorf("after the outage the site has %v, and for a newcomer %v", level(laptop), level(newcomer))
	}
	newcomer.cut = true
	w.regroup()
	w.pass(10 * time.Minute)
	newcomer.cut = false
	w.regroup()
	if w.pass(10 * time.Second); newcomer.machine.Buyer.Index(w.now, "b").Level() < 0.999 {
		t.Errorf("a node that was cut off blames another: %v", newcomer.machine.Buyer.Index(w.now, "b"))
	}
	if w.pass(24 * time.Hour); level(laptop) < 0.99 {
		t.Errorf("a day later the site has %v", level(laptop))
	}
}

func TestMovedTasksLeaveAQueueThatStalls(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	a, b := w.add("a", "local", 2, seller.Config{}), w.add("b", "slurm", 2, seller.Config{})
	b.queueWait = 48 * time.Hour
	w.start()
	w.takes(10 * time.Minute)
	spec := array(1)
	spec.Steps[0].Checkpoint = true
	number := laptop.begin(spec)
	w.pass(time.Minute)
	a.probe(0)
	w.pass(time.Minute)
	a.probe(1)
	if v := laptop.ends(number, 3*time.Hour); v.Ended.IsZero() {
		t.Errorf("a is well and idle, and the job has %v: %+v", v.Counts(), laptop.advice())
	}
}

func TestATaskThatFillsEachDiskIsNotRestartedForEver(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.takes(10 * time.Minute)
	w.onStart = func(r *run) {
		h := w.host(r.site)
		w.after(5*time.Minute, func() { h.probe(0.4) })
		w.after(6*time.Minute, func() { h.probe(1) })
	}
	if v := laptop.ends(laptop.begin(array(1)), 5*time.Hour); v.Ended.IsZero() {
		t.Errorf("a task of 10 minutes has had %d attempts in 5 hours", w.attempts())
	}
}

func TestWaitingTasksAskBeforeADearerSite(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	cheap := w.add("cheap", "local", 2, priced(1))
	w.add("dear", "local", 64, priced(100))
	w.start()
	w.takes(10 * time.Minute)
	spec := array(40)
	spec.Plan, spec.Steps[0].Estimate = plan.Cheapest, map[string]job.Seconds{"": 600}
	number := laptop.begin(spec)
	w.pass(time.Minute)
	cheap.probe(0)
	w.pass(10 * time.Second)
	cheap.probe(1)
	if v := laptop.finish(number, 5*time.Hour); v.Cost() > 7*money.Credit {
		t.Errorf("unasked, the job cost %s: %+v", v.Cost(), laptop.advice())
	}
}

func TestAWorkflowsTaskIsNotRestartedAtItsEnd(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.behave = func(_ string, r *run) (time.Duration, int) {
		return map[bool]time.Duration{true: time.Hour, false: 10 * time.Second}[r.job == "laptop-1.long"], 0
	}
	long := step("long", 0, "short")
	long.Estimate = map[string]job.Seconds{"": 3600}
	number := laptop.begin(w.flow(step("short", 0), long))
	w.pass(59 * time.Minute)
	w.host(w.ran("long", 0)[0].site).probe(0)
	if laptop.finish(number, 2*time.Hour); w.attempts() != 2 {
		t.Errorf("2 tasks took %d attempts: %+v", w.attempts(), laptop.advice())
	}
}

func TestATaskThatEndsBeforeDowntimeStays(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.takes(20 * time.Minute)
	spec := array(1)
	spec.Steps[0].Estimate = map[string]job.Seconds{"": 1200}
	number := laptop.begin(spec)
	a := w.host("a")
	a.probe(0.999)
	a.user(func() {
		a.machine.Health.Announce(health.Downtime{From: w.now.Add(22 * time.Minute), Until: w.now.Add(time.Hour)})
	})
	if laptop.finish(number, time.Hour); w.attempts() != 1 {
		t.Errorf("it took %d attempts: %+v", w.attempts(), laptop.advice())
	}
}
