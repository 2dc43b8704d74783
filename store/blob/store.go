// Package blob keeps files by the sum of their content, so that each is sent to a site once and stored there once.
//
// Messages and records hold a Ref, which either carries small content or names a file. A node keeps such files in a
// Store. They enter it from the user (Put, Receive), from a peer (Partial) or from an agent (Adopt), and are verified
// and synced before they can be seen. They leave through Open and Export. The Store does not know which files are still
// wanted: its owner tells Sweep. Agents and the CLI have no Store, and make Refs with a Spool or SumOf.
package blob

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// ErrMismatch is wrapped by the error for content that does not have the sum or size claimed for it.
var ErrMismatch = errors.New("the content does not match its sum")

// A Store is a folder of files named by their sums. It is safe for concurrent use by one process.
type Store struct {
	dir    string
	opened time.Time

	mu sync.Mutex
	// used is kept in memory because touching a file would also touch its hard links, which tasks can see.
	used map[Sum]time.Time
	busy map[Sum]bool // open Partials
}

// Open returns the store in dir, which it creates if need be.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir, opened: time.Now(), used: map[Sum]time.Time{}, busy: map[Sum]bool{}}
	err := errors.Join(os.RemoveAll(s.tempDir()), os.MkdirAll(s.tempDir(), 0o700), os.MkdirAll(s.partialDir(), 0o700))
	if err == nil {
		err = syncDir(filepath.Dir(dir))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the file store: %w", err)
	}
	return s, nil
}

func (s *Store) tempDir() string     { return filepath.Join(s.dir, "temp") }
func (s *Store) partialDir() string  { return filepath.Join(s.dir, "partial") }
func (s *Store) path(sum Sum) string { return filepath.Join(s.dir, string(sum)) }

func checkSum(sum Sum) error {
	if !sum.Valid() {
		return fmt.Errorf("%.80q is not a SHA-256 sum in lower-case hexadecimal", sum)
	}
	return nil
}

// Put stores what r gives as a file, however small. No content at all gives the zero Ref.
func (s *Store) Put(r io.Reader) (Ref, error) { return s.take(r, "") }

// Receive stores what r gives, provided that it has the given sum. The caller bounds r.
func (s *Store) Receive(sum Sum, r io.Reader) error {
	if err := checkSum(sum); err != nil {
		return err
	}
	_, err := s.take(r, sum)
	return err
}

// take copies r into the store. An empty want accepts any content.
func (s *Store) take(r io.Reader, want Sum) (Ref, error) {
	f, err := os.CreateTemp(s.tempDir(), tempPrefix)
	if err != nil {
		return Ref{}, err
	}
	defer drop(f)
	m := newMeter(f)
	if err := pour(m, r); err != nil {
		return Ref{}, err
	}
	if want != "" && m.sum() != want {
		return Ref{}, mismatch(want)
	}
	return m.ref(), s.install(f, f.Name(), m.sum())
}

func mismatch(sum Sum) error { return fmt.Errorf("file %.12s: %w", sum, ErrMismatch) }

// install makes the verified file f, which lies at path, durable and visible.
func (s *Store) install(f *os.File, path string, sum Sum) error {
	if err := seal(f); err != nil {
		return err
	}
	if err := s.reveal(path, sum); err != nil {
		return err
	}
	return syncDir(s.dir)
}

func seal(f *os.File) error { return errors.Join(f.Chmod(readOnly), f.Sync()) }

// reveal gives a sealed file its name, which lasts once the store's folder has been synced.
func (s *Store) reveal(path string, sum Sum) error {
	s.touch(sum)
	return os.Rename(path, s.path(sum))
}

func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	// Some network file systems cannot sync a folder, and have no need to.
	if err := d.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// Adopt stores the file at path, which an agent wrote and claims to be ref. The file stays where it is, but may be
// shared with the store and become read-only. If ref is inline or already stored, path is not looked at.
func (s *Store) Adopt(path string, ref Ref) error {
	if err := ref.Check(); err != nil || ref.Sum == "" {
		return err
	}
	if have, err := s.Open(ref); err == nil {
		return have.Close()
	}
	// O_NONBLOCK keeps a named pipe from hanging the open.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() != ref.Size:
		return mismatch(ref.Sum)
	}
	content := io.LimitReader(f, ref.Size+1)
	link := filepath.Join(s.tempDir(), tempPrefix+rand.Text())
	defer os.Remove(link)
	if !share(path, link, info) {
		return s.Receive(ref.Sum, content)
	}
	if got, err := SumOf(content); err != nil {
		return err
	} else if got.Sum != ref.Sum {
		return mismatch(ref.Sum)
	}
	return s.install(f, link, ref.Sum)
}

// share makes link a hard link to the file at path, which info describes. A file of another account is never shared,
// because its owner could change it afterwards.
func share(path, link string, info os.FileInfo) bool {
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || os.Link(path, link) != nil {
		return false
	}
	linked, err := os.Lstat(link)
	return err == nil && os.SameFile(info, linked)
}

// Export makes the content appear at path, whole or not at all, and read-only. It may be the store's own file under a
// second name, so whoever wants to change it must copy it.
func (s *Store) Export(sum Sum, path string) error {
	src, err := s.file(sum)
	if err != nil {
		return err
	}
	defer src.Close()
	temp := filepath.Join(filepath.Dir(path), tempPrefix+rand.Text())
	defer os.Remove(temp)
	if os.Link(src.Name(), temp) != nil {
		if err := copyTo(temp, src); err != nil {
			return err
		}
	}
	return os.Rename(temp, path)
}

func copyTo(path string, src *os.File) error {
	dst, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, readOnly)
	if err != nil {
		return err
	}
	return errors.Join(pour(struct{ io.Writer }{dst}, src), dst.Sync(), dst.Close())
}

// Has reports whether the file is stored. If so, Sweep spares it for ten minutes at least.
func (s *Store) Has(sum Sum) bool {
	f, err := s.file(sum)
	return err == nil && f.Close() == nil
}

// Open returns the content of ref. If the file is not stored, the error wraps fs.ErrNotExist. A Ref with a Sum and no
// Size opens the file whatever its size.
func (s *Store) Open(ref Ref) (io.ReadSeekCloser, error) {
	if ref.Sum == "" {
		return inline{bytes.NewReader(ref.Data)}, nil
	}
	f, err := s.file(ref.Sum)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || ref.Size != 0 && info.Size() != ref.Size {
		return nil, errors.Join(mismatch(ref.Sum), err, f.Close())
	}
	return f, nil
}

type inline struct{ *bytes.Reader }

func (inline) Close() error { return nil }

// file opens a stored file and marks it as used, in one step as Sweep sees it.
func (s *Store) file(sum Sum) (*os.File, error) {
	if err := checkSum(sum); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f, err := os.Open(s.path(sum))
	if err == nil {
		s.used[sum] = time.Now()
	}
	return f, err
}

func (s *Store) touch(sum Sum) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used[sum] = time.Now()
}
