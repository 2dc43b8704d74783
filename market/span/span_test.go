package span

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSetsAgreeWithPlainLists(t *testing.T) {
	numbers := rapid.SliceOf(rapid.IntRange(0, 29))
	rapid.Check(t, func(t *rapid.T) {
		a, b := numbers.Draw(t, "a"), numbers.Draw(t, "b")
		s, u := Of(a...), Of(b...)
		check := func(name string, got Set, want func(int) bool) {
			var list []int
			for n := range 30 {
				if want(n) {
					list = append(list, n)
				}
				if got.Has(n) != want(n) {
					t.Fatalf("%s: Has(%d) of %v", name, n, got)
				}
			}
			if !got.Within(30) || got.Len() != len(list) || !slices.Equal(slices.Collect(got.All()), list) {
				t.Fatalf("%s = %v, want %v", name, got, list)
			}
		}
		in := slices.Contains[[]int]
		check("union", s.Union(u), func(n int) bool { return in(a, n) || in(b, n) })
		check("minus", s.Minus(u), func(n int) bool { return in(a, n) && !in(b, n) })
		check("intersect", s.Intersect(u), func(n int) bool { return in(a, n) && in(b, n) })
		all := slices.Collect(s.All())
		k := rapid.IntRange(0, 31).Draw(t, "k")
		check("first", s.First(k), func(n int) bool { return in(all[:min(k, len(all))], n) })
		check("last", s.Last(k), func(n int) bool { return in(all[max(len(all)-k, 0):], n) })
		check("operand", s, func(n int) bool { return in(a, n) })
	})
}

func TestWithinRefusesMalformedSets(t *testing.T) {
	for _, s := range []Set{{{-1, 2}}, {{2, 2}}, {{0, 11}}, {{3, 5}, {0, 1}}, {{0, 2}, {2, 3}}} {
		if s.Within(10) {
			t.Errorf("%v was accepted", s)
		}
	}
}
