package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// maxInlineTotal bounds the content that one spec carries itself, because the spec travels with every request for bids.
const maxInlineTotal = 256 << 10

// InputError is a fault in the user's job or files, as opposed to one of the node.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

// Describe turns a draft into a checked spec that is good for Quote: it reads the files, and uploads nothing. Relative
// paths start from the folder dir.
func Describe(ctx context.Context, draft job.Draft, dir string) (job.Spec, error) {
	spec, _, err := describe(ctx, draft, dir)
	return spec, err
}

// Upload turns a draft into a spec that is good for Submit, and sends the node whatever content it lacks.
//
// A relative path that stays inside dir keeps its name in the task's folder, and any other lands under its base name.
// Content is read twice, and must be the same both times.
func (c *Client) Upload(ctx context.Context, draft job.Draft, dir string) (job.Spec, error) {
	spec, contents, err := describe(ctx, draft, dir)
	if err != nil {
		return spec, err
	}
	for _, content := range contents {
		if err := c.upload(ctx, content); err != nil {
			return spec, err
		}
	}
	return spec, nil
}

// content is a file, a folder's archive or some bytes that a spec refers to.
type content struct {
	name  string
	write func(io.Writer) error
	// ref points into the spec.
	ref *blob.Ref
}

func describe(ctx context.Context, draft job.Draft, dir string) (job.Spec, []content, error) {
	spec := draft.Spec
	spec.Steps = slices.Clone(spec.Steps)
	step := &spec.Steps[0]
	files := draft.Steps[0]
	var send []string
	for _, p := range files.Send {
		send = append(send, p.Name)
	}
	sources, err := locate(send, dir)
	if err != nil {
		return spec, nil, &InputError{err}
	}

	var contents []content
	if step.Script != nil {
		step.Script = new(*step.Script)
		contents = append(contents, content{step.Script.Name, writeBytes(files.Script), &step.Script.Body})
	}
	if len(files.Lines) > 0 {
		contents = append(contents, content{"the lines", writeBytes(files.Lines), &step.Lines})
	}
	step.Inputs = make([]job.Input, len(sources))
	for i, s := range sources {
		step.Inputs[i] = job.Input{Path: s.lands, Mode: uint32(s.info.Mode().Perm()), Folder: s.info.IsDir()}
		contents = append(contents, content{s.given, s.write, &step.Inputs[i].Content})
	}

	room := int64(maxInlineTotal)
	for _, c := range contents {
		start := &head{}
		read, err := c.read(ctx, start)
		if err != nil {
			return spec, nil, err
		}
		if *c.ref = (blob.Ref{Size: read.size, Sum: read.sum()}); read.size <= min(room, blob.MaxInline) {
			*c.ref = blob.Inline(start.data)
			room -= read.size
		}
	}
	if err := spec.Check(); err != nil {
		return spec, nil, &InputError{err}
	}
	return spec, contents, nil
}

// read passes the content to w and returns its digest, as far as it came.
func (c content) read(ctx context.Context, w io.Writer) (*digest, error) {
	read := newDigest()
	err := c.write(io.MultiWriter(untilDone{ctx}, read, w))
	if err != nil && ctx.Err() == nil {
		err = &InputError{fmt.Errorf("cannot send %s: %w", c.name, err)}
	}
	return read, err
}

func (c content) changed() error {
	return &InputError{fmt.Errorf("%s changed while it was being read; submit again once nothing writes to it", c.name)}
}

func (c *Client) upload(ctx context.Context, in content) error {
	if in.ref.Sum == "" {
		again := &head{}
		read, err := in.read(ctx, again)
		if err == nil && (read.size != in.ref.Size || !bytes.Equal(again.data, in.ref.Data)) {
			return in.changed()
		}
		return err
	}
	if has, err := c.HasFile(ctx, in.ref.Sum); has || err != nil {
		return err
	}

	r, w := io.Pipe()
	put := make(chan error, 1)
	go func() {
		put <- c.PutFile(ctx, *in.ref, r)
		r.Close()
	}()
	read, err := in.read(ctx, w)
	w.CloseWithError(err)
	putErr := <-put
	switch {
	case read.size > in.ref.Size, err == nil && !read.matches(*in.ref):
		return in.changed()
	case err != nil && !errors.Is(err, io.ErrClosedPipe):
		return err
	case putErr != nil:
		return fmt.Errorf("uploading %s: %w", in.name, putErr)
	}
	return nil
}

// source is one path that the user sends.
type source struct {
	// given is the user's spelling, path where it is here, and lands where it is in a task's folder.
	given, path, lands string
	info               fs.FileInfo
}

// locate finds all paths before any is read, so that a missing one is an error at once. It drops those that another
// brings along anyway.
func locate(paths []string, dir string) ([]source, error) {
	paths, err := openUp(paths, dir)
	if err != nil {
		return nil, err
	}
	var sources []source
	landed := map[string]source{}
	for _, given := range paths {
		s, err := find(given, dir)
		if err != nil {
			return nil, err
		}
		if other, taken := landed[s.lands]; !taken {
			sources, landed[s.lands] = append(sources, s), s
		} else if !os.SameFile(other.info, s.info) {
			return nil, clash(other, s)
		}
	}
	var kept []source
	for _, s := range sources {
		inside, err := s.within(landed)
		if err != nil {
			return nil, err
		} else if !inside {
			kept = append(kept, s)
		}
	}
	return kept, nil
}

// openUp replaces "." by what is in it if a path from outside has to land among those, because inputs cannot nest.
func openUp(paths []string, dir string) ([]string, error) {
	here := func(path string) bool { return path != "" && filepath.Clean(path) == "." }
	outside := func(path string) bool { return !filepath.IsLocal(path) }
	if !slices.ContainsFunc(paths, here) || !slices.ContainsFunc(paths, outside) {
		return paths, nil
	}
	entries, err := os.ReadDir(dir)
	paths = slices.DeleteFunc(slices.Clone(paths), here)
	for _, e := range entries {
		paths = append(paths, e.Name())
	}
	return paths, err
}

func find(given, dir string) (s source, err error) {
	s = source{given: given, path: given, lands: filepath.Clean(given)}
	if !filepath.IsAbs(given) {
		// Join would resolve ".." by its spelling, which is wrong after a link.
		s.path = dir + "/" + given
	}
	if !filepath.IsLocal(given) {
		s.lands = filepath.Base(filepath.Clean(s.path))
	}
	s.info, err = os.Stat(s.path)
	switch {
	case given == "":
		return s, errors.New("cannot send an empty path")
	case errors.Is(err, fs.ErrNotExist):
		return s, fmt.Errorf("cannot send %s: there is no such file or folder (looked for %s)", given, filepath.Clean(s.path))
	case err != nil:
		return s, fmt.Errorf("cannot send %s: %w", given, errors.Unwrap(err))
	case !filepath.IsLocal(s.lands):
		return s, fmt.Errorf("cannot send %s: it has no name to land under; name the folders in it", given)
	case !s.info.IsDir() && !s.info.Mode().IsRegular():
		return s, fmt.Errorf("cannot send %s: it is a pipe, socket or device; save its content to a file first", given)
	}
	return s, nil
}

// within reports whether s is part of a folder that is sent as well. It is an error if something else is in its way.
func (s source) within(landed map[string]source) (bool, error) {
	for at := s.lands; at != "."; {
		at = filepath.Dir(at)
		above, sent := landed[at]
		if !sent {
			continue
		}
		info, err := os.Stat(above.path + "/" + strings.TrimPrefix(s.lands, at+"/"))
		if err != nil || !os.SameFile(info, s.info) {
			return false, clash(above, s)
		}
		return true, nil
	}
	return false, nil
}

func clash(a, b source) error {
	return fmt.Errorf("cannot send both %s and %s: each needs the name %s in the task's folder; rename one, or send a folder that holds them",
		a.given, b.given, a.lands)
}

func (s source) write(w io.Writer) error {
	if s.info.IsDir() {
		return pack.WriteTree(w, s.path)
	}
	return withFile(s.path, func(f *os.File) error {
		_, err := io.Copy(w, f)
		return err
	})
}

func writeBytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// head keeps as much of what is written to it as could travel inline.
type head struct{ data []byte }

func (h *head) Write(p []byte) (int, error) {
	h.data = append(h.data, p[:min(len(p), blob.MaxInline-len(h.data))]...)
	return len(p), nil
}

// untilDone makes a long read stop when its context ends.
type untilDone struct{ ctx context.Context }

func (u untilDone) Write(p []byte) (int, error) { return len(p), u.ctx.Err() }
