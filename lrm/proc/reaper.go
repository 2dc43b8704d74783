// Package proc runs commands so that none of their descendants can get away, without root or control groups.
//
// A process that has called Adopt becomes the parent of every orphan below it, so a daemon stays in sight. That does
// not tell which command it came from, and the daemon of a running command must be left alone. So a Reaper starts each
// command with a mark of its own: the value of the limit on file locks, which Linux does not enforce, and which is
// inherited through fork, setsid and any change of environment.
package proc

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Grace is the time between SIGTERM and SIGKILL.
const Grace = 2 * time.Second

const (
	// drain lets what a command left behind finish by itself, as the tee of a redirection does.
	drain = 200 * time.Millisecond
	// hopeless is when to give up on a process that SIGKILL does not end, such as one that belongs to root.
	hopeless = time.Minute
	// directWaits is how many trees may each hold a thread while they wait. The others share one, and wake later.
	directWaits = 8
	// A command younger than this has not seen process ids go full circle, so its descendants' ids follow its own.
	young   = 100 * time.Millisecond
	fewPids = 512
)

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
}

// A Tree is a command and its descendants.
type Tree struct {
	reaper  *Reaper
	mark    mark
	pid     int
	started time.Time
	status  chan syscall.WaitStatus
}

// NewReaper makes this process adopt orphans. What it starts by other means before the first Start is in no tree.
func NewReaper(f Family) (*Reaper, error) {
	if err := Adopt(); err != nil {
		return nil, err
	}
	r := &Reaper{direct: make(chan struct{}, directWaits), trees: map[mark]*Tree{}, leaders: map[int]*Tree{}}
	if setMark(mark(f)<<32) == nil {
		r.own = mark(f) << 32
	}
	r.loadavg, _ = os.Open("/proc/loadavg")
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

// Clear ends what the command left behind, and returns when that is gone. It reports whether there may have been
// anything, in which case what the command had open must not be given to another.
func (t *Tree) Clear() (orphans bool) {
	r := t.reaper
	for start, warned := time.Now(), false; ; time.Sleep(pause(start)) {
		own, unknown := t.orphans()
		orphans = orphans || own || unknown
		waited := time.Since(start)
		if !own || waited > hopeless {
			break
		}
		if waited > drain+Grace {
			r.Signal(syscall.SIGKILL, t)
		} else if waited > drain && !warned {
			r.Signal(syscall.SIGTERM, t)
			warned = true
		}
		r.Reap()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.trees, t.mark)
	return orphans
}

// orphans looks among this process's children for those of t, and for those of no known tree. If t has any
// descendant then one is such a child, and it cannot vanish while the lock keeps it from being reaped.
func (t *Tree) orphans() (own, unknown bool) {
	r := t.reaper
	r.mu.Lock()
	defer r.mu.Unlock()
	check := func(pid int) {
		if r.leaders[pid] == nil && isChild(pid) {
			owner, known := r.owner(pid)
			own, unknown = own || owner == t, unknown || !known
		}
	}
	if last := r.lastPid(); last >= t.pid && last-t.pid < fewPids && time.Since(t.started) < young {
		for pid := t.pid + 1; pid <= last; pid++ {
			check(pid)
		}
		return own, unknown
	}
	for _, pid := range all() {
		check(pid)
	}
	return own, unknown
}

// lastPid returns the id that the kernel gave out last, or zero.
func (r *Reaper) lastPid() int {
	var buf [96]byte
	n, _ := syscall.Pread(int(r.loadavg.Fd()), buf[:], 0)
	line := bytes.TrimSpace(buf[:max(n, 0)])
	pid, _ := strconv.Atoi(string(line[bytes.LastIndexByte(line, ' ')+1:]))
	return pid
}

// owner returns the tree of a child. One that has shed both its mark and its group goes to the last tree standing.
func (r *Reaper) owner(pid int) (t *Tree, known bool) {
	if t := r.leaders[pid]; t != nil {
		return t, true
	}
	if m := markOf(pid); r.own != 0 && (m == r.own || r.trees[m] != nil) {
		return r.trees[m], true
	}
	group := look(pid).group
	for _, t := range r.trees {
		if t.pid == group || len(r.trees) == 1 {
			return t, true
		}
	}
	return nil, false
}

// Signal sends a signal, once, to every process of the trees.
func (r *Reaper) Signal(sig syscall.Signal, trees ...*Tree) {
	if len(trees) == 0 {
		return
	}
	processes := readTable()
	r.mu.Lock()
	defer r.mu.Unlock()
	// A group's id is safe to use until its leader is reaped, and reaches children that are newer than the table.
	byGroup := make(map[*Tree]bool, len(trees))
	for _, t := range trees {
		byGroup[t] = r.leaders[t.pid] == t && syscall.Kill(-t.pid, sig) == nil
	}
	for _, child := range processes[os.Getpid()] {
		t, _ := r.owner(child.pid)
		if grouped, chosen := byGroup[t]; chosen {
			processes.walk(child, func(p process) {
				if !grouped || p.group != t.pid {
					_ = syscall.Kill(p.pid, sig)
				}
			})
		}
	}
}

// Notify sends a signal to the command alone.
func (t *Tree) Notify(sig syscall.Signal) {
	t.reaper.mu.Lock()
	defer t.reaper.mu.Unlock()
	if t.reaper.leaders[t.pid] == t {
		_ = syscall.Kill(t.pid, sig)
	}
}
