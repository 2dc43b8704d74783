package notify

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"
)

const (
	sampleToken = "ABCDEFGHIJKLMNOPQRSTUVW234"
	sender      = "From: Ann <ann@example.org>\n"
	subject     = "Subject: Re: Job lyon-1 has advice for you: fit [souk:" + sampleToken + "]\n"
	head        = sender + subject
	htmlHead    = head + "Content-Type: text/html; charset=utf-8\n"
	quoted      = "> Job lyon-1 has advice for you.\n> - reply with the one word \"accept\" or \"deny\"\n> accept\n"
)

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) + "\n" }

// The samples are written in the layouts that those programs use.
func TestRepliesOfPhones(t *testing.T) {
	for name, c := range map[string]struct{ mail, want string }{
		"plain":                {head + "\naccept", "accept"},
		"from a mailbox":       {"From ann@example.org Mon Jan  4 10:00:00 2027\n" + head + "Auto-Submitted: no\n\nDeny.\n", "deny"},
		"courteous":            {head + "\n\n  Yes, please!\n-- \nAnn\nno\n", "accept"},
		"below the quote":      {head + "\nOn Mon, 4 Jan 2027 at 10:00, Souk <souk@example.org>\nwrote:\n" + quoted + "\nno thanks\n", "deny"},
		"above a short quote":  {head + "\ndeny\nSouk wrote:\n" + quoted + "ok\n", "deny"},
		"an encoded subject":   {"From: =?gb2312?B?sLI=?= <ann@example.org>\nSubject: =?windows-1252?Q?AW=3A_=E9_=5Bsouk=3AABCDEFGHIJ?=\n =?windows-1252?Q?KLMNOPQRSTUVW234=5D?=\n\nok\n", "accept"},
		"a token in the name":  {sender + "Subject: Re: [souk:ZZZZZZZZZZZZZZZZZZZZZZZZZZ] [souk:" + sampleToken + "]\n\nok\n", "accept"},
		"iPhone":               {head + "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\nAcc=\nept=C2=A0\n\nSent from my iPhone\n\n> On 4 Jan 2027, at 10:00, Souk wrote:\n>=20\n> =EF=BB=BFJob\n", "accept"},
		"iPhone, as HTML":      {htmlHead + "\n<html><head><title>deny</title></head><body dir=\"auto\">Accept&nbsp;<br id=\"lineBreakAtBeginningOfSignature\"><div dir=\"ltr\">Sent from my iPhone</div><blockquote type=\"cite\">deny</blockquote></body></html>", "accept"},
		"Samsung":              {htmlHead + "Content-Transfer-Encoding: base64\n\n" + encoded("<div dir=\"auto\"><b>De</b>ny</div><div><br></div><div>-------- Original message --------</div>accept"), "deny"},
		"HTML below the quote": {htmlHead + "\n<style>p {margin: 0}</style><div>On 4 Jan,\n Souk wrote:</div><blockquote>deny<blockquote>no</blockquote>no</blockquote><p>accept</p>", "accept"},
		"Outlook":              {head + "\nyes\n\nGet Outlook for Android<https://example.org>\n________________\nFrom: Souk\ndeny\n", "accept"},
		"Gmail, with a picture": {head + "Content-Type: multipart/related; boundary=a\n\n--a\nContent-Type: multipart/alternative; boundary=b\n\n--b\nContent-Type: text/plain\n" +
			"Content-Transfer-Encoding: base64\n\n" + encoded("Deny\r\n\r\nOn Mon, Jan 4, 2027, Souk wrote:\r\n\r\n"+quoted) + "--b\nContent-Type: text/html\n\n<div>Deny</div>\n--b--\n" +
			"--a\nContent-Type: image/png\n\nxx\n--a--\n", "deny"},

		"only the quote":    {head + "\nOn Monday, Souk wrote:\n" + quoted, "unclear"},
		"only a signature":  {htmlHead + "\n<div>Sent from my phone</div><blockquote>accept", "unclear"},
		"an unclosed quote": {htmlHead + "\n<blockquote>accept", "unclear"},
		"a question":        {head + "\naccept?\n", "unclear"},
		"a refusal":         {head + "\nDo not accept\n", "unclear"},
		"a condition":       {head + "\nYes, if it is free\n", "unclear"},
		"an attachment":     {head + "Content-Type: multipart/mixed; boundary=a\n\n--a\nContent-Disposition: attachment\n\naccept\n--a--\n", "unclear"},
		"cut short":         {head + "Content-Transfer-Encoding: base64\n\nYWNjZXB0!!", "unclear"},
		"no token":          {sender + "Subject: hello\n\naccept\n", "unclear"},
		"no sender":         {subject + "\naccept\n", "unclear"},
		"no mail":           {"accept\n", "unclear"},

		"out of office": {head + "Auto-Submitted: auto-replied\n\nOK\n", "automatic"},
		"a vacation":    {head + "Precedence: bulk\n\nyes\n", "automatic"},
		"a bounce":      {head + "Return-Path: <>\n\naccept\n", "automatic"},
		"a receipt":     {head + "Content-Type: multipart/report; report-type=disposition-notification; boundary=a\n\n--a\n\nok\n--a--\n", "automatic"},
		"a daemon":      {"From MAILER-DAEMON Mon Jan  4 10:00:00 2027\n" + head + "\naccept\n", "automatic"},
	} {
		for _, mail := range []string{c.mail, strings.ReplaceAll(c.mail, "\n", "\r\n")} {
			token, answer, err := ReadReply(strings.NewReader(mail))
			got := map[bool]string{true: "accept", false: "deny"}[answer.Accept]
			if errors.Is(err, ErrAutomatic) {
				got = "automatic"
			} else if err != nil {
				got = "unclear"
			}
			if got != c.want || err == nil && (token != sampleToken || answer.Sender != "ann@example.org") {
				t.Errorf("%s: got %s, %q, %+v, %v", name, got, token, answer, err)
			}
		}
	}
}

func FuzzReadReply(f *testing.F) {
	f.Add(head + "\nOn Monday:\n" + quoted + "accept")
	f.Add(htmlHead + "\n<p>deny<blockquote>")
	f.Fuzz(func(t *testing.T, mail string) {
		if token, answer, err := ReadReply(strings.NewReader(mail)); err == nil && (token == "" || answer.Sender == "") {
			t.Errorf("an answer without a token or a sender: %q, %+v", token, answer)
		}
	})
}
