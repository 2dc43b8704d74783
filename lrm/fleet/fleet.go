// Package fleet is the node's side of allocations. It carries out the seller's commands on an lrm.Driver, and turns
// what happens into the seller's news.
//
//	f, err := fleet.New(config) // news goes to config.Notify
//	f.Do(command)               // for each command of each stored batch
//	f.Sweep(seller.Tags())      // once, after the first batch has resumed what was running
//	f.Close()                   // agents and tasks go on
//
// Each allocation has two goroutines, which meet its agent in its folder (package folder). One writes orders. The other
// reads events, and asks the allocation's fate, a pure state machine, when to submit it and when it has ended. One more
// goroutine lists all allocations in the LRM. The fleet stores nothing outside the folders, so closing it and killing
// its process come to the same.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// Config is what a fleet needs. Driver, WorkDir, Notify and one of Blobs and Principal must be set.
type Config struct {
	Driver lrm.Driver
	// Local says that agents run on this host.
	Local bool
	// NoMemory serves a site that forbids asking for memory. Agents still account for it.
	NoMemory bool
	// WorkDir holds the allocations' folders. Several sites may share it.
	WorkDir string
	Site    string
	// Epoch is the store's. It tells Sweep which folders are this site's when the seller knows no allocation.
	Epoch string
	// Binary is run as "BINARY agent DIR". It defaults to this program.
	Binary string
	// Setup is the site's set-up lines.
	Setup []string
	// Poll is the time between listings of the LRM, and Idle how long an agent stays without work. They default to five
	// seconds and a minute.
	Poll, Idle time.Duration
	Blobs      *blob.Store
	Log        *slog.Logger
	// Notify gets each allocation's news in order, and those of different allocations concurrently. While it blocks,
	// no more is read of that allocation.
	Notify func(seller.News)
	// Principal is set in a fleet that runs as another account than its node (package guest).
	Principal Principal
}

// Files is where inputs come from and results go. The methods are those of blob.Store.
type Files interface {
	Has(sum blob.Sum) bool
	Export(sum blob.Sum, path string) error
	Adopt(path string, ref blob.Ref) error
}

// A Principal is a node in another process.
type Principal interface {
	Files
	// Written says that an allocation's next n orders are in its folder, and need not be given to a later fleet.
	Written(tag work.Tag, n int)
}

// A Fleet is a site's allocations. It is safe for concurrent use.
type Fleet struct {
	config  Config
	files   Files
	pace    pace
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	watcher *journal.Watcher
	// crowd watches the allocations of one task each, whose number only the cluster's size bounds.
	crowd   *journal.Watcher
	program *program
	// environment is nil on a cluster, where each agent logs in on its own host.
	environment *environment

	// Files are slow or hang for other reasons than commands do, and copies take long, so none may starve the others.
	submits, cancels, disk, copies, probes gate

	exports singleflight.Group
	present presence

	mu          sync.Mutex
	allocations map[work.Tag]*allocation
	polling     bool
}

// New returns a fleet with no allocations.
func New(c Config) (*Fleet, error) {
	if c.Local {
		return newAtPace(c, localPace)
	}
	return newAtPace(c, clusterPace)
}

func newAtPace(c Config, p pace) (*Fleet, error) {
	if c.Driver == nil || c.WorkDir == "" || c.Blobs == nil && c.Principal == nil || c.Notify == nil || c.Poll < 0 || c.Idle < 0 {
		return nil, errors.New("a fleet needs a driver, a work folder, a file store and a listener, and no negative time")
	}
	c.Poll, c.Idle, c.Log = cmp.Or(c.Poll, 5*time.Second), cmp.Or(c.Idle, time.Minute), cmp.Or(c.Log, slog.Default())
	var err error
	if c.WorkDir, err = filepath.Abs(c.WorkDir); err == nil {
		err = os.MkdirAll(c.WorkDir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the work folder; set work_dir to one that this account can write: %w", err)
	}
	f := &Fleet{
		files: c.Blobs, pace: p, allocations: map[work.Tag]*allocation{},
		submits: make(gate, 4), cancels: make(gate, 4), disk: make(gate, 8), copies: make(gate, 8), probes: make(gate, 4),
	}
	if c.Principal != nil {
		f.files = c.Principal
	}
	if f.program, err = openProgram(c); err != nil {
		return nil, fmt.Errorf("cannot find the program for agents: %w", err)
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.config, f.watcher, f.crowd = c, journal.NewWatcher(c.Local), journal.NewCrowdWatcher()
	if c.Local {
		f.config.Poll = min(c.Poll, localPoll)
		f.environment = &environment{fleet: f}
		f.environment.renew()
	}
	return f, nil
}

// Do takes a command, and returns at once. Commands for one allocation take effect in order, except that Stop and
// Forget do not wait for orders that cannot be written.
func (f *Fleet) Do(c negotiation.Command) {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := f.allocations[c.Tag]
	switch {
	case f.ctx.Err() != nil:
	case c.Verb == negotiation.Start || c.Verb == negotiation.Resume:
		if a == nil || a.wanted.Err() != nil {
			f.add(c)
		}
	case a != nil:
		a.take(c)
	case c.Verb == negotiation.Forget:
		f.add(c)
	default:
		f.config.Log.Warn("dropped a command for an unknown allocation", "allocation", c.Tag)
	}
}

// maxOutput is the most that Output returns at once.
const maxOutput = 16 << 20

// Output returns up to limit bytes of what a task that was reported as running has printed. A negative offset counts
// from the end. It returns nothing once the task has finished, because the result then has it all.
func (f *Fleet) Output(tag work.Tag, lease work.LeaseID, task int, part folder.Part, offset int64, limit int) ([]byte, error) {
	if command.CheckTag(tag) != nil || part != folder.Stdout && part != folder.Stderr {
		return nil, fmt.Errorf("there is no output %.20q in allocation %.100q", part, tag)
	}
	defer f.disk.enter()()
	data, err := folder.ReadAt(folder.Of(f.config.WorkDir, tag).Live(lease, task, part), offset, min(limit, maxOutput))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Close stops watching. Agents and their tasks go on. It waits only briefly for a Notify that blocks or a file system
// that hangs.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	done := make(chan struct{})
	go func() {
		f.workers.Wait()
		f.watcher.Close()
		f.program.close()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(2 * time.Second):
	}
}

// background runs work that Close waits for, unless the fleet is closed already.
func (f *Fleet) background(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() == nil {
		f.workers.Go(work)
	}
}
