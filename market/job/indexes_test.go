package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestArrayIsTheUnionOfItsRanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := map[int]bool{}
		var items []string
		for range rapid.IntRange(1, 6).Draw(t, "ranges") {
			first, step := rapid.IntRange(0, 200).Draw(t, "first"), rapid.IntRange(1, 9).Draw(t, "step")
			last := first + rapid.IntRange(0, 80).Draw(t, "length")
			items = append(items, fmt.Sprintf("%d-%d:%d", first, last, step))
			for i := first; i <= last; i += step {
				set[i] = true
			}
		}
		a, _, err := parseArray(strings.Join(items, ","))
		if err != nil || a.Len() != len(set) {
			t.Fatalf("got %v, %v; want %d indexes", a, err, len(set))
		}
		for n, index := range slices.Sorted(maps.Keys(set)) {
			if back, _ := a.Number(index); a.Index(n) != index || back != n {
				t.Fatalf("%v: task %d should have index %d", a, n, index)
			}
		}
		for index := -1; index < 300; index++ {
			if _, ok := a.Number(index); ok != set[index] {
				t.Fatalf("%v: index %d found: %v", a, index, ok)
			}
		}
	})
}

func TestLargeArraysStayOneRun(t *testing.T) {
	for _, text := range []string{"0-999999", "0-600000,400000-999999", "1-999999:2,0-999999:2"} {
		if a, _, err := parseArray(text); err != nil || !slices.Equal(a, Array{{0, 1_000_000, 1}}) {
			t.Errorf("%q: got %d runs, %v", text, len(a), err)
		}
	}
}

func TestBadArrays(t *testing.T) {
	for text, want := range map[string]string{
		",": "no indexes", "5-1": "does not rise", "1-5:0": "does not rise", "1..5": "FIRST-LAST", "-1": "FIRST-LAST",
		"1-5%": "after %", "100000000": "highest index", "0-10000000": "at most 10000000", "0-99999999": "at most 10000000",
		"0-999999:2,0-999999:3": "--each-line",
	} {
		_, _, err := parseArray(text)
		wantError(t, err, want)
	}
}
