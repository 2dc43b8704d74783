package workflow

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/wfformat"
)

// Recorded runs are scaled down by these.
const timeScale, sizeScale = 2000, 200

func content(f wfformat.File) (word string, size int) {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(f.Name)))[:12], int(f.Bytes/sizeScale) + 1
}

// asYAML writes a recorded run as a workflow whose tasks check every byte of their inputs, sleep, and make their outputs.
func asYAML(w *wfformat.Workflow) string {
	var text strings.Builder
	text.WriteString("fetch: []\nsteps:\n")
	name := func(i int) string { return fmt.Sprintf("%s_%d", strings.Split(w.Tasks[i].Name, "_")[0], i) }
	for i, task := range w.Tasks {
		var needs, inputs []string
		for _, parent := range task.Parents {
			needs = append(needs, name(parent))
		}
		sum := sha256.New()
		for _, f := range task.Inputs {
			if word, size := content(f); slices.Contains(task.Parents, f.Maker) {
				inputs = append(inputs, name(f.Maker)+"/"+word)
				sum.Write([]byte(strings.Repeat(word+"\n", size/13+1)[:size]))
			}
		}
		fmt.Fprintf(&text, "  %s:\n    needs: [%s]\n    run: |\n      sleep %.4f\n", name(i), strings.Join(needs, ", "), task.Time.Seconds()/timeScale)
		if len(inputs) > 0 {
			fmt.Fprintf(&text, "      [ \"$(cat %s | sha256sum)\" = '%x  -' ]\n", strings.Join(inputs, " "), sum.Sum(nil))
		}
		for _, f := range task.Outputs {
			word, size := content(f)
			fmt.Fprintf(&text, "      head -c %d < <(yes %s) > %[2]s\n", size, word)
		}
	}
	return text.String()
}

func TestRecordedWorkflowsRunOnThreeNodes(t *testing.T) {
	for file, count := range map[string]int{"montage-chameleon-2mass-05d-001.json.gz": 1738, "epigenomics-chameleon-ilmn-6seq-50k-001.json.gz": 1695} {
		t.Run(file, func(t *testing.T) {
			f, err := os.Open(filepath.Join(os.Getenv("SOUK_TEST_DATA"), "workflows", file))
			if err != nil {
				t.Skipf("set SOUK_TEST_DATA to a folder that holds workflows/%s, from WfCommons", file)
			}
			defer f.Close()
			plain, err := gzip.NewReader(f)
			if err != nil {
				t.Fatal(err)
			}
			recorded, err := wfformat.Read(plain)
			if err != nil {
				t.Fatal(err)
			}
			laptop, _ := sites(t, "", "a", "b", "c")
			laptop.Write("flow.yaml", asYAML(&recorded))
			laptop.Souk("run", "flow.yaml")
			s := laptop.Status("last")
			if t.Log(s.Sites, "in", s.Ended.Sub(s.Submitted)); s.Counts.Done != count || len(s.Sites) != 3 {
				t.Errorf("the job is %+v", s)
			}
			for name, task := range tasks(laptop, "last") {
				if task.Attempt != 1 {
					t.Errorf("%s took %d attempts", name, task.Attempt)
				}
			}
		})
	}
}
