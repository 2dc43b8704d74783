package vet

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/config"
)

// slurm refuses a reservation with the words that are its name.
type slurm struct {
	lrm.Driver
	takes time.Duration
	asked atomic.Int64
}

func (s *slurm) Preview(_ context.Context, r lrm.Request) (time.Duration, error) {
	s.asked.Add(1)
	time.Sleep(s.takes)
	return 0, fmt.Errorf("%w: %s", lrm.ErrRefused, r.Shape.Sbatch[0])
}

func in(reservation string) *job.Step {
	var step job.Step
	step.Batch.Sbatch = []string{"--reservation=" + reservation}
	return &step
}

const wrong = "Requested reservation is invalid"

func TestOnlyAWrongNameIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := &slurm{}
		names := New(driver, "site", config.Config{})
		if r := names.Wrong(in(wrong)); r == nil || !r.Final || !strings.HasSuffix(r.Reason, ": "+wrong) {
			t.Errorf("a wrong name got %+v", r)
		}
		if names.Wrong(in("AssocMaxSubmitJobLimit")) != nil || names.Wrong(&job.Step{}) != nil || driver.asked.Load() != 2 {
			t.Error("a refusal that may pass is final, or Slurm was asked about a job with no names")
		}
		slow := New(&slurm{takes: 2 * patience}, "site", config.Config{})
		early := slow.Wrong(in(wrong))
		if time.Sleep(2 * patience); early != nil || slow.Wrong(in(wrong)) == nil {
			t.Error("a slow answer is waited for, or is not kept")
		}
	})
}

func TestQuestionsDependOnTimeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := &slurm{}
		names := New(driver, "site", config.Config{})
		for i := range 1000 {
			names.Wrong(in(fmt.Sprint(i)))
			time.Sleep(interval / 100)
		}
		if asked := driver.asked.Load(); asked > burst+10 {
			t.Errorf("Slurm was asked %d times in 10 intervals", asked)
		}
	})
}
