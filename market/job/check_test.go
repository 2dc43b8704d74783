package job

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

var someFile = blob.Ref{Size: 1 << 30, Sum: blob.Sum(strings.Repeat("a", 64))}

func validSpec() Spec {
	return Spec{Name: "n", Steps: []Step{{Command: []string{"true"}, Need: Resources{CPUs: 4}, Batch: Batch{Own: true}}}}
}

func TestCheckRefusesBadSpecs(t *testing.T) {
	for want, spoil := range map[string]func(*Spec){
		"0 steps":            func(s *Spec) { s.Steps = nil },
		"2 steps":            func(s *Spec) { s.Steps = append(s.Steps, s.Steps[0]) },
		"control character":  func(s *Spec) { s.Name = "\x1b[2J" },
		"cannot name a site": func(s *Spec) { s.Sites = []string{""} },
		"not a plan":         func(s *Spec) { s.Plan = "-1" },
		"not an absolute":    func(s *Spec) { s.Into = "x" },
		"takes no id":        func(s *Spec) { s.After = []Dependency{{When: Singleton, Job: "1"}} },
		"mixture":            func(s *Spec) { s.After = []Dependency{{AfterOK, "1", true}, {AfterOK, "2", false}} },
		"cores":              func(s *Spec) { s.Steps[0].Need.CPUs = 0 },
	} {
		s := validSpec()
		spoil(&s)
		wantError(t, s.Check(), want)
	}
}

func TestCheckRefusesBadSteps(t *testing.T) {
	inputs := func(paths ...string) func(*Step) {
		return func(s *Step) {
			for _, p := range paths {
				s.Inputs = append(s.Inputs, Input{Path: p, Folder: true})
			}
		}
	}
	array := func(a ...Run) func(*Step) { return func(s *Step) { s.Array = a } }
	fetch := func(glob string) func(*Step) { return func(s *Step) { s.Fetch = []string{glob} } }
	sbatch := func(option string) func(*Step) { return func(s *Step) { s.Batch.Sbatch = []string{option} } }
	for want, spoilers := range map[string][]func(*Step){
		"neither a command": {func(s *Step) { s.Command = nil }},
		"NUL":               {func(s *Step) { s.Command[0] = "a\x00" }, inputs("a\x00"), func(s *Step) { s.Lines = blob.Inline([]byte("\x00\n")) }},
		"UTF-8":             {func(s *Step) { s.Command[0] = "\xe9" }, func(s *Step) { s.Env = []string{"A=\xe9"} }},
		"has no #!":         {func(s *Step) { s.Script = &Script{Name: "a"} }},
		"name of a file": {
			func(s *Step) { s.Script = &Script{Name: "../a", Body: blob.Inline([]byte("#!"))} },
			func(s *Step) { s.Script = &Script{Name: "a/b", Body: blob.Inline([]byte("#!"))} },
		},
		"out of order": {
			array(Run{0, 1, 0}), array(Run{0, 0, 1}), array(Run{-1, 1, 1}), array(Run{0, 3, 2}, Run{3, 1, 1}),
			array(Run{1, 3, math.MaxInt}), array(Run{MaxIndex, 2, 1}),
		},
		"at most 10000000":  {array(Run{0, math.MaxInt, 1}), array(Run{0, MaxTasks, 1}, Run{MaxTasks, 1, 1})},
		"one line for each": {func(s *Step) { s.Lines = blob.Inline([]byte("a\nb\n")) }},
		"malformed sum":     {func(s *Step) { s.Inputs = []Input{{Path: "a", Content: blob.Ref{Size: 1, Sum: "../x"}}} }},
		"is not between": {
			func(s *Step) { s.Need.MemMB = -1 }, func(s *Step) { s.Need.GPUs = math.MaxInt }, func(s *Step) { s.Throttle = -1 },
			func(s *Step) { s.Retries = -1 }, func(s *Step) { s.Batch.NTasks = 5 }, func(s *Step) { s.Batch.Nodes = 5 },
			func(s *Step) { s.Time = Seconds(math.NaN()) }, func(s *Step) { s.Time = -1 },
			func(s *Step) { s.Estimate = map[string]Seconds{"": Seconds(math.Inf(1))} },
		},
		"shared evenly": {func(s *Step) { s.Batch.NTasks = 3 }},
		"type of GPU":   {func(s *Step) { s.Batch.GPUType = "a" }, func(s *Step) { s.Need.GPUs, s.Batch.GPUType = 1, "a:9,b" }},
		"allocation of its own": {
			func(s *Step) { s.Batch = Batch{NTasks: 2} }, func(s *Step) { s.Batch = Batch{Nodes: 2} },
			func(s *Step) { s.Batch = Batch{Srun: true} }, func(s *Step) { s.Batch = Batch{Exclusive: true} },
			func(s *Step) { s.Batch = Batch{Sbatch: []string{"--tmp=1"}} },
		},
		"dash":              {func(s *Step) { s.Batch.QOS = BySite{"a": "-x"} }, func(s *Step) { s.Batch.Container = "--bind" }},
		"control character": {func(s *Step) { s.Batch.Account = BySite{"": "a\nb"} }, sbatch("--tmp=1\n"), func(s *Step) { s.Stdout = "\r" }},
		"passes to Slurm": {
			sbatch("--uid=0"), sbatch("--wrap=x"), sbatch("--res=x"), sbatch("--reservation"), sbatch("tmp=1"),
			sbatch("--contiguous=1"), sbatch("--mem=1T"), sbatch("--gpus-per-task=8"),
		},
		"asks for GPUs":   {sbatch("--gres=io,gpu:8")},
		"names a file":    {sbatch("--nodelist=/tmp/hosts")},
		"plain path":      {inputs("../a"), inputs("/a"), inputs("a//b"), inputs("a/"), inputs("")},
		"both be":         {inputs("a", "a")},
		"lies inside":     {inputs("a/b/c", "a.txt", "a"), inputs(".", "a")},
		"permission bits": {func(s *Step) { s.Inputs = []Input{{Path: "a", Mode: 0o4755}} }},
		"send the folder": {inputs(slices.Repeat([]string{"a"}, MaxInputs+1)...)},
		"over 1 MiB":      {func(s *Step) { s.Command = make([]string, MaxWeight) }},
		"leaves the task": {fetch("/etc/*"), fetch("a/../../b"), fetch("{a,..}/b")},
		"stands for more": {fetch(strings.Repeat("{a,b}", 40))},
		"name a variable": {func(s *Step) { s.Env = []string{"A"} }, func(s *Step) { s.Env = []string{"A B=c"} }},
		"not an absolute": {func(s *Step) { s.Chdir = "x" }},
		"no files travel": {func(s *Step) { s.Chdir, s.Fetch = "/x", []string{"a"} }},
	} {
		for i, spoil := range spoilers {
			t.Run(fmt.Sprint(want, i), func(t *testing.T) {
				s := validSpec().Steps[0]
				spoil(&s)
				wantError(t, s.Check(), want)
			})
		}
	}
}

// fullSpec sets every field, which no valid job does.
func fullSpec() Spec {
	return Spec{
		Name: "n", Sites: []string{"a"}, Here: true, Probe: true, Wishes: Wishes{Plan: "fastest"}, After: []Dependency{{AfterOK, "1", true}}, Into: "/i",
		Steps: []Step{{
			Name: "s", Command: []string{"c"}, Script: &Script{"j", blob.Inline([]byte("#!")), true}, Array: Array{{1, 2, 3}},
			Throttle: 4, Lines: blob.Inline([]byte("l")), Need: Resources{5, 6, 7}, Time: 8, Estimate: map[string]Seconds{"a": 9},
			Batch: Batch{
				NTasks: 1, Nodes: 2, GPUType: "g", Own: true, Exclusive: true, Srun: true, Sbatch: []string{"o"}, Container: "i",
				Partition: BySite{"": "p"}, Account: BySite{"": "a"}, QOS: BySite{"": "q"}, Constraint: BySite{"": "c"},
			},
			Inputs: []Input{{Path: "p", Mode: 0o100, Folder: true, Content: blob.Inline([]byte("x"))}}, Fetch: []string{"f"}, Env: []string{"e"},
			Chdir: "/d", Stdout: "o", Stderr: "e", Append: true, Retries: 3, NoRequeue: true,
		}},
	}
}

func TestEncodingIsPinned(t *testing.T) {
	const golden = "\x88\xa4name\xa1n\xa5steps\x91\xde\x00\x13\xa4name\xa1s\xa7command\x91\xa1c\xa6script\x83\xa4name\xa1j\xa4body\x82" +
		"\xa4size\x02\xa4data\xc4\x02#!\xa6sbatch\xc3\xa5array\x91\x83\xa5first\x01\xa5count\x02\xa6stride\x03" +
		"\xa8throttle\x04\xa5lines\x82\xa4size\x01\xa4data\xc4\x01l\xa4need\x83\xa4cpus\x05\xa6mem_mb\x06\xa4gpus\a" +
		"\xa4time\xcb@ \x00\x00\x00\x00\x00\x00\xa8estimate\x81\xa1a\xcb@\"\x00\x00\x00\x00\x00\x00\xa5batch\x8c" +
		"\xa6ntasks\x01\xa5nodes\x02\xa8gpu_type\xa1g\xa3own\xc3\xa9exclusive\xc3\xa4srun\xc3\xa9partition\x81\xa0\xa1p" +
		"\xa7account\x81\xa0\xa1a\xa3qos\x81\xa0\xa1q\xaaconstraint\x81\xa0\xa1c\xa6sbatch\x91\xa1o\xa9container\xa1i" +
		"\xa6inputs\x91\x84\xa4path\xa1p\xa4mode@\xa6folder\xc3\xa7content\x82\xa4size\x01\xa4data\xc4\x01x" +
		"\xa5fetch\x91\xa1f\xa3env\x91\xa1e\xa5chdir\xa2/d\xa6stdout\xa1o\xa6stderr\xa1e\xa6append\xc3\xa7retries\x03" +
		"\xaano_requeue\xc3\xa5sites\x91\xa1a\xa4here\xc3\xa5probe\xc3\xa5after\x91\x83\xa4when" +
		"\xa7afterok\xa3job\xa11\xa3any\xc3\xa4into\xa2/i\xa6wishes\x81\xa4plan\xa7fastest"
	data, err := codec.Encode(fullSpec())
	if err != nil || string(data) != golden {
		t.Fatalf("got %+q, %v", data, err)
	}
	var back Spec
	if err := codec.Decode([]byte(golden), &back); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, back, fullSpec())
}

func largestStep() Step {
	s := validSpec().Steps[0]
	for i := range MaxInputs {
		s.Inputs = append(s.Inputs, Input{Path: fmt.Sprintf("data/sequencing/run-2/lane-4/sample-%020d.fastq.gz", i), Mode: 0o777, Folder: true, Content: someFile})
	}
	return s
}

func TestWeightCoversTheEncoding(t *testing.T) {
	largest, runs := largestStep(), validSpec().Steps[0]
	if err := largest.Check(); err != nil {
		t.Error(err)
	}
	runs.Array = slices.Repeat(Array{{MaxIndex, MaxTasks, MaxIndex}}, maxRuns)
	for _, s := range []Step{fullSpec().Steps[0], largest, runs} {
		if data, err := codec.Encode(s); err != nil || len(data) > s.Weight() {
			t.Errorf("%d bytes weigh %d: %v", len(data), s.Weight(), err)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for name, s := range map[string]Step{"plain": validSpec().Steps[0], "largest": largestStep()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := s.Check(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
