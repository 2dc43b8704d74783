package main

import (
	"github.com/spf13/cobra"

	"github.com/souk/souk/lrm/agent"
	"github.com/souk/souk/lrm/guest"
)

func (c *cli) agent() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "agent DIR",
		Short:  "Run the tasks of the allocation whose folder is DIR; a node starts this",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return agent.Main(args[0]) },
	}
	cmd.AddCommand(&cobra.Command{
		Use:    "deputy",
		Short:  "Look after the allocations of a mapped account; a node starts this",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return guest.Deputy() },
	})
	return cmd
}
