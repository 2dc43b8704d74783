package api

import (
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// Advice is a change to a running job, and what it does to time and cost.
type Advice struct {
	ID  string `json:"id"`
	Job string `json:"job"`
	// State is proposed, used, denied or expired.
	State advice.State `json:"state"`
	// Cause is failure, slowdown, queue, availability, new-site, price, deadline or budget, and Reason the same in words.
	Cause  advice.Cause `json:"cause"`
	Reason string       `json:"reason"`
	// From and To are sites. To is empty if the tasks go wherever there is room, and both are if none moves.
	From string `json:"from"`
	To   string `json:"to"`
	// Tasks counts the tasks, and Running those of them that are stopped to move. Which names them, unless any that wait will do.
	Tasks      int          `json:"tasks"`
	Running    int          `json:"running"`
	Which      string       `json:"which,omitempty"`
	TimeChange job.Seconds  `json:"time_change_s"`
	CostChange money.Change `json:"cost_change"`
	// Budget, if set, is what accepting raises the job's budget to.
	Budget money.Amount `json:"budget,omitempty"`
	At     time.Time    `json:"at"`
}

// AdviceOf returns advice as the API gives it.
func AdviceOf(a *advice.Advice) Advice {
	return Advice{
		ID: a.ID(), Job: a.Job, State: a.State, Cause: a.Cause, Reason: a.Reason, From: a.From, To: a.To, Tasks: a.Tasks, Running: a.Running.Len(),
		Which: a.Names, TimeChange: job.InSeconds(a.TimeChange.Round(time.Millisecond)), CostChange: money.Change(a.CostChange), Budget: a.Budget, At: a.At,
	}
}

// Downtime is a stop that a site has announced.
type Downtime struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}
