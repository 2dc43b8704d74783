package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func (c *cli) jobs() *cobra.Command {
	var limit int
	var via string
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List jobs, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if limit < 1 {
				return usagef("--limit %d: give 1 or more", limit)
			}
			jobs, err := c.client().At(via).Jobs(cmd.Context(), limit)
			if err != nil {
				return err
			}
			if err := c.show(list(jobs), func(w io.Writer) { writeJobs(w, jobs) }); err != nil {
				return err
			}
			if len(jobs) == limit && !cmd.Flags().Changed("limit") {
				c.remark("these are the newest %s; raise --limit for more", count(limit, "job"))
			}
			return nil
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 100, "list at most `N` jobs")
	cmd.Flags().StringVar(&via, "via", "", "list those that another `SITE` of yours holds")
	return cmd
}

func writeJobs(w io.Writer, jobs []api.Status) {
	shared := slices.ContainsFunc(jobs, func(s api.Status) bool { return s.User != "" })
	t := newTable(w)
	row := func(id, user string, rest ...any) {
		if shared {
			t.row(append([]any{id, user}, rest...)...)
		} else {
			t.row(append([]any{id}, rest...)...)
		}
	}
	row("JOB", "USER", "NAME", "STATE", "DONE", "FAILED", "COST", "SUBMITTED", "NOTE")
	for _, s := range jobs {
		cost := s.Cost.String()
		if s.Budget != nil {
			cost += "/" + s.Budget.String()
		}
		row(s.Job, cmp.Or(s.User, "-"), fmt.Sprintf("%.30s", s.Name), s.State, number(s.Counts.Done)+"/"+number(total(s.Counts)),
			number(s.Counts.Failed), cost, clock(s.Submitted), jobNote(s))
	}
	t.end()
}

// jobNote is what a job needs from its user.
func jobNote(s api.Status) string {
	var notes []string
	if s.Asks {
		notes = append(notes, "waits for 'souk replan'")
	}
	if len(s.Proposals) > 0 {
		notes = append(notes, "see 'souk advice "+s.Job+"'")
	}
	if s.Remark != "" {
		notes = append(notes, "see 'souk status "+s.Job+"'")
	}
	if s.Unfetched {
		notes = append(notes, "files to fetch")
	}
	return strings.Join(notes, "; ")
}

func (c *cli) status() *cobra.Command {
	var tasks, word bool
	cmd := &cobra.Command{
		Use:   "status [JOB]",
		Short: "Show a job's progress, or with no job the node",
		Example: `  souk status last
  souk status lyon-42 --tasks    every task, with its site and exit code
  souk status lyon-42 --word     running, success or failed, for a workflow engine`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case tasks && word:
				return errors.New("give --tasks or --word, not both")
			case len(args) == 0 && !tasks && !word:
				return nil
			}
			return oneJob(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return c.showNode(cmd.Context())
			}
			id, status, err := c.client().Pin(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case word:
				w := stateWord(status.State)
				return c.show(map[string]string{"job": id, "word": w}, func(out io.Writer) { fmt.Fprintln(out, w) })
			}
			return c.showJob(cmd.Context(), id, status, tasks)
		},
	}
	cmd.Flags().BoolVar(&tasks, "tasks", false, "list every task too")
	cmd.Flags().BoolVar(&word, "word", false, "print only running, success or failed")
	return cmd
}

func (c *cli) showNode(ctx context.Context) error {
	node, err := c.client().Node(ctx)
	if err != nil {
		return err
	}
	return c.show(node, func(w io.Writer) {
		t := newTable(w)
		t.field("Site", node.Name)
		t.field("Owner", node.Owner)
		t.field("ID", node.ID)
		t.field("LRM", node.LRM)
		t.field("Port", cmp.Or(node.Listen, "none"))
		t.field("Process", fmt.Sprintf("%d on %s", node.PID, node.Host))
		t.field("Home", c.home)
		t.field("Version", node.Version)
		t.field("User", node.User)
		if node.User != "" || node.Budget != nil || node.Spent > 0 {
			t.field("Spent", outOf(node.Spent, node.Budget))
		}
		for _, fault := range node.Faults {
			t.field("Fault", fault)
		}
		t.end()
	})
}

func stateWord(state api.State) string {
	switch {
	case state == api.Done:
		return "success"
	case state.Ended():
		return "failed"
	}
	return "running"
}

func writeStatus(w io.Writer, id string, s api.Status) {
	t := newTable(w)
	t.field("Job", id)
	t.field("Name", s.Name)
	t.field("User", s.User)
	t.field("State", string(s.State))
	if s.Open {
		t.field("Open", "it takes more steps, and does not end until its program closes it")
	}
	t.field("Waits", s.Waits)
	if s.Asks {
		t.field("To go on", wayOn(s))
	}
	t.field("Remark", s.Remark)
	for _, a := range s.Proposals {
		t.field("Advice", adviceText(a)+"; "+adviceAnswers(a.ID))
	}
	t.field("Tasks", tally(s.Counts))
	t.field("Done at", shares(s.Sites))
	t.field("Cost", outOf(s.Cost, s.Budget))
	t.field("Submitted", clock(s.Submitted))
	if s.Ended != nil {
		t.field("Ended", clock(*s.Ended)+", after "+roughly(job.InSeconds(s.Ended.Sub(s.Submitted))))
	} else if s.ETA != nil {
		t.field("ETA", roughly(*s.ETA))
	}
	if s.ExitCode != nil {
		t.field("Exit code", strconv.Itoa(*s.ExitCode))
	}
	if s.Unfetched {
		t.field("Files", "not fetched yet; run 'souk get "+id+"'")
	}
	t.end()
}

// showJob prints a status, and then a workflow's steps and the tasks as they arrive, so that their number does not matter.
func (c *cli) showJob(ctx context.Context, id string, status api.Status, withTasks bool) error {
	var steps iter.Seq2[api.Step, error]
	var tasks iter.Seq2[api.Task, error]
	if asked, _ := job.ParseID(id); status.Workflow && asked.Step == "" {
		steps = c.client().Steps(ctx, id)
	}
	if withTasks {
		tasks = c.client().Tasks(ctx, id, api.TaskQuery{})
	}
	w := bufio.NewWriterSize(c.stdout, 64<<10)
	write := writeJob
	if c.json {
		write = writeJobJSON
	}
	return errors.Join(write(w, id, status, steps, tasks), w.Flush())
}

func writeJob(w io.Writer, id string, status api.Status, steps iter.Seq2[api.Step, error], tasks iter.Seq2[api.Task, error]) error {
	writeStatus(w, id, status)
	if steps != nil {
		if err := writeSteps(w, steps); err != nil {
			return err
		}
	}
	if tasks == nil {
		return nil
	}
	return writeTasks(w, tasks)
}

func writeTasks(w io.Writer, tasks iter.Seq2[api.Task, error]) error {
	fmt.Fprintln(w)
	t := newTable(w, "TASK", "STATE", "SITE", "ATTEMPT", "EXIT", "STARTED", "TIME", "NOTE")
	defer t.end()
	for task, err := range tasks {
		if err != nil {
			return err
		}
		code, started, took := "-", "-", "-"
		if task.ExitCode != nil {
			code = strconv.Itoa(*task.ExitCode)
		}
		if task.Started != nil {
			started = clock(*task.Started)
			if task.Ended != nil {
				took = roughly(job.InSeconds(task.Ended.Sub(*task.Started)))
			} else if task.State == api.Running {
				took = roughly(job.InSeconds(time.Since(*task.Started)))
			}
		}
		t.row(task.Name, task.State, cmp.Or(task.Site, "-"), task.Attempt, code, started, took, withSaved(task))
	}
	return nil
}

func writeJobJSON(w io.Writer, _ string, status api.Status, steps iter.Seq2[api.Step, error], tasks iter.Seq2[api.Task, error]) error {
	head, err := json.Marshal(status)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "%s", head[:len(head)-1])
	if steps != nil {
		fmt.Fprint(w, `,"steps":`)
		if err := writeJSONList(w, steps); err != nil {
			return err
		}
	}
	if tasks != nil {
		fmt.Fprint(w, `,"tasks":`)
		if err := writeJSONList(w, tasks); err != nil {
			return err
		}
	}
	fmt.Fprintln(w, "}")
	return nil
}

func finished(n api.Counts) int { return n.Done + n.Failed + n.Cancelled + n.Skipped + n.Unknown }

func total(n api.Counts) int { return finished(n) + n.Pending + n.Running + n.Suspended }

// tally lists the states that have any task.
func tally(n api.Counts) string {
	var parts []string
	add := func(tasks int, state string) {
		if tasks > 0 {
			parts = append(parts, number(tasks)+" "+state)
		}
	}
	add(n.Done, "done")
	add(n.Failed, "failed")
	add(n.Unknown, "unknown")
	add(n.Cancelled, "cancelled")
	add(n.Skipped, "skipped")
	add(n.Running, "running")
	add(n.Suspended, "suspended")
	add(n.Pending, "pending")
	return strings.Join(parts, ", ")
}

func (c *cli) explain() *cobra.Command {
	return &cobra.Command{
		Use:     "explain JOB",
		Short:   "Say why a job waits, and why it is where it is",
		Example: "  souk explain last",
		Args:    oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := c.client().Explain(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			e.Sites = list(e.Sites)
			return c.show(e, func(w io.Writer) { writeExplanation(w, e) })
		},
	}
}

func writeExplanation(w io.Writer, e api.Explanation) {
	t := newTable(w)
	t.field("Job", e.Job)
	t.field("State", string(e.State))
	t.field("Plan", e.Plan)
	t.field("Why", e.Summary)
	if e.Forecast != "" {
		t.field("Forecast", e.Forecast)
	}
	t.end()
	if len(e.Sites) == 0 {
		return
	}
	fmt.Fprintln(w)
	t = newTable(w, "SITE", "DONE", "RUNNING", "WAITING", "WHY")
	for _, s := range e.Sites {
		t.row(s.Site, number(s.Done), number(s.Running), number(s.Waiting), s.Why)
	}
	t.end()
}
