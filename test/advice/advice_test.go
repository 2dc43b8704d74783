// Package advice tests advice, availability and lost sites on real nodes.
package advice

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// awaitAdvice returns a job's advice once that in a state has so many tasks.
func awaitAdvice(n *grid.Node, state advice.State, tasks int) (a api.Advice) {
	n.T.Helper()
	grid.Await(n.T, fmt.Sprintf("%s advice for %d tasks", state, tasks), func() bool {
		var all []api.Advice
		if n.Try("status", "last").Code == 0 {
			all = grid.JSON[[]api.Advice](n, "advice", "last")
		}
		i := slices.IndexFunc(all, func(a api.Advice) bool { return a.State == state && a.Tasks >= tasks })
		if i >= 0 {
			a = all[i]
		}
		return i >= 0
	})
	return a
}

// testbed is that of the InterS paper, ten times as fast and as dear, so that costs are the paper's. The flags start
// its job, in which the first attempts of so many tasks at a site run a command instead.
func testbed(t *testing.T, plan, site string, troubled int, trouble string) (davinchi, kuruwa *grid.Node, flags []string) {
	t.Parallel()
	davinchi = grid.Up(t, "davinchi", "--lrm", "local", "--cpus", "16", "--price", "18.72")
	kuruwa = davinchi.Invite("kuruwa", "--lrm", "local", "--cpus", "40", "--price", "36")
	davinchi.AwaitPeers(2)
	kuruwa.AwaitPeers(2)
	script := davinchi.Write("task.sh", fmt.Sprintf(`#!/bin/sh
[ $SOUK_ATTEMPT = 1 ] || [ $SOUK_SITE = davinchi ] || exit 0
if [ $SOUK_SITE = %s ]; then
	for i in $(seq %d); do [ ! -e %s/$i ] && mkdir %[3]s/$i 2>/dev/null && exec %s; done
fi
[ $SOUK_SITE = kuruwa ] && exec sleep 7
exec sleep 12
`, site, troubled, t.TempDir(), trouble))
	return davinchi, kuruwa, []string{"--plan", plan, "-a", "1-42", "--estimate", "davinchi=12s,kuruwa=7s", script}
}

// costs checks a move against the paper's figures. The time at its target is measured, and so a little over the estimate.
func costs(t *testing.T, a api.Advice, cause advice.Cause, from, to string, tasks int, less, more float64) {
	t.Helper()
	change := float64(a.CostChange) / float64(money.Credit)
	t.Logf("%+v", a)
	if a.Cause != cause || a.From != from || a.To != to || a.Tasks != tasks || math.Abs(change-(more-less)) > more/5 {
		t.Errorf("want %d tasks moved for %+.3f, and got %+v", tasks, more-less, a)
	}
}

func TestTable5Failure(t *testing.T) {
	n, _, flags := testbed(t, "performance-prior", "kuruwa", 2, "false")
	job := n.Souk(append([]string{"submit", "--retries", "1"}, flags...)...)
	n.Souk("wait", job)
	if costs(t, awaitAdvice(n, advice.Used, 2), advice.Failure, "kuruwa", "davinchi", 2, 0.14, 0.1248); n.Status(job).Sites["davinchi"] != 4 {
		t.Errorf("the job ran at %v", n.Status(job).Sites)
	}
}

func TestTable5CheaperMove(t *testing.T) {
	n, _, flags := testbed(t, "performance-prior", "kuruwa", 10, "sleep 600")
	n.Try(append([]string{"run"}, flags...)...).Says(t, 0, "advice used for davinchi-1: move", "from kuruwa to davinchi")
	if costs(t, awaitAdvice(n, advice.Used, 10), advice.Slowdown, "kuruwa", "davinchi", 10, 0.70, 0.624); n.Status("last").Sites["davinchi"] != 12 {
		t.Errorf("the job ran at %v", n.Status("last").Sites)
	}
}

func TestTable5DearerMove(t *testing.T) {
	n, other, flags := testbed(t, "cost-prior", "davinchi", 14, "sleep 600")
	var remarks bytes.Buffer
	run := n.Command(append([]string{"run"}, flags...)...)
	if run.Stderr = &remarks; run.Start() != nil {
		t.Fatal("souk run does not start")
	}
	a := awaitAdvice(n, advice.Proposed, 14)
	costs(t, a, advice.Slowdown, "davinchi", "kuruwa", 14, 0.8736, 0.98)
	n.Kill()
	n.Up().AwaitPeers(2)
	if s := n.Status(a.Job); s.Counts.Running != 14 || len(s.Proposals) != 1 || !strings.Contains(other.Souk("advice", a.Job), a.ID) {
		t.Fatalf("after a restart the job is %+v", s)
	}
	other.Souk("advice", "accept", a.ID)
	if err := run.Wait(); err != nil || !strings.Contains(remarks.String(), "advice "+a.ID+" is used") && !strings.Contains(remarks.String(), "advice used") {
		t.Errorf("souk run said %q: %v", &remarks, err)
	}
	if done := n.Status(a.Job).Sites; done["kuruwa"] != 40 {
		t.Errorf("the job ran at %v", done)
	}
	n.Try("advice", "deny", a.ID).Says(t, 1, "is used already")
	n.Try("advice", "accept", a.Job+":99").Says(t, 2, "has no advice 99")
	n.Try("advice", "accept", a.Job).Says(t, 2, "does not name advice")
}
