//go:build linux

package agent

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

func file(path, text string) job.Input {
	return job.Input{Path: path, Mode: 0o644, Content: blob.Inline([]byte(text))}
}

// madeAt is a needed step's files, all empty. With none it has no content at all.
func (n *node) madeAt(path string, entries ...tar.Header) job.Input {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range entries {
		n.must(w.WriteHeader(&h))
	}
	return job.Input{Path: path, Mode: 0o755, Folder: true, Made: true, Content: blob.Inline(archive.Bytes())}
}

// names lists an archive of a result.
func (n *node) names(id work.LeaseID, part folder.Part, ref blob.Ref) string {
	var names []string
	archive := tar.NewReader(bytes.NewReader(n.content(id, 0, part, ref)))
	for h, err := archive.Next(); err != io.EOF; h, err = archive.Next() {
		n.must(err)
		names = append(names, h.Name)
	}
	return strings.Join(names, " ")
}

func TestATaskHasItsOwnInputsToItself(t *testing.T) {
	n := begin(t, cores(1))
	step := times(6, sh(`echo $PWD; echo $(find . | sort) $(cat fq/*); if [ $SOUK_TASK = 1 ]; then printf B > fq/own; echo > fq/new; fi`))
	step.Inputs = []job.Input{file("fq/all", "+")}
	step.Each = []job.TaskInput{
		{Task: 0, Input: file("fq/own", "a")}, {Task: 0, Input: n.madeAt("up/0")}, {Task: 1, Input: file("fq/own", "b")},
		{Task: 3, Input: file("fq/all", "mine")}, {Task: 5, Input: file("fq", "clash")},
	}
	id := n.lease(step)
	var folders []string
	for task, want := range []string{
		". ./fq ./fq/all ./fq/own ./up ./up/0 +a", ". ./fq ./fq/all ./fq/own +b", ". ./fq ./fq/all +", ". ./fq ./fq/all mine", ". ./fq ./fq/all +",
	} {
		dir, found, _ := strings.Cut(n.output(id, task), "\n")
		equal(t, found, want)
		folders = append(folders, dir)
		if got := n.made(id, task); !maps.Equal(got, map[int]map[string]string{1: {"fq/own": "B", "fq/new": "\n"}}[task]) {
			t.Errorf("task %d made %q", task, got)
		}
	}
	equal(t, len(slices.Compact(folders[:4])), 1)
	n.wantEnd(n.result(id, 5), work.Exited, 126, "in its way")
}

func TestNeededFilesLieInsideEachOther(t *testing.T) {
	n := begin(t, cores(1))
	step := times(2, sh(`find . -mindepth 1 -printf '%p %m,' | tr , '\n' | sort | paste -sd,; echo 1 > count/7/new; echo 2 > count/0/n`))
	step.Inputs = []job.Input{n.madeAt("count", tar.Header{Name: "0/", Mode: 0o750}, tar.Header{Name: "0/n", Mode: 0o640}), n.madeAt("count/7")}
	step.Inputs[0].Mode = 0o555
	step.Each = []job.TaskInput{{Task: 0, Input: n.madeAt("count/8", tar.Header{Name: "run", Mode: 0o711})}}
	id := n.lease(step)
	const shared = "./count 555,./count/0 750,./count/0/n 640,./count/7 755"
	equal(t, n.output(id, 0), shared+",./count/8 755,./count/8/run 711")
	equal(t, n.output(id, 1), shared)
	for task := range 2 {
		equal(t, n.made(id, task), map[string]string{"count/7/new": "1\n", "count/0/n": "2\n"})
	}
}

func TestNoInputIsWrittenThroughALink(t *testing.T) {
	n := begin(t, cores(1))
	linked := n.madeAt("count", tar.Header{Name: "0/", Mode: 0o755}, tar.Header{Name: "7", Typeflag: tar.TypeSymlink, Linkname: "0"})
	step, x := sh("echo count/0/* count/7*/x"), tar.Header{Name: "x", Mode: 0o644}
	for _, second := range []job.Input{n.madeAt("count/7", x), n.madeAt("count/7/deep", x), file("count/7/x", "")} {
		step.Inputs = []job.Input{linked, second}
		n.wantEnd(n.run(step), work.Exited, 126, "in its way")
	}
	step.Inputs = []job.Input{linked, n.madeAt("count", tar.Header{Name: "7/x", Mode: 0o644})}
	equal(t, n.output(n.lease(step), 0), "count/0/* count/7.souk-1/x")
}

func TestWhatIsKeptAndWhatComesBack(t *testing.T) {
	n := begin(t, cores(2))
	const all = "a big log"
	for _, c := range []struct {
		feeds, none bool
		fetch       string
		exit        int
		made, kept  string
	}{
		{made: all},
		{none: true, made: "log"},
		{none: true, exit: 3, made: all},
		{feeds: true, kept: all},
		{feeds: true, fetch: "big", made: "big log", kept: all},
		{feeds: true, none: true, fetch: "a", kept: all},
		{feeds: true, none: true, exit: 3, made: all},
		{feeds: true, fetch: "a", exit: 3, made: "a log"},
		{feeds: true, fetch: "absent", made: all},
	} {
		step := sh(fmt.Sprint("echo > a; head -c 20000 /dev/zero > big; exit ", c.exit))
		step.Feeds, step.FetchNone, step.Fetch, step.Stdout = c.feeds, c.none, strings.Fields(c.fetch), "log"
		step.Inputs = []job.Input{file("in", "")}
		id := n.lease(step)
		r := n.result(id, 0)
		if made, kept := n.names(id, folder.Made, r.Made), n.names(id, folder.Kept, r.Kept); made != c.made || kept != c.kept || r.Stays {
			t.Errorf("%+v gave back %q and kept %q", c, made, kept)
		}
	}
}

func TestALightSlotPassesOnWithinItsJob(t *testing.T) {
	n := begin(t, cores(1))
	run := func(id string, step job.Step) (dir, found string) {
		lease := n.order(step)
		lease.Job = id
		n.tell(work.Order{Lease: lease})
		dir, found, _ = strings.Cut(n.output(lease.ID, 0), "\n")
		return dir, found
	}
	const look = "pwd; echo $(find .. -type f | sort)"
	withInput := sh(look)
	withInput.Inputs = []job.Input{file("up/in", "")}
	heavy := sh(look)
	heavy.Inputs = []job.Input{{Path: "big", Mode: 0o644, Content: n.send(make([]byte, fewBytes+1))}}
	first, _ := run("a-1", script("#!/bin/sh\npwd; echo > left"))
	for _, c := range []struct {
		job    string
		step   job.Step
		reused bool
		found  string
	}{
		{"a-1", script("#!/bin/sh\n" + look), true, "../script/job.sh"},
		{"a-1", sh(look), true, ""},
		{"a-2", sh(look), false, ""},
		{"a-1", withInput, true, "../work/up/in"},
		{"a-1", heavy, true, "../work/big"},
		{"a-1", sh(look), false, ""},
	} {
		dir, found := run(c.job, c.step)
		equal(t, dir == first, c.reused)
		equal(t, found, c.found)
	}
}

func TestDataSets(t *testing.T) {
	n := begin(t, cores(1))
	here := n.write("ref", "ACGT")
	step := sh(`cat "$SOUK_DATA_REF_DB"; echo " $SOUK_DATA_ANY"`)
	step.Data = map[string]job.BySite{"ref-db": {"lyon": here, "": "/elsewhere"}, "any": {"": n.scratch}}
	equal(t, n.output(n.lease(step), 0), "ACGT "+n.scratch)

	n.must(os.WriteFile(n.scratch+"/apptainer", []byte("#!/bin/sh\necho \"$@\"\n"), 0o700))
	contained := step
	contained.Batch.Container, contained.Env = "image.sif", []string{"PATH=" + n.scratch}
	want := fmt.Sprintf(`--mount type=bind,"source=%s","destination=%[1]s",ro image.sif`, here)
	if got := n.output(n.lease(contained), 0); !strings.Contains(got, want) {
		t.Errorf("apptainer got %s", got)
	}

	n.must(os.Remove(here))
	n.wantEnd(n.run(step), work.Exited, 126, `cannot read the data set "ref-db"`)
	step.Data = map[string]job.BySite{"far": {"paris": "/"}}
	n.wantEnd(n.run(step), work.Exited, 126, "no copy")
}
