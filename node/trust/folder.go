package trust

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/souk/souk/store/codec"
)

const (
	fileMagic   = "souk-trust "
	fileVersion = "1\n"
)

// Folder holds small private files, each replaced as a whole. It does not depend on the database, so a site whose
// database is lost is still a member.
type Folder struct {
	dir     string
	writing sync.Mutex
	closed  bool
}

// Load decodes the named file into v. The error matches fs.ErrNotExist if there is none.
func Load[T any](f *Folder, name string, v *T) error {
	path := filepath.Join(f.dir, name)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data, ok := bytes.CutPrefix(data, []byte(fileMagic))
	if !ok {
		return fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	if data, ok = bytes.CutPrefix(data, []byte(fileVersion)); !ok {
		return fmt.Errorf("%s is in a format that this version does not read: upgrade souk", path)
	}
	if err := codec.Decode(data, v); err != nil {
		return fmt.Errorf("%s is damaged: restore it from a backup: %w", path, err)
	}
	return nil
}

// Save replaces the named file with v, atomically and durably.
func Save[T any](f *Folder, name string, v T) error {
	data, err := codec.Encode(v)
	if err != nil {
		return err
	}
	f.writing.Lock()
	defer f.writing.Unlock()
	path := filepath.Join(f.dir, name)
	if f.closed {
		return fmt.Errorf("save %s: %w", path, fs.ErrClosed)
	}
	if err := replace(path, append([]byte(fileMagic+fileVersion), data...)); err != nil {
		return fmt.Errorf("save %s: %w", path, err)
	}
	return nil
}

// Close waits for a write in progress and refuses later ones, so that another node may take over the home.
func (f *Folder) Close() {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.closed = true
}

func (f *Folder) remove(name string) error { return os.Remove(filepath.Join(f.dir, name)) }

func replace(path string, data []byte) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// A home is often on a network file system, and some of those cannot sync a folder.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
