package client

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/workflow"
)

// Work is something to run, in the terms of `souk run`.
type Work struct {
	// Name names the job, or in an open job the step. It may be empty.
	Name string
	// Command is a program and its arguments, which no shell reads. With File it is a script's arguments, or a workflow's
	// parameters as NAME=VALUE.
	Command []string
	// File is a script, a workflow in YAML, or a job in JSDL.
	File string
	// Options are job flags by their long names, as in "cpus=4", "send=in.csv" or "no-requeue".
	Options []string
	// Needs names earlier steps of an open job. This one starts when they are done, with their files under their names.
	Needs []string
	// Dir is where relative paths start. Empty means the working folder.
	Dir string
}

// Command is the work of running a program.
func Command(program string, args ...string) Work {
	return Work{Command: append([]string{program}, args...)}
}

// Shell is the work of running a line of sh, in which args are $1, $2 and so on.
func Shell(line string, args ...string) Work {
	return Work{Command: append([]string{"sh", "-c", line, "sh"}, args...)}
}

// File is the work that a script or a workflow file describes.
func File(path string, args ...string) Work { return Work{File: path, Command: args} }

// With returns w with more Options.
func (w Work) With(options ...string) Work {
	w.Options = slices.Concat(w.Options, options)
	return w
}

// Named returns w with a Name.
func (w Work) Named(name string) Work {
	w.Name = name
	return w
}

// After returns w with more Needs.
func (w Work) After(steps ...string) Work {
	w.Needs = slices.Concat(w.Needs, steps)
	return w
}

// Draft reads and checks w, for Describe or Upload. Its error is an *InputError.
func (w Work) Draft() (job.Draft, error) {
	draft, err := w.draft()
	if err != nil {
		return draft, &InputError{err}
	}
	return draft, nil
}

func (w Work) draft() (job.Draft, error) {
	if w.Name != "" {
		w = w.With("name=" + w.Name)
	}
	source, err := sourceOf(w.Dir, w.Options)
	if err != nil {
		return job.Draft{}, err
	}
	if source.Command, source.ScriptPath = w.Command, w.File; w.File != "" {
		if source.Script, err = ReadJobFile(from(source.Dir, w.File)); err != nil {
			return job.Draft{}, err
		}
	}
	draft, err := Read(source)
	if err == nil {
		_, err = policy.Check(draft.Spec.Wishes)
	}
	return draft, err
}

func sourceOf(dir string, options []string) (job.Source, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return job.Source{}, err
	}
	source := NewSource(dir)
	for _, option := range options {
		name, value, valued := strings.Cut(strings.TrimPrefix(option, "--"), "=")
		if !valued {
			// A switch, or an option that may stand alone, has no placeholder.
			if slices.ContainsFunc(job.Options(), func(o job.Option) bool { return o.Name == name && o.Arg != "" }) {
				return source, fmt.Errorf("--%s needs a value; write %[1]s=VALUE", name)
			}
			value = "true"
		}
		source.Flags = append(source.Flags, job.Setting{Name: name, Value: value, Where: "--" + name})
	}
	return source, nil
}

// NewSource returns a job.Source that reads this process's files and variables. dir is absolute.
func NewSource(dir string) job.Source {
	return job.Source{
		Dir: dir, LookupEnv: os.LookupEnv, ReadDir: os.ReadDir, Now: time.Now(),
		ReadFile:   func(path string) ([]byte, error) { return ReadFile(from(dir, path)) },
		ReadPolicy: func(path string) (string, string, error) { return ReadPolicy(from(dir, path)) },
	}
}

// ReadJobFile reads a script or a workflow, or just enough of it for Read to tell that it is too long.
func ReadJobFile(path string) (text []byte, err error) {
	err = withFile(path, func(f *os.File) error {
		if text, err = io.ReadAll(io.LimitReader(f, job.MaxScript+1)); err != nil || !workflow.Is(path, text) {
			return err
		}
		rest, err := io.ReadAll(io.LimitReader(f, int64(workflow.MaxSize+1-len(text))))
		text = append(text, rest...)
		return err
	})
	return text, err
}

// Read makes a draft of a command, a script or a workflow, whichever source holds.
func Read(source job.Source) (job.Draft, error) {
	if source.ScriptPath != "" && workflow.Is(source.ScriptPath, source.Script) {
		return workflow.Read(source)
	}
	return job.Read(source)
}

func badInput(text string) error { return &InputError{errors.New(text)} }
