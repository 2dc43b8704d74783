package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

// Notify is how the site sends notices. With neither SMTP nor Webhook it sends none.
type Notify struct {
	// Events is for jobs that name none, and To for the jobs of the node's own account that name no address.
	Events []job.Event
	To     string
	// SMTP is HOST:PORT. TLS is starttls, implicit or none, or empty to go by the host and the port.
	SMTP, TLS string
	// PasswordFile and SecretFile are absolute, and read at each use.
	User, PasswordFile string
	// ReplyTo, if set, is an address whose mail is given to "souk advice reply".
	From, ReplyTo       string
	Webhook, SecretFile string
}

func (n *Notify) settings() map[string]setting {
	return map[string]setting{
		"notify.events":        n.setEvents,
		"notify.to":            one(&n.To, mailAddress),
		"notify.smtp":          one(&n.SMTP, mailServer),
		"notify.tls":           one(&n.TLS, tlsMode),
		"notify.user":          one(&n.User, word),
		"notify.password_file": one(&n.PasswordFile, absoluteFolder),
		"notify.from":          one(&n.From, mailAddress),
		"notify.reply_to":      one(&n.ReplyTo, mailAddress),
		"notify.webhook":       one(&n.Webhook, webAddress),
		"notify.secret_file":   one(&n.SecretFile, absoluteFolder),
	}
}

// check looks at the keys together.
func (n *Notify) check() error {
	switch {
	case n.SMTP != "" && n.From == "":
		return errors.New("smtp needs from, the address that mail is sent as")
	case (n.User == "") != (n.PasswordFile == ""):
		return errors.New("user and password_file go together; give both, or neither")
	}
	return nil
}

func (n *Notify) setEvents(value *yaml.Node) (err error) {
	var words []string
	if err = many(&words, commas, word)(value); err == nil && len(words) > 0 {
		n.Events, err = job.ParseEvents(strings.Join(words, ","))
	}
	return err
}

func mailAddress(text string) (string, error) { return text, job.CheckAddress(text) }

func mailServer(text string) (string, error) {
	host, port, _ := net.SplitHostPort(text)
	if _, err := listen(text); err != nil || host == "" || port == "0" {
		return "", fmt.Errorf("%q is not the HOST:PORT of a mail server, as in localhost:25 or smtp.example.org:587", text)
	}
	return text, nil
}

func tlsMode(text string) (string, error) {
	if text = strings.ToLower(text); !slices.Contains([]string{"starttls", "implicit", "none"}, text) {
		return "", fmt.Errorf("%q is not one of starttls, implicit and none", text)
	}
	return text, nil
}

// webAddress does not repeat the text, since a webhook's address is often its password.
func webAddress(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return "", errors.New("this is not a web address, as in https://example.org/souk")
	}
	return text, nil
}
