package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

func TestChart(t *testing.T) {
	now, core := time.Unix(1e9, 0), job.Resources{CPUs: 1}
	sweep := &Demand{Job: "sweep", Need: core, Held: 5, TaskTime: time.Minute, Class: &Class{Partition: "main", Need: core, Room: time.Minute, Slots: 8}}
	wide := &Demand{Job: "wide", Need: job.Resources{CPUs: 8}, Held: 1, TaskTime: time.Hour, Class: &Class{Shape: work.Shape{Own: true}, Partition: "main", Slots: 1}}
	began := now.Add(-20 * time.Second)
	pilots := []*Pilot{{
		Shape: work.Shape{Size: job.Resources{CPUs: 2}, Time: time.Hour}, Partition: "main", Began: now.Add(-30 * time.Minute),
		Loads: []*Load{{Demand: sweep, Tasks: 2, Started: []time.Time{began, began}}},
	}}
	q := New(Rules{LRM: slurm}, "souk-")
	q.Observe(now, availability.Snapshot{Partitions: []availability.Partition{{
		Name: "main", Hosts: []availability.Host{{CPUs: 8, FreeCPUs: 2}},
		Running: []availability.Booking{{Name: "souk-1", CPUs: 2}, {Name: "theirs", CPUs: 4, Time: 10 * time.Minute}},
		Waiting: []availability.Booking{{Name: "next", CPUs: 6, Time: time.Hour}, {Name: "too large", CPUs: 9}},
	}}}, pilots)

	var got []string
	for _, b := range q.Charts(now, []*Demand{sweep, wide}, pilots)[0].Blocks {
		what := "other"
		if b.Pilot {
			what = "pilot"
		} else if b.Demand != nil {
			what = fmt.Sprint(b.Tasks, " of ", b.Demand.Job)
		}
		got = append(got, fmt.Sprintf("%s on %d+%d from %v to %v", what, b.Core, b.CPUs, b.From, b.To))
	}
	if want := []string{
		"pilot on 0+2 from -30m0s to 30m0s",
		"2 of sweep on 0+2 from -20s to 40s",
		"other on 2+4 from 0s to 10m0s",
		"other on 2+6 from 10m0s to 1h10m0s",
		"5 of sweep on 0+2 from 40s to 3m40s",
		"1 of wide on 0+8 from 1h10m0s to 2h10m0s",
	}; !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
