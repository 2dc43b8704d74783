package test

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// running is a command that the test watches while it runs.
type running struct {
	*exec.Cmd
	t      *testing.T
	output string
	ended  chan struct{}
	// seen is how much of the output await has gone past.
	seen int
}

func launch(t *testing.T, cmd *exec.Cmd) *running {
	t.Helper()
	output, err := os.CreateTemp(t.TempDir(), "output")
	expect.Must(t, err)
	defer output.Close()
	r := &running{Cmd: cmd, t: t, output: output.Name(), ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = output, output
	expect.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(r.ended)
	}()
	t.Cleanup(func() {
		if r.end(syscall.SIGTERM); t.Failed() {
			t.Logf("%q printed:\n%s", cmd.Args, r.said())
		}
	})
	return r
}

func (r *running) said() string {
	text, _ := os.ReadFile(r.output)
	return string(text)
}

func (r *running) over() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// await returns once the command has printed a text, later than the one last awaited.
func (r *running) await(text string) {
	r.t.Helper()
	grid.Await(r.t, fmt.Sprintf("the words %q", text), func() bool {
		over := r.over()
		at := strings.Index(r.said()[r.seen:], text)
		if at >= 0 {
			r.seen += at + len(text)
		} else if over {
			r.t.Fatalf("the command ended without printing %q", text)
		}
		return at >= 0
	})
}

// end sends a signal, or none for 0, and returns the exit code.
func (r *running) end(signal syscall.Signal) int {
	r.t.Helper()
	_ = r.Process.Signal(signal)
	grid.Await(r.t, "the command to end", r.over)
	return r.ProcessState.ExitCode()
}

// linkTo is the arguments of a link to a node, by way of a shell script that ends with exec "$@".
func linkTo(far *grid.Node, script string, flags ...string) []string {
	return slices.Concat([]string{"link"}, flags, []string{"--", "sh", "-c", script + "\n" + `exec "$@"`, "sh"}, far.Command("link", "--stdio").Args)
}

// farEnds returns the processes that answer links for a node.
func farEnds(n *grid.Node) []int {
	return processesNaming("\x00" + n.Home + "\x00link\x00--stdio")
}

func awaitGone(n *grid.Node, site string) {
	n.T.Helper()
	grid.Await(n.T, site+" to go", func() bool {
		return !slices.ContainsFunc(grid.JSON[[]api.Peer](n, "peers"), func(p api.Peer) bool { return p.Name == site && p.State == "alive" })
	})
}

// checkFilesCross sends a file to a site, and has it sent back under another name.
func checkFilesCross(t *testing.T, from *grid.Node, to string) {
	t.Helper()
	content := make([]byte, 8<<20)
	_, _ = rand.Read(content)
	from.Write("sent", string(content))
	from.Souk("run", "-M", to, "--send", "sent", "--into", to, "--", "sh", "-c", "(echo $SOUK_SITE; cat sent) > back")
	if got := from.Read(to + "/back"); got != to+"\n"+string(content) {
		t.Errorf("%d bytes came back from %s, starting with %.10q", len(got), to, got)
	}
}

func TestALinkOutlastsBreaksAndRestarts(t *testing.T) {
	t.Parallel()
	laptop, far := grid.New(t, "laptop").Up("--lrm", "none"), grid.New(t, "far").Up("--lrm", "local", "--cpus", "2")
	link := launch(t, laptop.Command(linkTo(far, `printf 'Welcome\nno newline'; printf 'Quota \033[2Jlow\n' >&2; echo $$ > pid`)...))
	link.await("Quota low")
	link.await("The link to far is up")
	checkFilesCross(t, laptop, "far")
	child := func() (pid int) {
		_, err := fmt.Sscan(laptop.Read("pid"), &pid)
		expect.Must(t, err)
		return pid
	}

	job := laptop.Souk(append([]string{"submit", "-a", "1-60"}, counted(filepath.Join(laptop.Dir, "starts"), "0.2")...)...)
	grid.Await(t, "a task to end", func() bool { return laptop.Status(job).Counts.Done > 0 })
	expect.Must(t, syscall.Kill(child(), syscall.SIGKILL))
	link.await("the link to far is up again")
	laptop.Kill()
	link.await("waits for 'souk up'")
	laptop.Up()
	link.await("is up again")
	far.Souk("down")
	far.Up()
	link.await("is up again")
	checkOnce(t, laptop, job, 60)

	// Even a child that cannot act on a signal goes.
	expect.Must(t, syscall.Kill(child(), syscall.SIGSTOP))
	if code := link.end(syscall.SIGINT); code != 130 || len(farEnds(far)) > 0 {
		t.Errorf("Ctrl-C gave exit code %d and left the processes %v", code, farEnds(far))
	}
}

// An ssh that has lost its network neither reads nor exits.
func TestALinkThatHangsMidFileIsMadeAgain(t *testing.T) {
	t.Parallel()
	laptop, far := grid.New(t, "laptop").Up("--lrm", "none"), grid.New(t, "far").Up("--lrm", "local")
	hangOnce := `if mkdir hung; then { dd bs=1 count=100000 2>/dev/null; while sleep 1; do kill -0 $$ || exit; done; } | "$@"; exit; fi`
	link := launch(t, laptop.Command(linkTo(far, hangOnce)...))
	link.await("The link to far is up")
	checkFilesCross(t, laptop, "far")
	link.await("is up again")
}

func TestBackgroundLinksJoinPortlessSites(t *testing.T) {
	t.Parallel()
	laptop := grid.New(t, "laptop").Up("--lrm", "none")
	one, two := grid.New(t, "one").Up("--lrm", "local"), grid.New(t, "two").Up("--lrm", "local")
	t.Cleanup(func() { laptop.Try("link", "--stop") })
	for _, far := range []*grid.Node{one, two, two} {
		if got := grid.JSON[map[string]string](laptop, linkTo(far, "", "-b")...); got["linked"] != far.Name {
			t.Fatalf("the link to %s gave %v", far.Name, got)
		}
	}
	// The link's own process names the far end too.
	grid.Await(t, "the second link to replace the first", func() bool { return len(farEnds(two)) == len(farEnds(one)) })
	one.AwaitPeers(3)
	checkFilesCross(t, one, "two")

	laptop.Try("link", "--stop", "../souk.yaml").Says(t, 2, "no background link")
	if laptop.Souk("link", "--stop", "two"); len(farEnds(two)) > 0 || len(farEnds(one)) == 0 {
		t.Errorf("after the link to two was stopped, it has the processes %v, and that to one %v", farEnds(two), farEnds(one))
	}
	laptop.Souk("revoke", "one")
	grid.Await(t, "the link to give up", func() bool { return len(farEnds(one)) == 0 })
	if log := laptop.Read("laptop/link.log"); !strings.Contains(log, "no longer in one grid") {
		t.Errorf("the log of links is %q", log)
	}
}

func TestALinkThatFailsNamesTheCause(t *testing.T) {
	t.Parallel()
	laptop, far := grid.New(t, "laptop"), grid.New(t, "far")
	laptop.Try(linkTo(far, "echo > ran")...).Says(t, 1, "no node is running in "+laptop.Home)
	if laptop.Read("ran") != "" {
		t.Error("the command ran, and could have asked for a password, with no node to link")
	}
	laptop.Up("--lrm", "none")
	laptop.Try(linkTo(far, "echo Welcome")...).Says(t, 1, "at the other end, no node is running in "+far.Home)
	laptop.Try(linkTo(far, "", "-b")...).Says(t, 1, "at the other end, no node is running")
	laptop.Try(linkTo(laptop, "")...).Says(t, 1, "the same node")
	laptop.Try("link", "--", "sh", "-c", "PATH=/nowhere; souk link --stdio").Says(t, 1, "souk was not found at the other end", "PATH")
	laptop.Try("link", "--", "echo", "Your account has expired").Says(t, 1, "Your account has expired", "souk link --stdio")
	laptop.Try("link", "--", "yes").Says(t, 1, "no node answered")
	laptop.Try("link", "--", "./missing").Says(t, 1, "cannot run", "./missing")
	far.Up("--lrm", "none", "--listen", "127.0.0.1:0").Invite("third", "--lrm", "none")
	laptop.Try(linkTo(far, "")...).Says(t, 1, "different grids")
	for _, misuse := range [][]string{{}, {"ssh", "far"}, {"--stdio", "--", "true"}, {"--stop", "-b"}} {
		laptop.Try(append([]string{"link"}, misuse...)...).Says(t, 2, "link takes")
	}
}

func TestALinkOverSSHWithAPassword(t *testing.T) {
	clusters.Require(t)
	t.Parallel()
	laptop, far := grid.New(t, "laptop").Up("--lrm", "none"), plainAccount(t, "far").Up("--lrm", "local")
	t.Cleanup(func() { laptop.Try("link", "--stop") })
	far.Write("banner", "Authorised use only\n")
	far.Write(".bashrc", "echo Welcome to the cluster\n")
	sshd := serveSSH(t, far.Prefix, far.Dir, "PubkeyAuthentication no", "Banner "+far.Dir+"/banner")
	config := laptop.Write("ssh_config", "Host far\n"+sshd.client)

	// script gives the user's shell a terminal.
	shell := exec.Command("script", "-qfc", "bash --norc +o history", "/dev/null")
	keyboard, err := shell.StdinPipe()
	expect.Must(t, err)
	terminal := launch(t, shell)
	enter := func(prompt, text string) {
		t.Helper()
		terminal.await(prompt)
		_, err := io.WriteString(keyboard, text)
		expect.Must(t, err)
	}
	link := func(flag, sshFlag, program string) string {
		return fmt.Sprintf("%s --home %s link %s -- ssh -F %s %s far %s --home %s link --stdio; echo code=$?\n",
			grid.Binary, laptop.Home, flag, config, sshFlag, program, far.Home)
	}

	enter("", link("", "", "souk"))
	enter("password:", password+"\n")
	terminal.await("souk was not found at the other end")
	enter("code=1", link("", "-tt", grid.Binary))
	enter("password:", password+"\n")
	terminal.await("use -T")

	// In the foreground, a break brings the prompt back.
	enter("code=1", link("", "", grid.Binary))
	terminal.await("Authorised use only")
	enter("password:", password+"\n")
	terminal.await("The link to far is up")
	hangUp(t, config)
	enter("password:", password+"\n")
	enter("is up again", "\x03")

	// In the background, the link outlives the terminal. It has nobody to ask after a break, and tries only once.
	enter("code=130", link("-b", "", grid.Binary))
	enter("password:", password+"\n")
	enter("code=0", "exit\n")
	terminal.end(0)
	checkFilesCross(t, laptop, "far")
	hangUp(t, config)
	grid.Await(t, "the link to give up", func() bool { return len(processesNaming(config)) == 0 })
	if log := laptop.Read("laptop/link.log"); !strings.Contains(log, "the login was refused") || strings.Count(log, "Authorised use only") != 1 {
		t.Errorf("the log of links is:\n%s", log)
	}
}
