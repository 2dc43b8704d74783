package buyer

import (
	"time"

	"github.com/souk/souk/market/job"
)

// Trial is how far a job is with its test jobs: a few tasks at every site, whose times the plan for the rest can go by.
type Trial uint8

// The stages. A job that asks for no test jobs is Tested from the start.
const (
	Tested Trial = iota
	Untried
	Testing
)

// onTrial reports whether all that the job has been allowed to spend is the budget for its test jobs.
func (j *Job) onTrial() bool { return j.Trial != Tested || j.policy.Plan == job.Ask }

// testing awards a job's test jobs, and reports whether the plan must wait for them.
func (b *Buyer) testing(now time.Time, j *Job, q Quote) bool {
	// A site that is far slower than the others, or has a long queue, has shown as much by then.
	const patience, times = 5 * time.Second, 3
	switch measured := j.measured(""); {
	case j.Trial == Tested:
		return false
	case j.Trial == Untried:
		for _, a := range q.Bids {
			if b.awardPending(now, j, a, j.spec.TestJobs) > 0 {
				j.Trial, j.tried = Testing, now
			}
		}
		return true
	case len(j.contracts) > 0 && !j.broke() && (measured == 0 || now.Sub(j.tried) < patience+times*measured):
		return true
	}
	j.Trial = Tested
	for _, c := range j.contracts {
		if j.policy.Plan == job.Ask {
			b.recall(c, job.MaxTasks)
		}
	}
	b.changed.Add(j)
	b.unfunded.Add(j)
	b.Out.Urgent = true
	return false
}
