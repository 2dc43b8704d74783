//go:build linux

package agent

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// withDaemon is a task of two processes, of which one has left its group and parent.
const withDaemon = `(setsid sh -c 'echo $$ >> $T/pids; exec sleep 1000' &); echo $$ >> $T/pids; exec sleep 1000`

func pausing(id work.LeaseID, on bool) work.Order {
	return work.Order{Pause: &work.Pause{Lease: id, On: on}}
}

func (n *node) awaitFrozen(pids []int, want int) {
	n.Helper()
	n.await(fmt.Sprint(want, " frozen processes"), func() bool {
		frozen := 0
		for _, pid := range pids {
			if stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); bytes.Contains(stat, []byte(") T ")) {
				frozen++
			}
		}
		return frozen == want
	})
}

func TestPauseFreezesALeaseAndItsTimeLimit(t *testing.T) {
	n := begin(t, cores(1))
	lease := n.order(sh(withDaemon))
	lease.Limit = 2 * time.Second
	n.tell(work.Order{Lease: lease})
	pids := n.pids(2)
	n.tell(pausing(lease.ID, true), pausing(lease.ID, true), pausing(99, true))
	n.awaitFrozen(pids, 2)
	time.Sleep(lease.Limit)
	n.awaitFrozen(pids, 2)
	n.tell(pausing(lease.ID, false), pausing(lease.ID, false))
	n.awaitFrozen(pids, 0)
	equal(t, alive(pids), pids)
	n.wantEnd(n.result(lease.ID, 0), work.TimedOut, 143, "time limit")
}

func TestAPausedLeaseStartsNothingAndHoldsUpNoOther(t *testing.T) {
	n := begin(t, cores(1))
	lease := n.order(times(2, sh("echo >> $T/ran")))
	n.tell(work.Order{Lease: lease}, pausing(lease.ID, true))
	n.output(n.lease(sh("true")), 0)
	equal(t, n.read("ran"), "")
	n.tell(pausing(lease.ID, false))
	n.output(lease.ID, 1)
	equal(t, n.read("ran"), "\n\n")
}

func TestAFrozenTaskCanBeEnded(t *testing.T) {
	for outcome, end := range map[work.Outcome]func(*node){
		work.Cancelled: func(n *node) { n.tell(work.Order{Cancel: &work.Cancel{Lease: 1, Tasks: span.Of(0)}}) },
		work.Lost:      func(n *node) { n.must(n.dir.Stop()) },
	} {
		t.Run(fmt.Sprint(outcome), func(t *testing.T) {
			n := begin(t, cores(1))
			id := n.lease(sh(withDaemon))
			pids := n.pids(2)
			n.tell(pausing(id, true))
			n.awaitFrozen(pids, 2)
			end(n)
			// 137 would mean that it had to wait for SIGKILL.
			n.wantEnd(n.result(id, 0), outcome, 143, "")
			equal(t, alive(pids), nil)
		})
	}
}

func TestATaskPausedWhileItsSlotIsFilledWaits(t *testing.T) {
	for _, release := range []func(*task){func(t *task) { t.pause(false) }, func(t *task) { t.stop(work.Cancelled, "") }} {
		synctest.Test(t, func(t *testing.T) {
			held, passed := &task{}, make(chan struct{}, 1)
			held.pause(true)
			go func() {
				held.awaitResume()
				passed <- struct{}{}
			}()
			synctest.Wait()
			equal(t, len(passed), 0)
			release(held)
			<-passed
		})
	}
}

func TestACountdownKeepsWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c countdown
		start, expired := time.Now(), make(chan time.Time)
		c.start(time.Minute, func() { expired <- time.Now() })
		for range 2 {
			time.Sleep(20 * time.Second)
			c.hold()
			time.Sleep(time.Hour)
			c.resume()
		}
		equal(t, (<-expired).Sub(start), 2*time.Hour+time.Minute)
	})
}
