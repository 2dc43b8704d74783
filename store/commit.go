package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dgraph-io/badger/v4"
)

const (
	maxKey   = 32 << 10
	maxValue = 16 << 20
	// entryCost is about what Badger adds to each key and value on disk.
	entryCost = 64
)

// A verb is what a change does. Its values are stored in intents.
type verb byte

const (
	put          verb = 'p'
	remove       verb = 'r'
	removePrefix verb = 'x'
)

type change struct {
	verb  verb
	key   string
	value []byte
}

// A Batch is changes that take effect together, in the order in which they were made. The zero Batch is empty.
type Batch struct{ changes []change }

// Put sets a key of at most 32 KiB to a value of at most 16 MiB. The value must not change until Commit returns.
func (b *Batch) Put(key string, value []byte) { b.changes = append(b.changes, change{put, key, value}) }

// Delete removes a key, if it exists.
func (b *Batch) Delete(key string) { b.changes = append(b.changes, change{verb: remove, key: key}) }

// DeletePrefix removes every key that starts with prefix, however many there are.
func (b *Batch) DeletePrefix(prefix string) {
	// With the batch's own earlier keys gone, only those that were stored before the batch remain to be found.
	b.changes = slices.DeleteFunc(b.changes, func(c change) bool { return strings.HasPrefix(c.key, prefix) })
	b.changes = append(b.changes, change{verb: removePrefix, key: prefix})
}

// Len is the number of changes to commit.
func (b *Batch) Len() int { return len(b.changes) }

// room returns the free space that committing b calls for. Deleting is allowed for longer, as it is the way out.
func (b *Batch) room() (int64, error) {
	var base, size int64 = roomToTidy, 0
	for _, c := range b.changes {
		if len(c.key) > maxKey || len(c.value) > maxValue {
			return 0, fmt.Errorf("cannot store %.80q: a key may have %d bytes and a value %d, and these have %d and %d",
				c.key, maxKey, maxValue, len(c.key), len(c.value))
		}
		if c.verb == put {
			base = roomToCommit
		}
		size += int64(len(c.key) + len(c.value) + entryCost)
	}
	return base + 2*size, nil // A large batch is written twice.
}

// Commit applies b and syncs it. Readers, and the next Open after a crash, see all of it or none. Only one goroutine may
// commit. After an error, such as ErrFull, either commit the same batch again later or stop: it may yet take effect.
func (s *Store) Commit(b *Batch) error {
	if b.Len() == 0 {
		return nil
	}
	return s.use(func() error {
		need, err := b.room()
		if err != nil {
			return err
		}
		if s.before != nil {
			if err := s.settle(); err != nil {
				return err
			}
		}
		if err := s.disk.require(need); err != nil {
			return err
		}
		err = s.write(false, func(w *writer) error {
			for _, c := range b.changes {
				if err := w.apply(c); err != nil {
					return err
				}
			}
			return nil
		})
		if errors.Is(err, badger.ErrTxnTooBig) {
			return s.commitLarge(b)
		}
		return err
	})
}

// commitLarge commits a batch that is too large for one transaction. It stores each change as an intent, and then the
// mark that decides the commit. From there on, settle completes it now or after a crash.
func (s *Store) commitLarge(b *Batch) error {
	s.mu.Lock()
	s.before = s.now()
	s.mu.Unlock()
	err := s.write(true, func(w *writer) error {
		for i, c := range b.changes {
			key := binary.BigEndian.AppendUint64([]byte(intentPrefix), uint64(i))
			if err := w.set(append(append(key, byte(c.verb)), c.key...), c.value); err != nil {
				return err
			}
		}
		return w.set([]byte(decidedKey), nil)
	})
	if err != nil {
		return err
	}
	return s.settle()
}

// settle applies the intents if they were decided, and then drops them. Applying them again from the first gives the
// same state however far an earlier attempt got.
func (s *Store) settle() error {
	err := s.write(true, func(w *writer) error {
		if _, decided, err := get(w.stored, decidedKey); err != nil {
			return err
		} else if decided {
			if err := w.applyIntents(); err != nil {
				return err
			}
		}
		return w.deletePrefix(intentPrefix)
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.before != nil {
		s.before.release()
		s.before = nil
	}
	return nil
}

// A writer writes in order, in one transaction or, if it may split, in as many as it takes.
type writer struct {
	store    *Store
	stored   *badger.Txn // the state before the first write
	txn      *badger.Txn
	maySplit bool
}

func (s *Store) write(maySplit bool, fn func(*writer) error) error {
	w := &writer{store: s, stored: s.db.NewTransaction(false), txn: s.db.NewTransaction(true), maySplit: maySplit}
	defer func() {
		w.txn.Discard()
		w.stored.Discard()
	}()
	if err := fn(w); err != nil {
		return err
	}
	return w.txn.Commit()
}

func (w *writer) applyIntents() error {
	err := forwards(w.stored, intentPrefix, "", func(item *badger.Item) (bool, error) {
		value, err := item.ValueCopy(nil)
		if err != nil {
			return false, err
		}
		rest := item.Key()[len(intentPrefix)+8:]
		return true, w.apply(change{verb(rest[0]), string(rest[1:]), value})
	})
	if err != nil {
		return err
	}
	return w.delete([]byte(decidedKey))
}

func (w *writer) apply(c change) error {
	switch key := dataPrefix + c.key; c.verb {
	case put:
		return w.set([]byte(key), c.value)
	case remove:
		return w.delete([]byte(key))
	default:
		return w.deletePrefix(key)
	}
}

func (w *writer) deletePrefix(prefix string) error {
	return forwards(w.stored, prefix, "", func(item *badger.Item) (bool, error) { return true, w.delete(item.KeyCopy(nil)) })
}

func (w *writer) set(key, value []byte) error {
	if len(value) >= largeValue {
		w.store.logged.Add(int64(len(value)))
	}
	return w.fit(func() error { return w.txn.Set(key, value) })
}

func (w *writer) delete(key []byte) error {
	return w.fit(func() error { return w.txn.Delete(key) })
}

// fit calls add, and again in a new transaction if the present one is full.
func (w *writer) fit(add func() error) error {
	if err := add(); !w.maySplit || !errors.Is(err, badger.ErrTxnTooBig) {
		return err
	}
	if err := w.store.disk.require(roomToTidy); err != nil {
		return err
	}
	if err := w.txn.Commit(); err != nil {
		return err
	}
	w.txn = w.store.db.NewTransaction(true)
	return add()
}
