package fleet

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

var tagForm = regexp.MustCompile(`^souk-([a-z0-9]+)-[0-9]+$`)

// epochOf returns the store epoch in a tag, or nothing if it is not one.
func epochOf(tag work.Tag) string {
	if match := tagForm.FindStringSubmatch(string(tag)); match != nil {
		return match[1]
	}
	return ""
}

// Sweep clears away, in the background, the folders and jobs of this store's allocations that the seller has
// forgotten, and copies of the program that no allocation needs. Folders of other stores are left alone: even one
// whose job is over may hold results that its node has yet to read.
func (f *Fleet) Sweep(known []work.Tag) {
	known = slices.Clone(known)
	ours := map[string]bool{f.config.Epoch: true}
	for _, tag := range known {
		ours[epochOf(tag)] = true
	}
	f.background(func() {
		tags, err := f.folders()
		f.mu.Lock()
		for _, tag := range tags {
			if ours[epochOf(tag)] && !slices.Contains(known, tag) && f.allocations[tag] == nil {
				f.add(negotiation.Command{Tag: tag, Verb: negotiation.Forget})
			}
		}
		f.mu.Unlock()
		if err := errors.Join(err, f.program.sweep(f.programsInUse)); err != nil {
			f.config.Log.Warn("cannot tidy the work folder", "error", err)
		}
	})
}

// folders lists the allocations, of any store, that have a folder.
func (f *Fleet) folders() ([]work.Tag, error) {
	entries, err := os.ReadDir(f.config.WorkDir)
	var tags []work.Tag
	for _, e := range entries {
		if tag := work.Tag(e.Name()); e.IsDir() && epochOf(tag) != "" {
			tags = append(tags, tag)
		}
	}
	return tags, err
}

func (f *Fleet) programsInUse() (map[string]bool, error) {
	tags, err := f.folders()
	names := map[string]bool{}
	for _, tag := range tags {
		path, _ := folder.Of(f.config.WorkDir, tag).Submitted()
		names[filepath.Base(path)] = true
	}
	return names, err
}
