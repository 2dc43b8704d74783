package site_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
)

var seeds = flag.Uint64("seeds", 1000, "how many seeded worlds TestPromises runs")

// TestPromises drops, doubles and reorders 30% of all messages, crashes nodes between any two of their acts, cuts
// sites off and kills agents, while users submit, cancel and retry, operators drain, and tasks save themselves
// or are vacated. Every third world has partners, two layers of
// subcontractors, budgets and credit limits. Replay one world with -run 'TestPromises/^SEED$'.
func TestPromises(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			newOrdeal(t, seed).run()
		})
	}
}

// ordeal is a world and what its users know.
type ordeal struct {
	*world
	jobs []*promised
	// meddled is set once a user or a dying agent has given a task cause to run more than once, or not at all.
	meddled bool
	// trading is set in a world of several owners, and credit is what each gives the others.
	trading bool
	credit  money.Amount
	// queueing is set in a world with priorities and best-effort jobs.
	queueing bool
}

// promised is an acknowledged job.
type promised struct {
	buyer  *host
	number uint64
	step   job.Step
	budget *money.Amount
	// done is the output of each task that has been seen done.
	done map[int]string
	// retries counts the user's retries, and checked is the commit at which the records were last looked at.
	retries, checked int
}

func (p *promised) id() string { return fmt.Sprintf("%s-%d", p.buyer.name, p.number) }

func newOrdeal(t *testing.T, seed uint64) *ordeal {
	o := &ordeal{world: newWorld(t, seed)}
	o.add("laptop", "none", 0, seller.Config{})
	o.add("desk", "local", 1+o.rand.IntN(3), seller.Config{Price: 2 * money.Credit})
	o.add("cluster", "slurm", 2+o.rand.IntN(4), seller.Config{Price: 3 * money.Credit}).queueWait = o.upTo(5 * time.Second)
	if o.trading = seed%3 == 2; o.trading {
		o.addPartners()
	}
	o.add("annex", "slurm", 2, seller.Config{Price: 3 * money.Credit}).queueWait = o.upTo(time.Second)
	o.host("annex").config.Users = o.hosts[0].config.Users
	if o.queueing = seed%4 == 1; o.queueing {
		for _, h := range o.hosts {
			h.config.Rules.Queues = []queue.Named{{Name: "low"}, {Name: "high", Priority: 1}}
		}
	}
	longest := []time.Duration{50 * time.Millisecond, time.Second, 8 * time.Second}[o.rand.IntN(3)]
	failing := o.rand.IntN(3) == 0
	o.behave = func(string, *run) (time.Duration, int) {
		if failing && o.rand.IntN(5) == 0 {
			return o.upTo(longest), 3
		}
		return o.upTo(longest), 0
	}
	o.deaf = func() bool { return o.rand.IntN(4) == 0 }
	o.meddled, o.check, o.onStart = failing, o.checkJobs, o.checkStart
	return o
}

func (o *ordeal) run() {
	if o.start(); o.trading {
		o.agree()
	}
	o.faults = 0.3
	gentle := o.rand.IntN(2) == 0
	if !gentle && o.rand.IntN(2) == 0 {
		o.vacating, o.meddled = 0.1, true
	}
	o.submit(o.hosts[0])
	for range 15 {
		o.pass(o.upTo(2 * time.Second))
		h := o.hosts[o.rand.IntN(len(o.hosts))]
		switch act := o.rand.IntN(14); {
		case h.machine == nil:
			h.up()
		case act < 2:
			h.crash()
		case act < 5:
			h.dying = true
		case act < 7:
			o.submit(h)
		case act < 8:
			h.cut = !h.cut
			o.regroup()
		case gentle:
		case act < 10:
			o.killAgent(h)
		case act < 12:
			o.meddled = true
			h.drain(!h.machine.Seller.Draining())
		default:
			o.meddle()
		}
	}
	o.mend()
	if o.trading {
		o.pass(o.upTo(time.Minute))
		o.payUp()
	}
	if !o.until(2*time.Hour, o.quiet) {
		o.t.Fatalf("the grid never came to rest:\n%s", o.describe())
	}
	o.checkEnd()
}

func (o *ordeal) mend() {
	o.vacating = 0
	for _, h := range o.hosts {
		h.dying, h.cut = false, false
		h.up()
		h.drain(false)
	}
	o.regroup()
}

func (o *ordeal) submit(h *host) {
	spec := array(1 + o.rand.IntN(16))
	spec.Plan = plan.Names[o.rand.IntN(3)]
	step := &spec.Steps[0]
	step.Need.CPUs, step.Retries, step.NoRequeue = 1+o.rand.IntN(5)/4, o.rand.IntN(2), o.rand.IntN(4) == 0
	step.Batch.Own = o.rand.IntN(3) == 0
	if o.rand.IntN(4) == 0 {
		step.Throttle = 1 + o.rand.IntN(3)
	}
	if o.rand.IntN(2) == 0 {
		step.Inputs = []job.Input{bigInput(1 << 20)}
	}
	if step.Checkpoint = o.rand.IntN(3) == 0; step.Checkpoint {
		step.CheckpointEvery = new(job.Seconds(o.rand.IntN(3)))
	}
	if o.queueing {
		step.Batch.Queue = job.BySite{"": []string{"low", "high"}[o.rand.IntN(2)]}
		step.Batch.BestEffort = step.Repeatable() && o.rand.IntN(2) == 0
		o.meddled = o.meddled || step.Batch.BestEffort
	}
	if o.trading {
		o.wish(h, &spec)
	}
	h.submit(spec, func(number uint64) {
		o.jobs = append(o.jobs, &promised{buyer: h, number: number, step: *step, budget: spec.Budget, done: map[int]string{}})
	})
}

func (o *ordeal) killAgent(h *host) {
	if tags := slices.Sorted(maps.Keys(h.agents)); len(tags) > 0 {
		o.meddled = true
		h.agents[tags[o.rand.IntN(len(tags))]].die()
	}
}

func (o *ordeal) meddle() {
	if len(o.jobs) == 0 {
		return
	}
	p := o.jobs[o.rand.IntN(len(o.jobs))]
	h := p.buyer
	o.meddled = true
	h.user(func() {
		j, tasks, _ := h.machine.Buyer.Find(&h.disk, job.ID{Number: p.number}, "")
		if o.rand.IntN(2) == 0 {
			tasks = span.Of(o.rand.IntN(j.Tasks))
		}
		if o.rand.IntN(2) == 0 {
			h.machine.Buyer.Cancel(o.now, j, tasks, tasks.Len() == j.Tasks)
		} else if _, err := h.machine.Buyer.Retry(o.now, &h.disk, j, tasks); err == nil {
			p.retries++
		}
	})
}

// checkStart is promise 3: a task runs again only when its last run is over and known not to have succeeded.
func (o *ordeal) checkStart(r *run) {
	failures, stopped := 0, 0
	o.checkResumed(r)
	for _, before := range o.runs[r.taskID] {
		switch {
		case before.attempt >= r.attempt:
			o.t.Fatalf("%s starts after %s", r.signature(), before.signature())
		case !before.stopped:
			o.t.Fatalf("%s starts while %s runs", r.signature(), before.signature())
		case before.result != nil && before.result.OK():
			o.t.Fatalf("%s starts though %s succeeded", r.signature(), before.signature())
		case before.result != nil && (before.result.Outcome == work.Cancelled && o.trading || before.result.Outcome == work.Saved):
			stopped++
		case before.result != nil && before.result.Outcome == work.Preempted:
		case before.result != nil:
			failures++
		}
	}
	for _, p := range o.jobs {
		if p.id() != r.job {
			continue
		}
		if lost := len(o.runs[r.taskID]) - failures - stopped; p.step.NoRequeue && lost > p.retries {
			o.t.Fatalf("%s starts unasked, though an earlier attempt may have run", r.signature())
		}
		// One failure may have been put down to its site.
		if failures > (p.retries+1)*(p.step.Retries+2)-1 {
			o.t.Fatalf("%s starts after %d failures", r.signature(), failures)
		}
		running := 0
		for task := range p.step.Tasks() {
			if runs := o.runs[taskID{r.job, task}]; len(runs) > 0 && !runs[len(runs)-1].stopped {
				running++
			}
		}
		if p.step.Throttle > 0 && running >= p.step.Throttle {
			o.t.Fatalf("%s starts beside %d others, past the throttle", r.signature(), running)
		}
	}
}

// checkJobs is promises 1 and 2: an acknowledged job keeps every task, and a task keeps its one true result and charge.
func (o *ordeal) checkJobs() {
	o.checkMoney()
	for _, p := range o.jobs {
		h := p.buyer
		if h.machine == nil || h.machine.Unsaved() || p.checked == h.disk.commits {
			continue
		}
		p.checked = h.disk.commits
		v := h.view(p.number)
		listed, billable, billed := map[buyer.State]int{}, 0, 0
		if err := v.Each(&h.disk, 0, func(t *buyer.Task) bool {
			listed[t.State]++
			billable += o.checkTask(p, t)
			return true
		}); err != nil {
			o.t.Fatal(err)
		}
		counts, total := v.Counts(), 0
		for state, n := range counts {
			if total += n; listed[state] != n {
				o.t.Fatalf("%s counts %v, and lists %v", v.ID, counts, listed)
			}
		}
		for _, tally := range v.Sites {
			billed += tally.Bill.Attempts
		}
		if total != p.step.Tasks() || billed > billable || billed < v.Done {
			o.t.Fatalf("%s has %d of its %d tasks, %d done, and %d charges for %d results", v.ID, total, p.step.Tasks(), v.Done, billed, billable)
		}
	}
}

// checkTask returns how many of the task's runs gave a result.
func (o *ordeal) checkTask(p *promised, t *buyer.Task) (results int) {
	truth := ""
	for _, r := range o.runs[taskID{p.id(), t.Number}] {
		if r.result != nil {
			results++
		}
		if r.result != nil && r.result.OK() && r.attempt == t.Attempt && (r.site == t.Site || o.trading) {
			truth = r.signature()
		}
	}
	if t.State == buyer.Done && (truth == "" || string(t.Result.Stdout.Data) != truth) {
		o.t.Fatalf("%s.%d is done with %q, and the truth is %q", p.id(), t.Number, t.Result.Stdout.Data, truth)
	}
	if before, was := p.done[t.Number]; was && (t.State != buyer.Done || before != truth) {
		o.t.Fatalf("%s.%d was done with %q, and is now %s with %q", p.id(), t.Number, before, t.State, truth)
	}
	if t.State == buyer.Done {
		p.done[t.Number] = truth
	}
	return results
}

// quiet reports whether every job has ended and nothing of any contract or allocation is left.
func (o *ordeal) quiet() bool {
	return !slices.ContainsFunc(o.hosts, func(h *host) bool {
		return h.machine.Buyer.Busy() || len(h.disk.under("buyer/contract/")) > 0 || len(h.disk.under("seller/entry/")) > 0 ||
			h.machine.Seller.Busy() || h.machine.Broker.Busy() || len(h.machine.Seller.Tags()) > 0
	})
}

func (o *ordeal) checkEnd() {
	for _, p := range o.jobs {
		for task := range p.step.Tasks() {
			runs := o.runs[taskID{p.id(), task}]
			succeeded := slices.ContainsFunc(runs, func(r *run) bool { return r.result != nil && r.result.OK() })
			if succeeded != (p.done[task] != "") || !o.meddled && (len(runs) != 1 || !succeeded) {
				o.t.Fatalf("%s.%d ran %d times, succeeded is %v, and its result is %q", p.id(), task, len(runs), succeeded, p.done[task])
			}
		}
	}
	o.checkFreed()
	bought, sold := o.books()
	charges, results := 0, 0
	for key, bill := range bought {
		if !strings.Contains(key, "(resold)") {
			charges += bill.Attempts
		}
	}
	for _, runs := range o.runs {
		for _, r := range runs {
			if r.billed() {
				results++
			}
		}
	}
	if !maps.Equal(bought, sold) || charges != results {
		o.t.Fatalf("for %d results the buyers' books hold %d charges: %v, and the sellers': %v", results, charges, bought, sold)
	}
}

func (o *ordeal) describe() string {
	var text strings.Builder
	for _, p := range o.jobs {
		v := p.buyer.view(p.number)
		fmt.Fprintf(&text, "%s %v %+v: %s\n", v.ID, v.Counts(), v.Holdings, v.Waits(p.buyer.members()))
	}
	for _, h := range o.hosts {
		fmt.Fprintln(&text, h.name, h.disk.under("buyer/contract/"), h.disk.under("seller/"), h.disk.under("subcontract/"))
	}
	return text.String()
}
