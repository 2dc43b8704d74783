package client

import (
	"context"

	"github.com/souk/souk/node/api"
)

// rejoin is reconcile for a running task that went on from a checkpoint. Once it has printed as much as was given, the
// tail goes on from there if that is the same.
func (t *Tail) rejoin(ctx context.Context, task api.Task) (ready bool, err error) {
	for stream, given := range t.given {
		// The last byte comes first, so that nothing long is read while the task is still behind.
		piece, err := t.client.Output(ctx, t.id, task, stream, given.size-1)
		read := newDigest()
		for err == nil && len(piece) > 0 && read.size < given.size {
			piece, err = t.client.Output(ctx, t.id, task, stream, read.size)
			_, _ = read.Write(piece[:min(int64(len(piece)), given.size-read.size)]) // A hash takes everything.
		}
		switch {
		case err != nil && !hasAnswer(err):
			return false, err
		case read.size < given.size:
			return false, nil
		case read.sum() != given.sum():
			t.abandon()
		}
	}
	t.partial = task
	return true, nil
}
