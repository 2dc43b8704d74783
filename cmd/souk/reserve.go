package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// reserveHelp has the job flags that a reservation takes, with what they mean for one.
var reserveHelp = map[string]string{
	"cpus": "cores, at one site, or with --ntasks for each process (default 1)", "queue": "",
	"ntasks": "processes for srun or MPI, on any hosts; tasks then run one at a time, each with all of them", "nodes": "machines for those processes",
	"components": "cores at several sites: a:16,b:8 or 16,8 or total:24",
	"time":       "how long, as in 1h30m; a bare number is minutes", "begin": "take the first free time from then on, as in 2h or 22:00",
	"gpus": "GPUs for each part", "mem": "memory for each part, as in 4G", "resource": "counted resources for each part, such as licences",
	"partition": "", "account": "", "qos": "", "constraint": "", "sites": "reserve only at these sites", "require": "", "rank": "",
	"partners": "let other owners' sites be used; --partners=OWNER,... names which", "budget": "the most that it may cost",
}

func (c *cli) reserve() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reserve --time TIME [flags]",
		Short: "Book cores for a time, and print the reservation's id",
		Long: `Book cores for a time, and print the reservation's id. It starts at --at, or else as soon as the cores are free.
Jobs with --reservation ID run in it, at no further charge. It is paid for from its start until it ends or is released.`,
		Example: `  souk reserve -c 16 --time 2h --at 14:00
  souk reserve --components lyon:32,oslo:16 --time 30m
  souk reserve -n 64 --time 1h && souk run --reservation last -- srun ./solve
  souk run --reservation last -a 1-100 ./fit.sh`,
		Args: cobra.NoArgs,
	}
	at := cmd.Flags().String("at", "", "start at just this time, `WHEN`, as in 14:00 or 2030-01-31T08:00")
	var options []job.Option
	for _, o := range job.Options() {
		if help, takes := reserveHelp[o.Name]; takes {
			o.Help = cmp.Or(help, o.Help)
			options = append(options, o)
		}
	}
	settings := addJobFlags(cmd, options)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		fixed := cmd.Flag("at").Changed
		if fixed && cmd.Flag("begin").Changed {
			return usagef("--at is a fixed start, and --begin the earliest; keep one of the two")
		}
		source, err := c.source(*settings)
		if err != nil {
			return err
		}
		// The flags are read as those of a job, which needs a command.
		source.Command = []string{"true"}
		draft, err := client.Read(source)
		if err != nil {
			return usageError{err}
		}
		if err := c.checkWishes(draft.Spec.Wishes); err != nil {
			return err
		}
		spec, err := client.Describe(cmd.Context(), draft)
		if err != nil {
			return err
		}
		if fixed {
			if spec.Begin, err = job.ParseMoment(*at, time.Now()); err != nil {
				return usagef("--at: %w", err)
			}
		}
		r, err := c.client().Reserve(cmd.Context(), spec, fixed)
		if err != nil {
			return err
		}
		c.remark("%s has %s from %s for %s (%s), at a cost of up to %s", r.ID, booked(r), clock(r.Start), job.FormatTime(r.End.Sub(r.Start)), certainty(r), r.Cost)
		return c.show(r, func(w io.Writer) { fmt.Fprintln(w, clean(r.ID)) })
	}
	return cmd
}

func certainty(r api.Reservation) string {
	if r.Guaranteed {
		return api.Guaranteed
	}
	return api.Forecast
}

func booked(r api.Reservation) string {
	var items []string
	for _, p := range r.Parts {
		items = append(items, fmt.Sprintf("%s:%d", p.Site, p.CPUs))
	}
	text := strings.Join(items, ",")
	for _, name := range slices.Sorted(maps.Keys(r.Resources)) {
		text += fmt.Sprintf(" +%s:%d", name, r.Resources[name])
	}
	return text
}

func (c *cli) reservations() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reservations",
		Short: "List reservations, and the slots of jobs with --components",
		Long: `List the reservations that were made through this node, and the slots of its jobs with --components.

A guaranteed start is backed by the batch system's own reservation, or is at a site that has no batch system. A forecast
depends on an allocation getting through the queue in time.`,
		Args: cobra.NoArgs,
	}
	sold := cmd.Flags().Bool("sold", false, "list those that hold this site's cores, whoever made them")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := c.client().Reservations(cmd.Context(), *sold)
		if err != nil {
			return err
		}
		return c.show(list(all), func(w io.Writer) {
			t := newTable(w, "ID", "STATE", "START", "LENGTH", "CORES", "COST", "NOTE")
			for _, r := range all {
				start, length := "-", "-"
				if !r.Start.IsZero() {
					start, length = clock(r.Start), job.FormatTime(r.End.Sub(r.Start))
				}
				t.row(r.ID, r.State, start, length, cmp.Or(booked(r), "-"), r.Cost, cmp.Or(r.Why, certainty(r)))
			}
			t.end()
		})
	}
	return cmd
}

func (c *cli) release() *cobra.Command {
	return &cobra.Command{
		Use:     "release RESERVATION",
		Short:   "End a reservation now, and cancel the jobs in it",
		Example: "  souk release lyon-r3\n  souk release last",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := c.client().Release(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return c.show(r, func(w io.Writer) { fmt.Fprintf(w, "%s has ended: %s\n", clean(r.ID), clean(r.Why)) })
		},
	}
}
