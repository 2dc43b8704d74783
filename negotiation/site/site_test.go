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
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
)

func priced(credits int) seller.Config {
	return seller.Config{Price: money.Credit.Times(credits)}
}

// begin submits a job and returns its number.
func (h *host) begin(spec job.Spec) (number uint64) {
	h.t.Helper()
	h.submit(spec, func(n uint64) { number = n })
	for deadline := h.now.Add(time.Minute); number == 0; h.step() {
		if h.now.After(deadline) {
			h.t.Fatal("the job was not acknowledged")
		}
	}
	return number
}

// finish waits for a job to end with every task done, and returns it.
func (h *host) finish(number uint64, within time.Duration) *buyer.View {
	h.t.Helper()
	h.until(within, func() bool { return !h.view(number).Ended.IsZero() })
	v := h.view(number)
	if v.State() != buyer.Done {
		h.t.Fatalf("after %s the job is %s with %v: %s", within, v.State(), v.Counts(), v.Waits(h.members()))
	}
	return v
}

func (h *host) quote(spec job.Spec) (quote buyer.Quote) {
	h.user(func() { _ = h.machine.Buyer.Quote(h.now, &spec, true, func(_ time.Time, q buyer.Quote) { quote = q }) })
	h.pass(3 * time.Second)
	return quote
}

func (w *world) attempts() (n int) {
	for _, runs := range w.runs {
		n += len(runs)
	}
	return n
}

func TestSitesShareAnArrayByTheirSpeed(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("fast", "local", 4, seller.Config{})
	w.add("slow", "local", 4, seller.Config{})
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"fast": 10 * time.Second, "slow": 40 * time.Second}[site], 0
	}
	w.start()
	// The best is 400 s, and an even split would take 1,000.
	v := laptop.finish(laptop.begin(array(200)), 450*time.Second)
	if fast := v.Sites["fast"].Done; fast < 150 || w.attempts() != 200 {
		t.Errorf("the fast site did %d of 200 tasks, in %d attempts", fast, w.attempts())
	}
}

func TestTheCheapestPlanStaysAtTheCheapestSite(t *testing.T) {
	w := newWorld(t, 1)
	dear := w.add("dear", "local", 8, priced(36))
	w.add("cheap", "local", 2, priced(18))
	w.start()
	spec := array(20)
	spec.Plan = plan.Cheapest
	v := dear.finish(dear.begin(spec), 110*time.Second)
	if v.Sites["cheap"].Done != 20 || v.Cost() != money.Credit {
		t.Errorf("the job ran at %v for %s credits", v.Sites, v.Cost())
	}
}

func TestWorkLeavesALongQueue(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	stuck := w.add("stuck", "slurm", 16, seller.Config{})
	stuck.queueWait = 24 * time.Hour
	w.add("small", "slurm", 2, seller.Config{})
	w.start()
	laptop.finish(laptop.begin(array(20)), 3*time.Minute)
	if w.pass(time.Second); stuck.submits == 0 || len(stuck.agents) > 0 {
		t.Errorf("the stuck site was asked for %d allocations, and still queues %d", stuck.submits, len(stuck.agents))
	}
}

func TestASleepingBuyerLosesNothing(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("desk", "local", 2, seller.Config{})
	w.start()
	number := laptop.begin(array(30))
	w.pass(5 * time.Second)
	laptop.crash()
	if w.pass(48 * time.Hour); w.attempts() != 30 {
		t.Fatalf("the seller ran %d of 30 tasks by itself", w.attempts())
	}
	laptop.up()
	if laptop.finish(number, 5*time.Second); w.attempts() != 30 {
		t.Errorf("30 tasks took %d attempts", w.attempts())
	}
}

func TestARefusingLRMIsLeftAloneAndRecovers(t *testing.T) {
	w := newWorld(t, 1)
	cluster := w.add("cluster", "slurm", 8, seller.Config{Rules: queue.Rules{MaxQueued: 4}})
	cluster.refusal = "AssocMaxSubmitJobLimit"
	w.start()
	number := cluster.begin(array(100))
	w.pass(time.Hour)
	if waits := cluster.view(number).Waits(cluster.members()); cluster.submits > 60 || !strings.Contains(waits, cluster.refusal) {
		t.Errorf("after %d submits in an hour the job waits because %q", cluster.submits, waits)
	}
	cluster.refusal = ""
	cluster.finish(number, 20*time.Minute)
}

func TestASiteThatLosesEveryTaskWastesFew(t *testing.T) {
	w := newWorld(t, 1)
	good := w.add("good", "local", 4, priced(2))
	broken := w.add("broken", "local", 4, priced(1))
	w.onStart = func(r *run) {
		if r.site == broken.name {
			w.after(time.Millisecond, func() {
				for _, a := range broken.agents {
					a.die()
				}
			})
		}
	}
	w.start()
	spec := array(400)
	spec.Plan = plan.Cheapest
	if good.finish(good.begin(spec), 25*time.Minute); w.attempts() > 440 {
		t.Errorf("400 tasks took %d attempts", w.attempts())
	}
}

func TestAbandonedRequestsHoldNothing(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.add("a", "none", 0, seller.Config{}), w.add("b", "none", 0, seller.Config{})
	w.add("one", "local", 1, seller.Config{})
	w.add("two", "local", 1, seller.Config{})
	w.start()
	spec := array(1)
	for range 1000 {
		a.user(func() { _ = a.machine.Buyer.Quote(w.now, &spec, true, func(time.Time, buyer.Quote) {}) })
	}
	w.pass(time.Second)
	// Both pick the same slot, and the loser moves to the other.
	a.submit(spec, func(uint64) {})
	b.submit(spec, func(uint64) {})
	w.pass(time.Second)
	a.finish(1, 12*time.Second)
	b.finish(1, time.Second)
}

func TestEveryRefusalHasItsReason(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("small", "local", 2, seller.Config{})
	w.add("private", "local", 8, seller.Config{Private: true})
	silent := w.add("silent", "local", 8, seller.Config{})
	w.start()
	silent.cut = true
	spec := array(1)
	spec.Steps[0].Need.CPUs = 4
	q := laptop.quote(spec)
	for _, want := range []string{"laptop: it only submits", "small: a task needs 4 cores", "private: it runs only its own", "silent: it is silent"} {
		if !slices.ContainsFunc(q.Reasons(), func(reason string) bool { return strings.HasPrefix(reason, want) }) {
			t.Errorf("no reason starts with %q among %q", want, q.Reasons())
		}
	}
	if q.Hopeless() {
		t.Error("the job counts as hopeless, though the silent site might run it")
	}
}

func TestASmallJobIsNotStuckBehindASweep(t *testing.T) {
	w := newWorld(t, 1)
	desk := w.add("desk", "local", 4, seller.Config{})
	w.start()
	desk.begin(array(10_000))
	w.pass(time.Minute)
	wide := array(1)
	wide.Steps[0].Need.CPUs = 3
	desk.finish(desk.begin(wide), 25*time.Second)
}

func TestDependenciesOrderJobs(t *testing.T) {
	w := newWorld(t, 1)
	desk := w.add("desk", "local", 4, seller.Config{})
	w.start()
	after := func(when job.When) job.Spec {
		spec := array(1)
		spec.After = []job.Dependency{{When: when, Job: "1"}}
		return spec
	}
	first, ok, notOK := desk.begin(array(2)), desk.begin(after(job.AfterOK)), desk.begin(after(job.AfterNotOK))
	desk.crash()
	desk.up()
	second := desk.finish(ok, 25*time.Second)
	if gap := second.Ended.Sub(desk.view(first).Ended); gap < 10*time.Second || desk.view(notOK).State() != buyer.Skipped {
		t.Errorf("the second job ended %s after the first, and the third is %s", gap, desk.view(notOK).State())
	}
}

func TestPilotsAreReplacedBeforeTheirLimit(t *testing.T) {
	w := newWorld(t, 1)
	cluster := w.add("cluster", "slurm", 4, seller.Config{Rules: queue.Rules{PilotTime: 10 * time.Minute}})
	cluster.queueWait = 30 * time.Second
	w.start()
	spec := array(1000)
	spec.Steps[0].Time = 60
	// The work alone is 2,500 s.
	if cluster.finish(cluster.begin(spec), 2700*time.Second); w.attempts() != 1000 || cluster.submits < 5 || cluster.submits > 25 {
		t.Errorf("1000 tasks took %d attempts in %d allocations", w.attempts(), cluster.submits)
	}
	spec.Steps[0].Time = 3600
	if q := cluster.quote(spec); !q.Hopeless() {
		t.Errorf("a task longer than any allocation got %+v", q)
	}
}
