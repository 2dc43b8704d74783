package forecast

import (
	"math"
	"slices"
	"time"
)

// Speeds learns how fast sites are beside each other, from commands that ran at more than one.
type Speeds struct {
	// Samples has the most recently used last.
	Samples []Sample `msgpack:"samples,omitempty"`
}

// Sample sums up the recent runs of one command at one site.
type Sample struct {
	Site    string  `msgpack:"site"`
	Command Command `msgpack:"command"`
	Runs    int     `msgpack:"runs"`
	// Log is the mean logarithm of their seconds.
	Log float64 `msgpack:"log"`
}

// The most samples that are kept, and about how many runs each remembers.
const (
	keptSamples = 128
	sampleRuns  = 32
)

// Observe notes a successful run. The command should stand for the task's size too. Copies are left as they were.
func (s *Speeds) Observe(site string, command Command, took time.Duration) {
	if command == 0 {
		return
	}
	sample, rest := Sample{Site: site, Command: command}, make([]Sample, 0, len(s.Samples)+1)
	for _, old := range s.Samples {
		if old.Site == site && old.Command == command {
			sample = old
		} else {
			rest = append(rest, old)
		}
	}
	sample.Runs = min(sample.Runs+1, sampleRuns)
	sample.Log += (math.Log(max(took, instant).Seconds()) - sample.Log) / float64(sample.Runs)
	rest = append(rest, sample)
	s.Samples = rest[max(len(rest)-keptSamples, 0):]
}

// Relative returns each site's speed: a task takes half as long at 2 as at 1. Sites that never shared a command are
// taken to be alike, and a site that is not in the map is at 1.
func (s Speeds) Relative() map[string]float64 {
	// A run's logarithm is its command's work less its site's speed. Each is fitted in turn to the other.
	const rounds, sceptic = 50, 0.25
	var sites []string
	var commands []Command
	type cell struct{ site, command int }
	cells := make([]cell, len(s.Samples))
	for i, sample := range s.Samples {
		cells[i] = cell{place(&sites, sample.Site), place(&commands, sample.Command)}
	}
	speed, work := make([]mean, len(sites)), make([]mean, len(commands))
	for range rounds {
		clear(work)
		for i, c := range cells {
			work[c.command].add(s.Samples[i].Log+speed[c.site].value, s.Samples[i].weight())
		}
		for i := range speed {
			speed[i] = mean{weight: sceptic}
		}
		for i, c := range cells {
			speed[c.site].add(work[c.command].value-s.Samples[i].Log, s.Samples[i].weight())
		}
	}
	relative := make(map[string]float64, len(sites))
	for i, site := range sites {
		relative[site] = math.Exp(speed[i].value)
	}
	return relative
}

// weight grows slowly, as the tasks of one command may have had different inputs at each site.
func (s Sample) weight() float64 { return math.Sqrt(float64(s.Runs)) }

type mean struct{ value, weight float64 }

func (m *mean) add(value, weight float64) {
	m.weight += weight
	m.value += (value - m.value) * weight / m.weight
}

// place finds an element in a list, which it joins if it is new.
func place[T comparable](list *[]T, element T) int {
	if i := slices.Index(*list, element); i >= 0 {
		return i
	}
	*list = append(*list, element)
	return len(*list) - 1
}
