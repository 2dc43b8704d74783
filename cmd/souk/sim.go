package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/sim/hindcast"
	"github.com/souk/souk/node/sim/swf"
)

func (c *cli) sim() *cobra.Command {
	return family(&cobra.Command{Use: "sim", Short: "Replay job logs and recorded workflows; needs no node"},
		c.simJobs(), c.simForecast(), c.simWorkflow(), c.simFaults())
}

func (c *cli) simForecast() *cobra.Command {
	return &cobra.Command{
		Use:     "forecast LOG",
		Short:   "Score forecasts of run time and queue wait on a log, in SWF or from sacct",
		Example: "  souk sim forecast KTH-SP2-1996-2.1-cln.swf.gz",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			log, err := swf.Open(args[0])
			if err != nil {
				return usageError{err}
			}
			view := forecastView{hindcast.Runs(log.Jobs), hindcast.Waits(log.Jobs)}
			if view.RunTime == nil && view.Wait == nil {
				return usagef("%s has no job with a time limit or a recorded wait, so there is nothing to score", args[0])
			}
			if view.RunTime == nil {
				c.remark("no job states a time limit, so run times are not scored")
			}
			if view.Wait == nil {
				c.remark("the log records no waits, so their bound is not scored")
			}
			return c.show(view, view.write)
		},
	}
}

type forecastView struct {
	RunTime map[string]hindcast.Score `json:"run_time"`
	Wait    *hindcast.Bounds          `json:"wait"`
}

func (v forecastView) write(w io.Writer) {
	if v.RunTime != nil {
		t := newTable(w, "RUN TIME BY", "JOBS", "ACCURACY", "MEAN ERROR")
		for _, name := range hindcast.Methods() {
			s := v.RunTime[name]
			t.row(name, number(s.Jobs), fmt.Sprintf("%.3f", s.Accuracy), wholeSeconds(s.MeanAbsError))
		}
		t.end()
	}
	if v.RunTime != nil && v.Wait != nil {
		fmt.Fprintln(w)
	}
	if b := v.Wait; b != nil {
		fmt.Fprintf(w, "The 95%% bound covered %.1f%% of %s. Its median was %s; one fixed bound would need %s.\n",
			100*b.Coverage, count(b.Jobs, "wait"), wholeSeconds(b.MedianBound), wholeSeconds(b.P95Wait))
	}
}

// wholeSeconds keeps to one unit, so that figures can be compared down a column.
func wholeSeconds(s float64) string { return number(int(s+0.5)) + " s" }
