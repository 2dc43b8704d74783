package plan

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/money"
)

type point struct {
	finish time.Duration
	cost   money.Amount
}

// finishOf runs n tasks one by one, each in the slot that is free first.
func finishOf(o Offer, n int) (finish time.Duration) {
	var free []time.Duration
	for _, p := range o.Openings {
		free = append(free, slices.Repeat([]time.Duration{p.In}, p.Slots)...)
	}
	for range n {
		i := slices.Index(free, slices.Min(free))
		free[i] += o.TaskTime
		finish = max(finish, free[i])
	}
	return finish
}

func everySharing(offers []Offer, n int) (points []point) {
	for k := 0; k <= n; k++ {
		mine := point{finishOf(offers[0], k), offers[0].TaskCost.Times(k)}
		if len(offers) == 1 {
			points = []point{mine}
			continue
		}
		for _, rest := range everySharing(offers[1:], n-k) {
			points = append(points, point{max(mine.finish, rest.finish), mine.cost + rest.cost})
		}
	}
	return points
}

func TestFrontierEqualsBruteForce(t *testing.T) {
	opening := rapid.Custom(func(t *rapid.T) availability.Opening {
		return availability.Opening{Slots: rapid.IntRange(1, 3).Draw(t, "slots"), In: time.Duration(rapid.IntRange(0, 12).Draw(t, "in")) * time.Second}
	})
	offer := rapid.Custom(func(t *rapid.T) Offer {
		return Offer{
			Openings: availability.Openings(rapid.SliceOfN(opening, 1, 3).Draw(t, "openings")).Tidy(100),
			TaskTime: time.Duration(rapid.IntRange(1, 7).Draw(t, "time")) * time.Second,
			TaskCost: money.Amount(rapid.IntRange(0, 5).Draw(t, "cost")),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		offers, n := rapid.SliceOfN(offer, 1, 4).Draw(t, "offers"), rapid.IntRange(1, 12).Draw(t, "tasks")
		all := everySharing(offers, n)
		slices.SortFunc(all, func(a, b point) int { return cmp.Or(cmp.Compare(a.finish, b.finish), cmp.Compare(a.cost, b.cost)) })
		var want, got []point
		for _, p := range all {
			if len(want) == 0 || p.cost < want[len(want)-1].cost {
				want = append(want, p)
			}
		}
		for _, p := range Frontier(offers, n) {
			var replayed point
			placed := 0
			for i, k := range p.Tasks {
				replayed, placed = point{max(replayed.finish, finishOf(offers[i], k)), replayed.cost + offers[i].TaskCost.Times(k)}, placed+k
			}
			if placed != n || replayed != (point{p.Finish, p.Cost}) {
				t.Fatalf("plan %+v places %d of %d tasks, and really gives %+v", p, placed, n, replayed)
			}
			got = append(got, replayed)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the frontier is %v, and brute force gives %v", got, want)
		}
	})
}

func BenchmarkMillionTasksOver200Bids(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	offers := make([]Offer, 200)
	for i := range offers {
		o := Offer{TaskTime: time.Duration(30+random.IntN(300)) * time.Second, TaskCost: money.Amount(1 + random.IntN(100_000))}
		for range availability.MaxOpenings {
			o.Openings = append(o.Openings, availability.Opening{Slots: 1 + random.IntN(64), In: time.Duration(random.Int64N(int64(time.Hour)))})
		}
		o.Openings = o.Openings.Tidy(1 << 20)
		offers[i] = o
	}
	for b.Loop() {
		NewMenu(offers, 1_000_000, Taste{Limits: Unlimited})
	}
}
