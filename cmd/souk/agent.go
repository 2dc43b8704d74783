package main

import (
	"github.com/spf13/cobra"

	"github.com/souk/souk/lrm/agent"
)

func (c *cli) agent() *cobra.Command {
	return &cobra.Command{
		Use:    "agent DIR",
		Short:  "Run the tasks of the allocation whose folder is DIR; a node starts this",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return agent.Main(args[0]) },
	}
}
