package baseline

import (
	"cmp"
	"slices"

	"github.com/souk/souk/node/sim/swf"
)

// Site is a cluster and the jobs that its users submit, from [swf.Log.Replay].
type Site struct {
	Cores int
	Jobs  []swf.Job
}

// Arrival is a job in the workload of a whole grid.
type Arrival struct {
	swf.Job
	Home   int  // the index of its site
	Bypass bool // it goes straight to its home LRM
}

// Merge lists the sites' jobs in order of submission. The 1st, every+1th, ... of each site go through the grid.
func Merge(sites []Site, every int) []Arrival {
	var all []Arrival
	for home, site := range sites {
		for i, job := range site.Jobs {
			all = append(all, Arrival{job, home, i%max(every, 1) != 0})
		}
	}
	slices.SortStableFunc(all, func(a, b Arrival) int { return cmp.Compare(a.Submit, b.Submit) })
	return all
}
