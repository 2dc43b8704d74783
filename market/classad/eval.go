package classad

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// bytesPerStep is how much of a string can be compared or copied for one step.
const bytesPerStep = 16

// evaluator is the state of one evaluation.
type evaluator struct {
	my, target Ad
	now        time.Time
	seed       uint64
	random     *rand.Rand

	steps, depth int
	aborted      string  // the limit that was passed
	unwound      []*Attr // once MaxDepth is passed, the attributes left so far; nil when there is no cycle to look for
}

func newEvaluator(env Env) *evaluator {
	e := &evaluator{now: env.Now, seed: env.Seed}
	if env.Target == nil {
		e.my = env.My.orEmpty().facing(nil)
	} else {
		e.my, e.target = env.My.orEmpty().facing(&e.target), env.Target.facing(&e.my)
	}
	return e
}

func (e *evaluator) stopped() bool { return e.aborted != "" }

// abort ends the evaluation. From here on values are meaningless, and callers need only return soon.
func (e *evaluator) abort(format string, limit int) Value {
	if !e.stopped() {
		e.aborted = fmt.Sprintf(format, limit)
	}
	return failure(e.aborted)
}

// spend counts steps, and reports whether the evaluation may go on.
func (e *evaluator) spend(steps int) bool {
	if e.steps += steps; e.steps > MaxSteps {
		e.abort("the evaluation takes more than %d steps", MaxSteps)
	}
	return !e.stopped()
}

func (e *evaluator) enter() bool {
	if e.depth++; e.depth > MaxDepth && !e.stopped() {
		e.abort("the evaluation nests more than %d deep", MaxDepth)
		e.unwound = []*Attr{}
	}
	return e.spend(1)
}

func (e *evaluator) leave() { e.depth-- }

// fits reports whether a string of n bytes may be built.
func (e *evaluator) fits(n int) bool {
	if n > MaxStringBytes {
		e.abort("a string grows past %d bytes", MaxStringBytes)
	}
	return !e.stopped()
}

// collect builds a list.
func (e *evaluator) collect(items iter.Seq[Value]) Value {
	var list []Value
	for v := range items {
		if list = append(list, v); len(list) > MaxListItems || !e.spend(2) {
			return e.abort("a list grows past %d items", MaxListItems)
		}
	}
	return List(list...)
}

// items evaluates the items of a list in turn.
func (e *evaluator) items(list Value) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for _, x := range list.list.args {
			if v := e.eval(x, list.ad); e.stopped() || !yield(v) {
				return
			}
		}
	}
}

// mapItems builds the list of f of each item.
func (e *evaluator) mapItems(list Value, f func(Value) Value) Value {
	defer e.leave()
	e.enter() // A list can contain itself.
	return e.collect(func(yield func(Value) bool) {
		for v := range e.items(list) {
			if !yield(f(v)) {
				return
			}
		}
	})
}

// result evaluates x for the package's caller.
func (e *evaluator) result(x *Expr) Value {
	v := e.eval(x, &e.my)
	if v.kind == KindList {
		// Items share their strings and records, so a short list can stand for more text than anyone could print.
		v = e.settle(v)
		p := printer{limit: MaxAdBytes}
		if p.value(v); p.Len() > p.limit {
			e.abort("the resulting list prints as more than %d bytes", p.limit)
		}
	}
	if e.stopped() {
		return failure(e.aborted)
	}
	return v
}

// settle evaluates the items of a list, and of the lists in it.
func (e *evaluator) settle(v Value) Value {
	if v.kind != KindList {
		return v
	}
	return e.mapItems(v, e.settle)
}

// eval evaluates x, which lies in the record in.
func (e *evaluator) eval(x *Expr, in *Ad) Value {
	if x.op == opLiteral {
		e.spend(1)
		return x.val
	}
	v := Value{kind: KindError}
	if e.enter() {
		v = e.compound(x, in)
	}
	e.leave()
	return v
}

func (e *evaluator) compound(x *Expr, in *Ad) Value {
	switch x.op {
	case opName:
		return e.bareName(x, in)
	case opRootName:
		return e.member(Record(e.outermost(in)), x)
	case opList:
		return Value{kind: KindList, list: x, ad: in}
	case opRecord:
		return Record(new(x.val.ad.placed(in, nil)))
	case opCall:
		return e.call(x, in)
	case opChoose:
		return e.choose(x.args, in)
	default:
	}
	a := e.eval(x.args[0], in)
	switch x.op {
	case opParens:
		return a
	case opSelect:
		return e.member(a, x)
	case opSubscript:
		return e.subscript(a, e.eval(x.args[1], in))
	case opElvis, opLooseElvis:
		if a.kind == KindUndefined {
			return e.eval(x.args[1], in)
		}
		return a
	case opNegate, opPlus, opNot, opInvert:
		return unary(x.op, a)
	case opAnd, opOr:
		decisive := x.op == opOr
		if b, ok := a.Bool(); ok && b == decisive {
			return Bool(b)
		}
		return logic(decisive, a, e.eval(x.args[1], in))
	default:
		return e.binary(x.op, a, e.eval(x.args[1], in))
	}
}

func (e *evaluator) choose(args []*Expr, in *Ad) Value {
	switch test := condition(e.eval(args[0], in)); {
	case test.absent():
		return test
	case test.n != 0:
		return e.eval(args[1], in)
	default:
		return e.eval(args[2], in)
	}
}

func (e *evaluator) subscript(of, index Value) Value {
	if v, ok := firstAbsent(KindError, of, index); ok {
		return v
	}
	switch {
	case of.kind == KindRecord && index.kind == KindString:
		e.spend(len(index.s) / bytesPerStep)
		if a := of.ad.find(lower(index.s)); a != nil {
			return e.attr(a, of.ad)
		}
		return Value{} // without the name, which may be of any length
	case of.kind != KindList || index.kind != KindInt:
		return failure(of.kind.String() + " cannot be subscripted by " + index.kind.String())
	case index.n < 0 || index.n >= int64(len(of.list.args)):
		return failure("a subscript is outside its list")
	}
	return e.eval(of.list.args[index.n], of.ad)
}

// attr evaluates an attribute of the record in. A cycle runs into MaxDepth and is named on the way back, which costs
// the usual case nothing.
func (e *evaluator) attr(a *Attr, in *Ad) Value {
	v := e.eval(a.Expr, in)
	if e.unwound != nil {
		if slices.Contains(e.unwound, a) {
			e.aborted, e.unwound = quoteName(a.Name)+" is defined in terms of itself", nil
		} else {
			e.unwound = append(e.unwound, a)
		}
	}
	return v
}
