package classad

import (
	"cmp"
	"math"
)

var errDivision = failure("division by zero")

// firstAbsent returns the first value of the given kind, or else the first that is undefined or error.
func firstAbsent(prefer Kind, values ...Value) (first Value, found bool) {
	for _, v := range values {
		if v.kind == prefer {
			return v, true
		}
		if !found && v.absent() {
			first, found = v, true
		}
	}
	return first, found
}

func mismatch(o op, a, b Value) Value {
	return failure(operators[o].text + " cannot take " + a.kind.String() + " and " + b.kind.String())
}

// condition returns v as a boolean, undefined or error.
func condition(v Value) Value {
	if b, ok := v.Bool(); ok {
		return Bool(b)
	}
	if v.absent() {
		return v
	}
	return failure(v.kind.String() + " is neither true nor false")
}

// logic finishes && or ||, whose left side did not have the decisive value.
func logic(decisive bool, a, b Value) Value {
	a, b = condition(a), condition(b)
	if a.kind == KindError || a.kind == KindUndefined && b.kind != KindError && b != Bool(decisive) {
		return a
	}
	return b
}

func unary(o op, v Value) Value {
	switch {
	case v.absent():
		return v
	case o == opNot:
		if v = condition(v); v.absent() {
			return v
		}
		return Bool(v.n == 0)
	case o == opInvert && v.kind == KindInt:
		return Int(^v.n)
	case o == opNegate && v.kind == KindInt:
		return Int(-v.n)
	case o == opNegate && (v.kind == KindReal || v.kind == KindDuration):
		return Value{kind: v.kind, n: Real(-v.float()).n}
	case o == opPlus && (v.kind == KindInt || v.kind == KindReal || v.kind == KindDuration):
		return v
	}
	return failure(operators[o].text + " cannot take " + v.kind.String())
}

// binary applies an operator that needs both its sides.
func (e *evaluator) binary(o op, a, b Value) Value {
	if a.kind == KindString && !e.spend(min(len(a.s), len(b.s))/bytesPerStep) {
		return Value{}
	}
	if o == opIs || o == opIsnt {
		return identical(o, a, b)
	}
	if a.absent() || b.absent() {
		v, _ := firstAbsent(KindError, a, b)
		return v
	}
	switch {
	case opEqual <= o && o <= opAtLeast:
		return compare(o, a, b)
	case o >= opAdd:
		return arithmetic(o, a, b)
	case a.kind == KindInt && b.kind == KindInt:
		return Int(bitwise(o, a.n, b.n))
	}
	return mismatch(o, a, b)
}

func identical(o op, a, b Value) Value {
	same := a.kind == b.kind
	switch {
	case !same, a.absent():
	case a.kind == KindList, a.kind == KindRecord:
		return mismatch(o, a, b)
	case a.kind == KindReal, a.kind == KindDuration:
		same = a.float() == b.float()
	default:
		same = a == b
	}
	return Bool(same == (o == opIs))
}

func compare(o op, a, b Value) Value {
	if a.whole() && b.whole() || a.kind == KindTime && b.kind == KindTime {
		return Bool(holds(o, a.n, b.n))
	}
	if a.kind == KindString && b.kind == KindString {
		return Bool(holds(o, compareFolded(a.s, b.s), 0))
	}
	x, xOK := a.number()
	y, yOK := b.number()
	if xOK && yOK || a.kind == KindDuration && b.kind == KindDuration {
		return Bool(holds(o, x, y))
	}
	return mismatch(o, a, b)
}

func holds[T cmp.Ordered](o op, a, b T) bool {
	switch o {
	case opEqual:
		return a == b
	case opUnequal:
		return a != b
	case opLess:
		return a < b
	case opAtMost:
		return a <= b
	case opGreater:
		return a > b
	default:
		return a >= b
	}
}

func bitwise(o op, a, b int64) int64 {
	switch o {
	case opBitOr:
		return a | b
	case opBitXor:
		return a ^ b
	case opBitAnd:
		return a & b
	case opShiftLeft:
		return a << (b & 63)
	case opShiftRight:
		return a >> (b & 63)
	default:
		return int64(uint64(a) >> (b & 63))
	}
}

func arithmetic(o op, a, b Value) Value {
	if a.whole() && b.whole() {
		return integerArithmetic(o, a.n, b.n)
	}
	x, xOK := a.number()
	y, yOK := b.number()
	if o == opRemainder {
		return mismatch(o, a, b)
	}
	if !xOK || !yOK {
		return timeArithmetic(o, a, b)
	}
	// HTCondor lets minus infinity and NaN through.
	if f := calculate(o, x, y); !math.IsInf(f, 1) {
		return Real(f)
	}
	if o == opDivide && y == 0 {
		return errDivision
	}
	return failure("a real overflows")
}

func integerArithmetic(o op, a, b int64) Value {
	switch {
	case o >= opDivide && b == 0:
		return errDivision
	case o == opRemainder:
		return Int(a % b)
	case o == opDivide && a == math.MinInt64 && b == -1:
		return Int[int64](math.MaxInt64)
	}
	return Int(calculate(o, a, b))
}

func calculate[T int64 | float64](o op, a, b T) T {
	switch o {
	case opAdd:
		return a + b
	case opSubtract:
		return a - b
	case opMultiply:
		return a * b
	default:
		return a / b
	}
}

func timeArithmetic(o op, a, b Value) Value {
	left, right := a, b
	if o == opAdd && b.kind == KindTime || o == opMultiply && b.kind == KindDuration {
		a, b = b, a
	}
	additive := o == opAdd || o == opSubtract
	switch {
	case o == opSubtract && a.kind == KindTime && b.kind == KindTime:
		return seconds(float64(a.n - b.n))
	case additive && a.kind == KindTime && b.kind == KindDuration:
		return timeAt(calculate(o, float64(a.n), math.Trunc(b.float())), a.time().Location())
	case additive && a.kind == KindDuration && b.kind == KindDuration,
		!additive && a.kind == KindDuration && (b.kind == KindInt || b.kind == KindReal):
		y, _ := b.number()
		return seconds(calculate(o, a.float(), y))
	}
	return mismatch(o, left, right)
}
