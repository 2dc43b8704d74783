package gantt

import (
	"math/rand/v2"
	"testing"
	"time"
)

// TestAChartAgreesWithCountingAndIsNeverOverbooked books random bars at their first fit, and checks each answer against a
// count of every moment.
func TestAChartAgreesWithCountingAndIsNeverOverbooked(t *testing.T) {
	const horizon = 600
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		capacity := Amounts{"cores": 1 + r.IntN(16), "licences": 1 + r.IntN(3)}
		chart, held := New(capacity, nil), map[string]*[horizon]int{"cores": {}, "licences": {}}
		fits := func(from, to time.Duration, need Amounts) int {
			n := Plenty
			for at := max(from, 0); at < to; at++ {
				for name, amount := range need {
					if amount > 0 && held[name] != nil {
						n = min(n, (capacity[name]-held[name][at])/amount)
					}
				}
			}
			return n
		}
		var bars []Bar
		for range 25 {
			need := Amounts{"cores": 1 + r.IntN(capacity["cores"]), "licences": r.IntN(2), "unlimited": 7}
			from, lead, length := time.Duration(r.IntN(50)), time.Duration(r.IntN(4)), time.Duration(1+r.IntN(12))
			line := chart.Room(need).Lasting(lead, length)
			start := line.First(from, 1)
			for at := time.Duration(0); at <= start; at++ {
				if want := fits(at-lead, at+length, need); !line.Sound() || line.At(at) != want || chart.Fits(at-lead, at+length, need) != want || at >= from && (want > 0) != (at == start) {
					t.Fatalf("seed %d: %v fits %d times at %d; the line says %d, and the first fit is %d", seed, need, want, at, line.At(at), start)
				}
			}
			bar := Bar{From: start - lead, To: start + length, Holds: need, Count: 1}
			chart.Book(bar)
			for at := max(bar.From, 0); at < bar.To; at++ {
				for name := range held {
					if held[name][at] += need[name]; held[name][at] > capacity[name] {
						t.Fatalf("seed %d: %s are overbooked at %d", seed, name, at)
					}
				}
			}
			if bars = append(bars, bar); r.IntN(3) == 0 {
				chart = New(capacity, bars[:len(bars):len(bars)])
			}
		}
	}
}

func TestABarWithNoEndLeavesNoRoom(t *testing.T) {
	chart := New(Amounts{"cores": 4}, []Bar{{From: time.Hour, To: Forever, Holds: Amounts{"cores": 3}, Count: 1}})
	room := chart.Room(Amounts{"cores": 2})
	if short, long := room.Lasting(0, time.Hour).First(0, 1), room.Lasting(0, time.Hour+1).First(0, 1); short != 0 || long != Forever {
		t.Errorf("an hour fits at %s, and more at %s", short, long)
	}
}
