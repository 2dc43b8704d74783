package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// strictSlurm starts a cluster that refuses jobs as real sites do, through Slurm's job_submit.lua. A rule is a
// condition in Lua on job, and the words to refuse with.
func strictSlurm(t *testing.T, rules map[string]string, options ...clusters.Option) *clusters.Cluster {
	c := clusters.Slurm(t, append(options, clusters.Nodes(1))...)
	script := "function slurm_job_modify() return slurm.SUCCESS end\nfunction slurm_job_submit(job)\n"
	for condition, words := range rules {
		script += fmt.Sprintf("if %s then slurm.log_user(%q) return slurm.ERROR end\n", condition, words)
	}
	c.Run(t, "sh", "-ec", `echo "$0" > "${SLURM_CONF%/*}/job_submit.lua"; echo JobSubmitPlugins=lua >> "$SLURM_CONF"; scontrol reconfigure`,
		script+"return slurm.SUCCESS end")
	return c
}

const (
	asksForMemory = "job.min_mem_per_node or job.min_mem_per_cpu"
	lacksAccount  = `job.account ~= "lab"`
)

// resettle gives a site other settings, and stops its node.
func resettle(n *grid.Node, settings ...string) *grid.Node {
	n.T.Helper()
	n.Souk("down")
	n.Write(filepath.Join(n.Name, "souk.yaml"), strings.Join(slices.Concat(settings, []string{"poll: 500ms", "pilots.idle: 1s"}), "\n"))
	return n
}

// awaitWords returns once a job's explanation has some words.
func awaitWords(n *grid.Node, job, words string) {
	n.T.Helper()
	grid.Await(n.T, fmt.Sprintf("%s to wait because of %q", job, words), func() bool { return strings.Contains(n.Souk("explain", job), words) })
}

func TestASiteThatForbidsMem(t *testing.T) {
	t.Parallel()
	c := strictSlurm(t, map[string]string{asksForMemory: "do not use --mem here"}, clusters.Cores(4))
	site := beside(t, "site", c, quick...).Up()
	// A second task that ran at the same time would find the lock: the host has the memory for only one.
	job := site.Souk("submit", "-a", "1-3", "--mem", "5G", "--", "sh", "-c", `mkdir "$0" && sleep 0.3 && rmdir "$0"`, filepath.Join(site.Dir, "lock"))
	awaitWords(site, job, "do not use --mem here")

	resettle(site, "request_mem: false", "default_mem: 1G").Up().Souk("wait", job)
	site.Souk("run", "--mem-per-cpu", "100M", "-n", "2", "--", "srun", "true")
	site.Write("all.sh", "#!/bin/sh\n#SBATCH --mem=0\nsrun true\n")
	site.Souk("run", "all.sh")
	site.Try("run", "--mem", "9G", "--", "true").Says(t, 1, "has 8192 MB")
}

func TestASiteThatNeedsAnAccountAndAPartition(t *testing.T) {
	t.Parallel()
	c := strictSlurm(t, map[string]string{"not job.account": "name an account", "not job.partition": "name a partition"},
		clusters.SlurmConf("PartitionName=short Nodes=ALL MaxTime=30 State=UP", "PartitionName=staff Nodes=ALL State=UP"))
	site := beside(t, "site", c, append([]string{"account: lab", "partitions: [short, batch]", "submit_args: --comment=ours"}, quick...)...).Up()
	const report = `echo $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION $(squeue -h -j $SLURM_JOB_ID -o %k)`
	for flags, want := range map[string]string{
		"":                     "lab short ours",
		"-A other":             "other short ours",
		"-A elsewhere=x -t 1h": "lab batch ours",
	} {
		if got := site.Souk(slices.Concat([]string{"run", "--own-allocation"}, strings.Fields(flags), []string{"--", "sh", "-c", report})...); got != want {
			t.Errorf("with %q a task ran as %q, want %q", flags, got, want)
		}
	}
	site.Try("run", "-p", "staff", "--", "true").Says(t, 1, "no partition staff", "short")
}

func TestAWarningSignalCountsFromTheScriptsOwnLimit(t *testing.T) {
	t.Parallel()
	site := beside(t, "site", clusters.Slurm(t, clusters.Nodes(1)), quick...).Up()
	// Slurm would take minutes to send the signal by itself.
	site.Write("job.sh", `#!/bin/bash
#SBATCH -t 10 --signal=B:USR1@30 -o said
trap 'echo warned; exit' USR1
squeue -h -j $SLURM_JOB_ID -o %l
scancel --batch --signal USR1 $SLURM_JOB_ID
sleep 60 & wait`)
	if site.Souk("run", "job.sh"); site.Read("said") != "10:00\nwarned\n" {
		t.Errorf("the script said %q", site.Read("said"))
	}
}

func TestSetupLines(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1))
	site := beside(t, "site", c, "setup: [load python/3]").Up()
	site.Write("tools/greet", "#!/bin/sh\necho hello $LAB\n")
	job := site.Souk("submit", "-a", "1-20", "--", "bash", "-c", "greet; shout")
	awaitWords(site, job, `the set-up line "load python/3" failed`)

	resettle(site, "cpus: 1", "setup:", "  - export LAB='a b' PATH=~/tools:$PATH", "  - shout() { echo HEY; }; export -f shout", "  - echo $SLURM_JOB_ID >> ~/setups")
	site.Up().Souk("wait", job)
	if got := site.Souk("logs", job); got+"\n" != strings.Repeat("hello a b\nHEY\n", 20) {
		t.Errorf("the tasks printed %q", got)
	}
	if ran := strings.Fields(site.Read("setups")); len(ran) != 1 {
		t.Errorf("for one pilot, the lines ran in the Slurm jobs %q", ran)
	}
}

func TestPilotLimits(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1))
	site := beside(t, "site", c, append(quick, "  max: 3", "  max_queued: 2", "  max_cpus: 2", "  max_time: 20m")...).Up()
	// most checks the pilots until done, and returns the most that there were at once.
	most := func(done func() bool) (pilots int) {
		grid.Await(t, "the pilots", func() bool {
			lines := strings.Fields(c.Run(t, append(c.As(clusters.Researcher), "squeue", "--me", "-h", "-t", "PD,R", "-o", "%C/%l")...))
			for _, line := range lines {
				var cpus, minutes int
				if n, _ := fmt.Sscanf(line, "%d/%d:00\n", &cpus, &minutes); n != 2 || cpus > 2 || minutes > 20 {
					t.Fatalf("a pilot has these cores and time: %s", line)
				}
			}
			pilots = max(pilots, len(lines))
			return done()
		})
		return pilots
	}
	site.Try("run", "-t", "21m", "--", "true").Says(t, 1, "lasts at most 20m")

	c.Fill(t)
	job := site.Souk("submit", "-a", "1-24", "--estimate", "1m", "--", "sleep", "1")
	awaitWords(site, job, "waits as slurm job")
	since := time.Now()
	if queued := most(func() bool { return time.Since(since) > 2*time.Second }); queued != 2 {
		t.Errorf("%d pilots waited at once", queued)
	}
	c.Run(t, "scancel", "--name", "filler")
	if all := most(func() bool { return site.Status(job).State.Ended() }); all != 3 {
		t.Errorf("there were %d pilots at once", all)
	}
	site.Souk("wait", job)
	awaitEmpty(t, c)
}

// countCalls puts wrappers on a site's PATH, and returns a function that counts the calls of a Slurm command so far.
func countCalls(t *testing.T, site *grid.Node) func(command string) int {
	calls := site.Write("calls", "")
	expect.Must(t, os.Chmod(calls, 0o666))
	for _, name := range []string{"sbatch", "squeue", "sinfo", "scancel", "scontrol"} {
		site.Write("wrappers/"+name, fmt.Sprintf("#!/bin/sh\necho %s >> %s\nexec /usr/bin/%[1]s \"$@\"\n", name, calls))
	}
	site.Env = []string{"PATH=" + filepath.Join(site.Dir, "wrappers") + ":" + os.Getenv("PATH")}
	return func(command string) int { return strings.Count(site.Read("calls"), command+"\n") }
}

func TestASiteRecoversFromRefusals(t *testing.T) {
	t.Parallel()
	const words = "submissions are closed for maintenance"
	sign := filepath.Join(t.TempDir(), "open")
	c := strictSlurm(t, map[string]string{fmt.Sprintf("not io.open(%q)", sign): words})
	site := beside(t, "site", c, quick...)
	calls := countCalls(t, site)
	began := time.Now()
	job := site.Up().Souk("submit", "-a", "1-50", "--", "true")
	awaitWords(site, job, words)
	grid.Await(t, "the site to stop bidding", func() bool {
		q := grid.JSON[api.Quote](site, "bids", "--", "true")
		return len(q.Bids) == 0 && strings.Contains(q.Refusals[0].Reason, words)
	})
	time.Sleep(3 * time.Second)
	// Each round tries three sizes, a few pilots at once at first, and the pauses between rounds are two seconds or more.
	if n, took := calls("sbatch"), time.Since(began); n > 6+3*int(took/(2*time.Second)) {
		t.Errorf("%d submits were refused in %v", n, took)
	}
	expect.Must(t, os.WriteFile(sign, nil, 0o644))
	site.Souk("wait", job)
}

func TestQueriesDependOnTimeAlone(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1), clusters.Cores(4))
	site := beside(t, "site", c, "poll: 2s")
	calls := countCalls(t, site)
	began := time.Now()
	site.Up()
	// Each command costs a login, so one shell gives them all.
	script := `for i in $(seq 200); do "$@" bids -- echo $i >/dev/null; "$@" submit -- echo $i; done`
	jobs := strings.Fields(c.Run(t, slices.Concat(site.Prefix, []string{"sh", "-ec", script, "sh", grid.Binary, "--home", site.Home})...))
	if site.Souk(append([]string{"wait"}, jobs...)...); len(jobs) != 200 {
		t.Fatalf("%d jobs were submitted", len(jobs))
	}
	// An interval has one snapshot, which is a query each of hosts, partitions and jobs, and one listing of pilots.
	queries := calls("squeue") + calls("sinfo") + calls("scontrol")
	intervals := int(time.Since(began)/(2*time.Second)) + 1
	t.Logf("%d queries in %d intervals, and %d submits", queries, intervals, calls("sbatch"))
	if queries == 0 || queries > 4*intervals || calls("sbatch") >= 10 {
		t.Error("that is too many")
	}
}

func TestNoTaskRunsOnTheLoginNodeWhileTheControllerIsDown(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1), clusters.SlurmConf("MessageTimeout=2"))
	c.Controller(t, "kill")
	site := beside(t, "site", c, quick...).Up("--lrm", "auto")
	job := site.Souk("submit", "--", "sh", "-c", `echo "on $SLURMD_NODENAME" >> "$0"`, filepath.Join(site.Dir, "starts"))
	awaitWords(site, job, "Unable to contact slurm controller")
	wantVerdicts(t, site, 1, map[string]string{"batch system": "fail Unable to contact", "probe": "skip"})
	if lrm := grid.JSON[api.Node](site, "status").LRM; lrm != "slurm" || site.Read("starts") != "" {
		t.Errorf("the LRM is %s, and the task ran %q", lrm, site.Read("starts"))
	}
	c.Controller(t, "start")
	if site.Souk("wait", job); site.Read("starts") != "on n1\n" {
		t.Errorf("the task ran %q", site.Read("starts"))
	}
}

func TestContainers(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Nodes(1))
	site := beside(t, "site", c, quick...).Up()
	apptainer, err := exec.LookPath("apptainer")
	if err != nil {
		site.Try("run", "--container", "x.sif", "--", "true").Says(t, 127, "neither apptainer nor singularity")
		t.Skip("the rest needs Apptainer on the PATH, where every account can run it; conda-forge has it")
	}
	// The image is a folder with a shell, its libraries, and a file that only it has.
	image := filepath.Join(c.WorkDir, "image")
	c.Run(t, "sh", "-ec", `mkdir -p "$0"; cd "$0"; mkdir -p etc proc dev sys tmp var/tmp; touch etc/passwd etc/group
		cp -L --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') .; echo inside > mark`, image)
	resettle(site, "setup: PATH=$PATH:"+filepath.Dir(apptainer)).Up()

	site.Write("in", "sent\n")
	site.Write("job.sh", "#!/bin/sh\nread mark < /mark; read text < in; echo $mark $text $1 $SOUK_TASK $KEY > out; exit $((SOUK_TASK - 1))\n")
	site.Try("run", "--container", image, "-a", "1,4", "--send", "in", "--env", "KEY=value", "--into", "got", "job.sh", "word").Says(t, 3)
	if got := site.Read("got/1/out") + site.Read("got/4/out"); got != "inside sent word 1 value\ninside sent word 4 value\n" {
		t.Errorf("the tasks made %q", got)
	}
	site.Souk("run", "--container", image, "--chdir", site.Dir, "--", "sh", "-c", "read mark < /mark; echo $mark > here")
	if got := site.Read("here"); got != "inside\n" {
		t.Errorf("with --chdir, the task made %q", got)
	}
	site.Try("run", "--container", "/no/such.sif", "--", "true").Says(t, 255, "/no/such.sif")
}
