// Package forecast learns online how long tasks run and wait, and how fast and reliable sites are.
//
// Every learner is a plain value of bounded size, which can be stored as it is and whose zero is ready to use. Tell it
// each outcome with Observe, and ask it at any time. It owns no clock.
package forecast

import (
	"hash/fnv"
	"math"
	"slices"
	"time"
)

// Command stands for what a task runs. Zero means that it is not known.
type Command uint32

// CommandOf hashes the words of a command line.
func CommandOf(words ...string) Command {
	h := fnv.New32a()
	for _, word := range words {
		_, _ = h.Write(append([]byte(word), 0)) // A hash takes everything.
	}
	return Command(max(h.Sum32(), 1))
}

// History is some of one user's ended tasks, the oldest first.
type History struct {
	Runs []Run `msgpack:"runs,omitempty"`
}

// Run is an ended task. Its times are seconds, and it is stored without field names, to keep a History small.
type Run struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // The codec reads it.
	Command  Command  `msgpack:"command"`
	Cores    uint32   `msgpack:"cores"`
	Request  float32  `msgpack:"request"`
	Took     float32  `msgpack:"took"`
}

// kept is the most runs in a History.
const kept = 32

// The weight of a past run starts at one, and is multiplied by these. They were fitted to four public logs.
const (
	otherCommand = 0.4
	otherRequest = 0.3
	otherCores   = 0.3
	// Each later run leaves this much of it, or laterAlike if that run is just like the task in hand.
	later      = 0.96
	laterAlike = 0.88
	// newest is the boost of the very last run.
	newest = 1.5
	// doubt is the weight of the prior.
	doubt = 0.15
	// plenty is how many runs of one kind are kept at the expense of older ones of other kinds.
	plenty = 10
)

// prior is what is expected of a stranger, as shares of the request: many tasks fail at once, and some use it all.
var prior = [...]point{{0.003, 0.15}, {0.03, 0.15}, {0.15, 0.2}, {0.4, 0.2}, {0.75, 0.15}, {1, 0.15}}

func newRun(command Command, request time.Duration, cores int) Run {
	return Run{Command: command, Cores: uint32(min(max(cores, 1), math.MaxInt32)), Request: float32(max(request, 0).Seconds())}
}

func (r Run) like(other Run) bool {
	return r.Command == other.Command && r.Request == other.Request && r.Cores == other.Cores
}

// Observe notes that a task has ended. A request of zero is no limit. Copies of the History are left as they were.
func (h *History) Observe(command Command, request time.Duration, cores int, took time.Duration) {
	run := newRun(command, request, cores)
	run.Took = float32(max(took, instant).Seconds())
	runs := h.recent()
	if len(runs) < kept {
		h.Runs = append(slices.Clip(runs), run)
		return
	}
	// One long sweep should not wipe out all else that is known of the user.
	drop, alike := 0, 0
	for i, r := range slices.Backward(runs) {
		if r.like(run) {
			if alike++; alike >= plenty {
				drop = i
			}
		}
	}
	h.Runs = slices.Concat(runs[:drop], runs[drop+1:], []Run{run})
}

func (h History) recent() []Run { return h.Runs[max(len(h.Runs)-kept, 0):] }

// Of returns the runs of one command.
func (h History) Of(command Command) History {
	return History{slices.DeleteFunc(slices.Clone(h.Runs), func(r Run) bool { return r.Command != command })}
}

// Predict returns how long a task may run: the user's past runs, weighted by how recent and how like it they are. A
// request of zero is no limit. It does not allocate.
func (h History) Predict(command Command, request time.Duration, cores int) Spread {
	task, s := newRun(command, request, cores), Spread{limit: max(request, 0)}
	fresh, boost, longest := float32(1), float32(newest), float32(0)
	for _, r := range slices.Backward(h.recent()) {
		took, weight := r.asIf(task)
		s.add(took, weight*fresh*boost)
		if boost, longest = 1, max(longest, took); r.like(task) {
			fresh *= laterAlike
		} else {
			fresh *= later
		}
	}
	scale := task.Request
	if scale == 0 {
		if scale = 2 * longest; scale == 0 {
			scale = float32(time.Hour.Seconds())
		}
	}
	for _, p := range prior {
		s.add(p.seconds*scale, p.weight*doubt)
	}
	s.normalise()
	return s
}

// asIf returns what a past run suggests for a task, and how much it counts.
func (r Run) asIf(task Run) (took, weight float32) {
	took, weight = r.Took, 1
	if r.Command != task.Command {
		weight *= otherCommand
	}
	if r.Cores != task.Cores {
		weight *= otherCores * root(root(closeness(float32(r.Cores), float32(task.Cores))))
	}
	if r.Request != task.Request {
		weight *= otherRequest
		if r.Request > 0 && task.Request > 0 {
			weight *= closeness(r.Request, task.Request)
			// A run that used much of its request grows with it. One that ended early was not held back by it.
			used := min(r.Took/r.Request, 1)
			grows := root(root(used))
			took *= 1 - grows + grows*task.Request/r.Request
		}
	}
	if task.Request > 0 {
		took = min(took, task.Request)
	}
	return took, weight
}

func root(x float32) float32 { return float32(math.Sqrt(float64(x))) }

func closeness(a, b float32) float32 {
	if a > b {
		return b / a
	}
	return a / b
}
