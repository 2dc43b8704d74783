package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/home"
)

// ErrBroken means that the node did not finish its answer. It may or may not have done what was asked.
var ErrBroken = errors.New("the connection to the node broke")

// Away reports whether err says that the node is stopped or stopping, or that SiteAway, so that the same call may work later.
func Away(err error) bool {
	return errors.Is(err, home.ErrNotRunning) || errors.Is(err, ErrBroken) || hasStatus(err, http.StatusServiceUnavailable) || SiteAway(err)
}

// SiteAway reports whether err says that the call was for another site, which is out of reach.
func SiteAway(err error) bool { return hasStatus(err, http.StatusGatewayTimeout) }

// Patiently repeats call until its failure, if any, is not Away, or ctx ends. It is for calls that do no harm if made twice.
func Patiently(ctx context.Context, call func() error) error {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		if err := call(); !Away(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Status == status
}

// Client speaks to one node. It connects when first used, keeps the connection, and is safe for concurrent use.
type Client struct {
	transport *http.Transport
	// site is set by At, and job by For.
	site, job string
}

// New returns a client of the node whose home is the folder dir. An empty dir means the command line's default: $SOUK_HOME,
// or souk under $XDG_STATE_HOME.
func New(dir string) *Client {
	if dir == "" {
		dir = home.Default()
	}
	return &Client{transport: &http.Transport{
		MaxIdleConnsPerHost: uploadsAtOnce,
		DisableCompression:  true,
		ReadBufferSize:      64 << 10,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := home.Dial(ctx, dir)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
	}}
}

// At returns a client that submits to another site of the same owner, through this one's node. That site answers only about
// jobs, quotes and files. A call that names a job by its full id needs no At. An empty site is the node's own.
func (c *Client) At(site string) *Client { return &Client{transport: c.transport, site: site} }

// For returns a client whose files are those of the site that holds a job. Use it to Open what Tasks lists.
func (c *Client) For(id string) *Client {
	return &Client{transport: c.transport, site: c.site, job: id}
}

// dialError marks a failure that came before anything was sent.
type dialError struct{ error }

// Close drops the connections that the client keeps.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// request is one call. Its path follows /v1/ and is escaped already.
type request struct {
	method, path string
	query        url.Values
	body         io.Reader
	// size is the length of a body that is not a bytes.Reader.
	size int64
}

// open makes a call and returns the body of a successful answer.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	if c.site != "" {
		r.path = "sites/" + url.PathEscape(c.site) + "/" + r.path
	}
	req, err := http.NewRequestWithContext(ctx, r.method, "http://souk/v1/"+r.path, r.body)
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	if r.size > 0 {
		req.ContentLength = r.size
	}
	resp, err := c.transport.RoundTrip(req)
	if dial, ok := errors.AsType[dialError](err); ok && ctx.Err() == nil {
		return nil, dial.error
	} else if err != nil {
		return nil, broken(ctx, err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return answer{ctx, resp.Body}, nil
	}
	defer resp.Body.Close()
	refusal := &api.Error{Status: resp.StatusCode}
	text, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil || json.Unmarshal(text, refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("the node answered %s to %s %s; if it runs another version of souk, restart it",
			resp.Status, r.method, req.URL.Path)
	}
	return nil, refusal
}

// broken hides its cause from errors.Is, because that is often io.EOF, which would pass for a proper end.
func broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %s", ErrBroken, err.Error())
}

// answer is a body whose failures can be told from those of whatever it is copied to.
type answer struct {
	ctx context.Context
	io.ReadCloser
}

func (a answer) Read(p []byte) (int, error) {
	n, err := a.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = broken(a.ctx, err)
	}
	return n, err
}

// read makes a call and returns the whole answer, which leaves the connection ready for the next call.
func (c *Client) read(ctx context.Context, r request) ([]byte, error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// do makes a call whose answer says nothing.
func (c *Client) do(ctx context.Context, r request) error {
	_, err := c.read(ctx, r)
	return err
}

// ask makes a call whose answer is a T.
func ask[T any](ctx context.Context, c *Client, r request) (T, error) {
	var out T
	text, err := c.read(ctx, r)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(text, &out); err != nil {
		return out, fmt.Errorf("reading the node's answer to %s /v1/%s: %w", r.method, r.path, err)
	}
	return out, nil
}

// each makes a call whose answer is one T a line, and yields them as they arrive.
func each[T any](ctx context.Context, c *Client, r request, what string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		body, err := c.open(ctx, r)
		if err != nil {
			yield(none, err)
			return
		}
		defer body.Close()
		for lines := json.NewDecoder(body); ; {
			var item T
			if err := lines.Decode(&item); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(none, fmt.Errorf("listing %s: %w", what, err))
				return
			}
			if !yield(item, nil) {
				return
			}
		}
	}
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}

// post returns a call that carries in as JSON.
func post[T any](path string, in T) (request, error) {
	text, err := json.Marshal(in)
	return request{method: http.MethodPost, path: path, body: bytes.NewReader(text)}, err
}

// exchange posts in and returns the answer.
func exchange[Out, In any](ctx context.Context, c *Client, path string, in In) (Out, error) {
	r, err := post(path, in)
	if err != nil {
		var none Out
		return none, err
	}
	return ask[Out](ctx, c, r)
}
