package wfformat

import (
	"slices"
	"strings"
	"testing"
)

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		w, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		for i, task := range w.Tasks {
			later := func(parent int) bool { return parent < 0 || parent >= i }
			unmade := func(f File) bool {
				return f.Bytes < 0 || f.Maker >= 0 && f.Maker != i && !slices.Contains(task.Parents, f.Maker)
			}
			if task.Time < 0 || task.Cores < 1 || slices.ContainsFunc(task.Parents, later) || slices.ContainsFunc(task.Inputs, unmade) {
				t.Fatalf("task %d is %+v", i, task)
			}
		}
	})
}
