package wfformat

import (
	"fmt"
	"slices"
)

// sorted puts every task after its parents, and changes the places that tasks and files refer to.
func sorted(tasks []Task) ([]Task, error) {
	const unseen, open = -1, -2
	places := slices.Repeat([]int{unseen}, len(tasks))
	out := make([]Task, 0, len(tasks))
	var visit func(i int) error
	visit = func(i int) error {
		t := tasks[i]
		if places[i] == open {
			return fmt.Errorf("task %.80q is its own ancestor; a workflow may have no cycle", t.ID)
		}
		if places[i] != unseen {
			return nil
		}
		places[i] = open
		for k, parent := range t.Parents {
			if err := visit(parent); err != nil {
				return err
			}
			t.Parents[k] = places[parent]
		}
		places[i] = len(out)
		slices.Sort(t.Parents)
		t.Parents = slices.Compact(t.Parents)
		for _, files := range [][]File{t.Inputs, t.Outputs} {
			for k, f := range files {
				if f.Maker >= 0 {
					files[k].Maker = places[f.Maker]
				}
			}
		}
		out = append(out, t)
		return nil
	}
	for i := range tasks {
		if err := visit(i); err != nil {
			return nil, err
		}
	}
	return out, nil
}
