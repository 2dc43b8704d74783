package job

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/souk/souk/store/blob"
)

// source describes a script, or the command true if there is none. Each flag is NAME=VALUE.
func source(script string, flags ...string) Source {
	s := Source{
		Command:   []string{"/bin/true"},
		Dir:       "/home/ann",
		LookupEnv: func(key string) (string, bool) { return "ann's", key == "MINE" },
		ReadFile: func(name string) ([]byte, error) {
			if name != "lines" && name != "-" {
				return nil, fs.ErrNotExist
			}
			return []byte("a\nb\n"), nil
		},
		// A policy's name is also its text.
		ReadPolicy: func(name string) (string, string, error) { return name, "/home/ann/p.ad", nil },
		Now:        monday,
	}
	if script != "" {
		s.Command, s.ScriptPath, s.Script = nil, "bin/job.sh", []byte(script)
	}
	for _, f := range flags {
		name, value, _ := strings.Cut(f, "=")
		s.Flags = append(s.Flags, Setting{name, value, "--" + name})
	}
	return s
}

func mustRead(t *testing.T, s Source) (Draft, Step) {
	t.Helper()
	d, err := Read(s)
	if err != nil {
		t.Fatal(err)
	}
	return d, d.Spec.Steps[0]
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v; want an error with %q", err, part)
		}
	}
}

func TestCommandWithDefaults(t *testing.T) {
	d, _ := mustRead(t, source(""))
	wantEqual(t, d, Draft{Steps: []StepFiles{{}}, Spec: Spec{Name: "true", Steps: []Step{{Command: []string{"/bin/true"}, Need: Resources{CPUs: 1}}}}})
}

func TestFlags(t *testing.T) {
	d, _ := mustRead(t, source("", "name=fit", "cpus=2", "ntasks=4", "nodes=2", "gpus=a100:2", "mem=1G", "time=90s",
		"partition=long", "partition=lyon=gpu", "account=lab", "qos=oslo=low", "constraint=mem>=64", "licenses=matlab:2",
		"exclusive=true", "container=x.sif", "each-line=lines", "array=%5", "send=a", "send=b c", "fetch=./out/**",
		"into=results", "output=o", "error=e", "env=B=1,2=3", "env=MINE", "env=A=", "sites=lyon,oslo", "plan=Cheapest",
		"estimate=70s,oslo=2m", "dependency=afterok:lyon-1:last,7", "retries=3", "no-requeue=true"))
	files := StepFiles{Send: []Path{{"a", "/home/ann", "--send"}, {"b c", "/home/ann", "--send"}}, Lines: []byte("a\nb\n")}
	wantEqual(t, d, Draft{Steps: []StepFiles{files}, Spec: Spec{
		Name: "fit", Sites: []string{"lyon", "oslo"}, Wishes: Wishes{Plan: "cheapest"}, Into: "/home/ann/results",
		After: []Dependency{{When: AfterOK, Job: "lyon-1"}, {When: AfterOK, Job: "last"}, {When: AfterAny, Job: "7"}},
		Steps: []Step{{
			Command: []string{"/bin/true"}, Array: Array{{0, 2, 1}}, Throttle: 5, Need: Resources{8, 2048, 2}, Time: 90,
			Estimate: map[string]Seconds{"": 70, "oslo": 120}, Fetch: []string{"out/**"},
			Env: []string{"A=", "B=1,2=3", "MINE=ann's"}, Stdout: "o", Stderr: "e", Retries: 3, NoRequeue: true,
			Batch: Batch{
				NTasks: 4, Nodes: 2, GPUType: "a100", Own: true, Exclusive: true, Container: "x.sif",
				Partition: BySite{"": "long", "lyon": "gpu"}, Account: BySite{"": "lab"}, QOS: BySite{"oslo": "low"},
				Constraint: BySite{"": "mem>=64"}, Sbatch: []string{"--licenses=matlab:2"},
			},
		}},
	}})
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"cpus=0":                       `--cpus: "0" is not a whole number from 1`,
		"time=soon":                    `--time: "soon" is not a time`,
		"array=":                       "--array: the value is empty",
		"array=%4":                     "--array: \"%4\" has no indexes",
		"array=1-3 each-line=lines":    "--array: --each-line already",
		"each-line=gone":               "--each-line: file does not exist",
		"mem=1G mem-per-cpu=1G":        "--mem-per-cpu: it cannot go with --mem",
		"mem-per-cpu=1000T cpus=99999": "more memory",
		"cpus=99999 ntasks=99999":      "cores for a task",
		"gpus=a:1,b:1":                 "one type only",
		"partition=-x":                 "dash",
		"account=a\nb":                 "control character",
		"env=UNSET":                    "--env: UNSET is not set",
		"env=1A=b":                     `"1A" cannot name a variable`,
		"fetch=../x":                   "leaves the task's folder",
		"fetch=[a":                     "not a valid pattern",
		"output=../x":                  "leaves the task's fresh folder",
		"chdir=/x send=a":              "--send: with --chdir no files travel",
		"chdir=/x fetch=a":             "--fetch: with --chdir no files travel",
		"chdir=~/x":                    "not expanded",
		"sites=a,,b":                   "cannot name a site",
		"plan=0":                       "is not a plan",
		"estimate=a=0":                 "above zero",
		"dependency=aftercorr:1":       `"aftercorr" is not a dependency`,
		"dependency=afterok:":          "names no job",
		"dependency=after:1+5":         "delay",
		"dependency=afterok:1_2":       "whole job",
		"dependency=1,2?3":             "mixes",
		"no-requeue=yes":               "neither true nor false",
		"gres=gpu":                     "#SBATCH line",
	} {
		_, err := Read(source("", strings.Split(flags, " ")...))
		wantError(t, err, want)
	}
	_, err := Read(Source{})
	wantError(t, err, "nothing to run")
}

func TestOptionsAreDistinctAndDescribed(t *testing.T) {
	for _, in := range []dialect{inSouk, inSbatch | inSomeSbatch} {
		seen := map[string]bool{}
		for _, o := range table {
			for _, name := range []string{o.Name, o.Alias, o.Short} {
				if o.in&in != 0 && name != "" {
					if seen[name] {
						t.Errorf("%q names two options", name)
					}
					seen[name] = true
				}
			}
		}
	}
	for _, o := range Options() {
		if o.Help == "" {
			t.Errorf("--%s has no help", o.Name)
		}
	}
}

func TestFlagsOverrideSoukLinesOverrideSbatchLines(t *testing.T) {
	script := `#SOUK -t 90s --env A=souk --send a
#SBATCH -t 5 -c 2 --mem-per-cpu=1G --gres=gpu:v100:4 --no-requeue --exclusive
#SBATCH --export=A=sbatch,B=sbatch,C=sbatch,MINE
#SOUK --cpus-per-task 3
true`
	d, s := mustRead(t, source(script, "cpus=4", "mem=100", "gpus=1", "env=B=flag", "send=b", "no-requeue=false", "exclusive=false"))
	wantEqual(t, s, Step{
		Script: &Script{Name: "job.sh", Sbatch: true}, Need: Resources{4, 100, 1}, Time: 90,
		Env: []string{"A=souk", "B=flag", "C=sbatch", "MINE=ann's"},
	})
	wantEqual(t, []string{d.Steps[0].Send[0].Name, d.Steps[0].Send[1].Name}, []string{"a", "b"})
}

func TestWhereAScriptRuns(t *testing.T) {
	type place struct {
		here          bool
		chdir, stdout string
	}
	for _, c := range []struct {
		source Source
		want   place
	}{
		{source("#SBATCH -c 1"), place{true, "/home/ann", "slurm-%j.out"}},
		{source("set -e\n#SBATCH -c 1"), place{true, "/home/ann", "slurm-%j.out"}},
		{source("#SBATCH -a 1-2"), place{true, "/home/ann", "slurm-%A_%a.out"}},
		{source("#SBATCH -o x -D ../bob"), place{true, "/home/bob", "x"}},
		{source("#SBATCH -M Lyon"), place{false, "/home/ann", "slurm-%j.out"}},
		{source("#SBATCH -c 1", "chdir=run"), place{false, "/home/ann/run", "slurm-%j.out"}},
		{source("#SBATCH -D /data", "sites=lyon"), place{false, "/data", "slurm-%j.out"}},
		{source("#SBATCH -c 1", "sites=lyon"), place{}},
		{source("#SBATCH -D /data", "send=a"), place{}},
		{source("#SBATCH -c 1\n#SOUK --send a"), place{}},
		{source("#SOUK -c 1"), place{}},
		{source("#SOUK -D /data"), place{chdir: "/data"}},
	} {
		d, s := mustRead(t, c.source)
		if got := (place{d.Spec.Here, s.Chdir, s.Stdout}); got != c.want {
			t.Errorf("%q %v: got %v, want %v", c.source.Script, c.source.Flags, got, c.want)
		}
	}
	_, err := Read(source("#SBATCH -c 1", "fetch=x"))
	wantError(t, err, "--fetch", "--send or --sites")
}

func TestSbatchSizes(t *testing.T) {
	for line, want := range map[string]Step{
		"-N 2 -c 3 --mem 1G":                  {Need: Resources{6, 2048, 0}, Batch: Batch{Nodes: 2, Own: true}},
		"-N1 --tasks=1":                       {Need: Resources{1, 0, 0}, Batch: Batch{NTasks: 1, Nodes: 1}},
		"-n 5 --ntasks-per-node 3":            {Need: Resources{5, 0, 0}, Batch: Batch{NTasks: 5, Nodes: 2, Own: true}},
		"-N 1-4 -n 64":                        {Need: Resources{64, 0, 0}, Batch: Batch{NTasks: 64, Own: true}},
		"-N 2-4 --gres gpu:a100":              {Need: Resources{2, 0, 2}, Batch: Batch{Nodes: 2, GPUType: "a100", Own: true}},
		"--gres gpu:1g.5gb:2 --mem-per-gpu 8": {Need: Resources{1, 16, 2}, Batch: Batch{GPUType: "1g.5gb"}},
		"--gres gpu:2 --cpus-per-gpu 3":       {Need: Resources{6, 0, 2}},
		"--gres gpu:a100:0 --mincpus 4":       {Need: Resources{4, 0, 0}},
		"--gpus-per-task 2 -G 4":              {Need: Resources{2, 0, 4}, Batch: Batch{NTasks: 2, Own: true}},
		"--gres io,gpu":                       {Need: Resources{1, 0, 1}, Batch: Batch{Own: true, Sbatch: []string{"--gres=io"}}},
		"--mem 0":                             {Need: Resources{1, 0, 0}, Batch: Batch{Own: true, Exclusive: true}},
	} {
		_, s := mustRead(t, source("#SBATCH "+line))
		wantEqual(t, Step{Need: s.Need, Batch: s.Batch}, want)
	}
}

func TestTuningNeverTiesAJobToSlurm(t *testing.T) {
	const head = "#SBATCH --hint=nomultithread -N 2 --ntasks-per-node=2 --gpus-per-task=a100:1 --mem=0\n"
	tuning := []string{"--hint=nomultithread", "--ntasks-per-node=2", "--gpus-per-task=a100:1", "--mem=0"}

	d, s := mustRead(t, source(head+"mpirun ./a"))
	wantEqual(t, s.Batch.Sbatch, nil)
	wantEqual(t, d.Ignored, []string{"bin/job.sh:1: --hint: it tunes Slurm, and this job may run on any batch system"})

	d, s = mustRead(t, source(head+"srun ./a"))
	wantEqual(t, s.Batch.Sbatch, tuning)
	wantEqual(t, d.Ignored, nil)

	_, s = mustRead(t, source(head+"#SBATCH --res=old -x n1 --res=new --exclusive=user\n./a"))
	wantEqual(t, s.Batch.Sbatch, slices.Concat([]string{"--exclude=n1", "--exclusive=user", "--reservation=new"}, tuning))
}

func TestIgnoredNamesPlaceAndReason(t *testing.T) {
	lines := [][2]string{
		{"#SBATCH --mail-user=<you>", "no mail"},
		{"#SBATCH --export=ALL", "--env"},
		{"#SBATCH --image=ubuntu", "addition"},
		{"#SBATCH --output=", "empty"},
		{"#SBATCH -e $HOME/e", "as written"},
		{"#SBATCH -t UNLIMITED", "site's default"},
		{"#SBATCH --nodes=-4", "here 1"},
		{" #SBATCH -c 2", "first column"},
		{"#PBS -l ncpus=2", "another batch system"},
		{"##SBATCH -c 2\n# SBATCH -c 2\ntrue\n#SBATCH -c 2", "after the first command"},
	}
	script := ""
	var places []string
	for _, l := range lines {
		script += l[0] + "\n"
		places = append(places, fmt.Sprintf("bin/job.sh:%d: ", strings.Count(script, "\n")))
	}
	d, s := mustRead(t, source(script))
	if len(d.Ignored) != len(lines) || s.Need.CPUs != 1 {
		t.Fatalf("%d cores, and ignored %q", s.Need.CPUs, d.Ignored)
	}
	for i, got := range d.Ignored {
		if !strings.HasPrefix(got, places[i]) || !strings.Contains(got, lines[i][1]) {
			t.Errorf("got %q; want %q with %q", got, places[i], lines[i][1])
		}
	}
	d, _ = mustRead(t, source("true\n"+strings.Repeat("#SBATCH -c 2\n", maxRemarks+7)))
	wantEqual(t, d.Ignored[maxRemarks:], []string{"and 7 more"})
}

func TestBadDirectives(t *testing.T) {
	for line, want := range map[string]string{
		"#SBATCH --time=WALL_CLOCK_LIMIT_TAG": `--time: "WALL_CLOCK_LIMIT_TAG" is not a time`,
		"#SBATCH -n $N":                       "placeholder or variable",
		"#SBATCH -A <account>":                "placeholder",
		"#SBATCH -A <your account>":           "placeholder",
		"#SBATCH -p {{queue}}":                "placeholder",
		"#SBATCH -c 2 cores":                  `"cores" is not an option`,
		"#SBATCH hetjob":                      "heterogeneous",
		"#SBATCH -n 1 : -n 2":                 "heterogeneous",
		"#SBATCH -J 'x":                       "never closed",
		"#SBATCH --mail-user":                 "needs a value",
		"#SBATCH --mem=":                      "empty",
		"#SBATCH --mem-per=1":                 "--mem-per-cpu, --mem-per-gpu",
		"#SBATCH --mem-per-gpu=1":             "no GPU",
		"#SBATCH --tmie=1":                    `no option "--tmie"`,
		"#SBATCH --send=x":                    "#SOUK line",
		"#SBATCH --requeue=1":                 "takes no value",
		"#SBATCH -H":                          "cannot hold",
		"#SBATCH -i data":                     "no standard input",
		"#SBATCH -w ./hosts":                  "names a file",
		"#SBATCH --tres-per-task=gres/gpu:1":  "--gpus",
		"#SBATCH -G a:1 --gres=gpu:b:1":       "keep one type",
		"#SBATCH --export=A-B=1":              "cannot name a variable",
		"#SOUK --tim 5":                       "not a job flag",
		"#SOUK -x n1":                         `"-x" is not an option`,
	} {
		_, err := Read(source("#!/bin/sh\n" + line + "\n#SBATCH -c 1\ntrue\n"))
		wantError(t, err, "bin/job.sh:2: ", want)
	}
}

func TestLaunchers(t *testing.T) {
	const neither, own, srun = 0, 1, 2
	for program, want := range map[string]int{
		"srun ./a": srun, "time /usr/bin/srun -n 2 a": srun, "cd x&&srun a": srun, "x=$(srun hostname)": srun,
		`RUN="srun -l"`: srun, "${RUN:-srun} a": srun, `subprocess.run(["srun", "a"])`: srun, "echo go; srun a": srun,
		"mpirun -np 4 a": own, "mpiexec.hydra a": own, "if command -v srun; then srun a; else ./a; fi": own,
		"./a # not srun": neither, `echo "use srun here"`: neither, "grep srun log": neither,
		"./srun.sh": neither, "my_srun a": neither, "cd srun/x": neither,
	} {
		command := source("")
		command.Command = strings.Split(program, " ")
		for _, s := range []Source{source(program + "\n"), command} {
			if _, step := mustRead(t, s); step.Batch.Own != (want >= own) || step.Batch.Srun != (want == srun) {
				t.Errorf("%q: got %+v", program, step.Batch)
			}
		}
	}
}

// savedForms returns text as editors on several systems save it.
func savedForms(text string) map[string][]byte {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) (data []byte) {
		for _, unit := range utf16.Encode([]rune("\ufeff" + crlf)) {
			data = order.AppendUint16(data, unit)
		}
		return data
	}
	return map[string][]byte{
		"clean": []byte(text), "CRLF": []byte(crlf), "CR": []byte(strings.ReplaceAll(text, "\n", "\r")),
		"BOM": []byte("\ufeff" + crlf), "UTF-16LE": wide(binary.LittleEndian), "UTF-16BE": wide(binary.BigEndian),
		"blank first line": []byte(" \n" + text),
	}
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	for name, data := range savedForms("#!/bin/bash -l\n\u00a0\n#SBATCH\u00a0-J é -c 2\u00a0\necho 'a\u00a0b'\n") {
		t.Run(name, func(t *testing.T) {
			d, s := mustRead(t, source(string(data)))
			wantEqual(t, string(d.Steps[0].Script), "#!/bin/bash -l\n \n#SBATCH -J é -c 2 \necho 'a\u00a0b'\n")
			wantEqual(t, fmt.Sprint(d.Spec.Name, s.Need.CPUs), "é2")
		})
	}
	d, _ := mustRead(t, source("# caf\xe9\ntrue"))
	wantEqual(t, string(d.Steps[0].Script), "#!/bin/sh\n# caf\xe9\ntrue")
}

func TestFilesThatAreNotScripts(t *testing.T) {
	for _, c := range [][3]string{
		{"bin/sim", "\x7fELF\x00", "--send bin/sim -- ./sim"},
		{"job.sh", "#!/bin/sh\ntrue\x00\n", "job.sh:2 holds a NUL"},
		{"big", strings.Repeat("x", MaxScript+1), "--send big -- ./big"},
		{"job.sh", " \n", "empty"},
	} {
		_, err := Read(Source{ScriptPath: c[0], Script: []byte(c[1])})
		wantError(t, err, c[0], c[2])
	}
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for name, data := range savedForms(" a  b \n\n \t\n#é,\"$x\"\t\u00a0\nlast") {
		if lines, n, err := taskLines("f", data); err != nil || n != 3 || string(lines) != " a  b\n#é,\"$x\"\t\nlast\n" {
			t.Errorf("%s: got %d, %q, %v", name, n, lines, err)
		}
	}
	for text, want := range map[string]string{
		"\n\n": "f has no lines", "a\n\nb\x00": "f:3 holds a NUL", strings.Repeat("x", maxLine+1): "f:1 is longer",
	} {
		_, _, err := taskLines("f", []byte(text))
		wantError(t, err, want)
	}
}

// FuzzRead checks that a node accepts whatever Read does, and that the stored script means what the file did.
func FuzzRead(f *testing.F) {
	f.Add("#!/bin/sh\r\n#SBATCH -N2 --tasks 3 --gres=gpu:a:1,io -a [1-9:2]%2 # x\nsrun a\n")
	f.Add("#SOUK --env 'A=b c' --each-line lines -p a=b -d afterok:1?2 --fetch {a,b}*\n#SBATCH -vkJ\\# --mem=0 -M a\n")
	f.Add("#SBATCH -G 4 --ntasks-per-gpu 2 --gpus-per-task 1 --cpus-per-gpu 3 --mincpus 5 --mem-per-gpu 1 -N 1-3 -x a\n")
	f.Fuzz(func(t *testing.T, script string) {
		d, err := Read(source(script + "\n"))
		if err != nil || len(d.Steps[0].Script) > blob.MaxInline {
			return
		}
		again, _ := mustRead(t, source(string(d.Steps[0].Script)))
		wantEqual(t, again.Spec, d.Spec)
		s := &d.Spec.Steps[0]
		s.Script.Body, s.Lines = blob.Inline(d.Steps[0].Script), blob.Inline(d.Steps[0].Lines)
		if err := d.Spec.Check(); err != nil {
			t.Error(err)
		}
	})
}

// FuzzLines checks that the stored lines are as many as the tasks, and can be put in a variable.
func FuzzLines(f *testing.F) {
	for _, data := range savedForms(" a b \n\n\u00a0\né\t\nlast") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		lines, n, err := taskLines("f", data)
		if text := "\n" + string(lines); err == nil && (strings.Count(text, "\n") != n+1 || strings.Contains(text, "\n\n") || strings.Contains(text, "\x00")) {
			t.Errorf("%d tasks have the lines %q", n, lines)
		}
	})
}

// FuzzFlags checks that an error in any flag's value names the flag.
func FuzzFlags(f *testing.F) {
	for i, value := range []string{"x", "2", "1-4", "a100:2", "4G", "1h", "a=b", "1-9:2%3", "a=1s,2m", "afterok:1", "{a,b}*", "K=V", "/d"} {
		f.Add(uint8(3*i), value)
	}
	for i := range flags {
		f.Add(uint8(i), "\xa1")
		f.Add(uint8(i), "1")
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		s := source("true\n")
		s.Flags = []Setting{{Name: flags[int(which)%len(flags)].Name, Value: value, Where: "FLAG"}}
		if _, err := Read(s); err != nil && !strings.HasPrefix(err.Error(), "FLAG: ") {
			t.Errorf("--%s: the error has no place: %v", s.Flags[0].Name, err)
		}
	})
}
