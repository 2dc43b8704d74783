package classad

import (
	"math"
	"strings"
	"time"
)

// Env is everything that an evaluation can see. Any field may be left zero.
type Env struct {
	// My and Target are the two parties. A bare name that My lacks is looked up in Target.
	My, Target *Ad
	// Now is the time, and its location the local zone. If it is zero, asking for the time gives error.
	Now time.Time
	// Seed decides what random() returns.
	Seed uint64
}

// Swap returns env as the other party sees it.
func (env Env) Swap() Env {
	env.My, env.Target = env.Target, env.My
	return env
}

// Eval evaluates x as if it were an attribute of My. A nil x is undefined.
func (env Env) Eval(x *Expr) Value {
	if x == nil {
		return Value{}
	}
	e := newEvaluator(env)
	return e.result(x)
}

// Attr evaluates My's own attribute, and never one of Target's in its place.
func (env Env) Attr(name string) Value {
	if x := env.My.Expr(name); x != nil {
		return env.Eval(x)
	}
	return Value{s: name}
}

// Match reports whether the attribute Requirements of each party is true of the other.
func (env Env) Match() bool {
	return env.Attr("requirements").IsTrue() && env.Swap().Attr("requirements").IsTrue()
}

// Rank evaluates a preference, where more is better. True counts as 1, and what is not a number as 0.
func (env Env) Rank(x *Expr) float64 {
	if f, ok := env.Eval(x).number(); ok && !math.IsNaN(f) {
		return f
	}
	return 0
}

// Unmet is the part of a requirement that is not true.
type Unmet struct {
	Clause *Expr
	Value  Value
}

// Unmet returns the first of the clauses joined by && that is not true. It returns nil if the requirement is true or nil.
func (env Env) Unmet(requirement *Expr) *Unmet {
	if requirement == nil {
		return nil
	}
	return newEvaluator(env).unmet(requirement)
}

func (e *evaluator) unmet(x *Expr) *Unmet {
	if x.op != opAnd && x.op != opParens {
		if v := e.result(x); !v.IsTrue() {
			return &Unmet{x, v}
		}
		return nil
	}
	// Counted as eval counts them, so that the two agree at the limits too.
	e.enter()
	defer e.leave()
	for _, part := range x.args {
		if u := e.unmet(part); u != nil {
			return u
		}
	}
	return nil
}

// String is a short sentence for a refusal, such as "gpus >= 2 is undefined: gpus is not defined".
func (u *Unmet) String() string {
	const longest = 200
	clause := u.Clause.String()
	if len(clause) > longest {
		clause = strings.ToValidUTF8(clause[:longest], "") + "..."
	}
	if _, ok := u.Value.Bool(); ok {
		return clause + " is false"
	}
	if !u.Value.absent() {
		return clause + " is " + u.Value.kind.String() + ", not true or false"
	}
	return strings.TrimSuffix(clause+" is "+u.Value.kind.String()+": "+u.Value.Why(), ": ")
}
