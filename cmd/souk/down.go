package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/home"
)

func (c *cli) downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Stop this site's node; running tasks go on",
		Long: `Stop this site's node, and return once it has stopped.

Running tasks go on, and the next 'souk up' collects their results.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			running, err := c.describe(ctx)
			if errors.Is(err, home.ErrNotRunning) {
				return c.show(map[string]bool{"stopped": false}, func(w io.Writer) { fmt.Fprintln(w, "No node is running in", clean(c.home)) })
			} else if err != nil {
				return err
			}
			// A node that stops before it has answered has done what was asked.
			if err := c.client().Down(ctx); err != nil && !client.Away(err) {
				return err
			}
			c.client().Close()
			if err := home.AwaitRelease(ctx, c.home, running.PID); err != nil {
				return err
			}
			return c.show(map[string]bool{"stopped": true}, func(w io.Writer) { fmt.Fprintln(w, running.Name, "is down") })
		},
	}
}
