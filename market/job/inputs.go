package job

import (
	"cmp"
	"maps"
	"slices"

	"github.com/souk/souk/market/span"
)

// AllInputs yields the step's inputs, and those of each task.
func (s *Step) AllInputs(yield func(*Input) bool) {
	for i := range s.Inputs {
		if !yield(&s.Inputs[i]) {
			return
		}
	}
	for i := range s.Each {
		if !yield(&s.Each[i].Input) {
			return
		}
	}
}

// EachOf returns the part of Each that belongs to some tasks.
func (s *Step) EachOf(tasks span.Set) (each []TaskInput) {
	at := func(task int) int {
		i, _ := slices.BinarySearchFunc(s.Each, task, func(in TaskInput, task int) int { return cmp.Compare(in.Task, task) })
		return i
	}
	for _, r := range tasks {
		each = append(each, s.Each[at(r.From):at(r.To)]...)
	}
	return each
}

// LacksData names a data set of the step that does not lie at a site, if there is one.
func (s *Step) LacksData(site string) string {
	for _, name := range slices.Sorted(maps.Keys(s.Data)) {
		if s.Data[name].At(site) == "" {
			return name
		}
	}
	return ""
}

// Identity is the words by which two steps are known to run the same thing.
func (s *Step) Identity() []string {
	if s.Script == nil {
		return s.Command
	}
	return append([]string{string(s.Script.Body.Sum), string(s.Script.Body.Data)}, s.Command...)
}
