package blob

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"
)

// Files that nothing pins are kept for a while: an upload comes before the job that pins it, and the next job often
// sends the same input.
const (
	keepFor        = time.Hour
	keepCrowdedFor = 10 * time.Minute
	crowdedAt      = 1 << 30
)

// Sweep deletes the files and partial downloads that are not pinned and have not been used for an hour, or for ten
// minutes while the unpinned ones exceed 1 GiB. Opening the store counts as a use of everything.
func (s *Store) Sweep(now time.Time, pinned func(Sum) bool) error {
	var (
		loose []string
		size  int64
		errs  []error
	)
	for _, dir := range []string{s.dir, s.partialDir()} {
		entries, err := os.ReadDir(dir)
		errs = append(errs, err)
		for _, e := range entries {
			if sum := Sum(e.Name()); !sum.Valid() || pinned(sum) {
				continue
			}
			if info, err := e.Info(); err == nil {
				loose = append(loose, filepath.Join(dir, e.Name()))
				size += info.Size()
			}
		}
	}
	keep := keepFor
	if size > crowdedAt {
		keep = keepCrowdedFor
	}
	for _, path := range loose {
		errs = append(errs, s.removeUnusedSince(now.Add(-keep), path))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.used, func(_ Sum, at time.Time) bool { return now.Sub(at) > keepFor })
	return errors.Join(errs...)
}

func (s *Store) removeUnusedSince(since time.Time, path string) error {
	sum := Sum(filepath.Base(path))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[sum] || s.opened.After(since) || s.used[sum].After(since) {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
