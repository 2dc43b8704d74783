package fleet

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/codec"
	"github.com/souk/souk/test/expect"
)

// A stage is a cluster on virtual time, at the real pace, for the faults that take minutes or a broken file system.
// The test plays the LRM's part and the agent's.
type stage struct {
	*rig
	lrm    *puppet
	events *journal.Writer
}

func staged(t *testing.T, play func(*stage)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &stage{lrm: &puppet{}}
		binary := t.TempDir() + "/souk"
		write(t, binary, "#!/bin/sh\n")
		s.rig = newRig(t, Config{Driver: s.lrm, WorkDir: t.TempDir(), Binary: binary}, clusterPace)
		s.patience = 10 * time.Minute
		play(s)
	})
}

var errSilent = errors.New("the controller does not answer")

// A puppet is an LRM that runs nothing.
type puppet struct {
	lrm.Driver

	mu sync.Mutex
	puppetState
}

type puppetState struct {
	jobs []lrm.Job
	// Each command takes delay. A submit then gives submitErr, and is queued unless dropped.
	delay     time.Duration
	submitErr error
	dropped   bool
	// down fails listings and cancels, and blind makes listings empty.
	down, blind bool

	requests             []lrm.Request
	lists, busy, busiest int
	cancelled            []work.Tag
}

func (p *puppet) set(change func(*puppetState)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.puppetState)
}

func (p *puppet) get() (state puppetState) {
	synctest.Wait()
	p.set(func(s *puppetState) { state = *s })
	return state
}

// show puts every job in a state.
func (p *puppet) show(state lrm.State, reason string) {
	p.set(func(s *puppetState) {
		for i := range s.jobs {
			s.jobs[i].State, s.jobs[i].Reason = state, reason
		}
	})
}

func (p *puppet) Submit(ctx context.Context, r lrm.Request) (id string, err error) {
	var delay time.Duration
	p.set(func(s *puppetState) {
		s.requests, s.busy, s.busiest = append(s.requests, r), s.busy+1, max(s.busiest, s.busy+1)
		id, err, delay = strconv.Itoa(len(s.requests)), s.submitErr, s.delay
		if !s.dropped {
			s.jobs = append(s.jobs, lrm.Job{Tag: r.Tag, ID: id})
		}
	})
	defer p.set(func(s *puppetState) { s.busy-- })
	if !sleep(ctx, delay) {
		return "", ctx.Err()
	}
	return id, err
}

func (p *puppet) List(_ context.Context, tags []work.Tag) (jobs []lrm.Job, err error) {
	p.set(func(s *puppetState) {
		if s.lists++; s.down {
			err = errSilent
		} else if !s.blind {
			jobs = slices.DeleteFunc(slices.Clone(s.jobs), func(j lrm.Job) bool { return !slices.Contains(tags, j.Tag) })
		}
	})
	return jobs, err
}

func (p *puppet) Cancel(_ context.Context, tag work.Tag) (err error) {
	p.set(func(s *puppetState) {
		if s.down {
			err = errSilent
			return
		}
		s.cancelled = append(s.cancelled, tag)
		s.jobs = slices.DeleteFunc(s.jobs, func(j lrm.Job) bool { return j.Tag == tag })
	})
	return err
}

// arrive does what an agent does first.
func (s *stage) arrive() {
	s.Helper()
	synctest.Wait()
	won, err := s.dir(tag).Claim()
	expect.Equal(s, "the agent has the claim", won, true)
	expect.Must(s, errors.Join(err, s.dir(tag).Beat(time.Second)))
	s.events, err = journal.NewWriter(s.dir(tag).Events())
	expect.Must(s, err)
	s.lrm.show(lrm.Running, "")
	s.say(work.Event{Hello: &work.Hello{Host: "n1"}})
}

// begin brings the allocation to where it runs.
func (s *stage) begin() {
	s.Helper()
	s.do(tag, negotiation.Start)
	s.arrive()
	s.await(tag, greeted)
}

func (s *stage) say(events ...work.Event) {
	s.Helper()
	payload, err := codec.Encode(events)
	expect.Must(s, errors.Join(err, s.events.Append(payload)))
}

// pulse keeps the agent's pulse going for a time.
func (s *stage) pulse(length time.Duration) {
	for range length / s.pace.pulse {
		expect.Must(s, s.dir(tag).Beat(s.dir(tag).Pulse()+s.pace.pulse))
		time.Sleep(s.pace.pulse)
	}
}

// stillOpenAfter lets time pass, and checks that the allocation has neither ended nor been touched.
func (s *stage) stillOpenAfter(d time.Duration) {
	s.Helper()
	time.Sleep(d)
	if got := s.story(tag); got.Ended || s.dir(tag).Stopped() || len(s.lrm.get().cancelled) > 0 {
		s.Fatalf("the allocation was given up: %+v", got)
	}
}

// damage changes the agent's journal, and returns the way to mend it.
func (s *stage) damage(change func([]byte) []byte) (mend func()) {
	path := s.dir(tag).Events() + "/0000000001"
	whole, err := os.ReadFile(path)
	expect.Must(s, err)
	write(s, path, string(change(slices.Clone(whole))))
	return func() { write(s, path, string(whole)) }
}

// orders returns what the agent has been told.
func (s *stage) orders() []work.Order {
	synctest.Wait()
	var orders []work.Order
	for _, f := range journal.NewReader(s.dir(tag).Orders(), 0).Read(1 << 20) {
		var o work.Order
		expect.Must(s, codec.Decode(f.Payload, &o))
		orders = append(orders, o)
	}
	return orders
}

func gave(result work.Result) work.Event {
	result.Started = time.Now()
	return work.Event{Finished: &work.Finished{Lease: 1, Result: result}}
}

var bye = work.Event{Bye: &work.Bye{}}
