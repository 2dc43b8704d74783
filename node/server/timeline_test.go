package server

import (
	"math"
	"slices"
	"testing"

	"github.com/souk/souk/node/api"
)

func TestLanes(t *testing.T) {
	var got []int
	for _, b := range inLanes(make([]api.Bar, 4), []run{{from: 5, to: 9}, {from: 0, to: 5}, {from: 1, to: 3}, {from: 4, to: 6}}, 0) {
		got = append(got, b.Lane)
	}
	if !slices.Equal(got, []int{0, 1, 1, 0}) {
		t.Errorf("the lanes are %v", got)
	}
}

func TestSlices(t *testing.T) {
	const slice = 1000
	all := run{to: timeSlices * slice}
	busy, failed := inSlices([]run{all, {from: slice / 2, to: 2 * slice}, {from: all.to, to: all.to, failed: true}}, all)
	for i, want := range map[int]float64{0: 1.5, 1: 2, 2: 1, timeSlices - 1: 1} {
		if math.Abs(float64(busy[i])-want) > 1e-6 {
			t.Errorf("in slice %d ran %v tasks, and not %v", i, busy[i], want)
		}
	}
	if slices.Index(failed, 1) != timeSlices-1 {
		t.Errorf("the failures are %v", failed)
	}
}
