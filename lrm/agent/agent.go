// Package agent is the process inside every allocation, on every batch system, that runs the tasks.
//
// Main claims the allocation's folder (package folder), works out the login environment, says Hello and then follows
// the orders of package work until it has a reason to leave. One goroutine, the loop, owns the backlog, which decides
// what starts next. Each task has a goroutine of its own, which fills a slot, runs the command under a proc.Reaper and
// gathers what it gave. Events go through the outbox, which writes them in batches.
//
// Nothing is synced and no launch is recorded: every leased task counts as possibly started until it is returned.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/negotiation/work"
)

// For a Setup that leaves them out.
const (
	defaultIdle  = time.Minute
	defaultPulse = time.Second
)

// agent is what the loop and the tasks share. It does not change once Hello has been said.
type agent struct {
	dir   folder.Dir
	setup folder.Setup
	born  time.Time
	site  *site

	// life ends, with a *halt as its cause, when the agent must end its tasks and leave.
	life   context.Context
	cancel context.CancelCauseFunc

	reaper *proc.Reaper
	outbox *outbox
	// Every call that blocks takes a thread, so tasks take turns at the disk. Output has turns of its own, so that a
	// task that prints never waits for another's large files.
	filing, printing turns
}

// halt is why the agent ends its tasks, in words that complete "the task was stopped because".
type halt struct {
	why string
	at  time.Time
	// fault marks a reason that the node should hold against the site.
	fault bool
}

func (h *halt) Error() string { return h.why }

func (a *agent) halt(why string) { a.cancel(&halt{why: why, at: time.Now()}) }
func (a *agent) fail(err error)  { a.cancel(&halt{why: err.Error(), at: time.Now(), fault: true}) }

func (a *agent) halted() *halt {
	h, _ := errors.AsType[*halt](context.Cause(a.life))
	return h
}

// Main is the whole life of the agent of the allocation whose folder is dir. It takes the process over: its signals,
// its children and its number of threads. The program is also started a second time with the same arguments, and must
// then call Main again.
func Main(dir string) error {
	if proc.Keep() {
		return nil
	}
	born := time.Now()
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	a := &agent{dir: folder.Dir(dir), born: born, filing: make(turns, filingTurns), printing: make(turns, printingTurns)}
	if a.setup, err = a.dir.Setup(); err != nil {
		return fmt.Errorf("%s is not an allocation's folder that this host can read; work_dir must be shared with compute nodes: %w", dir, err)
	}
	a.setup.Idle, a.setup.Pulse = cmp.Or(a.setup.Idle, defaultIdle), cmp.Or(a.setup.Pulse, defaultPulse)
	a.life, a.cancel = context.WithCancelCause(context.Background())
	defer a.cancel(nil)
	warnings := a.catchSignals()
	if first, err := a.dir.Claim(); err != nil {
		return fmt.Errorf("cannot claim the allocation's folder: %w", err)
	} else if !first {
		slog.Info("the allocation has run already or was withdrawn, so nothing is started", "folder", dir)
		return nil
	}
	events, err := journal.NewWriter(a.dir.Events())
	if err != nil {
		return fmt.Errorf("cannot write to the node: %w", err)
	}
	a.outbox = newOutbox(events, a.dir.Gone)

	if err := a.settleIn(); err != nil {
		a.fail(err)
	}
	if a.halted() == nil {
		a.serve(warnings)
	}
	return a.leave()
}

// settleIn does all that must come before Hello.
func (a *agent) settleIn() (err error) {
	// Also with fewer cores: a thread keeps its share of this while it waits for a task to start.
	runtime.GOMAXPROCS(maxProcs)
	a.checkIn()
	go func() {
		for range time.Tick(a.setup.Pulse) {
			a.checkIn()
		}
	}()
	family := proc.FamilyOf(string(a.dir))
	if a.reaper, err = proc.NewReaper(family); err != nil {
		return err
	}
	if err := family.StartKeeper(); err != nil {
		return err
	}
	a.site, err = newSite(a.life, a.setup, os.Environ())
	return err
}

// checkIn shows that the agent lives, and looks whether it is still wanted.
func (a *agent) checkIn() {
	if a.dir.Gone() {
		a.halt("the allocation's folder was deleted")
		return
	}
	if a.dir.Stopped() {
		a.halt("the node stopped its allocation")
	}
	a.beat()
}

func (a *agent) beat() {
	if err := a.dir.Beat(time.Since(a.born)); err != nil {
		slog.Warn("cannot write the pulse", "error", err)
	}
}

func (a *agent) serve(warnings <-chan os.Signal) {
	// The node takes the allocation's age from the pulse, and logging in may have taken long.
	a.beat()
	a.outbox.send(work.Event{Hello: &work.Hello{Host: a.site.host}}, true)
	reserveThreads(a.setup.Shape.Size.CPUs)
	newLoop(a).run(a.readOrders(), warnings)
}

// leave says Bye once no process of a task is left.
func (a *agent) leave() error {
	var bye work.Bye
	var fault error
	if h := a.halted(); h != nil && h.fault {
		bye.Fault, fault = clip(h.why), h
	} else if h != nil {
		slog.Info("leaving, because " + h.why)
	}
	if a.reaper != nil {
		proc.KillDescendants()
	}
	a.outbox.send(work.Event{Bye: &bye}, true)
	return errors.Join(fault, a.outbox.close())
}
