package server

import (
	"net/http"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// await waits for the end of the round of bids that open begins.
func await(r *http.Request, open func(done func(time.Time, buyer.Quote)) error) (buyer.Quote, error) {
	answer := make(chan buyer.Quote, 1)
	if err := open(func(_ time.Time, q buyer.Quote) { answer <- q }); err != nil {
		return buyer.Quote{}, err
	}
	select {
	case q := <-answer:
		return q, nil
	case <-r.Context().Done():
		return buyer.Quote{}, r.Context().Err()
	}
}

// round collects bids for a new job.
func (s *Server) round(r *http.Request, spec *job.Spec, thorough bool) (buyer.Quote, error) {
	// Test jobs go to every site, and a row was picked from a table of them all.
	thorough = thorough || spec.TestJobs > 0 || plan.Row(spec.Plan) > 0
	return await(r, func(done func(time.Time, buyer.Quote)) error {
		return s.Engine.Add(r.Context(), func(t engine.Turn) error { return t.Buyer.Quote(t.Now, spec, thorough, done) })
	})
}

// reround collects bids for what is left of a job.
func (s *Server) reround(r *http.Request, wishes job.Wishes) (buyer.Quote, error) {
	return await(r, func(done func(time.Time, buyer.Quote)) error {
		return s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
			if !whole(r, j, tasks) {
				return badRequest("a plan is for a whole job; write %s", j.ID)
			}
			if j.User != "" && wishes.PolicyPath != "" {
				return badRequest("the policy of another account's job cannot follow a file")
			}
			// "last" must not move on to a newer job meanwhile.
			r.SetPathValue("job", j.ID)
			return t.Buyer.Requote(t.Now, j, wishes, done)
		})
	})
}

func (s *Server) quote(r *http.Request) (api.Quote, error) {
	spec, err := s.readSpec(r)
	if err != nil {
		return api.Quote{}, err
	}
	if together(&spec) {
		return s.quoteTogether(r, &spec)
	} else if err := s.lodge(r, &spec); err != nil {
		return api.Quote{}, err
	}
	q, err := s.round(r, &spec, true)
	return judgeBids(&spec, q, quoteOf(q)), err
}

func (s *Server) requote(r *http.Request) (api.Quote, error) {
	q, err := s.reround(r, job.Wishes{})
	if err != nil {
		return api.Quote{}, err
	}
	out := quoteOf(q)
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
		// The bids are for tasks that could each run anywhere, at any time.
		if j.Gang != nil && j.View(t.Now, nil).Asks == "" {
			out = quoteOf(buyer.Quote{})
			out.Remarks = []string{"the parts of a co-allocation start together in the first slot that is free, so it has no plans to pick from"}
		}
		return nil
	})
	return out, err
}

func (s *Server) replan(r *http.Request) (out api.Plan, err error) {
	wishes, err := body[job.Wishes](r)
	if err != nil {
		return out, err
	}
	if user(r) != "" {
		wishes.PolicyPath = ""
	}
	q, err := s.reround(r, wishes)
	if err != nil {
		return out, err
	}
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
		choice, err := t.Buyer.Replan(t.Now, j, wishes, q)
		out = planOf(choice.Bids, plan.Entry{Plan: choice.Plan})
		return err
	})
	return out, err
}

func quoteOf(q buyer.Quote) api.Quote {
	out := api.Quote{Bids: []api.Bid{}, Refusals: []api.Refusal{}, Plans: []api.Plan{}}
	for _, a := range q.Bids {
		out.Bids = append(out.Bids, api.Bid{
			Site: a.Site, Slots: a.Openings.Slots(), StartIn: job.InSeconds(a.Openings[0].In), TaskTime: job.InSeconds(a.TaskTime),
			Guessed: a.Guessed, Price: a.Price, TaskCost: a.TaskCost(), Subcontracted: a.Route != "",
			StartBound: job.InSeconds(a.StartBound), Reliability: a.Reliability,
		})
	}
	for _, a := range q.Refusers() {
		out.Refusals = append(out.Refusals, api.Refusal{Site: a.Site, Reason: a.Refusal.Reason})
	}
	bids, menu := q.Menu()
	for _, e := range menu {
		out.Plans = append(out.Plans, planOf(bids, e))
	}
	dear, late := q.Shortfall()
	for _, remark := range []string{dear, late} {
		if remark != "" {
			out.Remarks = append(out.Remarks, remark)
		}
	}
	return out
}

func planOf(bids []buyer.Answer, e plan.Entry) api.Plan {
	tasks := map[string]int{}
	for i, n := range e.Tasks {
		if n > 0 {
			tasks[bids[i].Site] += n
		}
	}
	return api.Plan{Names: append([]string{}, e.Names...), FinishIn: job.InSeconds(e.Finish), Cost: e.Cost, Tasks: tasks, Beaten: e.Beaten}
}
