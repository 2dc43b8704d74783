//go:build !race

package ship

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/node/home"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func call(t *testing.T, web *http.Client, method, address, body string) (status int, media string, text []byte) {
	t.Helper()
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	expect.Must(t, err)
	answer, err := web.Do(request)
	expect.Must(t, err)
	defer answer.Body.Close()
	text, err = io.ReadAll(answer.Body)
	expect.Must(t, err)
	return answer.StatusCode, answer.Header.Get("Content-Type"), text
}

// Every GET that the description lists is made, and some of the rest.
func TestAnswersMatchTheDescription(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "lyon").Up("--lrm", "local", "--price", "3600.5")
	n.Write("flow.yaml", "steps:\n  a: {run: echo a > a}\n  b: {needs: [a], array: 1-2, run: exit 3}\n  c: {needs: [b], run: x}\n")
	n.Try("run", "flow.yaml").Says(t, 3)
	n.Souk("data", "add", "ref", "lyon:"+n.Dir)
	web := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return home.Dial(ctx, n.Home) }}}
	defer web.CloseIdleConnections()

	_, _, served := call(t, web, "GET", "http://souk/v1/openapi.json", "")
	if printed := n.Souk("schema", "api"); printed != string(bytes.TrimSpace(served)) {
		t.Error("the node and the command describe different APIs")
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(served))
	expect.Must(t, err)
	compiler := jsonschema.NewCompiler()
	expect.Must(t, compiler.AddResource("api.json", document))
	conforms := func(value []byte, place ...string) {
		pointer := "api.json#/paths"
		for _, part := range place {
			pointer += "/" + url.PathEscape(strings.ReplaceAll(part, "/", "~1"))
		}
		schema, err := compiler.Compile(pointer + "/schema")
		expect.Must(t, err)
		parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(value))
		expect.Must(t, err)
		if err := schema.Validate(parsed); err != nil {
			t.Errorf("%v: %s: %v", place, value, err)
		}
	}
	try := func(method, path, body string) (status int) {
		if body != "" {
			conforms([]byte(body), path, method, "requestBody", "content", "application/json")
		}
		status, media, text := call(t, web, strings.ToUpper(method), "http://souk"+strings.NewReplacer("{job}", "lyon-1", "{", "", "}", "").Replace(path)+"?outputs=true", body)
		response := map[bool]string{true: "200", false: "default"}[status == http.StatusOK]
		if strings.HasPrefix(media, "application/json") && path != "/v1/openapi.json" {
			for line := range bytes.Lines(text) {
				conforms(line, path, method, "responses", response, "content", media)
			}
		}
		return status
	}
	var listed struct {
		Paths map[string]struct {
			Get *struct {
				Responses map[string]struct{ Content map[string]struct{} }
			}
		}
	}
	expect.Must(t, json.Unmarshal(served, &listed))
	answered := 0
	for path, item := range listed.Paths {
		if item.Get == nil {
			continue
		}
		if _, endless := item.Get.Responses["200"].Content["text/event-stream"]; !endless && try("get", path, "") == http.StatusOK {
			answered++
		}
	}
	const spec = `{"name": "x", "budget": 0.5, "steps": [{"command": ["true"], "need": {"cpus": 1, "mem_mb": 0, "gpus": 0}}]}`
	if statuses := fmt.Sprint(try("post", "/v1/quotes", spec), try("post", "/v1/jobs", spec), try("post", "/v1/jobs/{job}/retry", "")); answered < 13 || statuses != "200 200 200" {
		t.Errorf("%d GETs were answered, and the POSTs with %s", answered, statuses)
	}
}

func TestMetricsAndCompletion(t *testing.T) {
	t.Parallel()
	n := site(t, "lyon", "metrics: 127.0.0.1:0\n").Up("--lrm", "local", "--cpus", "3", "--listen", "127.0.0.1:0")
	n.Invite("oslo", "--lrm", "none")
	n.AwaitPeers(2)
	n.Souk("run", "--", "true")
	n.Souk("submit", "-J", "later", "-a", "1-5", "--begin", "2h", "--", "true")

	port := "http://" + regexp.MustCompile(`serving metrics" address=(\S+)`).FindStringSubmatch(n.Read("lyon/souk.log"))[1]
	_, _, scraped := call(t, http.DefaultClient, "GET", port+"/metrics", "")
	for _, text := range []string{string(scraped), n.Souk("metrics") + "\n"} {
		has(t, text, "souk_jobs_submitted_total 2\n", `souk_jobs{state="pending"} 1`, `souk_tasks{state="pending"} 5`,
			`souk_site_cpus{site="lyon"} 3`, `souk_site_up{site="oslo"} 1`, "go_goroutines")
		if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 || strings.Contains(text, "later") {
			t.Errorf("the metrics name a job, or have faults: %v, %v", problems, err)
		}
	}
	if status, _, _ := call(t, http.DefaultClient, "GET", port+"/v1/jobs", ""); status != http.StatusNotFound {
		t.Errorf("the port for metrics answers the API with %d", status)
	}
	taken := site(t, "kyoto", "metrics: "+strings.TrimPrefix(port, "http://"))
	taken.Try("up", "--lrm", "none").Says(t, 1, "cannot serve metrics")

	for line, want := range map[string]string{
		"status ":              "lyon-2 lyon-1 last",
		"wait lyon-2 ly":       "lyon-1",
		"cancel lyon-2 ":       "",
		"revoke o":             "oslo",
		"access grant o":       "oslo",
		"run -M oslo,":         "oslo,lyon",
		"run --notify end,f":   "end,fail",
		"replan last --plan f": "fastest",
	} {
		cmd := n.Command()
		cmd.Args = append([]string{grid.Binary, "__completeNoDesc", "--home", n.Home}, strings.Split(line, " ")...)
		out, err := cmd.Output()
		if offered, _, _ := strings.Cut(string(out), ":"); err != nil || strings.Join(strings.Fields(offered), " ") != want {
			t.Errorf("%q is completed by %q: %v", line, out, err)
		}
	}
}

func TestTheAPIPage(t *testing.T) {
	needs(t, "curl")
	t.Parallel()
	n := grid.New(t, "lyon").Up("--lrm", "local")
	has(t, shell(n, blocks(t, "docs/api.md", "sh")[0]), `{"job":"lyon-1"}`, `"state":"done"`, `"exit_code":0`)
}

// Snakemake looks only every ten seconds, so the real one runs only on request. This does what it does with each profile.
func TestTheSnakemakeProfiles(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "lyon").Up("--lrm", "local", "--cpus", "2")
	n.Write("rule.sh", "#!/bin/sh\n# properties = {}\necho $SOUK_CPUS > made\n")
	n.Write("slow.sh", "#!/bin/sh\nsleep 600\n")
	for file, keys := range map[string][3]string{
		"config.yaml":     {"cluster", "cluster-status", "cluster-cancel"},
		"config.v8+.yaml": {"cluster-generic-submit-cmd", "cluster-generic-status-cmd", "cluster-generic-cancel-cmd"},
	} {
		var profile map[string]yaml.Node
		expect.Must(t, yaml.Unmarshal([]byte(read(t, filepath.Join(checkout, "docs/examples/snakemake", file))), &profile))
		submit := strings.NewReplacer("{threads}", "2", "{resources.mem_mb}", "100", "{resources.runtime}", "0").Replace(profile[keys[0]].Value)
		said := shell(n, fmt.Sprintf(`exec 2> remarks; id=$(%[1]s "$PWD/rule.sh"); souk wait $id >&2; %[2]s $id; cat made; rm made
			id=$(%[1]s "$PWD/slow.sh"); %[2]s $id; %[3]s $id >&2; souk wait $id >&2 || %[2]s $id`, submit, profile[keys[1]].Value, profile[keys[2]].Value))
		if said != "success\n2\nrunning\nfailed\n" {
			t.Errorf("%s gave:\n%s", file, said)
		}
	}
	if os.Getenv("SOUK_TEST_SNAKEMAKE") != "" {
		has(t, shell(n, `cp "$CHECKOUT/docs/examples/snakemake/Snakefile" .; snakemake --profile "$CHECKOUT/docs/examples/snakemake"; cat total squares/2`), "\n13\n4 lyon-")
	}
}
