package classad

import (
	"flag"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
}

func anyBytes() *rapid.Generator[string] {
	return rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
}

func drawValue(t *rapid.T, depth int) Value {
	switch rapid.IntRange(0, 5+min(depth, 2)).Draw(t, "kind") {
	case 0:
		return rapid.SampledFrom([]Value{{}, failure(""), Bool(true), Bool(false)}).Draw(t, "word")
	case 1:
		return Int(rapid.Int64().Draw(t, "int"))
	case 2:
		return Real(rapid.Float64().Draw(t, "real"))
	case 3:
		return String(anyBytes().Draw(t, "string"))
	case 4:
		zone := time.FixedZone("", rapid.IntRange(-86399, 86399).Draw(t, "zone"))
		return Time(time.Unix(rapid.Int64Range(-6e10, 2e11).Draw(t, "time"), 0).In(zone))
	case 5:
		return Duration(time.Duration(rapid.Int64().Draw(t, "duration")))
	case 6:
		return List(drawValue(t, depth-1), drawValue(t, depth-1))
	}
	name := anyBytes().Filter(func(s string) bool { return len(s) <= MaxNameBytes }).Draw(t, "name")
	return Record(NewAd(map[string]Value{name: drawValue(t, depth-1)}))
}

func TestValuesSurvivePrinting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := drawValue(t, 3)
		got := Env{}.Eval(expr(v.String()))
		if got.String() != v.String() || v.list == nil && v.ad == nil && got != v {
			t.Fatalf("%v came back as %v", v, got)
		}
	})
}

var (
	leaves = strings.Fields(`0 1 2.5 1e300 -9223372036854775808 true undefined error "" "a,b" "(a)|%c\\1" "<" 'a-b'
		cpus tags disk queues loop memory TARGET MY parent .cpus absTime(0) relTime(1.5)`)
	shapes = strings.Split(`(@),-@,!@,~@,+@,@ .name,@[@],@ ? @ : @,@ ?: @,@ ? : @,{},{@},[a = @; b = a],@ && @`, ",")
)

func drawSource(t *rapid.T, depth int) string {
	var shape string
	switch rapid.IntRange(0, min(depth, 1)*3).Draw(t, "form") {
	case 0:
		return rapid.SampledFrom(leaves).Draw(t, "leaf")
	case 1:
		shape = rapid.SampledFrom(shapes).Draw(t, "shape")
	case 2:
		shape = "@ " + operators[rapid.IntRange(int(opOr), int(opRemainder)).Draw(t, "operator")].text + " @"
	case 3:
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(builtins))).Draw(t, "function")
		n := max(0, len(builtins[name].params)-rapid.IntRange(0, 2).Draw(t, "left off"))
		shape = name + "(" + strings.TrimSuffix(strings.Repeat("@,", n), ",") + ")"
	}
	for strings.Contains(shape, "@") {
		shape = strings.Replace(shape, "@", drawSource(t, depth-1), 1)
	}
	return shape
}

func sameTree(a, b *Expr) bool {
	return a.op == b.op && a.name == b.name && (a.op == opRecord || a.val == b.val) &&
		slices.EqualFunc(a.parts(), b.parts(), sameTree)
}

// checkExpr tests what holds for every expression.
func checkExpr(t interface{ Fatalf(string, ...any) }, env Env, x *Expr) {
	text := x.String()
	if again, err := ParseExpr(text); len(text) <= MaxExprBytes && (err != nil || !sameTree(x, again)) {
		t.Fatalf("%s came back as %v, %v", text, again, err)
	}
	v, unmet := env.Eval(x), env.Unmet(x)
	if v.IsTrue() != (unmet == nil) {
		t.Fatalf("%s is %v, but unmet is %v", text, v, unmet)
	}
	if again := env.Eval(x); again.String() != v.String() {
		t.Fatalf("%s is %v, and then %v", text, v, again)
	}
	checkPrintable(t, text+v.String()+v.Why())
	for _, ref := range x.Refs() {
		if ref.Pos.Line < 1 {
			t.Fatalf("%s refers to %v", text, ref)
		}
	}
}

func checkPrintable(t interface{ Fatalf(string, ...any) }, text string) {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		t.Fatalf("%q is not safe to print", text)
	}
}

func TestGeneratedExpressions(t *testing.T) {
	env := sampleEnv()
	rapid.Check(t, func(t *rapid.T) { checkExpr(t, env, expr(drawSource(t, 4))) })
}

func FuzzParse(f *testing.F) {
	for _, row := range cases() {
		f.Add(row[0])
	}
	f.Add(read("testdata/my.ad"))
	f.Add("\ufeffa = \"C:\\\"\r\nb = a # c")
	env := sampleEnv()
	f.Fuzz(func(t *testing.T, source string) {
		if x, err := ParseExpr(source); err == nil {
			checkExpr(t, env, x)
		}
		parsed, err := ParseAd(source)
		if err != nil {
			checkPrintable(t, err.Error())
			return
		}
		text := parsed.String()
		if again, err := ParseAd(text); len(text) <= MaxAdBytes && (err != nil || again.String() != text) {
			t.Fatalf("%s came back as %v, %v", text, again, err)
		}
		for _, a := range parsed.Attrs() {
			checkExpr(t, Env{My: parsed, Target: env.My}, a.Expr)
		}
	})
}
