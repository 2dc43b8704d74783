package notify

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/wneessen/go-mail"
)

func (o *Outbox) sendMail(ctx context.Context, l *letter) error {
	m := mail.NewMsg(mail.WithNoDefaultUserAgent())
	err := errors.Join(m.FromFormat("Souk", o.settings.From), m.To(l.To))
	if l.Asks != "" && o.settings.ReplyTo != "" {
		err = errors.Join(err, m.ReplyTo(o.settings.ReplyTo))
	}
	if err != nil {
		return final{err}
	}
	m.Subject(l.Subject)
	m.SetDateWithValue(l.At)
	// The same id in every try lets a mailbox drop a repeat. The other two headers ask for no out-of-office reply.
	m.SetMessageIDWithValue(l.ID + o.settings.From[strings.LastIndex(o.settings.From, "@"):])
	m.SetGenHeader("Auto-Submitted", "auto-generated")
	m.SetGenHeader("X-Auto-Response-Suppress", "All")
	m.SetBodyString(mail.TypeTextPlain, l.Body)

	server, err := o.mailServer()
	if err != nil {
		return err
	}
	if err = server.DialAndSendWithContext(ctx, m); m.IsDelivered() {
		return nil
	}
	// A refusal of the login or the sender may be mended at this site, and one of this recipient or this text will not.
	switch refusal, ok := errors.AsType[*mail.SendError](err); {
	case !ok, refusal.Reason != mail.ErrSMTPRcptTo && refusal.Reason != mail.ErrSMTPDataClose:
		return err
	case refusal.ErrorCode() >= 500:
		return final{err}
	}
	return deferral{err}
}

// mailServer insists on TLS unless the server is on this machine or the operator has said otherwise.
func (o *Outbox) mailServer() (*mail.Client, error) {
	const implicitTLSPort = 465
	s := o.settings
	host, digits, _ := net.SplitHostPort(s.SMTP) // Package config has checked both.
	port, _ := strconv.Atoi(digits)
	options, login := []mail.Option{mail.WithPort(port), mail.WithTimeout(patience)}, mail.SMTPAuthAutoDiscover
	switch here := host == "localhost" || net.ParseIP(host).IsLoopback(); {
	case s.TLS == "implicit", s.TLS == "" && port == implicitTLSPort:
		options = append(options, mail.WithSSL())
	case s.TLS == "none", s.TLS == "" && here:
		if options = append(options, mail.WithTLSPolicy(mail.NoTLS)); here {
			login = mail.SMTPAuthPlain
		}
	default:
		options = append(options, mail.WithTLSPolicy(mail.TLSMandatory))
	}
	if s.User != "" {
		password, err := readSecret("password_file", s.PasswordFile)
		if err != nil {
			return nil, err
		}
		options = append(options, mail.WithSMTPAuth(login), mail.WithUsername(s.User), mail.WithPassword(password))
	}
	return mail.NewClient(host, options...)
}
