package test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func TestANameThatSlurmDoesNotKnowIsRefused(t *testing.T) {
	t.Parallel()
	site := beside(t, "site", clusters.Slurm(t, clusters.Nodes(1)), quick...).Up()
	for option, words := range map[string]string{"-C nosuch": "Invalid feature specification", "--reservation=nosuch": "Requested reservation is invalid"} {
		script := site.Write("job.sh", "#!/bin/sh\n#SBATCH "+option+"\ntrue\n")
		// On a loaded machine the first bid may not wait for Slurm.
		grid.Await(t, "the refusal of "+option, func() bool {
			got := site.Try("submit", script)
			return got.Code == 1 && strings.Contains(got.Stderr, words)
		})
	}
}

func TestACommandSaysThatItWaitsForRoom(t *testing.T) {
	t.Parallel()
	site := grid.New(t, "site")
	leave := smallDisk(t, site)
	site.Up("--lrm", "local")
	run := site.Command("run", "--", "sh", "-c", `until [ -e "$0/go" ]; do sleep 0.05; done`, site.Dir)
	remarks, err := os.Create(filepath.Join(site.Dir, "remarks"))
	expect.Must(t, err)
	defer remarks.Close()
	run.Stderr = remarks
	expect.Must(t, run.Start())
	grid.Await(t, "the task to start", func() bool { return site.Try("status", "last").Code == 0 && site.Status("last").Counts.Running == 1 })
	leave(10)
	site.Write("go", "")
	grid.Await(t, "the reason", func() bool { return strings.Contains(site.Read("remarks"), "stands still") })
	leave(200)
	if err := run.Wait(); err != nil {
		t.Errorf("%v: %s", err, site.Read("remarks"))
	}
}

func TestExplainNamesEveryRefusalAndTheSilentSite(t *testing.T) {
	t.Parallel()
	small := grid.New(t, "small")
	small.Write("small/souk.yaml", "mem: 1G\n")
	small.Up("--lrm", "local", "--listen", "127.0.0.1:0")
	strict := grid.New(t, "strict")
	strict.Write("strict/rules.ad", "admit = false\nreason = \"only at night\"\n")
	strict.Up("--lrm", "local", "--join", small.Souk("invite"))
	small.Invite("dear", "--lrm", "local", "--price", "9")
	frozen := small.Invite("frozen", "--lrm", "local").PID()
	small.AwaitPeers(4)
	expect.Must(t, syscall.Kill(frozen, syscall.SIGSTOP))
	defer func() { expect.Must(t, syscall.Kill(frozen, syscall.SIGCONT)) }()
	job := small.Souk("submit", "--mem", "1100M", "--require", "price < 5", "--", "true")
	for _, words := range []string{"1100 MB of memory", "only at night", "price < 5", "frozen"} {
		awaitWords(small, job, words)
	}
	t.Log(small.Souk("explain", job))
}
