package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func (c *cli) invite() *cobra.Command {
	var admin, partner bool
	var expires string
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print a token that lets one more site join",
		Long: `Print a token that lets one more site join. It works once.

Sites that join this way run each other's jobs, so keep the token as you would a password.
With --partner the new site is another owner's, and nothing runs either way before 'souk access grant'.`,
		Example: `  souk invite                                  then, at the new site: souk up --join TOKEN
  souk invite | ssh cluster souk up --join -   the same, and the token stays out of ps`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			life, err := job.ParseTime(expires)
			if err != nil {
				return usagef("--expires: %w", err)
			} else if life <= 0 {
				return usagef("--expires %s: an invitation must expire; give a time such as 2h", expires)
			}
			invitation, err := c.client().Invite(cmd.Context(), api.Invite{Admin: admin, Partner: partner, Expires: job.InSeconds(life)})
			if err != nil {
				return err
			}
			return c.show(invitation, func(w io.Writer) { fmt.Fprintln(w, invitation.Token) })
		},
	}
	cmd.Flags().BoolVar(&admin, "admin", false, "let the new site invite and revoke others")
	cmd.Flags().BoolVar(&partner, "partner", false, "the new site belongs to another owner")
	cmd.Flags().StringVar(&expires, "expires", "24h", "the token is good for this `TIME`")
	return cmd
}

func (c *cli) revoke() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke SITE",
		Short:   "Put a site out of the grid",
		Example: "  souk revoke old-laptop",
		Args:    one("SITE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.client().Revoke(cmd.Context(), args[0]); err != nil {
				return err
			}
			return c.show(map[string]string{"revoked": args[0]}, func(w io.Writer) { fmt.Fprintln(w, "Revoked", clean(args[0])) })
		},
	}
}

// one accepts exactly one argument, and names it if it is missing.
func one(name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("%s takes one %s", cmd.Name(), name)
		}
		return nil
	}
}

func (c *cli) peers() *cobra.Command {
	return &cobra.Command{
		Use:   "peers",
		Short: "List every site, this one included",
		Long: `List every site, this one included.

PRICE is credits per core-hour, AVAIL the site's availability, and REPORT the age of its last report.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			peers, err := c.client().Peers(cmd.Context())
			if err != nil {
				return err
			}
			return c.show(list(peers), func(w io.Writer) { writePeers(w, peers) })
		},
	}
}

func writePeers(w io.Writer, peers []api.Peer) {
	t := newTable(w, "SITE", "OWNER", "STATE", "LRM", "CPUS", "FREE", "GPUS", "QUEUED", "PRICE", "AVAIL", "REPORT")
	for _, p := range peers {
		age := "none yet"
		if p.Self {
			age = "this site"
		} else if p.ReportAge != nil {
			age = roughly(*p.ReportAge) + " ago"
		}
		t.row(p.Name, p.Owner, p.State, p.LRM, p.CPUs, p.FreeCPUs, p.GPUs, p.Queued, p.Price, availability.Percent(p.Availability), age)
	}
	t.end()
	for _, p := range peers {
		if p.Trouble != "" {
			fmt.Fprintf(w, "%s takes no work: %s\n", clean(p.Name), clean(p.Trouble))
		}
		if p.Downtime != nil {
			fmt.Fprintf(w, "%s %s\n", clean(p.Name), downtimeText(*p.Downtime))
		} else if p.Risk != "" && p.Availability < 0.99 && p.State == "alive" {
			fmt.Fprintf(w, "%s is less available: %s\n", clean(p.Name), clean(p.Risk))
		}
	}
}
