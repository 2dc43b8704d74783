package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/souk/souk/node/api"
)

// Node describes the daemon.
func (c *Client) Node(ctx context.Context) (api.Node, error) {
	return ask[api.Node](ctx, c, get("node", nil))
}

// Down asks the node to stop, and returns before it has.
func (c *Client) Down(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodPost, path: "down"})
}

// Peers lists every site, this one included.
func (c *Client) Peers(ctx context.Context) ([]api.Peer, error) {
	return ask[[]api.Peer](ctx, c, get("peers", nil))
}

// Revoke puts a site out of the grid.
func (c *Client) Revoke(ctx context.Context, site string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "peers/" + url.PathEscape(site)})
}

// Invite makes an invitation for one site.
func (c *Client) Invite(ctx context.Context, invite api.Invite) (api.Invitation, error) {
	return exchange[api.Invitation](ctx, c, "invitations", invite)
}

// Join makes the node a member of the grid that issued the token.
func (c *Client) Join(ctx context.Context, token string) error {
	r, err := post("join", api.Invitation{Token: token})
	if err != nil {
		return err
	}
	return c.do(ctx, r)
}
