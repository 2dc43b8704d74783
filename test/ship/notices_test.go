//go:build !race

package ship

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

type letter struct {
	header                 mail.Header
	to, subject, text, raw string
}

// postOffice is a real SMTP server on loopback.
type postOffice struct {
	address string
	letters chan letter
	closed  atomic.Bool
	// password, if set, is asked of the user souk.
	password string
}

func openPostOffice(t *testing.T, adjust func(*postOffice, *smtp.Server)) *postOffice {
	port, err := net.Listen("tcp4", "127.0.0.1:0")
	expect.Must(t, err)
	p := &postOffice{address: port.Addr().String(), letters: make(chan letter, 100)}
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return &visit{postOffice: p}, nil }))
	adjust(p, server)
	go func() { _ = server.Serve(port) }()
	t.Cleanup(func() { _ = server.Close() })
	return p
}

func plainly(*postOffice, *smtp.Server) {}

type visit struct {
	*postOffice
	to    string
	known bool
}

func (*visit) Reset()                   {}
func (*visit) Logout() error            { return nil }
func (*visit) AuthMechanisms() []string { return []string{sasl.Plain} }

func (v *visit) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if v.known = user == "souk" && password == v.password; !v.known {
			return smtp.ErrAuthFailed
		}
		return nil
	}), nil
}

func (v *visit) Mail(string, *smtp.MailOptions) error {
	if v.closed.Load() {
		return &smtp.SMTPError{Code: 451, Message: "try later"}
	} else if v.password != "" && !v.known {
		return smtp.ErrAuthRequired
	}
	return nil
}

func (v *visit) Rcpt(to string, _ *smtp.RcptOptions) error {
	if v.to = to; strings.HasPrefix(to, "nobody@") {
		return &smtp.SMTPError{Code: 550, Message: "no such user"}
	} else if strings.HasSuffix(to, ".invalid") {
		return &smtp.SMTPError{Code: 450, Message: "domain not found"}
	}
	return nil
}

func (v *visit) Data(r io.Reader) error {
	var raw strings.Builder
	m, err := mail.ReadMessage(io.TeeReader(r, &raw))
	if err != nil {
		return err
	}
	text, errText := io.ReadAll(quotedprintable.NewReader(m.Body))
	subject, err := new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject"))
	v.letters <- letter{m.Header, v.to, subject, strings.ReplaceAll(string(text), "\r", ""), raw.String()}
	return errors.Join(err, errText)
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(grid.Patience):
		t.Fatal("no notice came")
	}
	return value
}

func awaitMetric(n *grid.Node, line string) {
	n.T.Helper()
	grid.Await(n.T, line, func() bool { return strings.Contains(n.Souk("metrics"), line+"\n") })
}

func TestMailOutlastsAClosedServerAndACrash(t *testing.T) {
	t.Parallel()
	office := openPostOffice(t, plainly)
	office.closed.Store(true)
	n := site(t, "lyon", "notify:\n  smtp: "+office.address+"\n  from: souk@example.org\n").Up("--lrm", "local")
	n.Write("job.sh", "#!/bin/sh\n#SBATCH -J größe --mail-type=BEGIN,FAIL --mail-user=ann@example.org\nexit 3\n")
	n.Try("run", "job.sh").Says(t, 3)
	n.Try("run", "--notify", "end", "--", "true").Says(t, 0, "no mail will be sent", "--mail-user")
	n.Souk("run", "--mail-user", "nobody@example.org", "--", "true")
	awaitMetric(n, `souk_notices_waiting{channel="mail"} 3`)
	n.Kill()
	office.closed.Store(false)
	n.Up()
	begun, failed := receive(t, office.letters), receive(t, office.letters)
	has(t, fmt.Sprintln(begun.to, begun.subject, failed.subject, failed.header.Get("Auto-Submitted")),
		"ann@example.org Job lyon-1 has begun: größe Job lyon-1 has failed: größe auto-generated")
	has(t, failed.text, "Tasks: 1 failed\n", "Exit code: 3\n", "souk status lyon-1")
	awaitMetric(n, `souk_notices_dropped_total{channel="mail"} 1`)
	has(t, n.Read("lyon/souk.log"), "no such user")
}

func TestAMistypedAddressHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	office := openPostOffice(t, plainly)
	office.closed.Store(true)
	n := site(t, "lyon", "notify:\n  smtp: "+office.address+"\n  from: souk@example.org\n").Up("--lrm", "local")
	// With one pause for all, which doubles with each failure, these would take minutes.
	for range 10 {
		n.Souk("run", "--mail-user", "bob@example.invalid", "--", "true")
	}
	n.Souk("run", "--mail-user", "ann@example.org", "--", "true")
	n.Souk("down")
	office.closed.Store(false)
	n.Up()
	has(t, receive(t, office.letters).to, "ann@example.org")
}

func TestMailLogsInOnlyOverTLSThatItTrusts(t *testing.T) {
	t.Parallel()
	// It lends its certificate for 127.0.0.1.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	office := openPostOffice(t, func(p *postOffice, s *smtp.Server) { p.password, s.TLSConfig = "s3cret", lender.TLS })
	n := grid.New(t, "lyon")
	n.Write("lyon/souk.yaml", fmt.Sprintf("notify: {smtp: %q, tls: starttls, from: souk@example.org, to: op@example.org, events: end, user: souk, password_file: %q}",
		office.address, n.Write("password", "s3cret\n")))
	n.Up("--lrm", "local").Souk("run", "--", "true")
	grid.Await(t, "the certificate to be refused", func() bool { return strings.Contains(n.Read("lyon/souk.log"), "unknown authority") })
	n.Souk("down")
	n.Env = []string{"SSL_CERT_FILE=" + n.Write("trusted", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))}
	n.Up()
	l := receive(t, office.letters)
	has(t, l.to+" "+l.subject, "op@example.org Job lyon-1 is done")
}

func TestAWebhookIsSignedAndRetriedAndHoldsUpNoJob(t *testing.T) {
	t.Parallel()
	bodies, release := make(chan string, 100), make(chan struct{})
	var calls atomic.Int32
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		signature := hmac.New(sha256.New, []byte("key"))
		if signature.Write(body); r.Header.Get("Souk-Signature") != fmt.Sprintf("sha256=%x", signature.Sum(nil)) || r.URL.Path != "/hook" {
			t.Errorf("%s was called with %v", r.URL, r.Header)
		}
		if bodies <- string(body); calls.Add(1) == 1 {
			select {
			case <-release:
			case <-t.Context().Done():
			}
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		}
	}))
	t.Cleanup(hook.Close)
	n := grid.New(t, "lyon")
	n.Write("lyon/souk.yaml", fmt.Sprintf("notify: {webhook: %s/hook, secret_file: %q}", hook.URL, n.Write("secret", "key\n")))
	n.Up("--lrm", "local").Souk("run", "-J", "<!channel>", "--notify", "end", "--into", "private", "--", "true")
	first := receive(t, bodies)
	n.Souk("run", "--", "true")
	close(release)
	var notice api.Notice
	expect.Must(t, json.Unmarshal([]byte(first), &notice))
	if again := receive(t, bodies); again != first || notice.Text != "Job lyon-1 is done" || notice.Status.Name != "<!channel>" || notice.Status.Into != "" {
		t.Errorf("the webhook got %s and then %s", first, again)
	}
	awaitMetric(n, `souk_notices_sent_total{channel="webhook"} 1`)
}
