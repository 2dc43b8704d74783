// Package hindcast scores forecasts on a recorded log. Each is made as its job was submitted, from what had happened by
// then according to the log's own waits.
package hindcast

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/node/sim/swf"
)

// replay calls ask for each job in order of submission. Before that it calls tell for every earlier job whose outcome
// was known by then, in the order in which they became known.
func replay(jobs []swf.Job, known func(swf.Job) time.Duration, tell, ask func(i int)) {
	order, at := make([]int, len(jobs)), make([]time.Duration, len(jobs))
	for i, j := range jobs {
		order[i], at[i] = i, known(j)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(at[a], at[b]), a-b) })
	for i, j := range jobs {
		for ; order[0] < i && at[order[0]] <= j.Submit; order = order[1:] {
			tell(order[0])
		}
		ask(i)
	}
}

func started(j swf.Job) time.Duration { return j.Submit + max(j.Wait, 0) }

func ended(j swf.Job) time.Duration { return started(j) + j.Run }

func only(jobs []swf.Job, keep func(swf.Job) bool) []swf.Job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j swf.Job) bool { return !keep(j) })
}
