package workflow

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/test/expect"
)

// TestExamples runs each task in a folder of its own, with just the files that the draft gives it.
func TestExamples(t *testing.T) {
	examples, _ := filepath.Glob("../../docs/examples/*/workflow.yaml")
	if len(examples) < 4 {
		t.Fatalf("found only %v", examples)
	}
	quick := t.TempDir()
	expect.Must(t, os.WriteFile(quick+"/sleep", []byte("#!/bin/sh\n"), 0o700))
	for _, file := range examples {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			dir, err := os.Getwd()
			expect.Must(t, err)
			d, err := Read(job.Source{ScriptPath: file, Script: contentOf(t, file), Dir: dir, ReadFile: os.ReadFile, ReadDir: os.ReadDir})
			expect.Must(t, err)
			top, arrays := t.TempDir(), map[string]job.Array{}
			folder := func(step string, task int) string { return filepath.Join(top, step, strconv.Itoa(task)) }
			var output []byte
			for i, s := range d.Spec.Steps {
				arrays[s.Name] = s.Array
				for task := range s.Tasks() {
					here := folder(s.Name, task)
					expect.Must(t, os.MkdirAll(here, 0o700))
					for _, p := range d.Steps[i].Send {
						link(t, filepath.Join(p.Dir, p.Name), here, p.Lands())
					}
					for _, n := range s.Needs {
						switch {
						case n.As == "":
						case n.Each:
							link(t, folder(n.Step, task), here, n.As)
						case arrays[n.Step] == nil:
							link(t, folder(n.Step, 0), here, n.As)
						default:
							link(t, filepath.Join(top, n.Step), here, n.As)
						}
					}
					cmd := exec.Command(s.Command[0], s.Command[1:]...)
					cmd.Dir, cmd.Env = here, append([]string{"PATH=" + quick + ":" + os.Getenv("PATH"), "SOUK_TASK=" + strconv.Itoa(task)}, s.Env...)
					if output, err = cmd.CombinedOutput(); (err != nil) != (s.Name == "strict") {
						t.Fatalf("%s: %v\n%s", s.Name, err, output)
					}
				}
			}
			wantEqual(t, string(output), string(contentOf(t, filepath.Dir(file)+"/expected.txt")))
		})
	}
}

func contentOf(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	expect.Must(t, err)
	return data
}

func link(t *testing.T, target, dir, name string) {
	t.Helper()
	expect.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	expect.Must(t, os.Symlink(target, filepath.Join(dir, name)))
}
