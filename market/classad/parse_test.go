package classad

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAdSyntaxes(t *testing.T) {
	const plain = `[a = 1; b = "x"]`
	for source, want := range map[string]string{
		`[ a = 1; b = "x" ]`:                          plain,
		"// c\n[a = 1;; /* c */ b = \"x\";];\n":       plain,
		"a = 1; // c\nb = \"x\";":                     plain,
		`a = 1; b = "x"`:                              plain,
		"# c; c\na = 1\n\nb = \"x\"  # c":             plain,
		"\ufeffa = 1\r\nb = \"x\"\r\n":                plain,
		"\ufeff[a = 1; // c\r\nb = \"x\"]\r\n":        plain,
		"a = 1 // c\rb = \"x\"\r":                     plain,
		"a = 0\nb = \"x\"\na = 1":                     plain,
		"a = 1 +\n  2\nb = [c = 1; d = 2]":            `[a = 1 + 2; b = [c = 1; d = 2]]`,
		`a = "C:\new\"` + "\r\n" + `b = "say \"x\"."`: `[a = "C:\\new\\"; b = "say \"x\"."]`,
		`a = "C:\\new\\"; b = "\t"`:                   `[a = "C:\\new\\"; b = "\t"]`,
		`'a b' = "“x”"; 'true' = a=!=b`:               `['a b' = "“x”"; 'true' = a isnt b]`,
		"":                                            "[]",
	} {
		if got, err := ParseAd(source); err != nil || got.String() != want {
			t.Errorf("%q gave %v, %v; want %s", source, got, err, want)
		}
	}
}

func checkErrors[T any](t *testing.T, parse func(string) (T, error), wants map[string]string) {
	t.Helper()
	for source, want := range wants {
		_, err := parse(source)
		e, ok := errors.AsType[*SyntaxError](err)
		if !ok || !strings.HasPrefix(fmt.Sprintf("%d:%d %s", e.Pos.Line, e.Pos.Column, e.Msg), want) {
			t.Errorf("%.60q\n got %v\nwant %s", source, err, want)
		}
	}
}

func TestExprErrors(t *testing.T) {
	checkErrors(t, ParseExpr, map[string]string{
		``:                 `1:1 expected a value, found the end`,
		`gpus = 2`:         `1:6 expected an operator or the end, found "=": to compare, write ==`,
		`a AND b`:          `1:3 expected an operator or the end, found the name AND: write &&`,
		`memory > 4G`:      `1:10 a number is decimal and takes no unit`,
		`hour > 08`:        `1:8 an integer cannot start with 0`,
		`1. + 2`:           `1:1 a digit must follow`,
		`1e400`:            `1:1 this number is too large`,
		`(a &&` + "\n(b)":  `2:4 expected ")" for the "(" at line 1, column 1, found the end`,
		`a ? b`:            `1:6 expected ":" for the "?" at line 1, column 3`,
		`{1,}`:             `1:4 expected a value, found "}"`,
		`a.true`:           `1:3 expected the name of an attribute, found a boolean`,
		`"é" == “x”`:       `1:8 a curly quote`,
		`a == "x”`:         `1:8 a curly quote`,
		`a == "x`:          `1:6 this " is not closed`,
		"a\u00a0> 1":       `1:2 a no-break space or invisible character (U+00A0)`,
		"a – 1":            `1:3 a typographic dash`,
		"a ≥ 1":            `1:3 unexpected character '≥'`,
		"a \x1b":           `1:3 unexpected character '\x1b'`,
		"a \xe9":           `1:3 this is not UTF-8`,
		"a /* b":           `1:3 this comment has no closing */`,
		"\ufeffa +\r\n\t*": `2:2 expected a value`,
	})
}

func TestAdErrors(t *testing.T) {
	checkErrors(t, ParseAd, map[string]string{
		"a = 1;\nb = 2\nc = 3;": `3:1 expected an operator or ";", found the name c`,
		"a = 1\nb = 2;\n":       `2:6 end every attribute with ";", or none`,
		"a = 1\nb = 2 3\n":      `2:7 expected an operator or a new line`,
		"a = 1\nb: 2\n":         `2:2 expected "=" after b`,
		"[a = 1;\nb = 2":        `2:6 expected "]" for the "[" at line 1, column 1`,
		"[a = 1] [b = 2]":       `1:9 expected the end after the ad`,
		"a = 1;\r\nb = ‘x’;":    `2:5 a curly quote`,
		"\xff\xfea\x00":         `1:1 this is UTF-16`,
	})
}

func TestCheck(t *testing.T) {
	check := func(source string) (string, error) { return "", expr(source).Check() }
	checkErrors(t, check, map[string]string{
		`1 + [a = membr(1, l)].a`: `1:10 there is no function membr`,
		`size()`:                  `1:1 size takes 1 argument, not 0`,
		`pow(1)`:                  `1:1 pow takes 2 arguments, not 1`,
		`strcat(substr(s))`:       `1:8 substr takes 2 to 3 arguments, not 1`,
	})
	if _, err := check(typical); err != nil {
		t.Error(err)
	}
}

func TestRefs(t *testing.T) {
	got := expr(`Cpus + cpus + MY.a + other.b.c + TARGET["d"] + size(e) + CurrentTime` + "\n" +
		`+ [f = 1; g = f + h + TARGET.f].g + countMatches(i, j) + .k`).Refs()
	want := []Ref{
		{"Cpus", ScopeEither, Pos{1, 1}}, {"a", ScopeMy, Pos{1, 15}}, {"b", ScopeTarget, Pos{1, 22}},
		{"d", ScopeTarget, Pos{1, 34}}, {"e", ScopeEither, Pos{1, 53}}, {"h", ScopeEither, Pos{2, 19}},
		{"f", ScopeTarget, Pos{2, 23}}, {"j", ScopeEither, Pos{2, 53}}, {"k", ScopeMy, Pos{2, 58}},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
