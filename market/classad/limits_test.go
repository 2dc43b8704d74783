package classad

import (
	"fmt"
	"strings"
	"testing"
)

func TestParserLimits(t *testing.T) {
	for _, shape := range [][2]string{
		{"(", ")"}, {"{", "}"}, {"[a=", "]"}, {"f(", ")"}, {"!", ""}, {"a||", ""}, {"", ".a"}, {"a?:", ""}, {"a?b:", ""},
	} {
		nest := func(n int) string { return strings.Repeat(shape[0], n) + "x" + strings.Repeat(shape[1], n) }
		if _, err := ParseExpr(nest(MaxNesting)); err != nil {
			t.Errorf("%s at the limit: %v", nest(2), err)
		}
		for _, n := range []int{MaxNesting + 1, MaxExprBytes / 5} {
			if _, err := ParseExpr(nest(n)); err == nil || !strings.Contains(err.Error(), "nested or chained") {
				t.Errorf("%s, %d deep: %v", nest(2), n, err)
			}
		}
	}
	checkErrors(t, ParseExpr, map[string]string{
		strings.Repeat(" ", MaxExprBytes+1): "1:1 the text has 16385 bytes, and the limit is 16384",
		strings.Repeat("a", MaxNameBytes+1): "1:1 a name is longer",
	})
	checkErrors(t, ParseAd, map[string]string{strings.Repeat(" ", MaxAdBytes+1): "1:1 the text has"})
}

// chain defines a0 as first, and each of n more attributes by step, in which @ is the one before. The last is x.
func chain(first, step string, n int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "x = a%d; a0 = %s;", n, first)
	for i := range n {
		fmt.Fprintf(&b, "a%d = %s;", i+1, strings.ReplaceAll(step, "@", fmt.Sprint("a", i)))
	}
	return b.String()
}

func times(item string, n int) string { return "{" + strings.Repeat(item+",", n-1) + item + "}" }

// endless repeats work until the steps run out. It may use s, a long string.
func endless(work string) string {
	return `s = "` + strings.Repeat("a", 20_000) + `";` + chain("isError("+work+")", "@ + @", 40)
}

var costly = map[string]struct{ source, why string }{
	"doubling work":    {chain("1", "@ + @", 60), "100000 steps"},
	"doubling string":  {chain(`"ab"`, `replace(".+", @, "\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0")`, 9), "string grows"},
	"doubling list":    {chain("1", "{@, @}", 60), "100000 steps"},
	"long chain":       {chain("1", "@", MaxDepth), "2000 deep"},
	"hidden cycle":     {"x = isError(y) || true; y = 1 + z; z = y", "in terms of itself"},
	"eval cycle":       {`x = eval("x")`, "x is defined in terms of itself"},
	"list in itself":   {"x = {x}", "2000 deep"},
	"select in itself": {"l = {l}; x = l.a", "2000 deep"},
	"long separator":   {endless("join(s, " + times("1", 5000) + ")"), "string grows"},
	"long list":        {`x = split("` + strings.Repeat("a ", MaxListItems+1) + `")`, "list grows"},
	"shared text":      {`x = ` + times("MY", 5000), "prints as more"},
	"printing":         {endless("string(MY)"), "100000 steps"},
	"comparing":        {endless("s == s"), "100000 steps"},
	"parsing":          {endless(`eval("` + times("a", 2000) + `")`), "100000 steps"},
	"numbers":          {endless(`real("` + strings.Repeat("1", 300) + `")`), "100000 steps"},
	"formatting":       {endless(`formatTime(0, "` + strings.Repeat("%c", 500) + `")`), "100000 steps"},
	"splitting times":  {endless(`splitTime(0)`), "100000 steps"},
	"misusing calls":   {endless(`pow()`), "100000 steps"},
	"long pattern":     {endless("regexp(s, s)"), "pattern is longer"},
	"large pattern":    {endless(`regexp("` + strings.Repeat("a{1000}", 200) + `", "")`), "100000 steps"},
	"compiling":        {endless(`regexp("^` + strings.Repeat(`[\\001-\\777]?`, 100) + `$", "", "i")`), "100000 steps"},
	"matching":         {endless(`regexp("(a*)*(a|aa)*b", s)`), "100000 steps"},
	"rereading":        {endless(`replaceAll("a*b|a", s, "")`), "100000 steps"},
}

func TestEvaluationLimits(t *testing.T) {
	for name, c := range costly {
		if v := (Env{My: ad(c.source)}).Attr("x"); v.Kind() != KindError || !strings.Contains(v.Why(), c.why) {
			t.Errorf("%s gave %.40s (%s), want an error with %q", name, v, v.Why(), c.why)
		}
	}
}

func BenchmarkCostly(b *testing.B) {
	for name, c := range costly {
		b.Run(name, func(b *testing.B) {
			env := Env{My: ad(c.source)}
			b.ReportAllocs()
			for b.Loop() {
				env.Attr("x")
			}
		})
	}
}
