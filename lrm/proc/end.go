package proc

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// Grace is the time between SIGTERM and SIGKILL.
const Grace = 2 * time.Second

const (
	// drain lets what a command left behind finish by itself, as the tee of a redirection does.
	drain = 200 * time.Millisecond
	// hopeless is when to give up on a process that SIGKILL does not end, such as one that belongs to root.
	hopeless  = time.Minute
	killEvery = 10 * time.Millisecond
	// A command younger than this has not seen process ids go full circle, so its descendants' ids follow its own.
	young   = 100 * time.Millisecond
	fewPids = 512
)

// Clear ends what the command left behind, and returns when that is gone. It reports whether there may have been
// anything, in which case what the command had open must not be given to another.
func (t *Tree) Clear() (orphans bool) {
	r := t.reaper
	for start := time.Now(); ; r.Reap() {
		own, unknown := t.orphans()
		orphans = orphans || own || unknown
		waited := time.Since(start)
		if !own || waited > hopeless {
			break
		}
		if waited > drain {
			t.End()
		}
		time.Sleep(pause(start))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.trees, t.mark)
	delete(r.doomed, t)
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
	if slices.Contains(r.helpers, pid) {
		return nil, true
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

// End asks every process of the tree to stop, and after Grace kills those that have not. It does not wait.
func (t *Tree) End() {
	r := t.reaper
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, doomed := r.doomed[t]; doomed || r.trees[t.mark] != t {
		return
	}
	r.doomed[t] = time.Time{}
	if !r.killing {
		r.killing = true
		go r.kill()
	}
}

// kill signals the doomed trees until all have been cleared. They share each reading of the host's processes.
func (r *Reaper) kill() {
	for ; ; time.Sleep(killEvery) {
		due := map[*Tree]syscall.Signal{}
		r.mu.Lock()
		now := time.Now()
		for t, at := range r.doomed {
			if at.IsZero() {
				due[t], r.doomed[t] = syscall.SIGTERM, now.Add(Grace)
			} else if now.After(at) {
				due[t], r.doomed[t] = syscall.SIGKILL, now.Add(pause(t.started))
			}
		}
		done := len(r.doomed) == 0
		r.killing = !done
		r.mu.Unlock()
		if done {
			return
		}
		if len(due) > 0 {
			r.signal(due)
		}
	}
}

// signal sends each tree's signal, once, to every process of it, and returns those that it saw.
func (r *Reaper) signal(due map[*Tree]syscall.Signal) (seen []int) {
	processes := readTable()
	r.mu.Lock()
	defer r.mu.Unlock()
	// A group's id is safe to use until its leader is reaped, and reaches children that are newer than the table.
	byGroup := make(map[*Tree]bool, len(due))
	for t, sig := range due {
		if _, doomed := r.doomed[t]; !doomed || sig != syscall.SIGSTOP {
			t.frozen = sig == syscall.SIGSTOP || t.frozen && sig != syscall.SIGCONT
			byGroup[t] = r.leaders[t.pid] == t && t.send(-t.pid, sig) == nil
		}
	}
	for _, child := range processes[os.Getpid()] {
		t, _ := r.owner(child.pid)
		if grouped, chosen := byGroup[t]; chosen {
			processes.walk(child, func(p process) {
				if seen = append(seen, p.pid); !grouped || p.group != t.pid {
					_ = t.send(p.pid, due[t])
				}
			})
		}
	}
	return seen
}

func (t *Tree) send(pid int, sig syscall.Signal) error {
	err := syscall.Kill(pid, sig)
	if t.frozen && sig == syscall.SIGTERM {
		// Otherwise it would not act on that.
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	return err
}

// Notify sends a signal to the command alone.
func (t *Tree) Notify(sig syscall.Signal) {
	t.reaper.mu.Lock()
	defer t.reaper.mu.Unlock()
	if t.reaper.leaders[t.pid] == t {
		_ = syscall.Kill(t.pid, sig)
	}
}
