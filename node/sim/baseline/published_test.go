package baseline

import (
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/souk/souk/node/sim/swf"
)

func site(t *testing.T, name string, span time.Duration) Site {
	t.Helper()
	dir := os.Getenv("SOUK_TEST_DATA")
	if dir == "" {
		t.Skipf("set SOUK_TEST_DATA to a folder that holds swf/%s.swf.gz", name)
	}
	log, err := swf.Open(filepath.Join(dir, "swf", name+".swf.gz"))
	if err != nil {
		t.Fatal(err)
	}
	return Site{log.Cores, log.Replay(log.Cores, span)}
}

func replay(t *testing.T, policy Policy, sites []Site, every int) Result {
	t.Helper()
	jobs := Merge(sites, every)
	waits, err := Run(policy, sites, jobs)
	if err != nil {
		t.Fatal(err)
	}
	return Score(jobs, waits)
}

func near(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if math.Abs(got-want) > share*want {
		t.Errorf("%s is %.2f, want %.2f within %.0f%%", what, got, want, 100*share)
	}
}

func TestEASYMatchesPublishedSchedules(t *testing.T) {
	for name, want := range map[string]float64{"KTH-SP2": 92.577, "CTC-SP2": 49.571} {
		got := replay(t, Isolated, []Site{site(t, "reference/"+name+".easy", 0)}, 1).Grid
		t.Logf("%s: %+v", name, got)
		near(t, name+" slowdown", got.Slowdown, want, 0.01)
	}
}

func TestBaselinesMatchAnIndependentSimulator(t *testing.T) {
	var sites []Site
	for _, name := range []string{"KTH-SP2-1996-2.1", "CTC-SP2-1996-3.1", "HPC2N-2002-2.2", "LANL-CM5-1994-4.1"} {
		sites = append(sites, site(t, name+"-cln", 300*24*time.Hour))
	}
	for policy, want := range map[Policy]struct{ slowdown, mean, p99, max, slowdown4, mean4 float64 }{
		Isolated:      {44.04, 7470, 95573, 302259, 43.50, 7432},
		LeastLoaded:   {14.23, 1487, 24748, 126022, 7.35, 767},
		EarliestStart: {5.04, 497, 12464, 68451, 3.71, 360},
		Federation:    {4.34, 433, 11168, 56851, 3.29, 315},
	} {
		t.Run(string(policy), func(t *testing.T) {
			all, fourth := replay(t, policy, sites, 1).Grid, replay(t, policy, sites, 4)
			t.Logf("all: %+v, every fourth: %+v", all, fourth)
			near(t, "the number of jobs", float64(all.Jobs), 186321, 0)
			near(t, "slowdown", all.Slowdown, want.slowdown, 0.1)
			near(t, "mean wait", all.MeanWait, want.mean, 0.1)
			near(t, "p99 wait", all.P99Wait, want.p99, 0.1)
			// This is one job, and the order of simultaneous events alone moves it by 16%.
			near(t, "longest wait", all.MaxWait, want.max, 0.2)
			near(t, "slowdown of every fourth", fourth.Grid.Slowdown, want.slowdown4, 0.1)
			near(t, "mean wait of every fourth", fourth.Grid.MeanWait, want.mean4, 0.1)
		})
	}
}
