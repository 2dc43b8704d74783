package hindcast

import (
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/souk/souk/node/sim/swf"
)

func TestOnlyThePastIsKnown(t *testing.T) {
	job := func(submit, wait, run time.Duration) swf.Job {
		return swf.Job{Submit: submit * time.Second, Wait: wait * time.Second, Run: run * time.Second, Request: 100 * time.Second, Requested: true, Cores: 1}
	}
	// The first ends after the second is submitted, and just as the third is.
	got := Runs([]swf.Job{job(0, 20, 10), job(29, 0, 10), job(30, 0, 10)})["last-two"]
	if math.Abs(got.Accuracy-0.4) > 1e-9 || got.MeanAbsError != 60 {
		t.Errorf("got %+v", got)
	}
}

func TestPublishedLogs(t *testing.T) {
	dir := os.Getenv("SOUK_TEST_DATA")
	if dir == "" {
		t.Skip("set SOUK_TEST_DATA to a folder that holds the logs under swf/")
	}
	for name, baselines := range map[string][]float64{
		"KTH-SP2-1996-2.1-cln": {0.473, 0.487, 0.535}, "CTC-SP2-1996-3.1-cln": {0.392, 0.474, 0.563},
		"HPC2N-2002-2.2-cln": {0.472, 0.485, 0.567}, "LANL-CM5-1994-4.1-cln": {0.584, 0.585, 0.643},
		"Sandia-Ross-2001-1.1-cln": nil, "DAS2-fs1-2003-1": nil, "wagap-2013": nil,
	} {
		log, err := swf.Open(filepath.Join(dir, "swf", name+".swf.gz"))
		if err != nil {
			t.Fatal(err)
		}
		runs, waits := Runs(log.Jobs), Waits(log.Jobs)
		for i, want := range baselines {
			if got := runs[Methods()[i]].Accuracy; math.Abs(got-want) > 0.0005 {
				t.Errorf("%s: %s has an accuracy of %.4f, want %.3f", name, Methods()[i], got, want)
			}
		}
		if runs["souk"].Accuracy < runs["last-two"].Accuracy+0.05 || waits.Coverage < 0.93 || waits.Coverage > 0.98 {
			t.Errorf("%s: %+v, %+v", name, runs, waits)
		}
	}
}
