package store

import (
	"bytes"
	"errors"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
)

// A moment is a read transaction that several Views may share.
type moment struct {
	txn     *badger.Txn
	holders atomic.Int32
}

func (m *moment) hold() *moment {
	m.holders.Add(1)
	return m
}

func (m *moment) release() {
	if m.holders.Add(-1) == 0 {
		m.txn.Discard()
	}
}

// now returns the state after the last whole commit. The caller holds s.mu, and releases the moment.
func (s *Store) now() *moment {
	if s.before != nil {
		return s.before.hold()
	}
	return (&moment{txn: s.db.NewTransaction(false)}).hold()
}

// A View is the store as it was at one moment. It may be handed to another goroutine, and read by several at once.
// While it is open, the space of what has been deleted since is not reclaimed.
type View struct {
	store *Store
	at    *moment // nil once closed
}

// Snapshot returns a View of all that has been committed so far. Close it.
func (s *Store) Snapshot() *View {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed() {
		return &View{store: s}
	}
	return &View{store: s, at: s.now()}
}

// View calls fn with a Snapshot, and closes that afterwards.
func (s *Store) View(fn func(*View) error) error {
	v := s.Snapshot()
	defer v.Close()
	return fn(v)
}

// Get is View.Get on the present state.
func (s *Store) Get(key string) ([]byte, bool, error) {
	v := s.Snapshot()
	defer v.Close()
	return v.Get(key)
}

// Scan is View.Scan on the present state.
func (s *Store) Scan(prefix, from string, fn func(key string, value []byte) bool) error {
	return s.View(func(v *View) error { return v.Scan(prefix, from, fn) })
}

// ScanBack is View.ScanBack on the present state.
func (s *Store) ScanBack(prefix string, fn func(key string, value []byte) bool) error {
	return s.View(func(v *View) error { return v.ScanBack(prefix, fn) })
}

// Close releases the View, once all reads of it have returned. A second call does nothing.
func (v *View) Close() {
	_ = v.read(func(*badger.Txn) error {
		v.at.release()
		return nil
	})
	v.at = nil
}

func (v *View) read(fn func(*badger.Txn) error) error {
	if v.at == nil {
		return ErrClosed
	}
	return v.store.use(func() error { return fn(v.at.txn) })
}

// Get returns the value of key, which the caller may keep, and whether there is one.
func (v *View) Get(key string) (value []byte, found bool, err error) {
	err = v.read(func(txn *badger.Txn) error {
		value, found, err = get(txn, dataPrefix+key)
		return err
	})
	return value, found, err
}

// Scan calls fn, until it returns false, for each key that starts with prefix and is not less than from, in the order
// of their bytes. Both from and key are whole keys, prefix included. fn may keep value, and may use the store.
func (v *View) Scan(prefix, from string, fn func(key string, value []byte) bool) error {
	return v.read(func(txn *badger.Txn) error {
		return forwards(txn, dataPrefix+prefix, dataPrefix+from, v.visitor(fn))
	})
}

// ScanBack is Scan from the last key that starts with prefix to the first.
func (v *View) ScanBack(prefix string, fn func(key string, value []byte) bool) error {
	return v.read(func(txn *badger.Txn) error { return backwards(txn, dataPrefix+prefix, v.visitor(fn)) })
}

// A visitor says whether to go on to the next item.
type visitor func(*badger.Item) (bool, error)

func (v *View) visitor(fn func(key string, value []byte) bool) visitor {
	return func(item *badger.Item) (bool, error) {
		if v.store.closed() {
			return false, ErrClosed
		}
		value, err := item.ValueCopy(nil)
		return err == nil && fn(string(item.Key()[len(dataPrefix):]), value), err
	}
}

func get(txn *badger.Txn, key string) ([]byte, bool, error) {
	item, err := txn.Get([]byte(key))
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	value, err := item.ValueCopy(nil)
	return value, err == nil, err
}

func forwards(txn *badger.Txn, prefix, from string, visit visitor) error {
	it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer it.Close()
	it.Seek([]byte(max(prefix, from)))
	return walk(it, []byte(prefix), visit)
}

func backwards(txn *badger.Txn, prefix string, visit visitor) error {
	it := txn.NewIterator(badger.IteratorOptions{Reverse: true})
	defer it.Close()
	// end is the least key above all that start with prefix.
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	if it.Seek(end); it.Valid() && bytes.Equal(it.Item().Key(), end) {
		it.Next()
	}
	return walk(it, []byte(prefix), visit)
}

func walk(it *badger.Iterator, prefix []byte, visit visitor) error {
	for ; it.ValidForPrefix(prefix); it.Next() {
		if more, err := visit(it.Item()); !more || err != nil {
			return err
		}
	}
	return nil
}
