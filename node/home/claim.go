package home

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A Hold is one node's claim on a home.
type Hold struct {
	dir    string
	number int
	lock   *os.File
	lost   chan struct{}

	ctx     context.Context // ends at Release
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Claim makes this process the only node in the home dir. A node that died on this host is no obstacle. One that may
// live on another host is, unless takeover is set and that node shows no heartbeat for ten seconds.
func Claim(dir string, takeover bool) (*Hold, error) {
	if err := Make(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(claimsDir(dir), 0o700); err != nil {
		return nil, err
	}
	lock, locked, err := lockHost(dir)
	if err != nil {
		return nil, err
	}
	last, err := current(dir)
	if err == nil {
		err = mayFollow(dir, last, locked, takeover)
	}
	if err == nil {
		err = record(dir, last.number+1)
	}
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	h := &Hold{dir: dir, number: last.number + 1, lock: lock, lost: make(chan struct{})}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.workers.Go(h.beat)
	return h, nil
}

// lockHost keeps out the other processes of this host. It is not locked if the file system has no locks. Each host has
// its own file, because where locks do cross hosts, that of a dead host may never be freed.
func lockHost(dir string) (f *os.File, locked bool, err error) {
	if f, err = os.OpenFile(filepath.Join(claimsDir(dir), "lock-"+self().Host), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, false, err
	}
	// A node that has just been killed takes a moment to let go.
	for start := time.Now(); time.Since(start) < beatEvery; time.Sleep(lookEvery) {
		if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return f, err == nil, nil
		}
	}
	_ = f.Close()
	return nil, false, errTaken(dir)
}

func errTaken(dir string) error {
	if h, err := current(dir); err == nil && !h.released() {
		return fmt.Errorf("a node already runs in %s, %s: stop it with 'souk down', or use another --home", dir, h)
	}
	return fmt.Errorf("another node is starting in %s just now: wait for it, or use another --home", dir)
}

// mayFollow returns an error unless the last holder is gone.
func mayFollow(dir string, last holder, locked, takeover bool) error {
	switch {
	case last.released():
		return nil
	case !last.elsewhere() && (locked || errors.Is(syscall.Kill(last.PID, 0), syscall.ESRCH)):
		return nil
	case last.Host != self().Host && !takeover:
		return fmt.Errorf("%s belongs to the node %s: if that is running, use it from here or stop it with 'souk down'; "+
			"if it has died, run 'souk up --takeover'", dir, last)
	}
	now, silent, err := watch(context.Background(), dir, func(h holder) bool { return !h.beat.Equal(last.beat) })
	if err != nil || silent || now.released() {
		return err
	}
	return errTaken(dir)
}

// record publishes a claim. Of several hosts that try the same number one wins, since a link is atomic even over NFS.
func record(dir string, number int) error {
	text, err := json.Marshal(self())
	if err != nil {
		return err
	}
	temp := filepath.Join(claimsDir(dir), "new-"+rand.Text())
	defer os.Remove(temp)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := os.Link(temp, claimPath(dir, number)); errors.Is(err, fs.ErrExist) {
		return errTaken(dir)
	} else if err != nil {
		return fmt.Errorf("cannot claim %s: %w; a home needs a file system with hard links", dir, err)
	}
	if last, err := lastClaim(dir); err != nil || last != number {
		return errors.Join(err, errTaken(dir))
	}
	_ = os.Remove(claimPath(dir, number-1))
	return nil
}

func (h *Hold) beat() {
	for sleep(h.ctx, beatEvery) == nil {
		if h.superseded() {
			close(h.lost)
			return
		}
		_ = touch(claimPath(h.dir, h.number)) // If it keeps failing, the node is as good as dead.
	}
}

func (h *Hold) superseded() bool {
	last, err := lastClaim(h.dir)
	return err == nil && last != h.number
}

// Lost is closed if another node has taken the home over, or the home has been deleted. The node must then stop without
// writing anything more there.
func (h *Hold) Lost() <-chan struct{} { return h.lost }

// Release ends the listener and frees the home for the next node. Call it last.
func (h *Hold) Release() error {
	if h.ctx.Err() != nil {
		return nil
	}
	h.stop()
	h.workers.Wait()
	if h.superseded() {
		return h.lock.Close()
	}
	_ = os.Remove(filepath.Join(h.dir, socketName))
	_ = h.lock.Close()
	if err := os.Truncate(claimPath(h.dir, h.number), 0); !gone(err) {
		return err
	}
	return nil
}
