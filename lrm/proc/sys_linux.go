package proc

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// Self is the program of this process, even if its file has been replaced.
const Self = "/proc/self/exe"

const anyChild = 0

// Adopt makes this process the parent of every orphan below it.
func Adopt() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot watch over the processes of tasks, which needs Linux 3.4 or later: %w", err)
	}
	return nil
}

func setMark(m mark) error {
	return unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(m), Max: unix.RLIM_INFINITY}, nil)
}

func leaderAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// awaitExit blocks until a child has ended, or for less, and leaves it to be reaped.
func awaitExit(pid int) {
	kind := unix.P_PID
	if pid == anyChild {
		kind = unix.P_ALL
	}
	_ = unix.Waitid(kind, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
}

func isChild(pid int) bool {
	return unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WNOHANG, nil) == nil
}

func askMark(pid int) (mark, bool) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	return mark(limit.Cur), err == nil
}
