package baseline

import (
	"slices"
	"time"
)

// slowdownFloor keeps the very shortest jobs from ruling the mean.
const slowdownFloor = 10 * time.Second

// Figures say how a set of jobs fared. All are 0 for no jobs.
type Figures struct {
	Jobs     int     `json:"jobs"`
	MeanWait float64 `json:"mean_wait_s"`
	P99Wait  float64 `json:"p99_wait_s"`
	MaxWait  float64 `json:"max_wait_s"`
	Slowdown float64 `json:"mean_bounded_slowdown"`
}

// Result holds the figures of the jobs that went through the grid, and of those that did not.
type Result struct{ Grid, Bypass Figures }

// Score judges a schedule in which jobs[i] waited waits[i].
func Score(jobs []Arrival, waits []time.Duration) Result {
	return Result{Grid: figures(jobs, waits, false), Bypass: figures(jobs, waits, true)}
}

func figures(jobs []Arrival, waits []time.Duration, bypass bool) Figures {
	var seconds []float64
	var waited, slowdown float64
	for i, job := range jobs {
		if job.Bypass == bypass {
			seconds = append(seconds, waits[i].Seconds())
			waited += waits[i].Seconds()
			slowdown += max(1, float64(waits[i]+job.Run)/float64(max(job.Run, slowdownFloor)))
		}
	}
	n := len(seconds)
	if n == 0 {
		return Figures{}
	}
	slices.Sort(seconds)
	return Figures{n, waited / float64(n), seconds[n*99/100], seconds[n-1], slowdown / float64(n)}
}
