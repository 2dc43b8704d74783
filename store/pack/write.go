// Package pack is the archive format for folders that travel: those sent with a job, and the files that a task made.
//
// An archive is a plain tar of folders, files and symbolic links with their permission bits. It is sorted and has no
// times or owners, so the same tree always has the same sum. Write and WriteTree make one, and Merge joins several.
// Extract unpacks one that anybody may have made, and never harms what is already there.
package pack

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	bufferSize = 64 << 10
	maxDepth   = 256
)

// Write archives exactly the given entries of root: it does not descend into folders, or follow links. Sockets, pipes
// and devices have no content, and are left out.
func Write(w io.Writer, root *os.Root, paths []string) error {
	a := newArchive(w)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		info, err := root.Lstat(name)
		if err == nil && storable(info) {
			err = a.add(path.Clean(name), info, name, root.OpenFile, root.Readlink)
		}
		if err != nil {
			return err
		}
	}
	return a.close()
}

// WriteTree archives all that lies under dir. A link that leaves dir would dangle at another site, so what it points
// to is stored in its place.
func WriteTree(w io.Writer, dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	a := newArchive(w)
	if err := a.addTree(dir, "", 0, []fs.FileInfo{info}); err != nil {
		return err
	}
	return a.close()
}

type archive struct {
	out *bufio.Writer
	tar *tar.Writer
	buf []byte
}

func newArchive(w io.Writer) *archive {
	out := bufio.NewWriterSize(w, bufferSize)
	return &archive{out: out, tar: tar.NewWriter(out), buf: make([]byte, bufferSize)}
}

func (a *archive) close() error {
	if err := a.tar.Close(); err != nil {
		return err
	}
	return a.out.Flush()
}

// addTree adds the entries of dir under prefix. The way to dir led through the folders in above, and the last depth
// steps of it followed no link.
func (a *archive) addTree(dir, prefix string, depth int, above []fs.FileInfo) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		// Join would resolve a ".." in dir by its spelling, which is wrong after a link.
		source, name := strings.TrimSuffix(dir, "/")+"/"+e.Name(), prefix+e.Name()
		info, followed, err := look(source, depth)
		switch {
		case err != nil:
			return err
		case !storable(info):
			return fmt.Errorf("%s is a socket, pipe or device, which cannot be sent: move it out of the folder", source)
		case slices.ContainsFunc(above, func(up fs.FileInfo) bool { return os.SameFile(up, info) }):
			return fmt.Errorf("%s leads back to a folder that holds it, in a loop: remove the link that does this", source)
		}
		if err := a.add(name, info, source, os.OpenFile, os.Readlink); err != nil {
			return err
		}
		if !info.IsDir() {
			continue
		}
		below := depth + 1
		if followed {
			below = 0
		}
		if err := a.addTree(source, name+"/", below, append(above, info)); err != nil {
			return err
		}
	}
	return nil
}

// look describes source or, if that is a link which would not survive the journey, what it points to.
func look(source string, depth int) (info fs.FileInfo, followed bool, err error) {
	if info, err = os.Lstat(source); err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return info, false, err
	}
	target, err := os.Readlink(source)
	if err != nil || staysInside(target, depth) {
		return info, false, err
	}
	if info, err = os.Stat(source); err != nil {
		return nil, false, fmt.Errorf("%s is a link to %s: %w; mend or remove the link", source, target, errors.Unwrap(err))
	}
	return info, true, nil
}

// staysInside reports whether a link that lies depth folders below the top points inside the tree. A ".." after a name
// does not count as inside, because that name may itself be a link.
func staysInside(target string, depth int) bool {
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if depth--; depth < 0 {
				return false
			}
		default:
			depth = 0
		}
	}
	return target != "" && !filepath.IsAbs(target)
}

func storable(info fs.FileInfo) bool { return info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 }

func header(name string, mode fs.FileMode) *tar.Header {
	// GNU is the one format that takes names of any length and in any encoding as they are.
	return &tar.Header{Format: tar.FormatGNU, Name: name, Mode: int64(mode.Perm()), ModTime: time.Unix(0, 0)}
}

type openFunc func(name string, flag int, perm fs.FileMode) (*os.File, error)

// add writes the entry called name, which info describes and which open or readlink find at source.
func (a *archive) add(name string, info fs.FileInfo, source string, open openFunc, readlink func(string) (string, error)) (err error) {
	if strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("%.200s... lies more than %d folders deep", source, maxDepth)
	}
	h := header(name, info.Mode())
	switch {
	case info.IsDir():
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
		return a.tar.WriteHeader(h)
	case !info.Mode().IsRegular():
		h.Typeflag, h.Mode = tar.TypeSymlink, 0o777
		if h.Linkname, err = readlink(source); err != nil {
			return err
		}
		return a.tar.WriteHeader(h)
	}
	f, err := open(source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := a.tar.WriteHeader(h); err != nil {
		return err
	}
	n, err := io.CopyBuffer(a.tar, io.LimitReader(f, h.Size), a.buf)
	if err == nil && n < h.Size {
		return fmt.Errorf("%s shrank while it was being read: try again once nothing writes to it", source)
	}
	return err
}
