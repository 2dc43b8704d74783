package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

// Requote collects bids and plans for the tasks of a job that have not started.
func (c *Client) Requote(ctx context.Context, id string) (api.Quote, error) {
	return ask[api.Quote](ctx, c, get(jobPath(id)+"/quote", nil))
}

// Replan gives a job the wishes that are set, and returns the plan that it follows from now on.
func (c *Client) Replan(ctx context.Context, id string, wishes job.Wishes) (api.Plan, error) {
	return exchange[api.Plan](ctx, c, jobPath(id)+"/replan", wishes)
}

func accessPath(site string) string { return "access/" + url.PathEscape(site) }

// Agreements lists what this site has granted or been asked for, and what it has asked of others.
func (c *Client) Agreements(ctx context.Context) ([]api.Agreement, error) {
	return ask[[]api.Agreement](ctx, c, get("access", nil))
}

// RequestAccess asks a partner's site for an agreement.
func (c *Client) RequestAccess(ctx context.Context, site string) (api.Agreement, error) {
	return ask[api.Agreement](ctx, c, request{method: http.MethodPost, path: accessPath(site)})
}

// Grant lets the owner of a site buy from this one, on terms that replace any before.
func (c *Client) Grant(ctx context.Context, site string, terms access.Terms) (api.Agreement, error) {
	r, err := post(accessPath(site), terms)
	if err != nil {
		return api.Agreement{}, err
	}
	r.method = http.MethodPut
	return ask[api.Agreement](ctx, c, r)
}

// Deny turns down the request of a site's owner, or ends its agreement.
func (c *Client) Deny(ctx context.Context, site string) (api.Agreement, error) {
	return ask[api.Agreement](ctx, c, request{method: http.MethodDelete, path: accessPath(site)})
}

// Ledger yields the contracts that have changed since a time, or all if it is zero. An error is the last thing that it
// yields.
func (c *Client) Ledger(ctx context.Context, since time.Time) iter.Seq2[api.LedgerEntry, error] {
	query := url.Values{}
	if !since.IsZero() {
		query.Set("since", since.UTC().Format(time.RFC3339))
	}
	return each[api.LedgerEntry](ctx, c, get("ledger", query), "the ledger")
}

// Balances sums all trade with each site.
func (c *Client) Balances(ctx context.Context) ([]api.Balance, error) {
	return ask[[]api.Balance](ctx, c, get("balances", nil))
}

// Settle marks as paid what the owner of a site owes this one.
func (c *Client) Settle(ctx context.Context, site string) (api.Settlement, error) {
	return ask[api.Settlement](ctx, c, request{method: http.MethodPost, path: "balances/" + url.PathEscape(site) + "/settle"})
}
