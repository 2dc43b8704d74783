package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/config"
)

const anyPort = "127.0.0.1:0"

// settings is what web.json holds.
type settings struct {
	api.Exposure
	// Picked is set if nobody chose the port, so that another will do.
	Picked bool `json:"picked,omitempty"`
	// Keys is by account.
	Keys map[string]string `json:"keys,omitempty"`
}

func load(path string) (s settings, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err != nil {
		return settings{}, fmt.Errorf("reading %s: %w", path, err)
	}
	return s, nil
}

func (s settings) save(path string) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return config.Replace(path, text)
}

// exposed returns s with another exposure, unless that would send keys over a network in the clear.
func (s settings) exposed(e api.Exposure) (settings, error) {
	s.Picked = s.Picked && e.Listen == ""
	e.Listen = cmp.Or(e.Listen, s.Listen)
	host, _, err := net.SplitHostPort(cmp.Or(e.Listen, anyPort))
	if err != nil {
		return s, fmt.Errorf("--listen: %.80q is not HOST:PORT, as in 127.0.0.1:8700", e.Listen)
	}
	if (e.Cert != "" || e.CertKey != "") && (!filepath.IsAbs(e.Cert) || !filepath.IsAbs(e.CertKey)) {
		return s, errors.New("--cert and --cert-key go together, and each names a file")
	}
	if e.URL != "" {
		u, err := url.Parse(e.URL)
		if err != nil || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
			return s, fmt.Errorf("--url: %.80q is not an address with no path, as in https://souk.example.org", e.URL)
		}
		if u.Scheme != "https" && (u.Scheme != "http" || !loopback(u.Hostname())) {
			return s, errors.New("--url must start with https://, since a key lets its holder run commands; use --cert, or a proxy that speaks TLS")
		}
		e.URL = u.Scheme + "://" + strings.ToLower(u.Host)
	}
	if !loopback(host) && !strings.HasPrefix(e.URL, "https://") {
		return s, fmt.Errorf("%s is open to other machines, so give --url with the https address that browsers will use; or forward a port with ssh -L", e.Listen)
	}
	s.Exposure = e
	return s, nil
}

// address is where a browser finds the dashboard.
func (s settings) address() string {
	if s.Cert != "" {
		return cmp.Or(s.URL, "https://"+s.Listen)
	}
	return cmp.Or(s.URL, "http://"+s.Listen)
}

func (s settings) publicHost() string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// loopback reports whether a host is this machine whatever DNS says.
func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
