package classad

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

// text returns v as a string, unless it is undefined or error.
func (e *evaluator) text(v Value) Value {
	switch v.kind {
	case KindUndefined, KindError, KindString:
		return v
	case KindTime:
		return String(timeText(v))
	case KindDuration:
		return String(durationText(v.float()))
	default:
		return e.source(&Expr{val: v})
	}
}

// source returns x as HTCondor writes it.
func (e *evaluator) source(x *Expr) Value {
	p := printer{limit: MaxStringBytes, condor: true}
	if !e.stopped() {
		p.expr(x)
	}
	e.fits(p.Len())
	e.spend(2 + p.Len()/2)
	return String(p.String())
}

var leadingNumber = regexp.MustCompile(`^(?i)[+-]?(?:0x[0-9a-f]+|inf|nan|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)`)

// toReal converts v to a number. Of a string it reads the start, as C's strtod does.
func (e *evaluator) toReal(v Value) (float64, bool) {
	switch v.kind {
	case KindTime:
		return float64(v.n), true
	case KindDuration:
		return float64(int64(v.float())), true
	case KindString:
		if !e.spend(4 + len(v.s)) {
			return 0, false
		}
		text := lower(leadingNumber.FindString(strings.TrimLeft(v.s, spaces)))
		if strings.HasSuffix(text, "nan") {
			return math.NaN(), true
		}
		if strings.Contains(text, "x") {
			text += "p0"
		}
		f, _ := strconv.ParseFloat(text, 64) // Out of range, it gives the infinity that strtod does.
		return f, text != ""
	default:
		return v.number()
	}
}

// real returns an argument declared as n.
func (c call) real(i int) float64 {
	f, _ := c.toReal(c.args[i])
	return f
}

var errIntRange = failure("a number does not fit an integer")

func truncate(f float64) Value {
	if f >= math.MinInt64 && f < math.MaxInt64 {
		return Int(int64(f))
	}
	return errIntRange
}

func toBool(c call) Value {
	v := c.args[0]
	if b, ok := v.Bool(); ok {
		return Bool(b)
	}
	switch v.kind {
	case KindDuration:
		return Bool(math.Trunc(v.float()) != 0)
	case KindString:
		if word := keywords[lower(v.s)].val; word.kind == KindBool {
			return word
		}
		return Value{}
	default:
		return c.refuse(v)
	}
}
