package forecast

import (
	"math"
	"time"
)

// Spread is a forecast of a run time, as a few weighted values. The zero Spread forecasts nothing, and answers zero.
type Spread struct {
	// points rise in time, and their weights sum to one.
	points [kept + len(prior)]point
	n      int
	// limit, unless zero, is the request, which no answer exceeds.
	limit time.Duration
}

type point struct{ seconds, weight float32 }

// instant is the least that a run counts as, and forever the most that is forecast.
const (
	instant = time.Microsecond
	forever = 100 * 365 * 24 * time.Hour
)

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(min(seconds, forever.Seconds()) * 1e9))
}

// Exactly is the forecast of a run time that is known, as when the user gives it.
func Exactly(took time.Duration) Spread {
	s := Spread{}
	s.add(float32(max(took, instant).Seconds()), 1)
	return s
}

// Accuracy is the smaller of a forecast and its outcome, as a share of the larger.
func Accuracy(forecast, took time.Duration) float64 {
	return float64(max(min(forecast, took), 1)) / float64(max(forecast, took, 1))
}

func (s *Spread) add(seconds, weight float32) {
	i := s.n
	for ; i > 0 && s.points[i-1].seconds > seconds; i-- {
		s.points[i] = s.points[i-1]
	}
	s.points[i] = point{seconds, weight}
	s.n++
}

func (s *Spread) normalise() {
	var sum float32
	for _, p := range s.points[:s.n] {
		sum += p.weight
	}
	for i := range s.n {
		s.points[i].weight /= sum
	}
}

func (s *Spread) capped(seconds float64) time.Duration {
	if s.limit > 0 {
		return min(duration(seconds), s.limit)
	}
	return duration(seconds)
}

// Best returns the forecast with the best expected Accuracy.
func (s Spread) Best() time.Duration {
	// Between two points the expectation is convex, so the best is one of them.
	var above [len(s.points) + 1]float32
	for i := s.n - 1; i >= 0; i-- {
		above[i] = above[i+1] + s.points[i].weight/s.points[i].seconds
	}
	var below, best, most float32
	for i, p := range s.points[:s.n] {
		if expected := below/p.seconds + above[i]*p.seconds; expected > most {
			best, most = p.seconds, expected
		}
		below += p.weight * p.seconds
	}
	return s.capped(float64(best))
}

// Quantile returns the least time within which the run ends with a chance of q.
func (s Spread) Quantile(q float64) time.Duration {
	var seconds float32
	for _, p := range s.points[:s.n] {
		if seconds, q = p.seconds, q-float64(p.weight); q <= 0 {
			break
		}
	}
	return s.capped(float64(seconds))
}

// Expect returns the expectation of a function of the run time.
func (s Spread) Expect(f func(seconds float64) float64) (sum float64) {
	for _, p := range s.points[:s.n] {
		sum += float64(p.weight) * f(float64(p.seconds))
	}
	return sum
}

// Mean returns the expected run time.
func (s Spread) Mean() time.Duration {
	return s.capped(s.Expect(func(seconds float64) float64 { return seconds }))
}

// Given returns the forecast of the whole run time, once the task is known to have run for age.
func (s Spread) Given(age time.Duration) Spread {
	if s.limit > 0 && age >= s.limit {
		return Exactly(age)
	}
	// Runs are never quite equal, so those just outlived still suggest that the end is near.
	const overrun = 1.2
	rest, now := Spread{limit: s.limit}, float32(age.Seconds())
	var near float32
	for _, p := range s.points[:s.n] {
		if p.seconds > now {
			rest.add(p.seconds, p.weight)
		} else {
			share := p.seconds / now
			near += p.weight * share * share * share * share / 2
		}
	}
	if rest.n < s.n {
		rest.add(float32(s.capped(float64(now)*overrun).Seconds()), max(near, 1e-9))
	}
	rest.normalise()
	return rest
}
