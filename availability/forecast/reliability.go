package forecast

import (
	"math"
	"time"
)

// Reliability is the share of attempts that a site completed, with old ones fading.
type Reliability struct {
	// Completed and Lost are faded counts, as of At.
	Completed float64   `msgpack:"completed"`
	Lost      float64   `msgpack:"lost"`
	At        time.Time `msgpack:"at"`
}

const (
	// An attempt counts half after halfLife, and fades too as others follow, so that all count as memory at most.
	halfLife = 24 * time.Hour
	memory   = 200
)

// Observe notes the end of an attempt. A command that fails by its own fault was completed.
func (r *Reliability) Observe(now time.Time, completed bool) {
	keep := r.left(now) * (1 - 1.0/memory)
	r.Completed, r.Lost, r.At = r.Completed*keep, r.Lost*keep, now
	if completed {
		r.Completed++
	} else {
		r.Lost++
	}
}

// Share is above 0 and at most 1. A site is credited with one completed attempt that never fades, so it starts at 1,
// and returns there if it is left alone.
func (r Reliability) Share(now time.Time) float64 {
	left := r.left(now)
	return (1 + r.Completed*left) / (1 + (r.Completed+r.Lost)*left)
}

// Risk is the chance that the next attempt is lost. It gives more credit than Share, because it is held against levels such as 0.99.
func (r Reliability) Risk(now time.Time) float64 {
	const credit = 50
	left := r.left(now)
	return r.Lost * left / (credit + (r.Completed+r.Lost)*left)
}

func (r Reliability) left(now time.Time) float64 {
	return math.Exp2(-float64(max(now.Sub(r.At), 0)) / float64(halfLife))
}
