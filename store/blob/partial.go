package blob

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// ErrBusy says that the file is already being downloaded.
var ErrBusy = errors.New("the file is already being fetched")

// A Partial is a download that survives broken links and restarts. Ask for the bytes from Size on, Write them, and
// Commit. Always Close.
type Partial struct {
	store *Store
	sum   Sum
	file  *os.File
	meter *meter
}

// Partial starts or resumes the download of a file. Only one Partial of a sum may be open.
func (s *Store) Partial(sum Sum) (*Partial, error) {
	if err := checkSum(sum); err != nil {
		return nil, err
	}
	s.mu.Lock()
	busy := s.busy[sum]
	s.busy[sum] = true
	s.mu.Unlock()
	if busy {
		return nil, ErrBusy
	}
	p := &Partial{store: s, sum: sum, meter: newMeter(io.Discard)}
	path := filepath.Join(s.partialDir(), string(sum))
	// O_NONBLOCK spares the runtime's attempts to poll the file.
	const flag = os.O_RDWR | os.O_APPEND | syscall.O_NONBLOCK
	var err error
	if p.file, err = os.OpenFile(path, flag|os.O_CREATE|os.O_EXCL, 0o600); errors.Is(err, fs.ErrExist) {
		_ = os.Chmod(path, 0o600) // A crash in Commit leaves it read-only.
		if p.file, err = os.OpenFile(path, flag, 0); err == nil {
			err = pour(p.meter, p.file)
		}
	}
	if err != nil {
		_ = p.Close()
		return nil, err
	}
	p.meter.w = p.file
	return p, nil
}

// Size is how many bytes have been written, now or earlier.
func (p *Partial) Size() int64 { return p.meter.size }

// Write appends to the content.
func (p *Partial) Write(data []byte) (int, error) { return p.meter.Write(data) }

// ReadFrom appends all that r gives. The disk starts on it at once, which leaves less for Commit to wait for.
func (p *Partial) ReadFrom(r io.Reader) (int64, error) {
	before := p.Size()
	err := pour(p.meter, r)
	startWriting(p.file, before, p.Size()-before)
	return p.Size() - before, err
}

// Commit stores the file and closes p. Wrong content is thrown away, so that the next download starts from nothing.
func (p *Partial) Commit() error { return CommitAll(p)[0] }

// maxSyncs is how many files are synced at once, so that the disk can serve them together.
const maxSyncs = 8

// CommitAll commits downloads of one store, with less waiting than one by one, and returns the outcome of each.
func CommitAll(partials ...*Partial) []error {
	errs := make([]error, len(partials))
	var syncs errgroup.Group
	syncs.SetLimit(maxSyncs)
	for i, p := range partials {
		defer p.Close()
		syncs.Go(func() error {
			errs[i] = p.seal()
			return nil
		})
	}
	_ = syncs.Wait()
	var moved []int
	for i, p := range partials {
		if errs[i] == nil {
			if errs[i] = p.store.reveal(p.file.Name(), p.sum); errs[i] == nil {
				moved = append(moved, i)
			}
		}
	}
	if len(moved) > 0 {
		err := syncDir(partials[moved[0]].store.dir)
		for _, i := range moved {
			errs[i] = err
		}
	}
	return errs
}

func (p *Partial) seal() error {
	if p.store == nil {
		return os.ErrClosed
	}
	if p.meter.sum() != p.sum {
		drop(p.file)
		return mismatch(p.sum)
	}
	return seal(p.file)
}

// Close keeps what has been written for a later Partial. After Commit it does nothing.
func (p *Partial) Close() error {
	s := p.store
	if s == nil {
		return nil
	}
	p.store = nil
	err := p.file.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.busy, p.sum)
	s.used[p.sum] = time.Now()
	return err
}
