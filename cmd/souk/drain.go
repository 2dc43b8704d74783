package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
)

func (c *cli) drain() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Stop taking work, and move what can be moved",
		Long: `Stop taking work at this site until 'souk resume', also after a restart.

Tasks that have not started go back to their buyers. Those with --checkpoint save themselves and go on elsewhere. The
others finish here. Jobs can still be submitted from this site.`,
		Example: "  souk drain --wait && souk down",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := c.client().Drain(cmd.Context())
			if err == nil && wait && !emptied(d) {
				c.remark("%s", drainText(d))
				d, err = c.awaitEmpty(cmd.Context())
			}
			if err != nil {
				return err
			}
			return c.showDrain(d)
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "return when no task runs here and every result has been collected")
	return cmd
}

func (c *cli) awaitEmpty(ctx context.Context) (api.Drain, error) {
	for {
		time.Sleep(250 * time.Millisecond)
		d, err := c.client().Draining(ctx)
		if err == nil && !d.Drained {
			err = fmt.Errorf("%s was resumed before it was empty", clean(d.Site))
		}
		if err != nil || emptied(d) {
			return d, err
		}
	}
}

func (c *cli) resume() *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "Take work again after 'souk drain'",
		Long:  "Take work again after 'souk drain'. To let a suspended job go on, use 'souk continue JOB'.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := c.client().Resume(cmd.Context())
			if err != nil {
				return err
			}
			return c.showDrain(d)
		},
	}
}

func emptied(d api.Drain) bool { return d.Moving+d.Finishing+d.Delivering == 0 }

func (c *cli) showDrain(d api.Drain) error {
	return c.show(d, func(w io.Writer) { fmt.Fprintln(w, drainText(d)) })
}

func drainText(d api.Drain) string {
	switch site := clean(d.Site); {
	case !d.Drained:
		return site + " takes work"
	case emptied(d):
		return site + " is drained and empty; undo that with: souk resume"
	default:
		return fmt.Sprintf("%s takes no work: %s to move, %s to finish here, %s to be collected",
			site, count(d.Moving, "task"), number(d.Finishing), count(d.Delivering, "result"))
	}
}
