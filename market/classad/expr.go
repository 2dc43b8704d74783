package classad

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// Pos is a place in the source. Both counts start at 1, and columns are characters. What was not parsed has the zero Pos.
type Pos struct{ Line, Column int }

func (p Pos) String() string { return fmt.Sprintf("line %d, column %d", p.Line, p.Column) }

// SyntaxError is a mistake in the source.
type SyntaxError struct {
	Pos Pos
	Msg string
}

func (e *SyntaxError) Error() string { return e.Pos.String() + ": " + e.Msg }

// Expr is a parsed expression.
type Expr struct {
	op     op
	height int32
	pos    Pos
	name   string // of an attribute or function, as written
	key    string // name in lower case
	args   []*Expr
	val    Value // of a literal or a record
	fn     *builtin
	// pattern is the last regular expression that this call compiled. It changes no result and no count of steps.
	pattern atomic.Pointer[pattern]
}

// Pos returns where x starts.
func (x *Expr) Pos() Pos { return x.pos }

type op uint8

const (
	opLiteral op = iota
	opList
	opRecord
	opParens
	opName      // name
	opRootName  // .name
	opSelect    // a.name
	opSubscript // a[b]
	opCall
	opChoose     // a ? b : c
	opElvis      // a ?: b, which binds tighter than any other operator
	opLooseElvis // a ? : b, which binds like opChoose

	opNegate
	opPlus
	opNot
	opInvert

	opOr
	opAnd
	opBitOr
	opBitXor
	opBitAnd
	opIs
	opIsnt
	opEqual
	opUnequal
	opLess
	opAtMost
	opGreater
	opAtLeast
	opShiftLeft
	opShiftRight
	opShiftUnsigned
	opAdd
	opSubtract
	opMultiply
	opDivide
	opRemainder
)

// operators gives each operator's spelling, and for a binary one how tightly it binds.
var operators = [...]struct {
	text  string
	level int
}{
	opElvis: {"?:", 0}, opLooseElvis: {"? :", 0},
	opNegate: {"-", 0}, opPlus: {"+", 0}, opNot: {"!", 0}, opInvert: {"~", 0},
	opOr: {"||", 1}, opAnd: {"&&", 2}, opBitOr: {"|", 3}, opBitXor: {"^", 4}, opBitAnd: {"&", 5},
	opIs: {"is", 6}, opIsnt: {"isnt", 6}, opEqual: {"==", 6}, opUnequal: {"!=", 6},
	opLess: {"<", 7}, opAtMost: {"<=", 7}, opGreater: {">", 7}, opAtLeast: {">=", 7},
	opShiftLeft: {"<<", 8}, opShiftRight: {">>", 8}, opShiftUnsigned: {">>>", 8},
	opAdd: {"+", 9}, opSubtract: {"-", 9}, opMultiply: {"*", 10}, opDivide: {"/", 10}, opRemainder: {"%", 10},
}

// findOp returns the operator from first to last that is spelt text.
func findOp(text string, first, last op) (op, bool) {
	for o := first; o <= last; o++ {
		if operators[o].text == text {
			return o, true
		}
	}
	return 0, false
}

// parts returns the expressions directly inside x.
func (x *Expr) parts() []*Expr {
	if x.op != opRecord {
		return x.args
	}
	var parts []*Expr
	for _, a := range x.val.ad.attrs {
		parts = append(parts, a.Expr)
	}
	return parts
}

// Check returns a SyntaxError for the first call that can only give error: of an unknown function, or with the wrong
// number of arguments. The language allows both, so the parser does too.
func (x *Expr) Check() error {
	if x.op == opCall {
		if fault := x.badCall(); fault != "" {
			return &SyntaxError{x.pos, fault}
		}
	}
	for _, part := range x.parts() {
		if err := part.Check(); err != nil {
			return err
		}
	}
	return nil
}

// Scope is the ad in which a Ref looks.
type Scope uint8

// The scopes.
const (
	ScopeEither Scope = iota // a bare name: MY, then TARGET
	ScopeMy
	ScopeTarget
)

// Ref is a use of an attribute.
type Ref struct {
	Name  string
	Scope Scope
	Pos   Pos
}

// Refs lists the first use of each attribute that x needs from outside itself. Of a.b it lists a. It cannot see a name
// that is computed, as by eval, and leaves out the first argument of countMatches and evalInEachContext.
func (x *Expr) Refs() []Ref {
	f := refFinder{seen: map[Ref]bool{}}
	f.walk(x, nil)
	return f.refs
}

type refFinder struct {
	refs []Ref
	seen map[Ref]bool
}

// walk visits x, which lies within the given records of the expression itself.
func (f *refFinder) walk(x *Expr, within []*Ad) {
	parts := x.parts()
	switch x.op {
	case opName:
		if !slices.Contains(reservedNames, x.key) {
			f.add(Ref{x.name, ScopeEither, x.pos}, within)
		}
	case opRootName:
		f.add(Ref{x.name, ScopeMy, x.pos}, nil)
	case opSelect:
		f.member(x.args[0], x.name, within)
	case opSubscript:
		if name, ok := x.args[1].val.Text(); ok {
			f.member(x.args[0], name, within)
		}
	case opRecord:
		within = append(within, x.val.ad)
	case opCall:
		if (x.key == "countmatches" || x.key == "evalineachcontext") && len(parts) > 0 {
			parts = parts[1:]
		}
	default:
	}
	for _, part := range parts {
		f.walk(part, within)
	}
}

func (f *refFinder) member(of *Expr, name string, within []*Ad) {
	if of.op != opName {
		return
	}
	switch of.key {
	case "target", "other":
		f.add(Ref{name, ScopeTarget, of.pos}, nil)
	case "my", "self", "parent":
		f.add(Ref{name, ScopeMy, of.pos}, within)
	case "root", "toplevel":
		f.add(Ref{name, ScopeMy, of.pos}, nil)
	}
}

func (f *refFinder) add(ref Ref, within []*Ad) {
	id := Ref{Name: lower(ref.Name), Scope: ref.Scope}
	if !f.seen[id] && !slices.ContainsFunc(within, func(ad *Ad) bool { return ad.find(id.Name) != nil }) {
		f.seen[id] = true
		f.refs = append(f.refs, ref)
	}
}
