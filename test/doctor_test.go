package test

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/doctor"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// wantVerdicts runs the doctor. For each check that it names, want has the verdict and then, separated by " … ", texts
// that the detail or the way out must have.
func wantVerdicts(t *testing.T, n *grid.Node, code int, want map[string]string, flags ...string) {
	t.Helper()
	o := n.Try(append([]string{"doctor", "--json", "--wait", "2m"}, flags...)...)
	var report doctor.Report
	if err := json.Unmarshal([]byte(o.Stdout), &report); err != nil || o.Code != code || report.OK != (code == 0) {
		t.Errorf("want exit code %d, got %+v", code, o)
	}
	for name, text := range want {
		verdict, words, _ := strings.Cut(text, " ")
		if !slices.ContainsFunc(report.Checks, func(c doctor.Check) bool {
			lacks := func(w string) bool { return !strings.Contains(c.Detail+c.Fix, w) }
			return c.Name == name && string(c.Verdict) == verdict && !slices.ContainsFunc(strings.Split(words, " … "), lacks)
		}) {
			t.Errorf("want %s: %s; got %s", name, text, o.Stdout)
		}
	}
}

func wantJobs(t *testing.T, n *grid.Node, want ...string) {
	t.Helper()
	var got []string
	for _, status := range grid.JSON[[]api.Status](n, "jobs") {
		got = append(got, status.Job)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the jobs are %q, want %q", got, want)
	}
}

func TestDoctorWithNoNode(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "site")
	wantVerdicts(t, n, 1, map[string]string{"settings": "ok defaults", "node": "fail souk up", "probe": "skip"})
	if made, _ := os.ReadDir(n.Dir); len(made) > 0 {
		t.Errorf("the doctor left %v", made)
	}

	n.Write("site/souk.yaml", "name: site\nacount: lab\n")
	wantVerdicts(t, n, 1, map[string]string{"settings": `fail souk.yaml:2 … "account"`})

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	expect.Must(t, err)
	defer taken.Close()
	n.Write("site/souk.yaml", "lrm: local\nwork_dir: souk.yaml/work\nsetup: [load gcc]\nlisten: "+taken.Addr().String())
	n.Prefix = []string{"sh", "-c", `ulimit -n 100 && exec "$@"`, "sh"}
	wantVerdicts(t, n, 1, map[string]string{
		"port": "fail another program", "work_dir": "fail not a directory", "setup": `fail "load gcc" … not found`, "limits": "fail ulimit -n",
	})
	if o := n.Try("doctor"); !strings.Contains(o.Stdout, "-> end that program") {
		t.Errorf("the table gives no way out: %+v", o)
	}
	n.Try("doctor", "--wait", "soon").Says(t, 2, "--wait")
}

func TestDoctorOnAGrid(t *testing.T) {
	t.Parallel()
	site := grid.Up(t, "site", "--lrm", "local", "--cpus", "1")
	other, laptop := site.Invite("other", "--lrm", "local"), site.Invite("laptop", "--lrm", "none")
	site.AwaitPeers(3)
	mine := site.Souk("submit", "-M", "site", "--", "true")
	wantVerdicts(t, site, 0, map[string]string{
		"settings": "ok", "node": "ok", "port": "ok 127.0.0.1", "peer other": "ok", "peer laptop": "ok", "clocks": "ok 3 sites", "probe": "ok",
	})
	wantJobs(t, site, mine)
	wantVerdicts(t, site, 0, map[string]string{"probe": "skip"}, "--no-probe")
	wantVerdicts(t, laptop, 0, map[string]string{"probe": "skip"})

	laptop.Write("laptop/policy.ad", "rank = (")
	grid.Await(t, "the policy to be read", func() bool { return len(grid.JSON[api.Node](laptop, "status").Faults) > 0 })
	wantVerdicts(t, laptop, 1, map[string]string{"policy": "fail policy.ad, line 1 … souk policy check"})

	other.Kill()
	grid.Await(t, "the death to be noticed", func() bool {
		return slices.ContainsFunc(grid.JSON[[]api.Peer](site, "peers"), func(p api.Peer) bool { return p.State == "dead" })
	})
	site.Write("site/souk.yaml", site.Read("site/souk.yaml")+"price: 2\n")
	wantVerdicts(t, site, 1, map[string]string{"peer other": "fail souk revoke other", "settings": "warn souk down", "probe": "ok"})
}

func TestDoctorInABusyQueue(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1), clusters.Cores(2))
	site := beside(t, "site", c, "poll: 500ms", "pilots.idle: 1s").Up()
	mine := grid.JSON[api.Status](site, "run", "--", "true").Job
	wantVerdicts(t, site, 0, map[string]string{"batch system": "ok slurm", "work_dir": "ok", "probe": "ok"})
	if jobs := c.Jobs(t, clusters.Researcher); len(jobs) != 2 {
		t.Errorf("the probe should have had a Slurm job of its own: %v", jobs)
	}

	c.Fill(t)
	wantVerdicts(t, site, 0, map[string]string{"probe": "warn waits as slurm job … --wait"}, "--wait", "3s")
	awaitEmpty(t, c)

	waiting := launch(t, site.Command("doctor"))
	waiting.await("for the probe job")
	if last := site.Status("last").Job; last != mine {
		t.Errorf("while the probe waits, the last job is %s", last)
	}
	if code := waiting.end(syscall.SIGINT); code != 130 {
		t.Errorf("Ctrl-C gave the exit code %d", code)
	}
	wantJobs(t, site, mine)
	awaitEmpty(t, c)
}

func TestDoctorNamesTheCauseOnSlurm(t *testing.T) {
	t.Parallel()
	c := strictSlurm(t, map[string]string{lacksAccount: "no such account", asksForMemory: "do not use --mem here"})
	site := beside(t, "site", c, quick...)
	const good = "account: lab"
	for _, wrong := range []struct {
		settings []string
		// The check that finds it with no node, and what that and the probe say.
		check, unaided, probe string
	}{
		{[]string{"account: typo"}, "batch system", "fail no such account … set account", "fail no such account … set account"},
		{[]string{good, "default_mem: 1G"}, "batch system", "fail request_mem", "fail do not use --mem … request_mem"},
		{[]string{good, "partitions: gpu"}, "batch system", "fail no partition gpu … batch", "fail no partition gpu … set partitions"},
		{[]string{good, "setup: load gcc"}, "setup", `warn "load gcc"`, `fail "load gcc" … under setup`},
	} {
		wantVerdicts(t, resettle(site, wrong.settings...), 1, map[string]string{wrong.check: wrong.unaided})
		wantVerdicts(t, site.Up(), 1, map[string]string{"probe": wrong.probe})
	}

	// The node keeps the mounts that it started with, so after this the compute node has another folder in that place.
	resettle(site, good).Up()
	c.Run(t, "srun", "-A", "lab", "mount", "-t", "tmpfs", "none", filepath.Join(site.Home, "work"))
	wantVerdicts(t, site, 1, map[string]string{"probe": "fail cannot see work_dir", "work_dir": "warn compute nodes"})
	c.Run(t, "srun", "-A", "lab", "umount", filepath.Join(site.Home, "work"))
	wantJobs(t, site)
	awaitEmpty(t, c)
}
