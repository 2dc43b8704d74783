package availability

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Part is one way in which a site can fail the work that it runs.
type Part uint8

// The parts. A site speaks for itself on those before Network, and each buyer judges the rest.
const (
	Hosts Part = iota
	Memory
	Disk
	LRM
	Probe
	Announced
	Network
	Attempts
	parts
)

var partNames = [parts]struct{ key, words string }{
	{"hosts", "hosts have lately gone down"},
	{"memory", "its memory is nearly used up"},
	{"disk", "its disk is nearly full, or failing"},
	{"lrm", "its batch system has lately not answered"},
	{"probe", "its operator's probe says so"},
	{"downtime", "it has announced downtime"},
	{"network", "it has been out of reach"},
	{"attempts", "it has lost or failed attempts"},
}

func (p Part) String() string { return partNames[p].key }

// Index is the chance, from 0 to 1, that each part fails.
type Index [parts]float64

// Level is the chance that none does.
func (x Index) Level() float64 {
	level := 1.0
	for _, risk := range x {
		level *= 1 - risk
	}
	return level
}

// Failing reports whether the site itself expects to fail, more likely than not.
func (x Index) Failing() bool {
	x[Network], x[Attempts] = 0, 0
	return x.Level() < 0.5
}

// Cause names the part that is most to blame, if any is.
func (x Index) Cause() string {
	if worst := slices.Max(x[:]); worst > 0 {
		return partNames[slices.Index(x[:], worst)].words
	}
	return ""
}

// String is the level and its cause.
func (x Index) String() string { return fmt.Sprintf("%s, as %s", Percent(x.Level()), x.Cause()) }

// Percent writes a level with the decimals that tell it from 1.
func Percent(level float64) string { return fmt.Sprintf("%.4g%%", math.Floor(level*1e4+1e-6)/100) }

// Claim is a site's own word on its chances of failing. It is rounded, so that it changes seldom.
type Claim struct {
	Hosts     float64 `msgpack:"hosts,omitempty"`
	Memory    float64 `msgpack:"memory,omitempty"`
	Disk      float64 `msgpack:"disk,omitempty"`
	LRM       float64 `msgpack:"lrm,omitempty"`
	Probe     float64 `msgpack:"probe,omitempty"`
	Announced float64 `msgpack:"announced,omitempty"`
}

// Index is the claim alone.
func (c Claim) Index() Index { return Index{c.Hosts, c.Memory, c.Disk, c.LRM, c.Probe, c.Announced} }

func (c Claim) check() error {
	for _, risk := range c.Index() {
		if !chance(risk) {
			return errors.New("a report has a risk that is not from 0 to 1")
		}
	}
	return nil
}

func chance(p float64) bool { return p >= 0 && p <= 1 }

// Rounded keeps three decimals of a risk.
func Rounded(risk float64) float64 { return math.Round(min(max(risk, 0), 1)*1000) / 1000 }

// Downtime is a stop that a site has announced, counted from the moment of its report. A zero For is none.
type Downtime struct {
	In  time.Duration `msgpack:"in,omitempty"`
	For time.Duration `msgpack:"for,omitempty"`
}

// MaxDowntime bounds both durations of a Downtime.
const MaxDowntime = 366 * 24 * time.Hour

// DownIn is how long the site has until its announced downtime, which is zero while that lasts.
func (h Heard) DownIn(now time.Time) (in time.Duration, announced bool) {
	begins := h.At.Add(h.Downtime.In)
	return max(begins.Sub(now), 0), h.Downtime.For > 0 && now.Before(begins.Add(h.Downtime.For))
}

// Outages is how long something was watched, and how much of that time it was down. Old times fade.
type Outages struct {
	Watched time.Duration `msgpack:"watched"`
	Down    time.Duration `msgpack:"down"`
}

const (
	// outageHalfLife is in time watched, so that a buyer that was off has forgotten nothing.
	outageHalfLife = 24 * time.Hour
	// hearsay is how much watching the word of others is worth. It also keeps a first short outage from looking like a habit.
	hearsay = time.Hour
)

// With adds some time.
func (o Outages) With(passed time.Duration, down bool) Outages {
	keep := math.Exp2(-float64(passed) / float64(outageHalfLife))
	o = Outages{time.Duration(float64(o.Watched)*keep) + passed, time.Duration(float64(o.Down) * keep)}
	if down {
		o.Down += passed
	}
	return o
}

// Risk is the share of the time that it is down, given the share that others have seen.
func (o Outages) Risk(others float64) float64 {
	return (float64(o.Down) + others*float64(hearsay)) / float64(o.Watched+hearsay)
}
