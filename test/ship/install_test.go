//go:build !race

package ship

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

const demoEnds = "The sites are stopped and their files removed"

// packed builds one format from the program under test, which compiles nothing.
func packed(t *testing.T, format string) *grid.Node {
	user := grid.New(t, "user")
	user.Env = []string{"SOUK_BINARY=" + grid.Binary, "SOUK_FORMATS=" + format, "SOUK_GZIP=0"}
	shell(user, `"$CHECKOUT/cmd/release/build" dist; cd dist; sha256sum -c SHA256SUMS`)
	return user
}

func TestTheDebInstallsAndRunsTheDemo(t *testing.T) {
	needs(t, "dpkg", "dpkg-deb")
	t.Parallel()
	user := packed(t, "deb")
	const dpkg = `PATH=$PATH:/usr/sbin:/sbin dpkg --root="$PWD/root" --log="$PWD/dpkg.log" --force-not-root `
	has(t, shell(user, `mkdir -p root/var/lib/dpkg/{info,updates}; touch root/var/lib/dpkg/status
		`+dpkg+`--install dist/souk_*.deb; find root/usr -type f; root/usr/bin/souk demo`),
		demoEnds, "usr/share/man/man1/souk-run.1.gz", "usr/lib/systemd/system/souk@.service", "usr/share/souk/snakemake/config.yaml")
	if _, err := exec.LookPath("man"); err == nil {
		if warnings := shell(user, `man --warnings -l root/usr/share/man/man1/souk{,-run}.1.gz > page`); strings.Contains(warnings, "troff") {
			t.Errorf("man warns: %s", warnings)
		}
	}
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		// It only warns of a key that it does not know, and names the file when it does.
		if said := shell(user, `for unit in root/usr/lib/systemd/*/*; do sed "s,=/usr/bin,=$PWD/root/usr/bin," "$unit" > "${unit##*/}"; done
			systemd-analyze verify --man=no ./souk.service ./souk@ann.service`); strings.Contains(said, "souk") {
			t.Errorf("systemd finds fault with a unit: %s", said)
		}
	}
	if left := shell(user, dpkg+`--purge souk >/dev/null 2>&1; find root -path root/var -prune -o -type f -print`); left != "" {
		t.Errorf("removing the package left %s", left)
	}
}

func TestTheRPMHoldsTheProgram(t *testing.T) {
	needs(t, "rpmbuild", "rpm")
	t.Parallel()
	has(t, shell(packed(t, "rpm"), `rpm --dbpath "$PWD/db" -qlvp dist/*.rpm | tr -s ' ' | cut -d ' ' -f 1,3,9`),
		"-rwxr-xr-x root /usr/bin/souk\n", "-rw-r--r-- root /usr/lib/systemd/user/souk.service\n")
}

// The README is this checkout's, and the source is a clone of its last commit.
func TestTheREADMEFromAGitURL(t *testing.T) {
	needs(t, "git")
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("the source is not a git repository")
	}
	t.Parallel()
	user := grid.New(t, "user")
	user.Write("user/souk.yaml", "lrm: local\n")
	// This flag spares the linker, and recompiles nothing.
	user.Env = []string{"GOBIN=" + user.Dir + "/bin", "GOFLAGS=" + os.Getenv("GOFLAGS") + " -ldflags=-w"}
	shell(user, `git config --file safe safe.directory '*'; GIT_CONFIG_GLOBAL=$PWD/safe git clone -q --depth 1 "file://$CHECKOUT" souk`)
	user.Write("souk/data.csv", "a\nb\nc\n")
	user.Write("souk/job.sbatch", "#!/bin/sh\n#SBATCH --time=1\necho ran\n")
	// Go's cache goes by the source's path. So for root, the clone takes the checkout's place for this shell alone.
	enter := "cd souk\n"
	if hidden := []string{"unshare", "--mount"}; exec.Command(hidden[0], append(hidden[1:], "mount", "--bind", user.Dir, checkout)...).Run() == nil {
		user.Prefix, enter = hidden, `mount --bind souk "$CHECKOUT"; cd "$CHECKOUT"`+"\n"
	}
	// The tests cannot run themselves.
	commands := regexp.MustCompile(`(?m)^go test .*\n`).ReplaceAllString(strings.Join(blocks(t, "README.md", "sh"), ""), "")
	said := shell(user, enter+"PATH=$GOBIN:$PATH\n"+commands+`souk down; cd /; "$GOBIN/souk" demo`)
	user.Prefix = nil
	if demos := strings.Count(said, demoEnds); demos != 1+strings.Count(commands, "souk demo") {
		t.Errorf("%d demos ended:\n%s", demos, said)
	}
	has(t, shell(user, "cat souk/souk-*/100/lines souk/slurm-*.out"), "3 data.csv\nran\n")
}

func TestAnotherModuleRunsAJobThroughTheClient(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "lyon").Up("--lrm", "local")
	n.Write("app/main.go", blocks(t, "docs/api.md", "go")[0])
	has(t, shell(n, `cd app; export GOWORK=off GOPROXY=off; go mod init example.org/app; cp "$CHECKOUT/go.sum" .
		go mod edit -require github.com/souk/souk@v0.0.0 -replace "github.com/souk/souk=$CHECKOUT"
		go run -mod=mod .`), "task 1 ran at lyon\ntask 2 ran at lyon\n")
}

// The test plays systemd's part as the unit lays it down: it waits for READY=1, and to stop, signals the main process alone.
func TestATaskOutlivesARestartOfTheService(t *testing.T) {
	t.Parallel()
	for _, unit := range []string{"souk.service", "souk@.service"} {
		has(t, read(t, filepath.Join(checkout, "cmd/release", unit)), "\nType=notify\n", "\nKillMode=process\n", "\nExecStart=/usr/bin/souk up --foreground\n")
	}
	n := site(t, "lyon", "name: lyon\nlrm: local\n")
	dir, err := os.MkdirTemp("", "souk-unit-")
	expect.Must(t, err)
	defer os.RemoveAll(dir)
	manager, err := net.ListenPacket("unixgram", filepath.Join(dir, "notify"))
	expect.Must(t, err)
	defer manager.Close()
	n.Env = []string{"NOTIFY_SOCKET=" + manager.LocalAddr().String()}
	start := func() (stop func()) {
		service := n.Command("up", "--foreground")
		expect.Must(t, service.Start())
		t.Cleanup(func() { _ = service.Process.Kill() })
		expect.Must(t, manager.SetDeadline(time.Now().Add(grid.Patience)))
		word := make([]byte, 100)
		if size, _, err := manager.ReadFrom(word); string(word[:size]) != "READY=1" {
			t.Fatalf("the node said %q: %v", word[:size], err)
		}
		return func() {
			expect.Must(t, service.Process.Signal(syscall.SIGTERM))
			expect.Must(t, service.Wait())
		}
	}
	stop := start()
	id := n.Souk("submit", "--", "sh", "-c", fmt.Sprintf(`cd %q; echo "$NOTIFY_SOCKET" >> began; until [ -e go ]; do sleep 0.05; done; echo survived`, n.Dir))
	grid.Await(t, "the task to begin", func() bool { return n.Read("began") != "" })
	stop()
	defer start()()
	n.Write("go", "")
	if n.Souk("wait", id); n.Souk("logs", id) != "survived" || n.Read("began") != "\n" {
		t.Errorf("the task began with %q and said %q", n.Read("began"), n.Souk("logs", id))
	}
}
