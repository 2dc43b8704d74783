// Package drivertest is the conformance suite of lrm.Driver, and what the drivers' own tests share.
//
// A test describes a Site, usually with OnCluster, and passes it to Run. For a system that cannot run here, Canned
// stands in for its commands.
package drivertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/clusters"
)

// Site is a batch system with room for at least 16 cores at once.
type Site struct {
	// Driver is under test.
	Driver lrm.Driver
	// WorkDir holds the allocations' folders.
	WorkDir string

	// Cluster and the fields below are zero for a driver that has no batch system behind it. Each of its hosts has two
	// GPUs.
	Cluster *clusters.Cluster
	// Stranger is the same driver for another account.
	Stranger lrm.Driver
	// Operator is the same driver for an account that may make reservations, if the system has them.
	Operator lrm.Driver
	// Query is a shell command that succeeds if the batch system's commands work.
	Query string
}

// secret is in the node's environment, and must reach no job.
const secret = "hunter2"

// OnCluster returns a site whose drivers act as plain accounts of a real cluster, from an environment full of
// variables that would mislead the batch system. The driver's commands are those named.
func OnCluster[D lrm.Driver](t *testing.T, c *clusters.Cluster, newDriver func(lrm.Options) D, commands []string) Site {
	t.Helper()
	s := Site{Cluster: c, WorkDir: c.WorkDir}
	s.Driver = newDriver(lrm.Options{Env: EnvAs(t, c, clusters.Researcher, commands)})
	s.Stranger = newDriver(lrm.Options{Env: EnvAs(t, c, clusters.Other, commands)})
	s.Operator = s.Driver
	return s
}

// EnvAs returns an environment in which the commands run as a plain account.
func EnvAs(t *testing.T, c *clusters.Cluster, account string, commands []string) []string {
	t.Helper()
	bin := filepath.Join(c.WorkDir, "bin-"+account)
	must(t, os.MkdirAll(bin, 0o755))
	for _, name := range append([]string{"id"}, commands...) {
		// Inside a job the caller is that account already.
		writeScript(t, filepath.Join(bin, name), fmt.Sprintf(`[ "$(/usr/bin/id -u)" = 0 ] || exec /usr/bin/%s "$@"
exec %s /usr/bin/%[1]s "$@"`, name, c.As(account)[0]))
	}
	return append([]string{
		"API_TOKEN=" + secret, "SLURM_JWT=" + secret, "SLURM_JOB_NAME=" + secret, "LD_LIBRARY_PATH=/" + secret,
		"SBATCH_PARTITION=nowhere", "SQUEUE_STATES=BOOT_FAIL", "SCANCEL_PARTITION=nowhere", "SINFO_PARTITION=nowhere",
		"SGE_TASK_ID=" + secret, "JOB_NAME=" + secret, "OAR_JOB_KEY_FILE=/" + secret, "SLURM_TIME_FORMAT=relative", "LANG=fr_FR.UTF-8",
	}, append(c.Env[:len(c.Env):len(c.Env)], "PATH="+bin+":/usr/bin:/bin:/"+secret)...)
}

var tags atomic.Int64

// Tag returns a new tag.
func Tag() work.Tag { return work.Tag(fmt.Sprintf("souk-7e57-%d", tags.Add(1))) }

// Request returns a request for one core and five minutes that runs a shell script in a new folder.
func (s Site) Request(t *testing.T, script string) lrm.Request {
	t.Helper()
	r := lrm.Request{Tag: Tag(), Command: []string{"/bin/sh", "-c", script}}
	r.Shape.Size.CPUs, r.Shape.Time = 1, 5*time.Minute
	r.Dir = s.folder(t, string(r.Tag), clusters.Researcher)
	return r
}

// folder makes a folder that is private to an account, as a node's are.
func (s Site) folder(t *testing.T, name, account string) string {
	t.Helper()
	dir := filepath.Join(s.WorkDir, name)
	must(t, os.Mkdir(dir, 0o700))
	if s.Cluster != nil {
		id := command.Number(s.Cluster.Run(t, append(s.Cluster.As(account), "id", "-u")...))
		must(t, os.Chown(dir, id, id))
	}
	return dir
}

// Submit submits a request that must be accepted, and cancels it when the test ends.
func Submit(t *testing.T, d lrm.Driver, r lrm.Request) string {
	t.Helper()
	id, err := d.Submit(t.Context(), r)
	must(t, err)
	t.Cleanup(func() { must(t, d.Cancel(context.Background(), r.Tag)) })
	return id
}

// Output submits a request, waits for its end, and returns what it printed.
func Output(t *testing.T, d lrm.Driver, r lrm.Request) string {
	t.Helper()
	Submit(t, d, r)
	Eventually(t, "the job to start", func() bool { return Log(r) != "" })
	AwaitEnd(t, d, r.Tag)
	return Log(r)
}

// Log returns what a request's command has printed so far.
func Log(r lrm.Request) string {
	text, _ := os.ReadFile(filepath.Join(r.Dir, lrm.LogFile))
	return string(text)
}

// Await waits until a job with the tag is in the state, and returns it.
func Await(t *testing.T, d lrm.Driver, tag work.Tag, state lrm.State) (job lrm.Job) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to reach state %d", tag, state), func() bool {
		for _, job = range list(t, d, tag) {
			if job.State == state {
				return true
			}
		}
		return false
	})
	return job
}

// AwaitEnd waits until no job with the tag is live.
func AwaitEnd(t *testing.T, d lrm.Driver, tag work.Tag) {
	t.Helper()
	Eventually(t, "the end of "+string(tag), func() bool { return len(command.Live(list(t, d, tag))) == 0 })
}

func list(t *testing.T, d lrm.Driver, tags ...work.Tag) []lrm.Job {
	t.Helper()
	jobs, err := d.List(t.Context(), tags)
	must(t, err)
	return jobs
}

// Eventually waits for a condition.
func Eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// WantRefusal fails the test unless err is a refusal that holds the words.
func WantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, lrm.ErrRefused) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a refusal with %q", err, words)
	}
}

// WantUnknown fails the test unless err is an error other than a refusal.
func WantUnknown(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, lrm.ErrRefused) {
		t.Errorf("got %v, want an error that leaves the outcome unknown", err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
