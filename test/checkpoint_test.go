package test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestDrainMovesACheckpointingTask(t *testing.T) {
	t.Parallel()
	laptop := grid.Up(t, "laptop", "--lrm", "none", "--listen", "127.0.0.1:0")
	a, b := laptop.Invite("a", "--lrm", "local", "--cpus", "2"), laptop.Invite("b", "--lrm", "local", "--cpus", "2")
	laptop.AwaitPeers(3)
	b.Souk("drain")
	task := grid.NewStepper(t, laptop.Dir)
	job := laptop.Souk(task.Args("submit", "--no-requeue", "--checkpoint-every", "1s")...)
	task.AwaitAt("a")
	plain := laptop.Souk("submit", "-a", "1-2", "--", "sh", "-c", `until [ -e "$0/stop" ]; do sleep 0.1; done`, laptop.Dir)
	var followed, remarks bytes.Buffer
	follower := laptop.Command("logs", "-f", job)
	follower.Stdout, follower.Stderr = &followed, &remarks
	if err := follower.Start(); err != nil {
		t.Fatal(err)
	}
	grid.Await(t, "both jobs to run", func() bool { return laptop.Status(plain).Counts.Running == 1 })
	for range 4 {
		task.AwaitAt("a")
	}

	b.Souk("resume")
	if d := grid.JSON[api.Drain](a, "drain"); !d.Drained || d.Moving != 1 || d.Finishing != 1 {
		t.Errorf("drain says %+v", d)
	}
	task.AwaitAt("b")
	if shown := laptop.Souk("status", job, "--tasks"); !strings.Contains(shown, "of work saved") {
		t.Errorf("status shows no checkpoint:\n%s", shown)
	}
	a.Kill()
	a.Up()
	grid.Await(t, "peers to show the drain", func() bool { return strings.Contains(laptop.Souk("peers"), "a takes no work: it is drained") })
	grid.Await(t, "the site to say why it refuses", func() bool {
		o := laptop.Try("bids", "-M", "a", "--", "true")
		return strings.Contains(o.Stdout+o.Stderr, "it is drained")
	})
	task.FinishWhole(laptop, job)
	laptop.Souk("wait", plain)
	if done := laptop.Status(plain).Sites; done["a"] != 1 || done["b"] != 1 {
		t.Errorf("the other job ran at %v", done)
	}
	if err := follower.Wait(); err != nil || followed.String() != task.Steps() {
		t.Errorf("following gave %q and %q: %v", &followed, &remarks, err)
	}
	a.Souk("drain", "--wait")
}

func TestDrainMovesATaskFromSlurm(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Cores(2), clusters.Nodes(1))
	cluster := beside(t, "cluster", c, quick...)
	laptop := laptopOf(t, c, cluster)
	desk := laptop.Invite("desk", "--lrm", "local", "--cpus", "1")
	laptop.AwaitPeers(3)
	desk.Souk("drain")
	task := grid.NewStepper(t, laptop.Dir)
	// Where there is Slurm the signal must pass through srun.
	args := task.Args("submit", "--own-allocation")
	job := laptop.Souk(slices.Insert(args, slices.Index(args, "--")+1, "sh", "-c", `${SLURM_JOB_ID:+srun} "$@" && true`, "wrapper")...)
	task.AwaitAt("cluster")

	desk.Souk("resume")
	cluster.Souk("drain", "--wait")
	task.AwaitAt("desk")
	awaitEmpty(t, c)
	cluster.Souk("resume")
	desk.Souk("drain")
	task.AwaitAt("cluster")
	task.FinishWhole(laptop, job)
}
