package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// ErrFull is wrapped by every error that is due to a lack of space or quota.
var ErrFull = errors.New("the disk is nearly full")

// The free space that each activity needs. The margins cover Badger's flushes and compactions, which run later.
const (
	roomToTidy    = 24 << 20 // opening, closing and deleting
	roomToCommit  = 48 << 20
	roomToTakeOn  = 128 << 20
	minFreeInodes = 16
)

const (
	measureEvery = time.Second
	probeEvery   = 15 * time.Second
	probeSize    = 1 << 20
)

// Room returns an error, which wraps ErrFull, when the node should take on no new work. Commit goes on working for a
// good while after that. The answer may be a second old.
func (s *Store) Room() error {
	d := s.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.measured) > measureEvery {
		d.measure()
	}
	return d.has(roomToTakeOn)
}

// A disk watches the space that is left for dir.
type disk struct {
	dir string

	mu       sync.Mutex
	free     int64
	err      error
	measured time.Time
	probed   time.Time // when a probe last succeeded
}

// require measures afresh, and returns an error unless need bytes are free.
func (d *disk) require(need int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.measure()
	return d.has(need)
}

func (d *disk) has(need int64) error {
	if d.err != nil || d.free >= need {
		return d.err
	}
	return fmt.Errorf("%w: the disk or quota that holds %s has %s left, and the node needs %s; free some space there",
		ErrFull, d.dir, humanize.IBytes(uint64(d.free)), humanize.IBytes(uint64(need)))
}

func (d *disk) measure() {
	d.measured, d.err = time.Now(), nil
	var fs syscall.Statfs_t
	if err := syscall.Statfs(d.dir, &fs); err != nil {
		d.err = fmt.Errorf("cannot measure the free space in %s: %w", d.dir, err)
		return
	}
	d.free = min(int64(fs.Bavail)*int64(fs.Bsize), quotaLeft(d.dir)) //nolint:unconvert // Bsize differs between systems.
	if fs.Files > 0 && fs.Ffree < minFreeInodes {
		d.err = fmt.Errorf("%w: the disk that holds %s can take no more files; remove some there", ErrFull, d.dir)
	}
	if hidesQuota(&fs) && time.Since(d.probed) > probeEvery {
		if err := probe(d.dir); errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOSPC) {
			d.free = 0
		} else {
			d.probed = d.measured
		}
	}
}

// probe finds out by writing whether a quota that cannot be asked for is used up. The bytes are random so that the file
// system cannot compress them away.
func probe(dir string) error {
	f, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = io.CopyN(f, rand.Reader, probeSize)
	return errors.Join(err, f.Sync(), f.Close())
}
