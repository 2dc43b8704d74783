package login

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Env is KEY=VALUE pairs in which no key repeats. No method changes an Env.
type Env []string

// Key returns the name in a KEY=VALUE pair.
func Key(pair string) string {
	key, _, _ := strings.Cut(pair, "=")
	return key
}

// Get returns the value of a variable, or nothing.
func (e Env) Get(key string) string {
	for _, pair := range e {
		if k, value, _ := strings.Cut(pair, "="); k == key {
			return value
		}
	}
	return ""
}

// Has reports whether a variable is set, even to nothing.
func (e Env) Has(key string) bool {
	return slices.ContainsFunc(e, func(pair string) bool { return Key(pair) == key })
}

// With returns e with these pairs set. A later pair wins.
func (e Env) With(pairs ...string) Env {
	out := make(Env, 0, len(e)+len(pairs))
	place := make(map[string]int, cap(out))
	for _, pair := range slices.Concat(e, pairs) {
		if i, seen := place[Key(pair)]; seen {
			out[i] = pair
		} else {
			place[Key(pair)], out = len(out), append(out, pair)
		}
	}
	return out
}

// Without returns e less the variables whose key drop accepts.
func (e Env) Without(drop func(key string) bool) Env {
	return slices.DeleteFunc(slices.Clone(e), func(pair string) bool { return drop(Key(pair)) })
}

// Find returns the program that a shell in dir would run for a command. The error wraps fs.ErrNotExist if there is
// none, and fs.ErrPermission if there is only something that cannot be run.
func (e Env) Find(command, dir string) (string, error) {
	folders := filepath.SplitList(e.Get("PATH"))
	if strings.Contains(command, "/") {
		folders = []string{""}
	}
	failure := fs.ErrNotExist
	for _, folder := range folders {
		path := command
		if folder != "" {
			path = folder + "/" + command
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		info, err := os.Stat(path)
		switch {
		case err != nil, info.IsDir() && !strings.Contains(command, "/"):
		case !info.IsDir() && unix.Access(path, unix.X_OK) == nil:
			return path, nil
		default:
			failure = fs.ErrPermission
		}
	}
	return "", failure
}

// DependsOnDir reports whether what Find gives for a command can depend on the folder.
func (e Env) DependsOnDir(command string) bool {
	if strings.Contains(command, "/") {
		return !filepath.IsAbs(command)
	}
	return slices.ContainsFunc(filepath.SplitList(e.Get("PATH")), func(folder string) bool { return !filepath.IsAbs(folder) })
}

// ErrNoApptainer says that containers cannot be run.
var ErrNoApptainer = errors.New("neither apptainer nor singularity is on the PATH: load it in the site's set-up lines")

// Apptainer returns the program that runs containers.
func (e Env) Apptainer() (string, error) {
	for _, name := range []string{"apptainer", "singularity"} {
		if path, err := e.Find(name, "/"); err == nil {
			return path, nil
		}
	}
	return "", ErrNoApptainer
}
