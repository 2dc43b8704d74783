package fleet

import (
	"context"
	"time"

	"github.com/souk/souk/negotiation"
)

// pace is how long things are given.
type pace struct {
	// pulse is how often an agent shows that it lives, and grace how long it may fail to once its job is over.
	pulse, grace time.Duration
	// absence is how long listings must go on omitting a job before that counts as its end.
	absence time.Duration
	// settle is how long an agent has to notice the stop file.
	settle time.Duration
	// late is how long a result's file may take to show.
	late time.Duration
	// stubborn is how long a lease is held back for inputs that cannot be written.
	stubborn time.Duration
	// retry is the first pause after a failure.
	retry time.Duration
	// stale is the age at which a login that proved wanting is tried again.
	stale time.Duration
}

var (
	// NFS may keep what it knows of a folder for a minute.
	clusterPace = pace{
		pulse: 5 * time.Second, grace: 30 * time.Second, absence: time.Minute, settle: 10 * time.Second,
		late: 90 * time.Second, stubborn: 30 * time.Second, retry: 250 * time.Millisecond,
	}
	// On one host nothing is late. The pulse still matters if the node was last run on another host with the same home.
	localPace = pace{
		pulse: 400 * time.Millisecond, grace: 900 * time.Millisecond, absence: 2 * time.Second,
		stubborn: 30 * time.Second, retry: 50 * time.Millisecond, stale: 10 * time.Second,
	}
)

// localPoll bounds Poll where a listing costs nothing.
const localPoll = 500 * time.Millisecond

// persist calls try until it succeeds, ctx ends or a failure comes after patience has run out, and returns the last
// error. The pauses double, up to longest.
func (p pace) persist(ctx context.Context, patience, longest time.Duration, try func() error) error {
	for start, failures := time.Now(), 0; ; failures++ {
		err := try()
		if err == nil || time.Since(start) >= patience || !sleep(ctx, negotiation.Backoff(failures, p.retry, longest)) {
			return err
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A gate bounds how many goroutines do something at once, and so the threads and processes that it takes.
type gate chan struct{}

func (g gate) enter() (leave func()) {
	g <- struct{}{}
	return func() { <-g }
}

// ring wakes whoever waits on a channel that has room for one.
func ring(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
