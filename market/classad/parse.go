package classad

import (
	"cmp"
	"math"
	"strings"
)

// ParseExpr parses one expression. Its error is a *SyntaxError.
func ParseExpr(source string) (*Expr, error) {
	p := newParser(source, MaxExprBytes, false)
	x := p.expr()
	p.accept(";")
	if p.end("an operator or the end"); p.err != nil {
		return nil, p.err
	}
	return x, nil
}

// ParseAd parses one ad: "[a = 1; b = 2]", the same without brackets, or the old syntax, which has one attribute a line
// and no semicolons. Its error is a *SyntaxError.
func ParseAd(source string) (*Ad, error) {
	old := newParser(source, MaxAdBytes, true)
	if ad := old.lines(); old.err == nil {
		return ad, nil
	}
	p := newParser(source, MaxAdBytes, false)
	var ad *Ad
	if p.at("[") {
		ad = p.record()
		p.accept(";")
		p.end("the end after the ad")
	} else {
		ad = p.attrs()
		p.end(`";"`)
	}
	if p.err == nil {
		return ad, nil
	}
	// The syntax that got further is the one that was meant.
	if a, b := old.err.Pos, p.err.Pos; cmp.Or(a.Line-b.Line, a.Column-b.Column) > 0 {
		return nil, old.err
	}
	return nil, p.err
}

type parser struct {
	lexer
	depth int
}

func newParser(source string, limit int, oldSyntax bool) *parser {
	p := &parser{lexer: lexer{rest: strings.TrimPrefix(source, "\ufeff"), pos: Pos{1, 1}, oldSyntax: oldSyntax}}
	if len(source) > limit {
		p.fail(p.pos, "the text has %d bytes, and the limit is %d", len(source), limit)
	}
	p.next()
	return p
}

func (p *parser) at(symbol string) bool { return p.tok.kind == tokenSymbol && p.tok.text == symbol }

func (p *parser) accept(symbol string) bool {
	found := p.at(symbol)
	if found {
		p.next()
	}
	return found
}

// close consumes the partner of the token open.
func (p *parser) close(symbol string, open token) {
	if !p.accept(symbol) {
		p.expected(`"` + symbol + `" for the "` + open.text + `" at ` + open.pos.String())
	}
}

func (p *parser) end(want string) {
	if p.tok.kind != tokenEnd {
		p.expected(want)
	}
}

var hints = map[string]string{"=": "to compare, write ==", "and": "write &&", "or": "write ||", "in": "write member(x, list)"}

func (p *parser) expected(want string) {
	var found string
	switch p.tok.kind {
	case tokenEnd:
		found = "the end"
	case tokenLiteral:
		found = p.tok.val.kind.String()
	case tokenName:
		found = "the name " + quoteName(p.tok.text)
	case tokenSymbol:
		found = `"` + p.tok.text + `"`
	}
	if hint := hints[lower(p.tok.text)]; hint != "" {
		found += ": " + hint
	}
	p.fail(p.tok.pos, "expected %s, found %s", want, found)
}

func (p *parser) name() string {
	name := p.tok.text
	if p.tok.kind != tokenName {
		p.expected("the name of an attribute")
	}
	p.next()
	return name
}

func (p *parser) attr() Attr {
	pos := p.tok.pos
	name := p.name()
	if !p.accept("=") {
		p.expected(`"=" after ` + quoteName(name))
	}
	return Attr{name, pos, p.expr()}
}

func (p *parser) lines() *Ad {
	ad := &Ad{}
	for p.tok.kind != tokenEnd {
		ad.set(p.attr())
		if p.at(";") {
			p.fail(p.tok.pos, `end every attribute with ";", or none`)
		} else if !p.tok.lineStart {
			p.end("an operator or a new line")
		}
	}
	return ad
}

func (p *parser) attrs() *Ad {
	ad := &Ad{}
	for p.tok.kind != tokenEnd && !p.at("]") {
		if p.accept(";") {
			continue
		}
		if ad.set(p.attr()); p.tok.kind != tokenEnd && !p.at("]") && !p.at(";") {
			p.expected(`an operator or ";"`)
		}
	}
	return ad
}

func (p *parser) record() *Ad {
	open := p.tok
	p.next()
	ad := p.attrs()
	p.close("]", open)
	return ad
}

// items parses what lies between the current token and its partner.
func (p *parser) items(closer string) []*Expr {
	var items []*Expr
	open := p.tok
	p.next()
	for more := !p.at(closer); more; more = p.accept(",") {
		items = append(items, p.expr())
	}
	p.close(closer, open)
	return items
}

func (p *parser) limitNesting(n int) {
	if n > MaxNesting {
		p.fail(p.tok.pos, "more than %d brackets or operators are nested or chained here", MaxNesting)
	}
}

// nested bounds the parser's own recursion.
func (p *parser) nested(parse func() *Expr) *Expr {
	p.limitNesting(p.depth)
	p.depth++
	defer func() { p.depth-- }()
	return parse()
}

// measured bounds the height of the tree, and so the recursion of everything that walks it.
func (p *parser) measured(x *Expr) *Expr {
	for _, part := range x.parts() {
		x.height = max(x.height, part.height+1)
	}
	p.limitNesting(int(x.height))
	return x
}

func (p *parser) node(o op, pos Pos, args ...*Expr) *Expr {
	return p.measured(&Expr{op: o, pos: pos, args: args})
}

func (p *parser) named(o op, pos Pos, name string, args ...*Expr) *Expr {
	x := p.node(o, pos, args...)
	x.name, x.key = name, lower(name)
	return x
}

func (p *parser) expr() *Expr { return p.nested(p.choice) }

func (p *parser) choice() *Expr {
	x := p.binary(1)
	open := p.tok
	if !p.accept("?") {
		return x
	}
	if p.accept(":") {
		return p.node(opLooseElvis, x.pos, x, p.expr())
	}
	yes := p.expr()
	p.close(":", open)
	return p.node(opChoose, x.pos, x, yes, p.expr())
}

func (p *parser) operator(first, last op) (op, bool) {
	if p.tok.kind != tokenSymbol {
		return 0, false
	}
	return findOp(p.tok.text, first, last)
}

func (p *parser) binary(level int) *Expr {
	x := p.unary()
	for {
		o, ok := p.operator(opOr, opRemainder)
		if !ok || operators[o].level < level {
			return x
		}
		p.next()
		x = p.node(o, x.pos, x, p.binary(operators[o].level+1))
	}
}

func (p *parser) atMinInt() bool { return p.tok.val == Int[int64](math.MinInt64) }

func (p *parser) unary() *Expr {
	o, ok := p.operator(opNegate, opInvert)
	if !ok {
		return p.postfix(p.primary())
	}
	pos := p.tok.pos
	if p.next(); o == opNegate && p.atMinInt() {
		return p.postfix(p.literal(pos))
	}
	return p.node(o, pos, p.nested(p.unary))
}

func (p *parser) postfix(x *Expr) *Expr {
	for {
		switch open := p.tok; {
		case p.accept("."):
			x = p.named(opSelect, x.pos, p.name(), x)
		case p.accept("["):
			x = p.node(opSubscript, x.pos, x, p.expr())
			p.close("]", open)
		case p.accept("?:"):
			return p.node(opElvis, x.pos, x, p.nested(p.unary))
		default:
			return x
		}
	}
}

func (p *parser) primary() *Expr {
	switch first := p.tok; {
	case p.atMinInt():
		p.fail(first.pos, tooLarge)
	case first.kind == tokenLiteral:
		return p.literal(first.pos)
	case first.kind == tokenName:
		if p.next(); !p.at("(") {
			return p.named(opName, first.pos, first.text)
		}
		call := p.named(opCall, first.pos, first.text, p.items(")")...)
		call.fn = builtins[call.key]
		return call
	case p.accept("."):
		return p.named(opRootName, first.pos, p.name())
	case p.accept("("):
		x := p.node(opParens, first.pos, p.expr())
		p.close(")", first)
		return x
	case p.at("{"):
		return p.node(opList, first.pos, p.items("}")...)
	case p.at("["):
		return p.measured(&Expr{op: opRecord, pos: first.pos, val: Record(p.record())})
	}
	p.expected("a value")
	return &Expr{}
}

// literal consumes a literal. Strings side by side are one.
func (p *parser) literal(pos Pos) *Expr {
	x := &Expr{pos: pos, val: p.tok.val}
	if x.val.kind != KindString {
		p.next()
		return x
	}
	var text strings.Builder
	for ; p.tok.val.kind == KindString; p.next() {
		text.WriteString(p.tok.val.s)
	}
	x.val.s = text.String()
	return x
}
