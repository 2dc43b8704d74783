package advice

import (
	"sort"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

// Stay is what becomes of some tasks if they are left where they are.
type Stay struct {
	Tasks int
	// Ends is when the last would end if so many had left. It does not rise with that number.
	Ends func(left int) time.Duration
	// Cost is what was agreed for each, at Rate an hour.
	Cost, Rate money.Amount
}

// Target is a site that they could move to.
type Target struct {
	Offer plan.Offer
	Rate  money.Amount
	// Ahead is the job's tasks that wait there already, and Overhead the time that moving takes.
	Ahead    int
	Overhead time.Duration
}

// Move takes the tasks that would end last to a target.
type Move struct {
	Target, Tasks int
	TimeChange    time.Duration
	CostChange    money.Amount
}

// Weigh returns the best move in which every task ends sooner, the time of moving included. One that costs no more
// comes first, since it needs no answer.
func Weigh(stay Stay, targets []Target) (best Move, found bool) {
	for i, t := range targets {
		ends := func(n int) time.Duration {
			return t.Overhead + plan.Evaluate([]plan.Offer{t.Offer}, []int{t.Ahead + n}).Finish
		}
		// Forecasts are rough, so a small gain is none.
		n := sort.Search(stay.Tasks, func(n int) bool { return ends(n+1) > stay.Ends(n)-stay.Ends(n)/10 })
		if n == 0 {
			continue
		}
		m := Move{Target: i, Tasks: n, TimeChange: ends(n) - stay.Ends(0), CostChange: CostChange(n, stay.Cost, stay.Rate, t.Offer.TaskCost, t.Rate)}
		if !found || m.beats(best) {
			best, found = m, true
		}
	}
	return best, found
}

func (m Move) beats(other Move) bool {
	switch {
	case m.CostChange > 0 != (other.CostChange > 0):
		return m.CostChange <= 0
	case m.Tasks != other.Tasks:
		return m.Tasks > other.Tasks
	}
	return m.TimeChange < other.TimeChange || m.TimeChange == other.TimeChange && m.CostChange < other.CostChange
}

// CostChange is what moving n tasks adds to their cost. At a rate that is no higher, a few percent more is the error of task times.
func CostChange(n int, cost, rate, newCost, newRate money.Amount) money.Amount {
	if newRate <= rate && newCost > cost && newCost-cost <= cost/20 {
		return 0
	}
	return newCost.Times(n) - cost.Times(n)
}
