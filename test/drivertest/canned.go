package drivertest

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
)

// Canned is a folder of commands that record how they were called and give set answers. The account is "alice".
type Canned struct {
	t   testing.TB
	dir string
}

// Can makes commands from shell scripts, which Print and Fail help to write.
func Can(t testing.TB, scripts map[string]string) Canned {
	t.Helper()
	c := Canned{t, t.TempDir()}
	writeScript(t, filepath.Join(c.dir, "id"), "echo alice")
	for name, script := range scripts {
		writeScript(t, filepath.Join(c.dir, name), `echo "$*" >>"$0.args"; /bin/cat >"$0.input"`+"\n"+script)
	}
	return c
}

// Print returns a script that prints the text.
func Print(text string) string { return "printf %s " + command.Quote(text) }

// Fail returns a script that prints the text as an error, and exits with the code.
func Fail(code int, text string) string {
	return fmt.Sprintf("%s >&2; exit %d", Print(text+"\n"), code)
}

// Options leads a driver to the commands.
func (c Canned) Options() lrm.Options {
	return lrm.Options{Env: []string{"PATH=" + c.dir + ":/usr/bin:/bin"}}
}

// Request returns a request for one core.
func (c Canned) Request() lrm.Request {
	r := lrm.Request{Tag: "souk-1-1", Dir: c.dir, Command: []string{"/bin/true"}}
	r.Shape.Size.CPUs = 1
	return r
}

// Calls returns the arguments of each call of a command, a line each.
func (c Canned) Calls(name string) string { return strings.TrimSpace(c.read(name + ".args")) }

// Input returns the standard input of the last call of a command.
func (c Canned) Input(name string) string { return c.read(name + ".input") }

func (c Canned) read(file string) string {
	text, err := os.ReadFile(filepath.Join(c.dir, file))
	if !os.IsNotExist(err) {
		must(c.t, err)
	}
	return string(text)
}

// Equal fails the test if there was an error, or the values differ.
func Equal[T any](t testing.TB, got T, err error, want T) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("error %v\n got %+v\nwant %+v", err, got, want)
	}
}

// Sound fails the test if a snapshot holds what no cluster could, whatever output it was read from.
func Sound(t testing.TB, snap availability.Snapshot) {
	t.Helper()
	for _, p := range snap.Partitions {
		for _, h := range p.Hosts {
			if min(h.FreeCPUs, h.FreeGPUs, h.MemMB) < 0 || h.FreeCPUs > h.CPUs || h.FreeGPUs > h.GPUs || h.Down && h.FreeCPUs > 0 {
				t.Errorf("a host is %+v", h)
			}
		}
		for _, b := range slices.Concat(p.Running, p.Waiting) {
			if min(b.CPUs, b.GPUs) < 0 || b.Time < 0 || strings.ContainsFunc(p.Name+b.Name, unicode.IsControl) {
				t.Errorf("a job in %q is %+v", p.Name, b)
			}
		}
	}
}

func writeScript(t testing.TB, path, body string) {
	t.Helper()
	// A process forked while the file is open would make it too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o755))
}
