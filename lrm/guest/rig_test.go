package guest

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/lrm/agent"
	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
)

const ann, bob = clusters.Ann, clusters.Bob

// TestMain makes the test binary the real agent and deputy too.
func TestMain(m *testing.M) {
	var err error
	switch {
	case slices.Equal(os.Args[1:], []string{"agent", "deputy"}):
		err = Deputy()
	case len(os.Args) == 3 && os.Args[1] == "agent":
		err = agent.Main(os.Args[2])
	default:
		// The tests log in, and must not run the login files of whoever runs them.
		_, _ = os.Setenv("HOME", "/nonexistent"), os.Setenv("API_TOKEN", "hunter2")
		os.Exit(clusters.Accounts(m))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A rig is a fleet, and a seller that only keeps what it hears.
type rig struct {
	*testing.T
	fleet  *Fleet
	config Config
	top    string

	mu      sync.Mutex
	stories map[work.Tag]*story
}

// A story is all the news of one allocation.
type story struct {
	seller.News
	shape   work.Shape
	running int
	results []work.Result
}

var sites atomic.Int32

func newRig(t *testing.T, changes ...func(*Config)) *rig {
	t.Helper()
	r := &rig{T: t, top: clusters.AccountsDir(t), stories: map[work.Tag]*story{}}
	home := filepath.Join(r.open(0o755), "home")
	expect.Must(t, os.Mkdir(home, 0o700))
	r.config = Config{
		Home: home, System: System{Name: "local", Size: job.Resources{CPUs: 2, GPUs: 2}},
		Config: fleet.Config{
			Local: true, WorkDir: home + "/work", Site: fmt.Sprint("site", os.Getpid(), "x", sites.Add(1)), Epoch: "epoch",
			Notify: r.hear, Log: slog.New(slog.DiscardHandler), Setup: []string{"export GREETING=hello"},
		},
	}
	for _, change := range changes {
		change(&r.config)
	}
	var err error
	r.config.Blobs, err = blob.Open(home + "/files")
	expect.Must(t, err)
	r.config.Driver, err = r.config.System.Driver(r.config.WorkDir)
	expect.Must(t, err)
	r.up()
	t.Cleanup(func() {
		defer func() { r.fleet.Close() }()
		for _, tag := range r.tags() {
			r.do(tag, negotiation.Stop)
			r.await(tag, ended)
		}
	})
	return r
}

// open makes a folder that other accounts can reach.
func (r *rig) open(mode os.FileMode) string {
	dir, err := os.MkdirTemp("/tmp", "souk-guest-")
	expect.Must(r, err)
	r.Cleanup(func() { expect.Must(r, os.RemoveAll(dir)) })
	expect.Must(r, os.Chmod(dir, mode))
	return dir
}

// up starts the node, as its seller would.
func (r *rig) up() {
	var err error
	r.fleet, err = New(r.config)
	expect.Must(r, err)
	for _, tag := range r.tags() {
		r.do(tag, negotiation.Resume)
	}
	r.fleet.Sweep(r.tags())
}

// tags lists the allocations that have not ended.
func (r *rig) tags() (tags []work.Tag) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for tag, s := range r.stories {
		if !s.Ended {
			tags = append(tags, tag)
		}
	}
	return tags
}

func (r *rig) hear(n seller.News) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.stories[n.Tag]
	if s.Ended || len(n.Events) > 0 && n.Cursor <= s.Cursor {
		r.Errorf("news out of order: %+v after %+v", n, s.News)
	}
	s.Cursor, s.Ended, s.Refused, s.Reason = max(s.Cursor, n.Cursor), n.Ended, n.Refused, n.Reason
	for _, e := range n.Events {
		if e.Running != nil {
			s.running++
		} else if e.Finished != nil {
			s.results = append(s.results, e.Finished.Result)
		}
	}
}

func (r *rig) story(tag work.Tag) story {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *r.stories[tag]
}

func (r *rig) start(account, origin string) work.Tag {
	r.mu.Lock()
	tag := work.Tag(fmt.Sprint("souk-epoch-", len(r.stories)+1))
	r.stories[tag] = &story{shape: work.Shape{Size: r.config.System.Size, RunAs: account, Origin: origin}}
	r.mu.Unlock()
	r.do(tag, negotiation.Start)
	return tag
}

func (r *rig) do(tag work.Tag, verb negotiation.Verb) {
	s := r.story(tag)
	r.fleet.Do(negotiation.Command{Tag: tag, Verb: verb, Shape: s.shape, Cursor: s.Cursor})
}

func (r *rig) tell(tag work.Tag, o work.Order) {
	r.fleet.Do(negotiation.Command{Tag: tag, Verb: negotiation.Tell, Order: o})
}

func lease(id int, script string, inputs ...job.Input) work.Order {
	step := job.Step{Command: []string{"/bin/sh", "-c", script}, Need: job.Resources{CPUs: 1}, Inputs: inputs}
	return work.Order{Lease: &work.Lease{ID: work.LeaseID(id), Key: fmt.Sprint(id), Job: "lyon-1", Step: step, Tasks: span.Of(0), Attempt: 1}}
}

// run runs one more task in an allocation that has no other, and returns its output.
func (r *rig) run(tag work.Tag, script string, inputs ...job.Input) string {
	r.Helper()
	n := len(r.story(tag).results)
	r.tell(tag, lease(n+1, script, inputs...))
	return r.stdout(r.await(tag, finished(n+1)).results[n])
}

func (r *rig) stdout(result work.Result) string {
	r.Helper()
	content, err := r.config.Blobs.Open(result.Stdout)
	expect.Must(r, err)
	defer content.Close()
	out, err := io.ReadAll(content)
	expect.Must(r, err)
	return string(out)
}

func (r *rig) input(content string) job.Input {
	ref, err := r.config.Blobs.Put(strings.NewReader(content))
	expect.Must(r, err)
	return job.Input{Path: "data", Mode: 0o644, Content: ref}
}

func (r *rig) dir(tag work.Tag) folder.Dir {
	return folder.Of(filepath.Join(r.top, r.story(tag).shape.RunAs, ".souk-guest", r.config.Site), tag)
}

func (r *rig) deputy(account string) *deputy {
	r.fleet.mu.Lock()
	defer r.fleet.mu.Unlock()
	return r.fleet.accounts[account].deputy
}

func (r *rig) await(tag work.Tag, done func(story) bool) story {
	r.Helper()
	if !soon(func() bool { return done(r.story(tag)) }) {
		r.Fatalf("timed out at %+v", r.story(tag))
	}
	return r.story(tag)
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	if !soon(done) {
		r.Fatalf("timed out waiting for %s", what)
	}
}

func soon(done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			return false
		}
	}
	return true
}

func started(s story) bool            { return s.running > 0 }
func ended(s story) bool              { return s.Ended }
func finished(n int) func(story) bool { return func(s story) bool { return len(s.results) >= n } }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
