package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"slices"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
)

// A slot is a place to run tasks of one key, one after another. It has its own copy of the script and the inputs, and
// is used again only while those are as they were and no stray process can know of it. One whose inputs are few and small
// can pass to another key of the same job.
//
//	script/NAME
//	work/        the task's folder
//	checkpoint/  where a task saves itself; its slot is not used again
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

// So many files and bytes are removed, or put back, about as fast as a slot is made.
const (
	fewFiles = 32
	fewBytes = 1 << 20
)

// light reports whether the slot's inputs are not worth keeping.
func (s *slot) light() bool {
	if len(s.inputs) > fewFiles {
		return false
	}
	var size int64
	for _, in := range s.inputs {
		size += in.size
	}
	return size <= fewBytes
}

// fill makes the slot ready for a task, and notes what the task finds there.
func (s *slot) fill(t *task) (err error) {
	step := &t.lease.Step
	if fresh := s.inputs == nil; fresh || s.key != t.lease.Key {
		if fresh {
			err = s.create(t.printing)
		} else {
			err = s.empty()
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

// empty removes the last key's inputs.
func (s *slot) empty() error {
	for name := range s.inputs {
		if name != "." && path.Dir(name) == "." {
			if err := folder.Remove(s.work() + "/" + name); err != nil {
				return err
			}
		}
	}
	s.inputs = map[string]stamp{".": s.inputs["."]}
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

// restore takes out what one task has added, or else marks the slot as spent.
func (s *slot) restore(added []string, intact bool) {
	s.spent = s.spent || !intact || len(added) > fewFiles && s.light()
	for _, name := range slices.Backward(added) {
		s.spent = s.spent || os.Remove(s.work()+"/"+name) != nil
	}
}

// abandon is for a task that gives no output or files.
func (s *slot) abandon() {
	if s.spent = true; s.stdout != nil && s.stderr != nil {
		s.stdout.drop()
		s.stderr.drop()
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
