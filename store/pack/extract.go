package pack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	maxCopies = 1000
	maxName   = 255
	ownerAll  = 0o700
)

// A Note tells of an entry that was not made under its own name. Its fields are untrusted text.
type Note struct {
	// Name is the entry's name in the archive.
	Name string
	// SavedAs is where the entry is, relative to the root, when something else had its name.
	SavedAs string
	// Link is set instead, to the target, for a link that was left out because it points out of the root.
	Link string
}

// String is a sentence for the user that is safe to print.
func (n Note) String() string {
	if n.SavedAs != "" {
		return fmt.Sprintf("%q already exists and differs; the new one is %q", n.Name, n.SavedAs)
	}
	return fmt.Sprintf("%q was not made: it is a link to %q, outside the folder", n.Name, n.Link)
}

// Extract unpacks an untrusted archive into root. It writes nothing outside root or through a link, and replaces
// nothing: where a name is taken by something different, the entry becomes NAME.souk-1, or -2 and so on. Extracting
// twice is the same as extracting once. A file has its name only when it is whole. The notes hold even with an error.
func Extract(r io.Reader, root *os.Root) ([]Note, error) {
	x := &extractor{
		open:  []folder{{root: root}},
		temp:  ".souk-new-" + rand.Text(),
		buf:   make([]byte, bufferSize),
		noted: map[Note]bool{},
	}
	err := x.all(tar.NewReader(bufio.NewReaderSize(r, bufferSize)))
	x.leave(0)
	for _, l := range slices.Backward(x.locked) {
		err = errors.Join(err, root.Chmod(l.path, l.mode))
	}
	return x.notes, err
}

type extractor struct {
	open   []folder // from the root to the current folder; keeping them open spares a walk for each entry
	locked []lockedFolder
	temp   string
	buf    []byte
	notes  []Note
	noted  map[Note]bool
}

type folder struct {
	root *os.Root
	name string // its last name in the archive
	path string // where it really is
}

// A lockedFolder gets its mode last, because that mode would keep its owner from filling it.
type lockedFolder struct {
	path string
	mode fs.FileMode
}

func (x *extractor) all(archive *tar.Reader) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("cannot read the archive: %w", err)
		}
		if err := x.entry(h, archive); err != nil {
			// The path in a PathError is the archive's own text, unquoted.
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
				err = linkErr.Err
			}
			return fmt.Errorf("cannot unpack %.200q in %s: %w", h.Name, x.open[0].root.Name(), err)
		}
	}
}

// admit refuses an entry that must not be unpacked, and returns the parts of its name. The top folder has none.
func admit(h *tar.Header) ([]string, error) {
	name := path.Clean(h.Name)
	parts := strings.SplitN(name, "/", maxDepth+1)
	switch {
	case name == "." && h.Typeflag == tar.TypeDir && h.Name != "":
		return nil, nil
	case name == "." || !filepath.IsLocal(h.Name):
		return nil, errors.New("its name leads out of the folder")
	case len(parts) > maxDepth:
		return nil, fmt.Errorf("it lies more than %d folders deep", maxDepth)
	}
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return nil, errors.New("it is a sparse file, with which a small archive could fill the disk")
		}
	}
	if h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeSymlink {
		return nil, errors.New("it is not a file, a folder or a symbolic link")
	}
	return parts, nil
}

func (x *extractor) entry(h *tar.Header, content io.Reader) error {
	parts, err := admit(h)
	if len(parts) == 0 {
		return err
	}
	if err := x.goTo(parts[:len(parts)-1]); err != nil {
		return err
	}
	name, mode := path.Clean(h.Name), fs.FileMode(h.Mode).Perm()
	switch h.Typeflag {
	case tar.TypeDir:
		return x.enter(name, &mode)
	case tar.TypeReg:
		return x.file(name, mode, content)
	default:
		return x.link(name, h.Linkname)
	}
}

func (x *extractor) here() folder { return x.open[len(x.open)-1] }

// leave closes the open folders that lie deeper than depth.
func (x *extractor) leave(depth int) {
	for _, f := range x.open[depth+1:] {
		_ = f.root.Close()
	}
	x.open = x.open[:depth+1]
}

// goTo makes the folder that the archive calls parts the current one.
func (x *extractor) goTo(parts []string) error {
	depth := 0
	for depth < len(parts) && depth+1 < len(x.open) && x.open[depth+1].name == parts[depth] {
		depth++
	}
	x.leave(depth)
	for ; depth < len(parts); depth++ {
		if err := x.enter(path.Join(parts[:depth+1]...), nil); err != nil {
			return err
		}
	}
	return nil
}

// place finds a name in the current folder for the entry called name. For each candidate create must make the entry or
// fail with fs.ErrExist, and same says whether what is there already will do.
func (x *extractor) place(name string, create func(string) error, same func(string, fs.FileInfo) bool) (string, error) {
	base := path.Base(name)
	for n := range maxCopies {
		try := base
		if n > 0 {
			suffix := ".souk-" + strconv.Itoa(n)
			try = base[:min(len(base), maxName-len(suffix))] + suffix
		}
		err := create(try)
		if errors.Is(err, fs.ErrExist) {
			var info fs.FileInfo
			if info, err = x.here().root.Lstat(try); err == nil && !same(try, info) {
				continue
			}
		}
		if err == nil && n > 0 {
			x.note(Note{Name: name, SavedAs: path.Join(x.here().path, try)})
		}
		return try, err
	}
	return "", fmt.Errorf("%d different copies of it exist already: remove some, or use another folder", maxCopies)
}

func (x *extractor) note(n Note) {
	if !x.noted[n] {
		x.noted[n] = true
		x.notes = append(x.notes, n)
	}
}

// enter makes or finds a folder in the current one, and goes into it. The mode is nil if the archive gives none.
func (x *extractor) enter(name string, mode *fs.FileMode) error {
	parent, setMode := x.here(), mode != nil
	got, err := x.place(name,
		func(try string) error {
			if mode == nil {
				return parent.root.Mkdir(try, 0o777)
			}
			return parent.root.Mkdir(try, ownerAll)
		},
		func(_ string, info fs.FileInfo) bool {
			if info.IsDir() {
				// An existing folder keeps its mode. One that an earlier extraction locked is unlocked meanwhile.
				setMode = setMode && info.Mode() == fs.ModeDir|*mode && *mode&ownerAll != ownerAll
			}
			return info.IsDir()
		})
	if err != nil {
		return err
	}
	next := folder{name: path.Base(name), path: path.Join(parent.path, got)}
	if setMode {
		if err := chmodError(parent.root.Chmod(got, *mode|ownerAll)); err != nil {
			return err
		}
		if *mode&ownerAll != ownerAll {
			x.locked = append(x.locked, lockedFolder{next.path, *mode})
		}
	}
	if next.root, err = parent.root.OpenRoot(got); err == nil {
		x.open = append(x.open, next)
	}
	return err
}

// chmodError forgives file systems that have no modes, such as that of a USB stick.
func chmodError(err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (x *extractor) file(name string, mode fs.FileMode, content io.Reader) error {
	dir := x.here().root
	// O_NONBLOCK spares the runtime's attempts to poll the file.
	f, err := dir.OpenFile(x.temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Remove(x.temp) }()
	size, err := io.CopyBuffer(struct{ io.Writer }{f}, content, x.buf)
	if err := errors.Join(err, chmodError(f.Chmod(mode)), f.Close()); err != nil {
		return err
	}
	_, err = x.place(name,
		func(try string) error { return publish(dir, x.temp, try) },
		func(try string, info fs.FileInfo) bool {
			return info.Mode().IsRegular() && info.Size() == size && x.sameContent(dir, try)
		})
	return err
}

// publish gives the file temp a name, unless that is taken. Only a hard link does so in one step on every system.
func publish(dir *os.Root, temp, name string) error {
	err := dir.Link(temp, name)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	if _, err := dir.Lstat(name); err == nil {
		return fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return dir.Rename(temp, name)
}

// sameContent compares a file with the temporary one. What cannot be read counts as different.
func (x *extractor) sameContent(dir *os.Root, name string) bool {
	fresh, err := dir.Open(x.temp)
	if err != nil {
		return false
	}
	defer fresh.Close()
	old, err := dir.Open(name)
	if err != nil {
		return false
	}
	defer old.Close()
	a, b := x.buf[:bufferSize/2], x.buf[bufferSize/2:]
	for {
		n, err := fresh.Read(a)
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if _, err := io.ReadFull(old, b[:n]); err != nil || !bytes.Equal(a[:n], b[:n]) {
			return false
		}
	}
}

func (x *extractor) link(name, target string) error {
	dir := x.here()
	if !staysInside(target, len(x.open)-1) || x.escapes(path.Join(dir.path, target)) {
		x.note(Note{Name: name, Link: target})
		return nil
	}
	_, err := x.place(name,
		func(try string) error { return dir.root.Symlink(target, try) },
		func(try string, _ fs.FileInfo) bool {
			old, err := dir.root.Readlink(try)
			return err == nil && old == target
		})
	return err
}

// escapes reports whether name leads out of the root through a link that was there before. That is the one refusal of
// os.Root that does not come from the kernel.
func (x *extractor) escapes(name string) bool {
	_, err := x.open[0].root.Stat(name)
	_, fromKernel := errors.AsType[syscall.Errno](err)
	return err != nil && !fromKernel
}
