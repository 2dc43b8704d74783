package classad

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// String returns x on one line, as text that parses to the same expression and is safe for a terminal.
func (x *Expr) String() string {
	p := printer{limit: math.MaxInt}
	p.expr(x)
	return p.String()
}

// String returns v as an expression.
func (v Value) String() string { return (&Expr{val: v}).String() }

// String returns ad in the bracketed syntax.
func (ad *Ad) String() string { return Record(ad).String() }

type printer struct {
	strings.Builder
	limit int // it stops soon after this many bytes
	// condor chooses HTCondor's own layout, which string() and the like show. It rounds reals and durations.
	condor bool
}

func (p *printer) put(texts ...string) {
	for _, s := range texts {
		p.WriteString(s)
	}
}

func (p *printer) either(own, condor string) string {
	if p.condor {
		return condor
	}
	return own
}

func (p *printer) expr(x *Expr) {
	if x == nil {
		x = &Expr{}
	}
	if p.Len() > p.limit {
		return
	}
	switch x.op {
	case opLiteral, opRecord:
		p.value(x.val)
	case opList:
		p.items(p.either("{", "{ "), x.args, p.either("}", " }"))
	case opParens:
		p.items("(", x.args, ")")
	case opName:
		p.put(quoteName(x.name))
	case opRootName:
		p.put(".", quoteName(x.name))
	case opSelect:
		if p.expr(x.args[0]); x.args[0].isNumber() {
			p.put(" ") // or the dot would be a decimal point
		}
		p.put(".", quoteName(x.name))
	case opSubscript:
		p.expr(x.args[0])
		p.items("[", x.args[1:], "]")
	case opCall:
		p.items(quoteName(x.name)+"(", x.args, ")")
	case opChoose:
		p.expr(x.args[0])
		p.items(" ? ", x.args[1:2], " : ")
		p.expr(x.args[2])
	case opNegate, opPlus, opNot, opInvert:
		if p.condor && (x.op != opNegate || !x.args[0].isNumber()) {
			p.put(" ")
		}
		p.items(operators[x.op].text, x.args, "")
	default:
		p.expr(x.args[0])
		p.put(" ", operators[x.op].text, " ")
		p.expr(x.args[1])
	}
}

func (x *Expr) isNumber() bool { return x.val.kind == KindInt || x.val.kind == KindReal }

func (p *printer) items(open string, items []*Expr, closer string) {
	p.put(open)
	for i, x := range items {
		if p.Len() > p.limit {
			return
		}
		if i > 0 {
			p.put(p.either(", ", ","))
		}
		p.expr(x)
	}
	p.put(closer)
}

func (p *printer) record(attrs []Attr) {
	if p.condor {
		attrs = slices.SortedFunc(slices.Values(attrs), func(a, b Attr) int {
			return cmp.Or(len(a.Name)-len(b.Name), compareFolded(a.Name, b.Name))
		})
	}
	p.put(p.either("[", "[ "))
	for i, a := range attrs {
		if p.Len() > p.limit {
			return
		}
		if i > 0 {
			p.put("; ")
		}
		p.put(quoteName(a.Name), " = ")
		p.expr(a.Expr)
	}
	p.put(p.either("]", " ]"))
}

func (p *printer) value(v Value) {
	switch v.kind {
	case KindUndefined, KindError:
		p.put(v.kind.String())
	case KindBool:
		p.put(strconv.FormatBool(v.n != 0))
	case KindInt:
		p.put(strconv.FormatInt(v.n, 10))
	case KindReal:
		p.real(v.float())
	case KindString:
		p.put(quote(v.s, '"', p.condor))
	case KindList:
		p.expr(v.list)
	case KindRecord:
		p.record(v.ad.attrs)
	case KindTime:
		if p.condor || v.zone%60 == 0 {
			p.put(`absTime("`, timeText(v), `")`)
		} else {
			fmt.Fprintf(p, "absTime(%d, %d)", v.n, v.zone)
		}
	case KindDuration:
		if f := v.float(); p.condor || f == math.Trunc(f) {
			p.put(`relTime("`, durationText(f), `")`)
		} else {
			p.put("relTime(", Real(f).String(), ")")
		}
	}
}

func (p *printer) real(f float64) {
	switch {
	case math.IsNaN(f):
		p.put(`real("NaN")`)
	case math.IsInf(f, 1):
		p.put(`real("INF")`)
	case math.IsInf(f, -1):
		p.put(`real("-INF")`)
	case p.condor && f != 0:
		p.put(strconv.FormatFloat(f, 'E', 15, 64))
	case f == math.Trunc(f) && math.Abs(f) < 1e15:
		p.put(strconv.FormatFloat(f, 'f', 1, 64))
	default:
		p.put(strconv.FormatFloat(f, 'g', -1, 64))
	}
}

func quoteName(name string) string {
	_, reserved := keywords[lower(name)]
	if reserved || name == "" || isDigit(name[0]) || span(name, isNameByte) < len(name) {
		return quote(name, '\'', false)
	}
	return name
}

func quote(s string, mark byte, onlyASCII bool) string {
	b := []byte{mark}
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		switch letter := strings.IndexByte(escapedBytes, s[0]); {
		case s[0] == mark, r == '\\':
			b = append(b, '\\', s[0])
		case letter >= 0:
			b = append(b, '\\', escapeLetters[letter])
		case strconv.IsPrint(r) && r != utf8.RuneError && (size == 1 || !onlyASCII):
			b = append(b, s[:size]...)
		default:
			for _, c := range []byte(s[:size]) {
				b = append(b, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
			}
		}
		s = s[size:]
	}
	return string(append(b, mark))
}
