package site_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
)

// cent is what a task of ten seconds costs at 3.6 credits a core-hour.
const cent = money.Credit / 100

var centATask = seller.Config{Price: 360 * cent}

// twoSites has a submit-only laptop, a slow site that is cheap and a fast one at twice the price.
func twoSites(t *testing.T) (w *world, laptop *host) {
	w = newWorld(t, 1)
	laptop = w.add("laptop", "none", 0, seller.Config{})
	w.add("cheap", "local", 2, centATask)
	w.add("dear", "local", 8, seller.Config{Price: 720 * cent})
	w.start()
	return w, laptop
}

func timed(tasks int) job.Spec {
	spec := array(tasks)
	spec.Steps[0].Estimate = map[string]job.Seconds{"": 10}
	return spec
}

func TestABudgetStopsAJobUntilItIsRaised(t *testing.T) {
	w, laptop := twoSites(t)
	spec := array(100)
	spec.Plan, spec.Budget = plan.Fastest, new(30*cent)
	number := laptop.begin(spec)
	w.pass(time.Hour)
	if v := laptop.view(number); v.Cost() > 30*cent || v.Done < 25 || v.Done != w.attempts() || !strings.Contains(v.Asks, "--budget") {
		t.Fatalf("%d of %d attempts are done for %s credits, and the job asks %q", v.Done, w.attempts(), v.Cost(), v.Asks)
	}
	laptop.replan(number, job.Wishes{Budget: new(3 * money.Credit)}, func(buyer.Choice) {})
	laptop.finish(number, 100*time.Second)
}

func TestASellerKeepsTheBudgetOfASleepingBuyer(t *testing.T) {
	w, laptop := twoSites(t)
	w.behave = func(string, *run) (time.Duration, int) { return time.Hour, 0 }
	spec := array(1)
	spec.Sites, spec.Budget = []string{"cheap"}, new(money.Credit)
	number := laptop.begin(spec)
	w.pass(time.Second)
	laptop.crash()
	w.pass(2 * time.Hour)
	laptop.up()
	w.pass(time.Minute)
	ran := w.runs[taskID{"laptop-1", 0}]
	if cost := laptop.view(number).Cost(); len(ran) != 1 || ran[0].result.Took.Round(time.Second) != 1000*time.Second || cost != money.Credit {
		t.Errorf("a credit buys 1000 s; the first of %d attempts took %s, and the job cost %s", len(ran), ran[0].result.Took, cost)
	}
}

func TestABudgetPicksTheFastestPlanWithinIt(t *testing.T) {
	_, laptop := twoSites(t)
	spec := timed(40)
	spec.Plan, spec.Budget = plan.Fastest, new(57*cent)
	if v := laptop.finish(laptop.begin(spec), 125*time.Second); v.Cost() > 57*cent || v.Sites["dear"].Done < 14 {
		t.Errorf("the job ran at %v for %s", v.Sites, v.Cost())
	}
}

func TestADeadlineBuysJustEnoughSpeed(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(40)
	spec.Plan, spec.Deadline = plan.Cheapest, w.now.Add(105*time.Second)
	if v := laptop.finish(laptop.begin(spec), 105*time.Second); v.Sites["cheap"].Done < 18 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}

func TestReplanMovesWhatHasNotStarted(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(100)
	spec.Plan = plan.Cheapest
	number := laptop.begin(spec)
	w.pass(25 * time.Second)
	laptop.replan(number, job.Wishes{Plan: plan.Fastest}, func(buyer.Choice) {})
	if laptop.finish(number, 105*time.Second); w.attempts() != 100 {
		t.Errorf("100 tasks took %d attempts", w.attempts())
	}
}

func TestTasksStartOnlyInTheirWindow(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(100)
	spec.Sites, spec.Window = []string{"cheap"}, &job.Window{Days: 0x7f, From: 3600, Length: 300}
	w.onStart = func(*run) {
		if w.now.Hour() != 1 || w.now.Minute() > 5 {
			t.Fatalf("a task starts at %s", w.now)
		}
	}
	number := laptop.begin(spec)
	w.pass(time.Second)
	laptop.crash()
	if w.pass(2 * time.Hour); w.attempts() < 58 {
		t.Fatalf("the seller ran %d tasks in the first window", w.attempts())
	}
	laptop.up()
	w.pass(23 * time.Hour)
	laptop.finish(number, 5*time.Minute)
}

func TestTestJobsTimeEachSiteBeforeTheUserPicks(t *testing.T) {
	w, laptop := twoSites(t)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"cheap": 20 * time.Second, "dear": 5 * time.Second}[site], 0
	}
	spec := array(50)
	spec.Plan, spec.TestJobs = job.Ask, 2
	number := laptop.begin(spec)
	w.pass(time.Hour)
	if v := laptop.view(number); v.Done != 4 || w.attempts() != 4 || v.Asks == "" {
		t.Fatalf("%d tasks are done, and the job asks %q", v.Done, v.Asks)
	}
	// The dearer core is so much faster that it is the cheaper task.
	laptop.replan(number, job.Wishes{Plan: plan.Cheapest}, func(buyer.Choice) {})
	if v := laptop.finish(number, time.Minute); v.Sites["dear"].Done != 48 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}

func TestTestJobsHaveABudgetOfTheirOwn(t *testing.T) {
	w, laptop := twoSites(t)
	w.behave = func(string, *run) (time.Duration, int) { return time.Hour, 0 }
	spec := array(50)
	spec.Plan, spec.TestJobs, spec.TestBudget = job.Ask, 1, new(10*cent)
	number := laptop.begin(spec)
	w.pass(3 * time.Hour)
	if v := laptop.view(number); v.Cost() > 10*cent || v.Cost() == 0 || v.Asks == "" {
		t.Errorf("the test jobs cost %s, and the job asks %q", v.Cost(), v.Asks)
	}
}

func TestAnEditedPolicyAppliesUnlessItIsBroken(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(200)
	spec.Policy, spec.PolicyPath = "require = cpus < 4", "/policy.ad"
	number := laptop.begin(spec)
	edit := func(text string) *buyer.View {
		laptop.user(func() { laptop.machine.Buyer.Edited("/policy.ad", text) })
		w.pass(35 * time.Second)
		return laptop.view(number)
	}
	if v := edit("\nrequire = cpus >"); v.Sites["dear"].Done > 0 || !strings.Contains(v.Remark, "line 2") {
		t.Fatalf("after a broken edit the job ran at %v, with the remark %q", v.Sites, v.Remark)
	}
	before := edit("require = cpus > 4").Sites["cheap"].Done
	if v := laptop.finish(number, 5*time.Minute); v.Sites["cheap"].Done != before || before > 10 {
		t.Errorf("the site that is ruled out did %d tasks", v.Sites["cheap"].Done)
	}
}

func TestARequirementOnLoadDoesNotChaseItsOwnJob(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(40)
	spec.Require = "free_cpus >= 8"
	if v := laptop.finish(laptop.begin(spec), 55*time.Second); v.Sites["dear"].Done != 40 || w.attempts() != 40 {
		t.Errorf("the job ran at %v", v.Sites)
	}
	spec.Require = "cpus > 100"
	if q := laptop.quote(spec); !q.Hopeless() || !slices.Contains(q.Reasons(), "dear: it does not meet the requirement: cpus > 100 is false") {
		t.Errorf("the reasons are %q", q.Reasons())
	}
}

func TestFailedTasksFollowTheRepairPlan(t *testing.T) {
	w, laptop := twoSites(t)
	w.behave = func(_ string, r *run) (time.Duration, int) { return 10 * time.Second, 2 - r.attempt }
	spec := timed(2)
	spec.Steps[0].Retries, spec.Policy = 1, `plan = "cheapest"; planTypeForFaultTolerant = "safe"; safe = {"dear"}`
	if v := laptop.finish(laptop.begin(spec), 25*time.Second); v.Sites["dear"].Done != 2 || v.Sites["cheap"].Bill.Attempts != 2 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}

func TestInputsCountTowardsTheWait(t *testing.T) {
	w := newWorld(t, 1)
	here := w.add("here", "local", 1, seller.Config{})
	w.add("away", "local", 8, seller.Config{})
	w.start()
	spec := timed(4)
	spec.Steps[0].Inputs = []job.Input{bigInput(10 << 30)}
	if v := here.finish(here.begin(spec), 45*time.Second); v.Sites["here"].Done != 4 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}

func TestALaterBeginHoldsUnderANewPlan(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(100)
	spec.Plan = plan.Cheapest
	n := laptop.begin(spec)
	w.pass(25 * time.Second)
	begin := w.now.Add(time.Hour)
	laptop.replan(n, job.Wishes{Plan: plan.Fastest, Begin: begin}, func(buyer.Choice) {})
	w.pass(time.Second)
	before := w.attempts()
	w.pass(50 * time.Minute)
	if w.attempts() > before {
		t.Error(w.attempts()-before, "tasks started before --begin")
	}
}

func TestAnEditedPolicyReachesASiteThatWasAway(t *testing.T) {
	w, laptop := twoSites(t)
	spec := timed(400)
	spec.Policy, spec.PolicyPath = "require = cpus > 0", "/policy.ad"
	spec.Plan = plan.Fastest
	n := laptop.begin(spec)
	w.pass(15 * time.Second)
	w.host("cheap").crash()
	w.pass(2 * time.Second)
	laptop.user(func() { laptop.machine.Buyer.Edited("/policy.ad", "require = cpus > 4") })
	w.pass(2 * time.Second)
	w.host("cheap").up()
	if v := laptop.finish(n, time.Hour); v.Sites["cheap"].Done > 10 {
		t.Error(v.Sites)
	}
}
