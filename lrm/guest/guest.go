// Package guest runs allocations as other accounts than the node's.
//
//	f, err := guest.New(config) // used as a fleet.Fleet is
//	f.Check(ctx, account)       // before an account is accepted
//
// An allocation whose shape has RunAs goes to that account's deputy: this program, run as the account with the arguments
// "agent deputy", which has a fleet of its own in a folder of the account's. So the batch system sees the account, and
// the node never touches a path that the account controls. Commands, news and the content of files pass through the
// deputy's standard input and output.
//
// The account can kill its deputy or take its place. So the node believes nothing that a deputy says beyond what an
// agent could, and keeps what it needs to start another: each allocation's cursor, and the orders not yet written.
package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/detect"
	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/local"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// System names a batch system, so that any process can make its driver.
type System struct {
	// Name is "local", or one that package detect knows.
	Name    string
	Options lrm.Options
	// Size is what a local site offers.
	Size job.Resources
}

// Driver returns the system's driver for this process's account.
func (s System) Driver(workDir string) (lrm.Driver, error) {
	if s.Name == queue.Local {
		return local.New(s.Size, workDir), nil
	}
	return detect.New(s.Name, s.Options)
}

// Config is that of the node's own fleet, and what mapped accounts need besides. System and Home must be set.
type Config struct {
	fleet.Config
	System System
	// Home is the node's.
	Home string
	// Dir puts an account's allocations in Dir/ACCOUNT/SITE. By default they are in .souk-guest/SITE in its home.
	Dir string
	// MaxFile is the most bytes in a task's output, or in the files that it made. It defaults to 100 GiB.
	MaxFile int64
	// Room, if set, fails while the node's disk should take no more.
	Room func() error
}

// A Fleet is a site's allocations, of all accounts. It is safe for concurrent use.
type Fleet struct {
	// Fleet has those of the node's own account.
	*fleet.Fleet
	config  Config
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// mu also guards what changes in accounts and allocations.
	mu          sync.Mutex
	accounts    map[string]*account
	allocations map[work.Tag]*allocation
	// resumed is set once the seller has named all its allocations, so that any other folder is stale.
	resumed bool
}

// New returns a fleet with no allocations.
func New(c Config) (_ *Fleet, err error) {
	if c.System.Name == "" || !filepath.IsAbs(c.Home) || c.Dir != "" && !filepath.IsAbs(c.Dir) {
		return nil, errors.New("mapped accounts need a batch system, and the node's home and their own folder by absolute path")
	}
	c.Log, c.Idle, c.MaxFile = cmp.Or(c.Log, slog.Default()), cmp.Or(c.Idle, time.Minute), cmp.Or(c.MaxFile, 100<<30)
	own, err := fleet.New(c.Config)
	if err != nil {
		return nil, err
	}
	if c.Binary, err = fleet.Locate(c.Binary); err != nil {
		own.Close()
		return nil, fmt.Errorf("cannot find the program for deputies: %w", err)
	}
	f := &Fleet{Fleet: own, config: c, accounts: map[string]*account{}, allocations: map[work.Tag]*allocation{}}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f, nil
}

// Check refuses an account that allocations must not or cannot run as. It is repeated whenever a deputy starts.
func (f *Fleet) Check(ctx context.Context, account string) error {
	d, err := f.config.appoint(ctx, account, true)
	if err == nil {
		d.dismiss()
	}
	return err
}

// Do is as for a fleet.
func (f *Fleet) Do(c negotiation.Command) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch a := f.allocations[c.Tag]; {
	case a != nil:
		a.take(c)
	case c.Shape.RunAs != "" && (c.Verb == negotiation.Start || c.Verb == negotiation.Resume):
		f.account(c.Shape.RunAs).add(c)
	default:
		f.Fleet.Do(c)
	}
}

// Sweep is as for a fleet, and also covers the accounts that may have folders left.
func (f *Fleet) Sweep(known []work.Tag) {
	f.Fleet.Sweep(known)
	marks, _ := os.ReadDir(f.marks())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resumed = true
	for _, mark := range marks {
		f.account(mark.Name())
	}
	for _, a := range f.accounts {
		a.sweep()
		ring(a.needed)
	}
}

// marks is a folder with an empty file for each account that may have allocations' folders.
func (f *Fleet) marks() string { return filepath.Join(f.config.Home, "guests") }

// Output is as for a fleet. It also returns nothing while an account's deputy is away.
func (f *Fleet) Output(tag work.Tag, lease work.LeaseID, task int, part folder.Part, offset int64, limit int) ([]byte, error) {
	var d *deputy
	f.mu.Lock()
	a := f.allocations[tag]
	if a != nil {
		d = a.account.deputy
	}
	f.mu.Unlock()
	switch {
	case a == nil:
		return f.Fleet.Output(tag, lease, task, part, offset, limit)
	case d == nil:
		return nil, nil
	}
	return d.peek(peek{tag, lease, task, part, offset, max(min(limit, 8<<20), 0)})
}

// Close is as for a fleet. Deputies leave, and agents and their tasks go on.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.Fleet.Close()
	done := make(chan struct{})
	go func() {
		f.workers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(farewell):
	}
}

// ring wakes whoever waits on a channel that has room for one.
func ring(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
