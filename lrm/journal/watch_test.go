package journal

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriteOnThisHostRingsTheBell(t *testing.T) {
	dir := t.TempDir()
	w := NewWatcher(true)
	defer w.Close()
	b := w.Watch(dir + "/")
	defer b.Close()
	if !b.notified {
		t.Skip("this account has no inotify instance to spare")
	}
	b.timer.Stop()
	<-b.C
	life(t, dir, "one")
	select {
	case <-b.C:
	case <-time.After(time.Minute):
		t.Error("it did not ring")
	}
}

func TestPollingFollowsActivity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewWatcher(false).Watch(t.TempDir())
		rings := func(within time.Duration) (n int) {
			for end := time.After(within); ; n++ {
				select {
				case <-b.C:
				case <-end:
					return n
				}
			}
		}
		rings(time.Minute)
		if n := rings(time.Minute); n < 59 || n > 61 {
			t.Errorf("a quiet journal rang %d times in a minute", n)
		}
		b.Expect()
		if n := rings(55 * time.Millisecond); n != 5 {
			t.Errorf("a busy one rang %d times in 55 ms", n)
		}
		b.Close()
		b.Expect()
		if n := rings(time.Minute); n != 0 {
			t.Errorf("a closed one rang %d times", n)
		}
	})
}
