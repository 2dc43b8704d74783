package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// cancelPatience is how long cancel waits for the sites to confirm.
const cancelPatience = 10 * time.Second

func oneJob(cmd *cobra.Command, args []string) error {
	if err := one("JOB, such as lyon-42 or last")(cmd, args); err != nil {
		return err
	}
	return checkIDs(args...)
}

// wholeJob is oneJob for a command that cannot act on a step or a task.
func wholeJob(cmd *cobra.Command, args []string) error {
	if err := oneJob(cmd, args); err != nil {
		return err
	}
	if asked, _ := job.ParseID(args[0]); asked.HasIndex {
		return fmt.Errorf("%s is one task, and %s takes whole jobs; leave out the index", args[0], cmd.Name())
	} else if asked.Step != "" {
		return fmt.Errorf("%s is one step, and %s takes whole jobs; leave out the step", args[0], cmd.Name())
	}
	return nil
}

func checkIDs(ids ...string) error {
	for _, id := range ids {
		if _, err := job.ParseID(id); err != nil {
			return err
		}
	}
	return nil
}

func (c *cli) get() *cobra.Command {
	var into string
	cmd := &cobra.Command{
		Use:   "get JOB",
		Short: "Fetch the files that a job's tasks made",
		Long: `Fetch the files that a job's tasks made, failed tasks included.
An array's go under INDEX/, and a workflow's under STEP/ or STEP/INDEX/.

Nothing is overwritten: where a name is taken by something different, the new file becomes NAME.souk-1.`,
		Example: `  souk get last
  souk get lyon-42 --into results
  souk get lyon-42.7    one task's files`,
		Args: oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			got, err := c.client().Fetch(cmd.Context(), args[0], into)
			remarkNotes(c.remark, got.Notes)
			if err != nil {
				return err
			}
			if got.Partial {
				c.remark("%s has not ended, so more files may come", got.Job)
			}
			return c.show(got, func(w io.Writer) { fmt.Fprintln(w, fetchedText(got)) })
		},
	}
	cmd.Flags().StringVar(&into, "into", "", "put them in `DIR` (default: the job's --into, or souk-JOB)")
	return cmd
}

func remarkNotes(remark func(string, ...any), notes []string) {
	for _, note := range notes[:min(len(notes), maxNamed)] {
		remark("%s", clean(note))
	}
	if more := len(notes) - maxNamed; more > 0 {
		remark("and %s more like these; 'souk get --json' lists them all", number(more))
	}
}

func fetchedText(got client.Fetched) string {
	if got.Folder == "" {
		return got.Job + " has no files to fetch"
	}
	return fmt.Sprintf("fetched %s (%s) into %s", count(got.Files, "file"), humanize.Bytes(uint64(got.Bytes)), clean(got.Folder))
}

func (c *cli) cancel() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel JOB",
		Short: "Stop a job, or one task",
		Long: `Stop a job, or one task. Finished tasks keep their results.

It waits up to 10 seconds for the sites to confirm. One that is out of reach is told when it is back.`,
		Example: `  souk cancel lyon-42
  souk cancel lyon-42.7`,
		Args: oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			id, _, err := c.client().Pin(ctx, args[0])
			if err != nil {
				return err
			}
			affected, err := c.client().Cancel(ctx, id)
			if err != nil {
				return err
			}
			status, err := c.client().Status(ctx, id, cancelPatience)
			if err != nil {
				return err
			}
			text := "cancelled " + count(affected.Tasks, "task") + " of " + id
			if !status.State.Ended() {
				text = "cancelling " + count(affected.Tasks, "task") + " of " + id
				c.remark("%s not confirmed yet; the node keeps trying, and 'souk wait %s' returns when all has stopped",
					c.unconfirmed(ctx, id), id)
			} else if affected.Tasks == 0 {
				text = fmt.Sprintf("%s had already ended (%s)", id, status.State)
			}
			return c.show(struct {
				api.Affected
				State api.State `json:"state"`
			}{affected, status.State}, func(w io.Writer) { fmt.Fprintln(w, clean(text)) })
		},
	}
}

// unconfirmed names the sites that still hold tasks of a job, with the verb to match.
func (c *cli) unconfirmed(ctx context.Context, id string) string {
	explanation, _ := c.client().Explain(ctx, id) // Without it the remark is only vaguer.
	var sites []string
	for _, site := range explanation.Sites {
		if site.Running+site.Waiting > 0 {
			sites = append(sites, clean(site.Site))
		}
	}
	switch len(sites) {
	case 0:
		return "a site has"
	case 1:
		return sites[0] + " has"
	}
	return strings.Join(sites, ", ") + " have"
}

func (c *cli) retry() *cobra.Command {
	return c.steering(&cobra.Command{
		Use:   "retry JOB",
		Short: "Run again the tasks that did not succeed",
		Example: `  souk retry last && souk wait last
  souk retry lyon-42.7`,
	}, "retrying", (*client.Client).Retry)
}

func (c *cli) suspend() *cobra.Command {
	return c.steering(&cobra.Command{
		Use:   "suspend JOB",
		Short: "Freeze a job's running tasks, and start no more",
		Long: `Freeze a job's running tasks, and start no more, until 'souk continue'.

A frozen task keeps its cores and its memory, and its time limit stands still.`,
		Example: "  souk suspend lyon-42",
	}, "suspending", (*client.Client).Suspend)
}

func (c *cli) proceed() *cobra.Command {
	return c.steering(&cobra.Command{
		Use:     "continue JOB",
		Short:   "Let a suspended job go on",
		Example: "  souk continue lyon-42",
	}, "continuing", (*client.Client).Continue)
}

// steering makes cmd apply a call to a job, and say how many tasks that affects.
func (c *cli) steering(cmd *cobra.Command, doing string, call func(*client.Client, context.Context, string) (api.Affected, error)) *cobra.Command {
	cmd.Args = oneJob
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		affected, err := call(c.client(), cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return c.show(affected, func(w io.Writer) {
			fmt.Fprintf(w, "%s %s of %s\n", doing, count(affected.Tasks, "task"), clean(affected.Job))
		})
	}
	return cmd
}

func (c *cli) rm() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rm JOB",
		Short: "Forget an ended job and its results",
		Long:  "Forget an ended job and its results. A job with files that were never fetched is spared.",
		Example: `  souk rm lyon-42
  souk rm --force lyon-42    give up its files too`,
		Args: wholeJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			id, _, err := c.client().Pin(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if err := c.client().Remove(cmd.Context(), id, force); err != nil {
				return err
			}
			return c.show(map[string]string{"removed": id}, func(w io.Writer) { fmt.Fprintln(w, "removed", id) })
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove it even if it has unfetched files")
	return cmd
}
