package baseline

import (
	"testing"
	"time"

	"github.com/souk/souk/node/sim/swf"
)

func TestEachRuleOnTwoBusySites(t *testing.T) {
	job := func(submit, run, request time.Duration) swf.Job {
		return swf.Job{Cores: 1, Submit: submit * time.Second, Run: run * time.Second, Request: request * time.Second}
	}
	// The last job's home frees first, although the other site promises to.
	sites := []Site{{1, []swf.Job{job(0, 30, 900), job(10, 5, 5)}}, {1, []swf.Job{job(0, 60, 60)}}}
	for policy, want := range map[Policy]float64{Isolated: 20, LeastLoaded: 50, EarliestStart: 50, Federation: 20} {
		if got := replay(t, policy, sites, 1).Grid; got.Jobs != 3 || got.MaxWait != want {
			t.Errorf("%s: %+v, want a longest wait of %v s", policy, got, want)
		}
	}
	want := Result{Grid: Figures{Jobs: 2, Slowdown: 1}, Bypass: Figures{1, 20, 20, 20, 2.5}}
	if got := replay(t, LeastLoaded, sites, 2); got != want {
		t.Errorf("with every second job: %+v, want %+v", got, want)
	}
	if _, err := Run("best", sites, nil); err == nil {
		t.Error("an unknown policy ran")
	}
}
