package workflow

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"time"
	"unicode/utf16"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

// source describes flow/w.yaml, seen from /home. The others are pairs of a name inside flow and a content.
func source(text string, others ...string) job.Source {
	files := fstest.MapFS{}
	for i := 0; i < len(others); i += 2 {
		files[path.Join("home/flow", others[i])] = &fstest.MapFile{Data: []byte(others[i+1])}
	}
	return job.Source{
		ScriptPath: "flow/w.yaml", Script: []byte(text), Dir: "/home", Now: time.Date(2030, 1, 7, 12, 0, 0, 0, time.UTC),
		ReadFile:   func(name string) ([]byte, error) { return files.ReadFile(strings.TrimPrefix(name, "/")) },
		ReadDir:    func(name string) ([]fs.DirEntry, error) { return files.ReadDir(name[1:]) },
		ReadPolicy: func(name string) (string, string, error) { return "", name, nil },
		LookupEnv:  func(key string) (string, bool) { return "mine", key == "MINE" },
	}
}

func read(t *testing.T, s job.Source) job.Draft {
	t.Helper()
	d, err := Read(s)
	expect.Must(t, err)
	return d
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func wantRefusal(t *testing.T, s job.Source, want string) {
	t.Helper()
	if _, err := Read(s); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.300s\n got %v\nwant %s", s.Script, err, want)
	}
}

// outline writes each step as its name and then its needs, each with the folder of its files.
func outline(d job.Draft) (lines []string) {
	for _, s := range d.Spec.Steps {
		line := s.Name
		for _, n := range s.Needs {
			line += " " + n.Step + ">" + n.As
		}
		lines = append(lines, line)
	}
	return lines
}

const full = `name: full
sites: [a, b]
budget: 010
granularity: Sequential
via: a
policy: p.ad
time: 1:30
mem: 1G
env: {A: no, MINE: , E: ""}
x-shared: &shared {retries: 010, cpus: 9}
steps:
  last:
    needs: [{step: first, each: yes}, {step: script, when: running}]
    send-each: 'fq/{line}*'
    array: "%2"
    fetch: []
    run: [echo, 1.10, no, ~]
  first:
    <<: *shared
    CPUs: 2
    Mem_Per_CPU: 100
    each-line: names
    sites: b
    require: memory > 5
    data: [ref]
    makes: 1.5K
    estimate: {a: 70s}
    no-requeue: on
    run: true
  script:
    array: [1, 5-6]
    send: in
    run: |
      #!/bin/sh
      #SBATCH -c 3 --time 5 -J other
      date
`

var fullFiles = []string{"names", "x\ny\n", "fq/x1", "", "fq/x2", "", "fq/y", ""}

func TestKeysBecomeOptions(t *testing.T) {
	d := read(t, source(full, fullFiles...))
	spec := d.Spec
	wantEqual(t, fmt.Sprint(spec.Name, spec.Sites, spec.Budget, " ", spec.Granularity, " ", d.Via, " ", spec.PolicyPath), "full[a b] 10 sequential a /home/flow/p.ad")
	env, two := []string{"A=no", "E=", "MINE=mine"}, job.Array{{Count: 2, Stride: 1}}
	wantEqual(t, spec.Steps, []job.Step{{
		Name: "first", Command: []string{"bash", "-e", "-o", "pipefail", "-c", "true"}, Array: two, Sites: []string{"b"}, Require: "memory > 5",
		Need: job.Resources{CPUs: 2, MemMB: 200}, Time: 90, Estimate: map[string]job.Seconds{"a": 70}, Data: map[string]job.BySite{"ref": nil},
		Makes: 1536, Env: env, Retries: 10, NoRequeue: true,
	}, {
		Name: "script", Script: &job.Script{Name: "script", Sbatch: true}, Array: job.Array{{First: 1, Count: 2, Stride: 4}, {First: 6, Count: 1, Stride: 1}},
		Need: job.Resources{CPUs: 3, MemMB: 1024}, Time: 90, Env: env,
	}, {
		Name: "last", Needs: []job.Need{{Step: "first", Each: true, As: "first"}, {Step: "script", When: job.WhenRunning}},
		Command: []string{"echo", "1.10", "no", "~"}, Array: two, Throttle: 2, Need: job.Resources{CPUs: 1, MemMB: 1024}, Time: 90, FetchNone: true, Env: env,
	}})
	own := func(task int, name string) job.TaskPath {
		return job.TaskPath{Task: task, Path: job.Path{Name: name, Dir: "/home/flow", Where: "flow/w.yaml:14: send-each"}}
	}
	wantEqual(t, d.Steps, []job.StepFiles{
		{Lines: []byte("x\ny\n")},
		{Script: []byte("#!/bin/sh\n#SBATCH -c 3 --time 5 -J other\ndate\n"), Send: []job.Path{{Name: "in", Dir: "/home/flow", Where: "flow/w.yaml:32: send"}}},
		{Lines: []byte("x\ny\n"), Each: []job.TaskPath{own(0, "fq/x1"), own(0, "fq/x2"), own(1, "fq/y")}},
	})
	wantEqual(t, d.Ignored, []string{"flow/w.yaml:35: --job-name: it is for the whole job; write it at the top of the workflow"})
}

func TestEncodings(t *testing.T) {
	crlf := strings.ReplaceAll(full, "\n", "\r\n")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+crlf)))
	for _, text := range []string{crlf, "\ufeff" + full, string(wide), full + "---\n"} {
		wantEqual(t, read(t, source(text, fullFiles...)), read(t, source(full, fullFiles...)))
		wantEqual(t, Is("flow", []byte(text)), true)
	}
	wantEqual(t, []bool{Is("a.YML", nil), Is("a.yaml", []byte("#!/bin/sh")), Is("a.sh", []byte("date")), Is("a", []byte("<?xml"))}, []bool{true, false, false, true})
}

func TestFlagsOverrideTheFile(t *testing.T) {
	s := source("parameters: {n: 1}\nsites: a\nsend: x\nsteps: {a: {cpus: 2, sites: c, run: 'echo ${{ n }} ${{}}'}}")
	s.Command = []string{"n=7"}
	s.Flags = []job.Setting{{Name: "cpus", Value: "4"}, {Name: "sites", Value: "b,c"}, {Name: "send", Value: "/y", Where: "--send"}}
	d := read(t, s)
	step := d.Spec.Steps[0]
	wantEqual(t, fmt.Sprint(d.Spec.Name, d.Spec.Sites, step.Sites, step.Need.CPUs, step.Command[5]), "w[b c] [c] 4echo 7 ${{")
	wantEqual(t, d.Steps[0].Send, []job.Path{{Name: "x", Dir: "/home/flow", Where: "flow/w.yaml:3: send"}, {Name: "/y", Dir: "/home", Where: "--send"}})
	s.Command = []string{"--cpus=2"}
	wantRefusal(t, s, "put flags before the file")
}

func TestChdirBringsNoFiles(t *testing.T) {
	d := read(t, source("send: x\nsteps: {a: {chdir: /d, run: x}, b: {chdir: /d, needs: a, run: x}}"))
	wantEqual(t, outline(d), []string{"a", "b a>"})
	wantEqual(t, d.Steps, []job.StepFiles{{}, {}})
}

func TestComponents(t *testing.T) {
	d := read(t, source(`cpus: 2
retries: 1
steps:
  after: {needs: [c, {step: c/one, as: raw}], run: x}
  c: {use: lib/c.yaml, needs: start, with: {v: "a: [b]"}, time: 3}
  start: {run: x}
  g:
    needs: start
    steps:
      a: {run: x}
      b: {needs: [a, after], run: x}
      c: {needs: after, run: x}
      alarm: {needs: {step: b, when: failed}, run: x}
      mail: {needs: alarm, run: x}
  end: {needs: g, run: x}
`, "lib/c.yaml", `name: c
budget: 5
parameters: {v: , n: 3}
cpus: ${{ n }}
time: 9
steps:
  one: {run: [echo, "${{v}}"], send: ../in}
  two: {needs: one, use: d.yaml}
`, "lib/d.yaml", "time: 4\nsteps: {only: {run: x}}"))
	wantEqual(t, outline(d), []string{
		"start", "c/one start>start", "c/two/only c/one>one", "after c/two/only>c c/one>raw", "g/a start>start",
		"g/b g/a>a after>after", "g/c after>after start>start", "g/alarm g/b>b", "g/mail g/alarm>alarm", "end g/b>g/b g/c>g/c",
	})
	one, only := d.Spec.Steps[1], d.Spec.Steps[2]
	wantEqual(t, fmt.Sprint(one.Command, one.Need.CPUs, one.Retries, one.Time, only.Time), "[echo a: [b]] 3 1 180 240")
	wantEqual(t, d.Steps[1].Send, []job.Path{{Name: "../in", Dir: "/home/flow/lib", Where: "flow/lib/c.yaml:7: send"}})
	wantEqual(t, d.Ignored, []string{"flow/lib/c.yaml:2: budget: it is for the whole job, and this file is used as a component"})
}

var refusals = map[string]string{
	"":                                      "w.yaml:1: the file is empty",
	"- a":                                   "w.yaml:1: this is not a workflow",
	"name: a":                               "w.yaml:1: there are no steps",
	"steps:\n- run: x":                      "w.yaml:1: steps: it is not a list",
	"run: x":                                `w.yaml:1: unknown key "run"; it belongs in a step`,
	"name: a\nstpes: {}":                    `w.yaml:2: unknown key "stpes"; did you mean steps?`,
	"steps:\n\ta: b":                        "w.yaml:2: this line is indented with a tab",
	"name:\u00a0a\ntime: 1":                 "w.yaml:1: this line holds a no-break space",
	"```yaml\nname: a":                      "w.yaml:1: this line is a fence",
	"name: a\n# caf\xe9":                    "w.yaml:2: this line is not UTF-8",
	"name: a\nfetch: *out":                  "w.yaml:2: this is not valid YAML",
	"name: a\n---\nname: b":                 "w.yaml:2: a second YAML document",
	"test-jobs: 2\nsteps: {a: {run: x}}":    "w.yaml:1: test-jobs: the tasks of a workflow differ",
	"into: ../x\nsteps: {a: {run: x}}":      `w.yaml:1: into: "../x" leaves`,
	"steps: &s {a: {steps: *s}}":            "more than 32 deep",
	"steps: &s {<<: *s}":                    "go round in a circle",
	"steps:\n a: {run: x}\n a: {run: y}":    "w.yaml:3: a: it is already on line 2",
	"steps:\n 1a: {run: x}":                 `w.yaml:2: "1a" cannot name a step`,
	"steps:\n a:":                           "w.yaml:2: a: the step has nothing to do",
	"steps:\n a:\n  run: ! grep x":          "w.yaml:3: YAML takes a leading !",
	"steps:\n a:\n  run: x\n  RUN: y":       "w.yaml:4: run: it is already on line 3",
	"steps:\n a: {run: x, cpu: 2}":          `w.yaml:2: unknown key "cpu"; did you mean cpus?`,
	"steps:\n a: {run: x, budget: 2}":       "w.yaml:2: budget: it is for the whole job; move it to the top",
	"steps:\n a: {run: x, cpus: [1]}":       "w.yaml:2: cpus: it takes a single value",
	"steps:\n a: {run: x, mem: lots}":       `w.yaml:2: mem: "lots" is not a size`,
	"steps:\n a: {run: x, sites: []}":       "w.yaml:2: sites: the value is empty",
	"steps:\n a: {run: x, use: y}":          "w.yaml:2: use: it cannot go with run",
	"steps:\n a: {run: []}":                 "w.yaml:2: run: it is empty",
	"steps:\n a: {run: '${{ x }}'}":         `w.yaml:2: run: there is no parameter "x"`,
	"steps:\n a: {run: x, send: /etc}":      `w.yaml:2: send: "/etc" leaves the workflow's folder`,
	"steps:\n a: {run: x, send: a/../..}":   "leaves the workflow's folder",
	"steps:\n a: {run: x, each-line: ../l}": "leaves the workflow's folder",
	"steps:\n a: {run: x, each-line: gone}": "w.yaml:2: each-line: open",
	"steps:\n a: {use: ../c.yaml}":          `w.yaml:2: use: "../c.yaml" leaves`,
	"steps:\n a: {use: gone.yaml}":          "w.yaml:2: use: there is no file flow/gone.yaml",
	"steps:\n a: {use: loop.yaml}":          "loop.yaml:1: use: the components form a cycle: flow/loop.yaml uses flow/loop.yaml",
	"steps:\n a: {use: c.yaml}":             "w.yaml:2: use: flow/c.yaml needs a value for its parameter text",
	"steps:\n a: {run: x, needs: a}":        "w.yaml:2: the steps form a cycle: a needs a;",

	"steps:\n a: {use: c.yaml, with: {txet: 1}}":                                     `w.yaml:2: flow/c.yaml has no parameter "txet"; did you mean text?`,
	"steps:\n a: {use: c.yaml, with: {text: a;b}}":                                   "c.yaml:2: run: the value of text holds ';'",
	"steps:\n a: {run: x, each-line: up, send-each: '{line}'}":                       `w.yaml:2: send-each: for task 0, "../secret" leaves`,
	"steps:\n a: {run: x, array: 0-1000000}":                                         "w.yaml:2: step a: a workflow has at most 1000000 tasks",
	"steps:\n split: {run: x}\n b:\n  run: x\n  needs:\n  - splt":                    `w.yaml:6: needs: unknown step "splt"; did you mean split?`,
	"steps:\n a: {run: x, needs: c}\n b: {run: x, needs: a}\n c: {run: x, needs: b}": "w.yaml:3: the steps form a cycle: b needs a, which needs c, which needs b;",
	"steps:\n a: {run: x}\n b: {run: x, needs: {step: a, when: soon}}":               `w.yaml:3: needs: "soon" is not a stage`,
	"steps:\n a: {run: x}\n b: {run: x, needs: {step: a, when: running, as: d}}":     "still running has none",
	"steps:\n a: {run: x}\n b: {run: x, needs: {step: a, as: ../d}}":                 "w.yaml:3: needs: \"../d\" is not a plain path",
	"steps:\n a: {run: x}\n b: {run: x, needs: a, send: a/f}":                        `w.yaml:3: send: "a/f" is in the way`,
	"steps:\n a: {run: x}\n b: {run: x, needs: a, chdir: /d}":                        "files: false",
	"steps:\n a: {run: x}\n b: {run: x, array: 0-1, needs: {step: a, each: true}}":   "w.yaml:3: step b: it needs each task of a",
}

var refusalFiles = []string{"loop.yaml", "steps: {a: {use: loop.yaml}}", "c.yaml", "parameters: [text]\nsteps: {a: {run: 'echo ${{ text }}'}}", "up", "../secret\n"}

func TestRefusals(t *testing.T) {
	for text, want := range refusals {
		wantRefusal(t, source(text, refusalFiles...), want)
	}
}

func TestBombs(t *testing.T) {
	steps, merges := "x-0: &n0 {run: x}\n", "x-0: &n0 {run: "+strings.Repeat("x", 10_000)+"}\n"
	var doubling []string
	for i := range 30 {
		steps += fmt.Sprintf("x-%d: &n%[1]d {steps: {a: *n%d, b: *n%[2]d}}\n", i+1, i)
		merges += fmt.Sprintf("x-%d: &n%[1]d {<<: [*n%d, *n%[2]d]}\n", i+1, i)
		doubling = append(doubling, fmt.Sprint(i), fmt.Sprintf("parameters: {v: x}\nsteps: {a: {use: '%d', with: {v: '%s'}}}", i+1, strings.Repeat("${{v}}", 1000)))
	}
	wantRefusal(t, source(steps+"steps: {a: *n30}"), "at most 200000 steps")
	wantRefusal(t, source(merges+"steps: {a: *n30}"), "is over 512 MiB")
	wantRefusal(t, source("steps: {a: {use: '0'}}", doubling...), "the value is over 4 MiB")
}

// chain has each step need the one that is written after it.
func chain(n int) string {
	var b strings.Builder
	b.WriteString("time: 10m\nsteps:\n")
	for i := n - 1; i > 0; i-- {
		fmt.Fprintf(&b, "  s%d:\n    needs: [s%d]\n    cpus: 2\n    run: cat s%[2]d/out > out\n", i, i-1)
	}
	return b.String() + "  s0: {run: date > out}\n"
}

func TestLongCycleIsCutShort(t *testing.T) {
	wantRefusal(t, source(strings.Replace(chain(1000), "s0: {", "s0: {needs: s999, ", 1)), "which needs 990 more, which needs s0;")
}

func BenchmarkRead100000Steps(b *testing.B) {
	s := source(chain(100_000))
	for b.Loop() {
		if _, err := Read(s); err != nil {
			b.Fatal(err)
		}
	}
}

// FuzzRead holds that a file is refused with its place, or gives a job that a node accepts.
func FuzzRead(f *testing.F) {
	f.Add(full)
	f.Add(fullJSDL)
	for text := range refusals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := source(text, append(fullFiles, refusalFiles...)...)
		if strings.HasPrefix(text, "<") {
			s.ScriptPath = "flow/w.jsdl"
		}
		d, err := Read(s)
		if err != nil {
			if !strings.Contains(err.Error(), "flow/") {
				t.Fatalf("no place in: %v", err)
			}
			return
		}
		wantEqual(t, len(d.Steps), len(d.Spec.Steps))
		for _, step := range d.Spec.Steps {
			if step.Script != nil {
				step.Script.Body = blob.Inline([]byte("#!"))
			}
		}
		expect.Must(t, d.Spec.Check())
	})
}
