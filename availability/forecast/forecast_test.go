package forecast

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk/souk/store/codec"
)

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s is %g, want %g within %g", what, got, want, within)
	}
}

func TestASweepDoesNotWipeOutAnotherCommand(t *testing.T) {
	var h History
	fit, plot := CommandOf("fit", "a"), CommandOf("fi", "ta")
	for range 4 {
		h.Observe(fit, time.Hour, 8, 20*time.Minute)
	}
	for range 1000 {
		h.Observe(plot, time.Minute, 1, 3*time.Second)
	}
	near(t, "plot", h.Predict(plot, time.Minute, 1).Best().Seconds(), 3, 0.01)
	near(t, "fit", h.Predict(fit, time.Hour, 8).Best().Seconds(), 1200, 0.01)
	if len(h.Of(fit).Runs) == 0 || len(h.Of(CommandOf("other")).Runs) > 0 {
		t.Error("Of is wrong")
	}
}

func TestOutlivingAForecastCorrectsIt(t *testing.T) {
	var h History
	for _, seconds := range slices.Repeat([]time.Duration{1000, 10, 10, 10}, 5) {
		h.Observe(1, time.Hour, 1, seconds*time.Second)
	}
	s := h.Predict(1, time.Hour, 1)
	near(t, "the forecast", s.Best().Seconds(), 10, 0.01)
	near(t, "the 90th percentile", s.Quantile(0.9).Seconds(), 1000, 0.01)
	near(t, "the forecast after a minute", s.Given(time.Minute).Best().Seconds(), 1000, 0.01)
	near(t, "the forecast just past it", s.Given(1010*time.Second).Best().Seconds(), 1212, 1)
	near(t, "the forecast past the request", s.Given(2*time.Hour).Best().Seconds(), 7200, 0.01)
	near(t, "a known time", Exactly(time.Minute).Mean().Seconds(), 60, 0.01)
}

func TestEverySpreadIsSound(t *testing.T) {
	times := rapid.Custom(func(t *rapid.T) time.Duration { return time.Duration(rapid.Int64Range(0, 1e16).Draw(t, "ns")) })
	rapid.Check(t, func(t *rapid.T) {
		var h History
		for range rapid.IntRange(0, 40).Draw(t, "runs") {
			h.Observe(Command(rapid.IntRange(0, 2).Draw(t, "command")), times.Draw(t, "request"), rapid.Int().Draw(t, "cores"), times.Draw(t, "took"))
		}
		request := times.Draw(t, "request")
		s := h.Predict(1, request, 4)
		accuracy := func(guess float64) float64 {
			return s.Expect(func(run float64) float64 { return min(run, guess) / max(run, guess) })
		}
		if best, other := s.Best(), times.Draw(t, "other"); best > time.Millisecond && accuracy(other.Seconds()) > accuracy(best.Seconds())+1e-3 {
			t.Fatalf("%v is more accurate than %v", other, best)
		}
		if request > 0 && max(s.Best(), s.Mean(), s.Quantile(1)) > request {
			t.Fatalf("%v exceeds the request", s)
		}
		for range 3 {
			age := times.Draw(t, "age")
			s = s.Given(age)
			if sum := s.Expect(func(float64) float64 { return 1 }); !(math.Abs(sum-1) < 1e-4) || s.Quantile(0) < age-age/1e6 {
				t.Fatalf("given %v, the weights sum to %g and the least is %v", age, sum, s.Quantile(0))
			}
		}
	})
}

func busyHistory() (h History) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		h.Observe(CommandOf(fmt.Sprint(r.IntN(3))), time.Duration(1+r.IntN(3))*time.Hour, 1<<r.IntN(4), time.Duration(r.Int64N(3e12)))
	}
	return h
}

func stored[T any](t *testing.T, value T, most int) {
	t.Helper()
	var back T
	data, err := codec.Encode(value)
	if err == nil {
		err = codec.Decode(data, &back)
	}
	if err != nil || len(data) > most || !reflect.DeepEqual(back, value) {
		t.Errorf("%T takes %d bytes and comes back as %v, %v", value, len(data), back, err)
	}
}

func TestLearnersAreSmallAndCanBeStored(t *testing.T) {
	var (
		waits  Waits
		speeds Speeds
	)
	for i := range 1000 {
		waits.Observe(Arrival{Cores: i, Queued: i}, time.Minute, time.Duration(i)*time.Second)
		speeds.Observe("lyon", Command(i), time.Second)
	}
	stored(t, busyHistory(), 600)
	stored(t, waits, 400)
	stored(t, speeds, 6500)
	stored(t, ADJSA{2, 1, 1, 1}, 100)
}

func TestPredictDoesNotAllocate(t *testing.T) {
	h := busyHistory()
	if n := testing.AllocsPerRun(10, func() { h.Predict(1, time.Hour, 2).Given(time.Minute).Best() }); n > 0 {
		t.Errorf("%g allocations", n)
	}
}

func BenchmarkPredict(b *testing.B) {
	h := busyHistory()
	for b.Loop() {
		h.Predict(1, time.Hour, 2).Best()
	}
}

func TestTheBoundFollowsSizeAndChange(t *testing.T) {
	var w Waits
	r := rand.New(rand.NewPCG(1, 0))
	for _, mean := range []float64{10, 3000, 100} {
		const jobs = 10_000
		covered := 0.0
		for i := range jobs {
			a := Arrival{Cores: 1 + 19*(i%2)}
			promised, waited := w.Bound(a), duration(r.ExpFloat64()*mean*float64(a.Cores))
			if w.Observe(a, promised, waited); waited <= promised {
				covered++
			}
		}
		near(t, "coverage", covered/jobs, 0.95, 0.015)
		for _, cores := range []int{1, 20} {
			// The 95th percentile of an exponential wait is three times its mean.
			near(t, "the log of the bound's error", math.Log(w.Bound(Arrival{Cores: cores}).Seconds()/(3*mean*float64(cores))), 0, 1)
		}
	}
}

func TestTheBoundOfAnEmptyQueueSoonFalls(t *testing.T) {
	var w Waits
	for range 300 {
		w.Observe(Arrival{Cores: 1}, w.Bound(Arrival{Cores: 1}), 0)
	}
	near(t, "the bound", w.Bound(Arrival{Cores: 1}).Seconds(), 1, 1)
}

func TestADJSA(t *testing.T) {
	var a ADJSA
	for _, step := range [][2]float64{{100, 100}, {200, 185.36}, {100, 170.45}, {100, 158.45}, {400, 383.05}, {100, 263.38}} {
		a.Observe(duration(step[0]))
		near(t, "the estimate", a.Estimate().Seconds(), step[1], 0.005)
	}
	near(t, "headroom", Headroom(0.2, 0.6, 0.75), 0.7, 1e-9)
	near(t, "headroom under overload", Headroom(3, 0, 0.75), 0.25, 1e-9)
	near(t, "worth", Worth(0.9, 0.7, 100*time.Second), 0.0063, 1e-9)
}

func TestLossesCountAndFade(t *testing.T) {
	var r Reliability
	now := time.Unix(1e9, 0)
	near(t, "a new site", r.Share(now), 1, 0)
	for i := range 100 {
		r.Observe(now, i%4 != 0)
	}
	near(t, "after one loss in four", r.Share(now), 0.75, 0.01)
	near(t, "two weeks later", r.Share(now.Add(14*24*time.Hour)), 1, 0.01)
	for range 1000 {
		r.Observe(now, true)
	}
	near(t, "after a good spell", r.Share(now), 1, 0.01)
}

func TestSpeedsComeOnlyFromSharedCommands(t *testing.T) {
	var s Speeds
	for range 20 {
		s.Observe("a", 1, 100*time.Second)
		s.Observe("b", 1, 50*time.Second)
		s.Observe("b", 2, 8*time.Second)
		s.Observe("c", 2, 4*time.Second)
		s.Observe("d", 3, time.Hour)
	}
	speed := s.Relative()
	near(t, "b beside a", speed["b"]/speed["a"], 2, 0.2)
	near(t, "c beside a, through b", speed["c"]/speed["a"], 4, 0.6)
	near(t, "d", speed["d"], 1, 1e-9)
}
