package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
)

// scanSeconds is a step that prepares an input, and then the ten tools of Table II of the InterProScan paper.
var scanSeconds = []float64{1, 3.18, 0.03, 10.05, 423.02, 18.73, 23.11, 21.48, 7.94, 0.02, 185.17}

// scanGrid is ten computers, as in the paper, of two speeds.
var scanGrid = slices.Concat(slices.Repeat(grid{{1, 1, 0}}, 5), slices.Repeat(grid{{1, 1.5, 0}}, 5))

// scanLab runs inputs as they arrive. Each is a job, and at every arrival all are planned again, the oldest first.
type scanLab struct {
	// problem is one input. Its SetUp is the paper's allocation overhead.
	problem *Problem
	now     time.Duration
	// busy is when each computer ends the task in hand.
	busy     []time.Duration
	open     []*scan
	response time.Duration
}

type scan struct {
	arrived time.Duration
	// tasks has the time of day in Ends.
	tasks []Task
	order []int32
}

func (l *scanLab) replan() {
	free := make([]time.Duration, len(l.busy))
	for s, until := range l.busy {
		free[s] = max(until-l.now, 0)
	}
	for _, in := range l.open {
		p := l.problem
		for s := range p.Sites {
			p.Sites[s].Cores = availability.Openings{{Slots: 1, In: free[s]}}
		}
		p.Tasks = slices.Clone(in.tasks)
		for t := range p.Tasks {
			p.Tasks[t].Ends = max(p.Tasks[t].Ends-l.now, 0)
		}
		made := Make(p, haste, plan.Unlimited)
		in.order = byRank(made.Urgency)
		for t, s := range made.Site {
			if s != Nowhere {
				in.tasks[t].Site = s
				free[s] += p.Steps[t].Runs[s].Time
			}
		}
	}
}

// next finds the task that can start first. Of several, it is the most urgent of the oldest input.
func (l *scanLab) next() (first *scan, task int32, at time.Duration) {
	at = never
	for _, in := range l.open {
		head := in.tasks[0]
		for _, t := range in.order {
			site := in.tasks[t].Site
			if in.tasks[t].State == Settled || t > 0 && head.State != Settled {
				continue
			}
			ready := head.Ends
			if site != head.Site {
				ready += l.problem.Transfer(int(head.Site), int(site), l.problem.Steps[0].Makes)
			}
			if start := max(l.now, l.busy[site], ready); start < at {
				first, task, at = in, t, start
			}
		}
	}
	return first, task, at
}

func (l *scanLab) runUntil(end time.Duration) {
	for in, t, at := l.next(); at < end; in, t, at = l.next() {
		task := &in.tasks[t]
		l.now, task.State, task.Ends = at, Settled, at+l.problem.Steps[t].Runs[task.Site].Time
		if task.Site != in.tasks[0].Site {
			task.Ends += l.problem.SetUp
		}
		l.busy[task.Site] = task.Ends
		if !slices.ContainsFunc(in.tasks, func(t Task) bool { return t.State != Settled }) {
			l.response += slices.MaxFunc(in.tasks, func(a, b Task) int { return int(a.Ends - b.Ends) }).Ends - in.arrived
			l.open = slices.DeleteFunc(l.open, func(other *scan) bool { return other == in })
		}
	}
	l.now = end
}

// meanResponse is in seconds, for Poisson arrivals that bring work for a share of the computers.
func meanResponse(granularity job.Granularity, setUp time.Duration, load float64, inputs int) float64 {
	l := scanLab{problem: scanGrid.problem(scanGrid.step(1, scanSeconds[0])), busy: make([]time.Duration, len(scanGrid))}
	l.problem.Granularity, l.problem.SetUp, l.problem.Steps[0].Makes = granularity, setUp, 100e6
	work, power := scanSeconds[0], 0.0
	for _, seconds := range scanSeconds[1:] {
		l.problem.Steps = append(l.problem.Steps, scanGrid.step(1, seconds, Need{Each: true, Files: true}))
		work += seconds
	}
	for _, c := range scanGrid {
		power += c.speed
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range inputs {
		l.runUntil(l.now + duration(1e9*random.ExpFloat64()*work/power/load))
		l.open = append(l.open, &scan{arrived: l.now, tasks: make([]Task, len(scanSeconds))})
		l.replan()
	}
	l.runUntil(never)
	return l.response.Seconds() / float64(inputs)
}

func compareGranularities(t testing.TB, inputs int, loads ...float64) {
	for _, setUp := range []time.Duration{0, 10 * time.Second} {
		var table string
		for _, load := range loads {
			adaptive := meanResponse(job.Adaptive, setUp, load, inputs)
			distributed, sequential := meanResponse(job.Distributed, setUp, load, inputs), meanResponse(job.Sequential, setUp, load, inputs)
			ratio := adaptive / min(distributed, sequential)
			table += fmt.Sprintf("load %2.0f%%, set-up %3v: sequential %4.0f s, distributed %4.0f s, adaptive %4.0f s, %.3f of the better\n",
				100*load, setUp, sequential, distributed, adaptive, ratio)
			if ratio > 1.05 {
				t.Errorf("at a load of %g with a set-up of %v, adaptive takes %.3f times the better", load, setUp, ratio)
			}
		}
		fmt.Fprint(t.Output(), table)
	}
}

func TestAdaptiveKeepsUpOnInterProScan(t *testing.T) {
	compareGranularities(t, 150, 0.1, 0.95)
}

func BenchmarkInterProScan(b *testing.B) {
	for b.Loop() {
		compareGranularities(b, 1000, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
	}
}
