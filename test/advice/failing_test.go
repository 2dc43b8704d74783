package advice

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/test/grid"
)

func TestTheCheapestSiteFailsEveryTask(t *testing.T) {
	t.Parallel()
	n := grid.Up(t, "site4", "--lrm", "local", "--cpus", "8", "--price", "4")
	for price := 1; price < 4; price++ {
		n.Invite(fmt.Sprint("site", price), "--lrm", "local", "--cpus", "8", "--price", fmt.Sprint(price))
	}
	n.AwaitPeers(4)
	broken := n.Write("broken", "")
	job := n.Souk("submit", "--plan", "cheapest", "-a", "1-500", "--", "sh", "-c",
		`echo $SOUK_SITE >> "$0/attempts"; if [ $SOUK_SITE = site1 ]; then [ ! -e "$0/broken" ]; else sleep 0.5; fi`, n.Dir)
	awaitAdvice(n, advice.Used, 1)
	if err := os.Remove(broken); err != nil {
		t.Fatal(err)
	}
	n.Souk("wait", job)
	attempts, done := strings.Count(n.Read("attempts"), "\n"), n.Status(job).Sites
	if t.Logf("%d attempts, done at %v", attempts, done); attempts >= 525 || done["site1"] == 0 {
		t.Error("too many attempts were wasted, or the site was not used again")
	}
}

// withSettings starts a site with some lines of souk.yaml, in a grid if there is one.
func withSettings(t testing.TB, founder *grid.Node, name string, lines ...string) *grid.Node {
	n := grid.New(t, name)
	if err := os.Mkdir(n.Home, 0o700); err != nil {
		t.Fatal(err)
	}
	n.Write(filepath.Join(name, "souk.yaml"), strings.Join(lines, "\n"))
	if founder == nil {
		return n.Up("--listen", "127.0.0.1:0")
	}
	return n.Up("--join", founder.Souk("invite"))
}

func TestAnUnknownTaskTakesItsLateResult(t *testing.T) {
	t.Parallel()
	laptop := withSettings(t, nil, "laptop", "lrm: none", "lost_after: 1s")
	far := laptop.Invite("far", "--lrm", "local")
	laptop.Invite("witness", "--lrm", "none")
	laptop.AwaitPeers(3)
	job := laptop.Souk("submit", "--no-requeue", "--", "sh", "-c", `echo ran >> "$0/runs"; until [ -e "$0/go" ]; do sleep 0.1; done; echo late`, laptop.Dir)
	grid.Await(t, "the task to run", func() bool { return laptop.Status(job).Counts.Running == 1 })
	far.Kill()
	laptop.Try("wait", job).Says(t, 1, "may have run, but gave no result", "could not be reached")
	laptop.Write("go", "")
	far.Up()
	grid.Await(t, "the late result", func() bool { return laptop.Status(job).Counts.Done == 1 })
	if out := laptop.Souk("logs", job); out != "late" || laptop.Read("runs") != "ran\n" || laptop.Status(job).Counts.Unknown != 0 {
		t.Errorf("the task printed %q, after %q", out, laptop.Read("runs"))
	}
	if level := peer(laptop, "far").Availability; level >= 1 || level < 0.9 {
		t.Errorf("after its outage the site has an availability of %v", level)
	}
}
