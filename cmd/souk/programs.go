package main

import (
	"github.com/spf13/cobra"

	"github.com/souk/souk/market/workflow"
	"github.com/souk/souk/node/server"
)

func (c *cli) schema() *cobra.Command {
	return family(&cobra.Command{Use: "schema", Short: "Describe the API or workflow files to a program; needs no node"},
		&cobra.Command{
			Use:   "api",
			Short: "Print the OpenAPI description of the node's API",
			Args:  cobra.NoArgs,
			RunE:  func(*cobra.Command, []string) error { return c.printJSON(server.OpenAPI(buildVersion())) },
		},
		&cobra.Command{
			Use:   "workflow",
			Short: "Print the JSON Schema of workflow files, for an editor",
			Args:  cobra.NoArgs,
			RunE:  func(*cobra.Command, []string) error { return c.printJSON(workflow.FileSchema()) },
		})
}

func (c *cli) metrics() *cobra.Command {
	return &cobra.Command{
		Use:   "metrics",
		Short: "Print the node's metrics in the text format of Prometheus",
		Long: `Print the node's metrics in the text format of Prometheus.

To have them scraped, set "metrics: HOST:PORT" in souk.yaml.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := c.client().Metrics(cmd.Context())
			if err != nil {
				return err
			} else if c.json {
				return c.printJSON(map[string]string{"metrics": string(text)})
			}
			_, err = c.stdout.Write(text)
			return err
		},
	}
}
