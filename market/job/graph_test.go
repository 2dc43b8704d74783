package job

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

func named(name string, needs ...Need) Step {
	s := validSpec().Steps[0]
	s.Name, s.Needs = name, needs
	return s
}

func TestCheckOfWorkflows(t *testing.T) {
	valid := func() Spec {
		return Spec{Steps: []Step{named("c/a"), named("c/b"), named("z", Need{Step: "c/a", As: "c/a"}, Need{Step: "c/b", As: "c/b"})}}
	}
	for _, s := range []Spec{valid(), {Open: true}} {
		wantEqual(t, s.Check(), nil)
	}
	for want, spoil := range map[string]func(s *Spec, z *Step){
		"needs a name":        func(_ *Spec, z *Step) { z.Name = "" },
		"cannot name a step":  func(_ *Spec, z *Step) { z.Name = "c/.." },
		"the same name":       func(_ *Spec, z *Step) { z.Name = "c/a" },
		"folder of another":   func(_ *Spec, z *Step) { z.Name = "c" },
		"inside that of step": func(_ *Spec, z *Step) { z.Name = "c/a/x/y" },
		"no earlier step":     func(_ *Spec, z *Step) { z.Needs[0].Step = "z" },
		"twice":               func(_ *Spec, z *Step) { z.Needs[1].Step = "c/a" },
		"indexes differ":      func(_ *Spec, z *Step) { z.Needs[0].Each, z.Array = true, Array{{0, 1, 1}} },
		"not a plain path":    func(_ *Spec, z *Step) { z.Needs[0].As = "." },
		`"c" is in the way`:   func(_ *Spec, z *Step) { z.Needs[1].As = "c" },
		`"." is in the way`:   func(_ *Spec, z *Step) { z.Inputs = []Input{{Path: ".", Folder: true}} },
		`"c/a/f" is in the`:   func(_ *Spec, z *Step) { z.Each = []TaskInput{{0, Input{Path: "c/a/f"}}} },
		"which has chdir":     func(s *Spec, _ *Step) { s.Steps[0].Chdir = "/d" },
		"--chdir":             func(_ *Spec, z *Step) { z.Chdir = "/d" },
		"--test-jobs":         func(s *Spec, _ *Step) { s.TestJobs = 1 },
		"not a granularity":   func(s *Spec, _ *Step) { s.Granularity = "fine" },
		"1000000 tasks":       func(_ *Spec, z *Step) { z.Array = Array{{0, MaxWorkflowTasks - 1, 1}} },
		"cannot name a site":  func(_ *Spec, z *Step) { z.Sites = []string{"A"} },
		"require":             func(_ *Spec, z *Step) { z.Require = "(" },
		"--makes":             func(_ *Spec, z *Step) { z.Makes = -1 },
		"in SOUK_DATA_A_B":    func(_ *Spec, z *Step) { z.Data = map[string]BySite{"a-b": nil, "A_B": nil} },
		"not an absolute":     func(_ *Spec, z *Step) { z.Data = map[string]BySite{"a": {"lyon": "x"}} },
		"order of task":       func(_ *Spec, z *Step) { z.Each = []TaskInput{{1, Input{Path: "f"}}} },
		"would both be":       func(_ *Spec, z *Step) { z.Inputs, z.Each = []Input{{Path: "f"}}, []TaskInput{{0, Input{Path: "f"}}} },
	} {
		s := valid()
		spoil(&s, &s.Steps[2])
		wantError(t, s.Check(), want)
	}
}

func TestCheckAdded(t *testing.T) {
	old := named("c/a")
	to := Existing{
		Steps:    MaxSteps - 2,
		Step:     func(name string) *Step { return map[string]*Step{old.Name: &old}[name] },
		IsFolder: func(name string) bool { return slices.Contains(slices.Collect(Folders(old.Name)), name) },
	}
	wantEqual(t, CheckAdded([]Step{named("x", Need{Step: "c/a"}), named("y", Need{Step: "x"})}, to), nil)
	wantError(t, CheckAdded([]Step{named("c/a")}, to), "the same name")
	wantError(t, CheckAdded([]Step{named("c")}, to), "folder of another")
	wantError(t, CheckAdded([]Step{named("x"), named("y"), named("z")}, to), "200000 steps")
}

func TestCheckOfInputsThatAreMade(t *testing.T) {
	made := func(path string, from ...string) Input {
		return Input{Path: path, Folder: true, Mode: 0o777, Content: someFile, Made: true, From: from}
	}
	s := named("z")
	s.Inputs, s.Each = []Input{made("a")}, []TaskInput{{0, made("a/b", "x", "y", "z")}}
	for i := range MaxMade - 2 {
		s.Inputs = append(s.Inputs, made(fmt.Sprint("a/", i%10_000, "_")))
	}
	wantError(t, s.Check(), "over 3 MiB")
	for i := range s.Inputs {
		s.Inputs[i].Content = blob.Ref{}
	}
	wantEqual(t, s.Check(), nil)
	s.Each = append(s.Each, s.Each[0])
	wantError(t, s.Check(), "the most is 20000")

	s.Inputs, s.Each = []Input{made("a", "w", "x", "y", "z")}, nil
	wantError(t, s.Check(), "at most 3")
	s.Inputs = []Input{made("../a")}
	wantError(t, s.Check(), "not a plain path")
}

func TestWeightCoversWorkflows(t *testing.T) {
	const n = 1000
	in := Input{Path: "p", Mode: 0o777, Folder: true, Content: someFile, Made: true, From: []string{"a", "b", "c"}}
	data := map[string]BySite{}
	for i := range n {
		data[fmt.Sprint(i)] = BySite{"a": "/p"}
	}
	for _, s := range []Step{
		{Needs: slices.Repeat([]Need{{"a", true, WhenRunning, "b"}}, n)}, {Inputs: slices.Repeat([]Input{in}, n)}, {Data: data},
		{Each: slices.Repeat([]TaskInput{{MaxTasks, in}}, n)}, {Sites: slices.Repeat([]string{"abc"}, n)}, {Require: strings.Repeat("a", 9*n)},
	} {
		if data, err := codec.Encode(s); err != nil || len(data) > s.Weight() {
			t.Errorf("%d bytes weigh %d: %v", len(data), s.Weight(), err)
		}
	}
}

func TestIDsOfSteps(t *testing.T) {
	for text, want := range map[string]ID{
		"lyon-42.count":    {Site: "lyon", Number: 42, Step: "count"},
		"lyon-42.count.7":  {Site: "lyon", Number: 42, Step: "count", Index: 7, HasIndex: true},
		"last.align/index": {Last: true, Step: "align/index"},
		"4.pass_2":         {Number: 4, Step: "pass_2"},
	} {
		id, err := ParseID(text)
		wantEqual(t, err, nil)
		wantEqual(t, id, want)
		wantEqual(t, id.String(), text)
	}
	for _, text := range []string{"4.a/", "4.a/1", "4.7.a", "4_a", "4.a.b"} {
		_, err := ParseID(text)
		wantError(t, err, "not a job id")
	}
	_, err := Read(source("", "dependency=afterok:4.a"))
	wantError(t, err, "is one step")
}

func TestSendEach(t *testing.T) {
	files := fstest.MapFS{}
	for _, name := range []string{"fq/a[1].gz", "fq/a[1]_2.gz", "fq/a1.gz", "fq/b.gz", "d/3/x", "d/3/.x", "d/5/e/x", "../all/3", "../all/5"} {
		files[path.Join("home/ann", name)] = &fstest.MapFile{}
	}
	find := func(flags ...string) (found string, err error) {
		s := source("", flags...)
		s.ReadFile = func(string) ([]byte, error) { return []byte("a[1]\nb\n"), nil }
		s.ReadDir = func(dir string) ([]fs.DirEntry, error) { return files.ReadDir(dir[1:]) }
		d, err := Read(s)
		for _, step := range d.Steps {
			for _, p := range step.Each {
				found += fmt.Sprint(p.Task, ":", p.Name, " ")
			}
		}
		return found, err
	}
	for want, flags := range map[string][]string{
		"0:fq/a[1].gz 0:fq/a[1]_2.gz 1:fq/b.gz ": {"each-line=l", "send-each=fq/{line}*", "send-each=./fq/{line}.{gz,xz}"},
		"0:d/3/x 1:d/5/e/x ":                     {"array=3,5", "send-each=d/{task}/**/*x"},
		"0:../all/3 0:/home/all/3 ":              {"array=3", "send-each=/home/all/{index}", "send-each=../all/{index}"},
	} {
		found, err := find(flags...)
		wantEqual(t, err, nil)
		wantEqual(t, found, want)
	}
	for want, flags := range map[string][]string{
		`nothing matches "d/4", for task 4`: {"array=3-5", "send-each=d/{task}"},
		"the same for every task":           {"array=3", "send-each=d/{lines}"},
		"{line} needs --each-line":          {"array=3", "send-each={line}"},
		"only one task":                     {"send-each={task}"},
		"no files travel":                   {"array=3", "send-each=d/{task}", "chdir=/d"},
	} {
		_, err := find(flags...)
		wantError(t, err, "--send-each", want)
	}
}

func TestDataOptions(t *testing.T) {
	d, s := mustRead(t, source("", "data=ref-38", "makes=2G", "fetch=a", "fetch=none", "via=lyon", "granularity=adaptive"))
	wantEqual(t, s, Step{Command: s.Command, Need: s.Need, Data: map[string]BySite{"ref-38": nil}, Makes: 2 << 30, FetchNone: true})
	wantEqual(t, []string{d.Via, string(d.Spec.Granularity), DataVariable("ref-38")}, []string{"lyon", "", "SOUK_DATA_REF_38"})
	for _, flag := range []string{"data=a/b", "makes=2P", "via=A", "granularity=fine"} {
		_, err := Read(source("", flag))
		wantError(t, err, "--"+strings.Split(flag, "=")[0])
	}
}

func BenchmarkCheckLargestWorkflow(b *testing.B) {
	s := Spec{Steps: []Step{named("s0")}}
	for i := range MaxSteps - 1 {
		s.Steps = append(s.Steps, named(fmt.Sprint("s", i+1), Need{Step: s.Steps[i].Name, As: "in"}))
	}
	for b.Loop() {
		if err := s.Check(); err != nil {
			b.Fatal(err)
		}
	}
}
