package fleet

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/souk/souk/store/blob"
)

// supply puts a lease's files where the agent looks for them. If that cannot be done the lease goes without, and the
// agent reports its tasks as lost: holding it for ever would hold back every later order, with no word to the user.
func (a *allocation) supply(files []blob.Ref) {
	var gone error
	err := a.fleet.pace.persist(a.watched, a.fleet.pace.stubborn, 5*time.Second, func() error {
		for _, ref := range files {
			if err := a.export(ref); errors.Is(err, fs.ErrNotExist) && !a.fleet.files.Has(ref.Sum) {
				gone = err
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	if err = errors.Join(err, gone); err != nil && a.watched.Err() == nil {
		a.log.Error("cannot give the agent its inputs", "error", err)
	}
}

// largeInput is the size from which it pays to look for a copy in other allocations' folders.
const largeInput = 1 << 20

// export puts one file in place. Where the store is on another file system, a large one is copied once for all the
// allocations that want it at the time.
func (a *allocation) export(ref blob.Ref) error {
	if err := errors.Join(ref.Check(), a.watched.Err()); err != nil {
		return err
	}
	f, path := a.fleet, a.dir.Input(ref.Sum)
	leave := f.disk.enter()
	_, err := os.Lstat(path)
	leave()
	for ours := err == nil; !ours; {
		_, err, _ = f.exports.Do(string(ref.Sum), func() (any, error) {
			ours = true
			defer f.copies.enter()()
			if ref.Size >= largeInput && f.borrow(ref.Sum, path) {
				return nil, nil
			}
			return nil, f.files.Export(ref.Sum, path)
		})
	}
	return err
}

// borrow links path to another allocation's copy of an input, if there is one.
func (f *Fleet) borrow(sum blob.Sum, path string) bool {
	f.mu.Lock()
	others := slices.Collect(maps.Values(f.allocations))
	f.mu.Unlock()
	return slices.ContainsFunc(others, func(o *allocation) bool { return os.Link(o.dir.Input(sum), path) == nil })
}
