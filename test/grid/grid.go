// Package grid runs the real souk binary for tests and benchmarks: it builds it, starts nodes on loopback and clears
// them away.
package grid

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
)

// Binary is the program under test, in a folder that every account can reach. Main sets it.
var Binary string

var raced bool

// Main builds Binary, and then runs a package's tests. With -race it skips them: the detector would not see into the
// binary, and one that it does see into is too slow and large for most.
func Main(m interface{ Run() int }) int {
	if raced {
		fmt.Println("skipped with -race; package test/mixed runs the binary under the detector")
		return 0
	}
	return MainRaced(m)
}

// MainRaced is Main for tests that with -race run a binary built with it.
func MainRaced(m interface{ Run() int }) int {
	// Tests that start their own binary again, as in a namespace, build it once.
	const built = "SOUK_TEST_BINARY"
	if Binary = os.Getenv(built); Binary != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "souk-bin-")
	if err == nil {
		defer os.RemoveAll(dir)
		Binary = filepath.Join(dir, "souk")
		build := exec.Command("go", "build", fmt.Sprint("-race=", raced), "-o", Binary, "github.com/souk/souk/cmd/souk")
		build.Stderr = os.Stderr
		err = errors.Join(build.Run(), os.Chmod(dir, 0o755), os.Setenv(built, Binary))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building souk:", err)
		return 1
	}
	return m.Run()
}

// Node is one site, and its user's shell.
type Node struct {
	T    testing.TB
	Name string
	// Home is the node's folder, and Dir the user's working folder.
	Home, Dir string
	// Env is added to the environment of every command, and Prefix goes before it.
	Env, Prefix []string
}

// New prepares a site in a folder of its own. When the test ends, its jobs are cancelled and its node is stopped.
func New(t testing.TB, name string) *Node { return NewIn(t, name, t.TempDir()) }

// NewIn is New in a given folder.
func NewIn(t testing.TB, name, dir string) *Node {
	n := &Node{T: t, Name: name, Home: filepath.Join(dir, name), Dir: dir}
	t.Cleanup(n.clear)
	return n
}

// Up starts a site that listens on loopback.
func Up(t testing.TB, name string, flags ...string) *Node {
	t.Helper()
	return New(t, name).Up(append(flags, "--listen", "127.0.0.1:0")...)
}

// Up starts the node.
func (n *Node) Up(flags ...string) *Node {
	n.T.Helper()
	n.Souk(append([]string{"up", "--name", n.Name}, flags...)...)
	return n
}

// Invite starts another site in this one's grid.
func (n *Node) Invite(name string, flags ...string) *Node {
	n.T.Helper()
	return New(n.T, name).Up(append(flags, "--join", n.Souk("invite"))...)
}

// Partner starts the first site of another owner in this one's grid.
func (n *Node) Partner(name string, flags ...string) *Node {
	n.T.Helper()
	return New(n.T, name).Up(append(flags, "--join", n.Souk("invite", "--partner"))...)
}

// Command prepares a souk command.
func (n *Node) Command(args ...string) *exec.Cmd {
	line := slices.Concat(n.Prefix, []string{Binary, "--home", n.Home}, args)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir, cmd.Env = n.Dir, append(os.Environ(), n.Env...)
	return cmd
}

// Outcome is how a command ended.
type Outcome struct {
	Stdout, Stderr string
	Code           int
}

// Try runs a souk command that may fail.
func (n *Node) Try(args ...string) Outcome {
	n.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		n.T.Fatal(err)
	}
	hung := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // The code says it all.
	if !hung.Stop() {
		n.T.Fatalf("%s: souk %q hung:\n%s\n%s", n.Name, args, &stderr, n.Try("explain", "last").Stdout)
	}
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Says checks the exit code, and that standard error has some words.
func (o Outcome) Says(t testing.TB, code int, words ...string) {
	t.Helper()
	if o.Code != code || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(o.Stderr, w) }) {
		t.Errorf("want exit code %d and the words %q, got %+v", code, words, o)
	}
}

// Souk runs a souk command that must succeed, and returns its output without the space around it.
func (n *Node) Souk(args ...string) string {
	n.T.Helper()
	o := n.Try(args...)
	if o.Code != 0 {
		n.T.Fatalf("%s: souk %q exited with %d:\n%s%s", n.Name, args, o.Code, o.Stdout, o.Stderr)
	}
	return strings.TrimSpace(o.Stdout)
}

// JSON runs a souk command that must succeed with --json.
func JSON[T any](n *Node, args ...string) (value T) {
	n.T.Helper()
	if err := json.Unmarshal([]byte(n.Souk(append([]string{"--json"}, args...)...)), &value); err != nil {
		n.T.Fatalf("%s: souk %q: %v", n.Name, args, err)
	}
	return value
}

// Status returns a job's progress.
func (n *Node) Status(job string) api.Status { return JSON[api.Status](n, "status", job) }

// PID returns the node's process id.
func (n *Node) PID() int { return JSON[api.Node](n, "status").PID }

// Kill ends the node with SIGKILL, and returns when it no longer answers.
func (n *Node) Kill() {
	n.T.Helper()
	if err := syscall.Kill(n.PID(), syscall.SIGKILL); err != nil {
		n.T.Fatal(err)
	}
	Await(n.T, n.Name+" to die", func() bool { return n.Try("status").Code != 0 })
}

// AwaitPeers returns once the node has a report from so many sites that are fit for work, itself included.
func (n *Node) AwaitPeers(count int) {
	n.T.Helper()
	Await(n.T, fmt.Sprintf("%s to hear from %d sites", n.Name, count), func() bool {
		peers := JSON[[]api.Peer](n, "peers")
		return len(slices.DeleteFunc(peers, func(p api.Peer) bool { return p.State != "alive" || p.ReportAge == nil || p.Trouble != "" })) == count
	})
}

// Write makes a file in the user's working folder, and returns its path.
func (n *Node) Write(name, content string) string {
	n.T.Helper()
	path := filepath.Join(n.Dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		n.T.Fatal(err)
	}
	return path
}

// Read returns a file of the user's working folder, or nothing if there is none.
func (n *Node) Read(name string) string {
	content, _ := os.ReadFile(filepath.Join(n.Dir, name))
	return string(content)
}

// clear stops the node and deletes its home, which makes its agents end their tasks and leave.
func (n *Node) clear() {
	if log, err := os.ReadFile(filepath.Join(n.Home, "souk.log")); err == nil && n.T.Failed() {
		n.T.Logf("the log of %s ends:\n%s", n.Name, log[max(len(log)-4000, 0):])
	}
	n.Try("down")
	Await(n.T, "the home of "+n.Name+" to go", func() bool { return os.RemoveAll(n.Home) == nil })
}

// Patience is when a test gives up. It only ends a hang, and says nothing about speed.
const Patience = 3 * time.Minute

// Await returns once something holds.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// MemoryMB reads a size from the kernel's status of the node's process: VmRSS is the present, and VmHWM the peak.
func (n *Node) MemoryMB(field string) (mb int) {
	n.T.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	if err != nil {
		n.T.Skipf("this system does not show a process's memory: %v", err)
	}
	_, value, _ := strings.Cut(string(status), field+":")
	_, _ = fmt.Sscan(value, &mb)
	return mb >> 10
}
