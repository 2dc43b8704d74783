package work

import (
	"testing"
	"time"

	"github.com/souk/souk/market/job"
)

func TestInterval(t *testing.T) {
	for _, c := range []struct {
		every            *job.Seconds
		cost, life, want time.Duration
	}{
		{nil, 0, 100 * time.Hour, 10 * time.Minute},
		{nil, time.Minute, 60 * time.Hour, 2 * time.Hour},
		{nil, time.Millisecond, 60 * time.Hour, 10 * time.Minute},
		{nil, job.MaxTime, job.MaxTime, 12 * time.Hour},
		{new(job.Seconds(90)), time.Minute, time.Hour, 90 * time.Second},
		{new(job.Seconds(0)), time.Minute, time.Hour, 0},
	} {
		if got := Interval(&job.Step{CheckpointEvery: c.every, Saves: &job.Saves{MeanLife: c.life}}, c.cost); got.Round(time.Second) != c.want {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}
