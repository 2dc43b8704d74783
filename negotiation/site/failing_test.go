package site_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
)

func fourSites(t *testing.T, lrm string) (*world, *host) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	for i := range 4 {
		w.add(fmt.Sprint("site", i), lrm, 8, priced(1+i))
	}
	w.start()
	return w, laptop
}

func TestASiteThatFailsEverythingWastesFewAndIsUsedAgain(t *testing.T) {
	for _, name := range []string{plan.Cheapest, plan.Fastest, plan.Balanced} {
		for retries := range 2 {
			for _, lrm := range []string{"local", "slurm"} {
				t.Run(fmt.Sprint(name, retries, lrm), func(t *testing.T) {
					w, laptop := fourSites(t, lrm)
					mended := w.now.Add(25 * time.Second)
					w.behave = func(site string, _ *run) (time.Duration, int) {
						if site == "site0" && w.now.Before(mended) {
							return 5 * time.Millisecond, 127
						}
						return 10 * time.Second, 0
					}
					spec := array(500)
					spec.Plan, spec.Steps[0].Retries = name, retries
					if v := laptop.finish(laptop.begin(spec), 15*time.Minute); w.attempts() >= 525 || v.Sites["site0"].Done < 30 {
						t.Errorf("500 tasks took %d attempts, at %v", w.attempts(), v.Sites)
					}
				})
			}
		}
	}
}

func TestASiteThatBreaksMidwayFailsNoTask(t *testing.T) {
	w, laptop := fourSites(t, "local")
	breaks := w.now.Add(time.Minute)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		if site == "site0" && w.now.After(breaks) {
			return 5 * time.Millisecond, 1
		}
		return 10 * time.Second, 0
	}
	spec := array(500)
	spec.Plan = plan.Cheapest
	number := laptop.begin(spec)
	w.pass(65 * time.Second)
	laptop.crash()
	laptop.up()
	if laptop.finish(number, 15*time.Minute); w.attempts() >= 540 || laptop.advice()[0].Cause != advice.Failure {
		t.Errorf("500 tasks took %d attempts: %+v", w.attempts(), laptop.advice())
	}
}

func TestACommandsOwnFailuresStand(t *testing.T) {
	for name, c := range map[string]struct {
		fails        func(task int) bool
		failed, more int
	}{
		"all":      {func(int) bool { return true }, 200, 0},
		"one":      {func(task int) bool { return task == 7 }, 1, 0},
		"every 2":  {func(task int) bool { return task%2 == 0 }, 100, 0},
		"in a row": {func(task int) bool { return task < 40 }, 40, 40},
	} {
		for _, p := range []string{plan.Cheapest, plan.Fastest} {
			t.Run(name+" "+p, func(t *testing.T) {
				w, laptop := fourSites(t, "local")
				w.behave = func(_ string, r *run) (time.Duration, int) {
					if c.fails(r.task) {
						return 5 * time.Millisecond, 3
					}
					return 10 * time.Second, 0
				}
				spec := array(200)
				spec.Plan = p
				number := laptop.begin(spec)
				w.until(10*time.Minute, func() bool { return !laptop.view(number).Ended.IsZero() })
				v := laptop.view(number)
				if v.Failed[3] != c.failed || v.Done != 200-c.failed || w.attempts() > 200+c.more || v.Ended.IsZero() {
					t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
				}
				for i := range 4 {
					if index := laptop.machine.Buyer.Index(w.now, fmt.Sprint("site", i)); index.Level() < 1 {
						t.Errorf("site%d has %v", i, index)
					}
				}
			})
		}
	}
}

// stranded has a job of two tasks at site a, which is then cut off for longer than lost_after.
func stranded(t *testing.T, takes time.Duration, prepare func(*world, *job.Spec)) (w *world, laptop *host, number uint64) {
	w, laptop = twins(t, 1, 2)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"a": takes, "b": 10 * time.Second}[site], 0
	}
	w.host("b").drain(true)
	spec := array(2)
	prepare(w, &spec)
	number = laptop.begin(spec)
	w.pass(5 * time.Second)
	w.host("b").drain(false)
	w.host("a").cut = true
	w.regroup()
	w.pass(16 * time.Minute)
	return w, laptop, number
}

func (w *world) heal() {
	for _, h := range w.hosts {
		h.cut = false
	}
	w.regroup()
	w.pass(time.Minute)
}

func TestALateResultOfATaskThatRanAgainIsIgnored(t *testing.T) {
	w, laptop, number := stranded(t, time.Minute, func(*world, *job.Spec) {})
	w.heal()
	if v := laptop.finish(number, 0); v.Sites["b"].Done != 2 || v.Sites["a"].Bill.Attempts != 0 || w.host("a").machine.Seller.Busy() {
		t.Errorf("the job ran at %v", v.Sites)
	}
	laptop.only(advice.Used, advice.Failure, 2, "a", "b")
}

func TestTasksWithNowhereElseToGoAreNotGivenUp(t *testing.T) {
	w, laptop, number := stranded(t, time.Minute, func(_ *world, spec *job.Spec) { spec.Sites = []string{"a"} })
	w.heal()
	if laptop.finish(number, 0); w.attempts() != 2 {
		t.Errorf("2 tasks took %d attempts", w.attempts())
	}
}

func TestUnknownTasksTakeTheirLateResults(t *testing.T) {
	for name, prepare := range map[string]func(*world, *job.Spec){
		"array": func(_ *world, spec *job.Spec) { spec.Steps[0].NoRequeue = true },
		"workflow": func(w *world, spec *job.Spec) {
			first := step("first", 2)
			first.NoRequeue = true
			*spec = w.flow(first, at(step("last", 0, "first"), "a"))
		},
	} {
		for _, takes := range []time.Duration{time.Minute, time.Hour} {
			t.Run(fmt.Sprint(name, takes), func(t *testing.T) {
				w, laptop, number := stranded(t, takes, prepare)
				if v := laptop.view(number); v.Unknown != 2 || v.State() != buyer.Failed {
					t.Fatalf("the job is %s with %v", v.State(), v.Counts())
				}
				laptop.crash()
				laptop.up()
				w.heal()
				if v := laptop.finish(number, 2*time.Hour); w.attempts() != v.Tasks || v.Unknown != 0 {
					t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
				}
			})
		}
	}
}

func TestRetryingAnUnknownTaskForgoesItsLateResult(t *testing.T) {
	w, laptop, number := stranded(t, time.Hour, func(_ *world, spec *job.Spec) { spec.Steps[0].NoRequeue = true })
	laptop.user(func() {
		j, _, _ := laptop.machine.Buyer.Find(&laptop.disk, job.ID{Number: number}, "")
		if n, err := laptop.machine.Buyer.Retry(w.now, &laptop.disk, j, span.Of(1)); n != 1 || err != nil {
			t.Fatalf("%d tasks were retried: %v", n, err)
		}
	})
	w.pass(time.Minute)
	w.heal()
	first := w.runs[taskID{"laptop-1", 1}][0]
	if v := laptop.finish(number, time.Hour); v.Sites["a"].Done != 1 || v.Sites["b"].Done != 1 || first.result.OK() {
		t.Errorf("the job ran at %v, and the first attempt ended as %+v", v.Sites, first.result)
	}
}

func TestWithNoOtherSiteInReachTheUserDecides(t *testing.T) {
	w := newWorld(t, 1)
	desk, far := w.add("desk", "local", 1, priced(2)), w.add("far", "local", 2, priced(1))
	desk.config.LostAfter = time.Minute
	w.start()
	spec := array(2)
	spec.Plan = plan.Cheapest
	number := desk.begin(spec)
	w.pass(time.Second)
	far.cut = true
	w.regroup()
	w.pass(time.Hour)
	if a := desk.only(advice.Proposed, advice.Failure, 2, "far", "desk"); w.attempts() != 2 || desk.answer(a, true) != nil {
		t.Fatalf("2 tasks have had %d attempts", w.attempts())
	}
	desk.finish(number, time.Minute)
}

func (h *host) ends(number uint64, within time.Duration) *buyer.View {
	h.until(within, func() bool { return !h.view(number).Ended.IsZero() })
	return h.view(number)
}

func (w *world) breaks(bad string, takes time.Duration) {
	w.behave = func(site string, _ *run) (time.Duration, int) {
		if site == bad {
			return 5 * time.Millisecond, 127
		}
		return takes, 0
	}
}

func TestAFailingSiteIsFoundOutThoughSitesHaveQueues(t *testing.T) {
	for _, wait := range []time.Duration{time.Minute, 5 * time.Minute} {
		t.Run(wait.String(), func(t *testing.T) {
			w, laptop := fourSites(t, "slurm")
			for _, h := range w.hosts {
				h.queueWait = wait
			}
			w.breaks("site0", 10*time.Second)
			spec := array(500)
			spec.Plan = plan.Cheapest
			if v := laptop.ends(laptop.begin(spec), time.Hour); v.Done != 500 {
				t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
			}
		})
	}
}

func TestASiteThatBreaksWhileOlderTasksRunFailsFew(t *testing.T) {
	for retries, most := range []int{525, 550} {
		w, laptop := fourSites(t, "local")
		breaks := w.now.Add(5 * time.Minute)
		w.behave = func(site string, _ *run) (time.Duration, int) {
			if site == "site0" && w.now.After(breaks) {
				return 5 * time.Millisecond, 1
			}
			return time.Minute + w.upTo(20*time.Second), 0
		}
		spec := array(500)
		spec.Plan, spec.Steps[0].Retries = plan.Cheapest, retries
		if v := laptop.ends(laptop.begin(spec), 3*time.Hour); v.Done < 495 || w.attempts() > most {
			t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
		}
	}
}

func TestAProbeInALongQueueDoesNotHoldUpTheJob(t *testing.T) {
	w, laptop := fourSites(t, "slurm")
	w.breaks("site0", 10*time.Second)
	spec := array(500)
	spec.Plan = plan.Cheapest
	number := laptop.begin(spec)
	w.pass(40 * time.Second)
	w.host("site0").queueWait = 48 * time.Hour
	if v := laptop.ends(number, 3*time.Hour); v.Ended.IsZero() {
		t.Errorf("with three sites idle the job has %v: %s", v.Counts(), v.Waits(laptop.members()))
	}
}

func TestATestJobAtALostSiteRunsElsewhere(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.host("b").drain(true)
	spec := array(10)
	spec.TestJobs = 1
	number := laptop.begin(spec)
	w.pass(2 * time.Second)
	w.host("a").cut = true
	w.host("b").drain(false)
	w.regroup()
	laptop.finish(number, 3*time.Hour)
}

func TestAJobAtTheOnlyOtherSiteCanBeCancelledWhenThatIsGone(t *testing.T) {
	w := newWorld(t, 1)
	laptop, far := w.add("laptop", "none", 0, seller.Config{}), w.add("far", "local", 2, seller.Config{})
	laptop.config.LostAfter = time.Minute
	w.start()
	number := laptop.begin(array(2))
	w.pass(time.Second)
	far.cut = true
	w.regroup()
	laptop.awaitAdvice(advice.Proposed, 5*time.Minute)
	laptop.user(func() { laptop.machine.Buyer.Cancel(w.now, laptop.job(number), span.Range(0, 2), true) })
	if v := laptop.ends(number, time.Hour); v.Ended.IsZero() && len(v.Proposals) == 0 {
		t.Errorf("the job neither ends nor asks: %+v", laptop.advice())
	}
}

func TestAnInquiryOutlivesAMomentOffline(t *testing.T) {
	w, laptop := fourSites(t, "local")
	w.breaks("site0", 10*time.Second)
	spec := array(500)
	spec.Plan = plan.Cheapest
	number := laptop.begin(spec)
	w.pass(1500 * time.Millisecond)
	laptop.cut = true
	w.regroup()
	w.pass(10 * time.Second)
	w.heal()
	if v := laptop.ends(number, time.Hour); v.Done != 500 {
		t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
	}
}

func TestADefaultJobWithOneBadClusterOfTwo(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("a", "slurm", 8, seller.Config{}).queueWait = 30 * time.Second
	w.add("b", "slurm", 8, seller.Config{}).queueWait = 3 * time.Minute
	w.start()
	w.breaks("a", time.Minute)
	if v := laptop.ends(laptop.begin(array(200)), 2*time.Hour); v.Done != 200 {
		t.Errorf("%d attempts gave %v", w.attempts(), v.Counts())
	}
}
