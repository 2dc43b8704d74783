package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/store/blob"
)

type printed struct {
	code           int
	stdout, stderr string
}

func invoke(ctx context.Context, home string, args ...string) printed {
	return invokeWith(ctx, strings.NewReader(""), home, args...)
}

func invokeWith(ctx context.Context, stdin io.Reader, home string, args ...string) printed {
	var stdout, stderr bytes.Buffer
	c := &cli{stdin: stdin, stdout: &stdout, stderr: &stderr}
	code := c.execute(ctx, append([]string{"--home", home}, args...))
	return printed{code, stdout.String(), stderr.String()}
}

// expect wants exactly a code and a standard output, and some parts of standard error.
func (p printed) expect(t *testing.T, code int, stdout string, remarks ...string) {
	t.Helper()
	if p.code != code || p.stdout != stdout || slices.ContainsFunc(remarks, func(r string) bool { return !strings.Contains(p.stderr, r) }) {
		t.Errorf("got exit %d and\n%s\nand remarks\n%s\nwant exit %d and\n%s\nand remarks with %q", p.code, p.stdout, p.stderr, code, stdout, remarks)
	}
}

// answering starts a node that gives one answer to everything.
func answering[T any](t *testing.T, status int, value T) string {
	node := fakenode.Start(t)
	node.Do(func() {
		node.Before = func(w http.ResponseWriter, _ *http.Request) bool { fakenode.Reply(w, status, value); return true }
	})
	return node.Home
}

// staged starts a node that goes through one stage at each request for the job's status.
func staged(t *testing.T, stages ...func(*fakenode.Node)) *fakenode.Node {
	node := fakenode.Start(t)
	node.Do(func() {
		node.Before = func(_ http.ResponseWriter, r *http.Request) bool {
			if len(stages) > 0 && r.Method == http.MethodGet && strings.Count(r.URL.Path, "/") == 3 {
				stage := stages[0]
				stages = stages[1:]
				stage(node)
			}
			return false
		}
	})
	return node
}

func printing(attempt int, text string) func(*fakenode.Node) {
	return func(n *fakenode.Node) {
		n.Status.State, n.Status.Counts = api.Running, api.Counts{Running: 1}
		n.Tasks, n.Live = []api.Task{{State: api.Running, Attempt: attempt}}, map[string]string{"stdout": text}
	}
}

func finishing(attempt int, text string) func(*fakenode.Node) {
	return func(n *fakenode.Node) {
		n.Status.State, n.Status.Counts, n.Status.ExitCode = api.Done, api.Counts{Done: 1}, new(0)
		n.Tasks = []api.Task{{State: api.Done, Attempt: attempt, Stdout: blob.Inline([]byte(text))}}
	}
}

func TestBadUsageIsExitTwo(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, remark := range map[string]string{
		"stats":                   "Did you mean",
		"run --bogus -- true":     "unknown flag: --bogus",
		"run":                     "nothing to run",
		"run echo hi":             "souk run -- echo hi",
		"run -t soon -- true":     "--time",
		"run --send nope -- true": "cannot send nope",
		"logs":                    "takes one JOB",
		"wait ../x":               "is not a job id",
		"status --word":           "takes one JOB",
		"rm 42.1":                 "whole jobs",
		"invite --expires 0":      "must expire",
	} {
		invoke(t.Context(), "home", strings.Fields(line)...).expect(t, 2, "", remark)
	}
}

func TestErrorsAsJSON(t *testing.T) {
	for status, code := range map[int]int{400: 2, 404: 2, 409: 1, 500: 1} {
		invoke(t.Context(), answering(t, status, api.Error{Message: "no"}), "peers", "--json").expect(t, code, `{"error":"no"}`+"\n")
	}
	missing := answering(t, 409, api.Error{Message: "no site has nope", NoCommand: true})
	invoke(t.Context(), missing, "run", "--", "nope").expect(t, 127, "", "no site has nope")
	if got := invoke(t.Context(), missing, "run", "--bogus", "--json"); got.code != 2 || !strings.HasPrefix(got.stdout, `{"error":"unknown flag`) {
		t.Errorf("got %+v", got)
	}
}

func TestEmptyListsAreNotNull(t *testing.T) {
	home := answering(t, 200, json.RawMessage("null"))
	for line, want := range map[string]string{
		"peers": "[]", "jobs": "[]", "bids -- true": `{"bids":[],"refusals":[]}`, "plans -- true": `{"plans":[]}`,
	} {
		invoke(t.Context(), home, strings.Fields("--json "+line)...).expect(t, 0, want+"\n")
	}
}

func TestBidsTable(t *testing.T) {
	home := answering(t, 200, api.Quote{
		Bids: []api.Bid{
			{Site: "lyon", Slots: 1200, TaskTime: 70, Price: 1_500_000, TaskCost: 29_167},
			{Site: "nancy", Slots: 2, StartIn: 4000, TaskTime: 0.25, Guessed: true},
		},
		Refusals: []api.Refusal{{Site: "evil", Reason: "no\x1b[2J\nroom"}},
	})
	invoke(t.Context(), home, "bids", "--", "true").expect(t, 0, `SITE   SLOTS  STARTS    TASK TIME  PRICE  TASK COST
lyon   1,200  now       1m10s      1.5    0.029167
nancy  2      in 1h06m  250ms?     0      0
evil refuses: no[2J room
`, "--estimate")
}

func TestFlagsAfterAScriptAreItsOwn(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("job.sh", []byte("#!/bin/sh\r\n#SBATCH --mail-type=REQUEUE\r\n#SBATCH -t 90\r\necho\r\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	node := fakenode.Start(t)
	invoke(t.Context(), node.Home, "submit", "--cpus-per-task=2", "--no-requeue", "job.sh", "--json", "-c", "9").
		expect(t, 0, "lyon-42\n", "job.sh:2: --mail-type", "1h30m")
	node.Do(func() {
		if s := node.Spec.Steps[0]; fmt.Sprint(s.Command, s.Need.CPUs, s.NoRequeue) != "[--json -c 9] 2 true" {
			t.Errorf("got %+v", s)
		}
	})
}

func TestSpecNeedsNoNode(t *testing.T) {
	got := invoke(t.Context(), t.TempDir(), strings.Fields("spec --json -J fit -a 1-1000000 -n 4 -c 2 -N 2 -G 2 --mem-per-cpu 1G -t 1 -- true")...)
	var spec struct {
		Name    string
		Ignored []string
		Steps   []map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(got.stdout), &spec); err != nil || spec.Name != "fit" || spec.Ignored == nil {
		t.Fatalf("got %+v, %v", got, err)
	}
	for key, want := range map[string]string{
		"name": `"fit"`, "tasks": "1000000", "cpus": "2", "ntasks": "4", "nodes": "2", "gpus": "2", "mem_mb": "8192", "time_s": "60",
	} {
		if got := string(spec.Steps[0][key]); got != want {
			t.Errorf("%s is %s, want %s", key, got, want)
		}
	}
}

func TestAQuickRunTakesThreeRequests(t *testing.T) {
	node := staged(t, finishing(1, "raw \x1b]0;\x00\xff"))
	invoke(t.Context(), node.Home, "run", "--", "true").expect(t, 0, "raw \x1b]0;\x00\xff", "lyon-42 done")
	node.Do(func() {
		if len(node.Calls) != 3 {
			t.Errorf("calls: %q", node.Calls)
		}
	})
}

func TestRunRidesOutARestartAndARerun(t *testing.T) {
	waiting := func(n *fakenode.Node) { n.Status.State, n.Status.Waits = api.Pending, "lyon is full" }
	// The transport itself repeats a request once if a kept connection breaks.
	killed := func(*fakenode.Node) { panic(http.ErrAbortHandler) }
	node := staged(t, waiting, printing(1, "lost\n"), printing(2, "one\ntw"), killed, killed, killed, finishing(2, "one\ntwo\n"))
	invoke(t.Context(), node.Home, "run", "--", "true").
		expect(t, 0, "lost\none\ntwo\n", "waits: lyon is full", "from attempt 1", "the node has stopped", "the node is back")
}

func TestInterruptDetaches(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	node := staged(t, printing(1, "half"), func(*fakenode.Node) { interrupt() })
	invoke(ctx, node.Home, "run", "--", "true").expect(t, 130, "half", "souk logs -f lyon-42")
}

func TestFailuresAreNamedUpToALimit(t *testing.T) {
	node := fakenode.Start(t)
	node.Do(func() {
		node.Status.State, node.Status.Counts, node.Status.ExitCode = api.Failed, api.Counts{Failed: 25}, new(137)
		for i := range 25 {
			node.Tasks = append(node.Tasks, api.Task{Index: i, State: api.Failed, Site: "nancy", ExitCode: new(137), Note: "out of\ntime"})
		}
	})
	invoke(t.Context(), node.Home, "wait", "last").expect(t, 137, "", "lyon-42.9 failed at nancy with exit code 137: out of time\nsouk: and 15 more")
	invoke(t.Context(), node.Home, "wait", "--any", "41", "42").expect(t, 137, "lyon-42\n")
	invoke(t.Context(), node.Home, "status", "--word", "last").expect(t, 0, "failed\n")

	var status struct {
		api.Status
		Tasks []api.Task
	}
	got := invoke(t.Context(), node.Home, "status", "last", "--tasks", "--json")
	if err := json.Unmarshal([]byte(got.stdout), &status); err != nil || len(status.Tasks) != 25 || status.Sites == nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestWaitNeedsANodeToBeginWith(t *testing.T) {
	invoke(t.Context(), t.TempDir(), "wait", "last").expect(t, 1, "", "souk up")
}

func TestJSONOutputIsOneDocument(t *testing.T) {
	got := invoke(t.Context(), staged(t, finishing(1, "noise")).Home, "run", "--json", "--", "true")
	var status api.Status
	if err := json.Unmarshal([]byte(got.stdout), &status); err != nil || status.State != api.Done {
		t.Errorf("got %+v, %v", got, err)
	}
	// Live output comes in pieces that split the accents.
	node := staged(t, printing(1, ""), printing(1, "\"x\""), printing(2, "ééééé"), finishing(2, "ééééé\n"))
	invoke(t.Context(), node.Home, "logs", "-f", "--json", "last").expect(t, 0,
		`[{"name":"lyon-42.0","attempt":1,"text":"\"x\""},`+"\n"+`{"name":"lyon-42.0","attempt":2,"text":"ééééé\n"}]`+"\n")
	invoke(t.Context(), node.Home, "logs", "--stderr", "--json", "last").expect(t, 0, "[]\n")
}

func TestCancelNamesTheSilentSite(t *testing.T) {
	node := fakenode.Start(t)
	node.Do(func() {
		node.Status.State = api.Cancelling
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			switch r.URL.Path {
			case "/v1/jobs/lyon-42/cancel":
				fakenode.Reply(w, 200, api.Affected{Job: fakenode.Job, Tasks: 3})
			case "/v1/jobs/lyon-42/explanation":
				fakenode.Reply(w, 200, api.Explanation{Sites: []api.SiteNote{{Site: "lyon", Done: 1}, {Site: "nancy", Running: 3}}})
			default:
				return false
			}
			return true
		}
	})
	invoke(t.Context(), node.Home, "cancel", "last").expect(t, 0, "cancelling 3 tasks of lyon-42\n", "souk: nancy has not confirmed")
}
