package job

import (
	"cmp"
	"time"

	"github.com/souk/souk/market/money"
)

// Wishes is what a user asks of the market: which plan, at what cost, when and with whom. Each overrides the policy.
type Wishes struct {
	// Plan is the name of a plan or of a ranking in the policy, a row of the table of plans from "1", or Ask. Empty
	// leaves it to the policy, and then means balanced.
	Plan string `msgpack:"plan,omitempty" json:"plan,omitempty"`
	// PlanCost, with a row's number, is the cost that the user saw in that row. It counts in place of the number, since
	// rows move as bids change.
	PlanCost *money.Amount `msgpack:"plan_cost,omitempty" json:"plan_cost,omitempty"`
	// Worth is what the user would pay for the job to end an hour sooner.
	Worth *money.Amount `msgpack:"worth,omitempty" json:"worth,omitempty"`
	// Budget bounds the job's cost.
	Budget *money.Amount `msgpack:"budget,omitempty" json:"budget,omitempty"`
	// TestJobs is how many tasks run first at each site, to time them, and TestBudget bounds their cost together.
	TestJobs   int           `msgpack:"test_jobs,omitempty" json:"test_jobs,omitempty"`
	TestBudget *money.Amount `msgpack:"test_budget,omitempty" json:"test_budget,omitempty"`

	// No task starts before Begin or outside Window. Plans aim to end by Deadline.
	Begin    time.Time `msgpack:"begin,omitempty" json:"begin,omitzero"`
	Deadline time.Time `msgpack:"deadline,omitempty" json:"deadline,omitzero"`
	Window   *Window   `msgpack:"window,omitempty" json:"window,omitempty"`

	// Require and Rank are ClassAd expressions over a site.
	Require string `msgpack:"require,omitempty" json:"require,omitempty"`
	Rank    string `msgpack:"rank,omitempty" json:"rank,omitempty"`
	// Availability is the least that a site must have, from 0 to 1.
	Availability float64 `msgpack:"availability,omitempty" json:"availability,omitempty"`
	// Partners is the other owners whose sites may run the job, or AnyOwner alone. Empty leaves it to the policy.
	Partners      []string `msgpack:"partners,omitempty" json:"partners,omitempty"`
	NoSubcontract bool     `msgpack:"no_subcontract,omitempty" json:"no_subcontract,omitempty"`
	// Policy is the text of the policy file, and PolicyPath its absolute path, where the node looks for edits.
	Policy     string `msgpack:"policy,omitempty" json:"policy,omitempty"`
	PolicyPath string `msgpack:"policy_path,omitempty" json:"policy_path,omitempty"`
}

const (
	// Ask is the plan that holds a job, after its test jobs, until the user has picked another.
	Ask = "ask"
	// AnyOwner stands for every partner.
	AnyOwner = "*"
)

// Window is the times of the week at which tasks may start.
type Window struct {
	// Days has bit d set if the window opens on time.Weekday d. At least one is set.
	Days uint8 `msgpack:"days" json:"days"`
	// It opens From after midnight and stays open for Length, which is more than zero and at most a day.
	From   Seconds `msgpack:"from" json:"from_s"`
	Length Seconds `msgpack:"length" json:"length_s"`
	// Offset is how far the user's clock is ahead of UTC.
	Offset Seconds `msgpack:"offset,omitempty" json:"offset_s,omitempty"`
}

// Opens returns the first time from now on at which tasks may start, and when that ends. The end is zero if it never does.
func (w *Wishes) Opens(now time.Time) (from, until time.Time) {
	if from = now; from.Before(w.Begin) {
		from = w.Begin
	}
	window := w.Window
	if window == nil {
		return from, until
	}
	offset := window.Offset.Duration()
	yesterday := from.UTC().Add(offset).Truncate(day).Add(-day)
	for d := range 17 {
		midnight := yesterday.Add(time.Duration(d) * day)
		opens := midnight.Add(window.From.Duration() - offset)
		closes := opens.Add(window.Length.Duration())
		switch {
		case window.Days&(1<<midnight.Weekday()) == 0 || !closes.After(from):
		case until.IsZero():
			if until = closes; opens.After(from) {
				from = opens
			}
		case opens.Equal(until):
			until = closes
		}
	}
	return from, until
}

// With returns the wishes with those that are set in others laid over them.
func (w *Wishes) With(others Wishes) Wishes {
	if others.Plan == "" {
		others.Plan, others.PlanCost = w.Plan, w.PlanCost
	}
	if others.Policy+others.PolicyPath == "" {
		others.Policy, others.PolicyPath = w.Policy, w.PolicyPath
	}
	if len(others.Partners) == 0 {
		others.Partners = w.Partners
	}
	others.Worth, others.Budget, others.TestBudget = cmp.Or(others.Worth, w.Worth), cmp.Or(others.Budget, w.Budget), cmp.Or(others.TestBudget, w.TestBudget)
	others.Begin, others.Deadline, others.Window = cmp.Or(others.Begin, w.Begin), cmp.Or(others.Deadline, w.Deadline), cmp.Or(others.Window, w.Window)
	others.Require, others.Rank = cmp.Or(others.Require, w.Require), cmp.Or(others.Rank, w.Rank)
	others.Availability = cmp.Or(others.Availability, w.Availability)
	others.TestJobs, others.NoSubcontract = w.TestJobs, others.NoSubcontract || w.NoSubcontract
	return others
}
