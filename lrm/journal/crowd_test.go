package journal

import (
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestACrowdSharesItsPolls(t *testing.T) {
	for _, c := range []struct {
		journals  int
		quiet     time.Duration
		perSecond int64
	}{{1, 10 * time.Second, 10}, {1, 10 * time.Minute, 1}, {50, 10 * time.Second, 100}, {500, time.Minute, 100}} {
		synctest.Test(t, func(t *testing.T) {
			var polls atomic.Int64
			w := NewCrowdWatcher()
			for i := range c.journals {
				b := w.Watch(strconv.Itoa(i))
				t.Cleanup(b.Close)
				go func() {
					for {
						select {
						case <-b.C:
							polls.Add(1)
						case <-t.Context().Done():
							return
						}
					}
				}()
			}
			time.Sleep(c.quiet)
			polls.Store(0)
			time.Sleep(10 * time.Second)
			if got := polls.Load(); got < 9*c.perSecond || got > 11*c.perSecond {
				t.Errorf("%+v: %d polls in ten seconds", c, got)
			}
		})
	}
}
