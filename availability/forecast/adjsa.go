package forecast

import (
	"math"
	"time"
)

// ADJSA is the run-time estimate of the Adaptable Dynamic Job Scheduling Approach (its Eq. 2 and 3). It is biased high,
// and slow to recover from one long run. Its numbers are seconds.
type ADJSA struct {
	Runs int     `msgpack:"runs"`
	Next float64 `msgpack:"next"`
	// Mean and Squares, the sum of squared distances from it, give the deviation of all runs.
	Mean    float64 `msgpack:"mean"`
	Squares float64 `msgpack:"squares"`
}

// Observe notes a run.
func (a *ADJSA) Observe(took time.Duration) {
	run := max(took, instant).Seconds()
	a.Runs++
	off := run - a.Mean
	a.Mean += off / float64(a.Runs)
	a.Squares += off * (run - a.Mean)
	if a.Runs == 1 {
		a.Next = run
		return
	}
	var keep float64
	switch {
	case a.Next > 2*run:
		keep = run / a.Next
	case a.Next > run:
		keep = 1 - run/a.Next
	default:
		keep = a.Next / run
	}
	a.Next = keep*a.Next + (1-keep)*(run+math.Sqrt(a.Squares/float64(a.Runs-1)))
}

// Estimate returns the time of the next run, or zero before the first.
func (a ADJSA) Estimate() time.Duration { return duration(a.Next) }

// Headroom is ADJSA's Eq. 4: how idle a site's processors and the network to it are. The loads, and the weight that the
// processors get, are from 0 to 1.
func Headroom(cpuLoad, networkLoad, cpuWeight float64) float64 {
	idle := func(load float64) float64 { return 1 - min(max(load, 0), 1) }
	return cpuWeight*idle(cpuLoad) + (1-cpuWeight)*idle(networkLoad)
}

// Worth is ADJSA's Eq. 5. The site with the most gets the task.
func Worth(reliability, headroom float64, estimate time.Duration) float64 {
	return reliability * headroom / max(estimate, instant).Seconds()
}
