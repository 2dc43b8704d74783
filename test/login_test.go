package test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// inNamespaces returns the words that run a command with a host name and mounts of its own, which a script sets up.
func inNamespaces(t *testing.T, script string, args ...string) []string {
	t.Helper()
	if err := exec.Command("unshare", "--uts", "--mount", "true").Run(); err != nil {
		t.Skip("needs root, to play other hosts and accounts:", err)
	}
	return slices.Concat([]string{"unshare", "--uts", "--mount", "sh", "-ec", fmt.Sprintf(`%s; shift %d; exec "$@"`, script, len(args)), "sh"}, args)
}

// The password of plainAccount, and its hash from `openssl passwd -6`.
const (
	password     = "open-sesame"
	passwordHash = "$6$souk$m/C82Z2zHN00CyRjtsdAL0wsdAEQvzAx1r3lwfZUVyVnirM2vB6JRHE6XRJmtymEYbCIEGnczzhT1kL3J7nPi0"
)

// plainAccount prepares a site of an account that exists only for the node's commands.
func plainAccount(t *testing.T, name string) *grid.Node {
	t.Helper()
	const id = 61003
	dir := t.TempDir()
	passwd := filepath.Join(dir, "passwd")
	// With no group tty, an sshd without root can make terminals.
	prefix := inNamespaces(t, `mount --bind "$1" /etc/passwd; mount --bind /dev/null /etc/group; export HOME="$2"`, passwd, dir)
	expect.Must(t, os.WriteFile(passwd, fmt.Appendf(nil, "root:x:0:0::/:/bin/sh\n%s:%s:%d:%[3]d::%s:/bin/bash\n", clusters.Researcher, passwordHash, id, dir), 0o644))
	expect.Must(t, os.Chmod(filepath.Dir(dir), 0o755))
	expect.Must(t, os.Chown(dir, id, id))
	n := grid.NewIn(t, name, dir)
	n.Prefix = slices.Concat(prefix, []string{"setpriv", fmt.Sprint("--reuid=", id), fmt.Sprint("--regid=", id), "--clear-groups"})
	return n
}

// loginNodes prepares a site whose home two hosts share. As over NFS, the second cannot connect to the first's socket.
func loginNodes(t *testing.T) (first, second *grid.Node) {
	prefix := inNamespaces(t, "hostname login1")
	first = grid.New(t, "cluster")
	first.Prefix = prefix
	first.Up("--lrm", "local", "--cpus", "2")
	second = new(*first)
	second.Prefix = inNamespaces(t, `hostname login2; mount --bind /dev/null "$1/souk.sock"`, first.Home)
	return first, second
}

func TestASecondLoginNodeUsesTheFirst(t *testing.T) {
	t.Parallel()
	first, second := loginNodes(t)
	pid := first.PID()
	second.Try("up").Says(t, 1, "on login1", fmt.Sprint(pid), "--takeover")
	second.Try("up", "--takeover", "--cpus", "1").Says(t, 1, "already runs", "on login1")
	if node := grid.JSON[api.Node](second, "status"); node.Host != "login1" || node.PID != pid || !strings.Contains(first.Read("cluster/souk.yaml"), "cpus: 2") {
		t.Errorf("after two refusals the node is %+v, with the settings %q", node, first.Read("cluster/souk.yaml"))
	}
	checkFilesCross(t, second, "cluster")

	laptop := grid.New(t, "laptop").Up("--lrm", "none")
	link := launch(t, laptop.Command(linkTo(second, "")...))
	link.await("The link to cluster is up")
	checkFilesCross(t, laptop, "cluster")
	second.Souk("down")
	link.await("the link to cluster broke")
	first.Up()
	link.await("is up again")
}

func TestTakeoverAfterALoginNodeDied(t *testing.T) {
	t.Parallel()
	first, second := loginNodes(t)
	id := grid.JSON[api.Node](first, "status").ID
	job := first.Souk("submit", "--", "echo", "before")
	first.Souk("wait", job)
	first.Kill()
	// The socket is now as dead to the one as to the other.
	second.Prefix = inNamespaces(t, "hostname login2")
	status := launch(t, second.Command("status"))
	second.Try("up").Says(t, 1, "on login1", "--takeover")
	status.await("souk up --takeover")

	second.Souk("up", "--takeover")
	if node := grid.JSON[api.Node](second, "status"); node.Host != "login2" || node.Name != "cluster" || node.ID != id {
		t.Errorf("the node that took over is %+v", node)
	}
	if got := second.Souk("logs", job) + " " + second.Souk("run", "--", "echo", "after"); got != "before after" {
		t.Errorf("the jobs printed %q", got)
	}
	first.Try("up").Says(t, 1, "on login2")
}

func TestThreadsStayBoundedOnALargeLoginNode(t *testing.T) {
	t.Parallel()
	n := plainAccount(t, "large")
	n.Prefix, n.Env = append(n.Prefix, "prlimit", "--nproc=1024"), []string{"GOMAXPROCS=256"}
	n.Up("--lrm", "local", "--cpus", "256")
	gate := filepath.Join(n.Dir, "gate")
	expect.Must(t, syscall.Mkfifo(gate, 0o644))
	opener, err := os.OpenFile(gate, os.O_RDWR, 0)
	expect.Must(t, err)
	defer opener.Close()
	job := n.Souk("submit", "-a", "1-256", "--", "sh", "-c", `exec < "$0"; echo $PPID >> "$0.agents"; exec cat`, gate)
	grid.Await(t, "all tasks to run", func() bool { return strings.Count(n.Read("gate.agents"), "\n") == 256 })
	pids := append(slices.Compact(slices.Sorted(strings.FieldsSeq(n.Read("gate.agents")))), fmt.Sprint(n.PID()))
	// Go's first garbage collection comes before main, and leaves a thread for every four cores.
	for _, pid := range pids {
		if threads, err := os.ReadDir("/proc/" + pid + "/task"); err != nil || len(threads) > 128 {
			t.Errorf("of the agents and the node, %v, process %s has %d threads (%v)", pids, pid, len(threads), err)
		}
	}
	expect.Must(t, opener.Close())
	n.Souk("wait", job)
}

func TestAFailedUpLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp4", "127.0.0.1:0")
	expect.Must(t, err)
	defer taken.Close()
	inviter := grid.Up(t, "inviter", "--lrm", "none")
	token := inviter.Souk("invite")
	inviter.Souk("down")

	n := grid.New(t, "desk")
	const settings = "# mine\nlrm: none\n"
	n.Write("desk/souk.yaml", settings)
	for _, c := range []struct {
		flags []string
		code  int
		word  string
	}{
		{[]string{"--listen", taken.Addr().String()}, 1, taken.Addr().String()},
		{[]string{"--listen", taken.Addr().String(), "--foreground"}, 1, "in use"},
		{[]string{"--join", "nonsense"}, 2, "not an invitation"},
		{[]string{"--join", token[:len(token)-9]}, 2, "cut short"},
		{[]string{"--join", token}, 1, "cannot join"},
		{[]string{"--cpus", "many"}, 2, "--cpus"},
	} {
		n.Try(append([]string{"up", "--name", "mistake"}, c.flags...)...).Says(t, c.code, c.word)
		if got := n.Read("desk/souk.yaml"); got != settings || len(processesNaming(n.Home)) > 0 {
			t.Fatalf("up %q left the processes %v and the settings %q", c.flags, processesNaming(n.Home), got)
		}
	}
	for _, line := range []string{"cpsu: 4", "price: cheap", "lrm: local", "account: a: b"} {
		n.Write("desk/souk.yaml", settings+line+"\n")
		n.Try("up").Says(t, 2, "souk.yaml:3")
	}
	n.Write("desk/souk.yaml", settings)
	if node := grid.JSON[api.Node](n.Up(), "status"); node.Name != "desk" {
		t.Errorf("after the failures the node is %+v", node)
	}
}

func TestABareUpRestartsTheSameSite(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "desk")
	attached := launch(t, n.Command("up", "--foreground", "--name", "desk", "--lrm", "none", "--listen", "127.0.0.1:0"))
	attached.await("desk is up")
	before := grid.JSON[api.Node](n, "status")
	if before.PID != attached.Process.Pid || strings.HasSuffix(before.Listen, ":0") {
		t.Errorf("the node in the foreground, process %d, is %+v", attached.Process.Pid, before)
	}
	n.Try("up", "--foreground").Says(t, 1, "already runs")
	if again := grid.JSON[api.Node](n, "up"); !reflect.DeepEqual(again, before) {
		t.Errorf("up gave %+v for the running node %+v", again, before)
	}
	if code := attached.end(syscall.SIGTERM); code != 0 {
		t.Errorf("SIGTERM gave exit code %d", code)
	}
	after := grid.JSON[api.Node](n, "up")
	if before.PID = after.PID; !reflect.DeepEqual(after, before) {
		t.Errorf("%+v came back as %+v", before, after)
	}
}
