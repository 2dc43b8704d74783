package notify

import (
	"cmp"
	"encoding/base64"
	"html"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"regexp"
	"strings"
)

const maxNesting = 8

// textOf returns the first part of a mail that has text and is no attachment. Plain text comes first among alternatives.
func textOf(h mail.Header, body io.Reader, depth int) string {
	kind, parameters, _ := mime.ParseMediaType(cmp.Or(h.Get("Content-Type"), "text/plain"))
	if disposition, _, _ := mime.ParseMediaType(h.Get("Content-Disposition")); disposition == "attachment" {
		return ""
	}
	switch strings.ToLower(strings.TrimSpace(h.Get("Content-Transfer-Encoding"))) {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	if strings.HasPrefix(kind, "multipart/") && depth < maxNesting {
		for parts := multipart.NewReader(body, parameters["boundary"]); ; {
			part, err := parts.NextRawPart()
			if err != nil {
				return ""
			}
			if text := textOf(mail.Header(part.Header), part, depth+1); strings.TrimSpace(text) != "" {
				return text
			}
		}
	}
	if kind != "text/plain" && kind != "text/html" {
		return ""
	}
	text, err := io.ReadAll(body)
	if err != nil {
		// A line that was cut short might read as an answer that the whole is not.
		text = text[:strings.LastIndex(string(text), "\n")+1]
	}
	if kind == "text/html" {
		return plain(string(text))
	}
	return string(text)
}

// plain turns the HTML of a reply into lines, in which what is quoted is one line of ">".
func plain(page string) string {
	// A mail is read once in a process, so the patterns are compiled here and not at every start.
	for _, rule := range [][2]string{
		{`<!--.*?-->|<head\b.*?</head>|<style\b.*?</style>|<script\b.*?</script>`, ""},
		{`\s+`, " "},
		{`<blockquote\b(.*</blockquote>|.*)`, "\n&gt;\n"},
		{`</?(br|div|p|hr|tr|li|h\d)\b[^>]*>`, "\n"},
		{`<[^>]*>`, ""},
	} {
		page = regexp.MustCompile("(?is)"+rule[0]).ReplaceAllLiteralString(page, rule[1])
	}
	return html.UnescapeString(page)
}
