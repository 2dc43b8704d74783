package client

import "context"

// Metrics returns the node's measures in the text format of Prometheus.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	return c.read(ctx, get("metrics", nil))
}
