package proc

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// all lists the processes of the host.
func all() []int { return numbersIn("/proc") }

func numbersIn(folder string) []int {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	numbers := make([]int, 0, len(names))
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// read returns one of the kernel's files about a process, or nothing if the process has gone.
func read(pid int, name string) []byte {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return data
}

// Environ returns the environment that a live process of this account was started with.
func Environ(pid int) []string { return strings.Split(string(read(pid, "environ")), "\x00") }

// Mine lists the processes of this account.
func Mine() []int {
	var pids []int
	for _, pid := range all() {
		var st syscall.Stat_t
		if syscall.Stat("/proc/"+strconv.Itoa(pid), &st) == nil && int(st.Uid) == os.Geteuid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

type process struct {
	pid, parent, group int
	zombie             bool
}

func look(pid int) process {
	p := process{pid: pid}
	stat := read(pid, "stat")
	var state rune
	// The name comes first, and may hold anything.
	_, _ = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d %d", &state, &p.parent, &p.group)
	p.zombie = state == 'Z'
	return p
}

// A table holds the children of every process.
type table map[int][]process

func readTable() table {
	t := table{}
	for _, pid := range all() {
		p := look(pid)
		t[p.parent] = append(t[p.parent], p)
	}
	return t
}

// walk visits p and its descendants, parents first. It uses them up, so a table that was read while ids were being
// reused cannot make it loop.
func (t table) walk(p process, visit func(process)) {
	visit(p)
	children := t[p.pid]
	delete(t, p.pid)
	for _, child := range children {
		t.walk(child, visit)
	}
}

// A mark is a Family in the upper half, and in the lower the number of a Tree, or zero for the reaper's own helpers.
type mark uint64

// A Family is all the processes that one Reaper has started, and their descendants.
type Family uint32

// FamilyOf returns the family that goes by a name.
func FamilyOf(name string) Family { return Family(crc32.ChecksumIEEE([]byte(name))>>2 | 1<<30) }

func markOf(pid int) mark {
	if m, ok := askMark(pid); ok {
		return m
	}
	// The kernel does not answer that for a process that has changed its user, but shows it here.
	_, rest, _ := bytes.Cut(read(pid, "limits"), []byte("Max file locks"))
	var m mark
	_, _ = fmt.Sscan(string(rest), &m)
	return m
}

// Kill ends whatever is left of a family whose reaper has died, and reports whether nothing was left.
func (f Family) Kill() bool {
	none := true
	for _, pid := range all() {
		if pid != os.Getpid() && Family(markOf(pid)>>32) == f && !look(pid).zombie && syscall.Kill(pid, syscall.SIGKILL) == nil {
			none = false
		}
	}
	return none
}

// KillDescendants ends and reaps everything below this process, which must have called Adopt.
func KillDescendants() {
	for start := time.Now(); time.Since(start) < hopeless; time.Sleep(pause(start)) {
		for {
			pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
			if err == syscall.ECHILD {
				return
			} else if pid <= 0 {
				break
			}
		}
		t := readTable()
		for _, child := range t[os.Getpid()] {
			t.walk(child, func(p process) { _ = syscall.Kill(p.pid, syscall.SIGKILL) })
		}
	}
}

// pause is how long to wait before looking again for something that has been awaited since start.
func pause(start time.Time) time.Duration {
	return min(time.Millisecond+time.Since(start)/4, 100*time.Millisecond)
}
