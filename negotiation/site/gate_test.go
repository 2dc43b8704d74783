package site_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/seller"
)

// batchJob is one task in an allocation of its own.
func batchJob(command string, cores int) job.Spec {
	return job.Spec{Name: command, Steps: []job.Step{{
		Command: []string{command}, Need: job.Resources{CPUs: cores}, Time: 3000, Batch: job.Batch{NTasks: cores, Own: true},
	}}}
}

// lasting makes each job, in order of submission, run for so many seconds.
func (w *world) lasting(seconds ...int) {
	w.behave = func(_ string, r *run) (time.Duration, int) {
		id, _ := job.ParseID(r.job)
		return time.Duration(seconds[id.Number-1]) * time.Second, 0
	}
}

func TestAJobKnownToBeShortGoesFirst(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 4, seller.Config{})
	w.lasting(5, 2000, 100, 2000, 5)
	w.start()
	h.finish(h.begin(batchJob("quick", 4)), time.Minute)
	h.finish(h.begin(batchJob("slow", 4)), time.Hour)
	h.crash()
	h.up()
	w.pass(5 * time.Second)
	h.begin(batchJob("other", 4))
	w.pass(time.Second)
	h.begin(batchJob("slow", 4))
	// Both ask for the same time, and the LRM would have served them in order.
	h.finish(h.begin(batchJob("quick", 4)), 110*time.Second)
}

func TestAWideJobDoesNotStarveBehindNarrowOnes(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 4, seller.Config{})
	w.behave = func(string, *run) (time.Duration, int) { return 1000*time.Second + w.upTo(500*time.Second), 0 }
	w.start()
	for range 8 {
		h.begin(batchJob("narrow", 1))
	}
	wide := h.begin(batchJob("wide", 4))
	for start := w.now; h.view(wide).Ended.IsZero(); w.pass(250 * time.Second) {
		if h.begin(batchJob("narrow", 1)); w.now.Sub(start) > 24*time.Hour {
			t.Fatal("the wide job has waited for a day")
		}
	}
}

func TestAStuckJobGoesToTheFirstSiteWithRoom(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("a", "slurm", 4, seller.Config{})
	w.add("b", "slurm", 4, seller.Config{})
	for _, seconds := range [][]int{{2000, 700, 10}, {700, 2000, 10}} {
		w.start()
		base := len(w.runs)
		w.lasting(append(make([]int, base), seconds...)...)
		for range 2 {
			laptop.begin(batchJob("long", 4))
			w.pass(5 * time.Second)
		}
		laptop.finish(laptop.begin(batchJob("third", 4)), 712*time.Second)
		if w.pass(time.Hour); len(w.host("a").agents)+len(w.host("b").agents) > 0 || w.attempts() != base+3 {
			t.Fatalf("3 jobs took %d attempts, or left an allocation", w.attempts()-base)
		}
	}
}

func TestAmongOtherUsersAJobQueuesEverywhere(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	for name, wait := range []time.Duration{time.Hour, 5 * time.Minute} {
		h := w.add([]string{"a", "b"}[name], "slurm", 4, seller.Config{})
		h.queueWait, h.waiting = wait, []availability.Booking{{Name: "someone's", CPUs: 4, Time: time.Minute << name}}
	}
	w.start()
	if v := laptop.finish(laptop.begin(batchJob("job", 4)), 312*time.Second); v.Sites["b"].Done != 1 || len(w.host("a").agents) > 0 {
		t.Errorf("the job ran at %v, and the other site still queues %d", v.Sites, len(w.host("a").agents))
	}
}

func TestWhatWasLearntOutlivesARestart(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("fast", "slurm", 4, seller.Config{}).queueWait = 5 * time.Second
	w.add("slow", "local", 4, seller.Config{})
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"fast": 10 * time.Second, "slow": 30 * time.Second}[site], 0
	}
	w.start()
	laptop.finish(laptop.begin(array(40)), 5*time.Minute)
	for range 20 {
		spec := batchJob("other", 1)
		spec.Sites = []string{"fast"}
		laptop.finish(laptop.begin(spec), time.Minute)
	}
	for _, h := range w.hosts {
		h.crash()
	}
	w.start()
	spec := array(1)
	spec.Steps[0].Command = []string{"other"}
	q := laptop.quote(spec)
	// The slow site has never run this command.
	fast, slow := q.Bids[0], q.Bids[1]
	if fast.Guessed || fast.TaskTime.Round(2*time.Second) != 10*time.Second || slow.TaskTime < 2*fast.TaskTime || fast.StartBound < 5*time.Second {
		t.Errorf("the bids are %+v", q.Bids)
	}
	spec.Plan = plan.ADJSA
	if v := laptop.finish(laptop.begin(spec), time.Minute); v.Sites["fast"].Done != 1 || v.Foreseen.Task != fast.TaskTime {
		t.Errorf("the job ran at %v, after the forecast %+v", v.Sites, v.Foreseen)
	}
}

func TestInAQueueOfOtherUsersAShortJobOvertakesOurLongOne(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 4, seller.Config{})
	h.queueWait, h.waiting = 10*time.Minute, []availability.Booking{{Name: "someone's", CPUs: 4, Time: time.Minute}}
	w.lasting(2000, 5)
	w.start()
	long, short := batchJob("long", 4), batchJob("short", 4)
	long.Steps[0].Estimate, short.Steps[0].Estimate = map[string]job.Seconds{"": 2000}, map[string]job.Seconds{"": 5}
	first := h.begin(long)
	w.pass(time.Minute)
	h.finish(h.begin(short), 11*time.Minute)
	if h.finish(first, time.Hour); w.attempts() != 2 {
		t.Errorf("2 jobs took %d attempts", w.attempts())
	}
}

func TestTwoSlowSitesDoNotPassAJobBackAndForth(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("a", "slurm", 4, seller.Config{}).queueWait = 20 * time.Minute
	w.add("b", "slurm", 4, seller.Config{}).queueWait = 20 * time.Minute
	w.start()
	laptop.finish(laptop.begin(batchJob("job", 4)), 22*time.Minute)
}

func TestARestartKeepsAJobsPlaceInTheQueue(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 4, seller.Config{})
	h.queueWait = 10 * time.Minute
	w.start()
	number := h.begin(batchJob("job", 4))
	w.pass(9 * time.Minute)
	h.crash()
	// A node settles before its LRM first answers.
	h.cores = 0
	h.up()
	w.pass(time.Second)
	h.cores = 4
	h.finish(number, 2*time.Minute)
}

func TestAnOldSweepDoesNotShutOutAnotherUser(t *testing.T) {
	w := newWorld(t, 1)
	laptop, h := w.add("laptop", "none", 0, seller.Config{}), w.add("h", "slurm", 2, seller.Config{})
	w.behave = func(string, *run) (time.Duration, int) { return 40 * time.Minute, 0 }
	w.start()
	sweep, small := array(200), batchJob("small", 1)
	sweep.Steps[0].Batch.Own, sweep.Steps[0].Time, small.Steps[0].Estimate = true, 3000, map[string]job.Seconds{"": 600}
	h.begin(sweep)
	w.pass(30 * time.Hour)
	laptop.finish(laptop.begin(small), 90*time.Minute)
}

func TestAStuckArrayFillsASiteThatComesFree(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("a", "slurm", 1, seller.Config{})
	w.add("b", "slurm", 16, seller.Config{})
	w.add("c", "slurm", 1, seller.Config{})
	w.lasting(600, 2900, 1000)
	w.start()
	for _, site := range []string{"b", "c"} {
		filler := batchJob(site, w.host(site).cores)
		filler.Sites = []string{site}
		laptop.begin(filler)
	}
	w.pass(5 * time.Second)
	sweep := array(16)
	sweep.Steps[0].Batch.Own, sweep.Steps[0].Time, sweep.Plan = true, 3000, plan.Fastest
	laptop.finish(laptop.begin(sweep), 1700*time.Second)
}

func TestASiteAtItsLimitCallsNoTask(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	for _, name := range []string{"a", "b"} {
		w.add(name, "slurm", 8, seller.Config{}).config.Rules.MaxPilots = 1
	}
	w.lasting(600, 600, 10)
	w.start()
	var last uint64
	for range 3 {
		last = laptop.begin(batchJob("job", 1))
		w.pass(5 * time.Second)
	}
	sales := func() string {
		w.pass(2 * time.Minute)
		return fmt.Sprint(w.host("a").disk.under("seller/contract"), w.host("b").disk.under("seller/contract"))
	}
	if before, after := sales(), sales(); before != after || before == "[] []" {
		t.Errorf("with both sites full, the contracts went from %s to %s", before, after)
	}
	laptop.finish(last, 10*time.Minute)
}
