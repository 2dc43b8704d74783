package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Limits on a workflow, over all its steps.
const (
	MaxSteps         = 200_000
	MaxWorkflowTasks = 1_000_000
	MaxNeeds         = 2_000_000
)

// The refusals past those limits.
var (
	ErrManySteps = fmt.Errorf("a workflow has at most %d steps; make arrays of those that are alike", MaxSteps)
	ErrManyNeeds = fmt.Errorf("a workflow has at most %d needs; make arrays of the steps that are alike", MaxNeeds)
)

var errTestJobs = errors.New("the tasks of a workflow differ, so a few cannot stand for the rest; drop it, and give steps an estimate")

// Existing is what an open job already has. The zero value has nothing.
type Existing struct {
	// These count over all its steps.
	Steps, Tasks, Needs int
	// Step returns the step of a name, or nil.
	Step func(name string) *Step
	// IsFolder reports whether name is among the Folders of any step's name.
	IsFolder func(name string) bool
}

// CheckAdded refuses steps that cannot be added, in this order, to a workflow. It costs only what is added.
func CheckAdded(steps []Step, to Existing) error {
	g := newGraph(to, min(len(steps), MaxSteps))
	for i := range steps {
		if err := g.add(&steps[i]); err != nil {
			return fmt.Errorf("step %.80q: %w", steps[i].Name, err)
		}
	}
	return nil
}

// graph checks a workflow one step at a time. Its counts include what has been added.
type graph struct {
	Existing
	added   map[string]*Step
	folders map[string]bool
}

func newGraph(start Existing, room int) *graph {
	return &graph{start, make(map[string]*Step, room), map[string]bool{}}
}

func (g *graph) find(name string) *Step {
	if s := g.added[name]; s != nil || g.Step == nil {
		return s
	}
	return g.Step(name)
}

func (g *graph) add(s *Step) error {
	if s.Name == "" {
		return errors.New("every step of a workflow needs a name")
	}
	if err := s.Check(); err != nil {
		return err
	}
	if err := cmp.Or(g.count(s), g.claim(s.Name), g.checkNeeds(s)); err != nil {
		return err
	}
	g.added[s.Name] = s
	return nil
}

func (g *graph) count(s *Step) error {
	g.Steps, g.Tasks, g.Needs = g.Steps+1, g.Tasks+s.Tasks(), g.Needs+len(s.Needs)
	switch {
	case g.Steps > MaxSteps:
		return ErrManySteps
	case g.Tasks > MaxWorkflowTasks:
		return fmt.Errorf("a workflow has at most %d tasks; split it into several jobs", MaxWorkflowTasks)
	case g.Needs > MaxNeeds:
		return ErrManyNeeds
	}
	return nil
}

// claim keeps the files of one step from coming back into the folder of another.
func (g *graph) claim(name string) error {
	switch {
	case g.find(name) != nil:
		return errors.New("another step has the same name; rename one")
	case g.folders[name] || g.IsFolder != nil && g.IsFolder(name):
		return errors.New("its name is the folder of another step; rename one")
	}
	for dir := range Folders(name) {
		if g.folders[dir] {
			break
		}
		if g.find(dir) != nil {
			return fmt.Errorf("its name lies inside that of step %s; rename one", dir)
		}
		g.folders[dir] = true
	}
	return nil
}

func (g *graph) checkNeeds(s *Step) error {
	seen := make(map[string]bool, len(s.Needs))
	for _, need := range s.Needs {
		other := g.find(need.Step)
		switch {
		case other == nil:
			return fmt.Errorf("it needs %.80q, and no earlier step has that name", need.Step)
		case seen[need.Step]:
			return fmt.Errorf("it needs %s twice; keep one", need.Step)
		case need.Each && !sameIndexes(s.Array, other.Array):
			return fmt.Errorf("it needs each task of %s, whose indexes differ from its own; give both the same array, or drop each", need.Step)
		case need.As != "" && other.Chdir != "":
			return fmt.Errorf("it needs the files of %s, which has chdir, so none travel; give the need files: false", need.Step)
		}
		seen[need.Step] = true
	}
	return nil
}

func sameIndexes(a, b Array) bool {
	return slices.EqualFunc(a, b, func(x, y Run) bool { return x.First == y.First && x.Count == y.Count && x.last() == y.last() })
}

// Check refuses a need that is malformed, whatever step it names.
func (n Need) Check() error {
	switch {
	case !slices.Contains([]Stage{WhenDone, WhenRunning, WhenFailed, WhenEnded}, n.When):
		return fmt.Errorf("%.80q is not a stage to wait for; use done, running, failed or ended", n.When)
	case n.As == "":
		return nil
	case n.When == WhenRunning:
		return fmt.Errorf("the need of %.80q brings files, and a step that is still running has none", n.Step)
	}
	return checkLocal(n.As, false)
}

func (g Granularity) check() error {
	if g != Adaptive && g != Distributed && g != Sequential {
		return fmt.Errorf("%.80q is not a granularity; use adaptive, distributed or sequential", g)
	}
	return nil
}
