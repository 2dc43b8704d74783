// Package workflow tests workflows and their files on real nodes.
package workflow

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// sites starts a laptop that only submits, and local sites of two cores. Settings are lines of the laptop's souk.yaml.
func sites(t testing.TB, settings string, names ...string) (laptop *grid.Node, sellers []*grid.Node) {
	laptop = grid.New(t, "laptop")
	if err := os.Mkdir(laptop.Home, 0o700); err != nil {
		t.Fatal(err)
	}
	laptop.Write("laptop/souk.yaml", settings)
	laptop.Up("--lrm", "none", "--listen", "127.0.0.1:0")
	for _, name := range names {
		sellers = append(sellers, laptop.Invite(name, "--lrm", "local", "--cpus", "2", "--listen", "127.0.0.1:0"))
	}
	for _, n := range append(sellers, laptop) {
		n.AwaitPeers(len(names) + 1)
	}
	return laptop, sellers
}

func tasks(n *grid.Node, job string) map[string]api.Task {
	byName := map[string]api.Task{}
	for _, task := range grid.JSON[struct{ Tasks []api.Task }](n, "status", job, "--tasks").Tasks {
		byName[task.Folder] = task
	}
	return byName
}

func TestTheExamples(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a", "b")
	answers, _ := filepath.Glob("../../docs/examples/*/expected.txt")
	if len(answers) < 4 {
		t.Fatalf("the examples are %v", answers)
	}
	for _, answer := range answers {
		want, _ := os.ReadFile(answer)
		file, _ := filepath.Abs(filepath.Join(filepath.Dir(answer), "workflow.yaml"))
		// One of them shows what happens when a step fails.
		if o := laptop.Try("run", file); !strings.HasSuffix(o.Stdout, string(want)) || o.Code != 0 && !strings.Contains(o.Stderr, "failed") {
			t.Errorf("%s gave %+v", file, o)
		}
	}
}

func TestWordsAreCountedOnSlurmAndBeside(t *testing.T) {
	t.Parallel()
	cluster := clusters.Slurm(t)
	laptop, _ := sites(t, "", "desk")
	lyon := grid.NewIn(t, "lyon", cluster.Home(clusters.Researcher))
	lyon.Prefix = cluster.Login(clusters.Researcher)
	lyon.Up("--join", laptop.Souk("invite"))
	laptop.AwaitPeers(3)
	laptop.Write("book.txt", strings.Repeat("one two three four five six seven\n", 30_000))
	laptop.Write("words.yaml", `name: words
steps:
  split:
    sites: desk
    send: [book.txt]
    run: split -n l/8 -d book.txt part-
  count:
    sites: lyon
    needs: [split]
    array: 0-7
    run: wc -w < split/part-0$SOUK_TASK > n
  sum:
    needs: [count]
    run: cat count/*/n | awk '{s += $1} END {print s}'
`)
	if sum := laptop.Souk("run", "--into", "out", "words.yaml"); sum != "210000" || laptop.Status("last").Sites["lyon"] < 8 {
		t.Errorf("the sum is %q, and the tasks ran at %v", sum, laptop.Status("last").Sites)
	}
	if laptop.Read("out/count/7/n") == "" || len(laptop.Read("out/split/part-00")) < 100_000 {
		t.Error("the steps' files did not come back")
	}
}

func TestFilesKeepTheirShapeAndStayUnchanged(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a", "b")
	laptop.Write("flow.yaml", `steps:
  make:
    sites: a
    fetch: [note]
    run: |
      mkdir -p 'deep/é mpty'; : > deep/nothing; echo hello > note
      printf '#!/bin/sh\necho ran\n' > tool; chmod 750 tool; head -c 1000000 /dev/zero > big
  spoil:
    sites: b
    needs: [make]
    array: 1-6
    fetch: []
    run: |
      [ -d 'make/deep/é mpty' -a -f make/deep/nothing -a "$(stat -c '%a %s' make/tool make/big | tr '\n' ' ')" = '750 19 644 1000000 ' ]
      make/tool; echo more >> make/big; rm make/tool
`)
	if out := laptop.Souk("run", "--into", "out", "flow.yaml"); strings.Count(out, "ran") != 6 {
		t.Errorf("the tasks printed %q", out)
	}
	if laptop.Read("out/make/note") != "hello\n" || laptop.Read("out/make/big") != "" {
		t.Error("what came back is not what fetch names")
	}
	if kept, _ := filepath.Glob(filepath.Join(laptop.Home, "files", strings.Repeat("?", 64))); len(kept) > 0 {
		t.Errorf("files passed through the buyer: %v", kept)
	}
}

func TestAKilledSitesFilesAreMadeAgain(t *testing.T) {
	t.Parallel()
	laptop, sellers := sites(t, "lost_after: 2s", "a", "b", "doomed")
	gate := filepath.Join(laptop.Dir, "gate")
	big := "head -c 100000 /dev/urandom > data"
	laptop.Write("flow.yaml", fmt.Sprintf(`fetch: []
sites: [a, b, doomed]
steps:
  safe: {sites: a, run: %[1]s}
  root: {sites: [b, doomed], estimate: "b=1h,doomed=1s", run: %[1]s}
  middle: {sites: [b, doomed], estimate: "b=1h,doomed=1s", needs: [safe, root], run: cat safe/data root/data > data}
  aside: {sites: doomed, run: %[1]s}
  used: {sites: doomed, needs: [aside], run: cat aside/data > data}
  gate:
    sites: b
    needs: [{step: middle, files: false}, {step: used, files: false}]
    run: until [ -e %[2]q ]; do sleep 0.05; done
  last: {sites: a, needs: [middle, gate], run: wc -c < middle/data}
`, big, gate))
	id := laptop.Souk("submit", "flow.yaml")
	grid.Await(t, "the gate", func() bool { return tasks(laptop, id)["gate"].State == api.Running })
	sellers[2].Kill()
	laptop.Write("gate", "")
	if laptop.Souk("wait", id); laptop.Souk("logs", id+".last") != "200000" {
		t.Errorf("the last step printed %q", laptop.Souk("logs", id))
	}
	for name, task := range tasks(laptop, id) {
		if again := name == "root" || name == "middle"; again != (task.Attempt == 2) {
			t.Errorf("%s ended with attempt %d at %s", name, task.Attempt, task.Site)
		}
	}
}

func TestTasksGoToTheirData(t *testing.T) {
	t.Parallel()
	laptop, sellers := sites(t, "", "a", "b")
	path := filepath.Dir(sellers[1].Write("genome/ref", "acgt"))
	sellers[1].Souk("data", "add", "ref", "b:"+path)
	grid.Await(t, "the list to spread", func() bool { return strings.Contains(laptop.Souk("data", "list"), path) })
	if out := laptop.Souk("run", "--data", "ref", "-a", "1-8", "--", "sh", "-c", `cat "$SOUK_DATA_REF/ref"; echo " $SOUK_SITE"`); strings.Count(out, "acgt b") != 8 {
		t.Errorf("the tasks printed %q", out)
	}
	laptop.Try("run", "--data", "ref", "--sites", "a", "--", "true").Says(t, 1, "does not have the data set ref")
	laptop.Souk("data", "rm", "ref")
	laptop.Try("run", "--data", "ref", "--", "true").Says(t, 2, "there is no data set ref")

	laptop.Write("flow.yaml", `steps:
  make: {sites: b, fetch: [], makes: 300M, run: head -c 300M /dev/zero > big}
  use: {needs: [make], array: 1-4, estimate: 0.1s, run: test -s make/big}
`)
	if laptop.Souk("run", "flow.yaml"); laptop.Status("last").Sites["b"] != 5 {
		t.Errorf("the tasks ran at %v", laptop.Status("last").Sites)
	}
}

func TestEachTaskGetsItsOwnFiles(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a", "b")
	var names, want strings.Builder
	for i := range 300 {
		laptop.Write(fmt.Sprintf("fq/s%d_1.fq", i), strings.Repeat("x", 100*i))
		fmt.Fprintf(&names, "s%d_\n", i)
		fmt.Fprintf(&want, "%d fq/s%d_1.fq\n", 100*i, i)
	}
	laptop.Write("names", names.String())
	if out := laptop.Souk("run", "--each-line", "names", "--send-each", "fq/{line}*", "--", "sh", "-c", "wc -c fq/*"); out+"\n" != want.String() {
		t.Errorf("the tasks printed %q", out)
	}
}

func TestRetryRerunsOnlyWhatFailed(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a", "b")
	laptop.Write("flow.yaml", `steps:
  one: {array: 1-4, run: "[ $SOUK_TASK.$SOUK_ATTEMPT != 3.1 ] || exit 9; head -c 50000 /dev/zero > f"}
  two: {needs: [{step: one, each: true}], run: cp one/f f}
  sum: {needs: [two], run: cat two/*/f | wc -c}
`)
	laptop.Try("run", "flow.yaml").Says(t, 9)
	if s := laptop.Status("last"); s.Counts != (api.Counts{Done: 6, Failed: 1, Skipped: 2}) || !strings.Contains(laptop.Souk("graph", "last"), `"two" -> "sum"`) {
		t.Fatalf("the job is %+v", s)
	}
	laptop.Kill()
	laptop.Up().Souk("retry", "last")
	if laptop.Souk("wait", "last"); laptop.Souk("logs", "last") != "200000" {
		t.Errorf("the job printed %q", laptop.Souk("logs", "last"))
	}
	for name, task := range tasks(laptop, "last") {
		if (name == "one/3") != (task.Attempt == 2) {
			t.Errorf("%s ended with attempt %d", name, task.Attempt)
		}
	}
}

func TestSuspendFreezesAJob(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a")
	ticks := filepath.Join(laptop.Dir, "ticks")
	id := laptop.Souk("submit", "-a", "1-3", "--", "sh", "-c", `until [ -e "$0.enough" ]; do echo >> "$0"; sleep 0.02; done`, ticks)
	grid.Await(t, "the tasks to run", func() bool { return laptop.Status(id).Counts.Running == 2 })
	laptop.Souk("suspend", id)
	grid.Await(t, "the tasks to stand still", func() bool {
		before := laptop.Read("ticks")
		time.Sleep(500 * time.Millisecond)
		return laptop.Read("ticks") == before
	})
	laptop.Write("ticks.enough", "")
	if s := laptop.Status(id); s.State != api.Suspended || s.Counts.Suspended != 3 {
		t.Errorf("the job is %+v", s)
	}
	laptop.Souk("continue", id)
	laptop.Souk("wait", id)
}

func TestMistakesAreRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	laptop, _ := sites(t, "", "a")
	for line3, words := range map[string]string{
		"  b: {run: 'true', needs: [b]}":       "b",
		"  b: {run: 'true', needs: [c]}":       `"c"`,
		"  b: {run: 'true', cpu: 2}":           "cpus",
		"  b: {run: 'true', send: [gone.txt]}": "gone.txt",
		"  b: {run: 'true', send: [../x]}":     "../x",
	} {
		laptop.Write("flows/bad.yaml", "steps:\n  a: {run: 'true'}\n"+line3+"\n")
		laptop.Try("run", "flows/bad.yaml").Says(t, 2, "bad.yaml:3", words)
	}
	laptop.Write("flows/bad.yaml", "steps:\n  a: {run: 'true'}\n  b: {run: 'true', needs: [a], cpus: 64}\n")
	laptop.Try("run", "flows/bad.yaml").Says(t, 1, "step b: a task needs 64 cores")
	if jobs := grid.JSON[[]api.Status](laptop, "jobs"); len(jobs) > 0 {
		t.Errorf("there are jobs: %+v", jobs)
	}
}
