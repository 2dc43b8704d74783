package job

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"
)

// fileCache reads each list of lines and each folder once, however many steps and tasks name it.
type fileCache struct {
	lines   map[string]lineList
	folders map[string][]fs.DirEntry
}

type lineList struct {
	text []byte
	n    int
}

func newFileCache() *fileCache { return &fileCache{map[string]lineList{}, map[string][]fs.DirEntry{}} }

func (c *fileCache) taskLines(read func(string) ([]byte, error), file string) ([]byte, int, error) {
	l, ok := c.lines[file]
	if !ok {
		data, err := read(file)
		if err != nil {
			return nil, 0, err
		}
		if l.text, l.n, err = taskLines(file, data); err != nil {
			return nil, 0, err
		}
		c.lines[file] = l
	}
	return l.text, l.n, nil
}

// list takes what is no folder for an empty one.
func (c *fileCache) list(read func(string) ([]fs.DirEntry, error), dir string) ([]fs.DirEntry, error) {
	entries, ok := c.folders[dir]
	if !ok {
		var err error
		if entries, err = read(dir); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
		c.folders[dir] = entries
	}
	return entries, nil
}

var globSigns = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`, ",", `\,`)

// QuoteGlob returns a pattern that matches name alone.
func QuoteGlob(name string) string { return globSigns.Replace(name) }

// literalStart returns the text before the first wildcard, and whether that is all.
func literalStart(pattern string) (start string, whole bool) {
	var text []byte
	for i := 0; i < len(pattern); i++ {
		if strings.IndexByte("*?[{", pattern[i]) >= 0 {
			return string(text), false
		}
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		text = append(text, pattern[i])
	}
	return string(text), true
}

// glob calls found with each match, spelled as the pattern is. Unlike doublestar.Glob it does not go through a whole folder
// for a name whose start it knows, which for a task for each file would be quadratic.
func (c *fileCache) glob(read func(string) ([]fs.DirEntry, error), dir, pattern string, found func(string) error) error {
	var walk func(at string, parts []string) error
	walk = func(at string, parts []string) error {
		if len(parts) == 0 {
			return found(path.Clean(at))
		}
		start, whole := literalStart(parts[0])
		if whole && (len(parts) > 1 || start == "..") {
			return walk(at+start+"/", parts[1:])
		}
		entries, err := c.list(read, path.Join(dir, at))
		if err != nil {
			return err
		}
		deep := parts[0] == "**" && len(parts) > 1
		if deep {
			err = walk(at, parts[1:])
		}
		first, _ := slices.BinarySearchFunc(entries, start, func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) })
		for _, e := range entries[first:] {
			name := e.Name()
			switch {
			case err != nil || !strings.HasPrefix(name, start) || whole && name != start:
				return err
			case name[0] == '.' && start == "":
				// As in a shell, a wildcard passes over hidden files.
			case deep && e.IsDir():
				err = walk(at+name+"/", parts)
			case !deep && doublestar.MatchUnvalidated(parts[0], name):
				err = walk(at+name+"/", parts[1:])
			}
		}
		return err
	}
	if path.IsAbs(pattern) {
		dir = "/"
	}
	return walk("", strings.Split(path.Clean(pattern), "/"))
}
