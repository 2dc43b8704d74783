package client

import (
	"context"
	"net/http"

	"github.com/souk/souk/node/api"
)

// Drain makes the site take no work, and move what can be moved.
func (c *Client) Drain(ctx context.Context) (api.Drain, error) {
	return ask[api.Drain](ctx, c, request{method: http.MethodPut, path: "drain"})
}

// Draining says how far that has come.
func (c *Client) Draining(ctx context.Context) (api.Drain, error) {
	return ask[api.Drain](ctx, c, get("drain", nil))
}

// Resume undoes Drain.
func (c *Client) Resume(ctx context.Context) (api.Drain, error) {
	return ask[api.Drain](ctx, c, request{method: http.MethodDelete, path: "drain"})
}
