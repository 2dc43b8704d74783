// Package web is the dashboard: a page that lies in the binary, and a port that passes the page's requests to the node's
// API as the account whose key they carry. It has no API of its own.
//
// The port is open while any account has a key. Keys and port are kept in web.json in the home, and so outlast the node.
package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/souk/souk/node/api"
)

// maxConnections keeps the other accounts of a login node, which need no key to connect, from using up the node's files.
const maxConnections = 256

// Operator is the node's own account.
const Operator = ""

// Config is what the dashboard needs of its node.
type Config struct {
	Home string
	Log  *slog.Logger
	// API returns the node's API as an account sees it, or nil if that may not use the node.
	API func(account string) http.Handler
}

// Dashboard is safe for concurrent use.
type Dashboard struct {
	config Config
	routes http.ServeMux

	mu    sync.Mutex
	saved settings
	// port is nil while the dashboard is off.
	port *port
	// keys has each account's key to the port.
	keys    map[string]*key
	stopped bool
}

// port is one life of the listener.
type port struct {
	*http.Server
	listener net.Listener
	// life is new each time, and voids the passes of the time before.
	life string
}

// New returns a dashboard that is off.
func New(c Config) *Dashboard {
	d := &Dashboard{config: c}
	d.routes.Handle("/", page())
	d.routes.HandleFunc("/v1/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "permission denied: that cannot be done through the dashboard; use the command line")
	})
	for _, pattern := range passed {
		d.routes.HandleFunc(pattern, d.pass)
	}
	return d
}

// Mount serves a pattern of http.ServeMux, such as "/answer/", to anyone who reaches the port: h must check who calls.
// Requests from other sites' pages and for foreign host names are still refused. h may replace any header.
func (d *Dashboard) Mount(pattern string, h http.Handler) { d.routes.Handle(pattern, h) }

// PublicURL is the address that the operator has exposed, with no slash at its end, or empty if there is none just now.
func (d *Dashboard) PublicURL() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.port == nil {
		return ""
	}
	return d.saved.URL
}

// Resume opens the port if it was open when the node last stopped. The node goes on without if it cannot.
func (d *Dashboard) Resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	if d.saved, err = load(d.file()); err == nil && len(d.saved.Keys) > 0 {
		err = d.open(&d.saved)
	}
	if d.cutKeys(); err != nil {
		d.config.Log.Warn("the dashboard stays off until 'souk web'", "error", err)
	}
}

// Stop closes the port until the next node's Resume.
func (d *Dashboard) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.close()
}

func (d *Dashboard) file() string { return filepath.Join(d.config.Home, "web.json") }

// TurnOn gives an account its key, and opens the port if need be.
func (d *Dashboard) TurnOn(account string, r api.WebRequest) (api.Web, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopped {
		return api.Web{}, context.Canceled
	}
	next, moving := d.saved, r.Exposure != api.Exposure{}
	if moving && account != Operator {
		return api.Web{}, &api.Error{Status: http.StatusForbidden, Message: "permission denied: only the account that runs this node may move or expose its dashboard"}
	} else if moving {
		var err error
		if next, err = next.exposed(r.Exposure); err != nil {
			return api.Web{}, &api.Error{Status: http.StatusBadRequest, Message: err.Error()}
		}
		d.close()
	}
	if err := d.adopt(next, account, r.NewKey); err != nil {
		// What was open before is open again.
		if d.close(); len(d.saved.Keys) > 0 {
			_ = d.open(&d.saved)
		}
		return api.Web{}, &api.Error{Status: http.StatusConflict, Message: err.Error()}
	}
	key := d.saved.Keys[account]
	return api.Web{URL: d.saved.address() + "/#key=" + key, Key: key, Listen: d.saved.Listen, Exposed: d.saved.URL != ""}, nil
}

func (d *Dashboard) adopt(next settings, account string, newKey bool) error {
	if d.port == nil {
		err := d.open(&next)
		if err != nil && next.Picked && next.URL == "" {
			next.Listen = anyPort
			err = d.open(&next)
		}
		if err != nil {
			return err
		}
	}
	keys := map[string]string{}
	// Keys end with their address, since whoever takes that over could pass an open page's requests on.
	if next.Listen == d.saved.Listen {
		maps.Copy(keys, d.saved.Keys)
	}
	if newKey || keys[account] == "" {
		keys[account] = rand.Text()
	}
	next.Keys = keys
	return d.keep(next)
}

// TurnOff voids an account's key. The last one's closes the port, and so does the operator's, which voids them all.
func (d *Dashboard) TurnOff(account string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var next settings
	if account != Operator {
		next = d.saved
		next.Keys = maps.Clone(next.Keys)
		delete(next.Keys, account)
	}
	err := d.keep(next)
	if len(d.saved.Keys) == 0 {
		d.close()
	}
	return err
}

func (d *Dashboard) keep(next settings) error {
	if err := next.save(d.file()); err != nil {
		return err
	}
	d.saved = next
	d.cutKeys()
	return nil
}

// open listens where s says, and writes a port that the system picked into it.
func (d *Dashboard) open(s *settings) error {
	var secure *tls.Config
	if s.Cert != "" {
		cert, err := tls.LoadX509KeyPair(s.Cert, s.CertKey)
		if err != nil {
			return fmt.Errorf("the dashboard's certificate: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{cert}}
	}
	s.Picked = s.Picked || s.Listen == ""
	listener, err := net.Listen("tcp", cmp.Or(s.Listen, anyPort))
	if err != nil {
		return fmt.Errorf("the dashboard cannot open its port: %w; the operator can choose another with --listen", err)
	}
	s.Listen = listener.Addr().String()
	if listener = netutil.LimitListener(listener, maxConnections); secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	p := &port{listener: listener, life: rand.Text(), Server: &http.Server{
		Handler: guard(s.publicHost(), &d.routes), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(d.config.Log.Handler(), slog.LevelDebug),
	}}
	go func() {
		if err := p.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.config.Log.Warn("the dashboard's port failed", "error", err)
		}
	}()
	d.port = p
	return nil
}

func (d *Dashboard) close() {
	if d.port != nil {
		// Serve may not have taken the listener yet.
		_, _ = d.port.Close(), d.port.listener.Close()
		d.port = nil
	}
}
