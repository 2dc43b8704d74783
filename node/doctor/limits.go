package doctor

import (
	"cmp"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

// A need is what a node wants of one limit, in the unit of ulimit.
type need struct {
	resource   int
	flag, what string
	unit       uint64
	// Below least a node cannot be relied on, and below ample it may run short.
	least, ample uint64
	risk         string
}

const unlimited = math.MaxInt64

var needs = []need{
	{unix.RLIMIT_NPROC, "-u", "processes", 1, 64, 256, "threads count too, and so do the account's other programs"},
	{unix.RLIMIT_NOFILE, "-n", "open files", 1, 128, 1024, "each peer, allocation and command takes some"},
	{unix.RLIMIT_CPU, "-t", "seconds of processor time", 1, 0, unlimited, "the node is killed when it has used them"},
	{unix.RLIMIT_AS, "-v", "KiB of address space", 1 << 10, 2 << 20, 4 << 20, "the node reserves far more than it uses"},
}

// limitFacts is soft limits by ulimit's flag, and whose they are.
type limitFacts struct {
	whose  string
	values map[string]uint64
}

// lookAtLimits prefers the node's own limits to those that a node started from here would get.
func lookAtLimits(n nodeFacts) limitFacts {
	pid, l := n.PID, limitFacts{"the node", map[string]uint64{}}
	if _, err := readLimit(pid, unix.RLIMIT_NOFILE); err != nil || n.err != nil || n.elsewhere {
		pid, l.whose = 0, "this shell"
	}
	for _, need := range needs {
		if limit, err := readLimit(pid, need.resource); err == nil && limit.Cur < unlimited {
			l.values[need.flag] = limit.Cur / need.unit
		}
	}
	return l
}

func judgeLimits(l limitFacts) []Check {
	const t topic = "limits"
	var checks []Check
	for _, need := range needs {
		has, limited := l.values[need.flag]
		if !limited || has >= need.ample {
			continue
		}
		c := t.warn("%s may have only %d %s; %s", l.whose, has, need.what, need.risk).
			fix("run 'ulimit %s %s' before 'souk up', or ask the administrators to raise it", need.flag, amount(need.ample))
		if has < need.least {
			c.Verdict = Fail
		}
		checks = append(checks, c)
	}
	if checks == nil {
		return []Check{t.ok("%s may have %s processes and %s open files", l.whose, amount(l.values["-u"]), amount(l.values["-n"]))}
	}
	return checks
}

// amount shows a limit. One that is missing is none.
func amount(n uint64) string {
	if cmp.Or(n, unlimited) == unlimited {
		return "unlimited"
	}
	return strconv.FormatUint(n, 10)
}
