package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// A slot is a place to run tasks of one key, one after another. It has its own copy of the script and the inputs, and
// is used again only while those are as they were and no stray process can know of it.
//
//	script/NAME
//	work/        the task's folder
type slot struct {
	key, dir string

	stdout, stderr *stream
	// script is the words that run the step's script, if it has one, and scriptStamp that file's stamp.
	script      []string
	scriptStamp stamp
	// inputs is what the task's folder holds before a task starts. It is nil until the slot has been filled.
	inputs map[string]stamp
	spent  bool
}

func (s *slot) work() string { return s.dir + "/work" }

// fill makes the slot ready for a task, unless it is.
func (s *slot) fill(t *task) (err error) {
	if s.inputs != nil {
		return nil
	}
	step := &t.lease.Step
	if s.stdout, err = newStream(t.printing); err != nil {
		return err
	}
	if s.stderr, err = newStream(t.printing); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(s.dir, 0o700), os.Mkdir(s.work(), 0o777)); err != nil {
		return fmt.Errorf("cannot make the task's folder: %w", err)
	}
	if step.Script != nil {
		name := "script/" + step.Script.Name
		if err := t.place(s.dir, job.Input{Path: name, Mode: 0o700, Content: step.Script.Body}); err != nil {
			return fmt.Errorf("cannot write the script: %w", err)
		}
		if s.script, err = interpreter(s.dir + "/" + name); err != nil {
			return err
		}
		if err := backdate(s.dir+"/"+name, time.Now()); err != nil {
			return err
		}
		s.scriptStamp = s.stampScript()
	}
	for _, in := range step.Inputs {
		if err := t.place(s.work(), in); err != nil {
			return fmt.Errorf("cannot put %.200q into the task's folder: %w", in.Path, err)
		}
	}
	s.inputs, err = surveyInputs(s.work())
	return err
}

func (s *slot) stampScript() stamp {
	if len(s.script) == 0 {
		return stamp{}
	}
	info, err := os.Lstat(s.script[len(s.script)-1])
	if err != nil {
		return stamp{}
	}
	return stampOf(info)
}

func (s *slot) discard() {
	s.stdout.close()
	s.stderr.close()
	if err := folder.Remove(s.dir); err != nil {
		slog.Warn("cannot remove a task's folder", "error", err)
	}
}

// place copies an input into dir. A link would let one task alter another's input.
func (t *task) place(dir string, in job.Input) error {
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
	if in.Folder {
		err = unpack(root, in.Path, readerFunc(func(p []byte) (int, error) {
			if err := t.wanted(); err != nil {
				return 0, err
			}
			return content.Read(p)
		}))
	} else {
		err = copyFile(root, in.Path, content, t.wanted)
	}
	// The task must be able to write in its own folder, whatever the mode of the one that was sent.
	if err != nil || in.Path == "." {
		return err
	}
	return root.Chmod(in.Path, fs.FileMode(in.Mode).Perm())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func unpack(root *os.Root, name string, archive io.Reader) error {
	if err := root.MkdirAll(name, 0o777); err != nil {
		return err
	}
	into, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer into.Close()
	if _, err := pack.Extract(archive, into); err != nil {
		// The content has been checked against its sum, so it would be as bad at any site.
		return jobError{cannotRun, err}
	}
	return nil
}

// copyFile copies in large pieces, which the kernel can share between the two files, and asks wanted before each.
func copyFile(root *os.Root, name string, content io.Reader, wanted func() error) error {
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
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
