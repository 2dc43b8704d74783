package fleet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

var tagForm = regexp.MustCompile(`^souk-([a-z0-9]+)-r?[0-9]+$`)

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

// Tidy reports whether no allocation of this store has a folder.
func (f *Fleet) Tidy() bool {
	tags, err := f.folders()
	return err == nil && !slices.ContainsFunc(tags, func(tag work.Tag) bool { return epochOf(tag) == f.config.Epoch })
}

// awaitTurn holds a mapped account's allocation back until the folders of other origins have gone, which they do only
// after their jobs. Its tasks could read them.
func (a *allocation) awaitTurn() error {
	if a.shape.RunAs == "" {
		return nil
	}
	f := a.fleet
	return f.pace.persist(a.watched, f.pace.stubborn, time.Second, func() error {
		defer f.disk.enter()()
		tags, err := f.folders()
		for _, tag := range tags {
			if shape := f.shapeOf(tag); shape.RunAs == "" || shape.Origin != a.shape.Origin {
				return fmt.Errorf("%s still holds another owner's work; if it stays, end its job and delete it", folder.Of(f.config.WorkDir, tag))
			}
		}
		return err
	})
}

// shapeOf returns the shape of a mapped account's allocation, or zero if that is not known.
func (f *Fleet) shapeOf(tag work.Tag) work.Shape {
	f.mu.Lock()
	a := f.allocations[tag]
	f.mu.Unlock()
	if a != nil && a.shape.RunAs != "" {
		return a.shape
	}
	setup, _ := folder.Of(f.config.WorkDir, tag).Setup()
	return setup.Shape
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
