package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/store/blob"
)

func TestAWorkflowsOutputIsPrintedOnceInOrder(t *testing.T) {
	ended := func(step string, attempt int, text string) api.Task {
		return api.Task{Step: step, State: api.Done, Attempt: attempt, Stdout: blob.Inline([]byte(text))}
	}
	running := func(step string, attempt int) api.Task {
		return api.Task{Step: step, State: api.Running, Attempt: attempt}
	}
	stage := func(state api.State, tasks ...api.Task) func(*fakenode.Node) {
		return func(n *fakenode.Node) {
			n.Status.Workflow, n.Status.State, n.Tasks, n.Live = true, state, tasks, map[string]string{"stdout": "b1\n"}
			n.Status.Revision++
		}
	}
	for again, want := range map[string]string{"b1\nb2\n": "a\nb1\nb2\nc\n", "other\n": "a\nb1\nother\nc\n"} {
		node := staged(t,
			stage(api.Running, api.Task{Step: "a", State: api.Pending}, api.Task{Step: "b", State: api.Pending}, ended("c", 1, "c\n")),
			stage(api.Running, ended("a", 1, "a\n"), running("b", 1), ended("c", 1, "c\n")),
			// The files of a and b are lost.
			stage(api.Running, running("a", 2), api.Task{Step: "b", State: api.Pending}, ended("c", 1, "c\n")),
			stage(api.Running, ended("a", 2, "a\n"), running("b", 2), ended("c", 1, "c\n")),
			stage(api.Done, ended("a", 2, "a\n"), ended("b", 2, again), ended("c", 1, "c\n")))
		p := invoke(t.Context(), node.Home, "run", "--", "true")
		if p.expect(t, 0, want); strings.Contains(p.stderr, "run again") != (again == "other\n") {
			t.Errorf("the remarks are %q", p.stderr)
		}
		invoke(t.Context(), node.Home, "logs", "-f", "last.c").expect(t, 0, "c\n")
	}
}

func TestFilesComeBackUnderTheirStep(t *testing.T) {
	t.Chdir(t.TempDir())
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_, _ = w.WriteHeader(&tar.Header{Name: "n", Mode: 0o644}), w.Close()
	node, made := fakenode.Start(t), blob.Inline(archive.Bytes())
	node.Do(func() {
		node.Status.Workflow, node.Status.Unfetched = true, true
		node.Tasks = []api.Task{{Step: "count", Folder: "count/7", State: api.Done, Made: made}, {Step: "sum", Folder: "sum", State: api.Done, Made: made}}
	})
	for _, tc := range []struct {
		id, file  string
		unfetched bool
	}{{"last.sum", "sum/n", true}, {"last", "count/7/n", false}} {
		p := invoke(t.Context(), node.Home, "get", tc.id)
		node.Do(func() {
			if _, err := os.Stat("souk-lyon-42/" + tc.file); err != nil || node.Status.Unfetched != tc.unfetched {
				t.Errorf("get %s: %v, %+v, unfetched %v", tc.id, err, p, node.Status.Unfetched)
			}
		})
	}
	node.Do(func() { node.Tasks[0].Folder = "../out" })
	invoke(t.Context(), node.Home, "get", "last").expect(t, 1, "", "outside the job's folder")
}

func TestStatusAndGraphOfManySteps(t *testing.T) {
	node := fakenode.Start(t)
	node.Do(func() {
		node.Status.Workflow = true
		for i := range 3000 {
			node.Steps = append(node.Steps, api.Step{Name: fmt.Sprint("s", i), State: api.Done, Counts: api.Counts{Done: 1}})
		}
		node.Steps[2500].State, node.Steps[2500].Needs = api.Failed, []job.Need{{Step: "s1", As: "s1"}}
	})
	text := invoke(t.Context(), node.Home, "status", "last").stdout
	if !strings.Contains(text, "s2500  failed") || !strings.Contains(text, "and 2,970 more steps (2,970 done)") || strings.Count(text, "\n") > 50 {
		t.Errorf("the status is\n%s", text)
	}
	var status struct{ Steps []api.Step }
	if err := json.Unmarshal([]byte(invoke(t.Context(), node.Home, "status", "last", "--tasks", "--json").stdout), &status); err != nil || len(status.Steps) != 3000 {
		t.Errorf("%d steps, %v", len(status.Steps), err)
	}
	if p := invoke(t.Context(), node.Home, "graph", "last"); !strings.Contains(p.stdout, `"s1" -> "s2500"`) {
		t.Errorf("the graph lacks its edge: %.200v", p)
	}
}

func TestAWorkflowFileNeedsNoNode(t *testing.T) {
	t.Chdir(t.TempDir())
	_ = os.WriteFile("flow.yaml", []byte("steps:\n  a:\n    run: cat book\n    send: [book]\n  b:\n    needs: [a]\n    run: ls\n"), 0o644)
	if p := invoke(t.Context(), "none", "graph", "flow.yaml"); !strings.Contains(p.stdout, `"a" -> "b"`) {
		t.Errorf("got %+v", p)
	}
	invoke(t.Context(), "none", "submit", "flow.yaml").expect(t, 2, "", "flow.yaml:4", "no such file")
	_ = os.WriteFile("book", nil, 0o644)
	if p := invoke(t.Context(), "none", "spec", "flow.yaml"); !strings.Contains(p.stdout, "a, with its files in a/") {
		t.Errorf("got %+v", p)
	}
	invoke(t.Context(), "none", "graph", "gone.yaml").expect(t, 2, "", "no workflow file")
}

func TestSuspendContinueAndDataReachTheirEndpoints(t *testing.T) {
	node := fakenode.Start(t)
	var call string
	node.Do(func() {
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			if call = r.Method + " " + r.URL.RequestURI(); r.Method == http.MethodGet {
				fakenode.Reply(w, http.StatusOK, []api.DataSet{{Name: "hg", Site: "lyon", Path: "/d"}})
			} else {
				fakenode.Reply(w, http.StatusOK, api.Affected{Job: fakenode.Job, Tasks: 2})
			}
			return true
		}
	})
	for line, want := range map[string][2]string{
		"suspend last":        {"POST /v1/jobs/last/suspend", "suspending 2 tasks of lyon-42\n"},
		"continue 42.a/b":     {"POST /v1/jobs/42.a%2Fb/continue", "continuing 2 tasks of lyon-42\n"},
		"data add hg lyon:/d": {"PUT /v1/data/hg/lyon", "hg lies at lyon:/d; with --data hg a task finds it in SOUK_DATA_HG\n"},
		"data list":           {"GET /v1/data", "NAME  SITE  PATH\nhg    lyon  /d\n"},
		"data rm hg lyon":     {"DELETE /v1/data/hg?site=lyon", "forgot hg at lyon\n"},
	} {
		invoke(t.Context(), node.Home, strings.Fields(line)...).expect(t, 0, want[1])
		node.Do(func() {
			if call != want[0] {
				t.Errorf("%s asked %s", line, call)
			}
		})
	}
	invoke(t.Context(), node.Home, "data", "add", "hg", "lyon:d").expect(t, 2, "", "absolute path")
	invoke(t.Context(), node.Home, "rm", "last.a").expect(t, 2, "", "whole jobs")
}
