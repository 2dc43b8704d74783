package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func (c *cli) replan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replan JOB",
		Short: "Change a job's plan, budget or other wishes",
		Long: `Change a job's plan, budget or other wishes, and plan again for the tasks that have not started.

What you give replaces what the job had, and the rest stays. A budget is for the whole job, with what it has spent.`,
		Example: `  souk replan last --plan fastest
  souk replan lyon-42 --budget 50 --deadline 08:00
  souk replan lyon-42 --plan ask    pick from the table`,
		Args: wholeJob,
	}
	settings := addJobFlags(cmd, job.WishOptions())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		source, err := c.source(*settings)
		if err != nil {
			return err
		}
		wishes, err := job.ReadWishes(source)
		if err != nil {
			return usageError{err}
		}
		if err := c.checkWishes(wishes); err != nil {
			return err
		}
		id, _, err := c.client().Pin(ctx, args[0])
		if err != nil {
			return err
		}
		if wishes.Plan == job.Ask {
			quote, err := c.client().Requote(ctx, id)
			if err != nil {
				return err
			}
			if err := c.chooser().choose(ctx, quote, &wishes); err != nil {
				return err
			}
		}
		chosen, err := c.client().Replan(ctx, id, wishes)
		if err != nil {
			return err
		}
		chosen.Names = list(chosen.Names)
		return c.show(struct {
			Job string `json:"job"`
			api.Plan
		}{id, chosen}, func(w io.Writer) { fmt.Fprintln(w, planText(id, chosen)) })
	}
	return cmd
}

// planText is one line on the plan that a job has taken up.
func planText(id string, p api.Plan) string {
	if len(p.Tasks) == 0 {
		return id + " has its new wishes, and no task to place just now"
	}
	return clean(fmt.Sprintf("%s follows %s: the rest ends in %s, for %s (%s)",
		id, cmp.Or(strings.Join(p.Names, ", "), "a new plan"), roughly(p.FinishIn), credits(&p.Cost), shares(p.Tasks)))
}

// wayOn says what the user can do about a job that asks.
func wayOn(s api.Status) string {
	if s.Budget == nil {
		return pickLater(s.Job)
	}
	return fmt.Sprintf("raise its budget of %s with 'souk replan %s --budget CREDITS', or %s", credits(s.Budget), s.Job, pickLater(s.Job))
}

func pickLater(id string) string { return "pick a plan with 'souk replan " + id + " --plan ask'" }
