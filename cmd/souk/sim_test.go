package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// simulate runs a subcommand of sim in a folder with some small inputs.
func simulate(t *testing.T, asJSON bool, line string) printed {
	t.Helper()
	var stdout, stderr bytes.Buffer
	c := &cli{stdout: &stdout, stderr: &stderr, json: asJSON}
	cmd := c.sim()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(strings.Fields(line))
	if err := cmd.Execute(); err != nil {
		return printed{exitCode(err), stdout.String(), err.Error()}
	}
	return printed{0, stdout.String(), stderr.String()}
}

func simInputs(t *testing.T) {
	t.Chdir(t.TempDir())
	const swf = `; MaxProcs: 4
1 0 0 100 4 -1 -1 4 200 -1 1 1 1 -1 1 1 -1 -1
2 0 100 100 4 -1 -1 4 200 -1 1 1 1 -1 1 1 -1 -1
`
	for name, text := range map[string]string{
		"a.swf": swf, "<b>.swf": swf,
		"sacct.txt": `JobID|User|Submit|Start|End|NCPUS|Timelimit|JobName
1|ann|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T00:01:40|4|00:10:00|fit
2|ann|2024-01-01T00:00:00|2024-01-01T00:01:40|2024-01-01T00:03:20|4|00:10:00|fit
`,
		"w.json": "\ufeff" + `{"schemaVersion": "1.5", "workflow": {
"specification": {"tasks": [{"id": "a"}, {"id": "b", "parents": ["a"]}]},
"execution": {"tasks": [{"id": "a", "runtimeInSeconds": 3600}, {"id": "b", "runtimeInSeconds": 3600, "coreCount": 2}]}}}`,
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSimJobsComparesPolicies(t *testing.T) {
	simInputs(t)
	for _, site := range []string{"4:a.swf", "a.swf", "4:sacct.txt"} {
		simulate(t, false, "jobs --site "+site+" --site 4 --policy isolated,federation").expect(t, 0, `POLICY      JOBS  SLOWDOWN  MEAN WAIT  P99 WAIT  MAX WAIT
isolated    2     1.50      50 s       100 s     100 s
federation  2     1.00      0 s        0 s       0 s
`)
	}
	const first = `"jobs":1,"mean_wait_s":0,"p99_wait_s":0,"max_wait_s":0,"mean_bounded_slowdown":1`
	simulate(t, true, "jobs --site a.swf --policy isolated --every 2").expect(t, 0, `{"policy":"isolated",`+first+
		`,"bypass":{"jobs":1,"mean_wait_s":100,"p99_wait_s":100,"max_wait_s":100,"mean_bounded_slowdown":2},"homes":[{"site":"a.swf",`+first+"}]}\n")
}

func TestSimReportIsOnePageOfInertText(t *testing.T) {
	simInputs(t)
	var outcomes []struct{ Policy string }
	got := simulate(t, true, "jobs --site <b>.swf --site 4 --policy all --every 2 --report r.html")
	if err := json.Unmarshal([]byte(got.stdout), &outcomes); err != nil || len(outcomes) < 4 {
		t.Fatal(got, err)
	}
	data, _ := os.ReadFile("r.html")
	page := string(data)
	if !strings.Contains(page, "&lt;b&gt;.swf") || strings.Count(page, "<polyline") != 2*len(outcomes) {
		t.Errorf("the page lacks a name or a line:\n%s", page)
	}
	for _, bad := range []string{"<b>", "<script", "http:", "https:", "NaN", "ZgotmplZ"} {
		if strings.Contains(page, bad) {
			t.Errorf("the page holds %q", bad)
		}
	}
}

func TestSimForecastScoresEveryMethod(t *testing.T) {
	simInputs(t)
	var view forecastView
	got := simulate(t, true, "forecast a.swf")
	if err := json.Unmarshal([]byte(got.stdout), &view); err != nil || len(view.RunTime) != 4 || view.RunTime["user"].Accuracy != 0.5 || view.Wait.Jobs != 2 {
		t.Error(got, err)
	}
}

func TestSimWorkflowWeighsTimeAndCost(t *testing.T) {
	simInputs(t)
	const line = "workflow w.json --site old:2:1:1 --site new:2:2:4 --plan "
	simulate(t, true, line+"fastest").expect(t, 0,
		`{"plan":"fastest","tasks":2,"makespan_s":3600,"cost":6,"lower_bound_s":3600,"sites":{"new":2,"old":0}}`+"\n")
	simulate(t, true, line+"cheapest").expect(t, 0,
		`{"plan":"cheapest","tasks":2,"makespan_s":7200,"cost":3,"lower_bound_s":3600,"sites":{"new":0,"old":2}}`+"\n")
}

func TestSimRefusesBadInput(t *testing.T) {
	simInputs(t)
	for line, want := range map[string]string{
		"jobs":                                       "--site CPUS:LOG",
		"jobs --site 0:a.swf":                        "CPUS must be",
		"jobs --site 2:a.swf":                        "no job to replay",
		"jobs --site 4:none.swf":                     "none.swf",
		"jobs --site sacct.txt":                      "cluster's size",
		"jobs --site a.swf --policy best":            "there are isolated",
		"jobs --site a.swf --days NaN":               "--days",
		"jobs --site a.swf --every 0":                "--every",
		"jobs --site a.swf --report a.swf":           "must end in .html",
		"forecast w.json":                            "w.json",
		"workflow w.json":                            "--site NAME:CPUS:SPEED",
		"workflow a.swf --site a:2:1":                "not WfFormat",
		"workflow w.json --site a:1:1":               "needs 2 cores",
		"workflow w.json --site a:2:NaN":             "SPEED must be",
		"workflow w.json --site a:2":                 "expected NAME:CPUS:SPEED",
		"workflow w.json --site a:2:1 --site a:2:1":  "two sites",
		"workflow w.json --site a:2:1 --bandwidth 0": "--bandwidth",
		"workflow w.json --site a:2:1 --plan best":   "not a plan",
	} {
		simulate(t, false, line).expect(t, 2, "", want)
	}
}
