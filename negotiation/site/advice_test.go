package site_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
)

// advice lists all that the site has given, oldest first.
func (h *host) advice() []advice.Advice {
	h.user(func() {})
	list, err := buyer.Advice(&h.disk, nil, "", 1000)
	if err != nil {
		h.t.Fatal(err)
	}
	slices.Reverse(list)
	return list
}

// awaitAdvice returns the first advice in a state.
func (h *host) awaitAdvice(state advice.State, within time.Duration) advice.Advice {
	h.t.Helper()
	is := func(a advice.Advice) bool { return a.State == state }
	if !h.until(within, func() bool { return slices.ContainsFunc(h.advice(), is) }) {
		h.t.Fatalf("no advice is %s after %s: %+v", state, within, h.advice())
	}
	return h.advice()[slices.IndexFunc(h.advice(), is)]
}

func (h *host) answer(a advice.Advice, accept bool) (err error) {
	h.user(func() { _, err = h.machine.Buyer.AnswerAdvice(h.now, &h.disk, a.ID(), "", accept) })
	return err
}

// only fails unless the site has given just this advice.
func (h *host) only(state advice.State, cause advice.Cause, tasks int, from, to string) advice.Advice {
	h.t.Helper()
	list := h.advice()
	if len(list) != 1 || list[0].State != state || list[0].Cause != cause || list[0].Tasks != tasks || list[0].From != from || list[0].To != to {
		h.t.Fatalf("want %s advice on %s for %d tasks from %q to %q, and got %+v", state, cause, tasks, from, to, list)
	}
	return list[0]
}

// interS is the testbed of the paper. So many of the tasks that start at a site are troubled.
func interS(t *testing.T, name, site string, troubled int, trouble func() (time.Duration, int)) (*host, job.Spec) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("davinchi", "local", 16, seller.Config{Price: 1_872_000})
	w.add("kuruwa", "local", 40, seller.Config{Price: 3_600_000})
	spec := array(42)
	spec.Plan, spec.Steps[0].Estimate = name, map[string]job.Seconds{"davinchi": 120, "kuruwa": 70}
	w.behave = func(at string, _ *run) (time.Duration, int) {
		if at == site && troubled > 0 {
			troubled--
			return trouble()
		}
		return spec.Steps[0].EstimateAt(at), 0
	}
	w.start()
	return laptop, spec
}

func TestTable5FailedTasksMoveByThemselves(t *testing.T) {
	laptop, spec := interS(t, "performance-prior", "kuruwa", 2, func() (time.Duration, int) { return 20 * time.Second, 137 })
	spec.Steps[0].Retries = 1
	v := laptop.finish(laptop.begin(spec), 145*time.Second)
	if a := laptop.only(advice.Used, advice.Failure, 2, "kuruwa", "davinchi"); a.CostChange != 124_800-140_000 || v.Sites["davinchi"].Done != 4 {
		t.Errorf("the cost changes by %s, and the tasks ran at %v", a.CostChange, v.Sites)
	}
}

func TestTable5SlowTasksMoveByThemselvesIfThatIsCheaper(t *testing.T) {
	laptop, spec := interS(t, "performance-prior", "kuruwa", 10, func() (time.Duration, int) { return 308 * time.Second, 0 })
	v := laptop.finish(laptop.begin(spec), 300*time.Second)
	a := laptop.only(advice.Used, advice.Slowdown, 10, "kuruwa", "davinchi")
	if a.CostChange != 624_000-700_000 || a.TimeChange >= 0 || v.Sites["davinchi"].Done != 12 || v.Cost() != 2_924_800+a.CostChange {
		t.Errorf("the advice is %+v, and the job ran at %v for %s", a, v.Sites, v.Cost())
	}
}

func TestTable5ADearerMoveWaitsForTheUser(t *testing.T) {
	for _, answer := range []advice.State{advice.Used, advice.Denied, advice.Expired} {
		t.Run(string(answer), func(t *testing.T) {
			laptop, spec := interS(t, "cost-prior", "davinchi", 14, func() (time.Duration, int) { return 313 * time.Second, 0 })
			number := laptop.begin(spec)
			a := laptop.awaitAdvice(advice.Proposed, 200*time.Second)
			laptop.crash()
			laptop.cut = true
			laptop.up()
			laptop.pass(5 * time.Second)
			laptop.cut = false
			laptop.regroup()
			laptop.pass(15 * time.Second)
			if laptop.only(advice.Proposed, advice.Slowdown, 14, "davinchi", "kuruwa"); a.CostChange != 980_000-873_600 || laptop.attempts() != 42 {
				t.Fatalf("the cost changes by %s, and %d attempts have been made", a.CostChange, laptop.attempts())
			}
			if answer != advice.Expired {
				if err := laptop.answer(a, answer == advice.Used); err != nil {
					t.Fatal(err)
				}
			}
			v := laptop.finish(number, 150*time.Second)
			if laptop.only(answer, advice.Slowdown, 14, "davinchi", "kuruwa"); v.Sites["kuruwa"].Done == 40 != (answer == advice.Used) {
				t.Errorf("the job ran at %v", v.Sites)
			}
			if err := laptop.answer(a, true); !errors.Is(err, buyer.ErrRefused) {
				t.Errorf("a second answer gave %v", err)
			}
		})
	}
}

func twins(t *testing.T, seed uint64, cores int) (*world, *host) {
	w := newWorld(t, seed)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	for _, name := range []string{"a", "b"} {
		w.add(name, "local", cores, seller.Config{})
	}
	for _, h := range w.hosts {
		h.config.LostAfter = 15 * time.Minute
	}
	w.start()
	return w, laptop
}

func TestTasksThatJustDifferAreNotRestarted(t *testing.T) {
	for seed := range uint64(40) {
		w, laptop := twins(t, seed, 2+int(seed%7))
		w.behave = func(string, *run) (time.Duration, int) {
			return time.Duration((1 + w.rand.ExpFloat64()*float64(seed%4+1)) * float64(20*time.Second)), 0
		}
		if laptop.finish(laptop.begin(array(30)), 2*time.Hour); w.attempts() != 30 {
			t.Errorf("seed %d: 30 tasks took %d attempts: %+v", seed, w.attempts(), laptop.advice())
		}
	}
}

func TestALoneLateTaskIsRestartedOnlyIfItsUserAgrees(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.behave = func(string, *run) (time.Duration, int) { return 50 * time.Second, 0 }
	laptop.finish(laptop.begin(timed(1)), 51*time.Second)
	laptop.only(advice.Expired, advice.Slowdown, 1, "a", "b")
}

func TestATaskIsNotMovedBackAndForth(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.behave = func(string, *run) (time.Duration, int) { return 10 * time.Minute, 0 }
	spec := array(1)
	spec.Steps[0].Estimate = map[string]job.Seconds{"a": 10, "b": 10}
	if laptop.finish(laptop.begin(spec), 11*time.Minute); w.attempts() != 2 {
		t.Errorf("the task took %d attempts: %+v", w.attempts(), laptop.advice())
	}
}

func TestAWorkflowsRunningTasksLeaveASlowSite(t *testing.T) {
	w, laptop := twins(t, 1, 4)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"a": time.Hour, "b": 10 * time.Second}[site], 0
	}
	first := step("first", 8)
	first.Estimate = map[string]job.Seconds{"": 10}
	laptop.finish(laptop.begin(w.flow(first, at(step("last", 0, "first"), "b"))), time.Minute)
	laptop.only(advice.Used, advice.Slowdown, 4, "a", "b")
}

// cheapJob has a cheap site with a long job, and a dear one that is fast if it is there.
func cheapJob(t *testing.T, prepare func(cheap, dear *host)) (w *world, laptop *host, number uint64) {
	w = newWorld(t, 1)
	laptop = w.add("laptop", "none", 0, seller.Config{})
	prepare(w.add("cheap", "slurm", 2, centATask), w.add("dear", "local", 8, seller.Config{Price: 720 * cent}))
	w.start()
	spec := timed(100)
	spec.Plan = plan.Cheapest
	return w, laptop, laptop.begin(spec)
}

func TestAPlanThatHoldsGetsNoAdvice(t *testing.T) {
	_, laptop, number := cheapJob(t, func(_, _ *host) {})
	if v := laptop.finish(number, 10*time.Minute); len(laptop.advice()) > 0 || v.Cost() != money.Credit {
		t.Errorf("the job cost %s, with the advice %+v", v.Cost(), laptop.advice())
	}
}

func TestALongQueueIsWorthAsking(t *testing.T) {
	_, laptop, number := cheapJob(t, func(cheap, _ *host) { cheap.queueWait = 24 * time.Hour })
	a := laptop.awaitAdvice(advice.Proposed, time.Minute)
	if err := laptop.answer(a, true); err != nil || a.Cause != advice.Queue || a.CostChange != cent.Times(a.Tasks) {
		t.Fatalf("%+v: %v", a, err)
	}
	laptop.pass(5 * time.Minute)
	if done := laptop.view(number).Sites["dear"].Done; done != a.Tasks {
		t.Errorf("%d tasks were to move, and %d did", a.Tasks, done)
	}
}

func TestANewSiteIsOfferedIfDearerAndUsedIfCheaper(t *testing.T) {
	for price, state := range map[money.Amount]advice.State{720 * cent: advice.Proposed, 180 * cent: advice.Used} {
		w, laptop, _ := cheapJob(t, func(_, dear *host) { dear.owner = "" })
		w.pass(20 * time.Second)
		w.add("new", "local", 8, seller.Config{Price: price}).up()
		if a := laptop.awaitAdvice(state, time.Minute); a.Cause != advice.NewSite || a.To != "new" || a.TimeChange >= 0 || a.CostChange > 0 != (state == advice.Proposed) {
			t.Errorf("at %s the advice is %+v", price, a)
		}
	}
}

func TestABudgetThatWillNotLastIsRaisedOnlyByItsUser(t *testing.T) {
	w, laptop := twoSites(t)
	spec := array(100)
	spec.Plan, spec.Budget = plan.Cheapest, new(30*cent)
	number := laptop.begin(spec)
	w.pass(10 * time.Minute)
	a := laptop.awaitAdvice(advice.Proposed, 0)
	if cost := laptop.view(number).Cost(); cost > 30*cent || a.Cause != advice.Budget || a.Budget < money.Credit || len(laptop.advice()) > 3 {
		t.Fatalf("after spending %s the advice is %+v", cost, laptop.advice())
	}
	if err := laptop.answer(a, true); err != nil {
		t.Fatal(err)
	}
	laptop.finish(number, 10*time.Minute)
}

func TestARepairPastTheBudgetAsks(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(2)
	spec.Plan, spec.Budget = plan.Cheapest, new(3*cent)
	number := laptop.begin(spec)
	w.pass(time.Second)
	for _, a := range w.host("cheap").agents {
		a.die()
	}
	w.host("cheap").drain(true)
	a := laptop.awaitAdvice(advice.Proposed, time.Minute)
	if w.pass(time.Minute); a.Cause != advice.Failure || a.CostChange != 2*cent || laptop.view(number).Cost() > 3*cent || laptop.answer(a, true) != nil {
		t.Fatalf("the advice is %+v", laptop.advice())
	}
	laptop.finish(number, time.Minute)
}

func TestADeadlineThatTheBudgetCannotMeetAsks(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(40)
	spec.Plan, spec.Deadline, spec.Budget = plan.Cheapest, w.now.Add(105*time.Second), new(45*cent)
	number := laptop.begin(spec)
	if a := laptop.awaitAdvice(advice.Proposed, time.Second); a.Cause != advice.Deadline || a.TimeChange >= 0 || laptop.answer(a, true) != nil {
		t.Fatalf("the advice is %+v", a)
	}
	laptop.finish(number, 105*time.Second)
}

func (w *world) takes(d time.Duration) {
	w.behave = func(string, *run) (time.Duration, int) { return d, 0 }
}

func TestTimeSuspendedIsNotSlowness(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	// The first attempt stands still for an hour.
	w.behave = func(_ string, r *run) (time.Duration, int) {
		return time.Duration(2-min(len(w.runs[r.taskID])-1, 1)) * time.Hour, 0
	}
	spec := array(1)
	spec.Steps[0].Estimate = map[string]job.Seconds{"a": 3600, "b": 3600}
	number := laptop.begin(spec)
	for _, on := range []bool{true, false} {
		w.pass(map[bool]time.Duration{true: 50 * time.Minute, false: time.Hour}[on])
		laptop.user(func() { _, _ = laptop.machine.Buyer.Suspend(w.now, laptop.job(number), on) })
	}
	if laptop.finish(number, 2*time.Hour); w.attempts() != 1 {
		t.Errorf("it took %d attempts: %+v", w.attempts(), laptop.advice())
	}
}

func TestAThrottledTaskThatIsKilledToMoveDoesMove(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"a": 3 * time.Minute, "b": time.Minute}[site], 0
	}
	w.host("b").drain(true)
	spec := array(20)
	spec.Steps[0].Throttle, spec.Steps[0].Estimate = 2, map[string]job.Seconds{"a": 60, "b": 60}
	number := laptop.begin(spec)
	w.pass(time.Second)
	w.host("b").drain(false)
	laptop.awaitAdvice(advice.Used, 3*time.Minute)
	if w.pass(20 * time.Second); w.running("b") == 0 {
		v := laptop.finish(number, 3*time.Hour)
		t.Errorf("no task moved at once; in the end a did %d and b %d in %d attempts, after %s: %+v", v.Sites["a"].Done, v.Sites["b"].Done, w.attempts(), v.Ended.Sub(v.Submitted), laptop.advice())
	}
}

func TestAUsersBudgetIsNotTheJobs(t *testing.T) {
	w, h := annWorld(t, new(10*cent))
	spec := timed(100)
	spec.User, spec.Budget = "ann", new(100*money.Credit)
	spec.Steps[0].Estimate = nil
	h.begin(spec)
	w.pass(10 * time.Minute)
	if slices.ContainsFunc(h.advice(), func(a advice.Advice) bool { return a.State == advice.Proposed && a.Budget > 0 }) {
		t.Errorf("a higher budget for the job would not help: %+v", h.advice())
	}
}

func TestADeniedRestartIsNotProposedForAThirdSite(t *testing.T) {
	w, laptop := twins(t, 1, 2)
	w.add("c", "local", 2, seller.Config{}).up()
	w.pass(10 * time.Second)
	w.takes(30 * time.Minute)
	spec := array(1)
	spec.Steps[0].Estimate = map[string]job.Seconds{"": 600}
	number := laptop.begin(spec)
	if err := laptop.answer(laptop.awaitAdvice(advice.Proposed, time.Hour), false); err != nil {
		t.Fatal(err)
	}
	if laptop.finish(number, time.Hour); len(laptop.advice()) > 1 {
		t.Errorf("the user was asked again: %+v", laptop.advice())
	}
}
