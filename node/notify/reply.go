package notify

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/mail"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/souk/souk/node/api"
)

const (
	// tokenMark stands before the token in a subject, which every mail program keeps and mail servers seldom log.
	tokenMark = "souk:"
	// maxReply is what is read of a mail. The answer comes before any attachment.
	maxReply = 4 << 20
)

// ErrAutomatic is a bounce, an out-of-office reply or the like. It answers nothing, and must itself get no answer.
var ErrAutomatic = errors.New("the mail was sent by a program, not a person")

var answerWords = map[string]bool{
	"accept": true, "accepted": true, "yes": true, "ok": true, "okay": true,
	"deny": false, "denied": false, "no": false, "reject": false,
}

// ReadReply reads a mail as a filter is given it. It takes only a first line that is one word of answer, since a guess
// could spend the user's money.
func ReadReply(in io.Reader) (token string, answer api.Answer, err error) {
	raw := bufio.NewReader(io.LimitReader(in, maxReply))
	var envelope string
	if start, _ := raw.Peek(len("From ")); string(start) == "From " {
		envelope, _ = raw.ReadString('\n')
	}
	m, err := mail.ReadMessage(raw)
	if err != nil {
		return "", answer, fmt.Errorf("the input is not a mail with its headers: %w", err)
	}
	// Tokens, addresses and the words of answer are ASCII, so any character set will do as it is.
	words := &mime.WordDecoder{CharsetReader: func(_ string, text io.Reader) (io.Reader, error) { return text, nil }}
	if automatic(m.Header, envelope) {
		return "", answer, ErrAutomatic
	}
	from, err := (&mail.AddressParser{WordDecoder: words}).Parse(m.Header.Get("From"))
	if err != nil {
		return "", answer, fmt.Errorf("the mail has no one sender: %w", err)
	}
	subject, _ := words.DecodeHeader(m.Header.Get("Subject"))
	// The last one counts, as the job's name comes before it. Folding a long subject may put a space anywhere.
	tokens := regexp.MustCompile(`\[`+tokenMark+`([A-Z2-7]{26,64})\]`).FindAllStringSubmatch(strings.Join(strings.Fields(subject), ""), -1)
	if len(tokens) == 0 {
		return "", answer, errors.New("the mail's subject has no token; reply to the notice, and keep its subject")
	}
	line := firstOwnLine(textOf(m.Header, m.Body, 0))
	accept, understood := answerIn(line)
	if !understood {
		return "", answer, fmt.Errorf(`the reply starts with %.60q; reply again, with only "accept" or "deny" on the first line`, line)
	}
	return tokens[len(tokens)-1][1], api.Answer{Accept: accept, Sender: from.Address}, nil
}

func automatic(h mail.Header, envelope string) bool {
	value := func(name string) string {
		first, _, _ := strings.Cut(h.Get(name), ";")
		return strings.ToLower(strings.TrimSpace(first))
	}
	senders := strings.ToLower(envelope + h.Get("From"))
	return !slices.Contains([]string{"", "no"}, value("Auto-Submitted")) ||
		slices.Contains([]string{"bulk", "junk", "list", "auto_reply"}, value("Precedence")) ||
		value("X-Autoreply")+value("X-Autorespond")+value("X-Failed-Recipients") != "" ||
		value("Return-Path") == "<>" || value("Content-Type") == "multipart/report" ||
		strings.Contains(senders, "mailer-daemon") || strings.HasPrefix(envelope, "From <>")
}

// firstOwnLine returns the first line that the sender wrote, above the quoted notice or below it.
func firstOwnLine(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		// Editors leave no-break spaces, byte order marks and the like.
		if line = strings.TrimFunc(line, func(c rune) bool { return unicode.IsSpace(c) || !unicode.IsGraphic(c) || c == unicode.ReplacementChar }); line != "" {
			lines = append(lines, line)
		}
	}
	quoted := func(line string) bool { return line[0] == '>' }
	// "On Monday, Souk wrote:" may be wrapped, but then its first part holds a date.
	if quote := slices.IndexFunc(lines, quoted); quote == 0 ||
		quote > 0 && strings.HasSuffix(lines[quote-1], ":") && (quote == 1 || quote == 2 && isDated(lines[0])) {
		lines = slices.DeleteFunc(lines[quote:], quoted)
	}
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}

func isDated(line string) bool { return regexp.MustCompile(`\b20\d\d\b`).MatchString(line) }

// answerIn allows courtesies and full stops, but no question mark and no other word.
func answerIn(line string) (accept, understood bool) {
	words := strings.FieldsFunc(strings.ToLower(line), func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(`.,!"'“”*`, c) })
	words = slices.DeleteFunc(words, func(word string) bool { return slices.Contains([]string{"please", "thanks", "thank", "you"}, word) })
	if len(words) == 1 {
		accept, understood = answerWords[words[0]]
	}
	return accept, understood
}
