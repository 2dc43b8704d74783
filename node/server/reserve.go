package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/coalloc"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

func (s *Server) reserve(r *http.Request) (out api.Reservation, err error) {
	p := parameters{r: r}
	fixed := p.flag("fixed")
	spec, err := s.readSpec(r)
	if err = cmp.Or(p.err, err, s.Room()); err != nil {
		return out, err
	}
	var made *coalloc.Plan
	decided := make(chan struct{})
	if err := s.Engine.Add(r.Context(), func(t engine.Turn) (err error) {
		made, err = t.Buyer.Reserve(t.Now, spec, fixed, func() { close(decided) })
		return err
	}); err != nil {
		return out, err
	}
	select {
	case <-decided:
	case <-r.Context().Done():
		return out, r.Context().Err()
	}
	err = s.Engine.Add(r.Context(), func(t engine.Turn) error {
		if out = reservationOf(t, made); made.State != coalloc.Ended {
			return nil
		}
		t.Buyer.Planner.Forget(made)
		return blame(http.StatusConflict, errors.New("nothing was reserved: "+made.Why))
	})
	return out, err
}

func stageOf(now, start time.Time, up bool) string {
	switch {
	case now.Before(start):
		return "booked"
	case up:
		return "active"
	}
	return "starting"
}

func reservationOf(t engine.Turn, p *coalloc.Plan) api.Reservation {
	out := api.Reservation{
		ID: p.Name, User: p.Origin.User, State: "negotiating", Parts: []job.Part{}, Resources: p.Step().Booking.Counted, Guaranteed: p.Sure(), Why: p.Why,
		Cost: p.Cost.Plus(t.Buyer.Planner.Unbilled(p.Name, func(string) bool { return true })),
	}
	for _, part := range p.Parts {
		out.Parts, out.Start, out.End = append(out.Parts, part.Part), p.Start, p.End()
	}
	switch p.State {
	case coalloc.Booked:
		out.State = stageOf(t.Now, p.Start, p.Went || len(p.Lagging(func(h negotiation.Held) bool { return h.Up })) == 0)
	case coalloc.Ended:
		out.State = "ended"
	default:
	}
	return out
}

func (s *Server) reservations(r *http.Request) ([]api.Reservation, error) {
	p, out := parameters{r: r}, []api.Reservation{}
	sold := p.flag("sold")
	if sold && user(r) != "" {
		return nil, blame(http.StatusForbidden, errors.New("permission denied: only the account that runs this node may see what it has sold"))
	}
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		for _, made := range t.Buyer.Planner.Plans() {
			if !sold && (user(r) == "" || made.Origin.User == user(r)) {
				out = append(out, reservationOf(t, made))
			}
		}
		for b := range t.Seller.Book.Before(t.Now, gantt.Forever) {
			if slot := &b.Slot; sold {
				row := api.Reservation{
					ID: slot.Name, User: slot.Origin.User, State: stageOf(t.Now, slot.Start, b.Up), Start: slot.Start, End: slot.End(), Guaranteed: b.Sure,
					Parts: []job.Part{{Site: s.Node.Name, CPUs: b.Shape.Size.CPUs}}, Resources: slot.Step.Booking.Counted, Cost: b.Rate.Over(slot.Step.Time.Duration()),
				}
				if b.State < negotiation.Firm {
					row.State = "negotiating"
				} else if !b.Open() {
					row.State, row.Why, row.Cost = "ended", b.Why.Reason, b.Bill().Charge
				}
				out = append(out, row)
			}
		}
		return nil
	})
	return out, cmp.Or(p.err, err)
}

func (s *Server) release(r *http.Request) (out api.Reservation, err error) {
	err = s.Engine.Add(r.Context(), func(t engine.Turn) error {
		p, err := t.Buyer.Reservation(r.PathValue("id"), user(r))
		if err == nil {
			t.Buyer.Planner.End(t.Now, p, "it was released")
			out = reservationOf(t, p)
		}
		return err
	})
	return out, err
}

func together(spec *job.Spec) bool { return len(spec.Steps) == 1 && spec.Steps[0].Booking.Together() }

func (s *Server) foresee(r *http.Request, spec *job.Spec) (f buyer.Forecast, err error) {
	answer := make(chan buyer.Forecast, 1)
	if err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		t.Buyer.Foresee(t.Now, spec, func(f buyer.Forecast) { answer <- f })
		return nil
	}); err != nil {
		return f, err
	}
	select {
	case f = <-answer:
		return f, nil
	case <-r.Context().Done():
		return f, r.Context().Err()
	}
}

// lodge ties a job to the reservation that it names.
func (s *Server) lodge(r *http.Request, spec *job.Spec) error {
	if !slices.ContainsFunc(spec.Steps, func(step job.Step) bool { return step.Booking.Reservation != "" }) {
		return nil
	}
	return s.Engine.Add(r.Context(), func(t engine.Turn) error { return t.Buyer.Lodge(spec) })
}

// prepareBooking readies a job that runs in a reservation or is a co-allocation. It refuses one that can never fit, and splits
// a total once and for all, since each part is a task.
func (s *Server) prepareBooking(r *http.Request, spec *job.Spec) error {
	if !together(spec) {
		return s.lodge(r, spec)
	}
	f, err := s.foresee(r, spec)
	step := &spec.Steps[0]
	switch {
	case err != nil:
		return err
	case f.Refusal != nil && (f.Refusal.Final || step.Booking.Total > 0 && f.Parts == nil):
		return blame(http.StatusConflict, errors.New("the job cannot be co-allocated: "+f.Refusal.Reason))
	case step.Booking.Total > 0:
		for i := range f.Parts {
			f.Parts[i].Site = ""
		}
		step.SetParts(f.Parts)
	}
	return nil
}

// quoteTogether shows a co-allocation's first slot as a bid for each part, and one plan.
func (s *Server) quoteTogether(r *http.Request, spec *job.Spec) (api.Quote, error) {
	out := api.Quote{Bids: []api.Bid{}, Refusals: []api.Refusal{}, Plans: []api.Plan{}}
	f, err := s.foresee(r, spec)
	for _, site := range f.Sites {
		if site.Refusal != nil {
			out.Refusals = append(out.Refusals, api.Refusal{Site: site.Name, Reason: site.Refusal.Reason})
		}
	}
	if f.Refusal != nil {
		out.Remarks = []string{f.Refusal.Reason}
	}
	if err != nil || f.Refusal != nil {
		return out, err
	}
	step := &spec.Steps[0]
	in, takes := time.Until(f.Start), cmp.Or(step.EstimateAt(""), step.Time.Duration(), job.DefaultPartTime)
	only := api.Plan{Names: []string{"first"}, FinishIn: job.InSeconds(in + takes), Tasks: map[string]int{}}
	for rank, part := range f.Parts {
		site := &f.Sites[slices.IndexFunc(f.Sites, func(s coalloc.Site) bool { return s.Name == part.Site })]
		bid := api.Bid{
			Site: part.Site, Slots: 1, StartIn: job.InSeconds(in), TaskTime: job.InSeconds(takes), Price: site.Price, TaskCost: site.RateFor(part.CPUs).Over(takes),
			Deadline: verdict(spec, in+takes, 0),
		}
		out.Bids, only.Cost = append(out.Bids, bid), only.Cost.Plus(bid.TaskCost)
		out.Remarks = append(out.Remarks, fmt.Sprintf("part %d would have %d cores at %s", rank, part.CPUs, part.Site))
		only.Tasks[part.Site]++
	}
	out.Plans = append(out.Plans, only)
	return out, nil
}

// verdict says whether a job that should end in so long, and must within a time unless that is zero, meets its deadline.
func verdict(spec *job.Spec, should, must time.Duration) string {
	switch left := time.Until(spec.Deadline); {
	case spec.Deadline.IsZero():
		return ""
	case must > 0 && must <= left && spec.Begin.IsZero() && spec.Window == nil && len(spec.After) == 0:
		return api.Guaranteed
	case should <= left:
		return api.Forecast
	}
	return api.Missed
}

// judgeBids says of each bid whether it alone would end the job by its deadline.
func judgeBids(spec *job.Spec, q buyer.Quote, out api.Quote) api.Quote {
	for i := 0; i < len(q.Bids) && !spec.Workflow() && !spec.Deadline.IsZero(); i++ {
		a := &q.Bids[i]
		alone := plan.Evaluate([]plan.Offer{{Openings: a.Openings, TaskTime: a.TaskTime}}, []int{spec.Steps[0].Tasks()})
		out.Bids[i].Deadline = verdict(spec, alone.Finish, a.Guaranteed)
	}
	return out
}
