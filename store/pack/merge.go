package pack

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
)

// Merge joins untrusted archives into one, in the order given. Each comes with the name of the folder that it is put in,
// and an empty one gives an empty folder. Merge refuses what Extract would, and leaves out a link that leads out of its
// own archive.
func Merge(w io.Writer, parts iter.Seq2[string, []byte]) error {
	a := newArchive(w)
	for prefix, part := range parts {
		if err := a.addArchive(prefix, tar.NewReader(bytes.NewReader(part))); err != nil {
			return fmt.Errorf("cannot pack the files of %.200q: %w", prefix, err)
		}
	}
	return a.close()
}

func (a *archive) addArchive(prefix string, part *tar.Reader) error {
	if err := a.addEntry(prefix, &tar.Header{Name: ".", Typeflag: tar.TypeDir, Mode: 0o755}, part); err != nil {
		return err
	}
	for {
		h, err := part.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read the archive: %w", err)
		}
		names, err := admit(h)
		if len(names) > 0 && (h.Typeflag != tar.TypeSymlink || staysInside(h.Linkname, len(names)-1)) {
			err = a.addEntry(prefix, h, part)
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

// addEntry copies an entry of another archive, with no more than Write would record.
func (a *archive) addEntry(prefix string, from *tar.Header, content io.Reader) error {
	h := header(path.Join(prefix, from.Name), fs.FileMode(from.Mode))
	switch h.Typeflag = from.Typeflag; h.Typeflag {
	case tar.TypeDir:
		h.Name += "/"
	case tar.TypeSymlink:
		h.Linkname = from.Linkname
	default:
		h.Size = from.Size
	}
	if _, err := admit(h); err != nil {
		return err
	}
	if err := a.tar.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	_, err := io.CopyBuffer(a.tar, content, a.buf)
	return err
}
