package plan

import (
	"math"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
)

// Goal is how a job weighs time against cost. It is fixed when the first plan is chosen, so that replanning what is
// left of a job does not drift towards a faster and dearer plan each time.
type Goal struct {
	// Haste puts time before any cost.
	Haste bool `msgpack:"haste,omitempty"`
	// Worth is the cost, in millionths of a credit, that the job would pay to end a second sooner.
	Worth float64 `msgpack:"worth,omitempty"`
	// Outlay, if set, keeps a plan that the user picked: it is how far, from 0 to 1, its cost lies from the cheapest
	// plan's towards the fastest's.
	Outlay float64 `msgpack:"outlay,omitempty"`
	// Rule, if set, names a plan that follows a rule, and Sites is the order of a ranking.
	Rule  string   `msgpack:"rule,omitempty"`
	Sites []string `msgpack:"sites,omitempty"`
}

// Thrifty reports whether the goal is the least cost, however long that takes.
func (g Goal) Thrifty() bool { return !g.Haste && g.Worth == 0 && g.Outlay == 0 && g.Rule == "" }

// Limits is what a plan should keep within.
type Limits struct {
	Budget money.Amount
	Time   time.Duration
}

// Unlimited admits every plan.
var Unlimited = Limits{money.Max, never}

// Admits reports whether a plan keeps within the limits.
func (l Limits) Admits(p Plan) bool { return p.Cost <= l.Budget && p.Finish <= l.Time }

// narrow returns the bounds of the part of a frontier that keeps within the limits. If there is none, the budget comes first: it
// returns the fastest plan that is affordable, or else the cheapest.
func (l Limits) narrow(frontier []Plan) (from, to int) {
	to = len(frontier)
	for from < to-1 && frontier[from].Cost > l.Budget {
		from++
	}
	for to > from+1 && frontier[to-1].Finish > l.Time {
		to--
	}
	return from, to
}

// noise is the share of its cost below which a saving is within the error of task times.
const noise = 0.05

// balance returns the goal that makes the knee of a frontier the best plan: the point farthest below the line between
// the ends is the best one at that line's slope.
func balance(frontier []Plan) (int, Goal) {
	last := len(frontier) - 1
	if last < 2 || float64(frontier[0].Cost-frontier[last].Cost) < noise*float64(frontier[0].Cost) {
		return 0, Goal{Haste: true}
	}
	g := Goal{Worth: slope(frontier[0], frontier[last])}
	knee := 1 + g.best(frontier[1:last])
	if g.score(frontier[knee]) > (1+1e-9)*g.score(frontier[0]) {
		// With every point above the line, no worth of time leads to one of them.
		g = goalAt(frontier, knee)
	}
	return knee, g
}

func slope(faster, cheaper Plan) float64 {
	return float64(faster.Cost-cheaper.Cost) / (cheaper.Finish - faster.Finish).Seconds()
}

// goalAt returns the goal that keeps to one plan of a frontier.
func goalAt(frontier []Plan, i int) Goal {
	last := len(frontier) - 1
	switch i {
	case 0:
		return Goal{Haste: true}
	case last:
		return Goal{}
	}
	return Goal{
		Worth:  slope(frontier[i-1], frontier[i+1]),
		Outlay: float64(frontier[i].Cost-frontier[last].Cost) / float64(frontier[0].Cost-frontier[last].Cost),
	}
}

func (g Goal) score(p Plan) float64 {
	if g.Haste || g.Rule == HEFT {
		return p.Finish.Seconds()
	}
	return float64(p.Cost) + g.Worth*p.Finish.Seconds()
}

// best returns the place of the plan that suits the goal, the earliest if several do.
func (g Goal) best(frontier []Plan) int {
	dearest, least := float64(frontier[0].Cost), float64(frontier[len(frontier)-1].Cost)
	scores := make([]float64, len(frontier))
	for i, p := range frontier {
		if scores[i] = g.score(p); g.Outlay > 0 {
			scores[i] = math.Abs(least + g.Outlay*(dearest-least) - float64(p.Cost))
		}
	}
	return slices.Index(scores, slices.Min(scores))
}

// Plan returns the plan for n tasks that suits the goal. A rule that would break the limits gives way to them.
func (g Goal) Plan(offers []Offer, n int, limits Limits) Plan {
	if g.Rule != "" {
		if p, ok := byRule(g.Rule, g.Sites, offers, n); ok && limits.Admits(p) {
			return p
		}
	}
	frontier := Frontier(offers, n)
	return frontier[g.Pick(frontier, limits)]
}

// Pick returns the place in a frontier of the plan that suits the goal, within the limits.
func (g Goal) Pick(frontier []Plan, limits Limits) int {
	from, to := limits.narrow(frontier)
	return from + g.best(frontier[from:to])
}

// Prefers reports whether next is so much better than the plan in force that tasks should move. A rule, but for
// master-worker, shares the tasks once.
func (g Goal) Prefers(next, inForce Plan, limits Limits) bool {
	const margin, roundTrip = 0.9, 100 * time.Millisecond
	sooner := float64(next.Finish+roundTrip) < margin*float64(inForce.Finish)
	switch {
	case inForce.Cost > limits.Budget && next.Cost < inForce.Cost, inForce.Finish > limits.Time && (sooner || limits.Admits(next)):
		return true
	case g.Rule != "":
		return sooner && g.Rule == MasterWorker
	case g.Haste:
		return sooner
	}
	return sooner && next.Cost <= inForce.Cost || g.score(next) < margin*g.score(inForce)
}
