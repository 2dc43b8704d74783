package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// longSilence is more than a healthy node takes over a request.
const longSilence = 4 * time.Second

const waitsForRoom = "this command waits: %s"

func noRoom(err error) bool {
	answer, ok := errors.AsType[*api.Error](err)
	return ok && answer.Status == http.StatusInsufficientStorage
}

// despiteFullDisk repeats call until the node has room to answer it. The job goes on meanwhile, so its watcher does too.
func (w *watcher) despiteFullDisk(ctx context.Context, call func() error) error {
	err := call()
	if noRoom(err) {
		w.remark(waitsForRoom, clean(err.Error()))
	}
	for ; noRoom(err); err = call() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
	return err
}

// explainSilence tells the user if a request waits for room on the node's disk. The node cannot say so in its answer,
// since the request still takes effect, but it tells any later one. Remark is not called once answered has returned.
func explainSilence(ctx context.Context, node *client.Client, remark func(string, ...any)) (answered func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(longSilence):
			}
			if _, err := node.Peers(ctx); noRoom(err) {
				remark(waitsForRoom, clean(err.Error()))
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
