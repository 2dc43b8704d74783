package agent

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/souk/souk/market/job"
)

// A stamp changes whenever its file does. A folder's does not depend on what it holds.
type stamp struct {
	mode              fs.FileMode
	inode             uint64
	size              int64
	written, modified int64
}

func stampOf(info fs.FileInfo) stamp {
	st := info.Sys().(*syscall.Stat_t)
	if info.IsDir() {
		return stamp{mode: info.Mode(), inode: st.Ino}
	}
	return stamp{info.Mode(), st.Ino, info.Size(), info.ModTime().UnixNano(), changeTime(st)}
}

// backdate makes a file older than one tick of any file system's clock, so that the very next write changes its stamp.
func backdate(file string, now time.Time) error {
	return os.Chtimes(file, time.Time{}, now.Add(-time.Minute))
}

// surveyInputs is survey for a folder that held what is in had, and has just been given more.
func surveyInputs(dir string, had map[string]stamp) (map[string]stamp, error) {
	found, err := survey(dir)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for name, s := range found {
		if !s.mode.IsRegular() || s == had[name] {
			continue
		}
		if err := backdate(dir+"/"+name, now); err != nil {
			return nil, err
		}
		info, err := os.Lstat(dir + "/" + name)
		if err != nil {
			return nil, err
		}
		found[name] = stampOf(info)
	}
	return found, nil
}

// survey stamps dir, as ".", and all that is in it. What its owner cannot read is made readable, so that it comes back.
// With an error it still returns all that it could reach.
func survey(dir string) (map[string]stamp, error) { return walk(dir, true) }

// stamps is survey for a folder in which a task is at work, and changes nothing.
func stamps(dir string) (map[string]stamp, error) { return walk(dir, false) }

func walk(dir string, unlock bool) (map[string]stamp, error) {
	found := map[string]stamp{}
	var visit func(name string) error
	visit = func(name string) error {
		file := dir
		if name != "." {
			file += "/" + name
		}
		info, err := os.Lstat(file)
		if err != nil {
			return err
		}
		rights := fs.FileMode(0o400)
		if info.IsDir() {
			rights = 0o500
		}
		if unlock && info.Mode()&rights != rights {
			if err := os.Chmod(file, info.Mode()|rights); err != nil {
				return err
			}
			if info, err = os.Lstat(file); err != nil {
				return err
			}
		}
		if found[name] = stampOf(info); !info.IsDir() {
			return nil
		}
		entries, err := os.ReadDir(file)
		for _, e := range entries {
			err = cmp.Or(err, visit(path.Join(name, e.Name())))
		}
		return err
	}
	return found, visit(".")
}

// compare returns, sorted, what a task made or changed, and whether all that was there before is as it was.
func compare(before, after map[string]stamp) (made []string, intact bool) {
	same := 0
	for name, s := range after {
		if old, known := before[name]; known && old == s {
			same++
		} else if name != "." {
			made = append(made, name)
		}
	}
	slices.Sort(made)
	return made, same == len(before)
}

// narrow returns those of made that a pattern matches, themselves or by a folder above, and those in always. If a
// pattern matches nothing it returns them all, and an error.
func narrow(made, patterns, always []string) ([]string, error) {
	if len(patterns) == 0 {
		return made, nil
	}
	var chosen []string
	used := make([]bool, len(patterns))
	for _, name := range made {
		keep := slices.Contains(always, name)
		for i, pattern := range patterns {
			if (!keep || !used[i]) && covers(pattern, name) {
				keep, used[i] = true, true
			}
		}
		if keep {
			chosen = append(chosen, name)
		}
	}
	if i := slices.Index(used, false); i >= 0 {
		return made, fmt.Errorf("--fetch %.200q matches nothing that the task made, so all that it made comes back", patterns[i])
	}
	return chosen, nil
}

// choose says which of the files that a task made come back, and which are kept for later steps. Those in outputs are
// the files of --output and --error. With an error the task has failed.
func choose(step *job.Step, succeeded bool, made, outputs []string) (back, kept []string, err error) {
	switch {
	case !succeeded || !step.FetchNone && (len(step.Fetch) > 0 || !step.Feeds):
		back, err = narrow(made, step.Fetch, outputs)
	case !step.Feeds:
		back = slices.DeleteFunc(slices.Clone(made), func(name string) bool { return !slices.Contains(outputs, name) })
	}
	if succeeded && err == nil && step.Feeds {
		kept = made
	}
	return back, kept, err
}

func covers(pattern, name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if matches, _ := doublestar.Match(pattern, name); matches {
			return true
		}
	}
	return pattern == "."
}
