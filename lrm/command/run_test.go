package command_test

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/test/drivertest"
)

func TestOnlyNamedVariablesReachACommand(t *testing.T) {
	run := command.New([]string{"PATH=/usr/bin:/bin", "SLURM_CONF=/c", "SGE_ROOT=/r", "SLURM_JOB_ID=1", "SGE_TASK_ID=1", "TOKEN=x"})
	out, err := run.Ask(t.Context(), "env")
	drivertest.Equal(t, strings.Fields(out), err, []string{"LC_ALL=C", "PATH=/usr/bin:/bin", "SLURM_CONF=/c", "SGE_ROOT=/r"})
}

func TestASubmitHasThreeOutcomes(t *testing.T) {
	judge := command.Judge{No: regexp.MustCompile("denied"), Unsure: regexp.MustCompile("timed out"), Exits: []int{254}}
	submit := func(ctx context.Context, script string) (string, error) {
		run := command.New(drivertest.Can(t, map[string]string{"submit": script}).Options().Env)
		return judge.Queue(ctx, run, command.Call{Name: "submit"}, regexp.MustCompile(`(?m)^(\d+)$`))
	}
	id, err := submit(t.Context(), "echo mail denied >&2; echo 2024; echo 7")
	drivertest.Equal(t, id, err, "7")

	for _, script := range []string{drivertest.Fail(1, "denied\x1b\nfor now"), drivertest.Fail(254, "not for now")} {
		_, err = submit(t.Context(), script)
		drivertest.WantRefusal(t, err, " for now")
	}
	for _, script := range []string{"echo done", "echo 7; exit 1", drivertest.Fail(1, "denied: timed out"), "echo denied; kill -9 $$"} {
		_, err = submit(t.Context(), script)
		drivertest.WantUnknown(t, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	time.AfterFunc(2*time.Second, cancel)
	_, err = submit(ctx, "echo denied; sleep 600")
	drivertest.WantUnknown(t, err)
}

func TestAMemoKeepsValuesAndNotErrors(t *testing.T) {
	var memo command.Memo[int]
	calls := 0
	fetch := func(context.Context) (int, error) {
		if calls++; calls == 1 {
			return 0, context.DeadlineExceeded
		}
		return calls, nil
	}
	synctest.Test(t, func(t *testing.T) {
		var got []int
		for _, wait := range []time.Duration{0, 0, time.Minute, time.Hour} {
			time.Sleep(wait)
			n, _ := memo.Get(t.Context(), fetch)
			got = append(got, n)
		}
		drivertest.Equal(t, got, nil, []int{0, 2, 2, 3})
	})
}
