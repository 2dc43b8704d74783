package client

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"sync"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/store/blob"
)

// longPoll is how long one request waits. The node answers the moment that there is news.
const longPoll = 30 * time.Second

// Job is a handle on one job, or on a Step of it. It is safe for concurrent use. Its methods that wait or read go on
// through a restart of the node, and an absence of the site that holds the job, until their context ends.
type Job struct {
	// ID is as the command line takes it.
	ID string
	// Remarks name options that had no effect when the job was started.
	Remarks []string

	client *Client
	naming sync.Mutex
	// named is the highest number in a name that Add has made up. It counts once numbered is set.
	named    int
	numbered bool
}

// Start uploads the files of some work and submits it. When it returns, the job is on the disk of the site that holds it.
func (c *Client) Start(ctx context.Context, w Work) (*Job, error) {
	if len(w.Needs) > 0 {
		return nil, badInput("Needs is for the steps of an open job; to wait for another job, use the option dependency")
	}
	draft, err := w.Draft()
	if err != nil {
		return nil, err
	}
	return c.start(ctx, draft)
}

func (c *Client) start(ctx context.Context, draft job.Draft) (*Job, error) {
	holder, err := c.Holder(ctx, draft)
	if err != nil {
		return nil, err
	}
	spec, err := holder.Upload(ctx, draft)
	if err != nil {
		return nil, err
	}
	sent, err := holder.Submit(ctx, spec)
	if err != nil {
		return nil, err
	}
	j := c.handle(sent.Job)
	j.Remarks = append(draft.Ignored, sent.Remarks...) //nolint:gocritic // The draft is not used again.
	return j, nil
}

// Attach returns a handle on a job that exists, at this site or another of its owner's.
func (c *Client) Attach(ctx context.Context, id string) (*Job, error) {
	id, _, err := c.Pin(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.handle(id), nil
}

// handle needs no At, since the node finds a job by its full id.
func (c *Client) handle(id string) *Job { return &Job{ID: id, client: c.At("").For(id)} }

// Step returns a handle on one step of a workflow or an open job, for its Status, Output and files, or to Cancel it.
func (j *Job) Step(name string) *Job { return j.client.handle(j.ID + "." + name) }

// Task returns a like handle on the task of an array that has an index.
func (j *Job) Task(index int) *Job { return j.client.handle(fmt.Sprintf("%s.%d", j.ID, index)) }

// Status returns the job's progress.
func (j *Job) Status(ctx context.Context) (api.Status, error) { return j.client.Status(ctx, j.ID, 0) }

// Failure is the error of a wait for something that ended without success.
type Failure struct {
	// ID is a job or a step.
	ID    string
	State api.State
}

func (f *Failure) Error() string {
	return fmt.Sprintf("%s ended as %s; see 'souk status %[1]s --tasks'", f.ID, f.State)
}

// Wait returns the status of the job once it has ended, with a *Failure unless every task succeeded. An open job ends only
// after Close.
func (j *Job) Wait(ctx context.Context) (status api.Status, err error) {
	for {
		err = Patiently(ctx, func() (err error) {
			status, err = j.client.Status(ctx, j.ID, longPoll)
			return err
		})
		if err != nil || status.State == api.Done {
			return status, err
		} else if status.State.Ended() {
			return status, &Failure{j.ID, status.State}
		}
	}
}

// Output returns what the job's tasks have printed on standard output so far, in order. Client.Tail streams it instead.
func (j *Job) Output(ctx context.Context) (string, error) { return j.printed(ctx, Stdout) }

// Errors is Output for standard error.
func (j *Job) Errors(ctx context.Context) (string, error) { return j.printed(ctx, Stderr) }

func (j *Job) printed(ctx context.Context, stream Stream) (string, error) {
	var all collected
	err := Patiently(ctx, func() error {
		all.Reset()
		return j.client.Tail(j.ID, &all, stream).All(ctx)
	})
	return all.String(), err
}

// collected is a Sink for one pass over a job, in which no task is seen twice.
type collected struct{ bytes.Buffer }

func (c *collected) Output(_ api.Task, _ Stream, p []byte) error {
	_, err := c.Write(p)
	return err
}

func (*collected) Redone(api.Task) {}

// Fetch unpacks the job's files into a folder, as Client.Fetch does.
func (j *Job) Fetch(ctx context.Context, into string) (got Fetched, err error) {
	err = Patiently(ctx, func() (err error) {
		got, err = j.client.Fetch(ctx, j.ID, into)
		return err
	})
	return got, err
}

// ReadFile returns a file that came back, by its path in the task's folder. Of several tasks, the first that made one counts.
// If none did, the error matches fs.ErrNotExist.
func (j *Job) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	err = Patiently(ctx, func() error {
		for task, err := range j.client.Tasks(ctx, j.ID, api.TaskQuery{Outputs: true, Eventful: true}) {
			if err == nil {
				data, err = j.client.member(ctx, task.Made, path.Clean(name))
			}
			if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return fmt.Errorf("%s of %s: %w", name, j.ID, fs.ErrNotExist)
	})
	return data, err
}

// member reads one regular file of an archive.
func (c *Client) member(ctx context.Context, made blob.Ref, name string) ([]byte, error) {
	archive, err := c.Open(ctx, made)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	for list := tar.NewReader(archive); ; {
		switch h, err := list.Next(); {
		case errors.Is(err, io.EOF):
			return nil, fs.ErrNotExist
		case err != nil:
			return nil, err
		case h.Typeflag == tar.TypeReg && path.Clean(h.Name) == name:
			data, err := io.ReadAll(list)
			if err == nil {
				_, err = io.Copy(io.Discard, archive) // Its end holds the verdict on what was read.
			}
			return data, err
		}
	}
}

// Replan gives the job new wishes, such as "plan=cheapest" or "budget=50", and plans again for the tasks that have not
// started.
func (j *Job) Replan(ctx context.Context, options ...string) (api.Plan, error) {
	source, err := sourceOf("", options)
	if err != nil {
		return api.Plan{}, &InputError{err}
	}
	wishes, err := job.ReadWishes(source)
	if err != nil {
		return api.Plan{}, &InputError{err}
	}
	return j.client.Replan(ctx, j.ID, wishes)
}

// Cancel tells the job to stop, and returns before it has.
func (j *Job) Cancel(ctx context.Context) error {
	_, err := j.client.Cancel(ctx, j.ID)
	return err
}
