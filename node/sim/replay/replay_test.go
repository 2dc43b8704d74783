package replay

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/node/sim/baseline"
	"github.com/souk/souk/node/sim/swf"
)

// busyGrid is three sites at about four fifths of their capacity. Each user's jobs are alike, and all ask for the same time.
func busyGrid(seed uint64) (sites []baseline.Site) {
	r := rand.New(rand.NewPCG(seed, 0))
	for _, cores := range []int{8, 16, 32} {
		s, at := baseline.Site{Cores: cores}, time.Duration(0)
		for n := range 120 {
			user := r.IntN(4)
			run := time.Duration(float64(20*time.Second<<(2*user)) * (0.5 + r.Float64()))
			s.Jobs = append(s.Jobs, swf.Job{Number: n, Submit: at, Run: run, Request: time.Hour, Cores: 1 + r.IntN(cores), User: user})
			at += time.Duration(r.ExpFloat64() * float64(280*time.Second))
		}
		sites = append(sites, s)
	}
	return sites
}

func mustRun(t *testing.T, sites []baseline.Site, jobs []baseline.Arrival, seed uint64) []time.Duration {
	t.Helper()
	waits, err := Run(sites, jobs, seed)
	if err != nil {
		t.Fatal(err)
	}
	return waits
}

func beside(t *testing.T, sites []baseline.Site, every int) (souk, federation baseline.Result) {
	t.Helper()
	jobs := baseline.Merge(sites, every)
	waits, err := baseline.Run(baseline.Federation, sites, jobs)
	if err != nil {
		t.Fatal(err)
	}
	return baseline.Score(jobs, mustRun(t, sites, jobs, 1)), baseline.Score(jobs, waits)
}

func TestASeedRepeatsARun(t *testing.T) {
	sites := busyGrid(1)
	for _, every := range []int{1, 4} {
		jobs := baseline.Merge(sites, every)
		if !slices.Equal(mustRun(t, sites, jobs, 7), mustRun(t, sites, jobs, 7)) {
			t.Errorf("with one job in %d through the grid, two runs differ", every)
		}
	}
}

// A policy that saw run times would treat the jobs that start before a job ends differently when that job is made longer.
func TestRunTimesAreNotSeenAhead(t *testing.T) {
	sites := busyGrid(2)
	jobs := baseline.Merge(sites, 1)
	before, cut := mustRun(t, sites, jobs, 1), jobs[len(jobs)/2].Submit
	for i, j := range jobs {
		if j.Submit+before[i]+j.Run > cut {
			jobs[i].Run = j.Request
		}
	}
	for i, wait := range mustRun(t, sites, jobs, 1) {
		if jobs[i].Submit+before[i] <= cut && wait != before[i] {
			t.Fatalf("job %d waited %s, and %s when only the future had changed", i, before[i], wait)
		}
	}
}

func TestLearningBeatsQueueingEverywhere(t *testing.T) {
	if souk, federation := beside(t, busyGrid(3), 1); souk.Grid.Slowdown >= federation.Grid.Slowdown {
		t.Errorf("souk has %+v, and federation %+v", souk, federation)
	}
}

func TestHalfOfFederationsSlowdownOnFourLogs(t *testing.T) {
	dir := os.Getenv("SOUK_TEST_DATA")
	if dir == "" {
		t.Skip("set SOUK_TEST_DATA to a folder that holds the logs under swf/")
	}
	var sites []baseline.Site
	for i, name := range []string{"KTH-SP2-1996-2.1-cln", "CTC-SP2-1996-3.1-cln", "HPC2N-2002-2.2-cln", "LANL-CM5-1994-4.1-cln"} {
		log, err := swf.Open(filepath.Join(dir, "swf", name+".swf.gz"))
		if err != nil {
			t.Fatal(err)
		}
		cores := []int{100, 338, 240, 1024}[i]
		sites = append(sites, baseline.Site{Cores: cores, Jobs: log.Replay(cores, 300*24*time.Hour)})
	}
	if s, f := beside(t, sites, 4); s.Grid.Slowdown > f.Grid.Slowdown || s.Bypass.MeanWait > f.Bypass.MeanWait {
		t.Errorf("with one job in four, souk has %+v, and federation %+v", s, f)
	}
	souk, federation := beside(t, sites, 1)
	s, f := souk.Grid, federation.Grid
	if 2*s.Slowdown > f.Slowdown || s.MeanWait > f.MeanWait || s.P99Wait > f.P99Wait || s.MaxWait > 1.5*f.MaxWait {
		t.Errorf("souk has %+v, and federation %+v", s, f)
	}
}
