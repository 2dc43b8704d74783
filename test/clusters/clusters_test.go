package clusters

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
			submit := slices.Concat(c.Login(Researcher), []string{c.Install(t, "/usr/bin/env")}, system.submit)
			c.Run(t, submit...)
			await(t, "the job", func() bool {
				who, _ := os.ReadFile(filepath.Join(c.WorkDir, "who"))
				return string(who) == Researcher+"\n" && len(c.Queue(t, Researcher)) == 0
			})

			c.Fill(t)
			c.Run(t, submit...)
			if jobs := c.Jobs(t, Researcher); len(jobs) != 2 || jobs[0].State != Ended || jobs[1].State != Waiting {
				t.Errorf("got %+v, want a job that ended and one that waits", jobs)
			}

			shell := c.Command(append(c.Login(Researcher), "sh", "-c", "echo $$ $HOME")...)
			out, err := shell.Output()
			must(t, err)
			if want := fmt.Sprintln(shell.Process.Pid, c.Home(Researcher)); string(out) != want {
				t.Errorf("a login gave %q, want %q", out, want)
			}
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
