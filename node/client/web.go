package client

import (
	"context"
	"net/http"

	"github.com/souk/souk/node/api"
)

// WebOn turns the dashboard on for the caller's account, and returns the way in.
func (c *Client) WebOn(ctx context.Context, r api.WebRequest) (api.Web, error) {
	return exchange[api.Web](ctx, c, "web", r)
}

// WebOff voids the caller's key to the dashboard. The operator's call voids all keys.
func (c *Client) WebOff(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "web"})
}
