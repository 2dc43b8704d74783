// Package graph follows a running workflow: told what has become of each task, it says which others may start and which
// never will. Tasks are numbered from 0 through all the steps.
package graph

import (
	"sort"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
)

// Layout numbers the tasks of some steps. It only grows, so a copy stays true.
type Layout struct {
	Steps []job.Step
	// firsts has the first task of each step, and then the number of tasks.
	firsts []int
}

// Add appends steps.
func (l *Layout) Add(steps ...job.Step) {
	if l.firsts == nil {
		l.firsts = []int{0}
	}
	for i := range steps {
		l.firsts = append(l.firsts, l.firsts[len(l.firsts)-1]+steps[i].Tasks())
	}
	l.Steps = append(l.Steps, steps...)
}

// First is a step's first task, or for the step after the last the number of tasks.
func (l *Layout) First(step int) int {
	if l.firsts == nil {
		return 0
	}
	return l.firsts[step]
}

// Tasks returns those of a step.
func (l *Layout) Tasks(step int) span.Set { return span.Range(l.firsts[step], l.firsts[step+1]) }

// StepOf returns the step that a task belongs to.
func (l *Layout) StepOf(task int) int { return sort.SearchInts(l.firsts, task+1) - 1 }

// ByStep yields the part of some tasks that each step has.
func (l *Layout) ByStep(tasks span.Set) func(yield func(int, span.Set) bool) {
	return func(yield func(int, span.Set) bool) {
		step, part := -1, span.Set(nil)
		for _, r := range tasks {
			for from := r.From; from < r.To; {
				if step < 0 || from >= l.firsts[step+1] {
					if step >= 0 && !yield(step, part) {
						return
					}
					step, part = l.StepOf(from), nil
				}
				to := min(r.To, l.firsts[step+1])
				part, from = append(part, span.Range(from, to)...), to
			}
		}
		if step >= 0 {
			yield(step, part)
		}
	}
}

// Outcome is how far a task has come.
type Outcome uint8

// The outcomes. A Spoilt task was skipped because one that it needs failed, and a Dropped one was cancelled or not called for.
const (
	Idle Outcome = iota
	Running
	Done
	Failed
	Spoilt
	Dropped
	outcomes
)

// Verdict is what a task's needs say.
type Verdict uint8

// The verdicts, of which the highest among a task's needs counts.
const (
	Go Verdict = iota
	Wait
	Never
)

// Edge is a need of step Child for step Parent.
type Edge struct {
	job.Need
	Parent, Child int
	// verdict is kept for a need of a whole step.
	verdict Verdict
}

type node struct {
	needs, each, children []*Edge
	tally                 tally
	// whole counts the needs of whole steps by their verdicts.
	whole [Never + 1]int
}

// tally counts tasks by outcome.
type tally [outcomes]int

func (t tally) verdict(when job.Stage) Verdict {
	over := t[Idle]+t[Running] == 0
	switch {
	case when == job.WhenDone && t[Failed]+t[Spoilt]+t[Dropped] > 0:
		return Never
	case when == job.WhenRunning && t[Running]+t[Done]+t[Failed] > 0:
		return Go
	case !over:
		return Wait
	case when == job.WhenRunning, when == job.WhenFailed && t[Failed]+t[Spoilt] == 0:
		return Never
	}
	return Go
}

// Graph is the steps of a workflow and the outcomes of their tasks.
type Graph struct {
	Layout
	places map[string]int
	// folders has the names of components, and edges counts the needs.
	folders  map[string]bool
	edges    int
	nodes    []node
	outcomes []Outcome
	// stirred is the tasks, and stirredSteps the steps, whose verdicts may have changed.
	stirred, stirredSteps []int
}

// Add appends checked steps, whose tasks are Idle.
func (g *Graph) Add(steps ...job.Step) {
	if g.places == nil {
		g.places, g.folders = map[string]int{}, map[string]bool{}
	}
	g.Layout.Add(steps...)
	for i := len(g.nodes); i < len(g.Steps); i++ {
		step, n := &g.Steps[i], node{}
		n.tally[Idle] = step.Tasks()
		for folder := range job.Folders(step.Name) {
			g.folders[folder] = true
		}
		g.edges += len(step.Needs)
		for _, need := range step.Needs {
			e := &Edge{Need: need, Parent: g.places[need.Step], Child: i}
			parent := &g.nodes[e.Parent]
			n.needs, parent.children = append(n.needs, e), append(parent.children, e)
			if e.Each {
				n.each = append(n.each, e)
			} else {
				e.verdict = parent.tally.verdict(e.When)
				n.whole[e.verdict]++
			}
		}
		g.places[step.Name], g.nodes, g.stirredSteps = i, append(g.nodes, n), append(g.stirredSteps, i)
	}
	g.outcomes = append(g.outcomes, make([]Outcome, g.First(len(g.Steps))-len(g.outcomes))...)
}

// Existing is what steps to be added are checked against.
func (g *Graph) Existing() job.Existing {
	return job.Existing{
		Steps: len(g.Steps), Tasks: len(g.outcomes), Needs: g.edges, IsFolder: func(name string) bool { return g.folders[name] },
		Step: func(name string) *job.Step {
			if step, found := g.places[name]; found {
				return &g.Steps[step]
			}
			return nil
		},
	}
}

// Find returns the step with a name.
func (g *Graph) Find(name string) (step int, found bool) {
	step, found = g.places[name]
	return step, found
}

// Needs lists what a step waits for.
func (g *Graph) Needs(step int) []*Edge { return g.nodes[step].needs }

// Children lists the needs that others have of a step.
func (g *Graph) Children(step int) []*Edge { return g.nodes[step].children }

// Outcome is a task's.
func (g *Graph) Outcome(task int) Outcome { return g.outcomes[task] }

// Idle counts the tasks of a step that have not started.
func (g *Graph) Idle(step int) int { return g.nodes[step].tally[Idle] }

// Ended reports whether all a step's tasks have.
func (g *Graph) Ended(step int) bool { return g.nodes[step].tally.verdict(job.WhenEnded) == Go }

// Set notes what has become of a task.
func (g *Graph) Set(task int, outcome Outcome) {
	if outcome == Idle {
		g.stirred = append(g.stirred, task)
	}
	old := g.outcomes[task]
	if old == outcome {
		return
	}
	step := g.StepOf(task)
	n := &g.nodes[step]
	g.outcomes[task] = outcome
	n.tally[old]--
	n.tally[outcome]++
	for _, e := range n.children {
		if e.Each {
			g.stirred = append(g.stirred, g.First(e.Child)+task-g.First(step))
			continue
		}
		child := &g.nodes[e.Child]
		before := child.verdict()
		child.whole[e.verdict]--
		e.verdict = n.tally.verdict(e.When)
		if child.whole[e.verdict]++; child.verdict() != before {
			g.stirredSteps = append(g.stirredSteps, e.Child)
		}
	}
}

func (n *node) verdict() Verdict {
	if n.whole[Never] > 0 {
		return Never
	}
	return Verdict(min(n.whole[Wait], 1))
}

// Verdict says whether a task of a step may start, leaving out one need if that is not nil.
func (g *Graph) Verdict(step, task int, but *Edge) Verdict {
	n := &g.nodes[step]
	whole := node{whole: n.whole}
	if but != nil && !but.Each {
		whole.whole[but.verdict]--
	}
	v := whole.verdict()
	for _, e := range n.each {
		if e != but {
			var one tally
			one[g.outcomes[g.First(e.Parent)+task-g.First(step)]]++
			v = max(v, one.verdict(e.When))
		}
	}
	return v
}

// Skip sets the outcome of a task whose needs can never be met.
func (g *Graph) Skip(task int) {
	step, outcome := g.StepOf(task), Dropped
	for _, e := range g.nodes[step].needs {
		t := g.nodes[e.Parent].tally
		if e.Each {
			t = tally{}
			t[g.outcomes[g.First(e.Parent)+task-g.First(step)]]++
		}
		if e.When != job.WhenFailed && t[Failed]+t[Spoilt] > 0 {
			outcome = Spoilt
		}
	}
	g.Set(task, outcome)
}

// Stirred returns, once, the tasks whose verdicts may have changed, and those that have become Idle again.
func (g *Graph) Stirred() span.Set {
	for _, step := range span.Of(g.stirredSteps...) {
		for task := g.First(step.From); task < g.First(step.To); task++ {
			g.stirred = append(g.stirred, task)
		}
	}
	tasks := span.Of(g.stirred...)
	g.stirred, g.stirredSteps = nil, nil
	return tasks
}

// Tied reports whether each task of the child waits for one task of the parent alone, which has the same place in its step.
func (g *Graph) Tied(e *Edge) bool {
	return e.Each || g.Steps[e.Parent].Tasks() == 1 && g.Steps[e.Child].Tasks() == 1
}

// Dependents returns all that comes after some tasks have ended, at any remove.
func (g *Graph) Dependents(tasks span.Set) span.Set {
	reached := make([]span.Set, len(g.Steps))
	for step, part := range g.ByStep(tasks) {
		reached[step] = part
	}
	var all span.Set
	for step, part := range reached {
		if part.Empty() {
			continue
		}
		all = append(all, part...)
		for _, e := range g.Children(step) {
			switch {
			case e.When == job.WhenRunning:
			case e.Each:
				reached[e.Child] = reached[e.Child].Union(part.Shift(g.First(e.Child) - g.First(step)))
			default:
				reached[e.Child] = g.Tasks(e.Child)
			}
		}
	}
	return span.Set(nil).Union(all).Minus(tasks)
}
