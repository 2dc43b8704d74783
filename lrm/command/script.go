package command

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/lrm"
)

var plainPath = regexp.MustCompile(`^[A-Za-z0-9_./-]+$`)

// StartDir returns where the batch system should start a job. As with Log, an unusual folder is not named to it. The
// script goes there by itself.
func StartDir(dir string) string {
	if !plainPath.MatchString(dir) {
		return "/"
	}
	return dir
}

// Log returns where the batch system should write its own remarks on a job. Each system has characters that it expands
// or splits at in that path, so with an unusual folder the remarks are dropped. The command's output never is.
func Log(dir string) string {
	if !plainPath.MatchString(dir) {
		return "/dev/null"
	}
	return filepath.Join(dir, lrm.LogFile)
}

// Quote makes text one word of a shell command.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Script returns a job script that ends in the request's command, without a line end. The environment that it leaves
// has none of the node's variables, and finds the batch system's commands where submit, the name of one, lies. The
// last words before the command are lead, such as "exec".
func (r *Runner) Script(req lrm.Request, submit, lead string) string {
	var b strings.Builder
	// A command comes first, which ends the search for directives before any text of ours.
	fmt.Fprintf(&b, "#!/bin/sh\ncd %s || exit 1\nexec </dev/null >>%s 2>&1\nunset LC_ALL\n", Quote(req.Dir), lrm.LogFile)
	for _, key := range local {
		if value := r.Getenv(key); value != "" && key != "PATH" {
			fmt.Fprintf(&b, "[ \"$%s\" != %s ] || unset %[1]s\n", key, Quote(value))
		}
	}
	for _, key := range slices.Concat(identity, settings) {
		if value := r.Getenv(key); value != "" {
			fmt.Fprintf(&b, "[ -n \"$%s\" ] || export %[1]s=%s\n", key, Quote(value))
		}
	}
	path := []string{"/usr/local/bin", "/usr/bin", "/bin"}
	if program, err := r.Find(submit); err == nil && !slices.Contains(path, filepath.Dir(program)) {
		path = slices.Insert(path, 0, filepath.Dir(program))
	}
	fmt.Fprintf(&b, "export PATH=%s\n%s", Quote(strings.Join(path, ":")), lead)
	for _, word := range req.Command {
		b.WriteString(" " + Quote(word))
	}
	return b.String()
}

// ScriptFile is where SaveScript puts the script, in Request.Dir.
const ScriptFile = "job.sh"

// SaveScript writes the Script to a file, for a batch system that keeps no copy. An earlier submit may be reading the
// file, so it is replaced whole.
func (r *Runner) SaveScript(req lrm.Request, submit string) error {
	path := filepath.Join(req.Dir, ScriptFile)
	draft := path + "." + rand.Text()
	err := os.WriteFile(draft, []byte(r.Script(req, submit, "exec")+"\n"), 0o644)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
		return Refuse("cannot save the job's script: %v", err)
	}
	return nil
}
