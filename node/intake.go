package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// What one site may have waiting for the engine: so many messages, so many bytes, or so much of the engine's time,
// whichever comes first. Every site waits in one line, so this is how far one can set the others back. It is no rate:
// a site that is alone keeps the engine as busy as it likes.
const (
	maxWaiting      = 64
	maxWaitingBytes = 1 << 20
	maxWaitingTime  = 100 * time.Millisecond
)

// wholeShare is a site's share in the semaphore's units. A message that is larger or slower than that waits alone.
const wholeShare = 1 << 20

// intake holds back each site that has more than its share waiting. The zero value is ready.
type intake struct{ shares sync.Map }

type share struct {
	room *semaphore.Weighted
	// usual is how long the site's latest messages took to handle, in nanoseconds.
	usual atomic.Int64
}

// admit waits until a site may have one more message of so many bytes. The caller must call done, with the time that
// it took to handle.
func (in *intake) admit(site string, size int) (done func(took time.Duration)) {
	known, ok := in.shares.Load(site)
	if !ok {
		known, _ = in.shares.LoadOrStore(site, &share{room: semaphore.NewWeighted(wholeShare)})
	}
	s := known.(*share)
	weight := min(wholeShare, max(wholeShare/maxWaiting, int64(size)*wholeShare/maxWaitingBytes, s.usual.Load()*wholeShare/int64(maxWaitingTime)))
	_ = s.room.Acquire(context.Background(), weight) // Only its context could fail it.
	return func(took time.Duration) {
		// One slow message may only mean that the processor was taken away, and must not shrink an honest site's bursts.
		s.usual.Store((63*s.usual.Load() + int64(min(took, maxWaitingTime))) / 64)
		s.room.Release(weight)
	}
}
