package server

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
)

const (
	// Up to maxBars tasks are sent one by one, and more as timeSlices sums, so that the answer is small for any job.
	maxBars    = 1000
	timeSlices = 200
)

// run is one task's time at a site, in microseconds of Unix time.
type run struct {
	from, to int64
	failed   bool
}

// history gathers the runs of a job by site, and while they are few their bars, in the same order.
type history struct {
	runs  map[string][]run
	bars  map[string][]api.Bar
	count int
}

func (s *Server) timeline(r *http.Request) (api.Timeline, error) {
	v, records, err := s.snapshot(r)
	if err != nil {
		return api.Timeline{}, err
	}
	defer records.Close()
	now, h := time.Now(), history{runs: map[string][]run{}, bars: map[string][]api.Bar{}}
	err = v.Each(records, 0, func(t *buyer.Task) bool {
		start, end := t.Result.Started, now
		if t.Ran {
			end = start.Add(t.Result.Took)
		}
		if start.IsZero() {
			return true
		}
		// A site whose clock is ahead has running tasks that start in the future.
		h.runs[t.Site] = append(h.runs[t.Site], run{start.UnixMicro(), max(start.UnixMicro(), end.UnixMicro()), t.State == buyer.Failed})
		if h.count++; h.count <= maxBars {
			h.bars[t.Site] = append(h.bars[t.Site], api.Bar{Name: taskOf(v, t, false).Name, Number: t.Number, State: api.State(t.State)})
		}
		return true
	})
	return h.timeline(), err
}

func (h *history) timeline() api.Timeline {
	out := api.Timeline{Sites: []api.SiteTimeline{}}
	if h.count == 0 {
		return out
	}
	all := run{from: math.MaxInt64, to: math.MinInt64}
	for _, runs := range h.runs {
		for _, r := range runs {
			all.from, all.to = min(all.from, r.from), max(all.to, r.to, r.from+1)
		}
	}
	out.Start, out.Length = time.UnixMicro(all.from), micros(all.to-all.from)
	for _, site := range slices.Sorted(maps.Keys(h.runs)) {
		line := api.SiteTimeline{Site: site, Tasks: len(h.runs[site])}
		if h.count <= maxBars {
			line.Bars = inLanes(h.bars[site], h.runs[site], all.from)
		} else {
			line.Busy, line.Failed = inSlices(h.runs[site], all)
		}
		out.Sites = append(out.Sites, line)
	}
	return out
}

func micros(n int64) job.Seconds { return job.Seconds(float64(n) / 1e6) }

// inLanes gives each bar its times, and the first lane that is free.
func inLanes(bars []api.Bar, runs []run, start int64) []api.Bar {
	for i, r := range runs {
		bars[i].From, bars[i].To = micros(r.from-start), micros(r.to-start)
	}
	slices.SortStableFunc(bars, func(a, b api.Bar) int { return cmp.Compare(a.From, b.From) })
	var ends []job.Seconds
	for i := range bars {
		b := &bars[i]
		if b.Lane = slices.IndexFunc(ends, func(end job.Seconds) bool { return end <= b.From }); b.Lane < 0 {
			b.Lane, ends = len(ends), append(ends, 0)
		}
		ends[b.Lane] = b.To
	}
	return bars
}

func inSlices(runs []run, all run) (busy []float32, failed []int) {
	sums, failed := make([]float64, timeSlices), make([]int, timeSlices)
	scale := timeSlices / float64(all.to-all.from)
	for _, r := range runs {
		from, to := float64(r.from-all.from)*scale, float64(r.to-all.from)*scale
		last := min(int(to), timeSlices-1)
		for i := int(from); i <= last; i++ {
			sums[i] += min(to, float64(i+1)) - max(from, float64(i))
		}
		if r.failed {
			failed[last]++
		}
	}
	for _, sum := range sums {
		busy = append(busy, float32(sum))
	}
	return busy, failed
}
