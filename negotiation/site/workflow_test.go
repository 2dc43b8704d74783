package site_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
)

// step has one task if tasks is zero. A need is a name, with "each ", "failed ", "ended " or "running " before it.
func step(name string, tasks int, needs ...string) job.Step {
	s := job.Step{Name: name, Command: []string{"sh"}, Need: job.Resources{CPUs: 1}}
	if tasks > 0 {
		s.Array = job.Array{{Count: tasks, Stride: 1}}
	}
	for _, text := range needs {
		words := strings.Fields(text)
		need := job.Need{Step: words[len(words)-1]}
		for _, word := range words[:len(words)-1] {
			if word == "each" {
				need.Each = true
			} else {
				need.When = job.Stage(word)
			}
		}
		if need.When != job.WhenRunning {
			need.As = need.Step
		}
		s.Needs = append(s.Needs, need)
	}
	return s
}

func (w *world) flow(steps ...job.Step) job.Spec {
	spec := job.Spec{Name: "flow", Steps: steps}
	if err := spec.Check(); err != nil {
		w.t.Fatal(err)
	}
	return spec
}

func at(s job.Step, sites ...string) job.Step {
	s.Sites = sites
	return s
}

func (w *world) ran(name string, task int) []*run { return w.runs[taskID{"laptop-1." + name, task}] }

func (h *host) job(number uint64) *buyer.Job {
	j, _, _ := h.machine.Buyer.Find(&h.disk, job.ID{Number: number}, "")
	return j
}

// threeSites has a submit-only laptop and three equal sites.
func threeSites(t *testing.T) (w *world, laptop *host) {
	w = newWorld(t, 1)
	laptop = w.add("laptop", "none", 0, seller.Config{})
	laptop.config.LostAfter = time.Minute
	for _, name := range []string{"a", "b", "c"} {
		w.add(name, "local", 4, seller.Config{})
	}
	w.start()
	return w, laptop
}

// has reports whether a run was given the files of a successful one.
func (r *run) has(parent *run) bool {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(parent.signature())))
	return slices.ContainsFunc(r.inputs, func(in job.Input) bool {
		// The model does not open merged archives that travel as files.
		return string(in.Content.Sum) == sum || bytes.Contains(in.Content.Data, []byte(parent.signature())) || in.Path == "." && in.Content.Sum != ""
	})
}

// TestWorkflowPromises runs random graphs through the faults of TestPromises, and deletes files that sites keep.
func TestWorkflowPromises(t *testing.T) {
	for seed := range *seeds / 3 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			o := newOrdeal(t, 3*seed+seed%4/3*2)
			o.check, o.makes = o.checkMoney, func(*run) int64 { return o.rand.Int64N(2) << 20 }
			spec := o.randomFlow()
			o.onStart = func(r *run) { o.checkOrder(&spec, r) }
			if o.start(); o.trading {
				o.credit = 1000 * money.Credit
				o.agree()
				spec.Partners, spec.Budget = []string{job.AnyOwner}, new(100*money.Credit)
			}
			laptop := o.hosts[0]
			number := laptop.begin(spec)
			o.faults = 0.3
			for range 15 {
				o.pass(o.upTo(3 * time.Second))
				o.disturb(o.hosts[o.rand.IntN(len(o.hosts))])
			}
			o.mend()
			for retries := 0; o.until(time.Hour, o.quiet) && laptop.view(number).State() != buyer.Done && retries < 200; retries++ {
				laptop.user(func() {
					j := laptop.job(number)
					_, _ = laptop.machine.Buyer.Retry(o.now, &laptop.disk, j, span.Range(0, j.Tasks))
				})
			}
			v := laptop.finish(number, 0)
			if err := v.Each(&laptop.disk, 0, func(task *buyer.Task) bool {
				if made, _ := v.Files(&laptop.disk, task); task.Returns && (made.IsZero() || made.Sum != "" && !laptop.files[made.Sum]) {
					t.Errorf("the files of task %d did not come back", task.Number)
				}
				return true
			}); err != nil || v.Done+v.Skips.Len() != v.Tasks {
				t.Errorf("the job ended with %v: %v", v.Counts(), err)
			}
			o.until(time.Hour, func() bool {
				return len(o.hosts[1].disk.under("seller/ke"))+len(o.hosts[2].disk.under("seller/ke")) == 0
			})
			left := append(o.hosts[1].disk.under("seller/"), o.hosts[2].disk.under("seller/")...)
			if left = slices.DeleteFunc(left, func(key string) bool { return key == "seller/counters" || key == "seller/waits" }); len(left) > 0 {
				t.Errorf("the sellers are left with %v", left)
			}
		})
	}
}

func (o *ordeal) disturb(h *host) {
	switch act := o.rand.IntN(10); {
	case h.machine == nil:
		h.up()
	case act < 2:
		h.crash()
	case act < 5:
		h.dying = true
	case act < 6:
		h.cut = !h.cut
		o.regroup()
	case act < 7:
		o.killAgent(h)
	case act < 9 && h.name != "laptop" && h.owner == "us" && !h.machine.Seller.Busy():
		clear(h.files)
	}
}

func (o *ordeal) randomFlow() job.Spec {
	var steps []job.Step
	for i := range 2 + o.rand.IntN(7) {
		s := step(fmt.Sprint("s", i), 3*o.rand.IntN(2))
		for k := range steps {
			how := []string{"", "", "", "ended ", "failed "}[o.rand.IntN(5)]
			if len(s.Array) > 0 && len(steps[k].Array) > 0 && o.rand.IntN(3) > 0 {
				how += "each "
			}
			if o.rand.IntN(i) == 0 {
				s.Needs = append(s.Needs, step("", 0, how+steps[k].Name).Needs...)
			}
		}
		s.Retries, s.FetchNone, s.Throttle = o.rand.IntN(2), o.rand.IntN(2) == 0, len(s.Array)*o.rand.IntN(5)/4
		if o.rand.IntN(3) == 0 {
			s.Sites = []string{[]string{"desk", "cluster"}[o.rand.IntN(2)]}
		}
		steps = append(steps, s)
	}
	spec := o.flow(steps...)
	spec.Plan = plan.Names[o.rand.IntN(len(plan.Names))]
	spec.Granularity = []job.Granularity{job.Adaptive, job.Sequential, job.Distributed}[o.rand.IntN(3)]
	return spec
}

// checkOrder checks that a task starts only with the files of a success of each task that it needs done, and not beside itself.
func (o *ordeal) checkOrder(spec *job.Spec, r *run) {
	find := func(name string) *job.Step {
		return &spec.Steps[slices.IndexFunc(spec.Steps, func(s job.Step) bool { return s.Name == name })]
	}
	if slices.ContainsFunc(o.runs[r.taskID], func(before *run) bool { return !before.stopped || before.attempt >= r.attempt }) {
		o.t.Fatalf("%s starts beside or after its like", r.signature())
	}
	for _, need := range find(strings.TrimPrefix(r.job, "laptop-1.")).Needs {
		for task := range find(need.Step).Tasks() {
			if need.When == job.WhenDone && (!need.Each || task == r.task) &&
				!slices.ContainsFunc(o.ran(need.Step, task), func(p *run) bool { return p.result != nil && p.result.OK() && r.has(p) }) {
				o.t.Fatalf("%s starts without the files of %s.%d", r.signature(), need.Step, task)
			}
		}
	}
}

func TestAChainGoesOnWhileItsBuyerSleeps(t *testing.T) {
	w, laptop := threeSites(t)
	w.makes = func(*run) int64 { return 1 << 30 }
	spec := w.flow(step("one", 12), step("two", 12, "each one"), step("three", 12, "each two"), step("sum", 0, "three"))
	number := laptop.begin(spec)
	w.pass(time.Second)
	laptop.crash()
	if w.pass(35 * time.Second); w.attempts() != 36 {
		t.Fatalf("the sellers ran %d of the chains' 36 tasks by themselves", w.attempts())
	}
	laptop.up()
	laptop.finish(number, 15*time.Second)
}

func TestFilesGoStraightToWhereTheyAreNeeded(t *testing.T) {
	w, laptop := threeSites(t)
	w.makes = func(*run) int64 { return 1 << 30 }
	first := at(step("make", 0), "a")
	first.FetchNone = true
	laptop.finish(laptop.begin(w.flow(first, at(step("use", 8, "make"), "b"))), 35*time.Second)
	if w.host("b").brought["a"] != 1<<30 || len(laptop.brought) > 0 {
		t.Errorf("the site that needed the file got %v, and the buyer %v", w.host("b").brought, laptop.brought)
	}
}

func TestTasksGoToALargeFile(t *testing.T) {
	w, laptop := threeSites(t)
	w.makes = func(*run) int64 { return 100 << 30 }
	first := at(step("make", 0), "c")
	first.FetchNone = true
	if v := laptop.finish(laptop.begin(w.flow(first, step("use", 12, "make"))), 45*time.Second); v.Sites["c"].Done != 13 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}

func TestOnlyWhatIsLostIsMadeAgain(t *testing.T) {
	w, laptop := threeSites(t)
	w.makes = func(*run) int64 { return 1 << 20 }
	steps := []job.Step{
		at(step("safe", 0), "b"), step("root", 0), step("middle", 0, "root", "safe"), step("aside", 0), step("used", 0, "aside"),
		at(step("slow", 0, "used", "middle"), "a"), at(step("last", 0, "middle", "slow"), "b"),
	}
	steps[5].Needs[0].As, steps[5].Needs[1].As = "", ""
	for i := range steps {
		if steps[i].FetchNone = true; len(steps[i].Sites) == 0 {
			steps[i].Sites = []string{"b", "c"}
			steps[i].Estimate = map[string]job.Seconds{"b": 1000, "c": 10}
		}
	}
	number := laptop.begin(w.flow(steps...))
	w.until(time.Minute, func() bool { return len(w.ran("slow", 0)) > 0 })
	w.host("c").crash()
	if w.pass(30 * time.Second); !strings.Contains(laptop.view(number).Waits(laptop.members()), "files from c") {
		t.Errorf("the job waits because %q", laptop.view(number).Waits(laptop.members()))
	}
	laptop.finish(number, 5*time.Minute)
	for name, want := range map[string]int{"safe": 1, "root": 2, "middle": 2, "aside": 1, "used": 1, "slow": 1, "last": 1} {
		if got := len(w.ran(name, 0)); got != want {
			t.Errorf("%s ran %d times", name, got)
		}
	}
}

func TestRetryRunsWhatFailedAndWhatDependsOnIt(t *testing.T) {
	w, laptop := threeSites(t)
	w.behave = func(_ string, r *run) (time.Duration, int) {
		if r.job == "laptop-1.work" && r.task == 2 && r.attempt == 1 {
			return time.Second, 7
		}
		return time.Second, 0
	}
	number := laptop.begin(w.flow(step("work", 4), step("next", 4, "each work"), step("sum", 0, "next"), step("alarm", 0, "failed sum"), step("tidy", 0, "ended sum")))
	w.pass(time.Minute)
	if v := laptop.view(number); v.State() != buyer.Failed || v.Exit() != 7 || v.Done != 8 || v.Counts()[buyer.Skipped] != 2 {
		t.Fatalf("the job is %s with %v", v.State(), v.Counts())
	}
	laptop.user(func() { _, _ = laptop.machine.Buyer.Retry(w.now, &laptop.disk, laptop.job(number), span.Range(0, 11)) })
	if v := laptop.finish(number, time.Minute); w.attempts() != 13 || v.Exit() != 0 || len(w.ran("alarm", 0)) != 1 || len(w.ran("tidy", 0)) != 2 {
		t.Errorf("after %d attempts the job has %v", w.attempts(), v.Counts())
	}
}

func TestAStepCanWaitForAnotherToRun(t *testing.T) {
	w, laptop := threeSites(t)
	laptop.finish(laptop.begin(w.flow(step("server", 0), step("client", 0, "running server"))), 11*time.Second)
}

func TestAWorkflowLeavesASiteThatSlowsDown(t *testing.T) {
	w, laptop := threeSites(t)
	w.behave = func(site string, _ *run) (time.Duration, int) {
		return map[string]time.Duration{"a": 100 * time.Second, "b": 10 * time.Second, "c": 10 * time.Second}[site], 0
	}
	// The best is about 480 s, and an even split would take 3,300.
	laptop.finish(laptop.begin(w.flow(step("one", 200), step("two", 200, "each one"))), 620*time.Second)
}

func TestAWorkflowKeepsItsBudgetAndCrossesOwners(t *testing.T) {
	w := newWorld(t, 1)
	laptop, far := w.add("laptop", "none", 0, seller.Config{}), w.partner("far", "local", 4, centATask)
	w.add("near", "local", 1, seller.Config{})
	w.makes = func(*run) int64 { return 1 << 20 }
	w.start()
	far.grant("us", access.Terms{})
	spec := w.flow(at(step("one", 0), "near"), at(step("two", 10, "one"), "far"), at(step("three", 0, "two"), "near"))
	spec.Partners, spec.Budget = []string{"far"}, new(6*cent)
	number := laptop.begin(spec)
	if w.pass(time.Hour); laptop.view(number).Cost() > 6*cent || laptop.view(number).Asks == "" {
		t.Fatalf("the job has cost %s, and asks %q", laptop.view(number).Cost(), laptop.view(number).Asks)
	}
	laptop.replan(number, job.Wishes{Budget: new(money.Credit)}, func(buyer.Choice) {})
	if laptop.finish(number, time.Minute); far.brought["near"]+w.host("near").brought["far"] > 0 {
		t.Error("files passed between owners without the buyer")
	}
}

func TestAnOpenJobTakesStepsUntilItIsClosed(t *testing.T) {
	w, laptop := threeSites(t)
	spec := job.Spec{Name: "open", Open: true}
	number := laptop.begin(spec)
	add := func(steps ...job.Step) (err error) {
		laptop.user(func() { _, err = laptop.machine.Buyer.Add(laptop.job(number), steps) })
		w.pass(11 * time.Second)
		return err
	}
	if err := add(step("one", 0), at(step("two", 0), "c")); err != nil || laptop.view(number).Done != 2 || w.ran("two", 0)[0].site != "c" {
		t.Fatalf("the job has %v: %v", laptop.view(number).Counts(), err)
	}
	laptop.crash()
	laptop.up()
	if add(step("one", 0)) == nil || add(step("three", 0, "one")) != nil || !w.ran("three", 0)[0].has(w.ran("one", 0)[0]) || !laptop.view(number).Ended.IsZero() {
		t.Errorf("the job has %v", laptop.view(number).Counts())
	}
	laptop.user(func() { laptop.machine.Buyer.Close(w.now, laptop.job(number)) })
	if laptop.finish(number, time.Second); add(step("four", 0)) == nil {
		t.Error("a closed job took a step")
	}
}

func TestASuspendedJobStartsNothing(t *testing.T) {
	w, laptop := threeSites(t)
	number := laptop.begin(array(100))
	suspend := func(on bool) {
		laptop.user(func() { _, _ = laptop.machine.Buyer.Suspend(w.now, laptop.job(number), on) })
	}
	w.pass(time.Second)
	suspend(true)
	if w.pass(time.Hour); w.attempts() != 12 || laptop.view(number).State() != buyer.Suspended {
		t.Fatalf("%d tasks have started, and the job is %s", w.attempts(), laptop.view(number).State())
	}
	suspend(false)
	laptop.finish(number, 90*time.Second)
}

func TestTheSitesOfAnOwnerShareItsDataSets(t *testing.T) {
	w, laptop := threeSites(t)
	laptop.crash()
	a := w.host("a")
	a.user(func() { _ = a.machine.Catalog.Set(w.now, negotiation.Copy{Name: "ref", Site: "c", Path: "/ref"}) })
	laptop.up()
	w.pass(5 * time.Second)
	spec := array(20)
	spec.Steps[0].Data = map[string]job.BySite{"ref": nil}
	if err := laptop.machine.Catalog.Locate("", spec.Steps); err != nil {
		t.Fatal(err)
	}
	if v := laptop.finish(laptop.begin(spec), time.Minute); v.Sites["c"].Done != 20 {
		t.Errorf("the job ran at %v", v.Sites)
	}
}
