// Package faults replays a log of server faults under a stream of long jobs, with and without checkpoints.
//
// The sites are the product's own machines on virtual time, as in package replay. They learn of a fault only when it has
// happened, and the agents' model saves tasks by the product's own rule, work.Interval.
package faults

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// shortest is the least run time of a job.
const shortest = time.Hour

// The limits of a study.
const (
	maxServers = 100_000
	maxSites   = 100
	maxJobs    = 200_000
)

// Study is a grid and its work.
type Study struct {
	Log *Log
	// Servers counts those that never failed too. They are shared at random among the Sites.
	Servers, Sites int
	// Load is the share of all servers' time that the jobs need. They arrive at random for as long as the log lasts. A job
	// takes a power of two of servers, up to Widest, and runs for a time that is spread evenly on a log scale up to Longest.
	Load    float64
	Widest  int
	Longest time.Duration
	// A task stands still for Save to save itself, and as long again to read that back. Copy is a checkpoint's way between two sites.
	Save, Copy time.Duration
	Seed       uint64
}

// Check refuses a study that cannot be run.
func (s *Study) Check() error {
	switch {
	case s.Servers < s.Log.Servers || s.Servers > maxServers:
		return fmt.Errorf("--servers must be from the %d that the log names to %d", s.Log.Servers, maxServers)
	case s.Sites < 1 || s.Sites > min(maxSites, s.Servers):
		return fmt.Errorf("--sites must be from 1 to %d", min(maxSites, s.Servers))
	case s.Widest < 1 || s.Widest > s.Servers/s.Sites:
		return fmt.Errorf("--widest must be from 1 to the %d servers of a site", s.Servers/s.Sites)
	case !(s.Load > 0 && s.Load <= 0.9):
		return errors.New("--load must be above 0 and at most 0.9")
	case s.Longest < shortest || s.Longest > 100*day:
		return errors.New("--longest must be from 1h to 100d")
	case s.Save <= 0 || s.Save > time.Hour || s.Copy > day:
		return errors.New("--save must be above 0 and at most 1h, and --copy at most 1d")
	case s.Log.Length().Hours()/s.gap().Hours() > maxJobs:
		return fmt.Errorf("that makes over %d jobs; lower --load, or raise --widest or --longest", maxJobs)
	}
	return nil
}

// arrival is one job, and what became of it.
type arrival struct {
	at, run time.Duration
	servers int
	// held is how long its attempts held their servers, and saving the part of that spent on checkpoints.
	held, saving, ended time.Duration
	saves, hits         int
	done                bool
}

// gap is the mean time between two jobs.
func (s *Study) gap() time.Duration {
	sizes := bits.Len(uint(s.Widest))
	servers, run := float64(int(1)<<sizes-1)/float64(sizes), float64(shortest)
	if s.Longest > shortest {
		run = float64(s.Longest-shortest) / math.Log(float64(s.Longest)/float64(shortest))
	}
	return time.Duration(min(servers*run/(s.Load*float64(s.Servers)), float64(maxDays*day)))
}

func (s *Study) jobs() (jobs []*arrival) {
	r, gap := rand.New(rand.NewPCG(s.Seed, 1)), float64(s.gap())
	for at := time.Duration(0); at <= s.Log.Length(); at += time.Duration(min(r.ExpFloat64()*gap, float64(maxDays*day+1))) {
		run := time.Duration(float64(shortest) * math.Pow(float64(s.Longest)/float64(shortest), r.Float64()))
		jobs = append(jobs, &arrival{at: at, run: run, servers: 1 << r.IntN(bits.Len(uint(s.Widest)))})
	}
	return jobs
}

// Policy is the job flags that concern checkpoints.
type Policy struct {
	Name       string
	Checkpoint bool
	Every      *job.Seconds
}

// Outcome is how all jobs fared under a policy, and those of each length.
type Outcome struct {
	Policy string `json:"policy"`
	Figures
	ByLength []Class `json:"by_length"`
}

// Class is the jobs that run for at least From.
type Class struct {
	From job.Seconds `json:"from_s"`
	Figures
}

// Figures sums some jobs up.
type Figures struct {
	Jobs int `json:"jobs"`
	// Failed jobs were lost too often. They count in the hours, and not in the finish times.
	Failed int `json:"failed"`
	// Hits counts the attempts that a fault ended.
	Hits  int `json:"hits"`
	Saves int `json:"saves"`
	// These are in server-hours. Wasted is the sum of Lost, which had to be done again, and Saving.
	Useful float64 `json:"useful_h"`
	Lost   float64 `json:"lost_h"`
	Saving float64 `json:"saving_h"`
	Wasted float64 `json:"wasted_h"`
	// A finish time is from submission to the end, and a delay that less the job's own run time.
	MeanFinish job.Seconds `json:"mean_finish_s"`
	MeanDelay  job.Seconds `json:"mean_delay_s"`
	P99Delay   job.Seconds `json:"p99_delay_s"`
}

func sum(jobs []*arrival) (f Figures) {
	var delays []time.Duration
	for _, a := range jobs {
		var useful time.Duration
		if a.done {
			useful, delays = a.run, append(delays, a.ended-a.at-a.run)
			f.MeanFinish, f.MeanDelay = f.MeanFinish+job.InSeconds(a.ended-a.at), f.MeanDelay+job.InSeconds(a.ended-a.at-a.run)
		}
		n := float64(a.servers)
		f.Useful, f.Lost, f.Saving = f.Useful+n*useful.Hours(), f.Lost+n*(a.held-a.saving-useful).Hours(), f.Saving+n*a.saving.Hours()
		f.Hits, f.Saves = f.Hits+a.hits, f.Saves+a.saves
	}
	f.Jobs, f.Failed, f.Wasted = len(jobs), len(jobs)-len(delays), f.Lost+f.Saving
	if n := len(delays); n > 0 {
		slices.Sort(delays)
		f.MeanFinish, f.MeanDelay, f.P99Delay = f.MeanFinish/job.Seconds(n), f.MeanDelay/job.Seconds(n), job.InSeconds(delays[(99*n+99)/100-1])
	}
	return f
}

// Run replays a checked study. Every policy meets the same jobs and faults.
func (s *Study) Run(p Policy) (Outcome, error) {
	jobs := s.jobs()
	if err := replay(s, p, jobs); err != nil {
		return Outcome{}, err
	}
	o, bounds := Outcome{Policy: p.Name, Figures: sum(jobs)}, []time.Duration{shortest, 6 * time.Hour, 2 * day, math.MaxInt64}
	for i, from := range bounds[:len(bounds)-1] {
		if class := slices.DeleteFunc(slices.Clone(jobs), func(a *arrival) bool { return a.run < from || a.run >= bounds[i+1] }); len(class) > 0 {
			o.ByLength = append(o.ByLength, Class{job.InSeconds(from), sum(class)})
		}
	}
	return o, nil
}
