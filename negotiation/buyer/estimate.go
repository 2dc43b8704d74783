package buyer

import (
	"cmp"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
)

// estimates learns, as a workflow runs, how long its tasks take and how much they make.
type estimates struct {
	// steps and kinds hold times as they would be at a site of the usual speed.
	steps map[int]*average
	kinds map[string]*average
	all   average
	// paces compares, for each site, the time that tasks took with what was expected of them.
	paces map[string]*struct{ took, expected float64 }
}

func newEstimates() estimates {
	return estimates{steps: map[int]*average{}, kinds: map[string]*average{}, paces: map[string]*struct{ took, expected float64 }{}}
}

type average struct{ n, seconds, bytes float64 }

func (a *average) add(seconds float64, bytes int64) {
	a.n++
	a.seconds += (seconds - a.seconds) / a.n
	a.bytes += (float64(bytes) - a.bytes) / a.n
}

// kind is shared by steps whose names differ only in a number at the end, as generated ones do.
func kind(step *job.Step) string { return strings.TrimRight(step.Name, "0123456789") }

// pace is how much longer than expected tasks take at a site.
func (e *estimates) pace(site string) float64 {
	if p := e.paces[site]; p != nil {
		// A few very short tasks say little.
		const doubt = 0.05
		return (p.took + doubt) / (p.expected + doubt)
	}
	return 1
}

func (e *estimates) learn(place int, step *job.Step, site string, took time.Duration, bytes int64) {
	expected := step.EstimateAt(site).Seconds()
	if like := cmp.Or(e.steps[place], e.kinds[kind(step)]); expected == 0 && like != nil {
		expected = like.seconds
	}
	usual := took.Seconds() / e.pace(site)
	if expected > 0 {
		p := cmp.Or(e.paces[site], &struct{ took, expected float64 }{})
		// Older tasks count less, so that a site that slows down is noticed.
		const memory = 0.95
		p.took, p.expected, e.paces[site] = memory*p.took+took.Seconds(), memory*p.expected+expected, p
	}
	e.steps[place], e.kinds[kind(step)] = cmp.Or(e.steps[place], &average{}), cmp.Or(e.kinds[kind(step)], &average{})
	e.steps[place].add(usual, bytes)
	e.kinds[kind(step)].add(usual, bytes)
	e.all.add(usual, bytes)
}

// time is how long a task of a step should take at the site of an offer, and whether that is a guess.
func (e *estimates) time(place int, step *job.Step, a *Answer) (t time.Duration, guessed bool) {
	seconds := step.EstimateAt(a.Site).Seconds()
	like := cmp.Or(e.steps[place], e.kinds[kind(step)])
	switch {
	case seconds > 0 && (e.steps[place] == nil || len(step.Estimate) > 1):
	case like != nil:
		seconds = like.seconds
	case e.all.n > 0:
		seconds, guessed = e.all.seconds, true
	default:
		return a.TaskTime, true
	}
	return min(max(job.Seconds(min(seconds*e.pace(a.Site), 1e9)).Duration(), time.Microsecond), negotiation.MaxDuration), guessed
}

// makes is how many bytes a task of a step should make.
func (e *estimates) makes(place int, step *job.Step) int64 {
	if like := e.steps[place]; like != nil || step.Makes == 0 {
		return int64(cmp.Or(like, e.kinds[kind(step)], &e.all).bytes)
	}
	return step.Makes
}
