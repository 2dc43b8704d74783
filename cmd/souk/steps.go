package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/workflow"
	"github.com/souk/souk/node/api"
)

// maxStepRows keeps the status of a workflow with thousands of steps on one screen.
const maxStepRows = 30

// byInterest is the order in which states get the rows, when there are too few.
var byInterest = []api.State{api.Failed, api.Unknown, api.Running, api.Cancelling, api.Suspended, api.Pending, api.Cancelled, api.Skipped, api.Done}

// writeSteps shows the steps that matter most, in their own order, and counts the others.
func writeSteps(w io.Writer, steps iter.Seq2[api.Step, error]) error {
	type row struct {
		api.Step
		place int
	}
	var rows []row
	hidden, place := map[api.State]int{}, 0
	for step, err := range steps {
		if err != nil {
			return err
		}
		place++
		if rows = append(rows, row{step, place}); len(rows) > maxStepRows {
			dullest := slices.MaxFunc(rows, func(a, b row) int {
				return cmp.Or(slices.Index(byInterest, a.State)-slices.Index(byInterest, b.State), a.place-b.place)
			})
			hidden[dullest.State]++
			rows = slices.DeleteFunc(rows, func(r row) bool { return r.place == dullest.place })
		}
	}
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	t := newTable(w, "STEP", "STATE", "TASKS", "DONE AT")
	for _, r := range rows {
		t.row(r.Name, r.State, tally(r.Counts), shares(r.Sites))
	}
	t.end()
	var others []string
	for _, state := range byInterest {
		if hidden[state] > 0 {
			others = append(others, number(hidden[state])+" "+string(state))
		}
	}
	if len(others) > 0 {
		fmt.Fprintf(w, "and %s (%s); --json lists them all\n", count(place-len(rows), "more step"), strings.Join(others, ", "))
	}
	return nil
}

func (c *cli) graph() *cobra.Command {
	return &cobra.Command{
		Use:   "graph (FILE [NAME=VALUE...] | JOB)",
		Short: "Print a workflow's steps and needs as DOT, for Graphviz",
		Long: `Print a workflow's steps and needs as DOT, for Graphviz. A FILE needs no node, and a JOB shows each step's state.

With --json it prints {name, dot}.`,
		Example: `  souk graph flow.yaml | dot -Tsvg > flow.svg
  souk graph last`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("graph takes a workflow's FILE, or a JOB such as lyon-42 or last")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			name, nodes, err := c.readGraph(cmd, args)
			if err != nil {
				return err
			}
			var dot strings.Builder
			if err := workflow.DOT(&dot, name, nodes); err != nil {
				return err
			}
			return c.show(map[string]string{"name": name, "dot": dot.String()}, func(w io.Writer) { fmt.Fprint(w, &dot) })
		},
	}
}

// readGraph prefers a file to a job, as run-1.yaml would pass for a step's id.
func (c *cli) readGraph(cmd *cobra.Command, args []string) (name string, nodes []workflow.Node, err error) {
	if info, err := os.Stat(args[0]); (err != nil || info.IsDir()) && !workflow.Is(args[0], nil) {
		if checkIDs(args[0]) != nil {
			return "", nil, usagef("%s is neither a file nor a job's id", args[0])
		} else if err := wholeJob(cmd, args); err != nil {
			return "", nil, usageError{err}
		}
		return c.jobGraph(cmd.Context(), args[0])
	}
	draft, err := c.readJob(cmd, args, nil)
	for _, step := range draft.Spec.Steps {
		nodes = append(nodes, graphNode(cmp.Or(step.Name, draft.Spec.Name), step.Tasks(), step.Needs, ""))
	}
	return draft.Spec.Name, nodes, err
}

func (c *cli) jobGraph(ctx context.Context, id string) (name string, nodes []workflow.Node, err error) {
	id, status, err := c.client().Pin(ctx, id)
	if err != nil || !status.Workflow {
		return id, []workflow.Node{graphNode(status.Name, total(status.Counts), nil, status.State)}, err
	}
	for step, err := range c.client().Steps(ctx, id) {
		if err != nil {
			return id, nil, err
		}
		nodes = append(nodes, graphNode(step.Name, total(step.Counts), step.Needs, step.State))
	}
	return id, nodes, nil
}

func graphNode(name string, tasks int, needs []job.Need, state api.State) workflow.Node {
	node := workflow.Node{Name: name, Needs: needs, State: string(state)}
	if tasks > 1 {
		node.Label = name + "\n" + count(tasks, "task")
	}
	return node
}
