package test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/test/grid"
)

// The laptop and one seller have no port, so their messages and files cross through the other seller.
func TestTwoSellersShareAnArray(t *testing.T) {
	t.Parallel()
	open := grid.Up(t, "open", "--lrm", "local", "--cpus", "2")
	open.Invite("closed", "--lrm", "local", "--cpus", "2")
	laptop := open.Invite("laptop", "--lrm", "none")
	laptop.AwaitPeers(3)

	input := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(input)
	laptop.Write("entrée de données", string(input))
	laptop.Souk("run", "-a", "1-40", "--send", "entrée de données", "--into", "out", "--", "sh", "-c",
		`sleep 0.2; (echo $SOUK_TASK; cat "entrée de données") | tee "résultat $SOUK_TASK" | sha256sum > sum`)
	for task := 1; task <= 40; task++ {
		want := fmt.Sprintf("%d\n%s", task, input)
		if laptop.Read(fmt.Sprintf("out/%d/résultat %[1]d", task)) != want ||
			!strings.HasPrefix(laptop.Read(fmt.Sprintf("out/%d/sum", task)), fmt.Sprintf("%x", sha256.Sum256([]byte(want)))) {
			t.Errorf("the files of task %d are wrong", task)
		}
	}
	if sites := laptop.Status("last").Sites; sites["open"] < 12 || sites["closed"] < 12 {
		t.Errorf("equal sites shared the tasks as %v", sites)
	}
}

func TestLargeOutputArrivesWhole(t *testing.T) {
	t.Parallel()
	seller := grid.Up(t, "seller", "--lrm", "local")
	laptop := seller.Invite("laptop", "--lrm", "none")
	const script = "yes 0123456789 | head -c 200000000"
	sum := func(cmd *exec.Cmd) string {
		hash := sha256.New()
		if cmd.Stdout = hash; cmd.Run() != nil {
			t.Fatalf("%s failed", cmd)
		}
		return string(hash.Sum(nil))
	}
	if sum(laptop.Command("run", "--", "sh", "-c", script)) != sum(exec.Command("sh", "-c", script)) {
		t.Error("the output differs from the command's own")
	}
	for _, n := range []*grid.Node{seller, laptop} {
		if peak := n.MemoryMB("VmHWM"); peak > 150 {
			t.Errorf("%s held %d MB to pass on 200 MB", n.Name, peak)
		}
	}
}

func TestAnotherAccountCannotUseTheSocket(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another account")
	}
	t.Parallel()
	desk := grid.Up(t, "desk", "--lrm", "local")
	// Even a user who has opened the files to all is safe.
	for _, path := range []string{filepath.Dir(desk.Dir), desk.Dir, desk.Home, filepath.Join(desk.Home, "souk.sock")} {
		if err := os.Chmod(path, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	cmd := desk.Command("submit", "--", "true")
	cmd.SysProcAttr, cmd.Stdout = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}, io.Discard
	var said strings.Builder
	if cmd.Stderr = &said; cmd.Run() == nil || !strings.Contains(said.String(), "account") || desk.Souk("--json", "jobs") != "[]" {
		t.Errorf("another account's submit gave: %s", &said)
	}
}

func TestALongHomePathWorks(t *testing.T) {
	t.Parallel()
	desk := grid.New(t, "desk")
	desk.Home = filepath.Join(desk.Dir, strings.Repeat("long ", 30), "home")
	if got := desk.Up("--lrm", "local").Souk("run", "--", "echo", "hello"); got != "hello" {
		t.Errorf("the task printed %q", got)
	}
}

func TestTheDemoLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	user, scratch := grid.New(t, "unused"), t.TempDir()
	user.Env = []string{"TMPDIR=" + scratch}
	user.Souk("demo")
	files, _ := filepath.Glob(filepath.Join(scratch, "*"))
	own, _ := filepath.Glob(filepath.Join(user.Dir, "*"))
	if left := processesNaming(scratch); len(files)+len(own)+len(left) > 0 {
		t.Errorf("the demo left the files %q and %q, and the processes %v", files, own, left)
	}
}

// processesNaming lists the processes whose command line holds a text.
func processesNaming(text string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		var pid int
		if line, _ := os.ReadFile(path); strings.Contains(string(line), text) {
			_, _ = fmt.Sscanf(path, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}
