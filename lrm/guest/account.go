package guest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/codec"
)

// abandonAfter is how long a stopped allocation waits for an account that the node can no longer become.
const abandonAfter = 10 * time.Minute

// An account has a deputy for as long as it has allocations or their folders.
type account struct {
	fleet *Fleet
	name  string
	// needed rings when there may be work for a deputy, and queued when there are instructions for it.
	needed, queued chan struct{}

	allocations map[work.Tag]*allocation
	// deputy is nil between deputies, when nothing is queued either: the next gets its instructions from the allocations.
	deputy *deputy
	queue  []instruction
	// idle is set from a sweep that spared nothing until the next allocation.
	idle bool
}

// account returns an account, which it adds if need be. The caller holds the lock, as for add, post and sweep.
func (f *Fleet) account(name string) *account {
	a := f.accounts[name]
	if a == nil {
		a = &account{
			fleet: f, name: name, needed: make(chan struct{}, 1), queued: make(chan struct{}, 1),
			allocations: map[work.Tag]*allocation{},
		}
		if f.accounts[name] = a; f.ctx.Err() == nil {
			f.workers.Go(a.run)
		}
	}
	return a
}

func (a *account) add(first negotiation.Command) {
	al := &allocation{account: a, opening: first}
	a.allocations[first.Tag], a.fleet.allocations[first.Tag], a.idle = al, al, false
	al.replay()
	ring(a.needed)
}

func (a *account) post(i instruction) {
	if a.deputy != nil {
		a.queue = append(a.queue, i)
		ring(a.queued)
	}
}

func (a *account) sweep() {
	if a.fleet.resumed {
		a.idle = len(a.allocations) == 0
		a.post(instruction{Known: slices.Collect(maps.Keys(a.allocations))})
	}
}

// run employs one deputy after another. Their number, and so that of the queries they make, depends on time alone.
func (a *account) run() {
	f := a.fleet
	var last *deputy
	for failures := 0; ; {
		select {
		case <-f.ctx.Done():
			return
		case <-a.needed:
		}
		began := time.Now()
		done, err := a.employ(&last)
		if f.ctx.Err() != nil {
			return
		}
		if done || time.Since(began) > 5*time.Minute {
			failures = 0
		}
		if err != nil {
			f.config.Log.Warn("an account has no deputy", "account", a.name, "error", err)
		}
		if !done {
			ring(a.needed)
			select {
			case <-f.ctx.Done():
			case <-time.After(negotiation.Backoff(failures, 100*time.Millisecond, time.Minute)):
			}
			failures++
		}
	}
}

// employ runs one deputy, which it leaves in last, and reports whether no other is needed for now.
func (a *account) employ(last **deputy) (done bool, err error) {
	f := a.fleet
	if d := *last; d != nil && !d.dismiss() {
		// Otherwise an account that suspends each of its deputies could pile them up.
		err = fmt.Errorf("the last deputy of %s does not end: as root, kill process %d and its children", a.name, d.process.Pid)
		return a.giveUp(err), err
	}
	if *last, err = f.config.appoint(f.ctx, a.name, false); err != nil {
		return a.giveUp(err), err
	}
	d, mark := *last, filepath.Join(f.marks(), a.name)
	defer d.dismiss()
	if err := errors.Join(os.MkdirAll(f.marks(), 0o700), os.WriteFile(mark, nil, 0o600)); err != nil {
		return a.giveUp(err), err
	}

	f.mu.Lock()
	a.deputy = d
	for _, al := range a.allocations {
		al.replay()
	}
	a.sweep()
	f.mu.Unlock()
	var writing sync.WaitGroup
	writing.Go(func() { a.instruct(d) })
	go answerAll(d.session, a.serve)
	err = a.listen(d)
	_ = d.session.Close()
	writing.Wait()
	f.mu.Lock()
	if a.deputy, a.queue = nil, nil; a.idle && len(a.needed) > 0 {
		<-a.needed // This deputy has seen to it.
	}
	f.mu.Unlock()
	if err != nil {
		return false, fmt.Errorf("it was lost: %s", command.Words(err.Error()))
	}
	return true, os.Remove(mark)
}

// giveUp ends the allocations that need not wait for a deputy, and reports whether no others are left.
func (a *account) giveUp(cause error) bool {
	f, reason := a.fleet, strings.ToValidUTF8(negotiation.Clip(cause.Error()), "")
	var ends []seller.News
	waiting := false
	f.mu.Lock()
	for tag, al := range a.allocations {
		unsent := al.opening.Verb == negotiation.Start
		switch {
		case al.ended || f.ctx.Err() != nil:
		case unsent || !al.stopped.IsZero() && time.Since(al.stopped) > abandonAfter:
			al.end()
			ends = append(ends, seller.News{Tag: tag, Ended: true, Refused: unsent, Reason: reason})
		default:
			waiting = true
		}
	}
	f.mu.Unlock()
	for _, news := range ends {
		f.config.Notify(news)
	}
	return !waiting
}

// instruct sends what is queued, until the session ends. While there are no allocations it asks for sweeps.
func (a *account) instruct(d *deputy) {
	f := a.fleet
	defer d.session.Close()
	for tick := time.Tick(f.config.Idle); ; {
		due := false
		select {
		case <-f.ctx.Done():
			return
		case <-d.session.CloseChan():
			return
		case <-a.queued:
		case <-tick:
			due = true
		}
		f.mu.Lock()
		if due && len(a.allocations) == 0 {
			a.sweep()
		}
		queue := a.queue
		a.queue = nil
		f.mu.Unlock()
		for _, i := range queue {
			_ = d.control.SetWriteDeadline(time.Now().Add(patience))
			err := send(d.control, i)
			if _, large := errors.AsType[tooLarge](err); large && i.Command != nil {
				// Only the allocation's end can tell the seller that an order was not carried out.
				f.Do(negotiation.Command{Tag: i.Command.Tag, Verb: negotiation.Stop})
			} else if err != nil {
				return
			}
		}
	}
}

// listen passes news on. It returns nil once the account has neither allocations nor folders.
func (a *account) listen(d *deputy) error {
	f := a.fleet
	for {
		r, err := receive[report](d.control, codec.MaxSize)
		if err != nil {
			return err
		}
		f.mu.Lock()
		al, done := a.allocations[r.News.Tag], r.Tidy && a.idle
		news := false
		if al != nil && !al.ended {
			news, err = al.hear(&r)
		}
		f.mu.Unlock()
		if err != nil || done {
			return err
		}
		if news {
			f.config.Notify(r.News)
		}
	}
}
