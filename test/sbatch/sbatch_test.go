package sbatch

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

const scriptName = "job.sh"

type slurm struct{ *clusters.Cluster }

func TestAgainstSlurm(t *testing.T) {
	s := slurm{clusters.Slurm(t, clusters.GPUs(4), clusters.SlurmConf(
		"PartitionName=long Nodes=ALL DefaultTime=60 State=UP",
		"NodeName=big State=FUTURE NodeAddr=127.0.0.1 CPUs=16 RealMemory=2000000 Features=fast,big",
		"Licenses=matlab:5",
	))}
	s.Run(t, "scontrol", "create", "reservation", "ReservationName=course", "StartTime=now+30days", "Duration=60", "Users=root", "Nodes=n1")
	each := func(name string, forms []string, test func(*testing.T, string)) {
		for _, form := range forms {
			t.Run(name+"/"+form, func(t *testing.T) { test(t, "#!/bin/bash\n"+form+"\necho $SLURM_NTASKS; sleep 600\n") })
		}
	}
	each("accepted", accepted, s.compareHeld)
	each("sized", sized, s.compareRunning)
	each("partly filled", partlyFilled, func(t *testing.T, script string) {
		r := s.start(t, script)
		_, step := s.mustRead(t, script)
		r.expect(t, "NumNodes", step.Batch.Nodes)
		r["SLURM_NTASKS"] = r.awaitOutput(t)
		r.expect(t, "SLURM_NTASKS", step.Batch.NTasks)
	})
	each("refused", refused, func(t *testing.T, script string) {
		if _, err := s.submit(t, script, "--hold"); err == nil {
			t.Error("sbatch accepts it")
		}
		s.mustRefuse(t, script)
	})
	each("refused by Souk alone", append(senseless, heterogeneous), func(t *testing.T, script string) {
		if _, err := s.submit(t, script, "--hold"); err != nil {
			t.Error(err)
		}
		s.mustRefuse(t, script)
	})
	for _, line := range firstLines {
		t.Run("first line/"+line, func(t *testing.T) { s.compareHeld(t, line+"\n#SBATCH -c 2\ntrue\n") })
	}
	each("mended", mended, func(t *testing.T, script string) {
		if _, err := s.submit(t, script, "--hold"); err == nil {
			t.Error("sbatch accepts it")
		}
		s.mustRead(t, script)
	})
	for _, moment := range moments {
		t.Run("moment/"+moment, func(t *testing.T) { s.compareMoment(t, moment) })
	}
	t.Run("abbreviations", s.compareAbbreviations)
}

func (s slurm) read(script string) (job.Draft, error) {
	return job.Read(job.Source{ScriptPath: scriptName, Script: []byte(script), Dir: s.WorkDir, LookupEnv: os.LookupEnv, Now: time.Now()})
}

func (s slurm) mustRead(t *testing.T, script string) (job.Spec, job.Step) {
	t.Helper()
	d, err := s.read(script)
	if err != nil {
		t.Fatal(err)
	}
	return d.Spec, d.Spec.Steps[0]
}

func (s slurm) mustRefuse(t *testing.T, script string) {
	t.Helper()
	if _, err := s.read(script); err == nil || !strings.HasPrefix(err.Error(), scriptName+":") {
		t.Errorf("want an error with its place, got %v", err)
	}
}

// submit returns the job's id. The job is cancelled when the test ends.
func (s slurm) submit(t *testing.T, script string, flags ...string) (string, error) {
	t.Helper()
	if err := os.WriteFile(path.Join(s.WorkDir, scriptName), []byte(script), 0o644); err != nil {
		t.Fatal(err)
	}
	out, err := s.Command(slices.Concat([]string{"sbatch", "--parsable"}, flags, []string{scriptName})...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	id := regexp.MustCompile(`(?m)^\d+$`).FindString(string(out))
	t.Cleanup(func() { s.Run(t, "scancel", id) })
	return id, nil
}

// record is the fields of scontrol's description of a job.
type record map[string]string

var fieldName = regexp.MustCompile(`(?:^|\s)([A-Z][A-Za-z_:/]*)=`)

func (s slurm) show(t *testing.T, id string) record {
	t.Helper()
	text := s.Run(t, "scontrol", "--details", "show", "job", id)
	r, at := record{}, fieldName.FindAllStringSubmatchIndex(text, -1)
	for i, m := range at {
		end := len(text)
		if i+1 < len(at) {
			end = at[i+1][0]
		}
		r[text[m[2]:m[3]]] = strings.TrimSuffix(strings.TrimSpace(text[m[1]:end]), "(null)")
	}
	return r
}

func (r record) expect(t *testing.T, field string, souk any) {
	t.Helper()
	if r[field] != fmt.Sprint(souk) {
		t.Errorf("%s: Slurm has %q and Souk %q", field, r[field], fmt.Sprint(souk))
	}
}

func (r record) expectSize(t *testing.T, step job.Step) {
	t.Helper()
	nodes := max(step.Batch.Nodes, 1)
	r["NumNodes"], _, _ = strings.Cut(r["NumNodes"], "-")
	r.expect(t, "NumNodes", nodes)
	r.expect(t, "NumCPUs", step.Need.CPUs)
	r.expect(t, "NumTasks", cmp.Or(step.Batch.NTasks, nodes))
	mb := megabytes(r["MinMemoryNode"])*nodes + megabytes(r["MinMemoryCPU"])*step.Need.CPUs
	if _, perGPU, ok := strings.Cut(r["MemPerTres"], "gpu:"); ok {
		mb = megabytes(perGPU) * step.Need.GPUs
	}
	if mb != step.Need.MemMB {
		t.Errorf("Slurm has %d MB and Souk %d", mb, step.Need.MemMB)
	}
}

// The helpers that read Slurm's values share no code with Souk's, so that a fault there cannot cancel out.

func megabytes(text string) int {
	number := strings.TrimRight(text, "MGT")
	f, _ := strconv.ParseFloat(number, 64)
	return int(f * map[string]float64{"": 1, "M": 1, "G": 1 << 10, "T": 1 << 20}[text[len(number):]])
}

func clock(limit job.Seconds) string {
	n := int(limit)
	return strings.TrimPrefix(fmt.Sprintf("%d-%02d:%02d:%02d", n/86400, n/3600%24, n/60%60, n%60), "0-")
}

func (s slurm) compareHeld(t *testing.T, script string) {
	id, err := s.submit(t, script, "--hold")
	if err != nil {
		t.Fatal(err)
	}
	r := s.show(t, id)
	spec, step := s.mustRead(t, script)
	r.expectSize(t, step)
	r.expect(t, "JobName", spec.Name)
	r.expect(t, "TimeLimit", clock(cmp.Or(step.Time, 3600)))
	r.expect(t, "Partition", cmp.Or(step.Batch.Partition.At(""), "batch"))
	r.expect(t, "Account", step.Batch.Account.At(""))
	r.expect(t, "Features", step.Batch.Constraint.At(""))
	r.expect(t, "WorkDir", step.Chdir)
	r.expect(t, "Requeue", map[bool]int{false: 1, true: 0}[step.NoRequeue])
	r.expect(t, "ArrayTaskThrottle", strings.TrimPrefix(strconv.Itoa(step.Throttle), "0"))
	if exclusive := r["OverSubscribe"] == "NO"; exclusive != step.Batch.Exclusive {
		t.Errorf("OverSubscribe is %s, and Exclusive %v", r["OverSubscribe"], step.Batch.Exclusive)
	}

	passed := record{}
	for _, option := range step.Batch.Sbatch {
		name, value, _ := strings.Cut(option, "=")
		passed[name] = value
	}
	r.expect(t, "Licenses", passed["--licenses"])
	r.expect(t, "ExcNodeList", passed["--exclude"])
	r.expect(t, "ReqNodeList", passed["--nodelist"])
	r.expect(t, "Reservation", passed["--reservation"])

	// For an array that has not started, scontrol puts "no value" in place of the index.
	expand := strings.NewReplacer("%j", id, "%A", id, "%a", "4294967294", "%x", spec.Name, "%u", "root").Replace
	for field, pattern := range map[string]string{"StdOut": step.Stdout, "StdErr": cmp.Or(step.Stderr, step.Stdout)} {
		if !path.IsAbs(pattern) {
			pattern = path.Join(step.Chdir, pattern)
		}
		r.expect(t, field, expand(pattern))
	}

	var after []string
	separator := ","
	for _, d := range spec.After {
		after = append(after, strings.TrimSuffix(string(d.When)+":"+d.Job, ":"))
		if d.Any {
			separator = "?"
		}
	}
	r["Dependency"] = strings.ReplaceAll(r["Dependency"], "(unfulfilled)", "")
	r.expect(t, "Dependency", strings.Join(after, separator))

	var indexes []string
	for n := range step.Array.Len() {
		indexes = append(indexes, strconv.Itoa(step.Array.Index(n)))
	}
	if r["ArrayTaskId"] != "" {
		r["ArrayTaskId"] = strings.Join(strings.Fields(s.Run(t, "squeue", "-hr", "-j", id, "-o", "%K", "-S", "i")), ",")
	}
	r.expect(t, "ArrayTaskId", strings.Join(indexes, ","))
}

// compareMoment gives one form to --begin and to --deadline. Each reader has its own "now", hence the slack.
func (s slurm) compareMoment(t *testing.T, moment string) {
	for option, field := range map[string]string{"begin": "StartTime", "deadline": "Deadline"} {
		script := "#!/bin/sh\n#SBATCH -t 1 --" + option + "=" + moment + "\ntrue\n"
		before := time.Now()
		spec, _ := s.mustRead(t, script)
		souk := cmp.Or(spec.Begin, spec.Deadline)
		if time.Until(souk) < 5*time.Minute {
			t.Skip("it is too close to that time of day")
		}
		// A held job shows no start, and one with a deadline alone would run.
		id, err := s.submit(t, script, map[string][]string{"deadline": {"--hold"}}[option]...)
		if err != nil {
			t.Fatal(err)
		}
		slurm, err := time.ParseInLocation("2006-01-02T15:04:05", s.show(t, id)[field], time.Local)
		if err != nil || slurm.Sub(souk).Abs() > time.Since(before)+time.Second {
			t.Errorf("--%s: Slurm has %v and Souk %v; %v", option, slurm, souk, err)
		}
	}
}

// start submits a script, and describes its job once that runs.
func (s slurm) start(t *testing.T, script string) (r record) {
	t.Helper()
	id, err := s.submit(t, script)
	if err != nil {
		t.Fatal(err)
	}
	grid.Await(t, "the job to start", func() bool {
		r = s.show(t, id)
		return r["JobState"] == "RUNNING"
	})
	return r
}

func (r record) awaitOutput(t *testing.T) string {
	t.Helper()
	var text []byte
	grid.Await(t, "the job to print", func() bool {
		text, _ = os.ReadFile(r["StdOut"])
		return len(text) > 0
	})
	return strings.TrimSpace(string(text))
}

func (s slurm) compareRunning(t *testing.T, script string) {
	r := s.start(t, script)
	_, step := s.mustRead(t, script)
	r.expectSize(t, step)
	r["GPUs"] = cmp.Or(regexp.MustCompile(`\d+$`).FindString(r["JOB_GRES"]), "0")
	r.expect(t, "GPUs", step.Need.GPUs)
	if typed := strings.Contains(script, "fake"); typed != (step.Batch.GPUType == "fake") {
		t.Errorf("the GPU type is %q", step.Batch.GPUType)
	}
}

// compareAbbreviations has sbatch list its options, as it does for an ambiguous one, and then tries every prefix.
func (s slurm) compareAbbreviations(t *testing.T) {
	// These are alone under their letters, so sbatch never lists them.
	names := []string{"job-name", "licenses"}
	for letter := 'a'; letter <= 'z'; letter++ {
		// It fails in any case, since there is no such script.
		out, _ := s.Command("sbatch", "--"+string(letter)+"=", "missing.sh").CombinedOutput()
		_, list, _ := strings.Cut(string(out), "possibilities:")
		for _, m := range regexp.MustCompile(`'--([a-z-]+)'`).FindAllStringSubmatch(list, -1) {
			names = append(names, m[1])
		}
	}
	if len(names) < 90 {
		t.Fatalf("sbatch listed only %q", names)
	}
	for _, name := range names {
		for n := 1; n <= len(name); n++ {
			prefix := name[:n]
			ambiguous := !slices.Contains(names, prefix) && slices.ContainsFunc(names, func(other string) bool {
				return other != name && strings.HasPrefix(other, prefix)
			})
			_, err := s.read("#SBATCH --" + prefix + "=1\ntrue")
			if text := fmt.Sprint(err); strings.Contains(text, "has no option") || strings.Contains(text, "ambiguous") != ambiguous {
				t.Errorf("--%s, ambiguous for sbatch: %v; Souk says: %v", prefix, ambiguous, err)
			}
		}
	}
}
