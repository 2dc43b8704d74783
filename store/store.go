// Package store is a node's durable memory: an ordered table of keys and values, kept in Badger.
//
// One goroutine writes. It gathers the changes of many events in a Batch, calls Commit, and only then acts on them. A
// commit is atomic and synced whatever its size. Any goroutine reads, from the Store or from a View that holds one
// moment still. Values are encoded with package codec, and large content belongs in package blob.
//
// Badger writes through mapped memory, where a full disk kills the process instead of returning an error. So the Store
// watches the free space: Room says when to refuse new work, and Commit refuses while there is still some left.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Format is the version of what a store holds. It rises when an older program would misread a store.
const Format = 1

// ErrClosed is the error of any use of a closed Store or View.
var ErrClosed = errors.New("the store is closed")

// The callers' keys have a prefix, which keeps them apart from the store's own.
const (
	dataPrefix   = "d"
	intentPrefix = "i"
	ballastKey   = "m/ballast"
	decidedKey   = "m/decided"
	epochKey     = "m/epoch"
	formatKey    = "m/format"
)

// A Store is an open table.
type Store struct {
	db    *badger.DB
	lock  *os.File
	disk  *disk
	epoch string
	// logged counts the bytes that have gone to the value log since it was last stirred.
	logged atomic.Int64

	closing chan struct{}
	users   sync.WaitGroup // calls that are inside db

	mu sync.Mutex
	// before is what readers see while a large batch is only partly applied.
	before *moment
}

// Open opens or creates the store in dir. It refuses a store that another process on this host has open. Keeping other
// hosts out is up to the caller, because file locks do not reliably reach them, or die with them.
func Open(dir string, log *slog.Logger) (*Store, error) {
	s := &Store{disk: &disk{dir: dir}, closing: make(chan struct{})}
	if err := s.open(dir, log); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("cannot open the store in %s: %w", dir, err)
	}
	s.users.Go(func() { s.collect(log) })
	return s, nil
}

func (s *Store) open(dir string, log *slog.Logger) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := s.disk.require(roomToTidy); err != nil {
		return err
	}
	if s.lock, err = lock(dir); err != nil {
		return err
	}
	opts := smallOptions(dir).WithLogger(badgerLog{log})
	if s.db, err = badger.Open(opts); err != nil {
		// A crash can leave an empty log file, which fails the first attempt and is mended by it.
		if s.db, err = badger.Open(opts); err != nil {
			return err
		}
	}
	if err := s.identify(); err != nil {
		return err
	}
	return s.settle()
}

// smallOptions suit a guest on a login node. Badger's defaults take a gigabyte of memory and do not sync.
func smallOptions(dir string) badger.Options {
	return badger.DefaultOptions(dir).
		WithSyncWrites(true).
		WithMemTableSize(memTable).
		WithNumMemtables(2).
		WithValueLogFileSize(maxValue).
		WithValueThreshold(largeValue).
		WithBlockCacheSize(0).
		WithCompression(options.None).
		WithNumCompactors(2).
		WithNumLevelZeroTables(2).
		WithNumLevelZeroTablesStall(8).
		WithMetricsEnabled(false).
		WithDetectConflicts(false).
		WithBypassLockGuard(true)
}

func lock(dir string) (*os.File, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, "lock-"+host), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// A process that has just been killed takes a moment to let go. Any other error means that there are no locks here.
	for range 100 {
		if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return f, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	_ = f.Close()
	return nil, errors.New("another process has it open: stop that one first")
}

// identify checks the format and reads the epoch, after writing both if the store is new.
func (s *Store) identify() error {
	return s.db.Update(func(txn *badger.Txn) error {
		format, found, err := get(txn, formatKey)
		if err != nil {
			return err
		}
		if !found {
			s.epoch = newEpoch()
			return errors.Join(txn.Set([]byte(formatKey), []byte(strconv.Itoa(Format))), txn.Set([]byte(epochKey), []byte(s.epoch)))
		}
		if string(format) != strconv.Itoa(Format) {
			return fmt.Errorf("a newer souk wrote it, in format %s, and this one reads format %d: upgrade souk", format, Format)
		}
		epoch, _, err := get(txn, epochKey)
		s.epoch = string(epoch)
		return err
	})
}

func newEpoch() string {
	for {
		if epoch := strings.ToLower(rand.Text()[:8]); epoch[0] >= 'a' {
			return epoch
		}
	}
}

// Epoch tells this store from any that the site had before: 8 random lower-case letters and digits, a letter first.
func (s *Store) Epoch() string { return s.epoch }

func (s *Store) closed() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

// use runs fn unless the store is closed. Close unmaps Badger's memory, so it waits for fn.
func (s *Store) use(fn func() error) error {
	s.mu.Lock()
	if s.closed() {
		s.mu.Unlock()
		return ErrClosed
	}
	s.users.Add(1)
	s.mu.Unlock()
	defer s.users.Done()
	return fn()
}

// Close waits for the calls in progress and closes the store. Views that are still open fail from then on.
func (s *Store) Close() error {
	s.mu.Lock()
	if s.closed() {
		s.mu.Unlock()
		return nil
	}
	close(s.closing)
	s.mu.Unlock()
	s.users.Wait()
	if s.db == nil {
		_ = s.lock.Close()
		return nil
	}
	// Closing writes a table. Without room for it, leave the store as a crash would: every commit is in the log.
	if err := s.disk.require(roomToTidy); errors.Is(err, ErrFull) {
		return err
	}
	// Badger tries for ever to write that table, even into a folder that has been deleted meanwhile.
	closed := make(chan error, 1)
	go func() { closed <- errors.Join(s.db.Close(), s.lock.Close()) }()
	select {
	case err := <-closed:
		return err
	case <-time.After(time.Minute):
		return errors.New("the store could not be closed within a minute, and is left as after a crash")
	}
}

// badgerLog passes on Badger's complaints and drops its chatter.
type badgerLog struct{ log *slog.Logger }

func (b badgerLog) Errorf(format string, args ...any) {
	b.log.Error("store: " + strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (b badgerLog) Warningf(format string, args ...any) {
	b.log.Warn("store: " + strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (badgerLog) Infof(string, ...any)  {}
func (badgerLog) Debugf(string, ...any) {}
