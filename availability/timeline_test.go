package availability

import (
	"slices"
	"testing"
	"time"
)

func TestOpeningsFollowTheQueue(t *testing.T) {
	// Of 16 cores 4 are idle, 8 come free in an hour and 4 in three.
	busy := Partition{
		Hosts:   []Host{{CPUs: 16, FreeCPUs: 4}},
		Running: []Booking{{CPUs: 8, Time: time.Hour}, {CPUs: 4, Time: 3 * time.Hour}},
	}
	wide := Booking{CPUs: 12, Time: time.Hour}
	for name, c := range map[string]struct {
		waiting []Booking
		length  time.Duration
		want    Openings
	}{
		"no queue":               {nil, time.Hour, Openings{{2, 0}, {4, time.Hour}, {2, 3 * time.Hour}}},
		"behind a wide job":      {[]Booking{wide}, 2 * time.Hour, Openings{{6, 2 * time.Hour}, {2, 3 * time.Hour}}},
		"backfilled before it":   {[]Booking{wide}, time.Hour, Openings{{2, 0}, {4, 2 * time.Hour}, {2, 3 * time.Hour}}},
		"ahead of it, with ours": {[]Booking{{Name: "ours", CPUs: 1}, wide}, 2 * time.Hour, Openings{{2, 0}, {4, time.Hour}, {2, 3 * time.Hour}}},
		"one that never fits":    {[]Booking{{CPUs: 99}}, 0, Openings{{2, 0}, {4, time.Hour}, {2, 3 * time.Hour}}},
	} {
		busy.Waiting = c.waiting
		got := Forecast(&busy, func(name string) bool { return name == "ours" }).Openings(2, 0, c.length, 100)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: two-core slots open as %v, want %v", name, got, c.want)
		}
	}
}

func TestTidyNeverPromisesEarlier(t *testing.T) {
	var many Openings
	for i := range 100 {
		many = append(many, Opening{1, time.Duration(99 - i)})
	}
	tidy, slots := many.Tidy(80), 0
	for _, o := range tidy {
		if slots += o.Slots; o.In < time.Duration(slots-1) {
			t.Errorf("slot %d is promised at %d", slots, o.In)
		}
	}
	if len(tidy) > MaxOpenings || slots != 80 || tidy[0].In != 0 {
		t.Errorf("got %v", tidy)
	}
}

func TestBoardIgnoresReplaysAndClocks(t *testing.T) {
	now, board := time.Unix(1e9, 0), Board{}
	report := func(life, serial uint64) Report {
		return Report{Epoch: "e", Life: life, Serial: serial, Clock: now.Add(-13 * time.Hour)}
	}
	if !board.Post(now, "a", report(1, 5)) || board["a"].Void(now) {
		t.Error("a fresh report from a site whose clock is behind does not count")
	}
	if board.Post(now, "a", report(1, 4)) || !board.Post(now, "a", report(2, 1)) {
		t.Error("a replay counts, or a restarted site's report does not")
	}
	if later := now.Add(4 * Period); !board["a"].Void(later) || !board.Post(later, "a", report(1, 1)) {
		t.Error("a void report still counts, or bars a site that was restored from a backup")
	}
}
