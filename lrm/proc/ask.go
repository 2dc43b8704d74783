package proc

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
)

// Ask sends a signal to the outermost processes of the tree that have a handler for it or wait for it. So it kills no wrapper and no
// program that is still starting, and does not reach workers that have inherited a handler. It reports whether there
// was any such process, and whether the command itself was one.
func (t *Tree) Ask(sig syscall.Signal) (some, command bool) {
	t.eachListener(sig, func(pid int) {
		if syscall.Kill(pid, sig) == nil {
			some, command = true, command || pid == t.pid
		}
	})
	return some, command
}

// Listens reports whether Ask would find a process.
func (t *Tree) Listens(sig syscall.Signal) (some bool) {
	t.eachListener(sig, func(int) { some = true })
	return some
}

func (t *Tree) eachListener(sig syscall.Signal, visit func(pid int)) {
	r := t.reaper
	processes := readTable()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, child := range processes[os.Getpid()] {
		if owner, _ := r.owner(child.pid); owner != t {
			continue
		}
		for _, pid := range processes.listeners(child, sig) {
			visit(pid)
		}
	}
}

// listeners finds those processes at or below p, and uses them up as walk does.
func (t table) listeners(p process, sig syscall.Signal) (pids []int) {
	status := read(p.pid, "status")
	caught, blocked := signalsIn(status, "SigCgt"), signalsIn(status, "SigBlk")
	// Go programs, and bash with an EXIT trap, catch signals that they have no use for, such as this one. They are asked
	// only if nothing below them listens.
	catchesAll := caught.has(syscall.SIGVTALRM)
	// A program such as srun blocks a signal to have a thread wait for it. One that blocks all is only about to fork.
	listens := !p.zombie && (caught.has(sig) || blocked.has(sig) && !blocked.has(syscall.SIGVTALRM))
	children := t[p.pid]
	delete(t, p.pid)
	if !listens || catchesAll {
		for _, child := range children {
			pids = append(pids, t.listeners(child, sig)...)
		}
	}
	if listens && len(pids) == 0 {
		return []int{p.pid}
	}
	return pids
}

type signals uint64

func (s signals) has(sig syscall.Signal) bool { return s>>(sig-1)&1 != 0 }

func signalsIn(status []byte, field string) (set signals) {
	_, rest, _ := bytes.Cut(status, []byte("\n"+field+":\t"))
	_, _ = fmt.Sscanf(string(rest), "%x", &set)
	return set
}
