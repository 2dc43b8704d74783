package classad

import (
	"math"
	"time"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds of value.
const (
	KindUndefined Kind = iota
	KindError
	KindBool
	KindInt
	KindReal
	KindString
	KindList
	KindRecord
	KindTime
	KindDuration
)

// String names the kind as a sentence would: "an integer".
func (k Kind) String() string {
	return [...]string{"undefined", "error", "a boolean", "an integer", "a real", "a string", "a list", "a record",
		"a time", "a duration"}[k]
}

// Value is the result of an evaluation. The zero Value is undefined.
type Value struct {
	kind Kind
	zone int32  // a time's seconds east of UTC
	n    int64  // a boolean, an integer, a time's Unix seconds, or the bits of a real or of a duration's seconds
	s    string // a string, the cause of an error, or the name that was not defined
	list *Expr  // a list's items, which are evaluated only when they are used
	ad   *Ad    // a record, or the scope of a list's items
}

// Bool makes a boolean.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, n: 1}
	}
	return Value{kind: KindBool}
}

// Int makes an integer.
func Int[T ~int | ~int32 | ~int64](n T) Value { return Value{kind: KindInt, n: int64(n)} }

// Real makes a real.
func Real(f float64) Value { return Value{kind: KindReal, n: int64(math.Float64bits(f))} }

// String makes a string. Its text is never read as an expression.
func String(s string) Value { return Value{kind: KindString, s: s} }

// List makes a list.
func List(items ...Value) Value {
	list := &Expr{op: opList, args: make([]*Expr, len(items))}
	for i, v := range items {
		list.args[i] = &Expr{val: v}
	}
	return Value{kind: KindList, list: list}
}

// Strings makes a list of strings.
func Strings(texts ...string) Value {
	items := make([]Value, len(texts))
	for i, s := range texts {
		items[i] = String(s)
	}
	return List(items...)
}

// Record makes a record.
func Record(ad *Ad) Value { return Value{kind: KindRecord, ad: ad.orEmpty()} }

// Time makes an absolute time, in whole seconds. It is error outside the years 0 to 9999.
func Time(t time.Time) Value {
	_, zone := t.Zone()
	if t.Year() < 0 || t.Year() > 9999 {
		return errTimeRange
	}
	return Value{kind: KindTime, n: t.Unix(), zone: int32(zone)}
}

// Duration makes a relative time.
func Duration(d time.Duration) Value { return seconds(d.Seconds()) }

// maxSeconds is more than any two times are apart.
const maxSeconds = 1e12

var errTimeRange = failure("a time is out of range")

func seconds(f float64) Value {
	if math.IsNaN(f) || math.Abs(f) > maxSeconds {
		return errTimeRange
	}
	return Value{kind: KindDuration, n: Real(f).n}
}

func failure(cause string) Value { return Value{kind: KindError, s: cause} }

// Kind returns the type of v.
func (v Value) Kind() Kind { return v.kind }

// Bool returns a boolean, or whether a number is other than zero.
func (v Value) Bool() (b, ok bool) {
	f, ok := v.number()
	return ok && f != 0, ok
}

// IsTrue reports whether v meets a requirement. Undefined and error do not.
func (v Value) IsTrue() bool {
	b, _ := v.Bool()
	return b
}

// Int returns an integer.
func (v Value) Int() (int64, bool) {
	if v.kind != KindInt {
		return 0, false
	}
	return v.n, true
}

// Real returns a real or an integer, unless it is infinite or NaN.
func (v Value) Real() (float64, bool) {
	f, ok := v.number()
	if !ok || v.kind == KindBool || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, false
	}
	return f, true
}

// Text returns a string's own bytes. String returns it quoted, and safe to print.
func (v Value) Text() (string, bool) {
	if v.kind != KindString {
		return "", false
	}
	return v.s, true
}

// List returns the items of a list.
func (v Value) List() ([]Value, bool) {
	if v.kind != KindList {
		return nil, false
	}
	items := make([]Value, len(v.list.args))
	for i, x := range v.list.args {
		items[i] = x.val // Every list that leaves the package has been settled.
	}
	return items, true
}

// Ad returns a record. Used in an Env, it still sees the attributes of the records around it.
func (v Value) Ad() (*Ad, bool) {
	if v.kind != KindRecord {
		return nil, false
	}
	return v.ad, true
}

// Time returns an absolute time.
func (v Value) Time() (time.Time, bool) {
	if v.kind != KindTime {
		return time.Time{}, false
	}
	return v.time(), true
}

// Duration returns a relative time, if a time.Duration can hold it.
func (v Value) Duration() (time.Duration, bool) {
	if v.kind != KindDuration {
		return 0, false
	}
	n, ok := truncate(math.Round(v.float() * float64(time.Second))).Int()
	return time.Duration(n), ok
}

// Why says what made v undefined or error, such as "gpus is not defined", or is empty. It is safe to print.
func (v Value) Why() string {
	switch {
	case v.kind == KindUndefined && v.s != "":
		return quoteName(v.s) + " is not defined"
	case v.kind == KindError:
		return v.s
	}
	return ""
}

func (v Value) float() float64 { return math.Float64frombits(uint64(v.n)) }

func (v Value) time() time.Time { return time.Unix(v.n, 0).In(time.FixedZone("", int(v.zone))) }

// whole reports whether arithmetic takes v as an integer.
func (v Value) whole() bool { return v.kind == KindInt || v.kind == KindBool }

// number returns what arithmetic takes v for.
func (v Value) number() (float64, bool) {
	if v.whole() {
		return float64(v.n), true
	}
	return v.float(), v.kind == KindReal
}

// absent reports whether v is undefined or error.
func (v Value) absent() bool { return v.kind <= KindError }
