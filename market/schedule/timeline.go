package schedule

import (
	"math"
	"slices"
	"time"

	"github.com/souk/souk/availability"
)

// never is later than any schedule ends, and small enough that a few such times add up without overflow.
const never = time.Duration(math.MaxInt64 / 8)

// timeline says how many cores are free when. Bookings only ever take cores away.
type timeline struct {
	// spans begin at zero, and the last has every core and no end.
	spans []span
	// From clear on, widest cores are free, which is the most that a task asks for.
	clear  time.Duration
	widest int
	// shortest is the least time that a task asks for.
	shortest time.Duration
	// detail is the most spans to keep, which bounds the time of a search.
	detail int
	// last is the latest search, from whose answer that for an equal task can go on.
	last search
}

type span struct {
	from time.Duration
	free int
}

type search struct {
	cores               int
	length, from, start time.Duration
}

func newTimeline(cores availability.Openings, widest int, shortest time.Duration, detail int) timeline {
	t := timeline{spans: []span{{}}, widest: widest, shortest: shortest, detail: detail + 4*cores.Slots()}
	for _, o := range cores {
		end := &t.spans[len(t.spans)-1]
		if end.free < widest {
			t.clear = min(o.In, never)
		}
		if o.In <= end.from {
			end.free += o.Slots
		} else {
			t.spans = append(t.spans, span{o.In, end.free + o.Slots})
		}
	}
	return t
}

// find returns the span that holds a time. It gallops from the end, near which most bookings are.
func (t *timeline) find(at time.Duration) int {
	lo, hi := len(t.spans)-1, len(t.spans)
	for stride := 32; t.spans[lo].from > at; stride *= 4 {
		lo, hi = max(lo-stride, 0), lo
	}
	for hi-lo > 1 {
		if mid := (lo + hi) / 2; t.spans[mid].from <= at {
			lo = mid
		} else {
			hi = mid
		}
	}
	return lo
}

// fit returns the first time, no sooner than from, at which cores are free for a length of time.
func (t *timeline) fit(from time.Duration, cores int, length time.Duration) time.Duration {
	if from >= t.clear {
		return from
	}
	start := from
	if l := &t.last; l.cores == cores && l.length == length && l.from <= from {
		start = max(from, l.start)
	}
	if start < t.clear {
		spans := t.spans[t.find(start):]
		for i := 0; spans[i].from < t.clear && spans[i].from < start+length; i++ {
			if spans[i].free < cores {
				start = spans[i+1].from
			}
		}
	}
	t.last = search{cores, length, from, start}
	return start
}

func (t *timeline) book(start, end time.Duration, cores int) {
	if start >= end {
		return
	}
	first := t.split(t.find(start), start)
	last, tight, spans := first, -1, t.spans
	for ; last < len(spans) && spans[last].from < end; last++ {
		if spans[last].free -= cores; spans[last].free < t.widest {
			tight = last
		}
	}
	if last == len(spans) || spans[last].from > end {
		t.spans = slices.Insert(spans, last, span{end, spans[last-1].free + cores})
	}
	if tight >= 0 {
		t.clear = max(t.clear, t.spans[tight+1].from)
	}
	t.join(last)
	if tight >= 0 {
		t.closeGaps(first, tight)
	}
	t.join(first)
	if len(t.spans) > t.detail {
		t.coarsen()
	}
}

// closeGaps drops the gaps that no task fits from between the full spans of a range, so that no search has to pass them.
func (t *timeline) closeGaps(first, last int) {
	for first > 0 && t.spans[first].free > 0 && t.spans[last].from-t.spans[first].from < t.shortest {
		first--
	}
	kept, gap := first, -1
	for _, s := range t.spans[first : last+1] {
		if s.free <= 0 && gap >= 0 && (gap == kept || s.from-t.spans[gap].from < t.shortest) {
			kept = gap
			continue
		}
		if t.spans[kept], kept = s, kept+1; s.free <= 0 {
			gap = kept
		}
	}
	t.spans = slices.Delete(t.spans, kept, last+1)
}

// split returns the span that begins at a time within span i, and makes it if need be.
func (t *timeline) split(i int, at time.Duration) int {
	if t.spans[i].from == at {
		return i
	}
	t.spans = slices.Insert(t.spans, i+1, span{at, t.spans[i].free})
	return i + 1
}

func (t *timeline) join(i int) {
	if i > 0 && i < len(t.spans) && t.spans[i-1].free == t.spans[i].free {
		t.spans = slices.Delete(t.spans, i, i+1)
	}
}

// coarsen merges the earlier half of the spans in pairs. That gives up some small gaps, and never overbooks.
func (t *timeline) coarsen() {
	pairs := len(t.spans) / 4
	for i := range pairs {
		a, b := t.spans[2*i], t.spans[2*i+1]
		t.spans[i] = span{a.from, min(a.free, b.free)}
		if t.spans[i].free < t.widest {
			t.clear = max(t.clear, t.spans[2*i+2].from)
		}
	}
	t.spans = slices.Delete(t.spans, pairs, 2*pairs)
}
