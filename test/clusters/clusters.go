// Package clusters starts real, throw-away batch systems on loopback for tests.
//
// Each cluster lives in its own PID, mount and host-name namespaces: its jobs share this machine's files and loopback,
// but not its process ids. It ends with the test, or with the test binary if that dies first. Every cluster has
// its own folder and ports, so any number run at once, in one test binary or several.
//
// A test that puts a node beside a cluster goes like this:
//
//	c := clusters.OAR(t)                // or Slurm, or GridEngine; skips without SOUK_TEST_CLUSTERS=1
//	souk := c.Install(t, builtProgram)  // where plain accounts and their jobs can run it
//	node := c.Command(append(c.Login(clusters.Researcher), souk, "up")...)
//
// The node finds the batch system by itself, and keeps its files under c.Home(clusters.Researcher), which its jobs
// see too. Login leaves the process an ordinary child of the test, which can signal it and must end it. Then:
//
//	c.Fill(t)                               // another account's long jobs take every core
//	c.Controller(t, "freeze")               // or "thaw", "kill", "start"
//	c.Queue(t, clusters.Researcher)         // the account's jobs that wait or run
//	len(c.Jobs(t, clusters.Researcher))     // how many it has ever submitted
package clusters

import (
	"bufio"
	"bytes"
	"embed"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// The scripts are embedded so that a test binary runs anywhere, and is run again when one of them changes.
//
//go:embed lib.sh *-up.sh
var scripts embed.FS

// Cluster is a running batch system.
type Cluster struct {
	// Env is what to add to the environment to use the cluster.
	Env []string
	// WorkDir is a folder that every account can reach and write, in jobs too.
	WorkDir string
	// Prefix goes before a command that must be of the account that the jobs run as. It is As("oaruser") on OAR, which
	// refuses jobs from root, and empty elsewhere.
	Prefix []string

	dir, script string
}

// The plain accounts, for As. They exist only inside a cluster.
const (
	Researcher = "researcher"
	Other      = "other"
)

// Option is a setting of a cluster.
type Option string

// Nodes sets the number of hosts, 18 at most: by default 2, or 1 on Grid Engine.
func Nodes(n int) Option { return Option("LRM_NODES=" + strconv.Itoa(n)) }

// Cores sets the cores of each host: by default 16, or 32 on Grid Engine.
func Cores(n int) Option { return Option("LRM_CORES=" + strconv.Itoa(n)) }

// GPUs gives each host n GPUs of the type "fake".
func GPUs(n int) Option { return Option("LRM_GPUS=" + strconv.Itoa(n)) }

// SlurmConf adds lines to slurm.conf. Give it once.
func SlurmConf(lines ...string) Option { return Option("LRM_SLURM_CONF=" + strings.Join(lines, "\n")) }

// Slurm starts a cluster with the hosts n1, n2 and so on, 2 GB a core, and the partition "batch".
func Slurm(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	return start(t, "slurm", opts)
}

// GridEngine starts a cell with the hosts localhost, n2 and so on, the queue "all.q", and the parallel environments
// "smp" and "mpi".
func GridEngine(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	return start(t, "gridengine", opts)
}

// OAR starts a cluster with the hosts n1, n2 and so on, and the queue "default".
func OAR(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	c := start(t, "oar", opts)
	c.Prefix = c.As("oaruser")
	return c
}

// CondorTools returns the folder of HTCondor's client tools. There is no pool behind them.
func CondorTools(t testing.TB) string {
	t.Helper()
	Require(t)
	cache, err := os.UserCacheDir()
	must(t, err)
	return filepath.Join(cache, "souk-htcondor", "bin")
}

// Require skips the test unless tests on real batch systems were asked for.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv("SOUK_TEST_CLUSTERS") != "1" {
		t.Skip("needs a real batch system: as root on Debian 12, run test/clusters/install.sh and set SOUK_TEST_CLUSTERS=1")
	}
}

func start(t testing.TB, system string, opts []Option) *Cluster {
	t.Helper()
	Require(t)
	// Not t.TempDir: other accounts must reach it, and Unix sockets need a short path.
	top, err := os.MkdirTemp("/tmp", "souk-"+system+"-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(top)) })
	must(t, os.Chmod(top, 0o755))
	must(t, os.CopyFS(top, scripts))
	c := &Cluster{dir: filepath.Join(top, "c"), script: filepath.Join(top, system+"-up.sh")}
	c.WorkDir = filepath.Join(c.dir, "work")
	must(t, os.Chmod(c.script, 0o755))

	// The script holds the cluster until its input ends, as it also does when this process dies. Its own session keeps
	// it from dying along with us.
	hold := exec.Command("sh", "-c", `"$@" 2>"$0/start.log" && rm -rf "$0"`,
		top, c.script, "--hold", c.dir, strconv.Itoa(claimPorts(t)))
	hold.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	for _, o := range opts {
		hold.Env = append(hold.Env, string(o))
	}
	hold.Env = append(hold.Env, "PATH=/usr/bin:/bin")
	in, err := hold.StdinPipe()
	must(t, err)
	out, err := hold.StdoutPipe()
	must(t, err)
	must(t, hold.Start())
	t.Cleanup(func() {
		in.Close()
		if err := hold.Wait(); err != nil {
			t.Errorf("%s: %v\n%s", system, err, c.logs())
		}
	})
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Fatalf("%s did not start", system)
	}

	exports, err := os.ReadFile(filepath.Join(c.dir, "env"))
	must(t, err)
	for line := range strings.Lines(string(exports)) {
		c.Env = append(c.Env, os.ExpandEnv(strings.TrimSpace(strings.TrimPrefix(line, "export "))))
	}
	return c
}

// claimPorts returns the first of a block of free ports below the ephemeral range. Listening on the block's last port
// keeps other test processes out of it.
func claimPorts(t testing.TB) int {
	t.Helper()
	const first, block, blocks = 20000, 20, 600
	listen := func(port int) (net.Listener, error) { return net.Listen("tcp4", "127.0.0.1:"+strconv.Itoa(port)) }
next:
	for _, i := range rand.Perm(blocks) {
		base := first + i*block
		claim, err := listen(base + block - 1)
		if err != nil {
			continue
		}
		for port := base; port < base+block-1; port++ {
			l, err := listen(port)
			if err != nil {
				claim.Close()
				continue next
			}
			l.Close()
		}
		t.Cleanup(func() { claim.Close() })
		return base
	}
	t.Fatalf("no %d free ports in a row from %d up", block, first)
	return 0
}

// logs returns the end of each log of the cluster.
func (c *Cluster) logs() string {
	files, _ := filepath.Glob(filepath.Join(c.dir, "log", "*"))
	var b strings.Builder
	for _, f := range append(files, filepath.Join(c.dir, "..", "start.log")) {
		text, _ := os.ReadFile(f)
		fmt.Fprintf(&b, "== %s\n%s\n", filepath.Base(f), text[max(len(text)-1000, 0):])
	}
	return b.String()
}

// As returns what to put before a command to run it inside the cluster as a plain account, with that account's HOME.
// The account must be able to reach the program and the working folder. Process ids that the command reports count
// inside, so signal them with As too. Whatever it leaves running ends with the cluster.
func (c *Cluster) As(account string) []string {
	return []string{filepath.Join(c.dir, "bin", "as-"+account)}
}

// Login is like As, for a program on a login node. The command gets Env, and sees the cluster's accounts and
// configuration, but it keeps the process id that the caller started, and does not end with the cluster.
func (c *Cluster) Login(account string) []string {
	return []string{filepath.Join(c.dir, "bin", "login-"+account)}
}

// Home returns the home folder of a plain account.
func (c *Cluster) Home(account string) string { return filepath.Join(c.dir, "home", account) }

// Install copies a program to where every account can run it, in jobs too, and returns its path there.
func (c *Cluster) Install(t testing.TB, program string) string {
	t.Helper()
	path := filepath.Join(c.dir, "bin", filepath.Base(program))
	// Were this process to write the file, a fork in another test could hold it open, and so too busy to run.
	c.Run(t, "install", "-m", "755", program, path)
	return path
}

// Command prepares a command in WorkDir, with Env added.
func (c *Cluster) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("env", args...) // env looks the program up in the cluster's PATH.
	cmd.Dir = c.WorkDir
	cmd.Env = append(cmd.Environ(), c.Env...)
	return cmd
}

// Run runs a Command that must succeed, and returns its standard output without the space around it.
func (c *Cluster) Run(t testing.TB, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := c.Command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Controller stages an outage, during which jobs keep running. The action is "kill", "start", "freeze" or "thaw".
func (c *Cluster) Controller(t testing.TB, action string) {
	t.Helper()
	c.Run(t, c.script, "--controller", c.dir, action)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
