package classad

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	tokenLiteral
	tokenName
	tokenSymbol
)

type token struct {
	kind      tokenKind
	text      string // a name or symbol
	val       Value
	pos       Pos
	lineStart bool // no token comes before it on its line
}

// lexer holds the current token. After its first error that is always tokenEnd, so the parser need not check.
type lexer struct {
	rest      string
	pos       Pos
	tok       token
	err       *SyntaxError
	oldSyntax bool
}

// symbols has the longer before the shorter.
var symbols = strings.Fields("=?= =!= >>> == != <= >= << >> && || ?: + - * / % < > ! ~ & | ^ ? : = ( ) [ ] { } , ; .")

var keywords = map[string]token{
	"true":      {kind: tokenLiteral, val: Bool(true)},
	"false":     {kind: tokenLiteral, val: Bool(false)},
	"undefined": {kind: tokenLiteral},
	"error":     {kind: tokenLiteral, val: failure("")},
	"is":        {kind: tokenSymbol, text: "is"},
	"isnt":      {kind: tokenSymbol, text: "isnt"},
}

var synonyms = map[string]string{"=?=": "is", "=!=": "isnt"}

const (
	spaces      = " \t\r\n\v\f"
	curlyQuotes = "“”„‟‘’‚‛«»"
	curlyAdvice = `a curly quote, as a word processor makes: write a straight "`
	// The letters that may follow a backslash, and what they stand for.
	escapeLetters = "abfnrtv"
	escapedBytes  = "\a\b\f\n\r\t\v"
)

func (l *lexer) fail(pos Pos, format string, args ...any) {
	if l.err == nil {
		l.err = &SyntaxError{pos, fmt.Sprintf(format, args...)}
	}
	l.rest, l.tok = "", token{}
}

// take consumes n bytes.
func (l *lexer) take(n int) string {
	text := l.rest[:n]
	for i, r := range text {
		l.pos.Column++
		if r == '\n' || r == '\r' && !strings.HasPrefix(l.rest[i:], "\r\n") {
			l.pos = Pos{l.pos.Line + 1, 1}
		}
	}
	l.rest = l.rest[n:]
	return text
}

func (l *lexer) next() {
	line := l.pos.Line
	l.skipSpace()
	pos := l.pos
	tok := l.scan()
	if l.err == nil {
		tok.pos, tok.lineStart = pos, pos.Line > line
		l.tok = tok
	}
	if tok.kind == tokenName && len(tok.text) > MaxNameBytes {
		l.fail(pos, "a name is longer than %d bytes", MaxNameBytes)
	}
}

func (l *lexer) skipSpace() {
	for {
		l.take(len(l.rest) - len(strings.TrimLeft(l.rest, spaces)))
		switch {
		case strings.HasPrefix(l.rest, "//"), strings.HasPrefix(l.rest, "#"):
			l.take(span(l.rest, inLine))
		case strings.HasPrefix(l.rest, "/*"):
			body, _, closed := strings.Cut(l.rest[2:], "*/")
			if !closed {
				l.fail(l.pos, "this comment has no closing */")
				return
			}
			l.take(len(body) + 4)
		default:
			return
		}
	}
}

func (l *lexer) scan() token {
	if l.rest == "" {
		return token{}
	}
	switch c := l.rest[0]; {
	case isDigit(c), c == '.' && startsWithDigit(l.rest[1:]):
		return token{kind: tokenLiteral, val: l.number()}
	case c == '"':
		return token{kind: tokenLiteral, val: String(l.quoted())}
	case c == '\'':
		return token{kind: tokenName, text: l.quoted()}
	case isNameByte(c):
		name := l.take(span(l.rest, isNameByte))
		if tok, ok := keywords[lower(name)]; ok {
			return tok
		}
		return token{kind: tokenName, text: name}
	}
	for _, s := range symbols {
		if s[0] == l.rest[0] && strings.HasPrefix(l.rest, s) {
			if l.take(len(s)); synonyms[s] != "" {
				s = synonyms[s]
			}
			return token{kind: tokenSymbol, text: s}
		}
	}
	l.fail(l.pos, "%s", strangeCharacter(l.rest))
	return token{}
}

func strangeCharacter(text string) string {
	switch r, size := utf8.DecodeRuneInString(text); {
	case r == 0, strings.HasPrefix(text, "\xff\xfe"), strings.HasPrefix(text, "\xfe\xff"):
		return "this is UTF-16 or binary: save it as UTF-8"
	case r == utf8.RuneError && size == 1:
		return "this is not UTF-8: save it as UTF-8"
	case strings.ContainsRune(curlyQuotes, r):
		return curlyAdvice
	case unicode.IsSpace(r), unicode.Is(unicode.Cf, r):
		return fmt.Sprintf("a no-break space or invisible character (%U): delete it, or write a plain space", r)
	case unicode.Is(unicode.Dash, r):
		return fmt.Sprintf("a typographic dash (%U): write a plain -", r)
	default:
		return fmt.Sprintf("unexpected character %q", r)
	}
}

// number scans a number. 2^63 comes back negative, for the parser to allow after a minus.
func (l *lexer) number() Value {
	pos, s := l.pos, l.rest
	digits := span(s, isDigit)
	n := digits
	if strings.HasPrefix(s[n:], ".") {
		n += 1 + span(s[n+1:], isDigit)
	}
	for _, mark := range [...]string{"e", "E", "e+", "E+", "e-", "E-"} {
		if exponent, ok := strings.CutPrefix(s[n:], mark); ok && startsWithDigit(exponent) {
			n += len(mark) + span(exponent, isDigit)
			break
		}
	}
	text := l.take(n)
	switch {
	case span(l.rest, isNameByte) > 0:
		l.fail(pos, "a number is decimal and takes no unit: write, say, 4 * 1024 in place of 4K")
	case strings.HasSuffix(text, "."):
		l.fail(pos, "a digit must follow the decimal point")
	case n > digits:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return Real(f)
		}
	case n > 1 && text[0] == '0':
		l.fail(pos, "an integer cannot start with 0")
	default:
		if u, err := strconv.ParseUint(text, 10, 64); err == nil && u <= -math.MinInt64 {
			return Int(int64(u))
		}
	}
	l.fail(pos, tooLarge)
	return Value{}
}

const tooLarge = "this number is too large"

// quoted scans a string or a quoted name.
func (l *lexer) quoted() string {
	s, quote := l.rest, l.rest[0]
	var text []byte
	i := 1
	for i < len(s) && inLine(s[i]) {
		c, n := s[i], 1
		if c == quote {
			l.take(i + 1)
			return string(text)
		}
		if c == '\\' && i+1 < len(s) && inLine(s[i+1]) {
			c, n = l.escape(s[i+1:])
		}
		text = append(text, c)
		i += n
	}
	if at := strings.IndexAny(s[:i], curlyQuotes); at >= 0 {
		l.take(at)
		l.fail(l.pos, curlyAdvice)
	}
	l.fail(l.pos, "this %c is not closed on its line", quote)
	return ""
}

// escape returns the byte meant by a backslash before s, and the length of the escape.
func (l *lexer) escape(s string) (byte, int) {
	if l.oldSyntax {
		// Only a quote can be escaped, and not the last of its line, so that a Windows path may end in a backslash.
		if after := strings.TrimLeft(s[1:], " \t"); s[0] == '"' && after != "" && inLine(after[0]) {
			return '"', 2
		}
		return '\\', 1
	}
	if i := strings.IndexByte(escapeLetters, s[0]); i >= 0 {
		return escapedBytes[i], 2
	}
	code, n := 0, 0
	for ; n < min(3, len(s)) && '0' <= s[n] && s[n] <= '7' && code < 32; n++ {
		code = code*8 + int(s[n]-'0')
	}
	if n == 0 {
		return s[0], 2
	}
	return byte(code), n + 1
}
