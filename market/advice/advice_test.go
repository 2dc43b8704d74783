package advice_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

func TestEveryMovedTaskEndsSooner(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	seconds := func(most int) time.Duration { return time.Duration(1+r.IntN(most)) * time.Second }
	offer := func() plan.Offer {
		return plan.Offer{Openings: availability.Openings{{Slots: 1 + r.IntN(8), In: seconds(100)}}, TaskTime: seconds(100), TaskCost: money.Amount(100 * r.IntN(4))}
	}
	ends := func(o plan.Offer, n int) time.Duration { return plan.Evaluate([]plan.Offer{o}, []int{n}).Finish }
	moves := 0
	for range 500 {
		here, tasks := offer(), 1+r.IntN(50)
		stay := advice.Stay{Tasks: tasks, Cost: here.TaskCost, Ends: func(left int) time.Duration { return ends(here, tasks-left) }}
		targets := []advice.Target{{Offer: offer(), Ahead: r.IntN(5), Overhead: seconds(20)}, {Offer: offer(), Overhead: seconds(20)}}
		m, found := advice.Weigh(stay, targets)
		if !found {
			continue
		}
		moves++
		to := targets[m.Target]
		if to.Overhead+ends(to.Offer, to.Ahead+m.Tasks) >= stay.Ends(m.Tasks-1) || m.TimeChange >= 0 {
			t.Fatalf("%+v does not help %d tasks at %+v", m, tasks, here)
		}
		if other, helps := advice.Weigh(stay, targets[1-m.Target:][:1]); helps && other.CostChange <= 0 && m.CostChange > 0 {
			t.Fatalf("%+v costs more, and %+v does not", m, other)
		}
	}
	if moves < 100 {
		t.Errorf("only %d cases had a move", moves)
	}
}

func FuzzParseID(f *testing.F) {
	for _, text := range []string{"lyon-42:1", "last:3", "42:0", "lyon-42.7:1", "lyon-42", ":", "lyon-42:99999999999999999999"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		of, number, err := advice.ParseID(text)
		if err != nil {
			return
		}
		a := advice.Advice{Job: of.String(), Number: number}
		if again, n, err := advice.ParseID(a.ID()); err != nil || again != of || n != number {
			t.Errorf("%q is written as %q, which reads as %v, %d, %v", text, a.ID(), again, n, err)
		}
	})
}
