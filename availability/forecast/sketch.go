package forecast

import (
	"math"
	"time"
)

// Sketch is a Spread in a few points, which is how it travels and how a queue reckons with it. Its seconds rise, and
// its weights sum to one.
type Sketch []Point

// Point is a run time and its chance.
type Point struct {
	Seconds float32 `msgpack:"s"`
	Weight  float32 `msgpack:"w"`
}

// brief is the run time, in seconds, below which a wait is no more annoying.
const brief = 10

// Sketch joins the points that lie within a factor of two.
func (s Spread) Sketch() Sketch {
	out, last := make(Sketch, 0, 12), -1
	for _, p := range s.points[:s.n] {
		_, bin := math.Frexp(max(float64(p.seconds)/brief, 0.5))
		if p.weight <= 0 {
			continue
		} else if bin != last {
			out, last = append(out, Point{}), bin
		}
		at := &out[len(out)-1]
		at.Weight += p.weight
		at.Seconds += (p.seconds - at.Seconds) * p.weight / at.Weight
	}
	return out
}

// Sound reports whether a sketch from outside can be reckoned with.
func (s Sketch) Sound() bool {
	var sum float32
	for _, p := range s {
		if sum += p.Weight; !(p.Seconds > 0 && p.Seconds <= float32(forever.Seconds()) && p.Weight > 0) {
			return false
		}
	}
	return len(s) == 0 || len(s) <= 40 && sum > 0.99 && sum < 1.01
}

// Impatience is how much each second of waiting is expected to add to the task's bounded slowdown.
func (s Sketch) Impatience() (sum float64) {
	for _, p := range s {
		sum += float64(p.Weight / max(p.Seconds, brief))
	}
	return sum
}

// Over is the expected seconds that the task runs past a time. Past zero, that is its mean.
func (s Sketch) Over(seconds float64) (sum float64) {
	for _, p := range s {
		sum += float64(p.Weight) * max(float64(p.Seconds)-seconds, 0)
	}
	return sum
}

// Left is the expected seconds that remain of a task that has run for so long, of a limit.
func (s Sketch) Left(age, limit time.Duration) float64 {
	var chance float64
	for _, p := range s {
		if float64(p.Seconds) > age.Seconds() {
			chance += float64(p.Weight)
		}
	}
	if chance == 0 {
		return max(limit-age, 0).Seconds() / 2
	}
	return s.Over(age.Seconds()) / chance
}
