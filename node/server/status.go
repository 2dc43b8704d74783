package server

import (
	"net/http"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// maxListed bounds a list of jobs, which the machine stands still for.
const maxListed = 100_000

func (s *Server) jobs(r *http.Request) ([]api.Status, error) {
	p := parameters{r: r}
	limit := min(max(p.number("limit", 100), 1), maxListed)
	if p.err != nil {
		return nil, p.err
	}
	jobs := []api.Status{}
	err := s.Engine.Do(r.Context(), func(t engine.Turn) error {
		views, err := t.Buyer.Newest(t.Now, t.Records, user(r), limit)
		for _, v := range views {
			jobs = append(jobs, jobStatus(v, t.Members))
		}
		return err
	})
	return jobs, err
}

// taskPoll is how often a wait for one task of an array looks again. A whole job's end wakes its waiters.
const taskPoll = 100 * time.Millisecond

func (s *Server) status(r *http.Request) (status api.Status, err error) {
	p := parameters{r: r}
	deadline := time.Now().Add(p.seconds("wait"))
	if p.err != nil {
		return status, p.err
	}
	for {
		var ending <-chan struct{}
		pause := time.Until(deadline)
		err := s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
			v := j.View(t.Now, tasks)
			if status = jobStatus(v, t.Members); !status.State.Ended() {
				ending = t.Ending(j.Number)
			}
			if tasks.Len() == j.Tasks {
				// "last" must not move on to a newer job meanwhile.
				r.SetPathValue("job", j.ID)
				return nil
			}
			pause = min(pause, taskPoll)
			return v.Each(t.Records, 0, func(task *buyer.Task) bool {
				narrow(&status, taskOf(v, task, false))
				return true
			})
		})
		if err != nil || status.State.Ended() || pause <= 0 {
			return status, err
		}
		select {
		case <-r.Context().Done():
			return status, r.Context().Err()
		case <-ending:
		case <-time.After(pause):
		}
	}
}

func jobStatus(v *buyer.View, reachable map[string]bool) api.Status {
	status := api.Status{
		Job: v.ID, Name: v.Name, State: api.State(v.State()), Cost: v.Cost(), Counts: counts(v.Counts()), Sites: map[string]int{},
		Array: v.Array, Submitted: v.Submitted, Waits: v.Waits(reachable), Unfetched: v.Made > v.Fetched, Into: v.Into, Revision: v.Revision,
		Asks: v.Asks != "", Budget: v.Budget, Remark: v.Remark, User: v.User,
	}
	for site, tally := range v.Sites {
		if tally.Done > 0 {
			status.Sites[site] = tally.Done
		}
	}
	if !v.Ended.IsZero() {
		status.Ended, status.ExitCode = &v.Ended, new(v.Exit())
	}
	if v.ETA > 0 {
		status.ETA = new(job.InSeconds(v.ETA))
	}
	return status
}

func counts(n map[buyer.State]int) api.Counts {
	return api.Counts{
		Pending: n[buyer.Pending], Running: n[buyer.Running], Done: n[buyer.Done], Failed: n[buyer.Failed],
		Cancelled: n[buyer.Cancelled], Skipped: n[buyer.Skipped], Unknown: n[buyer.Unknown],
	}
}

// narrow turns a job's status into that of one of its tasks. The cost stays the job's.
func narrow(status *api.Status, task api.Task) {
	status.State, status.Counts = task.State, counts(map[buyer.State]int{buyer.State(task.State): 1})
	status.Sites, status.Ended, status.ExitCode, status.ETA = map[string]int{}, task.Ended, task.ExitCode, nil
	switch {
	case task.State == api.Done:
		status.Sites[task.Site] = 1
	case task.State.Ended() && task.ExitCode == nil:
		status.ExitCode = new(1)
	}
	if task.State != api.Pending && task.State != api.Skipped {
		status.Waits = ""
	}
}
