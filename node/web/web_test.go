package web

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
)

// start resumes a dashboard whose API says who called, and that knows the operator and ann.
func start(t *testing.T, home string) *Dashboard {
	d := New(Config{Home: home, Log: slog.New(slog.DiscardHandler), API: func(account string) http.Handler {
		if account != Operator && account != "ann" {
			return nil
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "as %s%s", cmp.Or(account, "operator"), r.Header.Get("Authorization"))
			if r.URL.Path == "/v1/events" {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
		})
	}})
	d.Resume()
	t.Cleanup(d.Stop)
	return d
}

func on(t *testing.T, d *Dashboard, account string, r api.WebRequest) api.Web {
	t.Helper()
	way, err := d.TurnOn(account, r)
	if err != nil {
		t.Fatal(err)
	}
	return way
}

type answer struct {
	status int
	header http.Header
	text   string
}

// ask makes a request such as "GET /v1/node", with headers as names and values.
func ask(t *testing.T, way api.Web, request string, headers ...string) answer {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, _ := http.NewRequest(method, "http://"+way.Listen+path, nil)
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	r.Host, r.Close = r.Header.Get("Host"), true
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func who(t *testing.T, way api.Web, token string) string {
	t.Helper()
	if a := ask(t, way, "GET /v1/node", "Authorization", "Bearer "+token); a.status != http.StatusUnauthorized {
		return a.text
	}
	return "nobody"
}

// passFor signs a request's method, path and query, one a line, and its body, as a page does.
func passFor(t *testing.T, way api.Web, request, body string) string {
	mac, sum := hmac.New(sha256.New, []byte(way.Key)), sha256.Sum256([]byte(body))
	fmt.Fprintf(mac, "%s\n%s\n%x", strings.Split(ask(t, way, "GET /v1/node").header.Get("WWW-Authenticate"), `"`)[1], request, sum)
	return fmt.Sprintf("%x.%x", sum, mac.Sum(nil))
}

func TestAPassOpensOnlyItsOwnRequest(t *testing.T) {
	way := on(t, start(t, t.TempDir()), "ann", api.WebRequest{})
	look := passFor(t, way, "GET\n/v1/jobs\nlimit=1", "")
	for _, c := range []struct {
		request, pass string
		want          int
	}{
		{"GET /v1/jobs?limit=1", look, 200},
		{"GET /v1/jobs?limit=2", look, 401},
		{"GET /v1/ledger?limit=1", look, 401},
		{"POST /v1/jobs?limit=1", look, 401},
		{"POST /v1/advice/a-1%3A2/deny", passFor(t, way, "POST\n/v1/advice/a-1:2/deny\n", ""), 200},
		{"POST /v1/jobs", passFor(t, way, "POST\n/v1/jobs\n", "another body"), 400},
	} {
		if a := ask(t, way, c.request, "Authorization", "Bearer "+c.pass); a.status != c.want {
			t.Errorf("%s: want %d, got %+v", c.request, c.want, a)
		}
	}
}

func TestGuards(t *testing.T) {
	d := start(t, t.TempDir())
	d.Mount("/answer/", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	way := on(t, d, Operator, api.WebRequest{})
	if !strings.HasPrefix(way.URL, "http://127.0.0.1:") || d.PublicURL() != "" {
		t.Errorf("it starts at %s, and is public as %q", way.URL, d.PublicURL())
	}
	with := func(headers ...string) []string { return append(headers, "Authorization", "Bearer "+way.Key) }
	for _, c := range []struct {
		request string
		headers []string
		want    int
	}{
		{"GET /", nil, 200},
		{"POST /answer/x", nil, 200},
		{"GET /v1/jobs", nil, 401},
		{"GET /v1/jobs?key=" + way.Key, []string{"Cookie", "key=" + way.Key}, 401},
		{"GET /v1/jobs", []string{"Authorization", "Bearer " + way.Key[1:]}, 401},
		{"POST /v1/jobs", with("Sec-Fetch-Site", "same-origin"), 200},
		{"POST /v1/jobs", with("Sec-Fetch-Site", "same-site"), 403},
		{"POST /v1/jobs", with("Origin", "http://127.0.0.1:1"), 403},
		{"POST /answer/x", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		{"GET /v1/jobs", with("Host", "localhost:9"), 200},
		{"GET /v1/jobs", with("Host", "[::1]:9"), 200},
		{"GET /v1/jobs", with("Host", "127.0.0.1.example.org"), 403},
		{"GET /", []string{"Host", "example.org"}, 403},
		{"POST /v1/down", with(), 403},
		{"POST /v1/invitations", with(), 403},
		{"POST /v1/web", with(), 403},
		{"POST /v1/jobs/../down", with(), 403},
		{"PUT /v1/access/oslo", with(), 403},
	} {
		a := ask(t, way, c.request, c.headers...)
		if a.status != c.want || !strings.HasPrefix(a.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s with %q: want %d, got %+v", c.request, c.headers, c.want, a)
		}
	}
}

func TestKeys(t *testing.T) {
	home := t.TempDir()
	d := start(t, home)
	if d.port != nil {
		t.Fatal("it is on unasked")
	}
	ann, bob, operator := on(t, d, "ann", api.WebRequest{}), on(t, d, "bob", api.WebRequest{}), on(t, d, Operator, api.WebRequest{})
	if got := who(t, ann, ann.Key) + ", " + who(t, ann, operator.Key) + ", " + who(t, ann, bob.Key); got != "as ann, as operator, nobody" {
		t.Errorf("the keys act %s", got)
	}
	if info, err := os.Stat(d.file()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the keys' file: %v, %v", info, err)
	}
	if _, err := d.TurnOn("ann", api.WebRequest{Exposure: api.Exposure{URL: "https://souk.example.org"}}); err == nil {
		t.Error("a user exposed the dashboard")
	}

	pass := passFor(t, ann, "GET\n/v1/node\n", "")
	before := who(t, ann, pass)
	d.Stop()
	d = start(t, home)
	if got := before + ", " + who(t, ann, pass) + ", " + who(t, ann, ann.Key); got != "as ann, nobody, as ann" {
		t.Errorf("a pass, that pass after a restart, and the key act %s", got)
	}

	r, _ := http.NewRequest(http.MethodGet, "http://"+ann.Listen+"/v1/events", nil)
	r.Header.Set("Authorization", "Bearer "+ann.Key)
	stream, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	renewed := on(t, d, "ann", api.WebRequest{NewKey: true})
	_, _ = io.ReadAll(stream.Body) // It returns only if the old key's stream is ended.
	if got := who(t, ann, ann.Key) + ", " + who(t, ann, renewed.Key); got != "nobody, as ann" {
		t.Errorf("the old and the new key act %s", got)
	}
	if err := d.TurnOff("ann"); err != nil || who(t, ann, renewed.Key) != "nobody" || who(t, ann, operator.Key) != "as operator" {
		t.Errorf("a user's --off did not void just her key: %v", err)
	}
	if err := d.TurnOff(Operator); err != nil || d.port != nil || start(t, home).port != nil {
		t.Errorf("the operator's --off left the port open: %v", err)
	}
}

func TestPortTaken(t *testing.T) {
	home := t.TempDir()
	d := start(t, home)
	old := on(t, d, Operator, api.WebRequest{})
	d.Stop()
	other, err := net.Listen("tcp", old.Listen)
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if d = start(t, home); d.port != nil {
		t.Fatal("it moved with its old keys")
	}
	moved := on(t, d, Operator, api.WebRequest{})
	if got := who(t, moved, old.Key) + ", " + who(t, moved, moved.Key); got != "nobody, as operator" {
		t.Errorf("at the new port the old and the new key act %s", got)
	}
	if _, err := d.TurnOn(Operator, api.WebRequest{Exposure: api.Exposure{Listen: old.Listen}}); err == nil || who(t, moved, moved.Key) != "as operator" {
		t.Errorf("a move to a port in use must fail and change nothing: %v", err)
	}
}

func TestUnsafeExposure(t *testing.T) {
	for e, want := range map[api.Exposure]string{
		{Listen: "0.0.0.0:8700"}:                          "open to other machines",
		{Listen: ":8700", URL: "http://localhost:8700"}:   "open to other machines",
		{Listen: "8700"}:                                  "HOST:PORT",
		{URL: "http://souk.example.org"}:                  "https://",
		{URL: "https://souk.example.org/souk"}:            "no path",
		{URL: "souk.example.org"}:                         "no path",
		{URL: "https://souk.example.org", Cert: "/c.pem"}: "go together",
	} {
		if _, err := (settings{}).exposed(e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: want %q, got %v", e, want, err)
		}
	}
}

func TestExposedWithTLS(t *testing.T) {
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	home, cert := t.TempDir(), lender.TLS.Certificates[0]
	private, _ := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	file := filepath.Join(home, "both.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	d := start(t, home)
	way := on(t, d, Operator, api.WebRequest{Exposure: api.Exposure{URL: "https://Souk.example.org/", Cert: file, CertKey: file}})
	if d.PublicURL() != "https://souk.example.org" || way.URL != d.PublicURL()+"/#key="+way.Key {
		t.Errorf("it is public as %q, and the way in is %s", d.PublicURL(), way.URL)
	}
	for host, want := range map[string]int{"souk.example.org": 200, "other.example.org": 403} {
		r, _ := http.NewRequest(http.MethodGet, "https://"+way.Listen, nil)
		r.Host = host
		resp, err := lender.Client().Do(r)
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); resp.StatusCode != want {
			t.Errorf("under %s: want %d, got %s", host, want, resp.Status)
		}
	}
}
