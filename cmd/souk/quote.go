package main

import (
	"cmp"
	"context"
	"errors"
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

SLOTS is how many tasks the site would run at once, and PRICE is credits per core-hour. A site may make several
bids; a subcontracted one is for slots that it would buy from another.`,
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

To follow one, give its name or number to --plan. Rows move as bids change; --plan ask holds a number to the cost that
you saw. A plan is beaten if another is no slower and no dearer.`,
		Example: `  souk plans -a 1-1000 --estimate 5m ./fit.sh
  souk plans --job lyon-42    for the tasks of a job that have not started`,
	}, func(q api.Quote) error {
		if len(q.Plans) == 0 {
			c.remark("%v", noPlan(q))
		}
		for i := range q.Plans {
			q.Plans[i].Names = list(q.Plans[i].Names)
		}
		return c.show(map[string][]api.Plan{"plans": list(q.Plans)}, func(w io.Writer) { writePlans(w, q.Plans) })
	})
}

// noPlan says why a quote has no plan.
func noPlan(q api.Quote) error {
	lines := []string{"there is no plan"}
	if len(q.Bids) == 0 && len(q.Refusals) > 0 {
		lines[0] += ", because no site bids"
	}
	for _, r := range q.Refusals {
		lines = append(lines, refusalText(r))
	}
	return errors.New(strings.Join(lines, "\n"))
}

func refusalText(r api.Refusal) string { return clean(r.Site + " refuses: " + r.Reason) }

// quoting makes cmd ask the grid about a new job or the rest of an old one, and pass the answer to show.
func (c *cli) quoting(cmd *cobra.Command, show func(api.Quote) error) *cobra.Command {
	answer := func(quote api.Quote, err error) error {
		if err == nil {
			err = show(quote)
		}
		c.remarkEach(quoteRemarks(quote))
		return err
	}
	id := cmd.Flags().String("job", "", "ask about the unstarted tasks of this `JOB`, in place of a new one")
	newJob := c.takesJob(cmd, func(cmd *cobra.Command, draft job.Draft) error {
		return answer(c.quote(cmd.Context(), draft))
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flag("job").Changed {
			return newJob(cmd, args)
		}
		if len(args) > 0 || slices.ContainsFunc(job.Options(), func(o job.Option) bool { return cmd.Flag(o.Name).Changed }) {
			return usagef("--job takes no command and no job flag; to change a job, use 'souk replan'")
		}
		if err := wholeJob(cmd, []string{*id}); err != nil {
			return usagef("--job: %w", err)
		}
		return answer(c.client().Requote(cmd.Context(), *id))
	}
	return cmd
}

func (c *cli) quote(ctx context.Context, draft job.Draft) (api.Quote, error) {
	holder, err := c.client().Holder(ctx, draft)
	if err != nil {
		return api.Quote{}, err
	}
	spec, err := client.Describe(ctx, draft)
	if err != nil {
		return api.Quote{}, err
	}
	return holder.Quote(ctx, spec)
}

func quoteRemarks(q api.Quote) []string {
	if slices.ContainsFunc(q.Bids, func(b api.Bid) bool { return b.Guessed }) {
		return append(q.Remarks, "the time of a task is a guess; give --estimate if you know it")
	}
	return q.Remarks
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
			t.row(b.Site, number(b.Slots), starts, took, b.Price, b.TaskCost, strings.TrimSpace(mark(b.Subcontracted, "subcontracted")+" "+mark(b.Deadline != "", "deadline "+b.Deadline)))
		}
		t.end()
	}
	for _, r := range q.Refusals {
		fmt.Fprintln(w, refusalText(r))
	}
}

func writePlans(w io.Writer, plans []api.Plan) {
	if len(plans) == 0 {
		return
	}
	t := newTable(w, "#", "PLAN", "ENDS IN", "COST", "TASKS")
	for i, p := range plans {
		t.row(i+1, cmp.Or(strings.Join(p.Names, ", "), "-"), roughly(p.FinishIn), p.Cost, shares(p.Tasks), mark(p.Beaten, "beaten"))
	}
	t.end()
}

// mark is the last cell of a row to which a word applies.
func mark(applies bool, word string) string {
	if !applies {
		return ""
	}
	return "(" + word + ")"
}
