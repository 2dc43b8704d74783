package classad

import (
	"cmp"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/test/clusters"
)

const testdata = "../../market/classad/testdata/"

// Both evaluators work in a zone two hours east of UTC, so that a mix-up of zones shows.
const posixZone = "EET-2"

var now = time.Date(2030, 1, 31, 18, 0, 0, 0, time.FixedZone("", 2*3600))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func read(path string) string { return string(must(os.ReadFile(path))) }

// parties are the arguments that give classad_eval the ads of partiesEnv.
var parties = []string{"-my-file", testdata + "my.ad", "-target-file", testdata + "target.ad"}

func partiesEnv() classad.Env {
	return classad.Env{My: must(classad.ParseAd(read(parties[1]))), Target: must(classad.ParseAd(read(parties[3]))), Now: now}
}

// ask returns what classad_eval prints for each source, or "refused" or "fails". The setup arguments go first.
func ask(t *testing.T, setup, sources []string) []string {
	t.Helper()
	clusters.Require(t)
	bin := filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), os.Getenv("HOME")+"/.cache"), "souk-htcondor", "bin")
	var answers []string
	for len(answers) < len(sources) {
		// The script's first line names the system's Python, which lacks its modules.
		cmd := exec.Command(filepath.Join(bin, "python"), "-u", filepath.Join(bin, "classad_eval"), "-quiet")
		cmd.Env = []string{"CONDOR_CONFIG=ONLY_ENV", "TZ=" + posixZone}
		cmd.Args = append(cmd.Args, setup...)
		for _, source := range sources[len(answers):min(len(answers)+2000, len(sources))] {
			cmd.Args = append(cmd.Args, "("+source+")") // or it would take a record for a change to MY
		}
		out, err := cmd.Output()
		for line := range strings.Lines(string(out)) {
			answers = append(answers, strings.TrimSpace(line))
		}
		switch exit, ran := errors.AsType[*exec.ExitError](err); {
		case err == nil:
		case !ran:
			t.Fatalf("%v: run test/clusters/install.sh", err)
		case strings.Contains(string(exit.Stderr), "Unable to turn"):
			answers = append(answers, "refused")
		case strings.Contains(string(exit.Stderr), "failed to evaluate"):
			answers = append(answers, "fails")
		default:
			t.Fatalf("classad_eval, on %s: %v\n%s", sources[min(len(answers), len(sources)-1)], err, exit.Stderr)
		}
	}
	return answers
}

// flat turns a list or record into text, since classad_eval crashes on printing some of them.
func flat(source string) string {
	return strings.ReplaceAll(`isList(@) ? strcat(size(@), " items ", join("|", @) ?: "") : isClassAd(@) ? string(@) : (@)`, "@", source)
}

// agrees reports whether classad_eval's answer is v, to the 16 digits that it prints.
func agrees(v classad.Value, answer string) bool {
	x, err := classad.ParseExpr(answer)
	if err != nil || answer == "refused" || answer == "fails" {
		return false
	}
	theirs := classad.Env{}.Eval(x)
	if v.Kind() != theirs.Kind() {
		return false
	}
	if a, ok := v.Real(); ok && v.Kind() == classad.KindReal {
		b, ok := theirs.Real()
		return ok && math.Abs(a-b) <= 1e-15*math.Abs(a)
	}
	if a, ok := v.Duration(); ok {
		b, _ := theirs.Duration()
		return a.Truncate(time.Second) == b
	}
	return v.String() == theirs.String()
}

// compare evaluates each source with both, and returns our values.
func compare(t *testing.T, env classad.Env, setup, sources []string) []classad.Value {
	t.Helper()
	flattened := make([]string, len(sources))
	for i, source := range sources {
		flattened[i] = flat(source)
	}
	var values []classad.Value
	for i, answer := range ask(t, setup, flattened) {
		v := env.Eval(must(classad.ParseExpr(flattened[i])))
		if values = append(values, v); !agrees(v, answer) {
			t.Errorf("%s is %v, and in HTCondor %s", sources[i], v, answer)
		}
	}
	return values
}

func TestOurCasesHoldInHTCondor(t *testing.T) {
	var same, different, theirs []string
	for _, line := range strings.Split(read(testdata+"cases.txt"), "\n") {
		switch row := strings.Split(line, " => "); {
		case strings.HasPrefix(line, "#"):
		case len(row) == 2:
			same = append(same, row[0])
		case len(row) == 3:
			different, theirs = append(different, row[0]), append(theirs, row[2])
		}
	}
	compare(t, partiesEnv(), parties, same)
	for i, answer := range ask(t, parties, different) {
		if answer != theirs[i] {
			t.Errorf("%s is %s in HTCondor, and listed as %s", different[i], answer, theirs[i])
		}
	}
	t.Logf("%d cases agree, and %d differ as listed", len(same), len(different))
}
