package site_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/store/codec"
)

// batchJob is one task in an allocation of its own.
func batchJob(command string, cores int) job.Spec {
	return job.Spec{Name: command, Steps: []job.Step{{
		Command: []string{command}, Need: job.Resources{CPUs: cores}, Time: 3000, Batch: job.Batch{NTasks: cores, Own: true},
	}}}
}

// batchArray is tasks of one core, each in an allocation of its own.
func batchArray(tasks int) job.Spec {
	spec := array(tasks)
	spec.Steps[0].Batch.Own, spec.Steps[0].Time = true, 3000
	return spec
}

// among makes a site one where other users' jobs wait, and where an allocation takes so long to start.
func (h *host) among(wait time.Duration) *host {
	h.queueWait, h.waiting = wait, []availability.Booking{{Name: "someone's", CPUs: h.cores, Time: time.Minute}}
	return h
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
	h := w.add("h", "slurm", 4, seller.Config{}).among(10 * time.Minute)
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
	sweep, small := batchArray(200), batchJob("small", 1)
	small.Steps[0].Estimate = map[string]job.Seconds{"": 600}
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
	sweep := batchArray(16)
	sweep.Plan = plan.Fastest
	laptop.finish(laptop.begin(sweep), 1700*time.Second)
}

func TestASiteAtItsLimitCallsNoTask(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	for _, name := range []string{"a", "b"} {
		w.add(name, "slurm", 8, seller.Config{}).config.Rules.CPUs = 1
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

func TestAStandbyThatTheLRMRefusesIsDropped(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 4, seller.Config{}).among(20 * time.Minute)
	b := w.add("b", "slurm", 4, seller.Config{}).among(time.Hour)
	b.waiting[0].Time, b.refusal = time.Hour, "invalid account"
	w.start()
	a.finish(a.begin(batchJob("job", 4)), 21*time.Minute)
	// The buyer repeats a standby once, when it first reviews the job.
	if b.submits == 0 || b.submits > 2 {
		t.Errorf("the site that refuses was asked for %d allocations", b.submits)
	}
}

func TestAnIdleSiteThatRefusesDoesNotCostAJobItsPlace(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 4, seller.Config{}).among(2 * time.Hour)
	w.add("b", "slurm", 4, seller.Config{}).refusal = "invalid account"
	w.start()
	if a.finish(a.begin(batchJob("job", 4)), 125*time.Minute); a.submits != 1 {
		t.Errorf("the job joined the queue %d times", a.submits)
	}
}

func TestTheStandbyOfAFormerMemberLeavesTheQueue(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 4, seller.Config{}).among(time.Hour)
	b := w.add("b", "slurm", 4, seller.Config{}).among(time.Hour)
	b.waiting[0].Time = time.Hour
	w.start()
	a.begin(batchJob("job", 4))
	w.pass(time.Minute)
	before := len(b.agents)
	a.owner = ""
	a.crash()
	if w.pass(10 * time.Second); before != 1 || len(b.agents) != 0 {
		t.Errorf("the site queued %d allocations, and then %d", before, len(b.agents))
	}
}

func TestAStandbyCarriesTheArraysOwnTaskTime(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 1, seller.Config{})
	b := w.add("b", "slurm", 1, seller.Config{})
	w.lasting(2900, 20)
	w.start()
	filler := batchJob("filler", 1)
	filler.Sites = []string{"b"}
	a.begin(filler)
	w.pass(5 * time.Second)
	var told float64
	w.overhear = func(_, to int, data []byte) {
		var m negotiation.Message
		if codec.Decode(data, &m) == nil && m.Standby != nil && w.hosts[to] == b {
			told = m.Standby.Forecast.Over(0)
		}
	}
	a.begin(batchArray(8))
	w.pass(15 * time.Second)
	guessed := told
	if w.pass(30 * time.Second); guessed < 100 || told < 19 || told > 21 {
		t.Errorf("tasks of 20 s stood by as of %.0f s, and as of %.0f s once one had ended", guessed, told)
	}
}

func TestTheLimitOnPilotsLeavesOutTasksThatRunInTheirOwn(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 40, seller.Config{Rules: queue.Rules{MaxPilots: 3}})
	w.lasting(600)
	w.check = func() {
		waiting := 0
		for _, a := range h.agents {
			if !a.alive && !a.ended {
				waiting++
			}
		}
		if waiting > 3 {
			t.Fatalf("%d allocations wait", waiting)
		}
	}
	w.start()
	h.finish(h.begin(batchArray(40)), 11*time.Minute)
}

func TestALongLineAtTheGateLeavesRoomForPilots(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 64, seller.Config{Rules: queue.Rules{MaxPilots: 10}}).among(10 * time.Minute)
	w.start()
	h.begin(batchArray(100))
	w.pass(time.Minute)
	h.finish(h.begin(array(1)), 11*time.Minute)
}

func TestStandbysLeaveRoomForTasksThatAreHere(t *testing.T) {
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 64, seller.Config{}).among(time.Hour)
	b := w.add("b", "slurm", 64, seller.Config{Rules: queue.Rules{MaxPilots: 4}}).among(10 * time.Minute)
	b.waiting[0].Time = time.Hour
	w.start()
	for range 6 {
		a.begin(batchJob("elsewhere", 1))
	}
	w.pass(time.Minute)
	if len(b.agents) != 2 {
		t.Errorf("%d allocations wait for standbys", len(b.agents))
	}
	here := batchJob("here", 1)
	here.Here = true
	b.finish(b.begin(here), 11*time.Minute)
}

func TestAWideJobDoesNotStarveBehindASweepsPilots(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "slurm", 4, seller.Config{Rules: queue.Rules{PilotCPUs: 1}})
	w.behave = func(string, *run) (time.Duration, int) { return time.Minute + w.upTo(time.Minute), 0 }
	w.start()
	h.begin(array(1000))
	w.pass(5 * time.Minute)
	before := h.submits
	// This model of an LRM starts whatever it is given, so the test can only see that the job gets a place in its queue.
	if h.finish(h.begin(batchJob("wide", 4)), 3*time.Minute); h.submits != before+1 {
		t.Errorf("the site asked for %d more allocations", h.submits-before)
	}
}

func TestOldJobsDoNotOvertakeEachOtherInCircles(t *testing.T) {
	w := newWorld(t, 1)
	laptop, h := w.add("laptop", "none", 0, seller.Config{}), w.add("h", "slurm", 4, seller.Config{}).among(24*time.Hour)
	w.check = func() {
		if h.submits > 20 {
			t.Fatalf("3 jobs took %d allocations", h.submits)
		}
	}
	begin := func(at *host, seconds job.Seconds, then time.Duration) {
		spec := batchJob("job", 4)
		spec.Steps[0].Estimate = map[string]job.Seconds{"": seconds}
		at.begin(spec)
		w.pass(then)
	}
	w.start()
	begin(h, 2900, 150*time.Minute)
	begin(h, 2900, 630*time.Minute)
	begin(laptop, 1000, time.Minute)
	// The oldest job joins the queue anew, and outranks the others only until that relieves it of its age.
	for _, on := range []bool{true, false} {
		h.user(func() { _, _ = h.machine.Buyer.Suspend(w.now, h.job(1), on) })
		w.pass(time.Minute)
	}
	if h.submits <= 4 || len(h.agents) != 3 {
		t.Errorf("%d allocations were asked for, and %d wait", h.submits, len(h.agents))
	}
}
