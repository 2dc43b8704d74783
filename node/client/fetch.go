package client

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// Fetched is what Fetch brought back.
type Fetched struct {
	Job string `json:"job"`
	// Folder is where the files are. It is empty if there were none, and then it was not made.
	Folder string `json:"folder"`
	Files  int    `json:"files"`
	Bytes  int64  `json:"bytes"`
	// Notes tell of files that are not under their own name, because something different had it, and of links left out.
	Notes []string `json:"notes"`
	// Partial is set if the job had not ended, so that more may come.
	Partial bool `json:"partial"`
}

// Fetch unpacks the files that a job's tasks have made, failed tasks included, or those of a step or a task. They go to
// into, or else the job's own Into, or else souk-JOB in the working folder, each task's under its Folder. Nothing is
// overwritten, and fetching again is harmless. Only when a whole job's files are on disk is the node told so.
func (c *Client) Fetch(ctx context.Context, id, into string) (Fetched, error) {
	id, status, err := c.Pin(ctx, id)
	if err != nil {
		return Fetched{}, err
	}
	whole, _ := job.ParseID(id) // Pin wrote it.
	part := whole.Step != "" || whole.HasIndex && (status.Array || status.Workflow)
	whole.Step, whole.HasIndex = "", false

	f := &fetcher{client: c.For(id), folder: cmp.Or(into, status.Into, "souk-"+whole.String())}
	f.Fetched = Fetched{Job: id, Notes: []string{}, Partial: !status.State.Ended()}
	for task, err := range c.Tasks(ctx, id, api.TaskQuery{Outputs: true, Eventful: true}) {
		if err != nil {
			return f.Fetched, err
		}
		sub := filepath.Clean(task.Folder)
		if task.Folder == "" && status.Array { // A site with an older version names no folder.
			sub = strconv.Itoa(task.Index)
		}
		if !filepath.IsLocal(sub) {
			return f.Fetched, fmt.Errorf("the node puts the files of %s in %.200q, which is outside the job's folder", task.Name, sub)
		}
		if err := f.unpack(ctx, task.Made, sub); err != nil {
			return f.Fetched, fmt.Errorf("fetching the files of %s: %w", task.Name, err)
		}
	}
	if err := f.unsynced.sync(); err != nil {
		return f.Fetched, fmt.Errorf("writing %s to disk: %w", f.folder, err)
	}
	if !status.Unfetched || part {
		return f.Fetched, nil
	}
	return f.Fetched, c.MarkFetched(ctx, whole.String(), status.Revision)
}

type fetcher struct {
	Fetched
	client   *Client
	folder   string
	unsynced unsynced
}

// unpack reads an archive twice, so that nothing of a damaged one reaches the user's folder.
func (f *fetcher) unpack(ctx context.Context, made blob.Ref, sub string) error {
	if made.IsZero() {
		return nil
	}
	entries, err := f.survey(ctx, made)
	if err != nil || len(entries) == 0 {
		return err
	}
	root, err := f.open(sub)
	if err != nil {
		return err
	}
	defer root.Close()
	archive, err := f.client.Open(ctx, made)
	if err != nil {
		return err
	}
	defer archive.Close()
	notes, err := pack.Extract(archive, root)
	for _, note := range notes {
		if note.SavedAs == "" {
			f.Files-- // It is a link that was left out.
		}
		f.Notes = append(f.Notes, fmt.Sprintf("in %s, %s", filepath.Join(f.folder, sub), note))
		f.unsynced.all = true
	}
	if err != nil {
		return err
	}
	for _, e := range entries {
		name := filepath.Join(sub, e.name)
		if e.kind != tar.TypeDir {
			f.Files++
			f.Bytes += e.size
		}
		if e.kind == tar.TypeSymlink {
			name = filepath.Dir(name)
		}
		f.unsynced.add(name)
	}
	_, err = io.Copy(io.Discard, archive) // Its end holds the verdict on what was read.
	return err
}

type entry struct {
	name string
	kind byte
	size int64
}

// survey verifies an archive and lists it.
func (f *fetcher) survey(ctx context.Context, made blob.Ref) ([]entry, error) {
	archive, err := f.client.Open(ctx, made)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	var entries []entry
	for list := tar.NewReader(archive); ; {
		h, err := list.Next()
		if err == nil {
			entries = append(entries, entry{h.Name, h.Typeflag, h.Size})
			continue
		}
		if _, damage := io.Copy(io.Discard, archive); damage != nil {
			return nil, damage
		} else if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("cannot read the archive: %w", err)
		}
		return entries, nil
	}
}

// open makes and opens one task's folder.
func (f *fetcher) open(sub string) (*os.Root, error) {
	if f.Folder == "" {
		if err := f.unsynced.makeFolder(f.folder); err != nil {
			return nil, fmt.Errorf("%w; choose another folder with --into", err)
		}
		f.Folder = f.folder
	}
	top, err := os.OpenRoot(f.folder)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	if err := top.MkdirAll(sub, 0o777); err != nil {
		return nil, fmt.Errorf("in %s: %w; choose another folder with --into", f.folder, err)
	}
	return top.OpenRoot(sub)
}
