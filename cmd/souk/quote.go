package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

func (c *cli) bids() *cobra.Command {
	return c.quoting(&cobra.Command{
		Use:   "bids",
		Short: "Show each site's bid for a job, or why it refuses; nothing runs",
		Long: `Show each site's bid for a job, or why it refuses. Nothing runs and no file is sent.

SLOTS is how many tasks the site would run at once, and PRICE is credits per core-hour.`,
		Example: "  souk bids -a 1-1000 -c 8 --estimate 5m ./fit.sh",
	}, func(q api.Quote) error {
		return c.show(struct {
			Bids     []api.Bid     `json:"bids"`
			Refusals []api.Refusal `json:"refusals"`
		}{list(q.Bids), list(q.Refusals)}, func(w io.Writer) { writeBids(w, q) })
	})
}

func (c *cli) plans() *cobra.Command {
	return c.quoting(&cobra.Command{
		Use:   "plans",
		Short: "Show the time and cost trade-offs for a job; nothing runs",
		Long: `Show the ways to share a job among the sites, fastest first. Nothing runs and no file is sent.

To follow one, give its name to --plan.`,
		Example: "  souk plans -a 1-1000 --estimate 5m ./fit.sh",
	}, func(q api.Quote) error {
		if len(q.Plans) == 0 {
			c.remark("there is no plan, because no site bids")
			for _, r := range q.Refusals {
				c.remark("%s refuses: %s", clean(r.Site), clean(r.Reason))
			}
		}
		for i := range q.Plans {
			q.Plans[i].Names = list(q.Plans[i].Names)
		}
		return c.show(map[string][]api.Plan{"plans": list(q.Plans)}, func(w io.Writer) { writePlans(w, q.Plans) })
	})
}

// quoting makes cmd ask the grid about a job, and pass the answer to show.
func (c *cli) quoting(cmd *cobra.Command, show func(api.Quote) error) *cobra.Command {
	return takesJob(cmd, func(cmd *cobra.Command, draft job.Draft, dir string) error {
		spec, err := client.Describe(cmd.Context(), draft, dir)
		if err != nil {
			return err
		}
		quote, err := c.client().Quote(cmd.Context(), spec)
		if err != nil {
			return err
		}
		if err := show(quote); err != nil {
			return err
		}
		if slices.ContainsFunc(quote.Bids, func(b api.Bid) bool { return b.Guessed }) {
			c.remark("the time of a task is a guess; give --estimate if you know it")
		}
		return nil
	})
}

func writeBids(w io.Writer, q api.Quote) {
	if len(q.Bids) > 0 {
		t := newTable(w, "SITE", "SLOTS", "STARTS", "TASK TIME", "PRICE", "TASK COST")
		for _, b := range q.Bids {
			starts, took := "now", roughly(b.TaskTime)
			if b.StartIn > 0 {
				starts = "in " + roughly(b.StartIn)
			}
			if b.Guessed {
				took += "?"
			}
			t.row(b.Site, number(b.Slots), starts, took, b.Price, b.TaskCost)
		}
		t.end()
	}
	for _, r := range q.Refusals {
		fmt.Fprintf(w, "%s refuses: %s\n", clean(r.Site), clean(r.Reason))
	}
}

func writePlans(w io.Writer, plans []api.Plan) {
	if len(plans) == 0 {
		return
	}
	t := newTable(w, "PLAN", "ENDS IN", "COST", "TASKS")
	for _, p := range plans {
		t.row(cmp.Or(strings.Join(p.Names, ", "), "-"), roughly(p.FinishIn), p.Cost, shares(p.Tasks))
	}
	t.end()
}
