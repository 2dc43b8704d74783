package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// Only the hub has a port, so the laptop and the desk reach the lab through it.
func TestAJobHeldElsewhereOutlivesTheLaptop(t *testing.T) {
	t.Parallel()
	hub := grid.Up(t, "hub", "--lrm", "none")
	lab := hub.Invite("lab", "--lrm", "local", "--cpus", "2")
	laptop, desk := hub.Invite("laptop", "--lrm", "none"), hub.Invite("desk", "--lrm", "none")
	for _, n := range []*grid.Node{lab, laptop, desk} {
		n.AwaitPeers(4)
	}
	input, gate := strings.Repeat("0123456789", 300_000), filepath.Join(lab.Dir, "gate")
	laptop.Write("in", input)
	id := laptop.Souk("submit", "--via", "lab", "-a", "1-2", "--send", "in", "--into", "out", "--", "sh", "-c",
		`until [ -e "$0" ]; do sleep 0.1; done; cat in; cp in copy`, gate)
	laptop.Kill()
	lab.Write("gate", "")

	desk.Souk("wait", id)
	if s := desk.Status(id); id != "lab-1" || s.Counts.Done != 2 || !s.Unfetched || desk.Souk("logs", id) != input+input {
		t.Errorf("from the desk, %s is %+v, or its output is wrong", id, s)
	}
	if desk.Souk("get", id); desk.Read("souk-lab-1/2/copy") != input || laptop.Read("out/2/copy") != "" || lab.Status(id).Unfetched {
		t.Error("the desk did not fetch the files into a folder of its own")
	}
	desk.Souk("explain", id)
	desk.Try("status", "last").Says(t, 2, "no jobs")
	desk.Try("status", "lab-9").Says(t, 2, "there is no job")

	laptop.Up().AwaitPeers(4)
	if laptop.Souk("get", "last"); laptop.Read("out/1/copy") != input || laptop.Souk("logs", "last.2") != input {
		t.Error("after a restart, last is not the job that the laptop handed over")
	}
	laptop.Try("submit", "-d", "afterok:last", "--", "true").Says(t, 2, "lab-1")
	if out := laptop.Souk("run", "--via", "lab", "-d", "afterok:last", "--", "echo", "second"); out != "second" {
		t.Errorf("run printed %q", out)
	}
	if laptop.Souk("run", "--", "true"); laptop.Status("last").Job != "laptop-1" {
		t.Error("last is not the newer local job")
	}

	id = laptop.Souk("submit", "--via", "lab", "--", "sh", "-c", "echo begun; exec sleep 1000")
	grid.Await(t, "live output", func() bool { return desk.Souk("logs", id) == "begun" })
	desk.Souk("replan", id, "--plan", "cheapest")
	waiting := launch(t, desk.Command("logs", "-f", id))
	waiting.await("begun")
	lab.Souk("down")
	waiting.await("the site that holds the job is away")
	laptop.Try("status", "last").Says(t, 1, "site lab is away")
	lab.Up()
	waiting.await("the site is back")
	if desk.Souk("cancel", id); waiting.end(0) != 0 || strings.Count(waiting.said(), "begun") != 1 || lab.Status(id).State != api.Cancelled {
		t.Errorf("the job is %s, and following it gave %q", lab.Status(id).State, waiting.said())
	}
	laptop.AwaitPeers(4)
	if laptop.Souk("rm", "last"); laptop.Status("last").Job != "laptop-1" || len(grid.JSON[[]api.Status](desk, "jobs", "--via", "lab")) != 2 {
		t.Error("the removed job is still known")
	}
}

func TestWhatViaRefuses(t *testing.T) {
	t.Parallel()
	hub := grid.Up(t, "hub", "--lrm", "local", "--cpus", "1")
	laptop, partner := hub.Invite("laptop", "--lrm", "none"), hub.Partner("other", "--lrm", "none")
	laptop.AwaitPeers(3)
	partner.AwaitPeers(3)

	// The policy is the submitter's, also when it has none.
	hub.Write("hub/policy.ad", `Require = Site.Name == "nowhere"`)
	id := laptop.Souk("submit", "--via", "hub", "--", "true")
	laptop.Souk("wait", id)
	expect.Must(t, os.Remove(filepath.Join(hub.Home, "policy.ad")))
	laptop.Write("laptop/policy.ad", "CostLimitation = 7")
	if budget := laptop.Status(laptop.Souk("submit", "--via", "hub", "--", "true")).Budget; budget == nil || budget.String() != "7" {
		t.Errorf("the job's budget is %v, and not that of the laptop's policy", budget)
	}

	for _, command := range []string{"status", "logs", "get", "cancel"} {
		partner.Try(command, id).Says(t, 1, "hub belongs to another owner")
	}
	partner.Write("big", strings.Repeat("x", 1<<20))
	partner.Try("submit", "--via", "hub", "--send", "big", "--", "true").Says(t, 1, "hub belongs to another owner")
	laptop.Try("submit", "--via", "nowhere", "--", "true").Says(t, 2, "there is no site nowhere")
	laptop.Write("job.sh", "#!/bin/sh\n#SBATCH -c 1\ntrue\n")
	laptop.Try("submit", "--via", "hub", "job.sh").Says(t, 2, "--via", "--send")
	hub.Souk("run", "--via", "hub", "--", "true")
}

func TestAPrivateMachineHoldsNoJobForOthers(t *testing.T) {
	t.Parallel()
	hub, laptop := grid.Up(t, "hub", "--lrm", "none"), grid.New(t, "laptop")
	// It must find no batch system, even where one is installed.
	laptop.Env = []string{"PATH=" + t.TempDir()}
	if laptop.Up("--join", hub.Souk("invite")); grid.JSON[api.Node](laptop, "status").LRM != "local" {
		t.Skip("this machine has a batch system outside PATH")
	}
	hub.AwaitPeers(2)
	hub.Try("submit", "--via", "laptop", "--", "true").Says(t, 1, "runs only its own machine's jobs")
	id := laptop.Souk("submit", "--", "/bin/echo", "mine")
	if hub.Souk("wait", id); hub.Souk("logs", id) != "mine" {
		t.Error("the hub cannot read the laptop's job")
	}
}

func TestViaOverALink(t *testing.T) {
	t.Parallel()
	laptop, far := grid.New(t, "laptop").Up("--lrm", "none"), grid.New(t, "far").Up("--lrm", "local")
	launch(t, laptop.Command(linkTo(far, "")...))
	laptop.AwaitPeers(2)
	input := strings.Repeat("x", 1<<20)
	laptop.Write("in", input)
	if laptop.Souk("run", "--via", "far", "--send", "in", "--", "cp", "in", "copy"); laptop.Read("souk-far-1/copy") != input {
		t.Error("the file did not come back")
	}

	ctx, c := t.Context(), client.New(laptop.Home)
	defer c.Close()
	open, err := c.StartOpen(ctx, "open", "via=far")
	expect.Must(t, err)
	_, err = open.Add(ctx, client.Shell("cat in book > both").Named("join").With("send="+laptop.Dir+"/in", "send="+laptop.Write("book", input+"y")))
	expect.Must(t, errors.Join(err, open.WaitAll(ctx), open.Close(ctx)))
	if both, err := open.Step("join").ReadFile(ctx, "both"); string(both) != input+input+"y" || !strings.Contains(laptop.Souk("graph", "last"), `"join"`) {
		t.Errorf("the open job made %d bytes, %v", len(both), err)
	}
}

func TestViaTakesTheUsersName(t *testing.T) {
	if _, err := exec.LookPath("setpriv"); err != nil || os.Geteuid() != 0 {
		t.Skip("calling as another account needs root and setpriv")
	}
	t.Parallel()
	dir, err := os.MkdirTemp("", "souk-via-")
	expect.Must(t, errors.Join(err, os.Chmod(dir, 0o755)))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	stranger := grid.Up(t, "stranger", "--lrm", "none")
	withUser := func(name, settings string) *grid.Node {
		n := grid.New(t, name)
		expect.Must(t, os.Mkdir(n.Home, 0o700))
		n.Write(name+"/souk.yaml", "users:\n  nobody:\n"+settings)
		return n.Up("--lrm", "none", "--join", stranger.Souk("invite"))
	}
	far, near := withUser("far", ""), withUser("near", "shared_home: "+dir+"/door\n")
	near.AwaitPeers(3)
	guest := &grid.Node{T: t, Name: "nobody", Home: dir + "/door", Dir: dir, Prefix: []string{"setpriv", "--reuid", "nobody"}}
	guest.Try("jobs", "--via", "stranger").Says(t, 1, `stranger has no user "nobody"`)

	c := client.New(far.Home)
	defer c.Close()
	operators, err := c.StartOpen(t.Context(), "")
	expect.Must(t, err)
	near.Souk("status", operators.ID)
	guest.Try("status", operators.ID).Says(t, 2, "there is no job")
}
