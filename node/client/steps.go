package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

// Steps yields the progress of a workflow's steps in order, as they arrive. An error is the last thing that it yields.
func (c *Client) Steps(ctx context.Context, id string) iter.Seq2[api.Step, error] {
	return each[api.Step](ctx, c, get(jobPath(id)+"/steps", nil), "the steps of "+id)
}

// AddSteps adds steps to an open job. The site that holds it must have their files.
func (c *Client) AddSteps(ctx context.Context, id string, steps []job.Step) (api.Affected, error) {
	return exchange[api.Affected](ctx, c, jobPath(id)+"/steps", steps)
}

// CloseJob says that an open job takes no more steps, so that it can end.
func (c *Client) CloseJob(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodPost, path: jobPath(id) + "/close"})
}

// Await returns those of some steps that have ended, as soon as all have, or with Any one, or wait has passed.
func (c *Client) Await(ctx context.Context, id string, steps api.Await, wait time.Duration) ([]api.Step, error) {
	r, err := post(jobPath(id)+"/wait", steps)
	if err != nil {
		return nil, err
	}
	r.query = waiting(wait)
	return ask[[]api.Step](ctx, c, r)
}

// Suspend freezes the running tasks of a job, and starts no more.
func (c *Client) Suspend(ctx context.Context, id string) (api.Affected, error) {
	return ask[api.Affected](ctx, c, request{method: http.MethodPost, path: jobPath(id) + "/suspend"})
}

// Continue undoes Suspend.
func (c *Client) Continue(ctx context.Context, id string) (api.Affected, error) {
	return ask[api.Affected](ctx, c, request{method: http.MethodPost, path: jobPath(id) + "/continue"})
}

// DataSets lists every copy of the owner's data sets.
func (c *Client) DataSets(ctx context.Context) ([]api.DataSet, error) {
	return ask[[]api.DataSet](ctx, c, get("data", nil))
}

// AddData records that a data set lies at a path of a site.
func (c *Client) AddData(ctx context.Context, set api.DataSet) error {
	r, err := post("data/"+url.PathEscape(set.Name)+"/"+url.PathEscape(set.Site), set)
	if err != nil {
		return err
	}
	r.method = http.MethodPut
	return c.do(ctx, r)
}

// RemoveData forgets a data set's copy at a site, or all of them if site is empty. No file is deleted.
func (c *Client) RemoveData(ctx context.Context, name, site string) error {
	r := request{method: http.MethodDelete, path: "data/" + url.PathEscape(name)}
	if site != "" {
		r.query = url.Values{"site": {site}}
	}
	return c.do(ctx, r)
}
