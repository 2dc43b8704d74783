//go:build !race

package coalloc

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

// beside prepares a node on a cluster's login node: root's, which may reserve, or a plain account's.
func beside(t *testing.T, name string, c *clusters.Cluster, operator bool) *grid.Node {
	n := grid.NewIn(t, name, c.Home(clusters.Researcher))
	if n.Env = c.Env; !operator {
		n.Prefix = c.Login(clusters.Researcher)
	}
	return configure(n, "poll: 1s")
}

func native(t *testing.T, slurm, engine *clusters.Cluster) (inSlurm, inEngine int) {
	return strings.Count(slurm.Run(t, "scontrol", "show", "reservation"), "ReservationName=souk-"), strings.Count(engine.Run(t, "qrstat", "-u", "*"), "souk-")
}

func awaitClean(t *testing.T, slurm, engine *clusters.Cluster) {
	t.Helper()
	grid.Await(t, "the batch systems to hold nothing of Souk's", func() bool {
		a, b := native(t, slurm, engine)
		return a+b == 0 && !strings.Contains(slurm.Run(t, "squeue", "-h", "-o", "%j")+engine.Run(t, "qstat", "-u", "*"), "souk-")
	})
}

// busySlurmAndGridEngine starts the two side by side, since that is most of a test's time. Only an operator's Slurm needs two hosts.
func busySlurmAndGridEngine(t *testing.T, operator bool) (slurm, engine *clusters.Cluster) {
	clusters.Require(t)
	hosts := 1
	if operator {
		hosts = 2
	}
	var starting sync.WaitGroup
	starting.Go(func() { engine = clusters.GridEngine(t, clusters.Cores(4)) })
	starting.Go(func() {
		slurm = clusters.Slurm(t, clusters.Cores(4), clusters.Nodes(hosts))
		slurm.Fill(t)
	})
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	return slurm, engine
}

func TestAJobSpansSlurmGridEngineAndAMachine(t *testing.T) {
	t.Parallel()
	for name, operator := range map[string]bool{"by reservations": true, "by late claims": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slurm, engine := busySlurmAndGridEngine(t, operator)
			desk, lyon, bonn := machine(t, "desk", 2), beside(t, "lyon", slurm, operator), beside(t, "bonn", engine, operator)
			join(desk, lyon, bonn)
			job := submitTalk(desk, "lyon:4,bonn:3,desk:2")

			// The other user's jobs may run for an hour.
			grid.Await(t, "a slot", func() bool { return strings.Contains(desk.Status(job).Waits, "it has booked") })
			slot := reservations(desk)[0]
			if a, b := native(t, slurm, engine); slot.Guaranteed != operator || (a == 1 && b == 1) != operator || time.Until(slot.Start) < 50*time.Minute {
				t.Errorf("with %d and %d reservations in the batch systems, the slot is %+v", a, b, slot)
			}
			slurm.Run(t, "scancel", "--state", "RUNNING")

			desk.Souk("wait", job)
			desk.Souk("get", job)
			if got, want := desk.Souk("logs", job+".0"), "1 with 3 at bonn has 1048576 bytes\n2 with 2 at desk has 1048576 bytes"; got != want {
				t.Errorf("part 0 heard %q", got)
			}
			if got := desk.Read("out/1/reply") + desk.Read("out/2/reply"); got != strings.Repeat("lyon,bonn,desk\n", 2) {
				t.Errorf("the other parts heard %q", got)
			}
			apart := spread(desk, job)
			if t.Logf("the parts started within %s", apart); apart > time.Second {
				t.Error("that is too far apart")
			}
			awaitClean(t, slurm, engine)
			if operator {
				srunInAReservation(t, desk)
				awaitClean(t, slurm, engine)
				rivalAndCrash(t, slurm, engine, desk, lyon)
			}
		})
	}
}

// srunInAReservation and rivalAndCrash go on with the same clusters, which take a while to start.
func srunInAReservation(t *testing.T, desk *grid.Node) {
	r := grid.JSON[api.Reservation](desk, "reserve", "-n", "6", "-t", "10", "--sites", "lyon")
	got := desk.Souk("run", "--reservation", r.ID, "-a", "1-2", "--", "srun", "printenv", "SLURM_JOB_ID")
	if ids := strings.Fields(got); !r.Guaranteed || len(ids) != 12 || len(slices.Compact(ids)) != 1 {
		t.Errorf("in %+v the processes of two tasks printed %q", r, got)
	}
	desk.Souk("release", r.ID)
}

func rivalAndCrash(t *testing.T, slurm, engine *clusters.Cluster, desk, lyon *grid.Node) {
	// No preview shows it, so it is found only when Slurm is asked, after Grid Engine has been.
	slurm.Run(t, "scontrol", "create", "reservation", "ReservationName=rival", "Users="+clusters.Other, "StartTime=now+8minutes", "Duration=82", "Nodes=ALL")
	r := grid.JSON[api.Reservation](desk, "reserve", "--components", "lyon:6,bonn:2", "-t", "10")
	if in := time.Until(r.Start); in < 80*time.Minute || in > 92*time.Minute || !r.Guaranteed || len(r.Parts) != 3 {
		t.Errorf("beside a rival that ends in 90 minutes the reservation is %+v", r)
	}
	grid.Await(t, "the first slot to be rolled back", func() bool {
		a, b := native(t, slurm, engine)
		return a == 2 && b == 1
	})
	lyon.Kill()
	desk.Souk("release", r.ID)
	desk.Kill()
	desk.Up()
	lyon.Up()
	awaitClean(t, slurm, engine)
}

func TestAReservationOnOAR(t *testing.T) {
	t.Parallel()
	c := clusters.OAR(t, clusters.Cores(4), clusters.Nodes(1))
	n := beside(t, "nancy", c, false).Up()
	c.Run(t, slices.Concat(c.As(clusters.Other), []string{"oarsub", "-d", "/", "-t", "container", "-l", "core=2,walltime=1:00:00",
		"-r", time.Now().Add(time.Hour).Format(time.DateTime)})...)
	r := grid.JSON[api.Reservation](n, "reserve", "-c", "3", "-t", "10", "--begin", "70m")
	if in := time.Until(r.Start); !r.Guaranteed || in < 115*time.Minute || in > 130*time.Minute || len(c.Queue(t, clusters.Researcher)) != 1 {
		t.Errorf("after a rival's that ends in two hours, the reservation is %+v, and OAR has %v", r, c.Queue(t, clusters.Researcher))
	}
	n.Souk("release", "last")

	t.Run("with a job in it", func(t *testing.T) {
		if os.Getenv("SOUK_TEST_SLOW") == "" {
			t.Skip("OAR takes three minutes to start a reservation; set SOUK_TEST_SLOW=1")
		}
		r := grid.JSON[api.Reservation](n, "reserve", "-c", "4", "-t", "5")
		job := n.Souk("submit", "--reservation", r.ID, "-c", "4", "--", "true")
		time.Sleep(time.Until(r.Start))
		n.Souk("wait", job)
		task := grid.JSON[struct{ Tasks []api.Task }](n, "status", job, "--tasks").Tasks[0]
		t.Logf("the task started %s after the reservation", task.Started.Sub(r.Start))
		n.Souk("release", r.ID)
	})
	grid.Await(t, "OAR to hold nothing of Souk's", func() bool { return len(c.Queue(t, clusters.Researcher)) == 0 })
}
