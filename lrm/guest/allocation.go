package guest

import (
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// An allocation is what the node knows of one that a deputy runs. It does no I/O, and the fleet's lock guards it.
type allocation struct {
	account *account
	// opening is the command with which the next deputy takes it on.
	opening negotiation.Command
	// unwritten are the orders that may not be in its folder. Only their files can be had from the store.
	unwritten []negotiation.Command
	// inputs counts how often those orders name each file.
	inputs map[blob.Sum]int
	// proven are the result files, by name, whose content has come from the account and whose result has not yet.
	proven  map[string]blob.Ref
	stopped time.Time
	ended   bool
}

func (a *allocation) post(c negotiation.Command) { a.account.post(instruction{Command: &c}) }

// replay tells a deputy all that it must know.
func (a *allocation) replay() {
	if a.ended || a.account.deputy == nil {
		return
	}
	a.post(a.opening)
	a.opening.Verb = negotiation.Resume
	for _, c := range a.unwritten {
		a.post(c)
	}
	if !a.stopped.IsZero() {
		a.post(negotiation.Command{Tag: a.opening.Tag, Verb: negotiation.Stop})
	}
}

func (a *allocation) take(c negotiation.Command) {
	switch {
	case c.Verb == negotiation.Forget:
		delete(a.account.allocations, c.Tag)
		delete(a.account.fleet.allocations, c.Tag)
	case a.ended || c.Verb == negotiation.Start || c.Verb == negotiation.Resume:
		return
	case c.Verb == negotiation.Tell:
		a.unwritten = append(a.unwritten, c)
		a.count(c.Order.Lease, 1)
	case c.Verb == negotiation.Stop && a.stopped.IsZero():
		a.stopped = time.Now()
	}
	a.post(c)
}

func (a *allocation) end() { a.ended, a.unwritten, a.inputs, a.proven = true, nil, nil, nil }

// needs reports whether a lease that waits for its inputs names a file.
func (a *allocation) needs(sum blob.Sum) bool { return a.inputs[sum] > 0 }

func (a *allocation) count(l *work.Lease, change int) {
	if l == nil {
		return
	}
	if a.inputs == nil {
		a.inputs = map[blob.Sum]int{}
	}
	for _, ref := range l.Step.Files() {
		if a.inputs[ref.Sum] += change; a.inputs[ref.Sum] == 0 {
			delete(a.inputs, ref.Sum)
		}
	}
}

func (a *allocation) proves(name string, ref blob.Ref) bool {
	return a.proven[name].Sum == ref.Sum && a.proven[name].Size == ref.Size
}

// hear takes a report, tames its text, and says whether it is news. It refuses one that no honest deputy makes.
func (a *allocation) hear(r *report) (news bool, err error) {
	if r.Written > 0 {
		written := a.unwritten[:min(r.Written, len(a.unwritten))]
		for _, c := range written {
			a.count(c.Order.Lease, -1)
		}
		a.unwritten = slices.Delete(a.unwritten, 0, len(written))
		return false, nil
	}
	n := &r.News
	if len(n.Events) == 0 {
		n.Cursor = 0
	} else if n.Cursor <= a.opening.Cursor {
		return false, errors.New("its events are out of order")
	}
	var used []string
	for _, e := range n.Events {
		if err := fleet.Check(e); err != nil {
			return false, err
		}
		if e.Hello != nil {
			e.Hello.Age = min(max(e.Hello.Age, 0), 1<<62)
		}
		if e.Finished == nil {
			continue
		}
		result := &e.Finished.Result
		for part, ref := range folder.Files(result) {
			name := filepath.Base(folder.Dir("").Result(e.Finished.Lease, result.Task, part))
			if !a.proves(name, *ref) {
				return false, errors.New("a result names a file whose content the account has not shown")
			}
			used = append(used, name)
		}
	}
	for _, name := range used {
		delete(a.proven, name)
	}
	n.ID, n.Reason = command.Words(n.ID), command.Words(n.Reason)
	if a.opening.Cursor = max(a.opening.Cursor, n.Cursor); n.Ended {
		a.end()
	}
	return true, nil
}
