package classad

import (
	"math"
	"math/big"
	"math/rand/v2"
)

func rounder(round func(float64) float64) func(call) Value {
	return func(c call) Value {
		if c.args[0].kind == KindInt {
			return c.args[0]
		}
		return truncate(round(c.real(0)))
	}
}

func pow(c call) Value {
	base, exponent := c.args[0], c.args[1]
	f := math.Pow(c.real(0), c.real(1))
	if base.kind != KindInt || exponent.kind != KindInt || exponent.n < 0 {
		return Real(f)
	}
	if math.Abs(f) >= math.MaxInt64 {
		return errIntRange
	}
	// A real has too few digits for the larger results.
	return Int(new(big.Int).Exp(big.NewInt(base.n), big.NewInt(exponent.n), nil).Int64())
}

// quantize rounds up to a multiple of a step. Given a list, it picks the first item that is enough, or steps by the last.
func quantize(c call) Value {
	v, step, f := c.args[0], c.args[1], c.real(0)
	if step.kind == KindList {
		list := step
		step = Int(0)
		for step = range c.items(list) {
			size, ok := c.toReal(step)
			if !ok {
				return c.refuse(step)
			}
			if size >= f {
				return step
			}
		}
	}
	switch size, ok := c.toReal(step); {
	case !ok:
		return c.refuse(step)
	case math.Abs(size) <= 1e-8:
		return v
	case v.kind == KindInt && step.kind == KindInt:
		return Int((v.n + step.n - 1) / step.n * step.n)
	default:
		return Real(math.Ceil(f/size) * size)
	}
}

func random(c call) Value {
	limit := Real(1)
	if len(c.args) > 0 {
		limit = c.args[0]
	}
	f, ok := limit.Real()
	if !ok || f <= 0 {
		return failure("random takes a number above 0")
	}
	if c.random == nil {
		c.random = rand.New(rand.NewPCG(c.seed, 0))
	}
	if limit.kind == KindInt {
		return Int(c.random.Int64N(limit.n))
	}
	return Real(c.random.Float64() * f)
}
