package mesh

import (
	"context"
	"time"
)

// signal wakes one goroutine. Raising it twice before that wakes is the same as raising it once.
type signal chan struct{}

const forever = time.Duration(1<<63 - 1)

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns when s is raised or the limit has passed, and reports whether ctx is still live. A nil s just sleeps.
func (s signal) wait(ctx context.Context, limit time.Duration) bool {
	select {
	case <-s:
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return signal(nil).wait(ctx, d) }
