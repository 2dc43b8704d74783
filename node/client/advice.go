package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/souk/souk/node/api"
)

// Advice lists a job's advice, or with an empty id that of all jobs, the newest first.
func (c *Client) Advice(ctx context.Context, id string) ([]api.Advice, error) {
	query := url.Values{}
	if id != "" {
		query.Set("job", id)
	}
	return ask[[]api.Advice](ctx, c, get("advice", query))
}

// AcceptAdvice applies advice that is proposed.
func (c *Client) AcceptAdvice(ctx context.Context, id string) (api.Advice, error) {
	return ask[api.Advice](ctx, c, request{method: http.MethodPost, path: "advice/" + url.PathEscape(id) + "/accept"})
}

// DenyAdvice turns down advice that is proposed.
func (c *Client) DenyAdvice(ctx context.Context, id string) (api.Advice, error) {
	return ask[api.Advice](ctx, c, request{method: http.MethodPost, path: "advice/" + url.PathEscape(id) + "/deny"})
}

// AnnounceDowntime tells the grid when this site will be down, in place of any earlier word.
func (c *Client) AnnounceDowntime(ctx context.Context, d api.Downtime) error {
	r, err := post("downtime", d)
	if err != nil {
		return err
	}
	r.method = http.MethodPut
	return c.do(ctx, r)
}

// CancelDowntime withdraws the announcement.
func (c *Client) CancelDowntime(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "downtime"})
}
