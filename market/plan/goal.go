package plan

import (
	"slices"
	"time"
)

// The names of plans.
const (
	Fastest  = "fastest"
	Balanced = "balanced"
	Cheapest = "cheapest"
)

// Names lists the names of plans.
var Names = []string{Fastest, Balanced, Cheapest}

// Goal is how a job weighs time against cost. It is fixed when the first plan is chosen, so that replanning what is
// left of a job does not drift towards a faster and dearer plan each time.
type Goal struct {
	// Haste puts time before any cost.
	Haste bool `msgpack:"haste,omitempty"`
	// Worth is the cost, in millionths of a credit, that the job would pay to end a second sooner.
	Worth float64 `msgpack:"worth,omitempty"`
}

// noise is the share of its cost below which a saving is within the error of task times.
const noise = 0.05

// Choose returns the place in a frontier of the plan with a name, and the goal that it stands for.
func Choose(frontier []Plan, name string) (int, Goal) {
	last := len(frontier) - 1
	saving := float64(frontier[0].Cost - frontier[last].Cost)
	switch {
	case name == Cheapest:
		return last, Goal{}
	case name == Fastest || last < 2 || saving < noise*float64(frontier[0].Cost):
		return 0, Goal{Haste: true}
	}
	// The knee is the point farthest below the line between the ends, which is the best one at that line's slope.
	g := Goal{Worth: saving / (frontier[last].Finish - frontier[0].Finish).Seconds()}
	return 1 + g.Best(frontier[1:last]), g
}

func (g Goal) score(p Plan) float64 {
	if g.Haste {
		return p.Finish.Seconds()
	}
	return float64(p.Cost) + g.Worth*p.Finish.Seconds()
}

// Best returns the place of the plan that suits the goal, the earliest if several do.
func (g Goal) Best(frontier []Plan) int {
	scores := make([]float64, len(frontier))
	for i, p := range frontier {
		scores[i] = g.score(p)
	}
	return slices.Index(scores, slices.Min(scores))
}

// Prefers reports whether next is so much better than the plan in force that tasks should move.
func (g Goal) Prefers(next, inForce Plan) bool {
	const margin, roundTrip = 0.9, 100 * time.Millisecond
	sooner := float64(next.Finish+roundTrip) < margin*float64(inForce.Finish)
	if g.Haste {
		return sooner
	}
	return sooner && next.Cost <= inForce.Cost || g.score(next) < margin*g.score(inForce)
}
