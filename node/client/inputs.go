package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/store/blob"
)

const (
	// maxInlineTotal bounds the content that one spec carries itself, because the spec travels with every request for bids.
	maxInlineTotal = 256 << 10
	// uploadsAtOnce hides round trips, and lets the node's syncs share commits of its file system.
	uploadsAtOnce = 32
)

// InputError is a fault in the user's job or files, as opposed to one of the node.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

// Describe turns a draft into a checked spec that is good for Quote: it reads the files, and uploads nothing.
func Describe(ctx context.Context, draft job.Draft) (job.Spec, error) {
	spec, _, err := describe(ctx, draft, (*job.Spec).Check)
	return spec, err
}

// Upload turns a draft into a spec that is good for Submit, and sends the node whatever content it lacks. It sends nothing
// unless all of it can be read. For a draft with Via, call it on Holder's client.
//
// A relative path that stays inside its folder keeps its name in the task's folder, and any other lands under its base name.
// A path is read once for its sum and once more to be sent, however many tasks need it, and must be the same both times.
func (c *Client) Upload(ctx context.Context, draft job.Draft) (job.Spec, error) {
	spec, contents, err := describe(ctx, draft, (*job.Spec).Check)
	if err != nil {
		return spec, err
	}
	return spec, c.uploadAll(ctx, contents)
}

// Holder returns the client of the site that is to hold a draft's job, or refuses a job that cannot be held there.
func (c *Client) Holder(ctx context.Context, draft job.Draft) (*Client, error) {
	if draft.Via == "" {
		return c, nil
	}
	if draft.Spec.Here {
		if node, err := c.At("").Node(ctx); err != nil {
			return nil, err
		} else if node.Name != draft.Via {
			return nil, &InputError{fmt.Errorf(
				"--via: a #SBATCH script runs in this folder at this site, which %s cannot do; add --send, --chdir or --sites", draft.Via)}
		}
	}
	return c.At(draft.Via), nil
}

func (c *Client) uploadAll(ctx context.Context, contents []*content) error {
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(uploadsAtOnce)
	sent := map[blob.Sum]bool{}
	for _, in := range contents {
		if in.ref.Sum == "" || !sent[in.ref.Sum] {
			sent[in.ref.Sum] = true
			uploads.Go(func() error { return c.upload(ctx, in) })
		}
	}
	return uploads.Wait()
}

// hasAnswer reports whether err is a node's refusal, and not its silence.
func hasAnswer(err error) bool {
	_, refused := errors.AsType[*api.Error](err)
	return refused
}

// content is a file, a folder's archive or some bytes that a spec refers to.
type content struct {
	// where is the place at which the user first named it.
	name, where string
	write       func(io.Writer) error
	// uses point into the spec, and each becomes ref.
	uses []*blob.Ref
	ref  blob.Ref
}

// manifest gathers the distinct content of a spec.
type manifest struct {
	locator
	contents       []*content
	byPath, byText map[string]*content
}

func describe(ctx context.Context, draft job.Draft, check func(*job.Spec) error) (job.Spec, []*content, error) {
	spec := draft.Spec
	spec.Steps = slices.Clone(spec.Steps)
	if len(draft.Steps) != len(spec.Steps) {
		return spec, nil, &InputError{fmt.Errorf("the draft has %d steps, and the files of %d", len(spec.Steps), len(draft.Steps))}
	}
	m := manifest{locator: locator{}, byPath: map[string]*content{}, byText: map[string]*content{}}
	for i, files := range draft.Steps {
		if err := m.addStep(&spec.Steps[i], files); err != nil {
			return spec, nil, &InputError{err}
		}
	}
	room := int64(maxInlineTotal)
	for _, c := range m.contents {
		start := &head{}
		read, err := c.read(ctx, start)
		if err != nil {
			return spec, nil, err
		}
		c.ref = blob.Ref{Size: read.size, Sum: read.sum()}
		if copies := read.size * int64(len(c.uses)); read.size <= blob.MaxInline && copies <= room {
			c.ref, room = blob.Inline(start.data), room-copies
		}
		for _, use := range c.uses {
			*use = c.ref
		}
	}
	if err := check(&spec); err != nil {
		return spec, nil, &InputError{err}
	}
	return spec, m.contents, nil
}

func (m *manifest) addStep(step *job.Step, files job.StepFiles) error {
	if step.Script != nil {
		step.Script = new(*step.Script)
		m.addText(step.Script.Name, files.Script, &step.Script.Body)
	}
	if len(files.Lines) > 0 {
		m.addText("the lines", files.Lines, &step.Lines)
	}
	common, err := m.locate(files.Send, nil)
	if err != nil {
		return err
	}
	step.Inputs = make([]job.Input, len(common))
	for i, s := range common {
		m.addSource(s, &step.Inputs[i])
	}
	own, err := m.locateEach(files.Each, common)
	if err != nil {
		return err
	}
	step.Each = make([]job.TaskInput, len(own))
	for i, s := range own {
		step.Each[i].Task = s.task
		m.addSource(s, &step.Each[i].Input)
	}
	return nil
}

func (m *manifest) addText(name string, text []byte, use *blob.Ref) {
	m.add(m.byText, string(text), content{name: name, write: writeBytes(text)}, use)
}

func (m *manifest) addSource(s source, in *job.Input) {
	*in = job.Input{Path: s.lands, Mode: uint32(s.info.Mode().Perm()), Folder: s.info.IsDir()}
	m.add(m.byPath, s.path, content{name: s.Name, where: s.Where, write: s.write}, &in.Content)
}

func (m *manifest) add(known map[string]*content, key string, c content, use *blob.Ref) {
	if known[key] == nil {
		known[key] = &c
		m.contents = append(m.contents, &c)
	}
	known[key].uses = append(known[key].uses, use)
}

// read passes the content to w and returns its digest, as far as it came.
func (c *content) read(ctx context.Context, w io.Writer) (*digest, error) {
	read := newDigest()
	err := c.write(io.MultiWriter(untilDone{ctx}, read, w))
	if err != nil && ctx.Err() == nil {
		err = &InputError{placed(c.where, fmt.Errorf("cannot send %s: %w", c.name, err))}
	}
	return read, err
}

func (c *content) changed() error {
	return &InputError{placed(c.where, fmt.Errorf("%s changed while it was being read; submit again once nothing writes to it", c.name))}
}

func (c *Client) upload(ctx context.Context, in *content) error {
	if in.ref.Sum == "" {
		again := &head{}
		read, err := in.read(ctx, again)
		if err == nil && (read.size != in.ref.Size || !bytes.Equal(again.data, in.ref.Data)) {
			return in.changed()
		}
		return err
	}
	// The answer to that question has no body, so the reason for a refusal must come from the upload.
	if has, err := c.HasFile(ctx, in.ref.Sum); has || Away(err) || err != nil && !hasAnswer(err) {
		return err
	}

	r, w := io.Pipe()
	put := make(chan error, 1)
	go func() {
		put <- c.PutFile(ctx, in.ref, r)
		r.Close()
	}()
	read, err := in.read(ctx, w)
	w.CloseWithError(err)
	putErr := <-put
	switch {
	case read.size > in.ref.Size, err == nil && !read.matches(in.ref):
		return in.changed()
	case err != nil && !errors.Is(err, io.ErrClosedPipe):
		return err
	case putErr != nil:
		return fmt.Errorf("uploading %s: %w", in.name, putErr)
	}
	return nil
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
