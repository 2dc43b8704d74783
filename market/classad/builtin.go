package classad

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// builtin is a function of the language.
type builtin struct {
	// params has a letter for each argument: s string, i integer, l list, t anything as its text, n anything that
	// converts to a number, v anything as it is, x not evaluated. A lone * stands for any number of x.
	params   string
	optional int // how many may be left off the end
	absent   absentRule
	run      func(call) Value
}

// absentRule is what a function makes of undefined and error arguments. HTCondor's functions follow no single rule.
type absentRule uint8

const (
	byType        absentRule = iota // they are a wrong type like any other, except for a v
	undefinedWins                   // the result is undefined, or else error
	errorWins                       // the result is error, or else undefined
)

// call is one use of a builtin, whose arguments have been checked against its params.
type call struct {
	*evaluator
	x    *Expr
	in   *Ad
	args []Value
}

// builtins is keyed in lower case. It is filled in by init because eval() leads back to it.
var builtins map[string]*builtin

func init() {
	builtins = map[string]*builtin{
		"isundefined": isKind(KindUndefined),
		"iserror":     isKind(KindError),
		"isboolean":   isKind(KindBool),
		"isinteger":   isKind(KindInt),
		"isreal":      isKind(KindReal),
		"isstring":    isKind(KindString),
		"islist":      isKind(KindList),
		"isclassad":   isKind(KindRecord),
		"isabstime":   isKind(KindTime),
		"isreltime":   isKind(KindDuration),

		"ifthenelse": {"xxx", 0, byType, func(c call) Value { return c.choose(c.x.args, c.in) }},
		"eval":       {"t", 0, byType, evalText},
		"unparse":    {"x", 0, byType, unparse},
		"debug":      {"v", 0, byType, firstArgument},
		"string":     {"t", 0, errorWins, firstArgument},
		"bool":       {"v", 0, errorWins, toBool},
		"real":       {"n", 0, errorWins, func(c call) Value { return Real(c.real(0)) }},
		"int":        {"n", 0, errorWins, rounder(math.Trunc)},

		"floor":    {"n", 0, byType, rounder(math.Floor)},
		"ceil":     {"n", 0, byType, rounder(math.Ceil)},
		"ceiling":  {"n", 0, byType, rounder(math.Ceil)},
		"round":    {"n", 0, byType, rounder(math.RoundToEven)},
		"pow":      {"nn", 0, byType, pow},
		"quantize": {"nv", 0, byType, quantize},
		"random":   {"v", 1, byType, random},

		"size":              {"v", 0, errorWins, size},
		"sum":               {"l", 0, errorWins, overList(sum)},
		"avg":               {"l", 0, errorWins, overList(average)},
		"min":               {"l", 0, errorWins, overList(extreme(opLess))},
		"max":               {"l", 0, errorWins, overList(extreme(opGreater))},
		"member":            {"vl", 0, undefinedWins, member(opEqual)},
		"identicalmember":   {"vv", 0, byType, member(opIs)},
		"anycompare":        {"vvv", 0, byType, compareItems(true)},
		"allcompare":        {"vvv", 0, byType, compareItems(false)},
		"evalineachcontext": {"xv", 0, byType, evalInEach},
		"countmatches":      {"xv", 0, byType, countMatches},

		"strcat":           {"*", 0, byType, strcat},
		"join":             {"*", 0, byType, join},
		"tolower":          {"t", 0, errorWins, changeCase(lowerByte)},
		"toupper":          {"t", 0, errorWins, changeCase(upperByte)},
		"substr":           {"sii", 1, undefinedWins, substr},
		"strcmp":           {"tt", 0, undefinedWins, order(strings.Compare)},
		"stricmp":          {"tt", 0, undefinedWins, order(compareFolded)},
		"versioncmp":       {"tt", 0, undefinedWins, order(compareVersions)},
		"versionlt":        {"tt", 0, undefinedWins, versionIs(opLess)},
		"versionle":        {"tt", 0, undefinedWins, versionIs(opAtMost)},
		"versioneq":        {"tt", 0, undefinedWins, versionIs(opEqual)},
		"versionge":        {"tt", 0, undefinedWins, versionIs(opAtLeast)},
		"versiongt":        {"tt", 0, undefinedWins, versionIs(opGreater)},
		"version_in_range": {"vvv", 0, byType, versionInRange},
		"split":            {"ss", 1, byType, split},
		"splitusername":    {"s", 0, byType, splitAtSign(false)},
		"splitslotname":    {"s", 0, byType, splitAtSign(true)},

		"stringlistsize":          {"ss", 1, byType, func(c call) Value { return Int(len(c.words(0, 1))) }},
		"stringlistsum":           {"ss", 1, byType, overWords(sum, Real(0))},
		"stringlistavg":           {"ss", 1, byType, overWords(average, Real(0))},
		"stringlistmin":           {"ss", 1, byType, overWords(extreme(opLess), Value{})},
		"stringlistmax":           {"ss", 1, byType, overWords(extreme(opGreater), Value{})},
		"stringlistmember":        {"vvv", 1, byType, inWords(oneWord, false)},
		"stringlistimember":       {"vvv", 1, byType, inWords(oneWord, true)},
		"stringlistsubsetmatch":   {"vvv", 1, byType, inWords(eachWord, false)},
		"stringlistisubsetmatch":  {"vvv", 1, byType, inWords(eachWord, true)},
		"stringlistsintersect":    {"sss", 1, errorWins, wordsIntersect},
		"stringlist_regexpmember": {"ssss", 2, byType, wordMatches},

		"regexp":       {"sss", 1, errorWins, matches},
		"regexpmember": {"sls", 1, errorWins, itemMatches},
		"regexps":      {"ssss", 1, errorWins, substitute("")},
		"replace":      {"ssss", 1, errorWins, substitute("f")},
		"replaceall":   {"ssss", 1, errorWins, substitute("fg")},

		"time":           {"", 0, byType, func(c call) Value { return c.unixTime() }},
		"currenttime":    {"", 0, byType, absTime},
		"daytime":        {"", 0, byType, ofNow(sinceMidnight)},
		"timezoneoffset": {"", 0, byType, ofNow(zoneOffset)},
		"abstime":        {"vv", 2, byType, absTime},
		"reltime":        {"v", 0, errorWins, relTime},
		"splittime":      {"v", 0, errorWins, splitTime},
		"formattime":     {"vs", 2, byType, formatTime},
		"interval":       {"n", 0, byType, interval},
		"getyear":        timeField(time.Time.Year, nil),
		"getmonth":       timeField(func(t time.Time) int { return int(t.Month()) }, nil),
		"getdayofyear":   timeField(func(t time.Time) int { return t.YearDay() - 1 }, nil),
		"getdayofmonth":  timeField(time.Time.Day, nil),
		"getdayofweek":   timeField(func(t time.Time) int { return int(t.Weekday()) }, nil),
		"getdays":        timeField(nil, func(d clock) int64 { return d.days }),
		"gethours":       timeField(time.Time.Hour, func(d clock) int64 { return d.hours }),
		"getminutes":     timeField(time.Time.Minute, func(d clock) int64 { return d.minutes }),
		"getseconds":     timeField(time.Time.Second, func(d clock) int64 { return d.seconds }),
	}
}

// badCall says why the call x can only give error, or is empty.
func (x *Expr) badCall() string {
	if x.fn == nil {
		return "there is no function " + quoteName(x.name)
	}
	most, n := len(x.fn.params), len(x.args)
	least := most - x.fn.optional
	switch {
	case x.fn.params == "*", least <= n && n <= most:
		return ""
	case least < most:
		return fmt.Sprintf("%s takes %d to %d arguments, not %d", x.name, least, most, n)
	case most == 1:
		return fmt.Sprintf("%s takes 1 argument, not %d", x.name, n)
	}
	return fmt.Sprintf("%s takes %d arguments, not %d", x.name, most, n)
}

func (e *evaluator) call(x *Expr, in *Ad) Value {
	if fault := x.badCall(); fault != "" {
		return failure(fault)
	}
	c := call{evaluator: e, x: x, in: in}
	if x.fn.params != "*" {
		c.args = make([]Value, len(x.args))
	}
	for i := range c.args {
		if x.fn.params[i] != 'x' {
			c.args[i] = e.eval(x.args[i], in)
			e.spend(1 + len(c.args[i].s)/bytesPerStep)
		}
	}
	if v, done := c.checkArguments(); done || e.stopped() {
		return v
	}
	v := x.fn.run(c)
	if v.kind == KindString && e.fits(len(v.s)) {
		e.spend(len(v.s) / bytesPerStep)
	}
	return v
}

// checkArguments converts the arguments, or returns the result that they lead to without running the function.
func (c call) checkArguments() (result Value, done bool) {
	if rule := c.x.fn.absent; rule != byType {
		prefer := KindError
		if rule == undefinedWins {
			prefer = KindUndefined
		}
		if v, ok := firstAbsent(prefer, c.args...); ok {
			return v, true
		}
	}
	for i, v := range c.args {
		ok := true
		switch c.x.fn.params[i] {
		case 's':
			ok = v.kind == KindString
		case 'i':
			ok = v.kind == KindInt
		case 'l':
			ok = v.kind == KindList
		case 't':
			c.args[i], ok = c.text(v), !v.absent()
		case 'n':
			_, ok = c.toReal(v)
		}
		if !ok {
			return c.refuse(v), true
		}
	}
	return Value{}, false
}

// refuse returns the error for a value that the function cannot use.
func (c call) refuse(v Value) Value {
	switch {
	case v.kind == KindError:
		return v
	case v.Why() != "":
		return failure(c.x.name + " cannot take undefined, and " + v.Why())
	}
	return failure(c.x.name + " cannot take " + v.kind.String() + " here")
}

// pass is refuse for a function that hands undefined on.
func (c call) pass(v Value) Value {
	if v.kind == KindUndefined {
		return v
	}
	return c.refuse(v)
}

// option returns the string argument i, or usual if it is left off or undefined.
func (c call) option(i int, usual string) string {
	if i < len(c.args) && c.args[i].kind == KindString {
		return c.args[i].s
	}
	return usual
}

func isKind(k Kind) *builtin {
	return &builtin{"v", 0, byType, func(c call) Value { return Bool(c.args[0].kind == k) }}
}

func firstArgument(c call) Value { return c.args[0] }

func evalText(c call) Value {
	if !c.spend(4 * len(c.args[0].s)) {
		return Value{}
	}
	x, err := ParseExpr(c.args[0].s)
	if err != nil {
		return failure("the text given to eval is not an expression")
	}
	return c.eval(x, c.in)
}

func unparse(c call) Value {
	x := c.x.args[0]
	if x.op != opName && x.op != opSelect && x.op != opRootName {
		return failure("unparse takes the name of an attribute")
	}
	if a := c.in.find(x.key); a != nil && x.op == opName {
		return c.source(a.Expr)
	}
	return String("")
}
