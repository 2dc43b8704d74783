// Package span holds sets of task numbers as ranges, so that an array of a million tasks is a few bytes.
package span

import (
	"iter"
	"slices"
	"sort"
)

// Span is the numbers from From up to, and not including, To.
type Span struct {
	From int `msgpack:"f"`
	To   int `msgpack:"t"`
}

// Set is sorted spans with gaps between them. Nil is the empty set. No method changes a set, so sets may be shared.
type Set []Span

// Range returns the numbers from from up to, and not including, to.
func Range(from, to int) Set { return Set(nil).grow(from, to) }

// Of returns the set of the given numbers.
func Of(numbers ...int) Set {
	var s Set
	for _, n := range slices.Sorted(slices.Values(numbers)) {
		s = s.grow(n, n+1)
	}
	return s
}

// grow adds a span that starts no earlier than the last one. It is only for sets that are still being built.
func (s Set) grow(from, to int) Set {
	if from >= to {
		return s
	}
	if last := len(s) - 1; last >= 0 && from <= s[last].To {
		s[last].To = max(s[last].To, to)
		return s
	}
	return append(s, Span{from, to})
}

// Within reports whether s is well formed and holds only numbers from 0 up to limit. Check any set from outside.
func (s Set) Within(limit int) bool {
	end := -1
	for _, p := range s {
		if p.From <= end || p.To <= p.From || p.To > limit {
			return false
		}
		end = p.To
	}
	return true
}

// Len counts the numbers in s.
func (s Set) Len() int {
	n := 0
	for _, p := range s {
		n += p.To - p.From
	}
	return n
}

// Empty reports whether s holds no number.
func (s Set) Empty() bool { return len(s) == 0 }

// Has reports whether n is in s.
func (s Set) Has(n int) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].To > n })
	return i < len(s) && s[i].From <= n
}

// All yields the numbers in rising order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, p := range s {
			for n := p.From; n < p.To; n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// Union returns the numbers in s or t.
func (s Set) Union(t Set) Set {
	var out Set
	for len(s)+len(t) > 0 {
		if len(s) == 0 || len(t) > 0 && t[0].From < s[0].From {
			s, t = t, s
		}
		out, s = out.grow(s[0].From, s[0].To), s[1:]
	}
	return out
}

// Minus returns the numbers in s and not in t.
func (s Set) Minus(t Set) Set {
	var out Set
	for _, p := range s {
		for len(t) > 0 && t[0].From < p.To {
			out = out.grow(p.From, t[0].From)
			p.From = max(p.From, t[0].To)
			if t[0].To > p.To {
				break
			}
			t = t[1:]
		}
		out = out.grow(p.From, p.To)
	}
	return out
}

// Intersect returns the numbers in both s and t.
func (s Set) Intersect(t Set) Set { return s.Minus(s.Minus(t)) }

// First returns the n lowest numbers of s, or all of them if there are fewer.
func (s Set) First(n int) Set {
	var out Set
	for _, p := range s {
		if n <= 0 {
			break
		}
		take := min(n, p.To-p.From)
		out, n = out.grow(p.From, p.From+take), n-take
	}
	return out
}

// Last returns the n highest numbers of s, or all of them if there are fewer.
func (s Set) Last(n int) Set { return s.Minus(s.First(s.Len() - max(n, 0))) }

// Shift adds n to every number.
func (s Set) Shift(n int) Set {
	if n == 0 {
		return s
	}
	out := slices.Clone(s)
	for i := range out {
		out[i].From += n
		out[i].To += n
	}
	return out
}
