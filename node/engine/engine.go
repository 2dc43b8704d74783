// Package engine runs a site's pure machine against a real clock and disk.
//
// One goroutine owns the machine. Other goroutines give it events with Post and make requests of it with Do. After each
// burst of those it stores the machine's batch with one synced commit, and only then sends messages, starts fetches,
// commands allocations and answers the requests. So nobody ever sees or acts on a fact that a crash could take back.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/store"
	"github.com/souk/souk/store/blob"
)

const (
	// pace is the least time between commits of results that nobody is waiting for.
	pace = 20 * time.Millisecond
	// burst bounds the events between two looks at the machine, so that a flood of them cannot put off a commit.
	burst = 256
)

// ErrStopped answers a request to a node that is stopping.
var ErrStopped = errors.New("the node is stopping")

// Turn is the sole use of the machine. Nothing of it may be kept after the function that was given it returns.
type Turn struct {
	Now time.Time
	*site.Site
	// Records holds every batch so far.
	Records *store.Store

	endings map[uint64]chan struct{}
}

// Ending returns a channel that is closed when a job that has not ended does.
func (t Turn) Ending(job uint64) <-chan struct{} {
	if t.endings[job] == nil {
		t.endings[job] = make(chan struct{})
	}
	return t.endings[job]
}

// Engine is the goroutine that owns a site's machine.
type Engine struct {
	// Amend, if set before Run, may add records to each batch before it is stored.
	Amend func(Turn, *negotiation.Batch)

	turn  Turn
	blobs *blob.Store
	log   *slog.Logger

	events   chan func(Turn)
	requests chan *request
	stopped  chan struct{}

	// unanswered are the requests whose effects are in the batch that is being gathered.
	unanswered []*request
	flushed    time.Time
	act        func(Turn, *negotiation.Batch)
}

type request struct {
	run func(Turn) error
	// reads is set if run looks at stored records, which must then be up to date.
	reads  bool
	err    error
	answer chan error
}

// New returns an engine that does nothing until Run.
func New(s *site.Site, records *store.Store, blobs *blob.Store, log *slog.Logger) *Engine {
	return &Engine{
		turn: Turn{Site: s, Records: records, endings: map[uint64]chan struct{}{}}, blobs: blobs, log: log,
		events: make(chan func(Turn), 64), requests: make(chan *request), stopped: make(chan struct{}),
	}
}

// Post gives the machine an event. It waits while the engine is behind, which slows the source down.
func (e *Engine) Post(event func(Turn)) {
	select {
	case e.events <- event:
	case <-e.stopped:
	}
}

// Do runs a function at a moment when the machine and its records agree, and returns once what it changed is on disk.
func (e *Engine) Do(ctx context.Context, run func(Turn) error) error {
	return e.ask(ctx, &request{run: run, reads: true})
}

// Add is Do for a function that reads no record, so that many such share one commit.
func (e *Engine) Add(ctx context.Context, run func(Turn) error) error {
	return e.ask(ctx, &request{run: run})
}

func (e *Engine) ask(ctx context.Context, r *request) error {
	r.answer = make(chan error, 1)
	select {
	case e.requests <- r:
		return <-r.answer
	case <-ctx.Done():
		return ctx.Err()
	case <-e.stopped:
		return ErrStopped
	}
}

// Run drives the machine until ctx ends or the store fails. It passes each batch to act once its records are on disk;
// act must not block.
func (e *Engine) Run(ctx context.Context, act func(Turn, *negotiation.Batch)) (err error) {
	e.act = act
	defer func() {
		close(e.stopped)
		e.answer(ErrStopped)
		if ctx.Err() != nil {
			err = nil
		}
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		e.turn.Now = time.Now()
		pending, urgent := e.turn.Settle(e.turn.Now)
		due := e.flushed.Add(pace)
		if urgent || pending && !e.turn.Now.Before(due) {
			if err := e.flush(ctx); err != nil {
				return err
			}
			// Acting may have given the machine messages from itself.
			due = e.turn.Now
		} else {
			e.answer(nil)
		}
		wake, set := e.turn.Clock.Next()
		if pending && (!set || due.Before(wake)) {
			wake, set = due, true
		}
		if timer.Stop(); set {
			timer.Reset(time.Until(wake))
		}
		if err := e.gather(ctx, timer.C); err != nil {
			return err
		}
	}
	return nil
}

// gather waits for something to happen, and then takes whatever else is waiting.
func (e *Engine) gather(ctx context.Context, wake <-chan time.Time) error {
	var event func(Turn)
	var r *request
	select {
	case <-ctx.Done():
	case <-wake:
	case event = <-e.events:
	case r = <-e.requests:
	}
	for n := 1; ; n++ {
		e.turn.Now = time.Now()
		if event != nil {
			event(e.turn)
		} else if r != nil {
			if err := e.serve(ctx, r); err != nil {
				return err
			}
		}
		if event, r = nil, nil; n == burst {
			return nil
		}
		select {
		case event = <-e.events:
		case r = <-e.requests:
		default:
			return nil
		}
	}
}

func (e *Engine) serve(ctx context.Context, r *request) error {
	for r.reads && e.turn.Unsaved() {
		e.turn.Settle(e.turn.Now)
		if err := e.flush(ctx); err != nil {
			r.answer <- ErrStopped
			return err
		}
	}
	r.err = r.run(e.turn)
	e.unanswered = append(e.unanswered, r)
	// The answer waits for the next look at the machine, which commits first if there is anything to commit.
	e.turn.Out.Urgent = e.turn.Out.Urgent || e.turn.Unsaved()
	return nil
}

func (e *Engine) answer(failure error) {
	for _, r := range e.unanswered {
		if failure != nil {
			r.err = failure
		}
		r.answer <- r.err
	}
	e.unanswered = e.unanswered[:0]
}

func (e *Engine) flush(ctx context.Context) error {
	batch := e.turn.Flush(e.turn.Now)
	if e.Amend != nil {
		e.Amend(e.turn, &batch)
	}
	if len(batch.Records) > 0 {
		if err := e.commit(ctx, &batch); err != nil {
			return err
		}
		e.flushed = e.turn.Now
	}
	for _, job := range batch.Ended {
		if ending := e.turn.endings[job]; ending != nil {
			close(ending)
			delete(e.turn.endings, job)
		}
	}
	e.answer(nil)
	e.act(e.turn, &batch)
	return nil
}

// commit waits out a full disk. The machine stands still meanwhile; agents and peers keep what they have for it.
func (e *Engine) commit(ctx context.Context, batch *negotiation.Batch) error {
	var b store.Batch
	for _, r := range batch.Records {
		switch {
		case r.Prefix:
			b.DeletePrefix(r.Key)
		case r.Value == nil:
			b.Delete(r.Key)
		default:
			b.Put(r.Key, r.Value)
		}
	}
	write := func() error {
		for _, content := range batch.Contents {
			if _, err := e.blobs.Put(bytes.NewReader(content)); err != nil {
				return cmp.Or(e.turn.Records.Room(), err)
			}
		}
		return e.turn.Records.Commit(&b)
	}
	err := write()
	if errors.Is(err, store.ErrFull) {
		e.log.Error("the node stands still until there is room", "error", err)
	}
	for retry := time.Tick(time.Second); errors.Is(err, store.ErrFull); {
		select {
		case <-ctx.Done():
			return err
		case r := <-e.requests:
			r.answer <- fmt.Errorf("the node stands still, and loses nothing, until there is room: %w", err)
		case <-retry:
			err = write()
		}
	}
	return err
}
