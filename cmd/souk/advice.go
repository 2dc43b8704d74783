package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

func (c *cli) advice() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "advice [JOB]",
		Short: "List the moves that Souk has made or proposes, and answer them",
		Long: `List the moves that Souk has made or proposes, for one job or all, the newest first.

A move that costs no more is made at once, and so is the repair of a failure within the budget. Any other waits for you.`,
		Example: `  souk advice last
  souk advice accept lyon-42:1`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			all, err := c.client().Advice(cmd.Context(), append(args, "")[0])
			if err != nil {
				return err
			}
			return c.show(list(all), func(w io.Writer) { writeAdvice(w, all) })
		},
	}
	cmd.AddCommand(
		c.answerAdvice("accept", "Apply advice that is proposed", (*client.Client).AcceptAdvice),
		c.answerAdvice("deny", "Turn advice down; the same is not proposed again", (*client.Client).DenyAdvice),
		c.adviceReply(),
	)
	return cmd
}

func (c *cli) answerAdvice(verb, short string, answer func(*client.Client, context.Context, string) (api.Advice, error)) *cobra.Command {
	return &cobra.Command{
		Use: verb + " ID", Short: short, Args: one("ID"),
		RunE: func(cmd *cobra.Command, args []string) error {
			a, err := answer(c.client(), cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return c.show(a, func(w io.Writer) { fmt.Fprintf(w, "%s is %s: %s\n", clean(a.ID), a.State, clean(adviceText(a))) })
		},
	}
}

func writeAdvice(w io.Writer, all []api.Advice) {
	if len(all) == 0 {
		fmt.Fprintln(w, "There is no advice.")
		return
	}
	t := newTable(w, "ID", "STATE", "CAUSE", "TASKS", "FROM", "TO", "TIME", "COST", "WHY")
	for _, a := range all {
		tasks, why := number(a.Tasks), a.Reason
		if a.Which != "" {
			tasks += " (" + a.Which + ")"
		}
		if a.Budget > 0 {
			why += "; it takes a budget of " + a.Budget.String()
		}
		t.row(a.ID, a.State, a.Cause, tasks, cmp.Or(a.From, "-"), cmp.Or(a.To, "-"), timeChange(a.TimeChange), a.CostChange, why)
	}
	t.end()
}

func timeChange(s job.Seconds) string {
	switch {
	case s < 0:
		return "-" + roughly(-s)
	case s > 0:
		return "+" + roughly(s)
	}
	return "0"
}

// adviceText says what advice does, and why.
func adviceText(a api.Advice) string {
	return fmt.Sprintf("%s (time %s, cost %s), because %s", a.Action(), timeChange(a.TimeChange), a.CostChange, a.Reason)
}

func adviceAnswers(id string) string {
	return fmt.Sprintf("answer with 'souk advice accept %s' or 'souk advice deny %[1]s'", id)
}

// counsel tells of the advice that is new since the last look. A failure to get it loses nothing: it is asked for again.
func (w *watcher) counsel(ctx context.Context, status api.Status) {
	if w.advised[status.Job] == status.Advised {
		return
	}
	all, err := w.node.Advice(ctx, status.Job)
	if err != nil {
		return
	}
	w.advised[status.Job] = status.Advised
	for _, a := range slices.Backward(all) {
		before := w.advice[a.ID]
		switch w.advice[a.ID] = a.State; {
		case a.State == before:
		case a.State == advice.Proposed:
			w.remark("advice for %s: %s; %s", clean(a.Job), clean(adviceText(a)), clean(adviceAnswers(a.ID)))
		case before == advice.Proposed:
			w.remark("advice %s is %s", clean(a.ID), a.State)
		case a.State == advice.Used:
			w.remark("advice used for %s: %s", clean(a.Job), clean(adviceText(a)))
		}
	}
}

func (c *cli) downtime() *cobra.Command {
	var length string
	var cancel bool
	cmd := &cobra.Command{
		Use:   "downtime WHEN",
		Short: "Announce when this site will be down",
		Long: `Announce when this site will be down, in place of any earlier announcement.

Buyers send it no task that they expect to be cut short, and move those that it has. It stops nothing by itself.`,
		Example: `  souk downtime 'Tue 08:00' --for 4h
  souk downtime --cancel`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cancel {
				return cobra.NoArgs(cmd, args)
			}
			return one("WHEN")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if cancel {
				return c.client().CancelDowntime(cmd.Context())
			}
			from, err := job.ParseMoment(args[0], time.Now())
			if err != nil {
				return usageError{err}
			}
			lasts, err := job.ParseTime(length)
			if err != nil {
				return usagef("--for: %w", err)
			}
			d := api.Downtime{From: from, Until: from.Add(lasts)}
			if err := c.client().AnnounceDowntime(cmd.Context(), d); err != nil {
				return err
			}
			return c.show(d, func(w io.Writer) { fmt.Fprintf(w, "This site %s\n", downtimeText(d)) })
		},
	}
	cmd.Flags().StringVar(&length, "for", "1h", "how long it lasts, as a `TIME`")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "withdraw the announcement")
	return cmd
}

func downtimeText(d api.Downtime) string {
	return fmt.Sprintf("is down from %s until %s", clock(d.From), clock(d.Until))
}
