package blob

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"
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
	_ = os.Chmod(path, 0o600) // A crash in Commit leaves it read-only.
	var err error
	if p.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		err = pour(p.meter, p.file)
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

// ReadFrom appends all that r gives.
func (p *Partial) ReadFrom(r io.Reader) (int64, error) {
	before := p.Size()
	err := pour(p.meter, r)
	return p.Size() - before, err
}

// Commit stores the file and closes p. Wrong content is thrown away, so that the next download starts from nothing.
func (p *Partial) Commit() error {
	if p.store == nil {
		return os.ErrClosed
	}
	defer p.Close()
	if p.meter.sum() != p.sum {
		drop(p.file)
		return mismatch(p.sum)
	}
	return p.store.install(p.file, p.file.Name(), p.sum)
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
