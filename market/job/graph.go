package job

import "github.com/souk/souk/store/blob"

// Need makes a step of a workflow wait for an earlier one.
type Need struct {
	Step string `msgpack:"step" json:"step"`
	// Each ties every task to the one with the same index alone. Both steps then have the same indexes.
	Each bool  `msgpack:"each,omitempty" json:"each,omitempty"`
	When Stage `msgpack:"when,omitempty" json:"when,omitempty"`
	// As is the folder in which the other step's files appear: under their indexes if it is an array, unless Each is set.
	// Without it no files travel.
	As string `msgpack:"as,omitempty" json:"as,omitempty"`
}

// Stage is what a Need waits for.
type Stage string

// The stages. Of a whole step, WhenDone means every task, WhenRunning any, and WhenFailed any once all have ended.
const (
	WhenDone    Stage = ""
	WhenRunning Stage = "running"
	WhenFailed  Stage = "failed"
	WhenEnded   Stage = "ended"
)

// Granularity says whether tasks that are tied by their index stay at one site.
type Granularity string

// The granularities.
const (
	Adaptive    Granularity = ""
	Distributed Granularity = "distributed"
	Sequential  Granularity = "sequential"
)

// TaskInput is an input of one task alone.
type TaskInput struct {
	// Task is the task's number in its step.
	Task  int `msgpack:"task" json:"task"`
	Input `msgpack:"input,noinline"`
}

// Workflow reports whether the job's steps have names. They then stand in an order in which every need is of an earlier one.
func (s *Spec) Workflow() bool { return s.Open || len(s.Steps) > 0 && s.Steps[0].Name != "" }

// Files lists the content that all steps need.
func (s *Spec) Files() (refs []blob.Ref) {
	for i := range s.Steps {
		refs = append(refs, s.Steps[i].Files()...)
	}
	return refs
}
