package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func TestRetriesLeaveASiteThatFailsEveryTask(t *testing.T) {
	t.Parallel()
	cheap := grid.Up(t, "cheap", "--lrm", "local", "--cpus", "2", "--price", "1")
	cheap.Invite("dear", "--lrm", "local", "--cpus", "2", "--price", "2")
	cheap.AwaitPeers(2)
	// The retries outlast a few rounds in which the dear site answers late.
	status := grid.JSON[api.Status](cheap, "run", "-a", "1-100", "--plan", "cheapest", "--retries", "20", "--", "sh", "-c", "test $SOUK_SITE = dear")
	if status.Sites["dear"] != 100 {
		t.Errorf("the tasks were done at %v", status.Sites)
	}
	// Where a task has succeeded, failures are no reason to pay more.
	const flaky = "test $SOUK_TASK -le 10 -o $SOUK_ATTEMPT = 2"
	status = grid.JSON[api.Status](cheap, "run", "-a", "1-30", "--plan", "cheapest", "--retries", "1", "--", "sh", "-c", flaky)
	if status.Sites["cheap"] != 30 {
		t.Errorf("the flaky tasks were done at %v", status.Sites)
	}
}

// smallDisk gives a node a home on a disk of its own, which only its commands see. It returns a function that fills
// the disk until so many MiB are left.
func smallDisk(t *testing.T, n *grid.Node) (leave func(mib int)) {
	disk := t.TempDir()
	holder := exec.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=256m none "$0" && echo && exec cat`, disk)
	hold, err := holder.StdinPipe()
	expect.Must(t, err)
	ready, err := holder.StdoutPipe()
	expect.Must(t, err)
	if err = holder.Start(); err == nil {
		t.Cleanup(func() { _, _ = hold.Close(), holder.Wait() })
		_, err = ready.Read(make([]byte, 1))
	}
	if err != nil {
		t.Skip("needs root, to mount a small disk")
	}
	n.Home, n.Prefix = filepath.Join(disk, n.Name), []string{"nsenter", "--mount", "--target", fmt.Sprint(holder.Process.Pid)}
	t.Cleanup(func() {
		n.Try("down")
		expect.Must(t, os.RemoveAll(fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, n.Home)))
	})
	return func(mib int) {
		t.Helper()
		const fill = `cd "$0"; rm -f filler; fallocate -l $(($(df -m --output=avail . | tail -1) - $1))M filler`
		if out, err := exec.Command(n.Prefix[0], append(n.Prefix[1:], "sh", "-ec", fill, disk, fmt.Sprint(mib))...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
}

func TestAFullDiskRefusesNewWorkAndLosesNone(t *testing.T) {
	t.Parallel()
	site := grid.New(t, "site")
	leave := smallDisk(t, site)
	site.Up("--lrm", "local", "--cpus", "2")
	gated := func(gate string) string {
		return site.Souk("submit", "--", "sh", "-c", `until [ -e "$0" ]; do sleep 0.05; done; echo through`, filepath.Join(site.Dir, gate))
	}
	first, second := gated("first"), gated("second")
	grid.Await(t, "both tasks to start", func() bool { return site.Status(first).Counts.Running+site.Status(second).Counts.Running == 2 })

	leave(100)
	grid.Await(t, "the node to notice", func() bool { return strings.Contains(site.Souk("peers"), "nearly full") })
	site.Try("run", "--", "true").Says(t, 1, "nearly full")
	site.Write("first", "")
	site.Souk("wait", first)

	leave(10)
	site.Write("second", "")
	grid.Await(t, "the node to stand still", func() bool { return strings.Contains(site.Try("status", second).Stderr, "stands still") })
	wantVerdicts(t, site, 1, map[string]string{"node": "fail stands still … make room"})

	leave(200)
	grid.Await(t, "the node to take work", func() bool { return site.Try("run", "--", "true").Code == 0 })
	if site.Souk("wait", second); site.Souk("logs", second) != "through" {
		t.Error("the task that ended meanwhile lost its output")
	}
}

func TestANoisySubmitFromInsideAnotherJob(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1))
	site := beside(t, "site", c, quick...)
	seen := site.Write("seen", "")
	expect.Must(t, os.Chmod(seen, 0o666))
	site.Write("wrappers/sbatch", fmt.Sprintf("#!/bin/sh\nenv >> %s\necho 'sbatch: error: 4711 hours are left' >&2\nexec /usr/bin/sbatch \"$@\"\n", seen))
	site.Env = []string{
		"PATH=" + filepath.Join(site.Dir, "wrappers") + ":" + os.Getenv("PATH"),
		"SECRET=leaked", "SLURM_JOB_NAME=leaked", "SBATCH_PARTITION=leaked",
	}
	task := site.Up().Souk("run", "--own-allocation", "--", "env")
	for who, env := range map[string]string{"sbatch": site.Read("seen"), "the task": task} {
		if strings.Contains(env, "leaked") || !strings.Contains(env, "SLURM_CONF=") {
			t.Errorf("%s had this environment:\n%s", who, env)
		}
	}
	if jobs := c.Jobs(t, clusters.Researcher); len(jobs) != 1 {
		t.Errorf("one task took the Slurm jobs %v", jobs)
	}
}
