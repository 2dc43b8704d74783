package schedule

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

func randomProblem(r *rand.Rand) *Problem {
	seconds := func(n int) time.Duration { return time.Duration(r.IntN(n)) * time.Second }
	sometimes := func(n int) int { return r.IntN(n) * (r.IntN(4) / 3) }
	p := &Problem{Transfer: link(seconds(2), 1e6), Granularity: []job.Granularity{job.Adaptive, job.Distributed, job.Sequential}[r.IntN(3)]}
	for s := range r.IntN(5) {
		cores := availability.Openings{{Slots: r.IntN(5), In: seconds(2)}, {Slots: r.IntN(4), In: seconds(30)}}
		p.Sites = append(p.Sites, Site{Cores: cores.Tidy(99), Name: fmt.Sprint(s), Price: money.Amount(r.IntN(4)) * money.Credit, Rank: r.Float64()})
	}
	running := r.IntN(2) == 0
	for i := range 1 + r.IntN(10) {
		step := Step{Tasks: []int{1, 1, 1, 7, 7, 12, 0}[r.IntN(7)], Makes: r.Int64N(9e6), Throttle: sometimes(5)}
		for _, site := range p.Sites {
			run := Run{Cores: []int{0, 1, 1, 1, 2, 3}[r.IntN(6)], Time: seconds(20), After: time.Duration(sometimes(20)) * time.Second}
			run.Cost = site.Price.Over(run.Time)
			step.Runs = append(step.Runs, run)
		}
		for range min(i, r.IntN(4)) {
			step.Needs = append(step.Needs, Need{r.IntN(i), r.IntN(2) == 0, r.IntN(8) == 0, r.IntN(2) == 0, int64(sometimes(5e6))})
		}
		p.Steps = append(p.Steps, step)
		for k := 0; running && k < step.Tasks; k++ {
			task := Task{State: State(sometimes(3))}
			if task.State != Free {
				task.Site = int32(r.IntN(len(p.Sites)+1) - 1)
			}
			if task.State == Settled {
				task.Ends, task.Made = seconds(3), int64(sometimes(9e6))
			}
			p.Tasks = append(p.Tasks, task)
		}
	}
	return p
}

// check holds a draft against the problem task by task, with none of the drafter's short cuts.
func check(t *testing.T, g *graph, d *draft) {
	t.Helper()
	sum := plan.Plan{Tasks: make([]int, len(g.Sites))}
	held := make([][]use, len(g.Sites))
	for i, step := range g.Steps {
		var running, started []use
		for n := g.first[i]; n < g.first[i+1]; n++ {
			at, task := d.tasks[n], g.task(n)
			site := int(at.site)
			sum.Finish = max(sum.Finish, at.end)
			if task.State != Free && at.site != task.Site {
				t.Fatalf("task %d left site %d for %d", n, task.Site, site)
			}
			if task.State == Settled {
				running = append(running, use{0, task.Ends, 1})
				continue
			}
			if site == Nowhere {
				for s, r := range step.Runs {
					if task.State == Free && g.can(s, r) {
						t.Fatalf("task %d has no site, though %d can run it", n, s)
					}
				}
				continue
			}
			r := step.Runs[site]
			sum.Tasks[site]++
			sum.Cost += r.Cost
			switch {
			case at.start < r.After || at.end-at.start != max(r.Time, 1):
				t.Fatalf("task %d is %+v for %+v", n, at, r)
			case g.can(site, r):
				held[site], started = append(held[site], use{at.start, at.end, r.Cores}), append(started, use{at.start, at.end, 1})
			case task.State == Free:
				t.Fatalf("task %d cannot run at %d", n, site)
			}
			checkNeeds(t, g, d, i, n)
		}
		if step.Throttle > 0 {
			checkRoom(t, started, running, availability.Openings{{Slots: step.Throttle}})
		}
	}
	for s, site := range g.Sites {
		checkRoom(t, held[s], nil, site.Cores)
	}
	if !reflect.DeepEqual(sum, d.Plan) {
		t.Fatalf("the plan is %v, and the tasks add up to %v", d.Plan, sum)
	}
}

func checkNeeds(t *testing.T, g *graph, d *draft, step, task int) {
	t.Helper()
	at, index := d.tasks[task], task-g.first[step]
	for _, need := range g.Steps[step].Needs {
		for k := range g.Steps[need.Step].Tasks {
			if g.each(step, &need) && k != index {
				continue
			}
			parent := d.tasks[g.first[need.Step]+k]
			ready := parent.end
			if need.Start {
				ready = parent.start
			}
			if parent.site != at.site {
				ready += g.Transfer(int(parent.site), int(at.site), g.bytes(&need, g.first[need.Step]+k))
			}
			if at.start < ready {
				t.Fatalf("task %d starts at %v, and %+v is met at %v", task, at.start, need, ready)
			}
		}
	}
	if l := g.leader(step); l >= 0 && g.Granularity == job.Sequential && g.task(task).State == Free {
		if home := d.tasks[g.first[l]+index].site; home != Nowhere && home != at.site && g.can(int(home), g.Steps[step].Runs[home]) {
			t.Fatalf("task %d left its parent at %d", task, home)
		}
	}
}

type use struct {
	start, end time.Duration
	cores      int
}

func checkRoom(t *testing.T, uses, others []use, room availability.Openings) {
	t.Helper()
	all := slices.Concat(uses, others)
	for _, u := range uses {
		free := 0
		for _, o := range room {
			if o.In <= u.start {
				free += o.Slots
			}
		}
		for _, v := range all {
			if v.start <= u.start && u.start < v.end {
				free -= v.cores
			}
		}
		if free < 0 {
			t.Fatalf("%v is overbooked by %d at %v", room, -free, u.start)
		}
	}
}

func TestEveryScheduleIsValid(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			p := randomProblem(r)
			menu := NewMenu(p, plan.Taste{Limits: plan.Unlimited, Ranks: true, Rankings: []plan.Ranking{{Name: "mine", Sites: []string{"2", "0"}}}})
			fastest, _, _ := menu.Choose(plan.Fastest, nil)
			cheapest, _, _ := menu.Choose(plan.Cheapest, nil)
			if heft, _, _ := menu.Choose(plan.HEFT, nil); fastest.Finish > heft.Finish {
				t.Errorf("fastest is %v, and heft %v", fastest, heft)
			}
			g := newGraph(p)
			for row, e := range menu {
				for _, name := range append(e.Names, fmt.Sprint(row+1)) {
					_, goal, _ := menu.Choose(name, nil)
					d := g.best(goal, plan.Unlimited)
					tie := goal.Worth > 0 && math.Abs(float64(d.Cost-e.Cost)+goal.Worth*(d.Finish-e.Finish).Seconds()) < 1e-3
					if check(t, g, d); !reflect.DeepEqual(d.Plan, e.Plan) && !tie {
						t.Errorf("%s is %v in the menu, and its goal leads to %v", name, e.Plan, d.Plan)
					}
				}
			}
			limits := plan.Limits{Budget: (fastest.Cost + cheapest.Cost) / 2, Time: fastest.Finish}
			d := g.best(plan.Goal{Haste: true}, limits)
			if check(t, g, d); d.Cost > limits.Budget {
				t.Errorf("%v breaks the budget of %v", d.Plan, limits.Budget)
			}
		})
	}
}

func TestACoarseTimelineNeverOverbooks(t *testing.T) {
	r, cores := rand.New(rand.NewPCG(1, 0)), availability.Openings{{Slots: 2}, {Slots: 3, In: 500}}
	line := newTimeline(cores, 3, 1, 8)
	var uses []use
	for range 2000 {
		n, length := 1+r.IntN(3), time.Duration(1+r.IntN(20))
		start := line.fit(time.Duration(r.IntN(20_000)), n, length)
		line.book(start, start+length, n)
		uses = append(uses, use{start, start + length, n})
	}
	if checkRoom(t, uses, nil, cores); len(line.spans) > line.detail {
		t.Errorf("it keeps %d spans", len(line.spans))
	}
}

func TestATimelineFindsTheFirstGap(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 0))
	for range 100 {
		widest, free := 1+r.IntN(3), slices.Repeat([]int{4}, 4000)
		line := newTimeline(availability.Openings{{Slots: 4}}, widest, 5, 1000)
		for range 150 {
			from, n, length := r.IntN(600), 1+r.IntN(widest), 5+r.IntN(15)
			want := from
			for slices.Min(free[want:want+length]) < n {
				want++
			}
			if got := line.fit(time.Duration(from), n, time.Duration(length)); got != time.Duration(want) {
				t.Fatalf("%d cores for %d from %d start at %d, not %d: %v", n, length, from, got, want, line.spans)
			}
			line.book(time.Duration(want), time.Duration(want+length), n)
			for at := range length {
				free[want+at] -= n
			}
		}
	}
}
