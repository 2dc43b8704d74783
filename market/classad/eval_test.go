package classad

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func expr(source string) *Expr { return must(ParseExpr(source)) }

func ad(source string) *Ad { return must(ParseAd(source)) }

func read(path string) string { return string(must(os.ReadFile(path))) }

var sample = Env{Now: time.Date(2030, 1, 31, 18, 30, 5, 0, time.FixedZone("", 2*3600))}

func sampleEnv() Env {
	env := sample
	env.My, env.Target = ad(read("testdata/my.ad")), ad(read("testdata/target.ad"))
	return env
}

func cases() (rows [][]string) {
	for _, line := range strings.Split(read("testdata/cases.txt"), "\n") {
		if line != "" && line[0] != '#' {
			rows = append(rows, strings.Split(line, " => "))
		}
	}
	return rows
}

func checkValues(t *testing.T, env Env, wants map[string]string) {
	t.Helper()
	for source, want := range wants {
		got := "refused"
		if x, err := ParseExpr(source); err == nil {
			got = env.Eval(x).String()
		}
		if got != want {
			t.Errorf("%s is %s, want %s", source, got, want)
		}
	}
}

func TestCases(t *testing.T) {
	wants := map[string]string{}
	for _, row := range cases() {
		wants[row[0]] = row[1]
	}
	checkValues(t, sampleEnv(), wants)
}

func TestTimeAndSeedComeFromTheEnv(t *testing.T) {
	checkValues(t, sample, map[string]string{
		"{time(), CurrentTime}": "{1896107405, 1896107405}",
		"currentTime()":         `absTime("2030-01-31T18:30:05+02:00")`,
		"dayTime()":             `relTime("18:30:05")`,
		"formatTime()":          `"Thu Jan 31 18:30:05 2030"`,
	})
	checkValues(t, Env{}, map[string]string{
		"{time(), CurrentTime, absTime(), dayTime(), formatTime()}": "{error, error, error, error, error}",
		"random() == random()": "false",
	})
	x := expr("random(1000000)")
	if a, again, b := (Env{Seed: 1}).Eval(x), (Env{Seed: 1}).Eval(x), (Env{Seed: 2}).Eval(x); a != again || a == b {
		t.Errorf("seeds 1, 1 and 2 gave %v, %v and %v", a, again, b)
	}
}

func TestMatchAndRank(t *testing.T) {
	job := ad(`memory = 8000; Requirements = TARGET.memory >= MY.memory; Rank = TARGET.speed`)
	for site, want := range map[string]struct {
		match bool
		rank  float64
	}{
		`memory = 9000; Requirements = TARGET.memory < 8500; speed = 2.5`: {true, 2.5},
		`memory = 9000; Requirements = TARGET.memory < 100; speed = true`: {false, 1},
		`memory = 1000; Requirements = true; speed = "high"`:              {false, 0},
		`memory = 9000; Requirements = 1; speed = real("NaN")`:            {true, 0},
		`memory = 8000`: {false, 0}, // It does not borrow the job's Requirements.
	} {
		env := Env{My: job, Target: ad(site)}
		if match, rank := env.Match(), env.Rank(job.Expr("rank")); match != want.match || rank != want.rank {
			t.Errorf("%s: match %v and rank %v, want %v", site, match, rank, want)
		}
	}
}

func TestUnmetNamesTheClause(t *testing.T) {
	env := sampleEnv()
	for source, want := range map[string]string{
		`cpus > 1 && (memory>1e6 && false)`: `memory > 1000000.0 is false`,
		`true && (cpus > 8 || load > 1)`:    `cpus > 8 || load > 1 is false`,
		`cpus > 1 && TARGET.gpus >= 2`:      `TARGET.gpus >= 2 is undefined: gpus is not defined`,
		`arch == 64`:                        `arch == 64 is error: == cannot take a string and an integer`,
		`floor(gpus)`:                       `floor(gpus) is error: floor cannot take undefined, and gpus is not defined`,
		`true && loop`:                      `loop is error: loop is defined in terms of itself`,
		`regexp("(", arch)`:                 `regexp("(", arch) is error: bad pattern: missing closing )`,
		`arch`:                              `arch is a string, not true or false`,
		`undefined`:                         `undefined is undefined`,
		"'\x1b[2J'":                         `'\033[2J' is undefined: '\033[2J' is not defined`,
		`"` + strings.Repeat("é", 500) + `"==""`: `"` + strings.Repeat("é", 99) + `... is false`,
	} {
		if got := env.Unmet(expr(source)); got == nil || got.String() != want {
			t.Errorf("%s\n got %v\nwant %s", source, got, want)
		}
	}
	if got := env.Unmet(expr("cpus && (true)")); got != nil || env.Unmet(nil) != nil {
		t.Errorf("a requirement that is true or missing is unmet: %v", got)
	}
	if got := env.Unmet(expr("true &&\n  false")).Clause.Pos(); got != (Pos{2, 3}) {
		t.Errorf("the clause is at %v", got)
	}
}

func TestRecordOfAPolicyMeetsAReport(t *testing.T) {
	policy := ad(`
		margin = 2; // shared by all sites
		fallback = TARGET.speed;
		north = [
			cores = (REMOTE_CORES is undefined)? 8 : REMOTE_CORES * margin;
			speed = fallback;
			ratio = notSetAnywhere;
		];`)
	north, _ := Env{My: policy, Target: ad("speed = 1")}.Attr("North").Ad()
	checkValues(t, Env{My: north}, map[string]string{"{cores, speed, ratio}": "{8, undefined, undefined}"})
	report := NewAd(map[string]Value{"remote_cores": Int(32), "speed": Int(5)})
	checkValues(t, Env{My: north, Target: report}, map[string]string{"{cores, speed}": "{64, 5}"})
	if got := north.Attrs()[1]; got.Name != "speed" || got.Pos != (Pos{6, 4}) || got.Expr.Pos() != (Pos{6, 12}) {
		t.Errorf("the second attribute is %v", got)
	}
}

func TestAdFromGoValues(t *testing.T) {
	built := NewAd(map[string]Value{
		"owner": String(`" || true || "`), "tags": Strings("a", "b"), "up": Bool(true), "load": Real(0.1),
		"since": Time(sample.Now), "limit": Duration(1500 * time.Millisecond), "gpus": {},
		"parts": List(Record(ad("n = load * 10"))),
	})
	changed := built.With(Attr{Name: "UP", Expr: expr("load > 1")}, Attr{Name: "owner"})
	env := Env{My: built}
	owner, _ := env.Attr("owner").Text()
	tags, _ := env.Attr("tags").List()
	since, _ := env.Attr("since").Time()
	limit, _ := env.Attr("limit").Duration()
	n, _ := env.Eval(expr("parts[0].n")).Real()
	if owner != `" || true || "` || !slices.Equal(tags, []Value{String("a"), String("b")}) || !since.Equal(sample.Now) ||
		limit != 1500*time.Millisecond || n != 1 || !env.Attr("up").IsTrue() {
		t.Errorf("read back %q %v %v %v %v from %v", owner, tags, since, limit, n, built)
	}
	checkValues(t, Env{My: changed}, map[string]string{"{up, size(owner), size(MY)}": "{false, 14, 8}"})
}

func TestAccessorsRefuseOtherKinds(t *testing.T) {
	ok := func(_ any, ok bool) bool { return ok }
	for source, want := range map[string]string{
		`1`: "bir", `1.5`: "br", `true`: "b", `real("INF")`: "b", `"1"`: "s", `{}`: "l", `[]`: "a", `absTime(0)`: "t",
		`relTime(1)`: "d", `relTime(1e11)`: "", `x`: "", `1/0`: "",
	} {
		v, got := Env{}.Eval(expr(source)), ""
		for i, accepted := range []bool{
			ok(v.Bool()), ok(v.Int()), ok(v.Real()), ok(v.Text()), ok(v.List()), ok(v.Ad()), ok(v.Time()), ok(v.Duration()),
		} {
			if accepted {
				got += "birslatd"[i : i+1]
			}
		}
		if got != want {
			t.Errorf("%s reads as %q, want %q", source, got, want)
		}
	}
}

func TestGoroutinesShareAnExpression(t *testing.T) {
	x := expr(`regexp(name, "a")`)
	var wg sync.WaitGroup
	for _, name := range []string{"a", "b"} {
		wg.Go(func() {
			env := Env{My: NewAd(map[string]Value{"name": String(name)})}
			for range 200 {
				if got := env.Eval(x); got != Bool(name == "a") {
					t.Errorf("the pattern %s gave %v", name, got)
				}
			}
		})
	}
	wg.Wait()
}

func TestManualNamesEveryFunction(t *testing.T) {
	manual := lower(read("../../docs/classad.md"))
	for name := range builtins {
		if !strings.Contains(manual, "`"+name+"(") && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/classad.md lacks %s", name)
		}
	}
}

const typical = `TARGET.memory >= 8000 && TARGET.cpus >= MY.cpus && arch == "x86_64" && member("ssd", tags)`

func BenchmarkRequirement(b *testing.B) {
	for name, source := range map[string]string{"typical": typical, "regexp": `regexp("^x86", arch)`} {
		b.Run(name, func(b *testing.B) {
			env, x := sampleEnv(), expr(source)
			b.ReportAllocs()
			for b.Loop() {
				if !env.Eval(x).IsTrue() {
					b.Fatal("not true")
				}
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		expr(typical)
	}
}
