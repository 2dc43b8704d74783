package forecast

import (
	"math"
	"math/bits"
	"time"
)

// Arrival is what is known of a job as it joins an LRM's queue.
type Arrival struct {
	Cores   int           `msgpack:"cores"`
	Request time.Duration `msgpack:"request,omitempty"`
	// Queued is how many jobs were waiting there already, and Own how many of those were the same user's.
	Queued int `msgpack:"queued,omitempty"`
	Own    int `msgpack:"own,omitempty"`
}

// Waits learns a bound that 95% of the waits in one queue keep within.
//
// The bound's logarithm is a sum of terms: one for the queue, and one for each class that the job is in. Each wait moves
// its terms, far up if it was over the bound and a little down if not, so they settle at the quantile and follow it
// when the queue changes.
type Waits struct {
	Level   float32          `msgpack:"level"`
	Size    [classes]float32 `msgpack:"size"`
	Length  [classes]float32 `msgpack:"length"`
	Backlog [classes]float32 `msgpack:"backlog"`
	Own     [classes]float32 `msgpack:"own"`
	// Margin makes up for long waits being known late. It follows the misses of the bounds that were really given.
	Margin float32 `msgpack:"margin"`
	// Seen counts the waits, as long as that matters.
	Seen int `msgpack:"seen"`
}

const classes = 12

const (
	coverage = 0.95
	// firstBound, in seconds, is the bound before any wait is known. slack is added to waits, as shorter ones are noise.
	firstBound = 3600.0
	slack      = 1.0
	// The steps of the terms and of the margin, and the larger ones that the first waits take.
	levelStep       = 0.05
	classStep       = 0.07
	marginStep      = 0.005
	firstStep       = 40.0
	firstMarginStep = 2.5
	widestMargin    = 3
	settled         = 1 << 20
)

// class doubles in width from one to the next.
func class(n int) int { return min(bits.Len(uint(max(n, 0))), classes-1) }

func (w *Waits) terms(a Arrival) [4]*float32 {
	return [...]*float32{&w.Size[class(a.Cores-1)], &w.Length[class(int(a.Request/(2*time.Minute)))], &w.Backlog[class(a.Queued)], &w.Own[class(a.Own)]}
}

func (w *Waits) sum(a Arrival) float64 {
	sum := w.Level
	for _, t := range w.terms(a) {
		sum += *t
	}
	// A user's jobs wait for each other, which need not be learnt from the first large burst.
	return float64(sum) + math.Log1p(float64(max(a.Own, 0)))
}

// Bound returns the time within which a job starts, 19 times in 20.
func (w *Waits) Bound(a Arrival) time.Duration {
	return duration(firstBound * math.Exp(w.sum(a)+float64(w.Margin)))
}

// Observe notes that a job has started. promised is what Bound returned when it arrived.
func (w *Waits) Observe(a Arrival, promised, waited time.Duration) {
	w.Seen = min(w.Seen+1, settled)
	seconds := max(waited.Seconds(), slack)
	gap := math.Log(seconds/firstBound) - w.sum(a)
	pull, terms := missed(gap > 0), w.terms(a)
	level := max(levelStep, firstStep/float32(w.Seen+4))
	// No step goes past the wait that caused it.
	pull *= min(1, float32(math.Abs(gap))/((level+float32(len(terms))*classStep)*max(pull, -pull)))
	// The jobs of one burst say much the same.
	pull /= root(float32(1 + max(a.Own, 0)))
	w.Level += level * pull
	for _, t := range terms {
		*t += classStep * pull
	}
	// A queue in which nobody waits would wear the margin down for ever.
	step := max(marginStep, firstMarginStep/float32(w.Seen+50))
	w.Margin = min(max(w.Margin+step*missed(waited > promised), 0), widestMargin)
}

// missed is the push that an outcome gives a bound. The pushes cancel when 95% are covered.
func missed(over bool) float32 {
	if over {
		return coverage
	}
	return coverage - 1
}
