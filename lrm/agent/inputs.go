package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// ownInputs returns those of a step's Each that are for one task.
func ownInputs(each []job.TaskInput, task int) (own []job.Input) {
	i, _ := slices.BinarySearchFunc(each, task, func(in job.TaskInput, task int) int { return cmp.Compare(in.Task, task) })
	for ; i < len(each) && each[i].Task == task; i++ {
		own = append(own, each[i].Input)
	}
	return own
}

// provide puts inputs into the task's folder, which holds what is in had, and returns what it then holds.
func (t *task) provide(inputs []job.Input, had map[string]stamp) (map[string]stamp, error) {
	for _, in := range inputs {
		if err := t.place(t.slot.work(), in); err != nil {
			return nil, fmt.Errorf("cannot put %.200q into the task's folder: %w", in.Path, err)
		}
	}
	return surveyInputs(t.slot.work(), had)
}

// place copies an input into dir. A link would let one task alter another's input.
func (t *task) place(dir string, in job.Input) error {
	if !filepath.IsLocal(in.Path) {
		return errors.New("its path escapes from the folder")
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	content, err := openContent(t.dir, in.Content)
	if err != nil {
		return err
	}
	defer content.Close()
	name, mode := path.Clean(in.Path), fs.FileMode(in.Mode).Perm()
	if in.Folder || in.Made {
		err = within(root, name, func(into *os.Root) error {
			_, err := unpack(into, content, t.wanted)
			return err
		})
	} else {
		err = within(root, path.Dir(name), func(into *os.Root) error { return copyFile(into, path.Base(name), content, t.wanted) })
	}
	// The task must be able to write in its own folder, whatever the mode of the one that was sent.
	if err != nil || name == "." || in.Made && mode == 0 {
		return err
	}
	return root.Chmod(name, mode)
}

var errClash = jobError{cannotRun, errors.New("a file or link of another input is in its way; rename one of them")}

// within calls fill on the folder name, which it makes if need be. An earlier input may have left anything on the way
// there, so it follows no link, and unlocks read-only folders meanwhile.
func within(root *os.Root, name string, fill func(*os.Root) error) (err error) {
	if name == "." {
		return fill(root)
	}
	first, rest, _ := strings.Cut(name, "/")
	switch info, missing := root.Lstat(first); {
	case missing != nil:
		err = root.Mkdir(first, 0o777)
	case !info.IsDir():
		err = errClash
	case info.Mode()&0o700 != 0o700:
		err = root.Chmod(first, info.Mode()|0o700)
		defer func() { err = cmp.Or(err, root.Chmod(first, info.Mode())) }()
	}
	if err != nil {
		return err
	}
	next, err := root.OpenRoot(first)
	if err != nil {
		return err
	}
	defer next.Close()
	return within(next, cmp.Or(rest, "."), fill)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func unpack(into *os.Root, archive io.Reader, wanted func() error) ([]pack.Note, error) {
	notes, err := pack.Extract(readerFunc(func(p []byte) (int, error) {
		if err := wanted(); err != nil {
			return 0, err
		}
		return archive.Read(p)
	}), into)
	if err != nil {
		// The content has been checked against its sum, so it would be as bad at any site.
		return nil, jobError{cannotRun, err}
	}
	return notes, nil
}

// copyFile copies in large pieces, which the kernel can share between the two files, and asks wanted before each.
func copyFile(dir *os.Root, name string, content io.Reader, wanted func() error) error {
	// A task's own file takes the place of one that all tasks get.
	if info, err := dir.Lstat(name); err == nil && (info.IsDir() || dir.Remove(name) != nil) {
		return errClash
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for err == nil {
		if err = wanted(); err == nil {
			_, err = io.CopyN(f, content, 64<<20)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, f.Close())
}

type content interface {
	io.ReadCloser
	io.ReaderAt
}

type inline struct{ *bytes.Reader }

func (inline) Close() error { return nil }

// openContent opens what a lease names.
func openContent(dir folder.Dir, ref blob.Ref) (content, error) {
	if err := ref.Check(); err != nil || ref.Sum == "" {
		return inline{bytes.NewReader(ref.Data)}, err
	}
	f, err := os.Open(dir.Input(ref.Sum))
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Size() != ref.Size {
		return nil, errors.Join(fmt.Errorf("%s does not have the %d bytes that were sent", f.Name(), ref.Size), err, f.Close())
	}
	return f, nil
}
