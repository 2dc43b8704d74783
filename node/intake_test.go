package node

import (
	"testing"
	"testing/synctest"
	"time"
)

// admitted counts the messages that a site gets in before it is held back.
func admitted(in *intake, site string, size int) int {
	const offered = 8 * maxWaiting
	waiting := make(chan func(time.Duration), offered)
	go func() {
		for range offered {
			waiting <- in.admit(site, size)
		}
	}()
	synctest.Wait()
	count := len(waiting)
	for range offered {
		(<-waiting)(0)
	}
	return count
}

func TestASiteIsHeldToItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in intake
		for range 100 {
			in.admit("slow", 0)(time.Second)
		}
		in.admit("small", 0)(time.Second)
		defer in.admit("stuck", 2*maxWaitingBytes)(0)
		for _, c := range []struct {
			site       string
			size, want int
		}{{"small", 100, maxWaiting}, {"large", maxWaitingBytes / 4, 4}, {"huge", 8 * maxWaitingBytes, 1}, {"slow", 100, 1}, {"slow", 100, maxWaiting}} {
			if got := admitted(&in, c.site, c.size); got != c.want {
				t.Errorf("%s has %d messages waiting, want %d", c.site, got, c.want)
			}
		}
	})
}
