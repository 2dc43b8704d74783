package store

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestDeadLargeValuesLeaveTheDisk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir)
	value := bytes.Repeat([]byte("v"), 1<<20)
	for i := range 2 * stirAfter / len(value) {
		var b Batch
		if b.Put("rewritten", value); i == 0 {
			b.Put("kept", value)
		}
		check(s.Commit(&b))
	}
	// The newest file is twice its size until it is full, but sparse.
	used := func() (size int64) {
		logs := must(filepath.Glob(filepath.Join(dir, "*.vlog")))
		for _, name := range logs[:len(logs)-1] {
			size += must(os.Stat(name)).Size()
		}
		return size
	}
	for began := time.Now(); used() > stirAfter/2; time.Sleep(50 * time.Millisecond) {
		if err := s.reclaim(); time.Since(began) > 30*time.Second {
			t.Fatalf("2 MiB of values take %d MiB: %v", used()>>20, err)
		}
	}
	for _, key := range []string{"kept", "rewritten"} {
		if got, _, err := s.Get(key); err != nil || !bytes.Equal(got, value) {
			t.Errorf("%s has %d bytes: %v", key, len(got), err)
		}
	}
}
