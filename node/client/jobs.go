package client

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
)

func jobPath(id string) string { return "jobs/" + url.PathEscape(id) }

// Quote collects bids and plans for a job without running it. The spec may come from Describe.
func (c *Client) Quote(ctx context.Context, spec job.Spec) (api.Quote, error) {
	return exchange[api.Quote](ctx, c, "quotes", spec)
}

// Submit hands a job to the node, which must have its files; see Upload.
func (c *Client) Submit(ctx context.Context, spec job.Spec) (api.Submitted, error) {
	spec.After = slices.Clone(spec.After)
	for i, d := range spec.After {
		// The site that takes the job might know another by that word or number.
		if id, err := job.ParseID(d.Job); err == nil && (id.Last || id.Site == "" && c.site != "") {
			if spec.After[i].Job, _, err = c.At("").Pin(ctx, d.Job); err != nil {
				return api.Submitted{}, fmt.Errorf("--dependency: %w", err)
			}
		}
	}
	return exchange[api.Submitted](ctx, c, "jobs", spec)
}

// Jobs lists the newest jobs, at most limit of them.
func (c *Client) Jobs(ctx context.Context, limit int) ([]api.Status, error) {
	jobs, err := ask[[]api.Status](ctx, c, get("jobs", url.Values{"limit": {strconv.Itoa(limit)}}))
	for i := range jobs {
		jobs[i] = filled(jobs[i])
	}
	return jobs, err
}

// filled makes a status encode no sites as {} and not null.
func filled(status api.Status) api.Status {
	if status.Sites == nil {
		status.Sites = map[string]int{}
	}
	return status
}

// Status returns a job's progress as soon as it has ended or wait has passed.
func (c *Client) Status(ctx context.Context, id string, wait time.Duration) (api.Status, error) {
	status, err := ask[api.Status](ctx, c, get(jobPath(id), waiting(wait)))
	return filled(status), err
}

func waiting(wait time.Duration) url.Values {
	if wait <= 0 {
		return nil
	}
	return url.Values{"wait": {strconv.FormatFloat(wait.Seconds(), 'f', -1, 64)}}
}

// Pin returns a job's status and its full id, which unlike "last" means the same in every later call. The id keeps the
// suffix that names a step or a task.
func (c *Client) Pin(ctx context.Context, id string) (string, api.Status, error) {
	asked, err := job.ParseID(id)
	if err != nil {
		return "", api.Status{}, err
	}
	status, err := c.Status(ctx, id, 0)
	if err != nil {
		return "", status, err
	}
	full, err := job.ParseID(status.Job)
	full.Step, full.Index, full.HasIndex = asked.Step, asked.Index, asked.HasIndex
	return full.String(), status, err
}

// Tasks yields a job's tasks in order, as they arrive. An error is the last thing that it yields.
func (c *Client) Tasks(ctx context.Context, id string, q api.TaskQuery) iter.Seq2[api.Task, error] {
	query := url.Values{"from": {strconv.Itoa(q.From)}}
	for name, on := range map[string]bool{"outputs": q.Outputs, "eventful": q.Eventful, "prefix": q.Prefix} {
		if on {
			query.Set(name, "true")
		}
	}
	return each[api.Task](ctx, c, get(jobPath(id)+"/tasks", query), "the tasks of "+id)
}

// Stream is one of a task's two outputs.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Output returns some of what a running task has printed from offset on, and maybe nothing. Tail reads all of it.
func (c *Client) Output(ctx context.Context, id string, task api.Task, stream Stream, offset int64) ([]byte, error) {
	return c.read(ctx, get(jobPath(id)+"/output", url.Values{
		"task":    {strconv.Itoa(task.Number)},
		"attempt": {strconv.Itoa(task.Attempt)},
		"stream":  {string(stream)},
		"offset":  {strconv.FormatInt(offset, 10)},
	}))
}

// Explain says why a job waits, and why it is where it is.
func (c *Client) Explain(ctx context.Context, id string) (api.Explanation, error) {
	return ask[api.Explanation](ctx, c, get(jobPath(id)+"/explanation", nil))
}

// Cancel tells a job or a task to stop, and returns before it has.
func (c *Client) Cancel(ctx context.Context, id string) (api.Affected, error) {
	return ask[api.Affected](ctx, c, request{method: http.MethodPost, path: jobPath(id) + "/cancel"})
}

// Retry runs again the tasks that did not succeed.
func (c *Client) Retry(ctx context.Context, id string) (api.Affected, error) {
	return ask[api.Affected](ctx, c, request{method: http.MethodPost, path: jobPath(id) + "/retry"})
}

// MarkFetched records that the user has the files of a job as it was at a revision. Fetch calls it.
func (c *Client) MarkFetched(ctx context.Context, id string, revision uint64) error {
	query := url.Values{"revision": {strconv.FormatUint(revision, 10)}}
	return c.do(ctx, request{method: http.MethodPost, path: jobPath(id) + "/fetched", query: query})
}

// Remove forgets an ended job. Without force the node refuses while the job has unfetched files.
func (c *Client) Remove(ctx context.Context, id string, force bool) error {
	query := url.Values{"force": {strconv.FormatBool(force)}}
	return c.do(ctx, request{method: http.MethodDelete, path: jobPath(id), query: query})
}
