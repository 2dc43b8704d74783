package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
)

// Taste is what a user has said that shapes the plans on offer.
type Taste struct {
	Limits   Limits
	Rankings []Ranking
	// Ranks is set if the offers' ranks mean something.
	Ranks bool
	// Worth, if set, is what ending an hour sooner is worth, and decides the balanced plan.
	Worth *money.Amount
}

// Entry is a plan as it is shown to a person, with the names that lead to it.
type Entry struct {
	Plan
	Names []string
	// Beaten is set if another plan is at least as good in both time and cost.
	Beaten bool
	// goal is for choosing it by its row, and goals by each name.
	goal  Goal
	goals []Goal
}

// Menu is plans to pick from, fastest first.
type Menu []Entry

// menuSize is about how many plans of the frontier a person can compare.
const menuSize = 9

// NewMenu returns the named plans for n tasks, and an even selection of the others on the frontier.
func NewMenu(offers []Offer, n int, t Taste) Menu {
	return MenuOf(Frontier(offers, n), t, func(g Goal) (Plan, bool) { return byRule(g.Rule, g.Sites, offers, n) })
}

// MenuOf names the plans of a frontier, and adds those that follow a rule. follow gives the plan for a goal's rule, or
// false if there is none.
func MenuOf(frontier []Plan, t Taste, follow func(Goal) (Plan, bool)) Menu {
	from, to := t.Limits.narrow(frontier)
	frontier = frontier[from:to]
	menu := make(Menu, len(frontier))
	for i, p := range frontier {
		menu[i] = Entry{Plan: p, goal: goalAt(frontier, i)}
	}
	name := func(i int, name string, g Goal) {
		menu[i].Names, menu[i].goals = append(menu[i].Names, name), append(menu[i].goals, g)
	}
	knee, balanced := balance(frontier)
	if t.Worth != nil {
		balanced = Goal{Worth: float64(*t.Worth) / time.Hour.Seconds()}
		knee = balanced.best(frontier)
	}
	name(0, Fastest, Goal{Haste: true})
	name(knee, Balanced, balanced)
	name(len(frontier)-1, Cheapest, Goal{})

	rules := []Ranking{{Name: HEFT}, {Name: PerformancePrior}, {Name: CostPrior}, {Name: RoundRobin}, {Name: MasterWorker}, {Name: ADJSA}}
	if t.Ranks {
		rules = append(rules, Ranking{Name: Ranked})
	}
	for _, r := range append(rules, t.Rankings...) {
		g := Goal{Haste: true, Rule: r.Name, Sites: r.Sites}
		p, ok := follow(g)
		if !ok {
			continue
		}
		i := slices.IndexFunc(menu, func(e Entry) bool { return e.Finish == p.Finish && e.Cost == p.Cost && slices.Equal(e.Tasks, p.Tasks) })
		if i < 0 {
			beaten := slices.ContainsFunc(frontier, func(f Plan) bool { return f.Finish <= p.Finish && f.Cost <= p.Cost })
			i, menu = len(menu), append(menu, Entry{Plan: p, Beaten: beaten, goal: g})
		}
		name(i, r.Name, g)
	}

	var shown Menu
	for i, e := range menu {
		if i%((len(frontier)+menuSize-1)/menuSize) == 0 || len(e.Names) > 0 {
			shown = append(shown, e)
		}
	}
	slices.SortStableFunc(shown, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Finish, b.Finish), cmp.Compare(a.Cost, b.Cost)) })
	return shown
}

// Choose returns the plan with a name or a row's number, and the goal that it stands for. With a row, seen is the cost
// that the user saw there, if they did: the plan is then the fastest that costs no more.
func (m Menu) Choose(name string, seen *money.Amount) (Plan, Goal, error) {
	row := Row(name)
	for _, e := range m {
		if i := slices.Index(e.Names, cmp.Or(name, Balanced)); i >= 0 {
			return e.Plan, e.goals[i], nil
		}
		if row > 0 && seen != nil && e.Cost <= *seen {
			return e.Plan, e.goal, nil
		}
	}
	switch {
	case name == HEFT:
		return m.Choose(Fastest, nil)
	case row == 0:
		return Plan{}, Goal{}, fmt.Errorf("there is no plan %s just now, because no site that it ranks bids", name)
	case seen != nil:
		return Plan{}, Goal{}, fmt.Errorf("no plan costs %s credits any more; look at the plans again", seen)
	case row > len(m):
		return Plan{}, Goal{}, fmt.Errorf("there is no plan %d, only %d; souk plans lists them", row, len(m))
	}
	return m[row-1].Plan, m[row-1].goal, nil
}
