package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
)

func (c *cli) wait() *cobra.Command {
	var first bool
	cmd := &cobra.Command{
		Use:   "wait JOB...",
		Short: "Wait for jobs to end, and exit with their code",
		Long: `Wait for jobs to end, and exit with their code: the highest of all their tasks.

With --json it prints the job's status, or a list of them if it waited for several.`,
		Example: `  souk wait last && souk get last
  souk wait --any lyon-41 lyon-42    prints the id of the first to end`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("wait takes a JOB, such as lyon-42 or last")
			}
			return checkIDs(args...)
		},
		RunE: func(cmd *cobra.Command, ids []string) error {
			var ended []api.Status
			detached := func() string { return "stopped waiting; " + strings.Join(ids, " ") + " will go on" }
			err := c.watching(cmd.Context(), detached, func(ctx context.Context, w *watcher) (err error) {
				ended, err = w.await(ctx, ids, first)
				return err
			})
			if err != nil {
				return err
			}
			var value any = ended
			if len(ended) == 1 {
				value = ended[0]
			}
			err = c.show(value, func(w io.Writer) {
				if first {
					fmt.Fprintln(w, clean(ended[0].Job))
				}
			})
			if err != nil {
				return err
			}
			return jobExit(ended...)
		},
	}
	cmd.Flags().BoolVar(&first, "any", false, "return when one of the jobs has ended, and print its id")
	return cmd
}

// await pins ids in place, and returns the final status of each, or only of the first to end.
func (w *watcher) await(ctx context.Context, ids []string, first bool) (ended []api.Status, err error) {
	for i, id := range ids {
		pinned, err := w.pin(ctx, id)
		if err != nil {
			return nil, err
		}
		ids[i] = pinned
	}
	if first {
		id, err := w.first(ctx, ids)
		if err != nil {
			return nil, err
		}
		ids = []string{id}
	}
	for _, id := range ids {
		status, err := w.follow(ctx, id, nil)
		if err != nil {
			return nil, err
		}
		if err := w.conclude(ctx, id, status); err != nil {
			return nil, err
		}
		ended = append(ended, status)
	}
	return ended, nil
}
