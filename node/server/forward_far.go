package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
)

// AdmitSites answers, until ctx ends, what the owner's other sites pass on for their users. A private site, which runs only
// its own machine's jobs, lets them see and steer those and takes no new work.
func (s *Server) AdmitSites(ctx context.Context, private bool) {
	far := &http.Server{
		Handler: s.forSites(private), ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * keptFor,
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	streams := &streamListener{streams: make(chan net.Conn), closed: make(chan struct{})}
	s.Mesh.Handle(apiProtocol, func(from string, stream net.Conn) {
		if _, foreign := s.Mesh.Owner(from); foreign {
			mesh.Abort(stream)
		} else {
			streams.lend(stream)
		}
	})
	go func() { _ = far.Serve(streams) }() // Only Close ends it.
	context.AfterFunc(ctx, func() { _ = far.Close() })
}

// forSites serves the part of the API that is about jobs. It leads to this node's own handlers, and so never onward.
func (s *Server) forSites(private bool) handler {
	newWork := func(next http.Handler) http.Handler {
		if !private {
			return next
		}
		return refuse(fmt.Errorf("%s runs only its own machine's jobs; start it with --lrm local or --lrm none to hold those of other sites", s.Node.Name))
	}
	routes := http.NewServeMux()
	routes.Handle("/", refuse(errors.New("permission denied: another site may ask only about jobs, quotes and files")))
	routes.Handle("GET /v1/jobs", &s.routes)
	routes.Handle("/v1/jobs/", &s.routes)
	routes.Handle("/v1/advice", &s.routes)
	routes.Handle("/v1/advice/", &s.routes)
	routes.Handle("GET /v1/files/", &s.routes)
	routes.Handle("PUT /v1/files/", newWork(&s.routes))
	routes.Handle("POST /v1/quotes", newWork(vetted(&s.routes, vetSpec)))
	routes.Handle("POST /v1/jobs", newWork(vetted(&s.routes, vetSpec)))
	routes.Handle("POST /v1/jobs/{job}/steps", newWork(&s.routes))
	routes.Handle("POST /v1/jobs/{job}/replan", vetted(&s.routes, vetWishes))
	return func(w http.ResponseWriter, r *http.Request) error {
		name, err := s.farUser(r)
		if err == nil {
			routes.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, name)))
		}
		return err
	}
}

func refuse(why error) handler {
	return func(http.ResponseWriter, *http.Request) error { return blame(http.StatusForbidden, why) }
}

// farUser is the caller's account, which this site must know by the same name.
func (s *Server) farUser(r *http.Request) (string, error) {
	name, err := url.QueryUnescape(r.Header.Get(userHeader))
	if err != nil || name == "" {
		return "", blame(http.StatusBadRequest, err)
	}
	return name, s.Engine.Add(r.Context(), func(t engine.Turn) error {
		if _, known := t.Desk.Users[name]; known {
			return nil
		}
		return blame(http.StatusForbidden, fmt.Errorf("permission denied: %s has no user %.80q; its operator can add one under users in its souk.yaml", s.Node.Name, name))
	})
}

// vetted lets vet change or refuse a request's JSON before next sees it.
func vetted[T any](next http.Handler, vet func(*T) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := body[T](r)
		if err != nil {
			return err
		}
		if err := vet(&value); err != nil {
			return err
		}
		if r, err = withBody(r, value); err == nil {
			next.ServeHTTP(w, r)
		}
		return err
	}
}

func vetSpec(spec *job.Spec) error {
	if spec.Here {
		return badRequest("the script runs in the folder and at the site where it is submitted; to hand it to another, add --send, --chdir or --sites")
	}
	// A blank policy says that the submitter has none, where an empty one would ask for this site's default.
	spec.Into, spec.Policy = "", cmp.Or(spec.Policy, "\n")
	return vetWishes(&spec.Wishes)
}

// vetWishes keeps the node from opening a path that another machine named.
func vetWishes(wishes *job.Wishes) error {
	wishes.PolicyPath = ""
	return nil
}

// streamListener gives mesh streams to an http.Server.
type streamListener struct {
	streams chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

// lend returns when the server is done with the stream.
func (l *streamListener) lend(stream net.Conn) {
	done := make(chan struct{})
	select {
	case l.streams <- lent{stream, sync.OnceFunc(func() { close(done) })}:
		<-done
	case <-l.closed:
	}
}

func (l *streamListener) Accept() (net.Conn, error) {
	select {
	case stream := <-l.streams:
		return stream, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *streamListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *streamListener) Addr() net.Addr { return &net.UnixAddr{Net: "souk", Name: apiProtocol} }

type lent struct {
	net.Conn
	giveBack func()
}

func (l lent) Close() error {
	defer l.giveBack()
	return l.Conn.Close()
}
