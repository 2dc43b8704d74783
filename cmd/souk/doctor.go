package main

import (
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/doctor"
)

func (c *cli) doctor() *cobra.Command {
	var wait string
	var noProbe bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this site, and say how to mend what is wrong",
		Long: `Check this site's settings, node, port, peers, clocks, disks, limits and batch system, and run a probe job there.

It exits with 1 if a check fails. A warning is no failure, and nor is a probe that only waits in a busy queue.
The probe is removed afterwards. With no node running, the checks that need none are still made.`,
		Example: `  souk doctor
  souk doctor --wait 30m     give the probe time to get through a long queue`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o := doctor.Options{Home: c.home, Version: buildVersion(), InForce: c.inForce()}
			if o.Wait, err = job.ParseTime(wait); err != nil {
				return usagef("--wait: %w", err)
			} else if noProbe {
				o.Wait = 0
			} else if o.Wait <= 0 {
				return usagef("--wait %s: give a time such as 2m, or --no-probe", wait)
			}
			o.Waiting = func(id string) { c.remark("waiting up to %s for the probe job, %s", job.FormatTime(o.Wait), id) }

			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			report := doctor.Examine(ctx, o)
			if ctx.Err() != nil {
				return interruption("interrupted")
			}
			if err := c.show(report, func(w io.Writer) { writeChecks(w, report.Checks) }); err != nil || report.OK {
				return err
			}
			return exit(1)
		},
	}
	cmd.Flags().StringVar(&wait, "wait", "1m", "give the probe job this `TIME` to run")
	cmd.Flags().BoolVar(&noProbe, "no-probe", false, "run no job")
	return cmd
}

// inForce returns the settings that the home's last node started with, or nil if there is no record of them.
func (c *cli) inForce() *config.Config {
	var settings config.Config
	if text, err := os.ReadFile(filepath.Join(c.home, inForceName)); err != nil || json.Unmarshal(text, &settings) != nil {
		return nil
	}
	return &settings
}

func writeChecks(w io.Writer, checks []doctor.Check) {
	t := newTable(w, "CHECK", "VERDICT", "DETAIL")
	for _, check := range checks {
		t.row(check.Name, check.Verdict, check.Detail)
		if check.Fix != "" {
			t.row("", "", "-> "+check.Fix)
		}
	}
	t.end()
}
