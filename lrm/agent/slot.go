package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
)

// A slot is a place to run tasks of one key, one after another. It has its own copy of the script and the inputs, and
// is used again only while those are as they were and no stray process can know of it. One without inputs can pass to
// another key of the same job.
//
//	script/NAME
//	work/        the task's folder
type slot struct {
	job, dir string
	// key is what it has been filled for.
	key string

	stdout, stderr *stream
	// script is the words that run the step's script, if it has one, and scriptStamp that file's stamp.
	script      []string
	scriptStamp stamp
	// inputs is what the task's folder holds between tasks. It is nil until the slot has been filled.
	inputs map[string]stamp
	spent  bool
}

func (s *slot) work() string { return s.dir + "/work" }

// bare reports whether the task's folder holds nothing between tasks.
func (s *slot) bare() bool { return len(s.inputs) == 1 }

// fill makes the slot ready for a task, and notes what the task finds there.
func (s *slot) fill(t *task) (err error) {
	step := &t.lease.Step
	if fresh := s.inputs == nil; fresh || s.key != t.lease.Key {
		if fresh {
			err = s.create(t.printing)
		}
		if err == nil {
			err = s.putScript(t)
		}
		if err == nil && (fresh || len(step.Inputs) > 0) {
			s.inputs, err = t.provide(step.Inputs, nil)
		}
		s.key = t.lease.Key
	}
	t.found = s.inputs
	if own := ownInputs(step.Each, t.number); err == nil && len(own) > 0 && step.Chdir == "" {
		t.found, err = t.provide(own, s.inputs)
		t.hasOwn = true
	}
	return err
}

func (s *slot) create(printing turns) (err error) {
	if s.stdout, err = newStream(printing); err != nil {
		return err
	}
	if s.stderr, err = newStream(printing); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(s.dir, 0o700), os.Mkdir(s.work(), 0o777)); err != nil {
		return fmt.Errorf("cannot make the task's folder: %w", err)
	}
	return nil
}

// putScript replaces the last key's script, if there is one, with the task's.
func (s *slot) putScript(t *task) (err error) {
	if len(s.script) > 0 {
		err = os.Remove(s.script[len(s.script)-1])
		s.script, s.scriptStamp = nil, stamp{}
	}
	script := t.lease.Step.Script
	if err != nil || script == nil {
		return err
	}
	name := "script/" + script.Name
	if err := t.place(s.dir, job.Input{Path: name, Mode: 0o700, Content: script.Body}); err != nil {
		return fmt.Errorf("cannot write the script: %w", err)
	}
	if s.script, err = interpreter(s.dir + "/" + name); err != nil {
		return err
	}
	err = backdate(s.dir+"/"+name, time.Now())
	s.scriptStamp = s.stampScript()
	return err
}

// fewFiles is how many files are removed sooner than a bare slot is made.
const fewFiles = 32

// restore takes out what one task has added, or else marks the slot as spent.
func (s *slot) restore(added []string, intact bool) {
	s.spent = s.spent || !intact || s.bare() && len(added) > fewFiles
	for _, name := range slices.Backward(added) {
		s.spent = s.spent || os.Remove(s.work()+"/"+name) != nil
	}
}

func (s *slot) stampScript() stamp {
	if len(s.script) == 0 {
		return stamp{}
	}
	info, err := os.Lstat(s.script[len(s.script)-1])
	if err != nil {
		return stamp{}
	}
	return stampOf(info)
}

func (s *slot) discard() {
	s.stdout.close()
	s.stderr.close()
	if err := folder.Remove(s.dir); err != nil {
		slog.Warn("cannot remove a task's folder", "error", err)
	}
}

// maxLitter is how many slots may wait to be removed. Beyond that, tasks wait for the janitor.
const maxLitter = 8

// A janitor removes slots, so that no task waits for that.
type janitor struct {
	litter chan *slot
	done   chan struct{}
}

func newJanitor() janitor {
	j := janitor{make(chan *slot, maxLitter), make(chan struct{})}
	go func() {
		defer close(j.done)
		for s := range j.litter {
			s.discard()
		}
	}()
	return j
}

// finish returns when all that it was given is gone.
func (j janitor) finish() {
	close(j.litter)
	<-j.done
}
