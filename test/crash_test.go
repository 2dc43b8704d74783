package test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

// counted is a command that notes each of its starts in a file, and then prints its task's index.
func counted(starts, pause string) []string {
	return []string{"--", "sh", "-c", `echo $SOUK_TASK >> "$0"; sleep $1; echo $SOUK_TASK`, starts, pause}
}

// checkOnce waits for a job of counted tasks from 1 to count, and checks that each ran once and gave its output.
func checkOnce(t *testing.T, buyer *grid.Node, job string, count int) {
	t.Helper()
	buyer.Souk("wait", job)
	var want []string
	for task := range count {
		want = append(want, strconv.Itoa(task+1))
	}
	if got := strings.Fields(buyer.Souk("logs", job)); !slices.Equal(got, want) {
		t.Errorf("the tasks printed %v", got)
	}
	starts := strings.Fields(buyer.Read("starts"))
	if slices.Sort(starts); !slices.Equal(starts, slices.Sorted(slices.Values(want))) {
		t.Errorf("%d tasks had %d starts, of which %d differ", count, len(starts), len(slices.Compact(starts)))
	}
}

func TestKilledNodesRunEveryTaskOnce(t *testing.T) {
	for seed, c := range []struct {
		tasks int
		pause string
	}{{150, "0.2"}, {3000, "0"}} {
		t.Run(c.pause+"s", func(t *testing.T) {
			t.Parallel()
			one := grid.Up(t, "one", "--lrm", "local", "--cpus", "2")
			nodes := []*grid.Node{one, one.Invite("two", "--lrm", "local", "--cpus", "2"), one.Invite("buyer", "--lrm", "none")}
			buyer, random := nodes[2], rand.New(rand.NewPCG(uint64(seed), 0))
			buyer.AwaitPeers(3)
			job := buyer.Souk(append([]string{"submit", "-a", fmt.Sprint("1-", c.tasks)}, counted(filepath.Join(buyer.Dir, "starts"), c.pause)...)...)
			for i := range 15 {
				victim := nodes[(i+2)%len(nodes)]
				victim.Kill()
				victim.Up()
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			}
			checkOnce(t, buyer, job, c.tasks)
		})
	}
}

func TestAJobEndsWhileBothNodesAreDown(t *testing.T) {
	t.Parallel()
	seller := grid.Up(t, "seller", "--lrm", "local", "--price", "3600")
	buyer := seller.Invite("buyer", "--lrm", "none")
	job := buyer.Souk("submit", "--", "sh", "-c", `echo run >> "$0/runs"; until [ -e "$0/go" ]; do sleep 0.05; done; echo end >> "$0/runs"; exit 3`, buyer.Dir)
	grid.Await(t, "the task to start", func() bool { return buyer.Read("runs") != "" })
	buyer.Kill()
	seller.Kill()
	buyer.Write("go", "")
	grid.Await(t, "the task to end", func() bool { return strings.Contains(buyer.Read("runs"), "end") })
	seller.Up()
	if code := buyer.Up().Try("wait", job).Code; code != 3 || buyer.Read("runs") != "run\nend\n" || buyer.Status(job).Cost == 0 {
		t.Errorf("the job ended with %d after the runs %q, at a cost of %s", code, buyer.Read("runs"), buyer.Status(job).Cost)
	}
}

func TestAKilledAgentLeavesNoSurvivors(t *testing.T) {
	t.Parallel()
	desk := grid.Up(t, "desk", "--lrm", "local", "--cpus", "2")
	// A first attempt leaves a daemon that ignores SIGTERM, and notes its own parent, which is the agent.
	script := `[ $SOUK_ATTEMPT = 2 ] && exit; setsid sh -c 'trap "" TERM; while sleep 1; do :; done' "$0/daemon" & echo $PPID > "$0/$1"; wait`
	again := desk.Souk("submit", "--", "sh", "-c", script, desk.Dir, "again")
	once := desk.Souk("submit", "--no-requeue", "--", "sh", "-c", script, desk.Dir, "once")
	grid.Await(t, "the tasks to start", func() bool { return desk.Read("again") != "" && desk.Read("once") != "" })
	agent, _ := strconv.Atoi(strings.TrimSpace(desk.Read("again")))
	if agent <= 1 || syscall.Kill(agent, syscall.SIGKILL) != nil {
		t.Fatalf("cannot kill the agent, process %d", agent)
	}
	desk.Souk("wait", again)
	if desk.Try("wait", once); desk.Status(once).Counts != (api.Counts{Unknown: 1}) {
		t.Errorf("the task that may not run again is %+v", desk.Status(once).Counts)
	}
	if left := processesNaming(desk.Dir + "/daemon"); len(left) > 0 {
		t.Errorf("the processes %v outlived their agent", left)
	}
}
