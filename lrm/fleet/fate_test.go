package fleet

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/test/expect"
)

// world is what can happen to an allocation, in any order, and a record of what its fate has made of it.
type world struct {
	fate
	now, beat, fencedAt time.Time
	age                 time.Duration
	claimant            owner
	// queuedMaybe is set once a job may exist. lookedUp is set if a listing has succeeded since the last submit.
	queuedMaybe, inFlight, lookedUp bool
	// shownRunning is what the last listing said.
	shownRunning, stopAsked, done bool
	submits                       int
}

func (w *world) list(jobs ...lrm.Job) {
	w.listed(w.now, jobs)
	if !w.inFlight {
		w.lookedUp, w.shownRunning = true, false
		for _, j := range jobs {
			w.shownRunning = w.shownRunning || j.State == lrm.Running
		}
	}
}

func (w *world) answer(err error) {
	if w.inFlight {
		w.inFlight, w.lookedUp = false, false
		w.submitted(w.now, "1", err)
	}
}

func (w *world) act(t *rapid.T) {
	for !w.done {
		if w.suspect() {
			w.felt(w.now, w.age)
		}
		switch w.next(w.now) {
		case wait:
			return
		case submit:
			if w.submits++; w.submits > maxTries || w.inFlight || w.stopAsked || w.queuedMaybe && !w.lookedUp {
				t.Fatalf("submitted in %+v", w)
			}
			w.inFlight = true
		case claim:
			if w.claimant == nobody {
				w.claimant = node
			}
			w.claimed(w.claimant)
		case fence:
			w.fencedAt = w.now
		case end:
			w.done = true
			w.checkEnd(t)
		}
	}
}

func (w *world) checkEnd(t *rapid.T) {
	safe := w.claimant == node || w.claimant == nobody && !w.queuedMaybe
	if w.claimant == agent {
		safe = !w.fencedAt.IsZero() && w.now.Sub(w.fencedAt) >= w.pace.settle && w.now.Sub(w.beat) >= w.pace.grace && !w.shownRunning
	}
	if !safe || w.reason() == "" || w.queuedMaybe && w.lookedUp && w.id != "" && !w.leavesJob(false) {
		t.Fatalf("ended in %+v", w)
	}
}

func TestAnAllocationEndsOnlyWhenNothingCanRunAndAlwaysDoes(t *testing.T) {
	job := rapid.Custom(func(t *rapid.T) lrm.Job {
		return lrm.Job{ID: "1", State: rapid.SampledFrom(liveliest).Draw(t, "state")}
	})
	rapid.Check(t, func(t *rapid.T) {
		w := &world{fate: fate{pace: clusterPace}, now: time.Unix(1e9, 0)}
		if w.queuedMaybe = rapid.Bool().Draw(t, "resumed"); w.queuedMaybe {
			w.resumed()
		}
		t.Repeat(map[string]func(*rapid.T){
			"":     w.act,
			"time": func(t *rapid.T) { w.now = w.now.Add(time.Duration(rapid.IntRange(1, 90).Draw(t, "s")) * time.Second) },
			"answer": func(t *rapid.T) {
				err := rapid.SampledFrom([]error{nil, errSilent, lrm.ErrRefused}).Draw(t, "error")
				w.queuedMaybe = w.queuedMaybe || w.inFlight && err != lrm.ErrRefused //nolint:errorlint // It is not wrapped.
				w.answer(err)
			},
			"omit": func(*rapid.T) { w.list() },
			"list": func(t *rapid.T) {
				if w.queuedMaybe {
					w.list(rapid.SliceOfN(job, 1, 2).Draw(t, "jobs")...)
				}
			},
			"beat": func(*rapid.T) {
				if w.queuedMaybe && w.claimant != node {
					w.claimant, w.age, w.beat = agent, w.age+1, w.now
				}
			},
			"hello": func(*rapid.T) {
				if w.claimant == agent {
					w.claimed(agent)
				}
			},
			"stop": func(t *rapid.T) {
				if rapid.IntRange(0, 9).Draw(t, "rarely") == 9 {
					w.stopAsked = true
					w.stop("asked")
				}
			},
		})
		for range 100 {
			w.now = w.now.Add(5 * time.Second)
			w.queuedMaybe = w.queuedMaybe || w.inFlight
			w.answer(errSilent)
			w.list()
			w.act(t)
		}
		if !w.done {
			t.Fatalf("never ended: %+v", w)
		}
	})
}

// A slow login, or another owner's folder, can hold the first submit back for longer than a poll.
func TestAListingBeforeTheFirstSubmitIsNoEvidence(t *testing.T) {
	f, now := fate{pace: localPace}, time.Now()
	f.listed(now, []lrm.Job{{Tag: tag, State: lrm.Ended}})
	expect.Equal(t, "move", f.next(now), submit)
}
