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
			if whole(r, j, tasks) {
				// "last" must not move on to a newer job meanwhile.
				r.SetPathValue("job", j.ID)
				return nil
			}
			pause = min(pause, taskPoll)
			var part progress
			err := v.Each(t.Records, 0, func(task *buyer.Task) bool {
				part.add(task)
				return true
			})
			part.narrow(&status)
			return err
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
		Workflow: v.Workflow, Open: v.Open, Asks: v.Asks != "", Budget: v.Budget, Remark: v.Remark, User: v.User,
		Advised: v.Advised, Proposals: adviceList(v.Proposals),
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
		Pending: n[buyer.Pending], Running: n[buyer.Running], Suspended: n[buyer.Suspended], Done: n[buyer.Done], Failed: n[buyer.Failed],
		Cancelled: n[buyer.Cancelled], Skipped: n[buyer.Skipped], Unknown: n[buyer.Unknown],
	}
}

// progress sums up some tasks of a job.
type progress struct {
	states map[buyer.State]int
	sites  map[string]int
	exit   int
	ended  time.Time
}

func (p *progress) add(t *buyer.Task) {
	if p.states == nil {
		p.states, p.sites = map[buyer.State]int{}, map[string]int{}
	}
	if p.states[t.State]++; t.State == buyer.Done {
		p.sites[t.Site]++
	} else if p.exit = max(p.exit, 1); t.Ran {
		p.exit = max(p.exit, t.Result.Exit)
	}
	if end := t.Result.Started.Add(t.Result.Took); t.Ran && end.After(p.ended) {
		p.ended = end
	}
}

func (p *progress) state() api.State {
	if p.states[buyer.Pending] > 0 && p.states[buyer.Done]+p.states[buyer.Failed] > 0 {
		return api.Running
	}
	for _, state := range []buyer.State{buyer.Suspended, buyer.Running, buyer.Pending, buyer.Failed, buyer.Unknown, buyer.Cancelled, buyer.Done} {
		if p.states[state] > 0 {
			return api.State(state)
		}
	}
	return api.Skipped
}

// narrow turns a job's status into that of the tasks. The cost stays the job's.
func (p *progress) narrow(status *api.Status) {
	status.State, status.Counts, status.Sites = p.state(), counts(p.states), p.sites
	status.Ended, status.ExitCode, status.ETA = nil, nil, nil
	if status.State.Ended() {
		status.ExitCode = &p.exit
	}
	if status.State.Ended() && !p.ended.IsZero() {
		status.Ended = &p.ended
	}
	if status.State != api.Pending && status.State != api.Skipped {
		status.Waits = ""
	}
}
