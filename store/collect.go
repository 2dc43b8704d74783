package store

import (
	"errors"
	"log/slog"
	"time"

	"github.com/dgraph-io/badger/v4"
)

const (
	// A value of this size goes to Badger's value log, and only a pointer to it to the table in memory.
	largeValue = 64 << 10
	memTable   = 8 << 20

	collectEvery = time.Minute
	// stirAfter is how many bytes of large values call for stir.
	stirAfter = 64 << 20
)

// collect reclaims the space of large values, which Badger never does unasked.
func (s *Store) collect(log *slog.Logger) {
	for {
		select {
		case <-s.closing:
			return
		case <-time.After(collectEvery):
		}
		if err := s.reclaim(); err != nil && !errors.Is(err, badger.ErrNoRewrite) {
			log.Warn("cannot reclaim space in the store", "error", err)
		}
	}
}

func (s *Store) reclaim() (err error) {
	if s.logged.Load() >= stirAfter && s.disk.require(roomToCommit+3*memTable) == nil {
		s.logged.Store(0)
		err = s.stir()
	}
	for err == nil && !s.closed() && s.disk.require(roomToCommit) == nil {
		err = s.db.RunValueLogGC(0.5)
	}
	return err
}

// stir brings on a compaction, the only time at which Badger learns that a large value is dead. One is due when two
// tables have filled, and pointers alone would take gigabytes of values to fill them. Badger has no call for it that
// lets writes go on, so this fills them, with one key over and over.
func (s *Store) stir() error {
	ballast := make([]byte, largeValue-1)
	for written := 0; written <= 2*memTable+largeValue && !s.closed(); written += len(ballast) {
		if err := s.db.Update(func(txn *badger.Txn) error { return txn.Set([]byte(ballastKey), ballast) }); err != nil {
			return err
		}
	}
	return nil
}
