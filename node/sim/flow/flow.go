// Package flow plans a recorded workflow on idle sites, with the scheduler that plans real ones.
package flow

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/market/wfformat"
	"github.com/souk/souk/node/sim/unpack"
)

// Site is an idle cluster. At a Speed of 1 a task takes its recorded time. Price is for a core-hour.
type Site struct {
	Name  string
	Cores int
	Speed float64
	Price money.Amount
}

// Grid is some sites, each of which has the workflow's inputs.
type Grid struct {
	Sites []Site
	// Bandwidth is the bytes a second between two sites.
	Bandwidth float64
}

// delay is how long one site takes to hear from another.
const delay = 50 * time.Millisecond

// Result is what a plan comes to.
type Result struct {
	Plan     string       `json:"plan"`
	Tasks    int          `json:"tasks"`
	Makespan float64      `json:"makespan_s"`
	Cost     money.Amount `json:"cost"`
	// LowerBound is a makespan that no plan can beat.
	LowerBound float64 `json:"lower_bound_s"`
	// Sites counts the tasks at each.
	Sites map[string]int `json:"sites"`
}

// Open reads a workflow in WfFormat, plain or gzipped.
func Open(path string) (w wfformat.Workflow, err error) {
	f, err := os.Open(path)
	if err != nil {
		return w, err
	}
	defer f.Close()
	r, err := unpack.Reader(f)
	if err == nil {
		w, err = wfformat.Read(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	}
	if err != nil {
		return w, fmt.Errorf("%s: %w", path, err)
	}
	return w, nil
}

// Plan schedules a workflow by the named plan.
func (g Grid) Plan(w wfformat.Workflow, name string) (Result, error) {
	name, err := plan.Resolve(name, nil)
	if err != nil {
		return Result{}, err
	}
	p, err := g.problem(w)
	if err != nil {
		return Result{}, err
	}
	chosen, _, err := schedule.NewMenu(p, plan.Taste{Limits: plan.Unlimited}).Choose(name, nil)
	if err != nil {
		return Result{}, err
	}
	r := Result{name, len(w.Tasks), chosen.Finish.Seconds(), chosen.Cost, g.lowerBound(w), map[string]int{}}
	for s, tasks := range chosen.Tasks {
		r.Sites[g.Sites[s].Name] = tasks
	}
	return r, nil
}

// longest keeps sums of times far from overflow.
const longest = 10 * 365 * 24 * time.Hour

func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds*1e9, float64(longest)))
}

func (g Grid) problem(w wfformat.Workflow) (*schedule.Problem, error) {
	p := &schedule.Problem{Transfer: func(_, _ int, bytes int64) time.Duration { return delay + duration(float64(bytes)/g.Bandwidth) }}
	for _, s := range g.Sites {
		p.Sites = append(p.Sites, schedule.Site{Cores: availability.Openings{{Slots: s.Cores}}, Name: s.Name, Price: s.Price})
	}
	for _, task := range w.Tasks {
		if g.topSpeed(task.Cores) == 0 {
			return nil, fmt.Errorf("task %.80q needs %d cores, and no site has so many", task.ID, task.Cores)
		}
		step := schedule.Step{Tasks: 1}
		for _, s := range g.Sites {
			took := duration(task.Time.Seconds() / s.Speed)
			if took == longest {
				return nil, fmt.Errorf("task %.80q would take over ten years at %.80q; raise its speed", task.ID, s.Name)
			}
			step.Runs = append(step.Runs, schedule.Run{Cores: task.Cores, Time: took, Cost: s.Price.Times(task.Cores).Over(took)})
		}
		for _, parent := range task.Parents {
			bytes := task.BytesFrom(parent)
			step.Needs = append(step.Needs, schedule.Need{Step: parent, Files: bytes > 0, Bytes: bytes})
		}
		p.Steps = append(p.Steps, step)
	}
	return p, nil
}

// topSpeed is that of the fastest site with so many cores, or zero.
func (g Grid) topSpeed(cores int) (top float64) {
	for _, s := range g.Sites {
		if s.Cores >= cores {
			top = max(top, s.Speed)
		}
	}
	return top
}

// lowerBound is the larger of the critical path at top speed, and all the work spread over all the cores.
func (g Grid) lowerBound(w wfformat.Workflow) float64 {
	var work, power float64
	for _, s := range g.Sites {
		power += float64(s.Cores) * s.Speed
	}
	ends := make([]float64, len(w.Tasks))
	for i, task := range w.Tasks {
		for _, parent := range task.Parents {
			ends[i] = max(ends[i], ends[parent])
		}
		ends[i] += task.Time.Seconds() / g.topSpeed(task.Cores)
		work += task.Time.Seconds() * float64(task.Cores)
	}
	return slices.Max(append(ends, work/power))
}
