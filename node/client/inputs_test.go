package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

func sending(dir string, paths ...string) job.Draft {
	step := job.Step{Command: []string{"true"}, Need: job.Resources{CPUs: 1}}
	var files job.StepFiles
	for _, p := range paths {
		files.Send = append(files.Send, job.Path{Name: p, Dir: dir})
	}
	return job.Draft{Spec: job.Spec{Steps: []job.Step{step}}, Steps: []job.StepFiles{files}}
}

func TestWhereInputsLand(t *testing.T) {
	top := tree(t, map[string]string{"work/a": "1", "work/sub/é b": "2", "work/empty": "", "ref.fa": "3", "other/a": "4"})
	dir := filepath.Join(top, "work")
	expect.Must(t, syscall.Mkfifo(filepath.Join(top, "pipe"), 0o600))
	for _, tc := range []struct {
		send        []string
		want, fault string
	}{
		{send: []string{"a", "./sub/é b", "empty"}, want: "a, sub/é b, empty"},
		{send: []string{"sub/"}, want: "sub/"},
		{send: []string{"."}, want: "./"},
		{send: []string{"../ref.fa", "../other/", dir + "/sub/é b"}, want: "ref.fa, other/, é b"},
		{send: []string{"a", "./a", dir + "/a"}, want: "a"},
		{send: []string{"sub/é b", "sub"}, want: "sub/"},
		{send: []string{"./", "a"}, want: "./"},
		{send: []string{".", "../ref.fa"}, want: "ref.fa, a, empty, sub/"},
		{send: []string{"a", "../other/a"}, fault: "cannot send both a and ../other/a"},
		{send: []string{"a", "nope"}, fault: "cannot send nope: there is no such file"},
		{send: []string{"../pipe"}, fault: "it is a pipe"},
		{send: []string{"/"}, fault: "no name"},
	} {
		spec, err := client.Describe(t.Context(), sending(dir, tc.send...))
		if tc.fault != "" {
			if _, blamed := errors.AsType[*client.InputError](err); !blamed || !strings.Contains(err.Error(), tc.fault) {
				t.Errorf("%q: got %v, want %q", tc.send, err, tc.fault)
			}
			continue
		}
		var got []string
		for _, in := range spec.Steps[0].Inputs {
			got = append(got, in.Path+map[bool]string{true: "/"}[in.Folder])
		}
		if err != nil || strings.Join(got, ", ") != tc.want {
			t.Errorf("%q: got %q, %v; want %q", tc.send, got, err, tc.want)
		}
	}
}

func TestUploadSendsOnlyWhatIsLargeAndLacking(t *testing.T) {
	node, c := start(t)
	big := strings.Repeat("x", blob.MaxInline+1)
	dir := tree(t, map[string]string{"small": "s", "big": big, "same": big, "folder/f": big})
	draft := sending(dir, "small", "big", "same", "folder")
	draft.Spec.Steps[0].Script, draft.Steps[0].Script = &job.Script{Name: "s.sh"}, []byte("#!/bin/sh\n")
	draft.Steps[0].Lines = []byte("one\n")
	for range 2 {
		spec, err := c.Upload(t.Context(), draft)
		expect.Must(t, err)
		s := spec.Steps[0]
		if got := string(s.Script.Body.Data) + string(s.Lines.Data) + string(s.Inputs[0].Content.Data); got != "#!/bin/sh\none\ns" {
			t.Errorf("inline content is %q", got)
		}
		node.Do(func() {
			if string(node.Files[s.Inputs[1].Content.Sum]) != big || node.Files[s.Inputs[3].Content.Sum] == nil {
				t.Error("the node lacks a file")
			}
		})
	}
	if n := calls(node, "PUT"); n != 2 {
		t.Errorf("%d uploads, want one for the two equal files and one for the folder", n)
	}
}

func TestInlineContentIsBounded(t *testing.T) {
	_, c := start(t)
	files, names := map[string]string{}, []string{}
	for i := range 40 {
		names = append(names, fmt.Sprint(i))
		files[names[i]] = fmt.Sprintf("%10000d", i)
	}
	spec, err := c.Upload(t.Context(), sending(tree(t, files), names...))
	expect.Must(t, err)
	if n := len(spec.Steps[0].Files()); n != 40-26 {
		t.Errorf("%d inputs travel as files, want all but the 26 that fit in 256 KiB", n)
	}
}

func TestAFileThatChangesIsAnError(t *testing.T) {
	const size = 1 << 20
	for name, text := range map[string]string{
		"rewritten": strings.Repeat("b", size), "grown": strings.Repeat("a", 2*size), "shrunk": strings.Repeat("a", size/2),
	} {
		for _, send := range []string{"data/f", "data"} {
			t.Run(name+" "+send, func(t *testing.T) {
				node, c := start(t)
				dir := tree(t, map[string]string{"data/f": strings.Repeat("a", size)})
				node.Do(func() {
					node.Before = func(_ http.ResponseWriter, r *http.Request) bool {
						if r.Method == http.MethodHead {
							_ = os.WriteFile(filepath.Join(dir, "data/f"), []byte(text), 0o644)
						}
						return false
					}
				})
				_, err := c.Upload(t.Context(), sending(dir, send))
				if _, blamed := errors.AsType[*client.InputError](err); !blamed || !strings.Contains(err.Error(), send+" changed") {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}

func TestARefusedUploadGivesTheNodesReason(t *testing.T) {
	node, c := start(t)
	node.Do(func() {
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPut {
				fakenode.Reply(w, http.StatusConflict, api.Error{Message: "the disk is full"})
			}
			return r.Method == http.MethodPut
		}
	})
	_, err := c.Upload(t.Context(), sending(tree(t, map[string]string{"f": strings.Repeat("a", 8<<20)}), "f"))
	if err == nil || !strings.Contains(err.Error(), "the disk is full") {
		t.Errorf("got %v", err)
	}
}

func TestStepsAndTasksShareContent(t *testing.T) {
	node, c := start(t)
	dir := tree(t, map[string]string{"ref": strings.Repeat("r", 10_000), "fq/a": "a", "fq/b": "b"})
	in := func(name string) job.Path { return job.Path{Name: name, Dir: dir, Where: "flow.yaml:7: send"} }
	var draft job.Draft
	for i := range 30 {
		step := job.Step{Name: fmt.Sprint("s", i), Command: []string{"true"}, Need: job.Resources{CPUs: 1}, Array: job.Array{{Count: 2, Stride: 1}}}
		draft.Spec.Steps = append(draft.Spec.Steps, step)
		draft.Steps = append(draft.Steps, job.StepFiles{
			Send: []job.Path{in("ref")}, Each: []job.TaskPath{{Path: in("fq/a")}, {Path: in("ref")}, {Task: 1, Path: in("fq/b")}},
		})
	}
	last := &draft.Steps[29].Each[2]
	last.Name = "fq/c"
	if _, err := c.Upload(t.Context(), draft); err == nil || !strings.HasPrefix(err.Error(), "flow.yaml:7: send: cannot send fq/c") || calls(node, "HEAD") > 0 {
		t.Errorf("got %v, or something was sent first", err)
	}
	last.Name = "fq/b"
	spec, err := c.Upload(t.Context(), draft)
	expect.Must(t, err)
	// Thirty copies of ref would not fit inline, though one would.
	if s := spec.Steps[29]; s.Inputs[0].Content.Sum == "" || len(s.Each) != 2 || s.Each[1].Task != 1 || string(s.Each[1].Content.Data) != "b" || calls(node, "PUT") != 1 {
		t.Errorf("%d uploads for %+v", calls(node, "PUT"), s)
	}
}
