package availability

import (
	"cmp"
	"slices"
	"time"
)

// Cores lays bookings out on numbered cores, for a chart. Each takes those that come free first.
type Cores []Stretch

// Stretch is Count neighbouring cores from First on, and when they are free.
type Stretch struct {
	First, Count int
	Free         time.Duration
}

// Book takes n cores for a time, and returns them with the start. It takes none if there are fewer than n.
func (c *Cores) Book(n int, length time.Duration) (taken Cores, start time.Duration) {
	rest := slices.SortedFunc(slices.Values(*c), func(a, b Stretch) int {
		return cmp.Or(cmp.Compare(a.Free, b.Free), cmp.Compare(a.First, b.First))
	})
	for n > 0 {
		if len(rest) == 0 {
			return nil, 0
		}
		s := &rest[0]
		part := min(n, s.Count)
		taken, start, n = append(taken, Stretch{First: s.First, Count: part}), s.Free, n-part
		if s.First, s.Count = s.First+part, s.Count-part; s.Count == 0 {
			rest = rest[1:]
		}
	}
	taken = taken.joined()
	for _, s := range taken {
		rest = append(rest, Stretch{s.First, s.Count, start + length})
	}
	*c = rest
	return taken, start
}

func (c Cores) joined() (out Cores) {
	slices.SortFunc(c, func(a, b Stretch) int { return cmp.Compare(a.First, b.First) })
	for _, s := range c {
		if last := len(out) - 1; last >= 0 && out[last].First+out[last].Count == s.First {
			out[last].Count += s.Count
		} else {
			out = append(out, s)
		}
	}
	return out
}
