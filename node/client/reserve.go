package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

// Reserve books what the one step of a spec needs, for its Time. The start is the first free one from Begin on, or with
// fixed just that. It returns once every site has agreed.
func (c *Client) Reserve(ctx context.Context, spec job.Spec, fixed bool) (api.Reservation, error) {
	r, err := post("reservations", spec)
	if err != nil {
		return api.Reservation{}, err
	}
	r.query = url.Values{"fixed": {strconv.FormatBool(fixed)}}
	return ask[api.Reservation](ctx, c, r)
}

// Reservations lists those that were made through the node, or with sold those that hold its site's cores.
func (c *Client) Reservations(ctx context.Context, sold bool) ([]api.Reservation, error) {
	return ask[[]api.Reservation](ctx, c, get("reservations", url.Values{"sold": {strconv.FormatBool(sold)}}))
}

// Release ends a reservation, and cancels the jobs in it.
func (c *Client) Release(ctx context.Context, id string) (api.Reservation, error) {
	return ask[api.Reservation](ctx, c, request{method: http.MethodDelete, path: "reservations/" + url.PathEscape(id)})
}
