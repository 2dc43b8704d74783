// Package wfformat reads recorded runs of workflows in WfFormat 1.5, the JSON of the WfCommons project.
package wfformat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// Workflow is a recorded run.
type Workflow struct {
	Name string
	// Tasks come after their parents, and keep the order of the file where that already holds.
	Tasks []Task
}

// Task is one run of a program.
type Task struct {
	ID, Name string
	// Time may be zero. Cores is one if none is recorded.
	Time  time.Duration
	Cores int
	// Parents are places in Tasks, in rising order.
	Parents         []int
	Inputs, Outputs []File
}

// File is a file that a task reads or writes. Its name is as recorded, and is not safe to use as a path.
type File struct {
	Name  string
	Bytes int64
	// Maker is the place of the task that writes it, or -1 for an input of the workflow.
	Maker int
}

// BytesFrom is the size of the inputs that the task takes from a parent, or with -1 from the workflow's inputs.
func (t Task) BytesFrom(parent int) (bytes int64) {
	for _, f := range t.Inputs {
		if f.Maker == parent {
			bytes += f.Bytes
		}
	}
	return bytes
}

// The limits on a document, and on the numbers in it.
const (
	maxDocument = 256 << 20
	maxEntries  = 1_000_000
	maxSeconds  = 365 * 24 * 3600
	maxCores    = 1 << 20
	maxBytes    = 1 << 46
)

type document struct {
	Name     string `json:"name"`
	Version  string `json:"schemaVersion"`
	Workflow struct {
		Specification struct {
			Tasks list[specified] `json:"tasks"`
			Files list[struct {
				ID    string `json:"id"`
				Bytes int64  `json:"sizeInBytes"`
			}] `json:"files"`
		} `json:"specification"`
		Execution struct {
			Tasks list[executed] `json:"tasks"`
		} `json:"execution"`
	} `json:"workflow"`
}

// list has maxEntries at most. A plain slice would take a hundred bytes for every three of an empty entry.
type list[T any] []T

func (l *list[T]) UnmarshalJSON(text []byte) error {
	entries := json.NewDecoder(bytes.NewReader(text))
	if first, _ := entries.Token(); first != json.Delim('[') {
		return json.Unmarshal(text, (*[]T)(l))
	}
	for n := 0; entries.More(); n++ {
		if n == maxEntries {
			return fmt.Errorf("a list is longer than the limit of %d entries", maxEntries)
		}
		if err := entries.Decode(&struct{}{}); err != nil {
			return err
		}
	}
	return json.Unmarshal(text, (*[]T)(l))
}

type specified struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Parents  []string `json:"parents"`
	Children []string `json:"children"`
	Inputs   []string `json:"inputFiles"`
	Outputs  []string `json:"outputFiles"`
}

type executed struct {
	ID      string  `json:"id"`
	Seconds float64 `json:"runtimeInSeconds"`
	Cores   float64 `json:"coreCount"`
}

// Read reads one document of up to 256 MiB. An edge counts whichever of its ends lists it, and the task that writes a
// file is a parent of those that read it.
func Read(r io.Reader) (Workflow, error) {
	var doc document
	limited := &io.LimitedReader{R: r, N: maxDocument}
	err := json.NewDecoder(limited).Decode(&doc)
	switch {
	case err != nil && limited.N == 0:
		return Workflow{}, fmt.Errorf("the workflow is larger than the limit of %d MiB", maxDocument>>20)
	case err != nil:
		return Workflow{}, fmt.Errorf("this is not WfFormat JSON: %w", err)
	case doc.Version != "1.5":
		return Workflow{}, fmt.Errorf("schemaVersion is %.20q; convert the file to WfFormat 1.5", doc.Version)
	case len(doc.Workflow.Specification.Tasks) == 0:
		return Workflow{}, errors.New("workflow.specification.tasks lists no task")
	}
	tasks, err := doc.tasks()
	if err == nil {
		err = doc.addFiles(tasks)
	}
	if err == nil {
		tasks, err = sorted(tasks)
	}
	if err != nil {
		return Workflow{}, err
	}
	return Workflow{doc.Name, tasks}, nil
}

// tasks returns the tasks in the order of the file, with their times and edges.
func (doc *document) tasks() ([]Task, error) {
	runs := map[string]executed{}
	for _, e := range doc.Workflow.Execution.Tasks {
		runs[e.ID] = e
	}
	specs := doc.Workflow.Specification.Tasks
	tasks, places := make([]Task, len(specs)), make(map[string]int, len(specs))
	for i, s := range specs {
		run, ran := runs[s.ID]
		switch _, twice := places[s.ID]; {
		case twice:
			return nil, fmt.Errorf("two tasks have the id %.80q", s.ID)
		case !ran:
			return nil, fmt.Errorf("task %.80q has no run time in workflow.execution.tasks", s.ID)
		case run.Seconds < 0 || run.Seconds > maxSeconds || run.Cores < 0 || run.Cores > maxCores:
			return nil, fmt.Errorf("task %.80q ran for %g s on %g cores; the limits are 0 to a year and %d cores", s.ID, run.Seconds, run.Cores, maxCores)
		}
		places[s.ID] = i
		tasks[i] = Task{ID: s.ID, Name: s.Name, Time: time.Duration(math.Round(run.Seconds * 1e9)), Cores: max(int(math.Ceil(run.Cores)), 1)}
	}
	for i, s := range specs {
		for k, id := range slices.Concat(s.Parents, s.Children) {
			other, ok := places[id]
			switch {
			case !ok:
				return nil, fmt.Errorf("task %.80q has an edge to %.80q, which is not a task", s.ID, id)
			case k < len(s.Parents):
				tasks[i].Parents = append(tasks[i].Parents, other)
			default:
				tasks[other].Parents = append(tasks[other].Parents, i)
			}
		}
	}
	return tasks, nil
}

func (doc *document) addFiles(tasks []Task) error {
	spec := doc.Workflow.Specification
	files := make(map[string]File, len(spec.Files))
	for _, f := range spec.Files {
		if f.Bytes < 0 || f.Bytes > maxBytes {
			return fmt.Errorf("file %.80q has %d bytes; the limits are 0 and %d TiB", f.ID, f.Bytes, maxBytes>>40)
		}
		files[f.ID] = File{f.ID, f.Bytes, -1}
	}
	for i, s := range spec.Tasks {
		for _, name := range slices.Concat(s.Inputs, s.Outputs) {
			if _, ok := files[name]; !ok {
				return fmt.Errorf("task %.80q uses %.80q, which is not in workflow.specification.files", s.ID, name)
			}
		}
		for _, name := range s.Outputs {
			f := files[name]
			if f.Maker >= 0 && f.Maker != i {
				return fmt.Errorf("tasks %.80q and %.80q both write %.80q; give each file an id of its own", tasks[f.Maker].ID, s.ID, name)
			}
			f.Maker = i
			files[name], tasks[i].Outputs = f, append(tasks[i].Outputs, f)
		}
	}
	for i, s := range spec.Tasks {
		for _, name := range s.Inputs {
			f := files[name]
			if f.Maker == i {
				// A file that is changed in place was there before.
				f.Maker = -1
			}
			if tasks[i].Inputs = append(tasks[i].Inputs, f); f.Maker >= 0 {
				tasks[i].Parents = append(tasks[i].Parents, f.Maker)
			}
		}
	}
	return nil
}
