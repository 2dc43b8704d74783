package schedule

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/wfformat"
)

func published(t testing.TB, pattern string) []string {
	dir := os.Getenv("SOUK_TEST_DATA")
	files, _ := filepath.Glob(filepath.Join(dir, "workflows", pattern))
	if dir == "" || len(files) == 0 {
		t.Skipf("set SOUK_TEST_DATA to a folder that holds workflows/%s", pattern)
	}
	return files
}

func open(t testing.TB, file string) io.Reader {
	data, err := os.ReadFile(file)
	var r io.Reader = bytes.NewReader(data)
	if err == nil && strings.HasSuffix(file, ".gz") {
		r, err = gzip.NewReader(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestHEFTGivesThePublishedSchedule(t *testing.T) {
	var example struct {
		Tasks        []struct{ Cost []time.Duration }
		Edges        []struct{ From, To, Cost int }
		HEFTSchedule []struct {
			Processor  int32
			Start, End time.Duration
		}
	}
	if err := json.NewDecoder(open(t, published(t, "heft-example.json")[0])).Decode(&example); err != nil {
		t.Fatal(err)
	}
	p := grid{{1, 1, 0}, {1, 1, 0}, {1, 1, 0}}.problem()
	p.Transfer = link(0, 1)
	for _, task := range example.Tasks {
		step := Step{Tasks: 1}
		for _, seconds := range task.Cost {
			step.Runs = append(step.Runs, Run{Cores: 1, Time: seconds * time.Second})
		}
		p.Steps = append(p.Steps, step)
	}
	for _, e := range example.Edges {
		p.Steps[e.To-1].Needs = append(p.Steps[e.To-1].Needs, Need{Step: e.From - 1, Files: true, Bytes: int64(e.Cost)})
	}
	var want []placement
	for _, at := range example.HEFTSchedule {
		want = append(want, placement{at.Start * time.Second, at.End * time.Second, at.Processor - 1})
	}
	g := newGraph(p)
	if d := g.best(plan.Goal{Rule: plan.HEFT}, plan.Unlimited); d.Finish != 80*time.Second || !slices.Equal(d.tasks, want) {
		t.Errorf("heft ends in %v: %v", d.Finish, d.tasks)
	}
	if d := g.best(haste, plan.Unlimited); d.Finish >= 80*time.Second {
		t.Errorf("fastest ends in %v", d.Finish)
	} else {
		t.Log("fastest ends in", d.Finish)
	}
}

var unequal = grid{{32, 0.5, 0.4}, {16, 1, 1}, {8, 2, 3}}

func recorded(t testing.TB, file string, g grid) *Problem {
	w, err := wfformat.Read(open(t, file))
	if err != nil {
		t.Fatal(err)
	}
	p := g.problem()
	for _, task := range w.Tasks {
		step := g.step(1, task.Time.Seconds())
		for _, parent := range task.Parents {
			n := task.BytesFrom(parent)
			step.Needs = append(step.Needs, Need{Step: parent, Files: n > 0, Bytes: n})
		}
		p.Steps = append(p.Steps, step)
	}
	return p
}

// lowerBound is the larger of the critical path at the fastest site, and all the work spread over all the cores.
func lowerBound(p *Problem) float64 {
	ends := make([]float64, len(p.Steps))
	var work, power, top float64
	for _, c := range unequal {
		power, top = power+float64(c.cores)*c.speed, max(top, c.speed)
	}
	for i, step := range p.Steps {
		seconds := step.Runs[0].Time.Seconds() * unequal[0].speed
		for _, n := range step.Needs {
			ends[i] = max(ends[i], ends[n.Step])
		}
		ends[i], work = ends[i]+seconds/top, work+seconds
	}
	return max(slices.Max(ends), work/power)
}

func TestFastestIsNoSlowerThanHEFTOnRecordedWorkflows(t *testing.T) {
	for _, file := range published(t, "*-*-*[1n].json*") {
		p := recorded(t, file, unequal)
		g := newGraph(p)
		heft, fastest := g.best(plan.Goal{Rule: plan.HEFT}, plan.Unlimited), g.best(haste, plan.Unlimited)
		check(t, g, heft)
		check(t, g, fastest)
		bound := lowerBound(p)
		t.Logf("%-48s %4d tasks, bound %7.1f s, heft %.3f, fastest %.3f, at %.2f of the cost", filepath.Base(file), len(p.Steps), bound,
			heft.Finish.Seconds()/bound, fastest.Finish.Seconds()/bound, float64(fastest.Cost)/float64(heft.Cost))
		if fastest.Finish > heft.Finish || fastest.Finish.Seconds() < bound-1e-3 {
			t.Errorf("%s: fastest ends in %v, and heft in %v", file, fastest.Finish, heft.Finish)
		}
	}
}
