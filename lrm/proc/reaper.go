// Package proc runs commands so that none of their descendants can get away, without root or control groups.
//
// A process that has called Adopt becomes the parent of every orphan below it, so a daemon stays in sight. That does
// not tell which command it came from, and the daemon of a running command must be left alone. So a Reaper starts each
// command with a mark of its own: the value of the limit on file locks, which Linux does not enforce, and which is
// inherited through fork, setsid and any change of environment.
package proc

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// directWaits is how many trees may each hold a thread while they wait. The others share one, and wake later.
const directWaits = 8

// Threads is the most threads that a Reaper keeps busy when it runs so many commands at once.
func Threads(commands int) int { return min(commands, directWaits+1) + 3 }

// A Reaper starts commands and collects all children of this process. Nothing else may wait for a child meanwhile.
type Reaper struct {
	own     mark // zero if marks cannot be set here
	loadavg *os.File
	direct  chan struct{}

	forking sync.Mutex // held while this process carries a tree's mark
	count   uint32

	mu       sync.Mutex
	trees    map[mark]*Tree
	leaders  map[int]*Tree              // commands that have not been reaped
	early    map[int]syscall.WaitStatus // reaped while a command's id was not yet known; nil at other times
	waiting  int                        // trees that rely on watch
	watching bool
	doomed   map[*Tree]time.Time // when each is due for SIGKILL; zero until it has had SIGTERM
	killing  bool
	helpers  []int // without marks, the children from before the first Start
}

// A Tree is a command and its descendants.
type Tree struct {
	reaper  *Reaper
	mark    mark
	pid     int
	started time.Time
	status  chan syscall.WaitStatus
	// frozen is guarded by the reaper's lock.
	frozen bool
}

// NewReaper makes this process adopt orphans. What it starts by other means before the first Start is in no tree.
func NewReaper(f Family) (*Reaper, error) {
	if err := Adopt(); err != nil {
		return nil, err
	}
	r := &Reaper{
		direct: make(chan struct{}, directWaits),
		trees:  map[mark]*Tree{}, leaders: map[int]*Tree{}, doomed: map[*Tree]time.Time{},
	}
	if err := setMark(mark(f) << 32); err == nil {
		r.own = mark(f) << 32
	} else {
		slog.Warn("a daemon may outlive its task, because the hard limit on file locks is not unlimited", "error", err)
	}
	r.loadavg, _ = os.Open("/proc/loadavg")
	// Whoever started this process may have left it a lock or a pipe, which commands must not hold.
	for _, fd := range numbersIn("/proc/self/fd") {
		if fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return r, nil
}

// Start runs a program in a process group of its own. The caller must Wait and then Clear.
func (r *Reaper) Start(path string, args []string, attr syscall.ProcAttr) (*Tree, error) {
	r.forking.Lock()
	defer r.forking.Unlock()
	r.count = max(r.count+1, 1)
	t := &Tree{reaper: r, mark: r.own | mark(r.count), started: time.Now(), status: make(chan syscall.WaitStatus, 1)}
	if r.own != 0 {
		if err := setMark(t.mark); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	if r.own == 0 && r.count == 1 {
		r.helpers = slices.DeleteFunc(all(), func(pid int) bool { return !isChild(pid) })
	}
	r.trees[t.mark], r.early = t, map[int]syscall.WaitStatus{}
	r.mu.Unlock()

	attr.Sys = leaderAttr()
	pid, err := syscall.ForkExec(path, args, &attr)

	r.mu.Lock()
	defer r.mu.Unlock()
	status, ended := r.early[pid]
	r.early, t.pid = nil, pid
	switch {
	case err != nil:
		delete(r.trees, t.mark)
		return nil, err
	case ended:
		t.status <- status
	default:
		r.leaders[pid] = t
	}
	return t, nil
}

// Reap collects the children that have ended. Call it now and then, for the orphans of commands that run long.
func (r *Reaper) Reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.reap(-1) {
	}
}

func (r *Reaper) reap(which int) bool {
	var status syscall.WaitStatus
	pid, _ := syscall.Wait4(which, &status, syscall.WNOHANG, nil)
	if t := r.leaders[pid]; t != nil {
		delete(r.leaders, pid)
		t.status <- status
	} else if pid > 0 && r.early != nil {
		r.early[pid] = status
	}
	return pid > 0
}

// Wait waits for the command itself to end.
func (t *Tree) Wait() syscall.WaitStatus {
	r := t.reaper
	select {
	case r.direct <- struct{}{}:
		for len(t.status) == 0 {
			awaitExit(t.pid)
			r.mu.Lock()
			if r.leaders[t.pid] == t {
				r.reap(t.pid)
			}
			r.mu.Unlock()
		}
		<-r.direct
	default:
		r.addWaiting(1)
		defer r.addWaiting(-1)
	}
	return <-t.status
}

func (r *Reaper) addWaiting(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting += n; r.waiting > 0 && !r.watching {
		r.watching = true
		go r.watch()
	}
}

func (r *Reaper) watch() {
	for more := true; more; {
		awaitExit(anyChild)
		r.Reap()
		r.mu.Lock()
		more = r.waiting > 0 && len(r.leaders) > 0
		r.watching = more
		r.mu.Unlock()
	}
}
