package fleet

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	realagent "github.com/souk/souk/lrm/agent"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

// TestMain makes the test binary the real agent too.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "agent" {
		if err := realagent.Main(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// The tests log in, and must not run the login files of whoever runs them.
	_, _ = os.Setenv("HOME", "/nonexistent"), flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

const tag work.Tag = "souk-epoch-1"

var pilot = work.Shape{Size: job.Resources{CPUs: 2}}

// A rig is a fleet, and a seller that only keeps what it hears.
type rig struct {
	testing.TB
	*Fleet
	config   Config
	pace     pace
	patience time.Duration
	changed  chan struct{}

	mu      sync.Mutex
	stories map[work.Tag]*story
}

// A story is all the news of one allocation.
type story struct {
	seller.News
	pieces  int
	results []work.Result
	running int
	hello   *work.Hello
	bye     *work.Bye
}

func newRig(t testing.TB, c Config, p pace) *rig {
	t.Helper()
	r := &rig{TB: t, pace: p, patience: time.Minute, changed: make(chan struct{}, 1), stories: map[work.Tag]*story{}}
	var err error
	c.Blobs, err = blob.Open(t.TempDir())
	expect.Must(t, err)
	c.Site, c.Epoch, c.Notify = "lyon", "epoch", r.hear
	c.Log = slog.New(slog.DiscardHandler)
	r.config = c
	r.open()
	t.Cleanup(func() { r.Close() })
	return r
}

// Output keeps a rig a testing.TB, although a fleet has a method of that name too.
func (r *rig) Output() io.Writer { return r.TB.Output() }

func (r *rig) open() {
	var err error
	r.Fleet, err = newAtPace(r.config, r.pace)
	expect.Must(r, err)
}

// restart is the node's death and next life, with something in between.
func (r *rig) restart(meanwhile func()) {
	r.Close()
	meanwhile()
	r.open()
	r.Do(negotiation.Command{Tag: tag, Verb: negotiation.Resume, Shape: pilot, Cursor: r.story(tag).Cursor})
}

func (r *rig) hear(n seller.News) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer ring(r.changed)
	s := r.stories[n.Tag]
	if s == nil {
		s = &story{}
		r.stories[n.Tag] = s
	}
	if s.Ended || len(n.Events) > 0 && n.Cursor <= s.Cursor {
		r.Errorf("news out of order: %+v after %+v", n, s.News)
	}
	if n.ID != "" {
		s.ID = n.ID
	}
	if n.ID != "" || n.Ended {
		s.Reason = n.Reason
	}
	s.Cursor, s.Ended, s.Refused = max(s.Cursor, n.Cursor), n.Ended, n.Refused
	s.pieces++
	for _, e := range n.Events {
		switch {
		case e.Hello != nil:
			s.hello = e.Hello
		case e.Running != nil:
			s.running++
		case e.Finished != nil:
			s.results = append(s.results, e.Finished.Result)
		case e.Bye != nil:
			s.bye = e.Bye
		}
	}
}

func (r *rig) story(tag work.Tag) story {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.stories[tag]; s != nil {
		return *s
	}
	return story{}
}

func (r *rig) await(tag work.Tag, done func(story) bool) story {
	r.Helper()
	for deadline := time.After(r.patience); !done(r.story(tag)); {
		select {
		case <-r.changed:
		case <-deadline:
			r.Fatalf("timed out at %+v; the log ends: %s", r.story(tag), folder.LastWords(r.dir(tag).Path("lrm.log")))
		}
	}
	return r.story(tag)
}

func greeted(s story) bool { return s.hello != nil }
func started(s story) bool { return s.running > 0 }
func queued(s story) bool  { return s.ID != "" }
func ended(s story) bool   { return s.Ended }

func finished(n int) func(story) bool { return func(s story) bool { return len(s.results) >= n } }

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), r.patience)
	defer cancel()
	for !done() {
		if !sleep(ctx, 20*time.Millisecond) {
			r.Fatalf("timed out waiting for %s", what)
		}
	}
}

func (r *rig) dir(tag work.Tag) folder.Dir { return folder.Of(r.config.WorkDir, tag) }

func (r *rig) do(tag work.Tag, verb negotiation.Verb) {
	r.Do(negotiation.Command{Tag: tag, Verb: verb, Shape: pilot, Cursor: r.story(tag).Cursor})
}

func (r *rig) tell(tag work.Tag, o work.Order) {
	r.Do(negotiation.Command{Tag: tag, Verb: negotiation.Tell, Order: o})
}

// forget has the allocation forgotten, and waits until nothing is left of it.
func (r *rig) forget(tag work.Tag) {
	r.Helper()
	r.do(tag, negotiation.Forget)
	r.eventually("the folder to go", func() bool { return !exists(string(r.dir(tag))) })
}

// put stores content as a file.
func (r *rig) put(content string) blob.Ref {
	ref, err := r.config.Blobs.Put(strings.NewReader(content))
	expect.Must(r, err)
	return ref
}

func lease(id work.LeaseID, script string, inputs ...job.Input) work.Order {
	step := job.Step{Command: []string{"/bin/sh", "-c", script}, Need: job.Resources{CPUs: 1}, Inputs: inputs}
	return work.Order{Lease: &work.Lease{ID: id, Key: fmt.Sprint(id), Job: "lyon-1", Step: step, Tasks: span.Of(0), Attempt: 1}}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func write(t testing.TB, path, content string) {
	t.Helper()
	expect.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.Must(t, os.WriteFile(path, []byte(content), 0o700))
}
