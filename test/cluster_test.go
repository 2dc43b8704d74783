package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

// beside prepares a researcher's node on a cluster's login node. Settings are lines of its souk.yaml.
func beside(t testing.TB, name string, c *clusters.Cluster, settings ...string) *grid.Node {
	n := grid.NewIn(t, name, c.Home(clusters.Researcher))
	n.Prefix = c.Login(clusters.Researcher)
	if len(settings) > 0 {
		c.Run(t, slices.Concat(n.Prefix, []string{"sh", "-c", `mkdir "$0" && echo "$1" > "$0/souk.yaml"`, n.Home, strings.Join(settings, "\n")})...)
	}
	return n
}

// quick makes a site notice things in a test's time.
var quick = []string{"poll: 1s", "pilots:", "  idle: 2s"}

// laptopOf starts a node that only submits, in whose folder every account may write, and joins the sites to it.
func laptopOf(t *testing.T, shared *clusters.Cluster, sites ...*grid.Node) *grid.Node {
	laptop := grid.NewIn(t, "laptop", shared.WorkDir).Up("--lrm", "none", "--listen", "127.0.0.1:0")
	if err := os.Chmod(laptop.Write("starts", ""), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, site := range sites {
		site.Up("--join", laptop.Souk("invite"))
	}
	laptop.AwaitPeers(len(sites) + 1)
	return laptop
}

func submitCounted(laptop *grid.Node, tasks int, pause string) string {
	return laptop.Souk(append([]string{"submit", "-a", fmt.Sprint("1-", tasks)}, counted(filepath.Join(laptop.Dir, "starts"), pause)...)...)
}

func awaitEmpty(t *testing.T, all ...*clusters.Cluster) {
	t.Helper()
	for _, c := range all {
		grid.Await(t, "the allocations to end", func() bool { return len(c.Queue(t, clusters.Researcher)) == 0 })
	}
}

var systems = map[string]func(testing.TB, ...clusters.Option) *clusters.Cluster{
	"slurm": clusters.Slurm, "gridengine": clusters.GridEngine, "oar": clusters.OAR,
}

func TestOneArrayOnFourClusters(t *testing.T) {
	t.Parallel()
	var all []*clusters.Cluster
	var sites []*grid.Node
	kinds := []string{"slurm", "slurm", "gridengine", "oar"}
	for i, kind := range kinds {
		all = append(all, systems[kind](t, clusters.Cores(4), clusters.Nodes(1)))
		sites = append(sites, beside(t, fmt.Sprint("site", i), all[i], quick...))
	}
	laptop := laptopOf(t, all[0], sites...)
	for i, p := range grid.JSON[[]api.Peer](laptop, "peers")[1:] {
		if p.LRM != kinds[i] || p.CPUs != 4 {
			t.Errorf("the %s cluster shows as %+v", kinds[i], p)
		}
	}
	laptop.Write("factor", "7")
	laptop.Souk("run", "-a", "1-160", "--send", "factor", "--into", "out", "--", "sh", "-c", `sleep 2; echo $((SOUK_TASK * $(cat factor))) > product`)
	for task := 1; task <= 160; task++ {
		if got := laptop.Read(fmt.Sprintf("out/%d/product", task)); got != fmt.Sprintln(7*task) {
			t.Errorf("task %d made %q", task, got)
		}
	}
	if done := laptop.Status("last").Sites; len(done) != len(sites) {
		t.Errorf("the tasks ran at %v", done)
	}
	awaitEmpty(t, all...)
}

func TestAFullClusterIsLeftWithNothingQueued(t *testing.T) {
	t.Parallel()
	for _, filled := range []string{"before the bid", "after the bid"} {
		t.Run(filled, func(t *testing.T) {
			t.Parallel()
			full, free := clusters.Slurm(t, clusters.Cores(8)), clusters.GridEngine(t, clusters.Cores(4))
			settings := quick
			if filled == "before the bid" {
				full.Fill(t)
			} else {
				// The site bids from a view in which the cluster is empty.
				settings = []string{"poll: 15s"}
			}
			laptop := laptopOf(t, free, beside(t, "full", full, settings...), beside(t, "free", free, quick...))
			if filled == "after the bid" {
				full.Fill(t)
			}
			job := submitCounted(laptop, 40, "0.5")
			checkOnce(t, laptop, job, 40)
			awaitEmpty(t, full, free)
			if done := laptop.Status(job).Sites; done["free"] != 40 {
				t.Errorf("the tasks ran at %v", done)
			}
		})
	}
}

func TestAFailingControllerRunsEveryTaskOnce(t *testing.T) {
	t.Parallel()
	for kind, start := range systems {
		for _, fault := range [][2]string{{"kill", "start"}, {"freeze", "thaw"}} {
			t.Run(kind+"/"+fault[0], func(t *testing.T) {
				t.Parallel()
				c := start(t, clusters.Cores(4), clusters.Nodes(1))
				// The node's first view of the cluster outlasts the fault's start, so it submits into the fault.
				laptop := laptopOf(t, c, beside(t, "site", c, "poll: 3s", "pilots:", "  idle: 2s"))
				c.Controller(t, fault[0])
				job := submitCounted(laptop, 60, "0.5")
				time.Sleep(12 * time.Second) // Slurm's commands give up after ten.
				c.Controller(t, fault[1])
				grid.Await(t, "a task to end", func() bool { return laptop.Status(job).Counts.Done > 0 })
				c.Controller(t, fault[0])
				time.Sleep(4 * time.Second)
				c.Controller(t, fault[1])
				checkOnce(t, laptop, job, 60)
				awaitEmpty(t, c)
			})
		}
	}
}

func TestSbatchScriptsRunUnchanged(t *testing.T) {
	t.Parallel()
	c := clusters.Slurm(t, clusters.Cores(4), clusters.GPUs(2))
	site := beside(t, "site", c, append([]string{"setup:", "  - export FROM_SETUP=loaded"}, quick...)...)
	site.Env = []string{"SLURM_JOB_ACCOUNT=leaked", "SBATCH_PARTITION=leaked", "API_TOKEN=leaked"}
	site.Up()
	site.Env = nil

	site.Write("mpi.sh", "#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2\n#SBATCH -t 5 -o ranks.txt\nsrun sh -c 'echo $SLURMD_NODENAME $SLURM_PROCID'\n")
	site.Souk("run", "mpi.sh")
	ranks := strings.Split(strings.TrimSpace(site.Read("ranks.txt")), "\n")
	if slices.Sort(ranks); !slices.Equal(ranks, []string{"n1 0", "n1 1", "n2 2", "n2 3"}) {
		t.Errorf("srun on two nodes gave %q", ranks)
	}

	// As Windows saves it.
	site.Write("array.sh", "\ufeff#!/bin/bash\r\n#SBATCH --array=2-8:3%1 -J sweep\r\n#SBATCH -o %x-%a.out -e %x-%a.err\r\n"+
		"mkdir lock || exit; echo $SLURM_ARRAY_TASK_ID $FROM_SETUP; echo warned >&2; env | grep leaked; rmdir lock\r\n")
	array := site.Souk("submit", "array.sh")
	site.Write("after.sh", "#!/bin/sh\n#SBATCH -d afterok:"+array+" -o all.txt\ncat sweep-?.out sweep-8.err\n")
	if site.Souk("run", "after.sh"); site.Read("all.txt") != "2 loaded\n5 loaded\n8 loaded\nwarned\n" {
		t.Errorf("the array wrote %q", site.Read("all.txt"))
	}

	if got := site.Souk("run", "-G", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES"); got != "0,1" {
		t.Errorf("a task with two GPUs sees %q", got)
	}
	if o := site.Try("run", "-p", "nowhere", "--", "true"); o.Code != 1 || !strings.Contains(o.Stderr, "only: batch") {
		t.Errorf("a partition that does not exist gave %+v", o)
	}
	awaitEmpty(t, c)
}

// BenchmarkSlurmArray times /bin/true as a Souk array on a node that has no allocation yet, and then as `sbatch --array`
// on the same cluster of 32 cores.
func BenchmarkSlurmArray(b *testing.B) {
	for _, tasks := range []int{500, 5000} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			var ours, theirs []time.Duration
			submissions := 0
			for b.Loop() {
				c := clusters.Slurm(b, clusters.SlurmConf("MaxArraySize=5001"))
				site := beside(b, "site", c).Up()
				indexes := fmt.Sprint("1-", tasks)
				ours = append(ours, grid.Timed(func() { site.Souk("run", "-a", indexes, "--", "/bin/true") }))
				submissions = max(submissions, len(c.Jobs(b, clusters.Researcher)))
				drained := func() bool { return c.Run(b, "squeue", "-h", "-o", "%i") == "" }
				grid.Await(b, "the pilots to leave", drained)
				site.Souk("down")
				theirs = append(theirs, grid.Timed(func() {
					// With --wait, sbatch would add its own pauses between polls.
					c.Run(b, append(site.Prefix, "sbatch", "--array", indexes, "-o", "/dev/null", "--wrap", "/bin/true")...)
					for !drained() {
						time.Sleep(200 * time.Millisecond)
					}
				}))
			}
			b.ReportMetric(grid.Median(ours).Seconds(), "souk-s")
			b.ReportMetric(grid.Median(theirs).Seconds(), "sbatch-s")
			b.ReportMetric(float64(grid.Median(theirs))/float64(grid.Median(ours)), "x-sooner")
			b.ReportMetric(float64(submissions), "submissions")
		})
	}
}
