package client

import (
	"context"
	"io"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/store/blob"
)

// Sink takes the output of a job's tasks.
type Sink interface {
	// Output takes the next bytes of a stream, and must not keep p.
	Output(task api.Task, stream Stream, p []byte) error
	// Redone says that the output given so far for a task is of an attempt that does not count. What follows for that
	// task is a later attempt's, from its start.
	Redone(task api.Task)
}

// Tail gives a job's output to a Sink in task order, each byte once. It remembers how far it has come, also when a call
// fails, so the caller may simply call again.
type Tail struct {
	client  *Client
	id      string
	sink    Sink
	streams []Stream
	buffer  []byte

	// next is the number of the first task whose output is not all given.
	next int
	// partial is the attempt of which given counts the bytes given. While given is empty it means nothing.
	partial api.Task
	given   map[Stream]*digest
}

// Tail returns a Tail at the start of some streams of a job, or of one task. An id of "last" would move to a newer job
// between calls; see Pin.
func (c *Client) Tail(id string, sink Sink, streams ...Stream) *Tail {
	return &Tail{client: c.For(id), id: id, sink: sink, streams: streams, buffer: make([]byte, 32<<10), given: map[Stream]*digest{}}
}

// Advance gives what is new, up to and including what the first unfinished task has printed so far.
func (t *Tail) Advance(ctx context.Context) error { return t.read(ctx, true) }

// All gives everything that is left, passing over unfinished tasks after what they have printed so far. It is the last
// call: make it when the job has ended, or to look once.
func (t *Tail) All(ctx context.Context) error { return t.read(ctx, false) }

func (t *Tail) read(ctx context.Context, prefix bool) error {
	query := api.TaskQuery{From: t.next, Outputs: true, Eventful: true, Prefix: prefix}
	for task, err := range t.client.Tasks(ctx, t.id, query) {
		if err != nil {
			return err
		}
		if task.Number != t.partial.Number {
			t.abandon()
		}
		t.next = task.Number
		if ready, err := t.reconcile(ctx, task); err != nil {
			return err
		} else if ready {
			if err := t.give(ctx, task); err != nil {
				return err
			}
		}
		if prefix && !task.State.Ended() {
			return nil
		}
		t.next++
		clear(t.given)
	}
	t.abandon()
	return nil
}

// reconcile deals with output that was given of an earlier attempt, and reports whether the task's can be given now. A
// workflow runs a sound task again if its files are lost, so there the new attempt is awaited, and goes on from what was
// given if it printed the same.
func (t *Tail) reconcile(ctx context.Context, task api.Task) (ready bool, err error) {
	switch {
	// A pending task has no attempt yet by which to judge what was given.
	case len(t.given) == 0 || task.State == api.Pending || task.Attempt <= t.partial.Attempt:
		return true, nil
	case task.Checkpoint && task.State == api.Running:
		return t.rejoin(ctx, task)
	case task.Step == "" && !task.Checkpoint:
		t.abandon()
		return true, nil
	case !task.State.Ended():
		return false, nil
	}
	for stream, given := range t.given {
		if same, err := t.startsWith(ctx, result(task, stream), given); err != nil {
			return false, err
		} else if !same {
			t.abandon()
		}
	}
	t.partial = task
	return true, nil
}

func (t *Tail) startsWith(ctx context.Context, ref blob.Ref, start *digest) (bool, error) {
	content, err := t.client.Open(ctx, ref)
	if err != nil {
		return false, err
	}
	defer content.Close()
	read := newDigest()
	_, err = io.Copy(read, io.LimitReader(content, start.size))
	return read.sum() == start.sum(), err
}

func result(task api.Task, stream Stream) blob.Ref {
	if stream == Stderr {
		return task.Stderr
	}
	return task.Stdout
}

// offset is how much of a stream has been given.
func (t *Tail) offset(stream Stream) int64 {
	if given := t.given[stream]; given != nil {
		return given.size
	}
	return 0
}

// abandon drops a partly given attempt. Besides a new attempt, that befalls a task that is no longer listed, because
// it succeeded in silence.
func (t *Tail) abandon() {
	if len(t.given) > 0 {
		t.sink.Redone(t.partial)
		clear(t.given)
	}
}

func (t *Tail) give(ctx context.Context, task api.Task) error {
	for _, stream := range t.streams {
		var err error
		switch {
		case task.State == api.Running:
			err = t.giveLive(ctx, task, stream)
		case task.State.Ended():
			err = t.giveResult(ctx, task, stream, result(task, stream))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// giveLive reads until it has caught up, which an empty or a shrinking piece shows: a task that never stops printing
// might never leave an empty one.
func (t *Tail) giveLive(ctx context.Context, task api.Task, stream Stream) error {
	for last := 1; ; {
		piece, err := t.client.Output(ctx, t.id, task, stream, t.offset(stream))
		if hasAnswer(err) {
			return nil // The task has moved on or its site is silent. Its result will bring the output.
		} else if err != nil {
			return err
		}
		if err := t.emit(task, stream, piece); err != nil || len(piece) < last {
			return err
		}
		last = len(piece)
	}
}

func (t *Tail) giveResult(ctx context.Context, task api.Task, stream Stream, ref blob.Ref) error {
	if ref.Size <= t.offset(stream) {
		return nil
	}
	content, err := t.client.Open(ctx, ref)
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err := io.CopyN(io.Discard, content, t.offset(stream)); err != nil {
		return err
	}
	for {
		n, readErr := content.Read(t.buffer)
		if err := t.emit(task, stream, t.buffer[:n]); err != nil || readErr == io.EOF {
			return err
		} else if readErr != nil {
			return readErr
		}
	}
}

func (t *Tail) emit(task api.Task, stream Stream, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	t.partial = task
	if t.given[stream] == nil {
		t.given[stream] = newDigest()
	}
	_, _ = t.given[stream].Write(p) // A hash takes everything.
	return t.sink.Output(task, stream, p)
}
