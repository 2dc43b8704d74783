package client

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/pack"
)

// source is one path that the user sends.
type source struct {
	job.Path
	// path is where it is here, and lands where it is in a task's folder.
	path, lands string
	info        fs.FileInfo
	// task is set for a path of one task alone.
	task int
}

// locator finds all paths before any is read, so that a missing one is an error at once. It looks at each path once.
type locator map[string]fs.FileInfo

// placed leads an error with the file and line, or the flag, that it is about.
func placed(where string, err error) error {
	if where == "" || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", where, err)
}

// locate drops the paths that another brings along anyway, be it one of these or of common, which is by where each lands.
func (l locator) locate(paths []job.Path, common map[string]source) ([]source, error) {
	paths, err := openUp(paths)
	if err != nil {
		return nil, err
	}
	var sources []source
	landed := map[string]source{}
	at := func(name string) (source, bool) {
		if s, taken := landed[name]; taken {
			return s, true
		}
		s, taken := common[name]
		return s, taken
	}
	for _, given := range paths {
		s, err := l.find(given)
		if err != nil {
			return nil, placed(given.Where, err)
		}
		if other, taken := at(s.lands); !taken {
			sources, landed[s.lands] = append(sources, s), s
		} else if !os.SameFile(other.info, s.info) {
			return nil, clash(other, s)
		}
	}
	var kept []source
	for _, s := range sources {
		inside, err := s.within(at)
		if err != nil {
			return nil, err
		} else if !inside {
			kept = append(kept, s)
		}
	}
	return kept, nil
}

// locateEach finds each task's own paths, beside those that all tasks have.
func (l locator) locateEach(paths []job.TaskPath, common []source) (all []source, err error) {
	landed := map[string]source{}
	for _, s := range common {
		landed[s.lands] = s
	}
	for len(paths) > 0 {
		var own []job.Path
		task := paths[0].Task
		for ; len(paths) > 0 && paths[0].Task == task; paths = paths[1:] {
			own = append(own, paths[0].Path)
		}
		sources, err := l.locate(own, landed)
		if err != nil {
			return nil, err
		}
		for _, s := range sources {
			s.task = task
			all = append(all, s)
		}
	}
	return all, nil
}

// openUp replaces "." by what is in it if a path from elsewhere has to land among those, because inputs cannot nest.
func openUp(paths []job.Path) ([]job.Path, error) {
	i := slices.IndexFunc(paths, func(p job.Path) bool { return p.Name != "" && filepath.Clean(p.Name) == "." })
	if i < 0 {
		return paths, nil
	}
	here := paths[i]
	if !slices.ContainsFunc(paths, func(p job.Path) bool { return !filepath.IsLocal(p.Name) || p.Dir != here.Dir }) {
		return paths, nil
	}
	entries, err := os.ReadDir(here.Dir)
	if err != nil {
		return nil, placed(here.Where, err)
	}
	paths = slices.Delete(slices.Clone(paths), i, i+1)
	for _, e := range entries {
		paths = append(paths, job.Path{Name: e.Name(), Dir: here.Dir, Where: here.Where})
	}
	return openUp(paths)
}

func (l locator) find(given job.Path) (s source, err error) {
	s = source{Path: given, path: from(given.Dir, given.Name), lands: filepath.Clean(given.Name)}
	if !filepath.IsLocal(s.Name) {
		s.lands = filepath.Base(filepath.Clean(s.path))
	}
	if s.info = l[s.path]; s.info == nil {
		s.info, err = os.Stat(s.path)
		l[s.path] = s.info
	}
	switch {
	case s.Name == "":
		return s, errors.New("cannot send an empty path")
	case errors.Is(err, fs.ErrNotExist):
		return s, fmt.Errorf("cannot send %s: there is no such file or folder (looked for %s)", s.Name, filepath.Clean(s.path))
	case err != nil:
		return s, fmt.Errorf("cannot send %s: %w", s.Name, errors.Unwrap(err))
	case !filepath.IsLocal(s.lands):
		return s, fmt.Errorf("cannot send %s: it has no name to land under; name the folders in it", s.Name)
	case !s.info.IsDir() && !s.info.Mode().IsRegular():
		return s, fmt.Errorf("cannot send %s: it is a pipe, socket or device; save its content to a file first", s.Name)
	}
	return s, nil
}

// from returns where a path leads from a folder. Join would resolve ".." by its spelling, which is wrong after a link.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + strings.TrimPrefix(path, "./")
}

// within reports whether s is part of a folder that is sent as well. It is an error if something else is in its way.
func (s source) within(landed func(name string) (source, bool)) (bool, error) {
	for at := s.lands; at != "."; {
		at = filepath.Dir(at)
		above, sent := landed(at)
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
	return placed(b.Where, fmt.Errorf(
		"cannot send both %s and %s: each needs the name %s in the task's folder; rename one, or send a folder that holds them", a.Name, b.Name, a.lands))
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
