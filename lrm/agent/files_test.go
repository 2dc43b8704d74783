//go:build linux

package agent

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// withInputs sends a program, a file in a folder, and a folder.
func (n *node) withInputs(step job.Step) job.Step {
	n.Helper()
	tree := n.TempDir()
	n.must(os.Mkdir(tree+"/deep", 0o755))
	n.must(os.WriteFile(tree+"/deep/weights", []byte("123"), 0o644))
	var archive bytes.Buffer
	n.must(pack.WriteTree(&archive, tree))
	step.Inputs = []job.Input{
		{Path: "tool", Mode: 0o755, Content: blob.Inline([]byte("#!/bin/sh\necho tool\n"))},
		{Path: "data/a.csv", Mode: 0o644, Content: n.send([]byte("abc"))},
		{Path: "model", Mode: 0o755, Folder: true, Content: n.send(archive.Bytes())},
	}
	return step
}

func TestEveryTaskFindsJustItsInputs(t *testing.T) {
	n := begin(t, cores(1))
	deeds := []struct {
		script string
		made   map[string]string
	}{
		{"true", nil},
		{"mkdir -p out/empty; echo 1 > out/x; echo 2 > model/.new; ln -s out/x link; mkfifo pipe",
			map[string]string{"out/": "", "out/empty/": "", "out/x": "1\n", "model/.new": "2\n", "link": "out/x"}},
		{"printf xyz > data/a.csv", map[string]string{"data/a.csv": "xyz"}},
		{"printf 456 > new; mv new model/deep/weights", map[string]string{"model/deep/weights": "456"}},
		{"rm tool", nil},
		{"mv model moved; ln -s $T model", map[string]string{"model": n.scratch, "moved/": "", "moved/deep/": "", "moved/deep/weights": "123"}},
		{"mkdir locked; echo 3 > locked/x; chmod 0 locked/x locked .", map[string]string{"locked/": "", "locked/x": "3\n"}},
		{`rm -r "$PWD"`, nil},
		{`echo 'echo tampered' >> "$0"; exit`, nil},
		{"head -c 20000 /dev/zero > big", map[string]string{"big": strings.Repeat("\x00", 20000)}},
		{"true", nil},
	}
	var lines bytes.Buffer
	for _, d := range deeds {
		lines.WriteString(d.script + "\n")
	}
	step := n.withInputs(times(len(deeds), script("#!/bin/sh\necho $(find . | sort) $(./tool; cat data/a.csv model/deep/weights)\neval \"$SOUK_LINE\"\n")))
	step.Lines = blob.Inline(lines.Bytes())
	id := n.lease(step)
	for task, d := range deeds {
		equal(t, n.output(id, task), ". ./data ./data/a.csv ./model ./model/deep ./model/deep/weights ./tool tool abc123")
		if got := n.made(id, task); !maps.Equal(got, d.made) {
			t.Errorf("%q gave %.300q", d.script, got)
		}
	}
	sent, err := os.ReadFile(n.dir.Input(step.Inputs[1].Content.Sum))
	n.must(err)
	equal(t, string(sent), "abc")
}

func TestSentProgramsRunSideBySide(t *testing.T) {
	n := begin(t, cores(16))
	// Changing an input makes each task write the program afresh, while others are being forked.
	step := times(200, job.Step{Command: []string{"./tool"}})
	step.Inputs = []job.Input{{Path: "tool", Mode: 0o755, Content: blob.Inline([]byte("#!/bin/sh\necho tool; echo >> tool; exit\n"))}}
	id := n.lease(step)
	for task := range 200 {
		equal(t, n.output(id, task), "tool")
	}
}

func TestFileThatCannotComeBack(t *testing.T) {
	n := begin(t, cores(1))
	id := n.lease(script("#!/bin/bash\necho 1 > z; d=$(printf %0250d 0); for i in {1..20}; do mkdir $d; cd $d; done\n"))
	n.wantEnd(n.result(id, 0), work.Exited, 1, "not all that the task made")
	equal(t, n.made(id, 0)["z"], "1\n")
}

func TestWholeFolderAsInput(t *testing.T) {
	n := begin(t, cores(1))
	step := n.withInputs(sh("cat deep/weights > copy"))
	step.Inputs = step.Inputs[2:]
	step.Inputs[0].Path, step.Inputs[0].Mode = ".", 0o555
	equal(t, n.made(n.lease(step), 0), map[string]string{"copy": "123"})
}

func TestBadInputs(t *testing.T) {
	n := begin(t, cores(1))
	step := sh("true")
	step.Inputs = []job.Input{{Path: "model", Folder: true, Content: blob.Inline([]byte("no archive"))}}
	n.wantEnd(n.run(step), work.Exited, 126, `cannot put "model"`)
	step.Inputs = []job.Input{{Path: "../../escaped", Mode: 0o644}}
	n.wantEnd(n.run(step), work.Lost, 1, "escapes")
}

func TestFetch(t *testing.T) {
	n := begin(t, cores(4))
	all := []string{"a.txt", "b.log", "out", "sub/", "sub/c.txt"}
	for _, c := range []struct {
		fetch, want []string
		exit        int
	}{
		{[]string{"*.txt"}, []string{"a.txt", "out"}, 0},
		{[]string{"**/*.txt", "a.{txt,csv}"}, []string{"a.txt", "out", "sub/c.txt"}, 0},
		{[]string{"sub"}, []string{"out", "sub/", "sub/c.txt"}, 0},
		{[]string{"."}, all, 0},
		{[]string{"*.txt", "*.png"}, all, 1},
		{[]string{"tool"}, all, 1},
	} {
		step := n.withInputs(sh("mkdir sub; touch a.txt b.log sub/c.txt"))
		step.Fetch, step.Stdout = c.fetch, "out"
		id := n.lease(step)
		equal(t, slices.Sorted(maps.Keys(n.made(id, 0))), c.want)
		n.wantEnd(n.result(id, 0), work.Exited, c.exit, strings.Repeat("matches nothing", c.exit))
	}
	step := sh("exit 3")
	step.Fetch = []string{"result"}
	equal(t, n.run(step).Exit, 3)
}

func TestFullDisk(t *testing.T) {
	const variable = "SOUK_TEST_OWN_MOUNTS"
	if os.Getenv(variable) == "" {
		t.Parallel()
		inside := []string{"--map-root-user", "--mount", "env", variable + "=1"}
		if out, err := exec.Command("unshare", append(inside, "true")...).CombinedOutput(); err != nil {
			t.Skipf("needs a mount namespace for a small disk: %v: %s", err, out)
		}
		if out, err := exec.Command("unshare", append(inside, os.Args[0], "-test.run=^TestFullDisk$")...).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	const flood = "head -c 3000000 /dev/zero"
	for name, step := range map[string]job.Step{
		"output":               sh(flood),
		"an ignored error":     sh(flood + " > big; true"),
		"a failed command":     sh(flood + " > big"),
		"no room to pack":      sh("head -c 700000 /dev/zero > big"),
		"an output file":       {Command: sh(flood + "; true").Command, Stdout: "out"},
		"the user's folder":    {Command: sh(flood + " > big; true").Command, Chdir: "."},
		"filled by a stranger": sh(flood + " > $DISK/big; echo lost > small; true"),
	} {
		t.Run(name, func(t *testing.T) {
			n, disk := onSmallDisk(t)
			step.Env = []string{"DISK=" + disk}
			if step.Chdir != "" {
				step.Chdir = disk
			}
			r := n.run(step)
			n.wantEnd(r, work.Lost, max(r.Exit, 1), "no space left")
			_ = os.Remove(disk + "/big")
			equal(t, n.output(n.lease(sh("echo recovered")), 0), "recovered")
		})
	}
	t.Run("no room for events", func(t *testing.T) {
		n, disk := onSmallDisk(t)
		const tasks = 500
		id := n.lease(times(tasks, sh(gate)))
		n.awaitRunning(id, 0)
		equal(t, errors.Is(os.WriteFile(disk+"/big", make([]byte, 2<<20), 0o600), syscall.ENOSPC), true)
		n.open()
		n.await("the agent's warning", func() bool { return strings.Contains(n.read("lrm.log"), "cannot write to the node") })
		n.must(os.Remove(disk + "/big"))
		for task := range tasks {
			n.output(id, task)
		}
	})
}

func onSmallDisk(t *testing.T) (n *node, disk string) {
	t.Parallel()
	disk = t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return prepareIn(t, disk, cores(1)).start(), disk
}
