package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
)

// testbed is the two clusters of the InterS paper.
func testbed() []Offer {
	offer := func(site string, cores int, task time.Duration, price money.Amount) Offer {
		return Offer{Openings: availability.Openings{{Slots: cores}}, TaskTime: task, TaskCost: price.Over(task), Site: site, Price: price}
	}
	return []Offer{offer("davinchi", 16, 120*time.Second, 1_872_000), offer("kuruwa", 40, 70*time.Second, 3_600_000)}
}

func TestTheInterSPlans(t *testing.T) {
	menu := NewMenu(testbed(), 42, Taste{Limits: Unlimited, Rankings: []Ranking{{"mine", []string{"davinchi", "davinchi", "kuruwa"}}}})
	for name, want := range map[string]Plan{
		PerformancePrior: {[]int{2, 40}, 120 * time.Second, 2_924_800},
		CostPrior:        {[]int{16, 26}, 120 * time.Second, 2_818_400},
		Fastest:          {[]int{16, 26}, 120 * time.Second, 2_818_400},
		HEFT:             {[]int{16, 26}, 120 * time.Second, 2_818_400},
		"mine":           {[]int{32, 10}, 240 * time.Second, 2_696_800},
		Balanced:         {[]int{32, 10}, 240 * time.Second, 2_696_800},
		Cheapest:         {[]int{42, 0}, 360 * time.Second, 2_620_800},
		RoundRobin:       {[]int{21, 21}, 240 * time.Second, 2_780_400},
		MasterWorker:     {[]int{12, 30}, 120 * time.Second, 2_848_800},
	} {
		got, goal, err := menu.Choose(name, nil)
		if err != nil || !slices.Equal(got.Tasks, want.Tasks) || got.Finish != want.Finish || got.Cost != want.Cost {
			t.Errorf("%s is %v, %v; want %v", name, got, err, want)
		}
		if again := goal.Plan(testbed(), 42, Unlimited); !slices.Equal(again.Tasks, want.Tasks) {
			t.Errorf("the goal of %s leads to %v", name, again)
		}
	}
	for row, e := range menu {
		if again := e.goal.Plan(testbed(), 42, Unlimited); !slices.Equal(again.Tasks, e.Tasks) {
			t.Errorf("the goal of row %d, %v, leads to %v", row+1, e.Plan, again)
		}
	}
}

func TestLimitsAndWorthPickThePlan(t *testing.T) {
	for name, c := range map[string]struct {
		plan  string
		taste Taste
		want  time.Duration
	}{
		"the fastest within a budget":    {Fastest, Taste{Limits: Limits{2_700_000, never}}, 240},
		"the cheapest by a deadline":     {Cheapest, Taste{Limits: Limits{money.Max, 300 * time.Second}}, 240},
		"the budget before the deadline": {Fastest, Taste{Limits: Limits{2_700_000, 130 * time.Second}}, 240},
		"an hour worth much":             {Balanced, Taste{Limits: Unlimited, Worth: new(10 * money.Credit)}, 120},
		"an hour worth little":           {Balanced, Taste{Limits: Unlimited, Worth: new(money.Credit)}, 360},
	} {
		if got, _, err := NewMenu(testbed(), 42, c.taste).Choose(c.plan, nil); err != nil || got.Finish != c.want*time.Second {
			t.Errorf("%s is %v, %v", name, got, err)
		}
	}
}

func TestAPickedRowNeverCostsMoreThanWasSeen(t *testing.T) {
	menu := NewMenu(testbed(), 42, Taste{Limits: Unlimited})
	if got, _, err := menu.Choose("1", new(money.Amount(2_700_000))); err != nil || got.Cost != 2_696_800 {
		t.Errorf("got %v, %v", got, err)
	}
	if got, _, err := menu.Choose("1", new(money.Credit)); err == nil {
		t.Errorf("got %v", got)
	}
}

func TestTheBalancedGoalKeepsToAPlanAboveTheLine(t *testing.T) {
	frontier := []Plan{{Finish: time.Minute, Cost: 100}, {Finish: 9 * time.Minute, Cost: 90}, {Finish: 10 * time.Minute, Cost: 10}}
	if knee, goal := balance(frontier); knee != 1 || goal.Pick(frontier, Unlimited) != knee {
		t.Errorf("the knee is %d, with %+v", knee, goal)
	}
}
