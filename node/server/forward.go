package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/mesh"
)

// The sites of one owner pass requests about jobs to each other, as HTTP on a mesh stream. This file is the near end.
const (
	apiProtocol = "/souk/api/1"
	// userHeader names the caller's account. The near node sets it, whatever the caller sent.
	userHeader = "Souk-User"
	// keptStreams lets a client upload many files at once without opening a stream for each.
	keptStreams = 32
	keptFor     = 30 * time.Second
)

// forwarder sends each request of a local caller to the site that it concerns.
type forwarder struct {
	*Server
	streams *http.Transport
}

// forwarding returns the handler for local callers. A request goes to another site if its path starts with
// /v1/sites/{site}, if it is about a job held there, or if it is for a file and its parameter job names such a job.
func (s *Server) forwarding() http.Handler {
	f := &forwarder{Server: s}
	f.streams = &http.Transport{DialContext: f.dial, DisableCompression: true, MaxIdleConnsPerHost: keptStreams, IdleConnTimeout: keptFor}
	routes := http.NewServeMux()
	routes.Handle("/", &s.routes)
	routes.Handle("/v1/sites/{site}/", handler(f.toSite))
	routes.Handle("/v1/jobs/{job}", handler(f.toHolder))
	routes.Handle("/v1/jobs/{job}/{verb}", handler(f.toHolder))
	routes.Handle("/v1/files/{sum}", handler(f.toFile))
	routes.Handle("/v1/advice", handler(f.toAdviser))
	routes.Handle("/v1/advice/{id}/{verb}", handler(f.toAdviser))
	return routes
}

func (f *forwarder) toSite(w http.ResponseWriter, r *http.Request) error {
	site := r.PathValue("site")
	if err := job.CheckSiteName(site); err != nil {
		return blame(http.StatusBadRequest, err)
	}
	const before = len("/v1/sites/")
	_, rest, _ := strings.Cut(r.URL.EscapedPath()[before:], "/")
	r = withPath(r, "/v1/"+rest)
	if site == f.Node.Name {
		f.routes.ServeHTTP(w, r)
		return nil
	}
	if rest != "jobs" && rest != "quotes" || r.Method != http.MethodPost {
		return f.pass(w, r, site, nil)
	}
	// A job takes this node's default policy along. Paths mean nothing at another machine.
	spec, err := f.readSpec(r)
	if err != nil {
		return err
	}
	into := spec.Into
	spec.Into, spec.PolicyPath = "", ""
	if r, err = withBody(r, spec); err != nil {
		return err
	}
	if rest == "quotes" {
		return f.pass(w, r, site, nil)
	}
	return f.pass(w, r, site, func(answer *http.Response) error { return f.submitted(r, answer, into) })
}

func (f *forwarder) toHolder(w http.ResponseWriter, r *http.Request) error {
	id, far, err := f.holder(r, r.PathValue("job"))
	if err != nil {
		return err
	} else if !far {
		f.routes.ServeHTTP(w, r)
		return nil
	}
	path, verb := "/v1/jobs/"+url.PathEscape(id.String()), r.PathValue("verb")
	var seen func(*http.Response) error
	switch {
	case verb != "":
		path += "/" + url.PathEscape(verb)
	case r.Method == http.MethodGet:
		seen = func(answer *http.Response) error { return f.restoreInto(r, id, answer) }
	case r.Method == http.MethodDelete:
		seen = func(*http.Response) error { return f.removed(r, id) }
	}
	return f.pass(w, withPath(r, path), id.Site, seen)
}

func (f *forwarder) toFile(w http.ResponseWriter, r *http.Request) error {
	id, far, err := f.holder(r, r.URL.Query().Get("job"))
	if err != nil {
		return err
	} else if !far {
		f.routes.ServeHTTP(w, r)
		return nil
	}
	return f.pass(w, r, id.Site, nil)
}

func (f *forwarder) toAdviser(w http.ResponseWriter, r *http.Request) error {
	name, number, answers := strings.Cut(r.PathValue("id"), ":")
	id, far, err := f.holder(r, cmp.Or(name, r.URL.Query().Get("job")))
	if err != nil {
		return err
	} else if !far {
		f.routes.ServeHTTP(w, r)
		return nil
	}
	// The holder must not take "last" for its own.
	if answers {
		r = withPath(r, "/v1/advice/"+url.PathEscape(id.String()+":"+number)+"/"+url.PathEscape(r.PathValue("verb")))
	} else {
		r = r.Clone(r.Context())
		r.URL.RawQuery = url.Values{"job": {id.String()}}.Encode()
	}
	return f.pass(w, r, id.Site, nil)
}

// holder reports whether an id is of a job at another member, and spells it out. Any other text, sound or not, is for this
// node's own handlers to judge.
func (f *forwarder) holder(r *http.Request, text string) (id job.ID, far bool, err error) {
	id, err = job.ParseID(text)
	if err != nil {
		return id, false, nil
	}
	if id.Last {
		if id, err = f.last(r, id); err != nil {
			return id, false, err
		}
	}
	if id.Site == "" || id.Site == f.Node.Name {
		return id, false, nil
	}
	owner, _ := f.Mesh.Owner(id.Site)
	return id, owner != "", nil
}

// pass has a site answer a request. seen, unless nil, may change a successful answer first.
func (f *forwarder) pass(w http.ResponseWriter, r *http.Request, site string, seen func(*http.Response) error) error {
	switch owner, foreign := f.Mesh.Owner(site); {
	case owner == "":
		return blame(http.StatusNotFound, fmt.Errorf("there is no site %s; 'souk peers' lists them", site))
	case foreign:
		return blame(http.StatusForbidden, fmt.Errorf(
			"permission denied: %s belongs to another owner, and only your own sites hold and show jobs for you; to run tasks there, use --partners", site))
	}
	var failed error
	proxy := httputil.ReverseProxy{
		Transport: f.streams, ErrorLog: slog.NewLogLogger(f.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", site
			p.Out.Header.Set(userHeader, url.QueryEscape(user(r)))
		},
		ModifyResponse: func(answer *http.Response) error {
			if answer.StatusCode == http.StatusServiceUnavailable {
				return errors.New("its node is stopping")
			} else if answer.StatusCode == http.StatusOK && seen != nil {
				failed = seen(answer)
			}
			return failed
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failed == nil {
				failed = f.away(r, site, err)
			}
		},
	}
	proxy.ServeHTTP(w, r)
	return failed
}

// away has a status of its own, by which clients know to ask again.
func (f *forwarder) away(r *http.Request, site string, cause error) error {
	if err := r.Context().Err(); err != nil {
		return err
	}
	f.Log.Debug("a site did not answer a request", "site", site, "error", cause)
	text := "site %s is away; its jobs are kept there, and 'souk peers' shows when it is back"
	if !errors.Is(cause, errUnreached) && r.Method != http.MethodGet && r.Method != http.MethodHead {
		text = "site %s went away before it answered, and may have done what was asked; 'souk peers' shows when it is back"
	}
	return blame(http.StatusGatewayTimeout, fmt.Errorf(text, site))
}

// errUnreached marks a failure that came before anything was sent.
var errUnreached = errors.New("no stream could be opened")

func (f *forwarder) dial(ctx context.Context, _, address string) (net.Conn, error) {
	site, _, _ := strings.Cut(address, ":")
	stream, err := f.Mesh.Dial(ctx, site, apiProtocol)
	if err != nil {
		return nil, errors.Join(errUnreached, err)
	}
	return aborting{stream}, nil
}

// aborting is a stream whose Close also stops a far end that is still writing.
type aborting struct{ net.Conn }

func (a aborting) Close() error {
	mesh.Abort(a.Conn)
	return nil
}

// withPath returns r for another path, which is escaped already.
func withPath(r *http.Request, escaped string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.RawPath = escaped
	r.URL.Path, _ = url.PathUnescape(escaped) // Package url escaped it.
	return r
}

// withBody returns r with another value as its JSON.
func withBody[T any](r *http.Request, value T) (*http.Request, error) {
	text, err := json.Marshal(value)
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(text)), int64(len(text)), nil
	return r, err
}
