package server

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

func readSpec(r *http.Request) (job.Spec, error) {
	spec, err := body[job.Spec](r)
	if err != nil {
		return spec, err
	}
	return spec, blame(http.StatusBadRequest, spec.Check())
}

// round collects bids.
func (s *Server) round(ctx context.Context, spec *job.Spec, thorough bool) (buyer.Quote, error) {
	answer := make(chan buyer.Quote, 1)
	if err := s.Engine.Add(ctx, func(t engine.Turn) error {
		t.Buyer.Quote(t.Now, spec, thorough, func(_ time.Time, q buyer.Quote) { answer <- q })
		return nil
	}); err != nil {
		return buyer.Quote{}, err
	}
	select {
	case q := <-answer:
		return q, nil
	case <-ctx.Done():
		return buyer.Quote{}, ctx.Err()
	}
}

func (s *Server) quote(r *http.Request) (api.Quote, error) {
	out := api.Quote{Bids: []api.Bid{}, Refusals: []api.Refusal{}, Plans: []api.Plan{}}
	spec, err := readSpec(r)
	if err != nil {
		return out, err
	}
	q, err := s.round(r.Context(), &spec, true)
	for _, a := range q.Bids {
		out.Bids = append(out.Bids, api.Bid{
			Site: a.Site, Slots: a.Openings.Slots(), StartIn: job.InSeconds(a.Openings[0].In), TaskTime: job.InSeconds(a.TaskTime),
			Guessed: a.Guessed, Price: a.Price, TaskCost: a.TaskCost(),
		})
	}
	for _, a := range q.Refusals {
		out.Refusals = append(out.Refusals, api.Refusal{Site: a.Site, Reason: a.Refusal.Reason})
	}
	if bids, offers := q.Offers(); len(bids) > 0 {
		for _, p := range plan.NewMenu(offers, spec.Steps[0].Tasks(), plan.Taste{Limits: plan.Unlimited}) {
			tasks := map[string]int{}
			for i, n := range p.Tasks {
				if n > 0 {
					tasks[bids[i].Site] = n
				}
			}
			out.Plans = append(out.Plans, api.Plan{Names: append([]string{}, p.Names...), FinishIn: job.InSeconds(p.Finish), Cost: p.Cost, Tasks: tasks})
		}
	}
	return out, err
}

func (s *Server) submit(r *http.Request) (api.Submitted, error) {
	var out api.Submitted
	spec, err := readSpec(r)
	if err != nil {
		return out, err
	}
	if err := s.Room(); err != nil {
		return out, err
	}
	for _, f := range spec.Steps[0].Files() {
		if !s.Blobs.Has(f.Sum) {
			return out, badRequest("the job names the file %s, which was not uploaded", f.Sum)
		}
	}
	q, err := s.round(r.Context(), &spec, false)
	if err != nil {
		return out, err
	}
	noCommand := slices.ContainsFunc(q.Refusals, func(a buyer.Answer) bool { return a.Refusal.NoCommand })
	// A job that waits for others may run a program that they build.
	if q.Hopeless() && (!noCommand || len(spec.After) == 0) {
		return out, &api.Error{
			Status: http.StatusConflict, NoCommand: noCommand, Message: "no site can run the job:\n  " + strings.Join(q.Reasons(), "\n  "),
		}
	}
	do := s.Engine.Add
	if len(spec.After) > 0 {
		do = s.Engine.Do
	}
	err = do(r.Context(), func(t engine.Turn) error {
		j, err := t.Buyer.Submit(t.Now, t.Records, spec, q)
		if err != nil {
			return err
		}
		v := j.View(t.Now, nil)
		out.Job, out.Waits = v.ID, v.Waits(t.Members)
		for _, a := range q.Bids {
			if a.Ignores != "" && slices.ContainsFunc(v.Holdings, func(h buyer.Holding) bool { return h.Site == a.Site }) {
				out.Remarks = append(out.Remarks, a.Site+": "+a.Ignores)
			}
		}
		return nil
	})
	return out, err
}
