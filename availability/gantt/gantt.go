// Package gantt is a timeline of counted resources: cores, GPUs, licences, a partner's quota. Times count from now.
//
// A Chart starts from capacities and the bars that are booked. It says how much fits between two times, and Line.Lasting
// turns what is free at each moment into what could be had from each moment on.
package gantt

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// Forever is the end of a bar that has none. Lengths can be added to it.
const Forever = time.Duration(math.MaxInt64 / 4)

// Plenty is what is free of a resource that has no capacity.
const Plenty = math.MaxInt32

// Amounts has a number for each resource.
type Amounts map[string]int

// Bar holds Count times some amounts, from From until just before To.
type Bar struct {
	From, To time.Duration
	Holds    Amounts
	Count    int
}

// Step is an amount that lasts until the next step.
type Step struct {
	At   time.Duration `msgpack:"at"`
	Free int           `msgpack:"free"`
}

// Line is steps in order of time. The first is at zero, and the last never ends.
type Line []Step

// Flat returns a line that never changes.
func Flat(free int) Line { return Line{{Free: free}} }

// Sound reports whether l is a line.
func (l Line) Sound() bool {
	for i, s := range l {
		if i > 0 && s.At <= l[i-1].At || s.At > Forever || s.Free < 0 || s.Free > Plenty {
			return false
		}
	}
	return len(l) > 0 && l[0].At == 0
}

// with appends a step, which replaces one at the same time and is left out if it changes nothing.
func (l Line) with(at time.Duration, free int) Line {
	if n := len(l); n > 0 && l[n-1].At == at {
		l = l[:n-1]
	}
	if n := len(l); n > 0 && l[n-1].Free == free {
		return l
	}
	return append(l, Step{at, free})
}

func (l Line) index(at time.Duration) int {
	return max(sort.Search(len(l), func(i int) bool { return l[i].At > at })-1, 0)
}

// At is what is free at a time.
func (l Line) At(at time.Duration) int { return l[l.index(at)].Free }

// Least is what is free all the time from from until just before to.
func (l Line) Least(from, to time.Duration) int {
	i := l.index(from)
	least := l[i].Free
	for i++; i < len(l) && l[i].At < to; i++ {
		least = min(least, l[i].Free)
	}
	return least
}

// First returns the first time from from on at which so much is free, or Forever.
func (l Line) First(from time.Duration, amount int) time.Duration {
	for _, s := range l[l.index(from):] {
		if s.Free >= amount {
			return max(s.At, from)
		}
	}
	return Forever
}

// Lasting returns, for each time t, the Least from t-before to t+after. After must be positive.
func (l Line) Lasting(before, after time.Duration) Line {
	out := make(Line, 0, len(l))
	// window has the steps that can still be the least, the lowest first. Next enters it, and oldest leaves it.
	var window []int
	next, oldest := 0, 0
	for at := time.Duration(0); ; {
		for ; next < len(l) && l[next].At < at+after; next++ {
			for len(window) > 0 && l[window[len(window)-1]].Free >= l[next].Free {
				window = window[:len(window)-1]
			}
			window = append(window, next)
		}
		for ; oldest+1 < len(l) && l[oldest+1].At <= at-before; oldest++ {
			if window[0] == oldest {
				window = window[1:]
			}
		}
		out = out.with(at, l[window[0]].Free)
		if oldest+1 == len(l) {
			return out
		}
		if at = l[oldest+1].At + before; next < len(l) {
			at = min(at, l[next].At-after+1)
		}
		if at >= Forever/2 {
			return out
		}
	}
}

// Join combines two lines, moment by moment.
func Join(a, b Line, combine func(a, b int) int) Line {
	out := make(Line, 0, max(len(a), len(b)))
	for i, k := 0, 0; ; {
		out = out.with(max(a[i].At, b[k].At), combine(a[i].Free, b[k].Free))
		switch {
		case i+1 < len(a) && (k+1 == len(b) || a[i+1].At <= b[k+1].At):
			i++
		case k+1 < len(b):
			k++
		default:
			return out
		}
	}
}

// Chart is what is booked of some resources. One with no capacity is no limit.
type Chart struct {
	capacity Amounts
	bars     []Bar
	// lines are worked out when first needed.
	lines map[string]Line
}

// New returns a chart, which keeps its arguments. The bars may hold more than there is.
func New(capacity Amounts, bars []Bar) *Chart {
	return &Chart{capacity: capacity, bars: bars, lines: map[string]Line{}}
}

// Free is what is free of a resource. It is negative where that is overbooked.
func (c *Chart) Free(resource string) Line {
	free, limited := c.capacity[resource]
	if !limited {
		return Flat(Plenty)
	}
	if line, known := c.lines[resource]; known {
		return line
	}
	changes := make([]Step, 0, 2*len(c.bars))
	for _, b := range c.bars {
		if n := b.Holds[resource] * b.Count; n != 0 && b.To > max(b.From, 0) {
			changes = append(changes, Step{max(b.From, 0), -n}, Step{b.To, n})
		}
	}
	slices.SortFunc(changes, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	line := append(make(Line, 0, len(changes)+1), Step{Free: free})
	for _, change := range changes {
		if free += change.Free; change.At < Forever {
			line = line.with(change.At, free)
		}
	}
	c.lines[resource] = line
	return line
}

// Room is how many times a need fits at each moment.
func (c *Chart) Room(need Amounts) Line {
	room := Flat(Plenty)
	for resource, n := range need {
		if _, limited := c.capacity[resource]; limited && n > 0 {
			room = Join(room, c.Free(resource), func(room, free int) int { return min(room, max(free, 0)/n) })
		}
	}
	return room
}

// Fits is how many times a need fits all the time from from until just before to.
func (c *Chart) Fits(from, to time.Duration, need Amounts) int {
	fits := Plenty
	for resource, n := range need {
		if _, limited := c.capacity[resource]; limited && n > 0 {
			fits = min(fits, max(c.Free(resource).Least(from, to), 0)/n)
		}
	}
	return fits
}

// Book adds a bar, whether or not it fits. A negative Count takes one back.
func (c *Chart) Book(b Bar) {
	if b.From = max(b.From, 0); b.To <= b.From {
		return
	}
	c.bars = append(c.bars, b)
	for resource, n := range b.Holds {
		if line, known := c.lines[resource]; known {
			held := Flat(0).with(b.From, n*b.Count)
			if b.To < Forever {
				held = held.with(b.To, 0)
			}
			c.lines[resource] = Join(line, held, func(free, held int) int { return free - held })
		}
	}
}
