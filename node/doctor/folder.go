package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// folderFacts is the disk that holds a folder, or would once it is made.
type folderFacts struct {
	path string
	// kind names the file system, as mount does. It is empty for one that is not known.
	kind       string
	free       uint64
	noExec     bool
	unwritable error
}

func lookAtFolder(ctx context.Context, path string) folderFacts {
	f, err := bounded(ctx, func(context.Context) (folderFacts, error) {
		var disk unix.Statfs_t
		dir := path
		err := unix.Statfs(dir, &disk)
		for ; errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); err = unix.Statfs(dir, &disk) {
			dir = filepath.Dir(dir)
		}
		if err != nil {
			return folderFacts{}, err
		}
		f := folderFacts{free: disk.Bavail * uint64(disk.Bsize)}
		f.kind, f.noExec = describeDisk(&disk)
		return f, tryWriting(dir)
	})
	f.path, f.unwritable = path, err
	return f
}

// tryWriting also finds a quota that is used up, which the free space does not show.
func tryWriting(dir string) error {
	f, err := os.CreateTemp(dir, ".souk-doctor-")
	if err == nil {
		defer os.Remove(f.Name())
		_, err = io.CopyN(f, rand.Reader, 64<<10)
		err = errors.Join(err, f.Sync(), f.Close())
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// Below leastRoom in its home a node takes no work.
const (
	leastRoom = 128 << 20
	ampleRoom = 1 << 30
)

var (
	inMemory = []string{"tmpfs", "ramfs"}
	unshared = append([]string{"ext4", "xfs", "btrfs", "zfs", "overlay"}, inMemory...)
)

// judgeRoom is what holds for any folder. Elsewhere says how to choose another.
func (f folderFacts) judgeRoom(t topic, elsewhere string) Check {
	where := f.path
	if f.kind != "" {
		where += " (" + f.kind + ")"
	}
	free := humanize.IBytes(f.free)
	switch {
	case f.unwritable != nil:
		return t.fail("%s cannot be written: %v", where, f.unwritable).fix("check its permissions, mount and quota, or %s", elsewhere)
	case f.free < leastRoom:
		return t.fail("%s has only %s free", where, free).fix("free at least %s there, or %s", humanize.IBytes(leastRoom), elsewhere)
	case f.free < ampleRoom:
		return t.warn("%s has only %s free", where, free).fix("free some space there, or %s", elsewhere)
	}
	return t.ok("%s has %s free", where, free)
}

func judgeHome(f folderFacts) Check {
	const t, elsewhere = topic("home"), "choose another folder with --home"
	c := f.judgeRoom(t, elsewhere)
	if c.Verdict == OK && slices.Contains(inMemory, f.kind) {
		return t.warn("%s is in memory (%s), so a reboot loses the site's key, jobs and results", f.path, f.kind).fix(elsewhere)
	}
	return c
}

// judgeWorkDir is told whether the probe has proven the folder good: a login node may well export its own disk.
func judgeWorkDir(f folderFacts, cluster, proven bool) Check {
	const t, elsewhere = topic("work_dir"), "set work_dir in souk.yaml to another folder"
	switch c := f.judgeRoom(t, elsewhere); {
	case c.Verdict == Fail:
		return c
	case f.noExec && (!cluster || !proven):
		return t.warn("%s is mounted noexec here, so the programs that Souk and jobs put there may not run", f.path).fix(elsewhere)
	case cluster && !proven && slices.Contains(unshared, f.kind):
		return t.warn("%s is on this host's own file system (%s), which compute nodes may not see", f.path, f.kind).
			fix("unless it is exported to them, %s that they share, such as $SCRATCH/souk", elsewhere)
	default:
		return c
	}
}
