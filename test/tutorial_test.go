package test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// sshServer is a real sshd on loopback that runs as a plain account, and lets in that account alone.
type sshServer struct {
	*running
	// command starts the server, and client is the lines of an ssh_config that reach it.
	command []string
	client  string
}

// serveSSH starts a server after the words of login. It keeps its files in the account's home. Settings are lines of
// its sshd_config.
func serveSSH(t *testing.T, login []string, home string, settings ...string) *sshServer {
	t.Helper()
	free, err := net.Listen("tcp4", "127.0.0.1:0")
	expect.Must(t, err)
	expect.Must(t, free.Close())
	_, port, _ := net.SplitHostPort(free.Addr().String())
	key, own := filepath.Join(t.TempDir(), "key"), filepath.Join(home, "sshd")
	expect.Must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	public, err := os.ReadFile(key + ".pub")
	expect.Must(t, err)
	settings = append(settings, "ListenAddress 127.0.0.1:"+port, "HostKey "+own+"/host", "AuthorizedKeysFile "+own+"/keys", "PidFile none",
		"StrictModes no", "KexAlgorithms curve25519-sha256", "Subsystem sftp internal-sftp")
	line := slices.Concat(login, []string{"sh", "-ec", `mkdir "$0"; cd "$0"; ssh-keygen -q -t ed25519 -N '' -f host; echo "$1" > keys; echo "$2" > config`,
		own, string(public), strings.Join(settings, "\n")})
	prepare := exec.Command(line[0], line[1:]...)
	prepare.Dir = home
	if out, err := prepare.CombinedOutput(); err != nil {
		t.Fatalf("preparing sshd: %v\n%s", err, out)
	}
	s := &sshServer{
		command: slices.Concat(login, []string{"/usr/sbin/sshd", "-D", "-e", "-f", own + "/config"}),
		client: strings.Join([]string{"HostName 127.0.0.1", "Port " + port, "User " + clusters.Researcher, "IdentityFile " + key, "IdentitiesOnly yes",
			"IdentityAgent none", "StrictHostKeyChecking accept-new", "UserKnownHostsFile " + key + ".hosts", ""}, "\n"),
	}
	s.start(t)
	return s
}

func (s *sshServer) start(t *testing.T) {
	t.Helper()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir = "/"
	s.running = launch(t, cmd)
	s.await("Server listening")
}

// hangUp kills the ssh clients that use a configuration file, as the loss of a network does in the end.
func hangUp(t *testing.T, config string) {
	t.Helper()
	for _, pid := range processesNaming("-F\x00" + config) {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == "ssh\n" {
			expect.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}

var codeBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// inDefaultHome is the node that an account gets when it names no home.
func inDefaultHome(t *testing.T, name, userHome string) *grid.Node {
	n := grid.NewIn(t, name, userHome)
	n.Home = filepath.Join(userHome, ".local", "state", "souk")
	return n
}

// tutorialShell returns a function that runs commands as the laptop's user. Each call takes up the folder and variables
// that the last one left, and the first starts in the source folder.
func tutorialShell(t *testing.T, laptop *grid.Node, sshConfig string) func(commands string) string {
	// ssh looks for its configuration by the account, whatever HOME says.
	for _, program := range []string{"ssh", "scp"} {
		laptop.Write("wrappers/"+program, fmt.Sprintf("#!/bin/sh\nexec /usr/bin/%s -F %s \"$@\"\n", program, sshConfig))
	}
	// Go keeps its caches, although the user's home is new.
	state := laptop.Write("state", fmt.Sprintf(`export GOENV="$(go env GOENV)" GOCACHE="$(go env GOCACHE)" GOPATH="$(go env GOPATH)"
		export HOME=%q PATH=%[1]q/wrappers:$PATH; unset SOUK_HOME XDG_STATE_HOME; cd ..
		`, laptop.Dir))
	return func(commands string) string {
		t.Helper()
		shell := launch(t, exec.Command("bash", "-ec", `. "$0"; set -x`+"\n"+commands+`set +x; { export -p; echo "cd ${PWD@Q}"; } >> "$0"`, state))
		if code := shell.end(0); code != 0 {
			t.Fatalf("exit code %d from:\n%s", code, commands)
		}
		return shell.said()
	}
}

// TestTheTwoClustersPage runs every command of the page, from a laptop that reaches Slurm and Grid Engine by ssh alone.
func TestTheTwoClustersPage(t *testing.T) {
	clusters.Require(t)
	t.Parallel()
	page, err := os.ReadFile("../docs/two-clusters.md")
	expect.Must(t, err)
	var (
		all     = []*clusters.Cluster{clusters.Slurm(t, clusters.Nodes(1), clusters.Cores(4)), clusters.GridEngine(t, clusters.Cores(4))}
		sites   []*grid.Node
		servers []*sshServer
		hosts   string
	)
	for i, name := range []string{"lyon", "oslo"} {
		site := inDefaultHome(t, name, all[i].Home(clusters.Researcher))
		site.Prefix = all[i].Login(clusters.Researcher)
		server := serveSSH(t, site.Prefix, site.Dir, `SetEnv "`+strings.Join(all[i].Env, `" "`)+`"`)
		sites, servers, hosts = append(sites, site), append(servers, server), hosts+"Host "+name+"\n"+server.client
	}
	laptop := inDefaultHome(t, "laptop", t.TempDir())
	t.Cleanup(func() { laptop.Try("link", "--stop") })
	config := laptop.Write("ssh_config", hosts)
	run := tutorialShell(t, laptop, config)

	// What must hold, or happens, after a section.
	after := map[string]func(output string){
		"Link them": func(output string) {
			if !regexp.MustCompile(`(?m)^lyon +laptop +alive .*\noslo +laptop +alive `).MatchString(output) {
				t.Error("peers does not show both clusters")
			}
		},
		"Run a job": func(output string) {
			if !strings.Contains(output, "ran at lyon") || !strings.Contains(output, "ran at oslo") || !strings.Contains(output, "\n144\n") {
				t.Errorf("the tasks ran at %v", laptop.Status("last").Sites)
			}
			checkFilesCross(t, sites[0], "oslo")
		},
		"Close the laptop": func(string) {
			grid.Await(t, "the tasks to reach the clusters", func() bool { return laptop.Status("last").Counts.Running > 0 })
			for _, server := range servers {
				server.end(syscall.SIGTERM)
			}
			hangUp(t, config)
			awaitGone(laptop, "lyon")
			awaitGone(laptop, "oslo")
			grid.Await(t, "both links to find no network", func() bool {
				log := laptop.Read(".local/state/souk/link.log")
				return strings.Contains(log, "no link to lyon") && strings.Contains(log, "no link to oslo")
			})
			for _, server := range servers {
				server.start(t)
			}
		},
		"Come back": func(string) {
			for task := 1; task <= 80; task++ {
				if got := laptop.Read(fmt.Sprintf("squares/results/%d/square.txt", task)); got != fmt.Sprintln(task*task) {
					t.Errorf("task %d made %q", task, got)
				}
			}
			if tasks := grid.JSON[struct{ Tasks []api.Task }](laptop, "status", "last", "--tasks").Tasks; len(tasks) != 20 ||
				slices.ContainsFunc(tasks, func(task api.Task) bool { return task.Attempt != 1 }) {
				t.Errorf("not every task ran once: %+v", tasks)
			}
		},
		"Stop": func(string) {
			for _, n := range append(sites, laptop) {
				n.Try("status").Says(t, 1, "no node is running")
			}
		},
	}
	blocks := 0
	for section := range strings.SplitSeq(string(page), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		output := ""
		for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
			output += run(block[1])
			blocks++
		}
		if check, ok := after[heading]; ok {
			check(output)
			delete(after, heading)
		}
	}
	if len(after) > 0 || 2*blocks != strings.Count(string(page), "```") {
		t.Errorf("the page lacks %d of the sections that are checked, or has a block that was not run", len(after))
	}
}
