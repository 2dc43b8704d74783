package blob

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync"
)

const (
	// readOnly is the mode of every finished file. Files are shared by hard links, so none may be edited in place.
	readOnly   = 0o444
	tempPrefix = ".new-"
	bufferSize = 128 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// pour copies with a large buffer, which the WriteTo of a file would replace with a small one.
func pour(w io.Writer, r io.Reader) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	_, err := io.CopyBuffer(w, struct{ io.Reader }{r}, buf[:])
	return err
}

// A meter names the bytes that pass through it on their way to w.
type meter struct {
	w    io.Writer
	hash hash.Hash
	size int64
}

func newMeter(w io.Writer) *meter { return &meter{w: w, hash: sha256.New()} }

func (m *meter) Write(p []byte) (int, error) {
	n, err := m.w.Write(p)
	m.hash.Write(p[:n])
	m.size += int64(n)
	return n, err
}

func (m *meter) sum() Sum { return Sum(hex.EncodeToString(m.hash.Sum(nil))) }

func (m *meter) ref() Ref {
	if m.size == 0 {
		return Ref{}
	}
	return Ref{Size: m.size, Sum: m.sum()}
}

// SumOf reads r to its end and returns the Ref that Store.Put would: never an inline one, and zero for no content.
func SumOf(r io.Reader) (Ref, error) {
	m := newMeter(io.Discard)
	if err := pour(m, r); err != nil {
		return Ref{}, err
	}
	return m.ref(), nil
}

// A Spool turns a stream into a Ref for those who have no Store. Content of at most MaxInline bytes never touches the
// disk. Larger content becomes a read-only file, named by its sum, in the spool's folder. Nothing is synced.
type Spool struct {
	dir   string
	held  []byte // written, and not yet in file
	file  *os.File
	meter *meter
	err   error
}

// NewSpool returns an empty spool. The folder dir must exist by the time that the content outgrows MaxInline.
func NewSpool(dir string) *Spool { return &Spool{dir: dir} }

// Write adds to the content. After a failure, every later Write and Finish fails too.
func (s *Spool) Write(p []byte) (int, error) {
	if len(s.held)+len(p) <= bufferSize {
		s.held = append(s.held, p...)
	} else {
		s.spill(p)
	}
	if s.err != nil {
		return 0, s.err
	}
	return len(p), nil
}

// spill moves what is held, and then more, to the file.
func (s *Spool) spill(more []byte) {
	if s.err == nil && s.file == nil {
		s.file, s.err = os.CreateTemp(s.dir, tempPrefix)
		s.meter = newMeter(s.file)
	}
	for _, p := range [][]byte{s.held, more} {
		if s.err == nil && len(p) > 0 {
			_, s.err = s.meter.Write(p)
		}
	}
	s.held = s.held[:0]
}

// Finish ends the stream and returns its Ref.
func (s *Spool) Finish() (Ref, error) {
	defer s.Discard()
	if s.err == nil && s.file == nil && len(s.held) <= MaxInline {
		return Inline(s.held), nil
	}
	if s.spill(nil); s.err != nil {
		return Ref{}, s.err
	}
	if err := errors.Join(s.file.Chmod(readOnly), s.file.Close()); err != nil {
		return Ref{}, err
	}
	ref := s.meter.ref()
	if err := os.Rename(s.file.Name(), filepath.Join(s.dir, string(ref.Sum))); err != nil {
		return Ref{}, err
	}
	s.file = nil
	return ref, nil
}

// Discard drops an unfinished stream. After Finish it does nothing, so it can be deferred.
func (s *Spool) Discard() {
	if s.file != nil {
		drop(s.file)
	}
	*s = Spool{err: os.ErrClosed}
}

// drop closes and removes a temporary file, if that is still to be done.
func drop(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}
