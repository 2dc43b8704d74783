package hindcast

import (
	"slices"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/node/sim/swf"
)

// Bounds is how the 95% bound on queue waits fared.
type Bounds struct {
	Jobs        int     `json:"jobs"`
	Coverage    float64 `json:"bound_coverage"`
	MedianBound float64 `json:"median_bound_s"`
	// P95Wait is the one bound for all jobs that hindsight would pick.
	P95Wait float64 `json:"p95_wait_s"`
}

// Waits scores the bound on the jobs whose wait is recorded. It returns nil if there are none.
func Waits(jobs []swf.Job) *Bounds {
	if jobs = only(jobs, func(j swf.Job) bool { return j.Wait >= 0 }); len(jobs) == 0 {
		return nil
	}
	var (
		queue           forecast.Waits
		queued, covered int
	)
	n, own := len(jobs), map[int]int{}
	arrivals, bounds, waits := make([]forecast.Arrival, n), make([]time.Duration, n), make([]time.Duration, n)
	replay(jobs, started, func(i int) {
		queue.Observe(arrivals[i], bounds[i], waits[i])
		queued--
		own[jobs[i].User]--
	}, func(i int) {
		arrivals[i] = forecast.Arrival{Cores: jobs[i].Cores, Queued: queued, Own: own[jobs[i].User]}
		// The request of a job that states none is its run time, which was not known.
		if jobs[i].Requested {
			arrivals[i].Request = jobs[i].Request
		}
		if bounds[i], waits[i] = queue.Bound(arrivals[i]), jobs[i].Wait; waits[i] <= bounds[i] {
			covered++
		}
		queued++
		own[jobs[i].User]++
	})
	slices.Sort(bounds)
	slices.Sort(waits)
	return &Bounds{n, float64(covered) / float64(n), bounds[n/2].Seconds(), waits[n*95/100].Seconds()}
}
