package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/sim/baseline"
	"github.com/souk/souk/node/sim/compare"
	"github.com/souk/souk/node/sim/report"
	"github.com/souk/souk/node/sim/swf"
)

// The limits of a simulated site, and of a replay.
const (
	maxSimCores = 10_000_000
	maxSimDays  = 36_500
)

type replayFlags struct {
	sites, policies []string
	days, skip      float64
	every           int
	seed            uint64
	report          string
}

func (c *cli) simJobs() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "jobs --site CPUS:LOG...",
		Short: "Replay the logs of several clusters as one grid",
		Example: `  souk sim jobs --site 100:kth.swf.gz --site 338:ctc.swf.gz --policy all --report grid.html
  souk sim jobs --site 512:sacct.txt --site 200      what would 200 more cores do?`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return c.replayLogs(f) },
	}
	names, flags := compare.Names(), cmd.Flags()
	flags.StringArrayVar(&f.sites, "site", nil, "a cluster as `CPUS:LOG`, in SWF or from sacct; CPUS alone has no jobs, and LOG alone has its header's size")
	flags.StringSliceVar(&f.policies, "policy", names[len(names)-1:], "one or more `NAMES` of "+strings.Join(names, ", ")+", or "+compare.All)
	flags.Float64Var(&f.days, "days", 0, "replay only `N` days of each log")
	flags.Float64Var(&f.skip, "skip-days", 0, "begin `N` days into each log")
	flags.IntVar(&f.every, "every", 1, "send every `N`th job through the grid, and the others straight to their own site")
	flags.Uint64Var(&f.seed, "seed", 1, "the same `N` repeats a run exactly")
	flags.StringVar(&f.report, "report", "", "write a page with charts to `FILE.html`")
	return cmd
}

func (c *cli) replayLogs(f replayFlags) error {
	policies, err := compare.Choose(f.policies)
	if err = cmp.Or(err, f.check()); err != nil {
		return usageError{err}
	}
	study, err := c.study(f)
	if err != nil {
		return usageError{err}
	}
	outcomes := make([]compare.Outcome, len(policies))
	for i, p := range policies {
		if outcomes[i], err = study.Run(p); err != nil {
			return err
		}
	}
	if f.report != "" {
		var page bytes.Buffer
		if err := report.Write(&page, study, outcomes); err != nil {
			return err
		}
		if err := os.WriteFile(f.report, page.Bytes(), 0o666); err != nil {
			return fmt.Errorf("--report: %w", err)
		}
	}
	text := func(w io.Writer) { writeOutcomes(w, outcomes) }
	if len(outcomes) == 1 {
		return c.show(outcomes[0], text)
	}
	return c.show(outcomes, text)
}

func (f replayFlags) check() error {
	switch ext := strings.ToLower(filepath.Ext(f.report)); {
	case len(f.sites) == 0:
		return errors.New("name each cluster with --site CPUS:LOG")
	case len(f.policies) == 0:
		return errors.New("--policy is empty; name one, or " + compare.All)
	case !(f.days >= 0 && f.days <= maxSimDays):
		return fmt.Errorf("--days takes a number up to %d, or 0 for whole logs", maxSimDays)
	case !(f.skip >= 0 && f.skip <= maxSimDays):
		return fmt.Errorf("--skip-days takes a number up to %d", maxSimDays)
	case f.every < 1:
		return errors.New("--every takes a number from 1")
	case f.report != "" && ext != ".html" && ext != ".htm":
		// A slip of the hand must not overwrite a log.
		return fmt.Errorf("--report %s: the name must end in .html", f.report)
	}
	return nil
}

func (c *cli) study(f replayFlags) (compare.Study, error) {
	s := compare.Study{Seed: f.seed}
	for _, text := range f.sites {
		name, site, err := c.loggedSite(text, days(f.skip), days(f.days))
		if err != nil {
			return s, err
		}
		s.Names, s.Sites = append(s.Names, name), append(s.Sites, site)
	}
	if s.Jobs = baseline.Merge(s.Sites, f.every); len(s.Jobs) == 0 {
		return s, errors.New("there is no job to replay; give --site CPUS:LOG a log with jobs that ran on at most CPUS cores")
	}
	return s, nil
}

func days(n float64) time.Duration { return time.Duration(n * 24 * float64(time.Hour)) }

// loggedSite reads one --site.
func (c *cli) loggedSite(text string, skip, span time.Duration) (name string, site baseline.Site, err error) {
	size, path, _ := strings.Cut(text, ":")
	switch site.Cores, err = strconv.Atoi(size); {
	case errors.Is(err, strconv.ErrSyntax):
		path = text
	case site.Cores < 1 || site.Cores > maxSimCores:
		return "", site, fmt.Errorf("--site %s: CPUS must be from 1 to %s", text, number(maxSimCores))
	case size == text:
		return "spare", site, nil
	}
	log, err := swf.Open(path)
	if err != nil {
		return "", site, fmt.Errorf("--site CPUS:LOG: %w", err)
	}
	if site.Cores = cmp.Or(site.Cores, log.Cores); site.Cores == 0 || site.Cores > maxSimCores {
		return "", site, fmt.Errorf("%s does not give the cluster's size; use --site CPUS:%[1]s", path)
	}
	if wide := len(log.Jobs) - len(log.Replay(site.Cores, 0)); wide > 0 {
		c.remark("%s: left out %s wider than %s", path, count(wide, "job"), count(site.Cores, "core"))
	}
	site.Jobs = log.After(skip).Replay(site.Cores, span)
	return filepath.Base(path), site, nil
}

func writeOutcomes(w io.Writer, outcomes []compare.Outcome) {
	t := newTable(w, "POLICY", "JOBS", "SLOWDOWN", "MEAN WAIT", "P99 WAIT", "MAX WAIT")
	row := func(policy string, f baseline.Figures) {
		t.row(policy, number(f.Jobs), fmt.Sprintf("%.2f", f.Slowdown), wholeSeconds(f.MeanWait), wholeSeconds(f.P99Wait), wholeSeconds(f.MaxWait))
	}
	for _, o := range outcomes {
		row(o.Policy, o.Figures)
	}
	for _, o := range outcomes {
		if o.Bypass.Jobs > 0 {
			row("bypassing "+o.Policy, o.Bypass)
		}
	}
	t.end()
}
