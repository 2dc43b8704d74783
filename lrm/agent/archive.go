package agent

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// A checkpoint is an archive of a part of the slot: all that the next attempt needs to end as if it were the only one.
// These are its entries, in their order.
const (
	// alteredName lists the inputs that the task has changed or removed, each ended by a NUL.
	alteredName = "altered"
	// stateName is the folder in which the task saves itself.
	stateName = "checkpoint"
	// Then come what the task has printed, and the files that it has made.
	stderrName, stdoutName = "stderr", "stdout"
	workName               = "work"
)

const maxAltered = 64 << 20

func (s *slot) checkpoint() string { return s.dir + "/" + stateName }

func (s *slot) streams() map[string]*stream {
	return map[string]*stream{stdoutName: s.stdout, stderrName: s.stderr}
}

func under(dir string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, path.Join(dir, name))
	}
	return paths
}

// write archives some entries of the slot.
func (s *slot) write(w io.Writer, names []string) error {
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := pack.Write(w, root, names); err != nil {
		return jobError{1, err}
	}
	return nil
}

// stateSum tells one saved state from another. It is empty if the state cannot be read.
func (s *slot) stateSum(state map[string]stamp) blob.Sum {
	sum := sha256.New()
	if s.write(sum, under(stateName, slices.Collect(maps.Keys(state)))) != nil {
		return ""
	}
	return blob.Sum(hex.EncodeToString(sum.Sum(nil)))
}

// archive writes a checkpoint to a file, while no process of the task runs.
func (t *task) archive(state map[string]stamp, file string) (ref blob.Ref, err error) {
	s := t.slot
	// A task that met a full disk may have saved only a part of itself.
	if err := tryRoom(s.dir); err != nil {
		return ref, err
	}
	after, err := survey(s.work())
	if err != nil {
		return ref, jobError{1, err}
	}
	var altered []byte
	for _, name := range slices.Sorted(maps.Keys(t.found)) {
		if was, is := t.found[name], after[name]; was != is && (!was.mode.IsDir() || !is.mode.IsDir()) {
			altered = append(append(altered, name...), 0)
		}
	}
	err = os.WriteFile(s.dir+"/"+alteredName, altered, 0o600)
	for name, stream := range s.streams() {
		defer os.Remove(s.dir + "/" + name)
		err = cmp.Or(err, stream.copyTo(s.dir+"/"+name))
	}
	made, _ := compare(t.found, after)
	spool := blob.NewSpool(s.dir)
	defer spool.Discard()
	if err == nil {
		err = s.write(spool, slices.Concat(
			[]string{alteredName, stdoutName, stderrName}, under(stateName, slices.Collect(maps.Keys(state))), under(workName, made)))
	}
	if err == nil {
		ref, err = spool.Finish()
	}
	switch {
	case err != nil:
		return blob.Ref{}, err
	case ref.Sum != "":
		return ref, os.Rename(s.dir+"/"+string(ref.Sum), file)
	}
	// Even a small one is a file, so that records and awards hold only names.
	sum := sha256.Sum256(ref.Data)
	return blob.Ref{Size: ref.Size, Sum: blob.Sum(hex.EncodeToString(sum[:]))}, os.WriteFile(file, ref.Data, 0o400)
}

// resume gives a task that has Checkpoint its folder for saving, and puts its last checkpoint back in the filled slot.
func (t *task) resume() (err error) {
	s, saves := t.slot, t.lease.Step.Saves.Of(t.alone())
	s.spent = true
	if saves != nil {
		t.saving.cost = saves.Cost
	}
	if err := os.Mkdir(s.checkpoint(), 0o777); err != nil {
		return err
	}
	for _, ref := range saves.Archives() {
		if err := t.restore(ref); err != nil {
			return fmt.Errorf("cannot restore the task's checkpoint: %w", err)
		}
	}
	if t.saving.state, err = survey(s.checkpoint()); len(saves.Archives()) > 0 {
		t.saving.resumed = s.stateSum(t.saving.state)
	}
	return err
}

func (t *task) restore(ref blob.Ref) error {
	archive, err := openContent(t.dir, ref)
	if err != nil {
		return err
	}
	defer archive.Close()
	altered, err := readAltered(io.NewSectionReader(archive, 0, ref.Size))
	if err != nil {
		return jobError{cannotRun, err}
	}
	root, err := os.OpenRoot(t.slot.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	work, err := root.OpenRoot(workName)
	if err != nil {
		return err
	}
	defer work.Close()
	// What is in a folder goes before the folder.
	for _, name := range slices.Backward(altered) {
		if err := within(work, path.Dir(name), func(dir *os.Root) error { return dir.RemoveAll(path.Base(name)) }); err != nil {
			return jobError{cannotRun, err}
		}
	}
	notes, err := unpack(root, archive, t.wanted)
	if err != nil {
		return err
	}
	for name, stream := range t.slot.streams() {
		printed, err := root.Open(name)
		if err != nil {
			return jobError{cannotRun, err}
		}
		_, err = io.Copy(stream, printed)
		if err = errors.Join(err, printed.Close(), root.Remove(name)); err != nil {
			return err
		}
	}
	for _, note := range notes {
		fmt.Fprintf(t.slot.stderr, "souk: in the checkpoint, %v\n", note)
	}
	return nil
}

func readAltered(archive io.Reader) ([]string, error) {
	entries := tar.NewReader(archive)
	if first, err := entries.Next(); err != nil || first.Name != alteredName || first.Size > maxAltered {
		return nil, errors.New("it is not a checkpoint")
	}
	list, err := io.ReadAll(entries)
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 }), err
}
