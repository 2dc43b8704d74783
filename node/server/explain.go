package server

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

func (s *Server) explain(r *http.Request) (out api.Explanation, err error) {
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
		out = explanation(j.View(t.Now, tasks), t.Members)
		return nil
	})
	return out, err
}

func explanation(v *buyer.View, reachable map[string]bool) api.Explanation {
	notes, reasons := map[string]*api.SiteNote{}, map[string][]string{}
	note := func(site, reason string) *api.SiteNote {
		if notes[site] == nil {
			notes[site] = &api.SiteNote{Site: site}
		}
		if reason != "" && !slices.Contains(reasons[site], reason) {
			reasons[site] = append(reasons[site], reason)
		}
		return notes[site]
	}
	for _, h := range v.Holdings {
		n := note(h.Site, h.Why(reachable[h.Site]))
		n.Running += len(h.Running)
		n.Waiting += h.Tasks.Len() - len(h.Running)
	}
	for site, tally := range v.Sites {
		reason := ""
		if tally.Bill.Attempts > 0 {
			reason = fmt.Sprintf("an attempt took %s on average, for %s credits in all", job.FormatBrief(tally.Bill.Mean()), tally.Bill.Charge)
		}
		note(site, reason).Done = tally.Done
	}
	for _, a := range v.Quote.Bids {
		note(a.Site, bidInWords(v, a, notes[a.Site] != nil))
	}
	for _, a := range v.Quote.Refusers() {
		note(a.Site, "no bid: "+a.Refusal.Reason)
	}
	out := api.Explanation{
		Job: v.ID, State: api.State(v.State()), Summary: summary(v, reachable), Forecast: againstForecast(v),
		Plan: cmp.Or(v.Plan, plan.Balanced), Sites: []api.SiteNote{},
	}
	for _, site := range slices.Sorted(maps.Keys(notes)) {
		notes[site].Why = strings.Join(reasons[site], "; ")
		out.Sites = append(out.Sites, *notes[site])
	}
	return out
}

func bidInWords(v *buyer.View, a buyer.Answer, used bool) string {
	start := "at once"
	if in := a.Openings[0].In; in > 0 {
		start = "in " + job.FormatBrief(in)
	}
	if a.StartBound > 0 {
		start += " (19 times in 20 within " + job.FormatBrief(a.StartBound) + ")"
	}
	text := fmt.Sprintf("it bid %d slots, the first %s, at %s credits a core-hour", a.Openings.Slots(), start, a.Price)
	if a.Route != "" {
		text += ", which it would subcontract"
	}
	switch {
	case used || v.Goal == nil:
	case a.Price > v.Ceiling:
		text += fmt.Sprintf(", and the plan pays at most %s", v.Ceiling)
	default:
		text += "; that would not improve the plan"
	}
	return text
}

func summary(v *buyer.View, reachable map[string]bool) string {
	n := v.Counts()
	switch waits := v.Waits(reachable); {
	case v.Skipped != "":
		return "It will not run: " + v.Skipped + "."
	case !v.Ended.IsZero():
		return fmt.Sprintf("It ended after %s, with %d of %d tasks done.", job.FormatBrief(v.Ended.Sub(v.Submitted)), v.Done, v.Tasks)
	case v.Stopping:
		return "It was cancelled, and waits for its sites to confirm that its tasks have stopped."
	case waits != "":
		return "It waits: " + waits + "."
	case v.Gang != nil:
		return fmt.Sprintf("Its %d parts start together; %d are done and %d run. If one fails, all stop.", v.Tasks, v.Done, n[buyer.Running])
	}
	return fmt.Sprintf("Of its %d tasks, %d are done, %d run and %d wait for a slot. Waiting tasks move to a site that would end them sooner.",
		v.Tasks, v.Done, n[buyer.Running], n[buyer.Pending])
}

func againstForecast(v *buyer.View) string {
	f := v.Foreseen
	if f == nil {
		return ""
	}
	var all ledger.Bill
	for _, t := range v.Sites {
		all.Attempts, all.Micros = all.Attempts+t.Bill.Attempts, all.Micros+t.Bill.Micros
	}
	compare := func(what string, expected, came time.Duration, known bool) string {
		if !known {
			return fmt.Sprintf("%s %s", what, job.FormatBrief(expected))
		}
		return fmt.Sprintf("%s %s (it was %s)", what, job.FormatBrief(expected), job.FormatBrief(came))
	}
	parts := []string{compare("the first start after", f.Start, v.Waited, v.Started)}
	if f.Task > 0 && !v.Workflow {
		parts = append(parts, compare("a task time of", f.Task, all.Mean(), all.Attempts > 0))
	}
	if f.Finish > 0 {
		parts = append(parts, compare("the end after", f.Finish, v.Ended.Sub(v.Submitted), !v.Ended.IsZero()))
	}
	return "The first plan expected " + strings.Join(parts, ", ") + "."
}
