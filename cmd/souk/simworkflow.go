package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/node/sim/flow"
)

func (c *cli) simWorkflow() *cobra.Command {
	var (
		sites     []string
		bandwidth float64
		name      string
	)
	cmd := &cobra.Command{
		Use:     "workflow FILE --site NAME:CPUS:SPEED...",
		Short:   "Plan a workflow recorded in WfFormat on idle sites",
		Example: "  souk sim workflow montage.json.gz --site old:32:0.5 --site new:8:2 --plan fastest",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := planRecorded(args[0], sites, bandwidth, name)
			if err != nil {
				return usageError{err}
			}
			return c.show(r, func(w io.Writer) {
				t := newTable(w)
				t.field("Plan", r.Plan)
				t.field("Tasks", number(r.Tasks)+": "+shares(r.Sites))
				t.field("Makespan", fmt.Sprintf("%.1f s", r.Makespan))
				t.field("Lower bound", fmt.Sprintf("%.1f s", r.LowerBound))
				t.field("Cost", credits(&r.Cost))
				t.end()
			})
		},
	}
	cmd.Flags().StringArrayVar(&sites, "site", nil, "a site as `NAME:CPUS:SPEED[:PRICE]`; at speed 1 a task takes its recorded time")
	cmd.Flags().Float64Var(&bandwidth, "bandwidth", 100, "`MB` a second between two sites")
	cmd.Flags().StringVar(&name, "plan", plan.Balanced, "the `PLAN`: "+strings.Join(plan.Names, ", "))
	return cmd
}

func planRecorded(path string, sites []string, bandwidth float64, name string) (r flow.Result, err error) {
	if len(sites) == 0 {
		return r, errors.New("name each site with --site NAME:CPUS:SPEED")
	}
	if !(bandwidth >= 0.001) {
		return r, errors.New("--bandwidth takes MB a second, from 0.001")
	}
	grid := flow.Grid{Bandwidth: bandwidth * 1e6}
	for _, text := range sites {
		site, err := idleSite(text)
		if err != nil {
			return r, fmt.Errorf("--site %.80q: %w", text, err)
		}
		if slices.ContainsFunc(grid.Sites, func(s flow.Site) bool { return s.Name == site.Name }) {
			return r, fmt.Errorf("two sites are called %.80q; rename one", site.Name)
		}
		grid.Sites = append(grid.Sites, site)
	}
	w, err := flow.Open(path)
	if err != nil {
		return r, err
	}
	return grid.Plan(w, name)
}

func idleSite(text string) (site flow.Site, err error) {
	parts := strings.Split(text, ":")
	if site.Name = parts[0]; site.Name == "" || len(parts) < 3 || len(parts) > 4 {
		return site, errors.New("expected NAME:CPUS:SPEED or NAME:CPUS:SPEED:PRICE, as in lyon:32:1.5")
	}
	if site.Cores, err = strconv.Atoi(parts[1]); err != nil || site.Cores < 1 || site.Cores > maxSimCores {
		return site, fmt.Errorf("CPUS must be from 1 to %s", number(maxSimCores))
	}
	if site.Speed, err = strconv.ParseFloat(parts[2], 64); err != nil || !(site.Speed >= 0.001 && site.Speed <= 1000) {
		return site, errors.New("SPEED must be from 0.001 to 1000")
	}
	if len(parts) == 4 {
		site.Price, err = money.Parse(parts[3])
	}
	return site, err
}
