package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// elbowRoom is how much must still fit on a disk for it not to count as full.
const elbowRoom = 64 << 10

var probe [elbowRoom]byte

// gather puts the task's output and files into its result, and leaves the slot as the task found it, or spent.
func (t *task) gather(c *command) error {
	s, r := t.slot, &t.result
	var outErr, errErr, fileErr error
	r.Stdout, outErr = s.stdout.finish(t.dir.Result(t.lease.ID, t.number, folder.Stdout))
	r.Stderr, errErr = s.stderr.finish(t.dir.Result(t.lease.ID, t.number, folder.Stderr))
	s.spent = s.spent || s.stampScript() != s.scriptStamp

	// A command that meets a full disk may say nothing of it, or may fail as if by its own fault.
	var roomErr error
	for _, f := range c.outputs {
		// A network file system reports a failed write when the file is closed.
		roomErr = cmp.Or(roomErr, f.Close(), checkRoom(f.Name()))
	}
	if t.lease.Step.Chdir != "" {
		roomErr = cmp.Or(roomErr, checkRoom(c.dir))
	} else {
		fileErr = t.gatherFiles(c, r.OK() && cmp.Or(outErr, errErr, roomErr) == nil)
	}
	if err := cmp.Or(outErr, errErr, roomErr); err != nil {
		return fmt.Errorf("the task's output could not be kept whole: %w", err)
	}
	return fileErr
}

func (t *task) gatherFiles(c *command, succeeded bool) (err error) {
	s := t.slot
	after, unseen := survey(s.work())
	if len(after) == 0 && errors.Is(unseen, fs.ErrNotExist) && tryRoom(s.dir) == nil {
		unseen = nil // A task may tidy up its own folder.
	}
	added, intact := compare(s.inputs, after)
	made := added
	if t.hasOwn {
		made, _ = compare(t.found, after)
	}
	var roomErr error
	if len(made) > 0 || t.result.Exit != 0 || unseen != nil {
		roomErr = tryRoom(s.dir)
	}

	var outputs []string
	for _, f := range c.outputs {
		name, _ := filepath.Rel(s.work(), f.Name())
		outputs = append(outputs, name)
	}
	files := slices.DeleteFunc(slices.Clone(made), func(name string) bool {
		return after[name].mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0
	})
	back, kept, unmatched := choose(&t.lease.Step, succeeded && roomErr == nil && unseen == nil, files, outputs)
	if t.result.Made, err = t.pack(back, folder.Made); err == nil {
		t.result.Kept, err = t.pack(kept, folder.Kept)
	}
	if err != nil {
		return fmt.Errorf("cannot pack the files that the task made: %w", err)
	}
	if roomErr != nil {
		return fmt.Errorf("the task's files may be cut short: %w", roomErr)
	}
	if unseen != nil {
		return jobError{1, fmt.Errorf("not all that the task made can come back: %w", unseen)}
	}
	if unmatched != nil {
		t.blame(jobError{1, unmatched})
	}
	s.restore(added, intact)
	return nil
}

// keepNothing is for a task that proves to have failed after it was gathered. Its files come back instead.
func (t *task) keepNothing() {
	r := &t.result
	kept := t.dir.Result(t.lease.ID, t.number, folder.Kept)
	if r.Made.IsZero() && (r.Kept.Sum == "" || os.Rename(kept, t.dir.Result(t.lease.ID, t.number, folder.Made)) == nil) {
		r.Made = r.Kept
	}
	r.Kept = blob.Ref{}
}

func (t *task) pack(files []string, part folder.Part) (blob.Ref, error) {
	if len(files) == 0 {
		return blob.Ref{}, nil
	}
	root, err := os.OpenRoot(t.slot.work())
	if err != nil {
		return blob.Ref{}, err
	}
	defer root.Close()
	spool := blob.NewSpool(t.slot.dir)
	defer spool.Discard()
	if err := pack.Write(spool, root, files); err != nil {
		return blob.Ref{}, jobError{1, err}
	}
	ref, err := spool.Finish()
	if ref.Sum != "" {
		err = os.Rename(t.slot.dir+"/"+string(ref.Sum), t.dir.Result(t.lease.ID, t.number, part))
	}
	if err != nil {
		return blob.Ref{}, err
	}
	return ref, nil
}

// tryRoom writes to a folder of the agent's own, which is the one way to learn of a quota.
func tryRoom(dir string) error {
	defer os.Remove(dir + "/probe")
	return os.WriteFile(dir+"/probe", probe[:], 0o600)
}

// checkRoom is for the user's own folders, where the agent makes no file.
func checkRoom(path string) error {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return nil
	}
	free := disk.Bavail
	if os.Geteuid() == 0 {
		free = disk.Bfree
	}
	// A read-only image has no room either.
	if free*uint64(disk.Bsize) < elbowRoom && unix.Access(path, unix.W_OK) == nil {
		return fmt.Errorf("%s: %w", path, syscall.ENOSPC)
	}
	return nil
}
