//go:build linux

package agent

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

func TestExitCodes(t *testing.T) {
	n := begin(t, cores(8))
	plain := filepath.Join(n.scratch, "plain")
	n.must(os.WriteFile(plain, nil, 0o600))
	run := func(words ...string) job.Step { return job.Step{Command: words} }
	cases := []struct {
		step job.Step
		exit int
		note string
	}{
		{sh("exit 7"), 7, ""},
		{sh("kill -SEGV $$"), 139, ""},
		{sh("kill -TERM 0"), 143, ""},
		{sh("kill -KILL $$"), 137, "memory"},
		{run("cat"), 0, ""},
		{sh("[ $(ls /proc/self/fd | wc -l) = 4 ]"), 0, ""},
		{run("no-such-program"), 127, "no-such-program: command not found"},
		{run("./no-such-program"), 127, "command not found"},
		{run(plain), 126, "permission"},
		{run(n.scratch), 126, "folder"},
		{run(n.write("bare", "exit $1\n"), "9"), 9, ""},
		{run(n.write("foreign", "\x7fELF\x00\x00")), 126, "exec format error"},
		{run(n.write("orphaned", "#!/no/such/shell\n")), 127, "interpreter"},
		{script("#!/no/such/shell\n"), 127, "/no/such/shell"},
		{script("#! /bin/sh  -e \nfalse\nexit 0\n"), 1, ""},
		{script("#!/usr/bin/env sh\nexit $2\n", "a b", "5"), 5, ""},
		{job.Step{Command: []string{"true"}, Chdir: "/no/such/folder"}, 126, "/no/such/folder"},
		{job.Step{Command: []string{"true"}, Chdir: plain}, 126, "not a directory"},
		{job.Step{Command: []string{"true"}, Stdout: plain + "/out"}, 126, "output"},
		{job.Step{Command: []string{"/bin/true"}, Env: []string{"PATH=/nowhere"}, Batch: job.Batch{Container: "a.sif"}}, 127, "apptainer"},
	}
	for _, c := range cases {
		n.lease(c.step)
	}
	for i, c := range cases {
		n.wantEnd(n.result(work.LeaseID(i+1), 0), work.Exited, c.exit, c.note)
	}
}

func TestOutput(t *testing.T) {
	n := begin(t, cores(1))
	// Task 0 leaves the pipe non-blocking, which would make task 1 fail as soon as it is full.
	id := n.lease(times(4, sh(`case $SOUK_TASK in
		0) echo one >&2; echo two > /dev/stderr; printf 'a\0b'; dd if=/dev/null oflag=nonblock status=none;;
		1) head -c 3000000 /dev/zero;;
		2) head -c 16384 /dev/zero; head -c 16385 /dev/zero >&2;;
		3) (sleep 0.02; echo late) & ;;
	esac`)))
	equal(t, n.output(id, 0), "a\x00b")
	equal(t, string(n.result(id, 0).Stderr.Data), "one\ntwo\n")
	equal(t, len(n.output(id, 1)), 3_000_000)
	edge := n.result(id, 2)
	equal(t, len(edge.Stdout.Data), blob.MaxInline)
	equal(t, len(n.content(id, 2, folder.Stderr, edge.Stderr)), blob.MaxInline+1)
	equal(t, n.output(id, 3), "late")
	equal(t, n.result(id, 3).Made, blob.Ref{})
}

func TestLiveOutput(t *testing.T) {
	n := begin(t, cores(1))
	id := n.lease(sh("echo early; sleep 0.2; echo later; echo warning >&2; " + gate + "; echo last"))
	n.awaitRunning(id, 0)
	for part, want := range map[folder.Part]string{folder.Stdout: "early\nlater\n", folder.Stderr: "warning\n"} {
		n.await("live output", func() bool {
			got, _ := os.ReadFile(n.dir.Live(id, 0, part))
			return string(got) == want
		})
	}
	n.open()
	equal(t, n.output(id, 0), "early\nlater\nlast")
	equal(t, n.result(id, 0).Started, n.running[attempt{id, 0}])
}

func TestLargeOutputKeepsMemoryFlat(t *testing.T) {
	n := begin(t, cores(1))
	n.run(sh("true"))
	before := n.status("VmHWM")
	id := n.lease(sh("head -c 200000000 /dev/zero; head -c 100000000 /dev/zero > big"))
	r := n.result(id, 0)
	equal(t, r.OK(), true)
	equal(t, r.Stdout.Size, 200_000_000)
	equal(t, r.Made.Size > 100_000_000, true)
	f, err := os.Open(n.dir.Result(id, 0, folder.Stdout))
	n.must(err)
	defer f.Close()
	got, err := blob.SumOf(f)
	n.must(err)
	equal(t, got, r.Stdout)
	if grown := n.status("VmHWM") - before; grown > 50_000 {
		t.Errorf("the agent grew by %d kB", grown)
	}
}

func TestOutputFiles(t *testing.T) {
	n := begin(t, cores(1))
	step := sh("echo out; echo err >&2; echo again")
	step.Array, step.Stdout = job.Array{{First: 7, Count: 1, Stride: 1}}, "logs/%x-%A-%3a.txt"
	id := n.lease(step)
	equal(t, n.made(id, 0), map[string]string{"logs/": "", "logs/fit-42-007.txt": "out\nerr\nagain\n"})
	equal(t, n.output(id, 0), "")

	step.Stdout, step.Stderr = "", "%j.err"
	id = n.lease(step)
	equal(t, n.made(id, 0), map[string]string{"42_7.err": "err\n"})
	equal(t, n.output(id, 0), "out\nagain")

	step.Stderr = "/dev/stdout"
	equal(t, n.output(n.lease(step), 0), "out\nerr\nagain")

	step.Chdir, step.Stdout, step.Stderr = n.scratch, "both", "./both"
	n.write("both", "an older and much longer text\n")
	equal(t, n.run(step).Made, blob.Ref{})
	equal(t, n.read("both"), "out\nerr\nagain\n")
	step.Append, step.Stderr = true, os.DevNull
	n.output(n.lease(step), 0)
	equal(t, n.read("both"), "out\nerr\nagain\nout\nagain\n")
}

// variables returns the environment of a task that ran env.
func (n *node) variables(id work.LeaseID, task int) map[string]string {
	n.Helper()
	env := map[string]string{}
	for line := range strings.Lines(n.output(id, task)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if _, twice := env[key]; twice && value != "" {
			n.Errorf("%s is set twice", key)
		}
		env[key] = value
	}
	return env
}

func (n *node) wantVariables(env map[string]string, want string) {
	n.Helper()
	for pair := range strings.FieldsSeq(want) {
		key, value, set := strings.Cut(pair, "=")
		if got, has := env[key]; got != value || has != set {
			n.Errorf("%s is %q (set: %v), want %s", key, got, has, pair)
		}
	}
}

func TestVariables(t *testing.T) {
	n := begin(t, cores(2), "SECRET=hunter2", "SLURM_JOB_ID=17", "SOUK_ALLOCATION=/x")
	step := job.Step{
		Name: "align", Command: []string{"env"}, Array: job.Array{{First: 10, Count: 2, Stride: 5}}, Time: 600,
		Need: job.Resources{CPUs: 2}, Lines: blob.Inline([]byte("first\n$(id) 'a b'\n")),
		Env: []string{"USER=bob", "SOUK_TASK=forged", "CUDA_VISIBLE_DEVICES=0"},
	}
	id := n.lease(step)
	env := n.variables(id, 1)
	equal(t, env, map[string]string{
		"PATH": "/usr/local/bin:/usr/bin:/bin", "USER": "bob", "T": n.scratch, "PWD": n.dir.Slot(1) + "/work",
		"SOUK_JOB": "paris-42", "SOUK_STEP": "align", "SOUK_TASK": "15", "SOUK_LINE": "$(id) 'a b'", "SOUK_SITE": "lyon",
		"SOUK_ATTEMPT": "1", "SOUK_CPUS": "2", "OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": "",
		"SOUK_END_TIME": strconv.FormatInt(n.result(id, 1).Started.Add(10*time.Minute).Unix(), 10),
	})
	step = job.Step{Command: []string{"env"}, Env: []string{"OMP_NUM_THREADS=8"}}
	n.wantVariables(n.variables(n.lease(step), 0), "OMP_NUM_THREADS=8 SOUK_TASK=0 SOUK_LINE SOUK_END_TIME")
}

func TestLinesFromAFile(t *testing.T) {
	n := begin(t, cores(2))
	var text bytes.Buffer
	line := func(i int) string { return fmt.Sprint(strings.Repeat("x", i%7*i%6000), i) }
	for i := range 1000 {
		text.WriteString(line(i) + "\n")
	}
	step := times(1000, sh(`echo "$SOUK_LINE"`))
	step.Lines = n.send(text.Bytes())
	for _, tasks := range []span.Set{span.Of(640, 999), span.Of(0, 63, 64, 65, 700)} {
		l := n.order(step)
		l.Tasks = tasks
		n.tell(work.Order{Lease: l})
		for task := range tasks.All() {
			equal(t, n.output(l.ID, task), line(task))
		}
	}
}

const slurmJob = `SLURM_JOB_ID=17 SLURM_JOBID=17 SLURM_JOB_NAME=souk-1-1 SLURM_NTASKS=4 SLURM_JOB_NODELIST=n[1-2]
	SLURM_SUBMIT_DIR=/spool SLURM_CONF=/etc/other.conf SCRATCH=/scratch/17 SOUK_ALLOCATION=/x`

func TestLoginHappensOnce(t *testing.T) {
	t.Parallel()
	setup := cores(2)
	setup.Env, setup.Lines = nil, []string{"echo login >> ~/logins", "export TMPDIR=/tmp/$SLURM_JOB_ID", "greet() { echo hello; }; export -f greet"}
	setup.Lines = append(setup.Lines, "umask 027; ulimit -Ss 4000")
	n := prepare(t, setup)
	n.write(".profile", "echo noise; export FROM_PROFILE=yes\n")
	n.start(append(strings.Fields(slurmJob), "PATH=/opt/slurm/bin:/usr/bin:/bin")...)
	env := n.variables(n.lease(times(3, job.Step{Command: []string{"env"}})), 2)
	n.wantVariables(env, `FROM_PROFILE=yes TMPDIR=/tmp/17 SCRATCH=/scratch/17 SLURM_CONF=/etc/other.conf
		SLURM_JOB_ID SLURM_NTASKS SLURM_JOB_NODELIST SOUK_ALLOCATION SOUK_LOGIN_LIMITS`)
	equal(t, strings.Contains(env["PATH"], "/opt/slurm/bin"), true)
	equal(t, n.output(n.lease(script("#!/bin/bash\necho $(greet; umask; ulimit -s)\n")), 0), "hello 0027 4000")
	equal(t, n.read("logins"), "login\n")
}

func sbatchArray(chdir string) job.Step {
	step := script("#!/bin/sh\n#SBATCH -a 3-9:3\nenv\necho $SLURM_JOB_ID >&2\n")
	step.Array, step.Chdir, step.Stderr = job.Array{{First: 3, Count: 3, Stride: 3}}, chdir, "%j.err"
	return step
}

const arrayVariables = `SLURM_ARRAY_TASK_ID=6 SLURM_ARRAY_TASK_COUNT=3 SLURM_ARRAY_TASK_MIN=3 SLURM_ARRAY_TASK_MAX=9
	SLURM_ARRAY_TASK_STEP=3 SLURM_JOB_NAME=fit `

func TestSbatchScriptInAPilot(t *testing.T) {
	n := begin(t, cores(4), strings.Fields(slurmJob)...)
	step := sbatchArray(n.scratch)
	step.Need = job.Resources{CPUs: 2, MemMB: 500}
	id := n.lease(step)
	env, neighbour := n.variables(id, 1), n.variables(id, 0)
	n.wantVariables(env, arrayVariables+"SLURM_CPUS_PER_TASK=2 SLURM_NTASKS=1 SLURM_MEM_PER_NODE=500 SLURM_SUBMIT_DIR="+n.scratch)
	equal(t, env["SLURM_ARRAY_JOB_ID"], neighbour["SLURM_ARRAY_JOB_ID"])
	equal(t, strings.HasSuffix(env["SLURM_ARRAY_JOB_ID"], "000042"), true)
	equal(t, env["SLURM_JOB_ID"] == neighbour["SLURM_JOB_ID"], false)
	equal(t, len(env["SLURM_JOB_ID"]), 9)
	equal(t, n.read(env["SLURM_JOBID"]+".err"), env["SLURM_JOB_ID"]+"\n")
}

func TestSbatchScriptInItsOwnAllocation(t *testing.T) {
	setup := cores(4)
	setup.Shape.Own, setup.Shape.Size.GPUs = true, 2
	n := begin(t, setup, append(strings.Fields(slurmJob), "CUDA_VISIBLE_DEVICES=3")...)
	step := sbatchArray(n.scratch)
	step.Need, step.Batch = setup.Shape.Size, job.Batch{Own: true, NTasks: 4, Nodes: 2}
	n.wantVariables(n.variables(n.lease(step), 1), arrayVariables+`SLURM_JOB_ID=17 SLURM_NTASKS=4 SLURM_JOB_NODELIST=n[1-2]
		CUDA_VISIBLE_DEVICES=3 SOUK_CPUS=4 OMP_NUM_THREADS=1 SLURM_SUBMIT_DIR=`+n.scratch)
	equal(t, n.read("17.err"), "17\n")
}

func TestContainer(t *testing.T) {
	apptainer, err := exec.LookPath("apptainer")
	if err != nil {
		t.Skip("needs apptainer on the PATH")
	}
	t.Parallel()
	setup := cores(1)
	setup.Env = []string{"PATH=" + filepath.Dir(apptainer) + ":/usr/bin:/bin"}
	// Apptainer shares /tmp by itself, unless told not to.
	setup.Env = append(setup.Env, "APPTAINER_NO_MOUNT=tmp,cwd,home")
	n := prepareIn(t, filepath.Join(t.TempDir(), `a "b",c:d`), setup).start()
	n.output(n.lease(sh(`mkdir -p $T/image/proc $T/chdir; cd $T/image; echo inside > marker
		cp --parents -L /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') .`)), 0)
	if out, err := exec.Command(apptainer, "exec", n.scratch+"/image", "/bin/sh", "-c", ":").CombinedOutput(); err != nil {
		t.Skipf("apptainer does not work here: %s", out)
	}
	step := script("#!/bin/sh\nread where < /marker; echo $where $SOUK_JOB $1 > made\n", "a")
	step.Batch.Container = n.scratch + "/image"
	id := n.lease(step)
	n.output(id, 0)
	equal(t, n.made(id, 0), map[string]string{"made": "inside paris-42 a\n"})
	step.Chdir = n.scratch + "/chdir"
	n.output(n.lease(step), 0)
	equal(t, n.read("chdir/made"), "inside paris-42 a\n")
}
