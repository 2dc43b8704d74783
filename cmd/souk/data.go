package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func (c *cli) data() *cobra.Command {
	return family(&cobra.Command{
		Use:   "data",
		Short: "Name data sets that already lie at your sites",
		Long: `Name data sets that already lie at your sites. A job with --data NAME runs where a copy lies, and finds its path in
SOUK_DATA_NAME. All your sites share the list.`,
		Example: `  souk data add genome lyon:/scratch/hg38
  souk run --data genome -- sh -c 'ls "$SOUK_DATA_GENOME"'`,
	}, c.dataAdd(), c.dataList(), c.dataRemove())
}

func (c *cli) dataAdd() *cobra.Command {
	var set api.DataSet
	return &cobra.Command{
		Use:     "add NAME SITE:PATH",
		Short:   "Say where a data set lies; repeat it for each site with a copy",
		Example: "  souk data add genome lyon:/scratch/hg38",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("add takes a NAME and SITE:PATH, as in genome lyon:/scratch/hg38")
			}
			set.Name = args[0]
			if set.Site, set.Path, _ = strings.Cut(args[1], ":"); !path.IsAbs(set.Path) {
				return fmt.Errorf("%q is not a site and an absolute path; write it as in lyon:/scratch/hg38", args[1])
			}
			return cmp.Or(job.CheckDataName(set.Name), job.CheckSiteName(set.Site))
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.client().AddData(cmd.Context(), set); err != nil {
				return err
			}
			return c.show(set, func(w io.Writer) {
				fmt.Fprintf(w, "%s lies at %s:%s; with --data %[1]s a task finds it in %[4]s\n", set.Name, set.Site, clean(set.Path), job.DataVariable(set.Name))
			})
		},
	}
}

func (c *cli) dataList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List every copy of every data set",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			sets, err := c.client().DataSets(cmd.Context())
			if err != nil {
				return err
			}
			return c.show(list(sets), func(w io.Writer) {
				t := newTable(w, "NAME", "SITE", "PATH")
				for _, set := range sets {
					t.row(set.Name, set.Site, set.Path)
				}
				t.end()
			})
		},
	}
}

func (c *cli) dataRemove() *cobra.Command {
	var name, site string
	return &cobra.Command{
		Use:     "rm NAME [SITE]",
		Short:   "Forget a data set, or its copy at one site; no file is deleted",
		Example: "  souk data rm genome lyon",
		Args: func(_ *cobra.Command, args []string) error {
			switch len(args) {
			case 1:
				name = args[0]
				return job.CheckDataName(name)
			case 2:
				name, site = args[0], args[1]
				return cmp.Or(job.CheckDataName(name), job.CheckSiteName(site))
			}
			return errors.New("rm takes the NAME of a data set, and a SITE to forget only that copy")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.client().RemoveData(cmd.Context(), name, site); err != nil {
				return err
			}
			return c.show(map[string]string{"removed": name, "site": site}, func(w io.Writer) {
				fmt.Fprintln(w, "forgot", name, "at", cmp.Or(site, "every site"))
			})
		},
	}
}
