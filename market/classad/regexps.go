package classad

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// Patterns run on Go's engine, which takes at most the size of the pattern for each byte of text. So the cost of a match
// is known, and paid, before it starts.
const (
	maxPatternBytes = 2 << 10
	maxKeptSize     = 200 // larger patterns are compiled each time, so that an expression stays small in memory
	stepsToCompile  = 8   // for each byte of a pattern and each unit of its size
)

type pattern struct {
	source, options string
	re              *regexp.Regexp
	size            int // about the number of instructions
}

// compile returns the pattern in the call's first argument, or nil and the error.
func (c call) compile(options string) (*pattern, Value) {
	source := c.args[0].s
	if len(source) > maxPatternBytes {
		return nil, c.abort("a pattern is longer than %d bytes", maxPatternBytes)
	}
	if !c.spend(stepsToCompile * len(source)) {
		return nil, Value{}
	}
	if p := c.x.pattern.Load(); p != nil && p.source == source && p.options == options {
		c.spend(stepsToCompile * p.size)
		return p, Value{}
	}
	text, err := translate(source, options)
	if err != nil {
		return nil, badPattern(err)
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, badPattern(err)
	}
	p := &pattern{source: source, options: options, size: patternSize(tree)}
	if !c.spend(stepsToCompile * p.size) {
		return nil, Value{}
	}
	if p.re, err = regexp.Compile(text); err != nil {
		return nil, badPattern(err)
	}
	if p.size <= maxKeptSize {
		c.x.pattern.Store(p)
	}
	return p, Value{}
}

func badPattern(err error) Value {
	if cause, ok := errors.AsType[*syntax.Error](err); ok {
		return failure("bad pattern: " + cause.Code.String()) // without the pattern, which may be a peer's text
	}
	return failure("bad pattern: " + err.Error())
}

func patternSize(re *syntax.Regexp) int {
	n := 2
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += patternSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min+1, re.Max)
	}
	return n
}

// translate applies the options, and refuses Unicode classes, which mean nothing among bytes and are slow to build.
func translate(source, options string) (string, error) {
	var b strings.Builder
	for _, flag := range "ims" {
		if strings.ContainsRune(options, flag) {
			fmt.Fprintf(&b, "(?%c)", flag)
		}
	}
	extended, inClass := strings.Contains(options, "x"), false
	for s := source; s != ""; {
		n, ignored := 1, false
		switch {
		case strings.HasPrefix(s, `\p`), strings.HasPrefix(s, `\P`), strings.HasPrefix(s, `\x{`):
			return "", errors.New(`patterns match bytes, and have no \p or \x{}`)
		case s[0] == '\\':
			n = min(2, len(s))
		case inClass && strings.HasPrefix(s, ":]"):
			n = 2
		case s[0] == '[' || s[0] == ']':
			inClass = s[0] == '['
		case extended && !inClass && s[0] == '#':
			n, ignored = span(s, inLine), true
		default:
			ignored = extended && !inClass && strings.Contains(spaces, s[:1])
		}
		if !ignored {
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return widen(b.String()), nil
}

// widen makes each byte a character, since HTCondor's patterns match bytes and Go's match characters.
func widen(s string) string {
	if span(s, func(c byte) bool { return c < utf8.RuneSelf }) == len(s) {
		return s
	}
	var wide []byte
	for _, c := range []byte(s) {
		wide = utf8.AppendRune(wide, rune(c))
	}
	return string(wide)
}

func narrow(s string) string {
	var bytes []byte
	for _, r := range s {
		bytes = append(bytes, byte(r))
	}
	return string(bytes)
}

// cost is the most steps that one search of text can take. It stops at twice the limit, to fit an int everywhere.
func (p *pattern) cost(text string) int {
	return int(min(2+int64(len(text)+1)*int64(p.size)*int64(1+p.re.NumSubexp()/16)/8, 2*MaxSteps))
}

func (c call) match(p *pattern, text string) bool {
	return c.spend(p.cost(text)) && p.re.MatchString(widen(text))
}

func matches(c call) Value {
	p, fault := c.compile(c.option(2, ""))
	if p == nil {
		return fault
	}
	return Bool(c.match(p, c.args[1].s))
}

func itemMatches(c call) Value { return c.anyMatch(c.args[1], c.option(2, "")) }

func (c call) anyMatch(list Value, options string) Value {
	p, fault := c.compile(options)
	if p == nil {
		return fault
	}
	result := Bool(false)
	for v := range c.items(list) {
		switch {
		case v.kind == KindUndefined:
			result = v
		case v.kind != KindString:
			return c.refuse(v)
		case c.match(p, v.s):
			return Bool(true)
		}
	}
	return result
}

// substitute fills in a template from a match. The option g takes every match, and f keeps the text around them.
func substitute(implied string) func(call) Value {
	return func(c call) Value {
		options := c.option(3, "") + implied
		p, fault := c.compile(options)
		if p == nil {
			return fault
		}
		text, full := widen(c.args[1].s), strings.Contains(options, "f")
		cost := p.cost(text) + len(c.args[2].s)/2
		if !c.spend(cost) {
			return Value{}
		}
		most := 1
		if strings.Contains(options, "g") {
			most += (MaxSteps - c.steps) / cost // Each match may read the whole text. This is one more than can be paid.
		}
		var b strings.Builder
		end := 0
		for _, groups := range p.re.FindAllStringSubmatchIndex(text, most) {
			if full {
				c.write(&b, narrow(text[end:groups[0]]))
			}
			if !c.spend(cost) || !c.expand(&b, c.args[2].s, text, groups) {
				return failure(c.x.name + " refers to a group that did not match")
			}
			end = groups[1]
		}
		if full {
			c.write(&b, narrow(text[end:]))
		}
		return String(b.String())
	}
}

// expand writes the template with \0 to \9 filled in. It fails for a group after the last one that matched.
func (c call) expand(b *strings.Builder, template, text string, groups []int) bool {
	for groups[len(groups)-1] < 0 {
		groups = groups[:len(groups)-2]
	}
	for template != "" && !c.stopped() {
		if template[0] != '\\' || !startsWithDigit(template[1:]) {
			c.write(b, template[:1])
			template = template[1:]
			continue
		}
		i := 2 * int(template[1]-'0')
		if i >= len(groups) {
			return false
		}
		if groups[i] >= 0 {
			c.write(b, narrow(text[groups[i]:groups[i+1]]))
		}
		template = template[2:]
	}
	return true
}
