package classad

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/classad"
)

// command is one command of HTCondor's test files.
type command struct {
	line       int
	verb, rest string
}

// commands reads a test file. A command goes on while a bracket is open, and an ad until its end line.
func commands(t *testing.T, file string) []command {
	t.Helper()
	dir := os.Getenv("SOUK_TEST_DATA")
	if dir == "" {
		t.Skipf("set SOUK_TEST_DATA to a folder that holds classad/%s, from HTCondor's source", file)
	}
	var all []command
	lines := strings.Split(read(filepath.Join(dir, "classad", file)), "\n")
	for i := 0; i < len(lines); i++ {
		verb, rest, _ := strings.Cut(lines[i], " ")
		c := command{i + 1, verb, strings.TrimSpace(rest)}
		for verb == "eval" && strings.Count(c.rest, "[")+strings.Count(c.rest, "{") > strings.Count(c.rest, "]")+strings.Count(c.rest, "}") ||
			verb == "begin-classad" && !strings.HasPrefix(lines[i+1], "end-classad") {
			i++
			c.rest += "\n" + lines[i]
		}
		all = append(all, c)
	}
	return all
}

// outdated gives the lines of functional_tests.txt that HTCondor 25.7.2 itself fails, and what it and Souk do there.
var outdated = map[int]string{
	97:  "a subscript that names no attribute is undefined, no longer error",
	235: "the sum of an empty list is 0, no longer undefined",
	236: "the average of an empty list is 0, no longer undefined",
}

// regressed gives the lines that Souk passes and HTCondor 25.7.2 fails, since it makes a real of relTime("...").
var regressed = []int{58, 199, 200, 202}

var variable = regexp.MustCompile(`\$\w+`)

func TestFunctionalTests(t *testing.T) {
	variables := map[string]string{}
	var lines []int
	var claims []string
	for _, c := range commands(t, "functional_tests.txt") {
		if strings.Contains(c.rest, "$z") {
			continue // It was read from XML, which Souk does not read.
		}
		text := variable.ReplaceAllStringFunc(strings.TrimSuffix(c.rest, ";"), func(name string) string { return variables[name[1:]] })
		switch c.verb {
		case "eval":
			name, source, _ := strings.Cut(text, " = ")
			variables[name] = "(" + source + ")"
			must(classad.ParseExpr(source))
		case "same", "diff":
			if strings.Count(text, ")") > strings.Count(text, "(") {
				text = strings.TrimSuffix(text, ")") // a slip that HTCondor's tester does not notice
			}
			lines = append(lines, c.line)
			claims = append(claims, fmt.Sprintf("[p = {%s}; same = isList(p[0]) ? string(p[0]) is string(p[1]) : p[0] is p[1]].same is %t",
				text, c.verb == "same"))
		}
	}
	for i, claim := range claims {
		holds := classad.Env{Now: now}.Eval(must(classad.ParseExpr(claim))).IsTrue()
		if reason := outdated[lines[i]]; holds != (reason == "") {
			t.Errorf("line %d holds: %t. %s\n%s", lines[i], holds, reason, claim)
		}
	}
	t.Logf("%d cases, of which %d are outdated", len(claims), len(outdated))
	t.Run("in HTCondor", func(t *testing.T) {
		for i, answer := range ask(t, nil, claims) {
			if want := outdated[lines[i]] == "" && !slices.Contains(regressed, lines[i]); answer != fmt.Sprint(want) {
				t.Errorf("line %d is %s, want %t", lines[i], answer, want)
			}
		}
	})
}

// tokenUses puts each token that is not a binary operator into an expression.
var tokenUses = map[string]string{
	".": "a.b", "~": "~a", "!": "!a", "=": "[a = 1]", "?": "a ? b : c", ":": "a ? b : c", ";": "[a = 1; b = 2]",
	",": "{a, b}", "[": "a[b]", "]": "a[b]", "(": "(a)", ")": "(a)", "{": "{a}", "}": "{a}",
}

var tokenKinds = map[string]classad.Kind{
	"LEX_INTEGER_VALUE": classad.KindInt, "LEX_REAL_VALUE": classad.KindReal, "LEX_BOOLEAN_VALUE": classad.KindBool,
	"LEX_STRING_VALUE": classad.KindString, "LEX_UNDEFINED_VALUE": classad.KindUndefined, "LEX_ERROR_VALUE": classad.KindError,
	"LEX_IDENTIFIER": classad.KindUndefined,
}

// readsToken stands in for a test of the lexer, which is not exported.
func readsToken(token, class string) bool {
	kind, isValue := tokenKinds[class]
	source := tokenUses[token]
	if isValue {
		source = token
	} else if source == "" {
		source = "a " + token + " b"
	}
	x, err := classad.ParseExpr(source)
	if err != nil {
		return class == "LEX_TOKEN_ERROR"
	}
	return class != "LEX_TOKEN_ERROR" && x.String() == source && (!isValue || classad.Env{}.Eval(x).Kind() == kind)
}

func TestLibraryTests(t *testing.T) {
	ads, sources := map[string]*classad.Ad{}, map[string]string{}
	views := map[string]string{"root": "true"}
	evaluations := map[string][]string{}
	counts := map[string]int{}
	for _, c := range commands(t, "tests.txt") {
		f, holds := strings.Fields(c.rest), true
		switch c.verb {
		case "test-lexer-one-token":
			holds = readsToken(strings.Join(f[:len(f)-1], " "), f[len(f)-1])
		case "begin-classad":
			sources[f[0]] = strings.TrimPrefix(c.rest, f[0])
			ads[f[0]] = must(classad.ParseAd(sources[f[0]]))
		case "print-classad":
			holds = must(classad.ParseAd(ads[f[0]].String())).String() == ads[f[0]].String()
		case "evaluate": // The file gives no result, so HTCondor must.
			source := strings.TrimSuffix(f[1], ";")
			if strings.Contains(source, `"].`) { // HTCondor loses a["b"].c, as cases.txt lists, so it gets a.b.c.
				env, was := classad.Env{My: ads[f[0]]}, must(classad.ParseExpr(source))
				source = strings.NewReplacer(`["`, ".", `"]`, "").Replace(source)
				holds = env.Eval(was) == env.Eval(must(classad.ParseExpr(source)))
			}
			evaluations[f[0]] = append(evaluations[f[0]], source)
		case "test-match":
			env := classad.Env{My: ads[f[1]], Target: ads[f[2]]}
			holds = map[string]bool{
				"symmetricMatch":   env.Match(),
				"rightMatchesLeft": env.Attr("Requirements").IsTrue(),
				"leftMatchesRight": env.Swap().Attr("Requirements").IsTrue(),
			}[f[0]] == (f[3] == "ExpectMatch")
		case "create-subview":
			views[f[2]] = views[f[1]] + " && " + strings.Join(f[3:], " ")
			continue
		case "check-in-view":
			unmet := classad.Env{Target: ads[f[2]]}.Unmet(must(classad.ParseExpr(views[f[1]])))
			holds = (unmet == nil) == (f[3] == "ExpectIn")
		default:
			continue
		}
		if counts[c.verb]++; !holds {
			t.Errorf("line %d fails: %s %s", c.line, c.verb, c.rest)
		}
	}
	t.Log(counts)
	t.Run("in HTCondor", func(t *testing.T) {
		for name, expressions := range evaluations {
			compare(t, classad.Env{My: ads[name], Now: now}, []string{sources[name]}, expressions)
		}
	})
}
