package agent

import (
	"runtime"
	"sync"

	"github.com/souk/souk/lrm/proc"
)

// These bound the threads, which count against ulimit -u along with the tasks' processes.
const (
	maxProcs      = 4
	filingTurns   = 8
	printingTurns = 4
	// errands covers the pulse, the orders, the outbox, the janitor, signals and the poller.
	errands = 6
)

// turns lets as many callers in at once as it has capacity.
type turns chan struct{}

func (t turns) take(do func()) {
	t <- struct{}{}
	defer func() { <-t }()
	do()
}

// reserveThreads makes now the threads that so many slots can need. Go keeps idle threads, and crashes when it cannot
// have a new one, as it could not once tasks had used up the account's processes.
func reserveThreads(slots int) {
	n := runtime.GOMAXPROCS(0) + errands + proc.Threads(slots) + min(slots, filingTurns) + min(2*slots, printingTurns)
	var locked sync.WaitGroup
	locked.Add(n)
	for range n {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}
