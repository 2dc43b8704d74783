package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

func (c *cli) run() *cobra.Command {
	return c.takesJob(&cobra.Command{
		Use:   "run",
		Short: "Run a job: show its progress and output, and fetch its files",
		Long: `Run a job: show its progress and its output in task order, fetch its files, and exit with its code.

A task starts in an empty folder with what --send gave it, and every file that it makes comes back.
FILE is a workflow in YAML, a job in JSDL, or a script, which may have #SOUK or #SBATCH lines.
Ctrl-C detaches and leaves the job running. With --json the only output is the job's final status.`,
		Example: `  souk run -- hostname
  souk run flow.yaml
  souk run -c 4 -t 30m --send in.csv fit.sh --seed 7
  souk run -a 1-100 -- sh -c 'echo task $SOUK_TASK ran at $SOUK_SITE'
  ls *.txt | souk run --each-line - --send . -- sh -c 'wc -w "$SOUK_LINE"'`,
	}, func(cmd *cobra.Command, draft job.Draft) error {
		spec, err := c.prepare(cmd.Context(), draft)
		if err != nil {
			return err
		}
		var id string
		var status api.Status
		detached := func() string {
			return fmt.Sprintf("detached; %s goes on. Come back with 'souk logs -f %[1]s' and 'souk get %[1]s', or stop it with 'souk cancel %[1]s'", id)
		}
		err = c.watching(cmd.Context(), detached, func(ctx context.Context, w *watcher) error {
			// Ctrl-C must not come between the job's start and the user's learning its id.
			sent, err := c.send(context.WithoutCancel(ctx), draft.Via, spec)
			if err != nil {
				return err
			}
			id = sent.Job
			w.remark("submitted %s", id)
			w.waits.update(w.screen, id+" waits: ", sent.Waits)
			if spec.Plan == job.Ask {
				w.chooser = c.chooser()
			}
			status, err = w.seeThrough(ctx, id, !c.json)
			return err
		})
		if err == nil && c.json {
			err = c.printJSON(status)
		}
		if err != nil {
			return err
		}
		return jobExit(status)
	})
}

// seeThrough follows a job to its end, fetches its files and says how it went.
func (w *watcher) seeThrough(ctx context.Context, id string, output bool) (api.Status, error) {
	var tail *client.Tail
	if output {
		tail = w.node.Tail(id, w.screen, client.Stdout, client.Stderr)
	}
	status, err := w.follow(ctx, id, tail)
	if err == nil {
		err = w.conclude(ctx, id, status)
	}
	if err != nil || !status.Unfetched {
		return status, err
	}
	var got client.Fetched
	err = w.patiently(ctx, func() (err error) {
		got, err = w.node.Fetch(ctx, id, "")
		return err
	})
	remarkNotes(w.remark, got.Notes)
	if err != nil {
		return status, fmt.Errorf("%w (the node keeps the files, and 'souk get %s' tries again)", err, id)
	}
	w.remark("%s", fetchedText(got))
	status.Unfetched = false
	return status, nil
}

func (c *cli) submit() *cobra.Command {
	return c.takesJob(&cobra.Command{
		Use:   "submit",
		Short: "Hand in a job, print its id and return",
		Long: `Hand in a job, print its id and return. By then the job and its inputs are on the node's disk.

FILE is a workflow in YAML, a job in JSDL, or a script, which may have #SOUK or #SBATCH lines.
With --via SITE they are on that site's disk, and this machine may be switched off.`,
		Example: `  souk submit job.sbatch
  id=$(souk submit -a 1-1000 --send model ./fit.sh) && souk wait $id && souk get $id
  souk submit --via lyon flow.yaml
  souk submit -d afterok:last ./report.sh`,
	}, func(cmd *cobra.Command, draft job.Draft) error {
		spec, err := c.prepare(cmd.Context(), draft)
		if err != nil {
			return err
		}
		sent, err := c.send(cmd.Context(), draft.Via, spec)
		if err != nil {
			return err
		}
		if sent.Waits != "" {
			c.remark("%s waits: %s", sent.Job, clean(sent.Waits))
		}
		if spec.Plan == job.Ask {
			c.remark("after its test jobs, %s waits for you to %s", sent.Job, pickLater(sent.Job))
		}
		return c.show(sent, func(w io.Writer) { fmt.Fprintln(w, sent.Job) })
	})
}

// prepare gives the node a job's files, having said how the job was understood where that may surprise, and let the user
// pick a plan if they want to. With test jobs the plans are not known yet, so the question waits for them.
func (c *cli) prepare(ctx context.Context, draft job.Draft) (job.Spec, error) {
	holder, err := c.client().Holder(ctx, draft)
	if err != nil {
		return job.Spec{}, err
	}
	for _, ignored := range draft.Ignored {
		c.remark("no effect: %s", clean(ignored))
	}
	if steps := draft.Spec.Steps; len(steps) == 1 && steps[0].Time > 0 {
		c.remark("time limit for each task: %s", job.FormatTime(steps[0].Time.Duration()))
	}
	if wishes := &draft.Spec.Wishes; wishes.Plan == job.Ask && wishes.TestJobs == 0 {
		quote, err := c.quote(ctx, draft)
		if err == nil {
			err = c.chooser().choose(ctx, quote, wishes)
		}
		if err != nil {
			return job.Spec{}, err
		}
	}
	return holder.Upload(ctx, draft)
}

// send never tries again, because that could run the job twice.
func (c *cli) send(ctx context.Context, via string, spec job.Spec) (api.Submitted, error) {
	answered := explainSilence(ctx, c.client(), c.remark)
	sent, err := c.client().At(via).Submit(ctx, spec)
	answered()
	if errors.Is(err, client.ErrBroken) {
		err = fmt.Errorf("%w; it may have taken the job, so look in '%s' before you submit again", err, strings.TrimSuffix("souk jobs --via "+via, " --via "))
	}
	c.remarkEach(sent.Remarks)
	return sent, err
}
