package clusters

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestPlainAccountsCanSubmit(t *testing.T) {
	for name, system := range map[string]struct {
		start  func(testing.TB, ...Option) *Cluster
		submit []string
	}{
		"slurm":      {Slurm, []string{"sbatch", "--gres=gpu:fake:1", "--wrap", "id -un >who"}},
		"gridengine": {GridEngine, []string{"qsub", "-N", "who", "-cwd", "-b", "y", "id -un >who"}},
		"oar":        {OAR, []string{"oarsub", "id -un >who"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := system.start(t, Cores(2), GPUs(1))
			c.Run(t, append(c.As(Researcher), system.submit...)...)
			await(t, "the job", func() bool {
				who, _ := os.ReadFile(filepath.Join(c.WorkDir, "who"))
				return string(who) == Researcher+"\n"
			})
		})
	}
}

func TestClusterEndsWhenTheTestBinaryIsKilled(t *testing.T) {
	Require(t)
	if os.Getenv("SOUK_TEST_VICTIM") != "" {
		fmt.Println(Slurm(t, Nodes(1)).dir)
		time.Sleep(time.Hour)
	}
	t.Parallel()
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "SOUK_TEST_VICTIM=1")
	out, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	dir, _ := bufio.NewReader(out).ReadString('\n')
	dir = strings.TrimSpace(dir)
	record, readErr := os.ReadFile(filepath.Join(dir, "pid"))
	must(t, victim.Process.Kill())
	_ = victim.Wait() // It was killed.
	must(t, readErr)
	keeper, _, _ := strings.Cut(string(record), " ")
	for _, path := range []string{"/proc/" + keeper + "/ns/pid", filepath.Dir(dir)} {
		await(t, "the end of "+path, func() bool {
			_, err := os.Stat(path)
			return err != nil
		})
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
