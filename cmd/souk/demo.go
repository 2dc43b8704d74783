package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/souk/souk/cmd/souk/demo"
)

func (c *cli) demo() *cobra.Command {
	var show demo.Demo
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See three sites on this machine share a job",
		Long: `See three sites on this machine share a job: peers, bids, plans, progress and a checked result.

The nodes are real, listen on loopback only, and are removed afterwards with all their files.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if show.Souk, err = os.Executable(); err != nil {
				return err
			}
			if show.Story = c.stdout; c.json {
				show.Story = io.Discard
			} else if terminal(c.stdout) != nil {
				show.Terminal = terminal(c.stderr)
			}
			// Each of these would otherwise end the demo before it has tidied up.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			result, err := show.Run(ctx)
			if errors.Is(err, demo.ErrStopped) {
				return interruption(err.Error())
			} else if err != nil || !c.json {
				return err
			}
			return c.printJSON(result)
		},
	}
	cmd.Flags().BoolVar(&show.Keep, "keep", false, "leave the sites running, to try more")
	return cmd
}
