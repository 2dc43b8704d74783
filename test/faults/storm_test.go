package faults

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/test/clusters"
)

var seed = flag.Uint64("seed", 1, "picks the faults, their victims and their times")

// storm is a workload and the faults that strike while it runs.
type storm struct {
	jobs, tasks, slots int
	sleep              time.Duration
	// A fault begins every gap, and lasts up to longest.
	faults       int
	gap, longest time.Duration
}

func TestAShortStorm(t *testing.T) {
	clusters.Require(t)
	t.Parallel()
	storm{jobs: 6, tasks: 50, slots: 4, sleep: 400 * time.Millisecond, faults: 12, gap: 500 * time.Millisecond, longest: 3 * time.Second}.run(t)
}

// BenchmarkStorm is the full form. Its freezes and partitions are long enough for silent sites to be given up.
func BenchmarkStorm(b *testing.B) {
	for b.Loop() {
		figures := storm{jobs: 50, tasks: 400, slots: 24, sleep: 1200 * time.Millisecond, faults: 120, gap: 2 * time.Second, longest: 25 * time.Second}.run(b)
		for unit, n := range figures {
			b.ReportMetric(float64(n), unit)
		}
		if figures["faults"] < 100 || figures["late-results"] == 0 {
			b.Errorf("the storm was too mild to prove anything: %v", figures)
		}
	}
}

// fault strikes a site, and returns what undoes that, or nil if there was nothing to strike.
type fault struct {
	name   string
	strike func(r *rig, site int) (mend func())
	// heals is set if the site is itself again at once.
	heals bool
}

var faults = []fault{
	{name: "node-kills", strike: func(r *rig, site int) func() {
		if !r.signal(syscall.SIGKILL, r.pids[site]) {
			r.t.Fatalf("node %s had died by itself", r.nodes[site].Name)
		}
		return func() { r.restart(site) }
	}},
	{name: "agent-kills", heals: true, strike: func(r *rig, site int) func() {
		// An idle site has none, and passes the blow on.
		for i := range sites {
			if r.signal(syscall.SIGKILL, r.agents((site+i)%sites)...) {
				return func() {}
			}
		}
		return nil
	}},
	{name: "node-freezes", strike: func(r *rig, site int) func() { return r.freeze(r.pids[site]) }},
	{name: "partitions", strike: func(r *rig, site int) func() {
		// Two sites that are cut off at once may find themselves together.
		r.net.plug(site, 1+site%islands)
		return func() { r.net.plug(site, mainland) }
	}},
	{name: "host-freezes", strike: func(r *rig, site int) func() { return r.freeze(r.net.processes(site)...) }},
	{name: "host-kills", strike: func(r *rig, site int) func() {
		r.signal(syscall.SIGKILL, r.net.processes(site)...)
		return func() { r.restart(site) }
	}},
}

func (r *rig) freeze(pids ...int) (thaw func()) {
	r.signal(syscall.SIGSTOP, pids...)
	return func() { r.signal(syscall.SIGCONT, pids...) }
}

type event struct {
	at time.Duration
	do func()
}

// run plays the storm, checks the promises, and returns what it counted.
func (s storm) run(t testing.TB) map[string]int {
	r, random, figures := newRig(t, s.slots), rand.New(rand.NewPCG(*seed, 0)), map[string]int{}
	var events []event
	var jobs []submitted
	var hurtUntil [sites]time.Duration
	// whole picks one of the first sites that has no fault at a time, or failing that the first to be mended.
	whole := func(among int, at time.Duration) (int, time.Duration) {
		site := slices.MinFunc(random.Perm(among), func(a, b int) int { return cmp.Compare(max(hurtUntil[a], at), max(hurtUntil[b], at)) })
		return site, max(hurtUntil[site], at)
	}
	for i, planned := 0, 0; i < s.faults; i++ {
		now := time.Duration(i) * s.gap
		for ; planned*s.faults < (i+1)*s.jobs; planned++ {
			buyer, at := whole(buyers, now)
			once := planned%3 == 1
			events = append(events, event{at, func() { jobs = append(jobs, r.submit(buyer, s, once)) }})
		}
		site, at := whole(sites, now+s.gap/2)
		// Most are short, or there would be no grid left to test.
		f, lasts := faults[i%len(faults)], s.longest/time.Duration(1+random.IntN(4)*3)
		if f.heals {
			lasts = 0
		}
		hurtUntil[site] = at + lasts
		var mend func()
		events = append(events, event{at, func() {
			if mend = f.strike(r, site); mend != nil {
				figures[f.name]++
				figures["faults"]++
			}
		}}, event{at + lasts, func() {
			if mend != nil {
				mend()
			}
		}})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	began := time.Now()
	for _, e := range events {
		time.Sleep(e.at - time.Since(began))
		e.do()
	}
	r.judge(jobs, s, figures)
	t.Logf("seed %d: %v", *seed, figures)
	return figures
}

// submitted is a job that a buyer has acknowledged. Once is set if its tasks may not start twice.
type submitted struct {
	id    string
	buyer int
	once  bool
}

// script notes each start and each end of a task, and prints what tells this run from any other.
const script = `run="$SOUK_JOB $SOUK_TASK $SOUK_ATTEMPT $SOUK_SITE $$"; echo "start $run" >> "$0"; sleep $1 || exit; echo "end $run" >> "$0"; echo "$run"`

func (r *rig) submit(buyer int, s storm, once bool) submitted {
	args := []string{"submit", "--partners", "--plan", "fastest", "--estimate", s.sleep.String(), "-a", fmt.Sprint("1-", s.tasks)}
	if once {
		args = append(args, "--no-requeue")
	}
	return submitted{r.nodes[buyer].Souk(append(args, "--", "sh", "-c", script, r.evidence, fmt.Sprint(s.sleep.Seconds()))...), buyer, once}
}
