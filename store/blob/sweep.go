package blob

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// spareFor is how long a file is safe after a use, whatever the cap: an upload comes before the job that pins it.
const spareFor = 10 * time.Minute

// A cached file is one that nothing pins.
type cached struct {
	path string
	size int64
	used time.Time
}

// Sweep treats the files and partial downloads that are not pinned as a cache. It deletes the least recently used of
// them until they take at most capBytes, but none that was used, and none if the store was opened, in the last ten
// minutes. A file that has not been used since the store was opened counts as used when it was written.
func (s *Store) Sweep(now time.Time, capBytes int64, pinned func(Sum) bool) error {
	var (
		cache   []cached
		size    int64
		errs    []error
		present = map[Sum]bool{}
	)
	for _, dir := range []string{s.dir, s.partialDir()} {
		entries, err := os.ReadDir(dir)
		errs = append(errs, err)
		for _, e := range entries {
			sum := Sum(e.Name())
			if present[sum] = true; !sum.Valid() || pinned(sum) {
				continue
			}
			if info, err := e.Info(); err == nil {
				cache = append(cache, cached{filepath.Join(dir, e.Name()), info.Size(), s.lastUse(sum, info.ModTime())})
				size += info.Size()
			}
		}
	}
	slices.SortFunc(cache, func(a, b cached) int { return a.used.Compare(b.used) })
	since := now.Add(-spareFor)
	for _, c := range cache {
		if size <= capBytes {
			break
		}
		gone, err := s.removeUnusedSince(since, c.path)
		if errs = append(errs, err); gone {
			size -= c.size
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.used, func(sum Sum, at time.Time) bool { return !present[sum] && at.Before(since) })
	return errors.Join(errs...)
}

func (s *Store) lastUse(sum Sum, written time.Time) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, ok := s.used[sum]; ok {
		return at
	}
	return written
}

func (s *Store) removeUnusedSince(since time.Time, path string) (gone bool, err error) {
	sum := Sum(filepath.Base(path))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[sum] || s.opened.After(since) || s.used[sum].After(since) {
		return false, nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, nil
}
