package fleet

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// prepare makes the folder, unless a former life of the node got as far as submitting.
func (a *allocation) prepare(first negotiation.Command, clash bool) error {
	f, c := a.fleet, &a.fleet.config
	tried := a.tried()
	switch {
	case clash || tried && first.Verb == negotiation.Start:
		// Its events would be taken for those of the new allocation.
		return fmt.Errorf("%s belongs to an earlier allocation, as happens when a store is restored from a copy", a.dir)
	case tried || first.Cursor != 0:
		a.fate.resumed()
		defer f.disk.enter()()
		// Even if its folder has been purged, an allocation that has had tasks must not be submitted again.
		if first.Cursor != 0 || a.dir.Claimed() {
			a.fate.claimed(agent)
		}
		return nil
	}
	if err := a.awaitTurn(); err != nil {
		return err
	}
	setup := folder.Setup{Site: c.Site, Shape: a.shape, Local: c.Local, Lines: c.Setup, Idle: c.Idle, Pulse: f.pace.pulse}
	if c.Local {
		var err error
		if setup.Env, err = f.environment.get(a.watched); err != nil {
			return err
		}
	}
	defer f.disk.enter()()
	if err := a.dir.Create(setup); err != nil {
		return fmt.Errorf("cannot make the allocation's folder: %w", err)
	}
	return nil
}

// tried reports whether the allocation may have been submitted.
func (a *allocation) tried() bool {
	defer a.fleet.disk.enter()()
	_, tried := a.dir.Submitted()
	return tried || a.dir.Claimed()
}

// An answer is how a submit ended, and when.
type answer struct {
	at  time.Time
	id  string
	err error
}

// submit does not wait, because the agent may be at work long before the submit command gives up.
func (a *allocation) submit() {
	a.submitting.Add(1)
	a.fleet.workers.Go(func() {
		defer a.submitting.Done()
		id, err := a.enqueue()
		if err != nil && !errors.Is(err, lrm.ErrRefused) && a.watched.Err() == nil {
			a.log.Warn("a submit may or may not have worked; looking for its job", "error", err)
		}
		a.answers <- answer{time.Now(), id, err}
	})
}

// unsubmitted is a failure that came before the LRM was asked, and so is as final as a refusal.
type unsubmitted struct{ error }

func (e unsubmitted) Error() string      { return "cannot write to the work folder: " + e.error.Error() }
func (unsubmitted) Is(target error) bool { return target == lrm.ErrRefused }

func (a *allocation) enqueue() (string, error) {
	f := a.fleet
	defer f.submits.enter()()
	if err := a.watched.Err(); err != nil {
		return "", err
	}
	binary, err := f.program.install(a.dir.Submitting)
	if err != nil {
		return "", unsubmitted{err}
	}
	shape := a.shape
	if f.config.NoMemory {
		shape = withoutMemory(shape)
	}
	return f.config.Driver.Submit(f.ctx, lrm.Request{
		Tag: a.tag, Shape: shape, Dir: string(a.dir), Command: []string{binary, "agent", string(a.dir)}, Reservation: shape.Reservation,
	})
}

func withoutMemory(s work.Shape) work.Shape {
	s.Size.MemMB = 0
	if i := slices.Index(s.Sbatch, job.AllMemory); i >= 0 {
		s.Sbatch, s.Exclusive = slices.Concat(s.Sbatch[:i], s.Sbatch[i+1:]), true
	}
	return s
}

func (a *allocation) claim() owner {
	defer a.fleet.disk.enter()()
	won, err := a.dir.Claim()
	if err != nil {
		a.log.Warn("cannot claim the folder; waiting for the batch system to confirm the end", "error", err)
	}
	if won {
		return node
	}
	return agent
}

// fence ends the agent by both ways that there are to reach it. Either is enough, and a full disk blocks the first.
func (a *allocation) fence() {
	defer a.cancel()
	defer a.fleet.disk.enter()()
	if err := a.dir.Stop(); err != nil && !a.dir.Gone() {
		a.log.Warn("cannot write the stop file", "error", err)
	}
}

// A cancellation is the effort to end an allocation's jobs. Its err may be read once done is closed.
type cancellation struct {
	done chan struct{}
	err  error
}

func (c *cancellation) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// cancel begins to end the allocation's jobs, unless that is in hand. It lasts out an hour's outage of the LRM.
func (a *allocation) cancel() {
	if a.cancelling != nil {
		return
	}
	f, c := a.fleet, &cancellation{done: make(chan struct{})}
	a.cancelling = c
	f.workers.Go(func() {
		defer close(c.done)
		a.submitting.Wait()
		c.err = f.pace.persist(f.ctx, time.Hour, time.Minute, func() error {
			defer f.cancels.enter()()
			return f.config.Driver.Cancel(f.ctx, a.tag)
		})
		if c.err != nil && f.ctx.Err() == nil {
			a.log.Warn("cannot cancel the job; the next start of the node will try again", "error", c.err)
		}
	})
}

// discard removes the folder once its job is dealt with. Until then the folder is what reminds Sweep of the job.
func (a *allocation) discard(ended bool) {
	f := a.fleet
	if !ended {
		a.claim()
		a.fence()
	}
	a.submitting.Wait()
	if c := a.cancelling; c != nil {
		if <-c.done; c.err != nil {
			return
		}
	}
	// An agent that is on its way out can keep a folder busy for a moment.
	err := f.pace.persist(f.ctx, time.Minute, 10*time.Second, func() error {
		defer f.copies.enter()()
		return a.dir.Destroy()
	})
	if err != nil && f.ctx.Err() == nil {
		a.log.Warn("cannot remove the folder; the next start of the node will try again", "error", err)
	}
}
