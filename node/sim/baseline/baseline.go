// Package baseline replays job logs under the rules that Souk is compared with, and scores any schedule. The rules
// have fresh knowledge of every site and no delay, and a tie goes to the job's home.
package baseline

import (
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/node/sim/easy"
)

// Policy is a rule that says where a job queues.
type Policy string

// The baselines.
const (
	Isolated      Policy = "isolated"       // at home
	LeastLoaded   Policy = "least-loaded"   // where the fewest requested core-seconds are outstanding for each core
	EarliestStart Policy = "earliest-start" // where it would start first on requested times, as with sbatch -M
	Federation    Policy = "federation"     // everywhere, until one copy starts
)

// Policies lists the baselines.
func Policies() []Policy { return []Policy{Isolated, LeastLoaded, EarliestStart, Federation} }

// Run replays jobs, which [Merge] made from sites, and returns the wait of each.
func Run(policy Policy, sites []Site, jobs []Arrival) ([]time.Duration, error) {
	if !slices.Contains(Policies(), policy) {
		return nil, fmt.Errorf("no baseline is called %q: choose from %v", policy, Policies())
	}
	type queued struct {
		at  *easy.Cluster
		job *easy.Job
	}
	waits := make([]time.Duration, len(jobs))
	copies := make([][]queued, len(jobs))
	grid := make(easy.Grid, len(sites))
	for i, site := range sites {
		grid[i] = easy.New(site.Cores)
		grid[i].OnStart = func(j *easy.Job) {
			waits[j.ID] = j.Started - j.Submitted
			for _, other := range copies[j.ID] {
				other.at.Cancel(other.job)
			}
			copies[j.ID] = nil
		}
	}
	for id, job := range jobs {
		grid.RunUntil(job.Submit)
		for _, c := range policy.choose(grid, job) {
			j := &easy.Job{ID: id, Cores: job.Cores, Request: job.Request, Run: job.Run}
			if err := c.Submit(job.Submit, j); err != nil {
				return nil, fmt.Errorf("job %d: %w", job.Number, err)
			}
			copies[id] = append(copies[id], queued{c, j})
			if c.Schedule(job.Submit); j.State == easy.Running {
				break
			}
		}
		grid.Schedule(job.Submit)
	}
	grid.RunUntil(easy.Never)
	return waits, nil
}

// choose lists the clusters at which the job queues, home first.
func (p Policy) choose(grid easy.Grid, job Arrival) []*easy.Cluster {
	fits := []*easy.Cluster{grid[job.Home]}
	if p == Isolated || job.Bypass {
		return fits
	}
	for i, c := range grid {
		if i != job.Home && job.Cores <= c.Cores() {
			fits = append(fits, c)
		}
	}
	if p == Federation {
		return fits
	}
	costs := make([]float64, len(fits))
	for i, c := range fits {
		if p == LeastLoaded {
			costs[i] = load(c, job.Submit)
		} else {
			costs[i] = earliestStart(c, job).Seconds()
		}
	}
	best := slices.Index(costs, slices.Min(costs))
	return fits[best : best+1]
}

func load(c *easy.Cluster, now time.Duration) float64 {
	var work float64
	for _, j := range c.Running() {
		work += float64(j.Cores) * (j.Limit() - now).Seconds()
	}
	for _, j := range c.Waiting() {
		work += float64(j.Cores) * j.Request.Seconds()
	}
	return work / float64(c.Cores())
}
