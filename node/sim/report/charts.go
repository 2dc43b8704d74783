package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/node/sim/compare"
)

// The sizes of the longest bar, of a bar's row, and of a plot's area. The page's view boxes leave room around them.
const (
	barWidth, rowHeight   = 250, 26
	plotWidth, plotHeight = 380, 200
)

// bars shows one figure for each policy.
type bars struct {
	Title  string
	Height int
	Rows   []bar
}

type bar struct {
	Policy, Value string
	Y, Width      int
}

func allBars(outcomes []compare.Outcome) []bars {
	chart := func(title string, text func(float64) string, value func(compare.Outcome) float64) bars {
		c, most := bars{Title: title, Height: rowHeight * len(outcomes)}, 1.0
		for _, o := range outcomes {
			most = max(most, value(o))
		}
		for i, o := range outcomes {
			c.Rows = append(c.Rows, bar{o.Policy, text(value(o)), i * rowHeight, int(math.Ceil(barWidth * value(o) / most))})
		}
		return c
	}
	return []bars{
		chart("Mean bounded slowdown", func(x float64) string { return fmt.Sprintf("%.2f", x) }, func(o compare.Outcome) float64 { return o.Slowdown }),
		chart("Mean wait, s", whole, func(o compare.Outcome) float64 { return o.MeanWait }),
		chart("99th-percentile wait, s", whole, func(o compare.Outcome) float64 { return o.P99Wait }),
		chart("Longest wait, s", whole, func(o compare.Outcome) float64 { return o.MaxWait }),
	}
}

// plot has a line for each policy, as the points of an SVG polyline.
type plot struct {
	Title string
	X, Y  []tick
	Lines []string
}

type tick struct {
	At    int
	Label string
}

// scale is a logarithmic axis from its first mark to its last.
type scale []struct {
	value float64
	label string
}

var (
	waitScale  = scale{{1, "1 s"}, {60, "1 min"}, {3600, "1 h"}, {86400, "1 day"}, {30 * 86400, "30 days"}}
	shareScale = scale{{1e-4, "0.01%"}, {1e-3, "0.1%"}, {0.01, "1%"}, {0.1, "10%"}, {1, "100%"}}
)

// place is how far along the axis a value lies, from 0 to 1.
func (s scale) place(value float64) float64 {
	low, high := s[0].value, s[len(s)-1].value
	return math.Log(min(max(value, low), high)/low) / math.Log(high/low)
}

func (s scale) ticks(at func(float64) int) (ticks []tick) {
	for _, mark := range s {
		ticks = append(ticks, tick{at(s.place(mark.value)), mark.label})
	}
	return ticks
}

func across(place float64) int { return int(math.Round(place * plotWidth)) }

func down(place float64) int { return int(math.Round((1 - place) * plotHeight)) }

// tails plots the share of jobs that waited longer than each time.
func tails(s compare.Study, outcomes []compare.Outcome) plot {
	p := plot{Title: "Share of jobs that waited longer than…", X: waitScale.ticks(across), Y: shareScale.ticks(down)}
	for _, o := range outcomes {
		var waits []time.Duration
		for i, j := range s.Jobs {
			if !j.Bypass {
				waits = append(waits, o.Waits[i])
			}
		}
		slices.Sort(waits)
		var line strings.Builder
		for limit, longer := time.Second, len(waits); longer > 0 && waitScale.place(limit.Seconds()) < 1; limit += limit / 5 {
			within, _ := slices.BinarySearch(waits, limit+1)
			longer = len(waits) - within
			fmt.Fprintf(&line, "%d,%d ", across(waitScale.place(limit.Seconds())), down(shareScale.place(float64(longer)/float64(len(waits)))))
		}
		p.Lines = append(p.Lines, line.String())
	}
	return p
}

// overTime plots the mean wait by the time of submission.
func overTime(s compare.Study, outcomes []compare.Outcome) plot {
	const periods, marks = 40, 4
	p := plot{Title: "Mean wait, by day of submission", Y: waitScale.ticks(down)}
	for i := range marks + 1 {
		place := float64(i) / marks
		p.X = append(p.X, tick{across(place), fmt.Sprintf("%.4g", math.Round(100*place*float64(span(s))/float64(day))/100)})
	}
	for _, o := range outcomes {
		var waited, jobs [periods]float64
		for i, j := range s.Jobs {
			if k := j.Submit / (span(s)/periods + 1); !j.Bypass {
				waited[k] += o.Waits[i].Seconds()
				jobs[k]++
			}
		}
		var line strings.Builder
		for k, n := range jobs {
			if n > 0 {
				fmt.Fprintf(&line, "%d,%d ", across((float64(k)+0.5)/periods), down(waitScale.place(waited[k]/n)))
			}
		}
		p.Lines = append(p.Lines, line.String())
	}
	return p
}
