package client

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// maxSingly is the most files and folders that are synced one by one. Syncing their file system is quicker for many,
// but it also waits for whatever other programs have written.
const maxSingly = 256

// unsynced is what has been written in a folder and may not be on disk yet.
type unsynced struct {
	folder string
	// paths are relative to folder. They mean nothing once all is set.
	paths map[string]bool
	all   bool
}

// makeFolder makes the folder, and notes the folders above it that this changes.
func (u *unsynced) makeFolder(folder string) error {
	u.folder, u.paths = folder, map[string]bool{".": true}
	for up, at := "..", filepath.Clean(folder); at != filepath.Dir(at); up, at = up+"/..", filepath.Dir(at) {
		if _, err := os.Stat(at); err == nil {
			break
		}
		u.paths[up] = true
	}
	return os.MkdirAll(folder, 0o777)
}

// add notes a path and the folders that lead to it.
func (u *unsynced) add(path string) {
	for ; !u.all && !u.paths[path]; path = filepath.Dir(path) {
		u.paths[path] = true
		u.all = len(u.paths) > maxSingly
	}
}

func (u *unsynced) sync() error {
	if !u.all {
		// Syncs that come together share one commit of the file system's journal.
		var syncs errgroup.Group
		syncs.SetLimit(8)
		for path := range u.paths {
			syncs.Go(func() error { return withFile(u.folder+"/"+path, (*os.File).Sync) })
		}
		// A file may be unreadable by its mode, and some file systems cannot sync a folder.
		if err := syncs.Wait(); !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.EINVAL) {
			return err
		}
	}
	return withFile(u.folder, syncFileSystem)
}

func withFile(path string, use func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}
