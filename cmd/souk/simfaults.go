package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/sim/faults"
)

func (c *cli) simFaults() *cobra.Command {
	var s faults.Study
	var longest, save, copying, every string
	cmd := &cobra.Command{
		Use:     "faults LOG",
		Short:   "Replay a log of server faults under long jobs, with and without checkpoints",
		Example: "  souk sim faults fault_trace.json.gz --servers 400 --save 5m",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			policies := []faults.Policy{{Name: "restart"}, {Name: "checkpoint", Checkpoint: true}}
			var fixed time.Duration
			err = cmp.Or(timeFlag("longest", longest, &s.Longest), timeFlag("save", save, &s.Save), timeFlag("copy", copying, &s.Copy),
				timeFlag("checkpoint-every", cmp.Or(every, "0"), &fixed))
			if err == nil && fixed > 0 && fixed < 2*s.Save+time.Minute {
				err = fmt.Errorf("--checkpoint-every must be at least %s, or jobs would do little but save", job.FormatTime(2*s.Save+time.Minute))
			} else if fixed > 0 {
				policies = append(policies, faults.Policy{Name: "every " + job.FormatTime(fixed), Checkpoint: true, Every: new(job.InSeconds(fixed))})
			}
			if err == nil {
				s.Log, err = readFaults(args[0])
			}
			if err == nil {
				s.Servers = cmp.Or(s.Servers, max(400, s.Log.Servers))
				err = s.Check()
			}
			if err != nil {
				return usageError{err}
			}
			return c.replayFaults(&s, policies)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&s.Servers, "servers", 0, "the `N` servers in all, with those that never failed (default 400, or all that the log names)")
	flags.IntVar(&s.Sites, "sites", 4, "share them among `N` sites")
	flags.Float64Var(&s.Load, "load", 0.5, "the `SHARE` of their time that the jobs need")
	flags.IntVar(&s.Widest, "widest", 32, "jobs take 1, 2, 4 and so on up to `N` servers")
	flags.StringVar(&longest, "longest", "7d", "jobs run from an hour to `TIME`")
	flags.StringVar(&save, "save", "1m", "the `TIME` that a job takes to save itself, and again to read that back")
	flags.StringVar(&copying, "copy", "5m", "the `TIME` that a checkpoint takes between two sites")
	flags.StringVar(&every, "checkpoint-every", "", "also try checkpoints at this fixed `TIME`")
	flags.Uint64Var(&s.Seed, "seed", 1, "the same `N` repeats a run exactly")
	return cmd
}

func timeFlag(name, text string, into *time.Duration) (err error) {
	if *into, err = job.ParseTime(text); err != nil {
		return fmt.Errorf("--%s: %w", name, err)
	}
	return nil
}

func readFaults(path string) (*faults.Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	log, err := faults.Read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return log, nil
}

func (c *cli) replayFaults(s *faults.Study, policies []faults.Policy) error {
	outcomes := make([]faults.Outcome, len(policies))
	var runs errgroup.Group
	for i, p := range policies {
		runs.Go(func() (err error) {
			outcomes[i], err = s.Run(p)
			return err
		})
	}
	if err := runs.Wait(); err != nil {
		return err
	}
	return c.show(outcomes, func(w io.Writer) {
		fmt.Fprintf(w, "%s on %s in %.0f days. Work is in server-hours.\n\n", count(s.Log.Faults, "fault"), count(s.Servers, "server"), s.Log.Length().Hours()/24)
		writeFaults(w, outcomes)
	})
}

func writeFaults(w io.Writer, outcomes []faults.Outcome) {
	t := newTable(w, "RUN TIME", "POLICY", "JOBS", "FAILED", "HITS", "USEFUL", "LOST", "SAVING", "WASTED", "MEAN FINISH", "MEAN DELAY", "P99 DELAY")
	whole := func(x float64) string { return number(int(x + 0.5)) }
	hours := func(s job.Seconds) string { return fmt.Sprintf("%.2f h", s/3600) }
	row := func(class, policy string, f faults.Figures) {
		t.row(class, policy, number(f.Jobs), number(f.Failed), number(f.Hits), whole(f.Useful), whole(f.Lost), whole(f.Saving), whole(f.Wasted),
			hours(f.MeanFinish), hours(f.MeanDelay), hours(f.P99Delay))
	}
	for _, o := range outcomes {
		row("any", o.Policy, o.Figures)
	}
	for i, class := range outcomes[0].ByLength {
		for _, o := range outcomes {
			row("from "+job.FormatTime(class.From.Duration()), o.Policy, o.ByLength[i].Figures)
		}
	}
	t.end()
}
