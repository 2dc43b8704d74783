package test

import (
	"os"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// firstAttemptStays is a task that ends only if it has been stopped once.
var firstAttemptStays = []string{"--", "sh", "-c", `[ $SOUK_ATTEMPT -gt 1 ] || exec sleep 600`}

func awaitRunning(t *testing.T, n *grid.Node, job string, tasks int) {
	t.Helper()
	grid.Await(t, "the tasks of "+job+" to start", func() bool { return n.Status(job).Counts.Running == tasks })
}

func TestQueuesOnOneMachine(t *testing.T) {
	t.Parallel()
	desk := grid.New(t, "desk")
	expect.Must(t, os.Mkdir(desk.Home, 0o700))
	desk.Write("desk/souk.yaml", `queues:
  normal:
  urgent: {priority: 10, max_time: 1h, admit: tasks <= 2, reason: it takes no sweeps}
  brief: {default_time: 1s}`)
	desk.Up("--lrm", "local", "--cpus", "1", "--price", "3600")
	if bids := desk.Try("bids", "--queue", "urgent", "-a", "1-3", "--", "true"); !strings.Contains(bids.Stdout, "in queue urgent, it takes no sweeps") {
		t.Errorf("the bids are %+v", bids)
	}
	desk.Try("run", "--queue", "urgnet", "--", "true").Says(t, 1, "it has no queue urgnet, only: normal, urgent, brief")
	desk.Try("run", "--best-effort", "--no-requeue", "--", "true").Says(t, 2, "--no-requeue")

	spare := desk.Souk(append([]string{"submit", "--best-effort"}, firstAttemptStays...)...)
	awaitRunning(t, desk, spare, 1)
	gated := desk.Souk("submit", "--", "sh", "-c", `until [ -e "$0/go" ]; do sleep 0.1; done`, desk.Dir)
	awaitRunning(t, desk, gated, 1)
	if s := desk.Status(spare); s.Cost != 0 || s.Counts != (api.Counts{Pending: 1}) {
		t.Errorf("the task that was stopped is %+v", s)
	}
	var jobs []string
	for _, queue := range []string{"normal", "urgent"} {
		jobs = append(jobs, desk.Souk("submit", "--queue", queue, "--", "sh", "-c", `echo $1 >> "$0/order"`, desk.Dir, queue))
	}
	grid.Await(t, "the explanation", func() bool {
		return strings.Contains(desk.Souk("explain", jobs[0]), "in queue normal, tasks of higher priority go first")
	})
	desk.Write("go", "")
	if desk.Souk(append([]string{"wait", spare}, jobs...)...); desk.Read("order") != "urgent\nnormal\n" {
		t.Errorf("the order was %q", desk.Read("order"))
	}
	desk.Try("run", "--queue", "brief", "--", "sleep", "600").Says(t, 143, "time limit")
}

func TestBestEffortOnSlurm(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1), clusters.Cores(2))
	site := beside(t, "site", c, quick...).Up()
	scavenge := func() string {
		job := site.Souk(append([]string{"submit", "--best-effort", "-c", "2"}, firstAttemptStays...)...)
		awaitRunning(t, site, job, 1)
		return job
	}
	// Each of these can start only if the best-effort task gives up the whole cluster.
	job := scavenge()
	site.Souk("run", "--own-allocation", "--", "true")
	site.Souk("wait", job)
	job = scavenge()
	c.Run(t, append(c.Login(clusters.Other), "srun", "--chdir", "/", "true")...)
	site.Souk("wait", job)
	awaitEmpty(t, c)
}
