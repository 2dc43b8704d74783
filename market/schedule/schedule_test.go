package schedule

import (
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

var haste = plan.Goal{Haste: true}

func link(delay time.Duration, bytesPerSecond float64) func(int, int, int64) time.Duration {
	return func(_, _ int, bytes int64) time.Duration {
		return delay + time.Duration(float64(bytes)*(1e9/bytesPerSecond))
	}
}

// cluster is a site of a test. Its price is in credits.
type cluster struct {
	cores        int
	speed, price float64
}

type grid []cluster

func (g grid) problem(steps ...Step) *Problem {
	p := &Problem{Steps: steps, Transfer: link(50*time.Millisecond, 50e6)}
	for i, c := range g {
		p.Sites = append(p.Sites, Site{Cores: availability.Openings{{Slots: c.cores}}, Name: string(rune('a' + i)), Price: money.Amount(c.price * 1e6)})
	}
	return p
}

func (g grid) step(tasks int, seconds float64, needs ...Need) Step {
	s := Step{Tasks: tasks, Needs: needs}
	for _, c := range g {
		t := time.Duration(seconds / c.speed * 1e9)
		s.Runs = append(s.Runs, Run{Cores: 1, Time: t, Cost: money.Amount(c.price * 1e6).Over(t)})
	}
	return s
}

func TestOneArrayHasThePlansOfAnArray(t *testing.T) {
	g := grid{{16, 70.0 / 120, 1.872}, {40, 1, 3.6}}
	p := g.problem(g.step(42, 70))
	menu := NewMenu(p, plan.Taste{Limits: plan.Unlimited, Rankings: []plan.Ranking{{Name: "mine", Sites: []string{"b"}}, {Name: "gone", Sites: []string{"z"}}}})
	for name, want := range map[string]int{
		plan.Fastest: 16, plan.Balanced: 32, plan.Cheapest: 42, plan.PerformancePrior: 2, plan.CostPrior: 16, plan.RoundRobin: 21, plan.HEFT: 2, "mine": 0,
	} {
		if got, _, err := menu.Choose(name, nil); err != nil || got.Tasks[0] != want {
			t.Errorf("%s is %v, %v; want %d tasks at the first site", name, got, err, want)
		}
	}
	if got, _, err := menu.Choose("gone", nil); err == nil {
		t.Errorf("a ranking of no site that bids gives %v", got)
	}
	for name, c := range map[string]struct {
		goal   plan.Goal
		limits plan.Limits
	}{
		"a budget":                       {haste, plan.Limits{Budget: 2_700_000, Time: time.Hour}},
		"a deadline":                     {plan.Goal{}, plan.Limits{Budget: money.Max, Time: 300 * time.Second}},
		"the budget before the deadline": {haste, plan.Limits{Budget: 2_700_000, Time: 130 * time.Second}},
		"a rule past the budget":         {plan.Goal{Haste: true, Rule: plan.HEFT}, plan.Limits{Budget: 2_700_000, Time: time.Hour}},
	} {
		if got := Make(p, c.goal, c.limits); got.Tasks[0] != 32 {
			t.Errorf("%s gives %v", name, got.Plan)
		}
	}
}

func TestTasksGoToLargeFiles(t *testing.T) {
	g := grid{{4, 1, 0}, {100, 2, 0}}
	for _, need := range []Need{{Files: true}, {Files: true, Each: true}} {
		p := g.problem(g.step(8, 1), g.step(8, 10, need))
		p.Tasks = append(slices.Repeat([]Task{{State: Settled}}, 8), make([]Task, 8)...)
		for bytes, stay := range map[int64]int{1e3: 0, 5e9: 8} {
			p.Steps[0].Makes = bytes
			if s := Make(p, haste, plan.Unlimited); s.Tasks[0] != stay || s.Site[0] != Nowhere {
				t.Errorf("with %d bytes and %+v: %+v", bytes, need, s)
			}
		}
	}
}

func TestFilesShareALinkAndCrossItOnce(t *testing.T) {
	g := grid{{1, 1, 0}, {100, 1, 0}}
	for _, need := range []Need{{Files: true}, {Files: true, Each: true}} {
		p := g.problem(g.step(10, 1), g.step(10, 1, need), g.step(10, 1, need))
		p.Steps[0].Makes = 50e6
		p.Tasks = append(slices.Repeat([]Task{{State: Settled}}, 10), slices.Repeat([]Task{{State: Pinned, Site: 1}}, 20)...)
		if s := Make(p, haste, plan.Unlimited); s.Finish != 11050*time.Millisecond {
			t.Errorf("with %+v it ends in %v", need, s.Finish)
		}
	}
}

func TestAStartNeedOverlapsAndAThrottleDoesNot(t *testing.T) {
	g := grid{{8, 1, 0}}
	p := g.problem(g.step(1, 100), g.step(6, 10, Need{Start: true}))
	if s := Make(p, haste, plan.Unlimited); s.Finish != 100*time.Second || s.Urgency[0] != 100*time.Second {
		t.Errorf("got %+v", s)
	}
	p = g.problem(g.step(6, 10), g.step(1, 5, Need{}))
	p.Steps[0].Throttle = 2
	if s := Make(p, haste, plan.Unlimited); s.Finish != 35*time.Second {
		t.Errorf("got %+v", s)
	}
}

func TestChainsOfArraysStayTogetherInOneRangeASite(t *testing.T) {
	g := grid{{10, 1, 0}, {20, 1, 0}, {30, 1, 0}}
	p := g.problem(g.step(600, 10), g.step(600, 20, Need{Each: true}), g.step(600, 5, Need{Step: 1, Each: true}))
	s := Make(p, haste, plan.Unlimited)
	if !slices.IsSorted(s.Site[:600]) || !slices.Equal(s.Site[:1200], s.Site[600:]) || s.Finish != 350*time.Second {
		t.Errorf("got %+v", s)
	}
}

func TestAHeadGoesWhereItsChainEndsFirst(t *testing.T) {
	g := grid{{1, 1, 0}, {1, 1, 0}}
	p := g.problem(g.step(1, 2), g.step(1, 10, Need{}))
	p.Granularity, p.Steps[0].Runs[0].Time, p.Steps[1].Runs[0].Time = job.Sequential, time.Second, time.Minute
	if s := Make(p, plan.Goal{Rule: plan.HEFT}, plan.Unlimited); !slices.Equal(s.Site, []int32{1, 1}) {
		t.Errorf("got %+v", s)
	}
}

func TestAHeadWithManyFollowersGoesToManyCores(t *testing.T) {
	g := grid{{1, 2, 0}, {20, 1, 0}}
	p := g.problem(g.step(1, 1))
	p.Granularity, p.Steps = job.Sequential, append(p.Steps, slices.Repeat([]Step{g.step(1, 10, Need{})}, 20)...)
	if s := Make(p, plan.Goal{Rule: plan.HEFT}, plan.Unlimited); s.Finish != 11*time.Second {
		t.Errorf("got %+v", s)
	}
}

func TestAdaptiveIsAsGoodAsTheBetterGranularity(t *testing.T) {
	g := grid{{2, 1, 0}, {2, 1.2, 0}, {2, 0.8, 0}, {2, 1, 0}}
	for _, inputs := range []int{1, 2, 8, 30, 200} {
		p := g.problem(g.step(inputs, 5))
		p.Steps[0].Makes = 200e6
		for i := range 8 {
			p.Steps = append(p.Steps, g.step(inputs, float64(10+7*i), Need{Each: true, Files: true}))
		}
		ends := map[job.Granularity]time.Duration{}
		for _, p.Granularity = range []job.Granularity{job.Adaptive, job.Distributed, job.Sequential} {
			ends[p.Granularity] = Make(p, haste, plan.Unlimited).Finish
		}
		t.Log(inputs, ends)
		if ends[job.Adaptive] > min(ends[job.Distributed], ends[job.Sequential])*102/100 || inputs == 1 && ends[job.Adaptive] >= ends[job.Sequential] {
			t.Errorf("%d inputs end in %v", inputs, ends)
		}
	}
}
