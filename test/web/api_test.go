//go:build !race

package web

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

// call makes a request such as "GET /v1/node" with the dashboard's key.
func call[T any](t *testing.T, way api.Web, request string, body T) (status int, answer io.Reader) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	text, _ := json.Marshal(body)
	r, _ := http.NewRequest(method, "http://"+way.Listen+path, bytes.NewReader(text))
	r.Header.Set("Authorization", "Bearer "+way.Key)
	resp, err := (&http.Client{Timeout: grid.Patience}).Do(r)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp.StatusCode, resp.Body
}

func answers[T any](t *testing.T, way api.Web, request string, body T, status int, words string) {
	t.Helper()
	got, answer := call(t, way, request, body)
	if text, _ := io.ReadAll(answer); got != status || !strings.Contains(string(text), words) {
		t.Errorf("%s %+v: want %d and %q, got %d and %s", request, body, status, words, got, text)
	}
}

func TestAPI(t *testing.T) {
	t.Parallel()
	lyon := grid.New(t, "lyon").Up("--lrm", "local", "--cpus", "2")
	way := grid.JSON[api.Web](lyon, "web")

	_, stream := call(t, way, "GET /v1/events", "")
	lines := bufio.NewScanner(stream)
	until := func(wanted func(api.Event) bool) {
		t.Helper()
		for lines.Scan() {
			var e api.Event
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && json.Unmarshal([]byte(data), &e) == nil && wanted(e) {
				return
			}
		}
		t.Fatalf("the stream ended: %v", lines.Err())
	}
	until(func(e api.Event) bool { return len(e.Peers) == 1 })
	// This job may begin and end between two looks of the stream.
	lyon.Try("run", "--", "false")
	until(func(e api.Event) bool { return e.Job != nil && e.Job.State == api.Failed })

	// A source sees neither the files nor the variables of the node.
	secret := lyon.Write("secret", "a\n")
	for _, option := range []string{"send", "each-line", "policy"} {
		answers(t, way, "POST /v1/specs", api.Source{Text: "true", Options: []api.Setting{{Name: option, Value: secret}}}, 400, "not among the attached")
	}
	answers(t, way, "POST /v1/specs", api.Source{Text: "#SOUK --env PATH\ntrue"}, 400, "not set")
	answers(t, way, "POST /v1/specs", api.Source{Text: "#SOUK --send-each '*'\n#SOUK -a 1-2\ntrue"}, 400, "send-each")
	answers(t, way, "POST /v1/specs", api.Source{Text: "#!/bin/sh\n#SBATCH -c 1\ntrue"}, 400, "--chdir")
	answers(t, way, "POST /v1/specs", api.Source{Text: "steps:\n  a: {use: other.yaml}"}, 400, "other.yaml is not among")
	answers(t, way, "POST /v1/specs", api.Source{Text: "steps:\n  a: {run: 'true', send: [empty]}", Files: []api.File{{Name: "empty"}}}, 200, `"path":"empty"`)

	answers(t, way, "PUT /v1/policies/rules.ad", api.PolicyEdit{Text: "price = 2"}, 200, "price = 2")
	answers(t, way, "PUT /v1/policies/rules.ad", api.PolicyEdit{Text: "price = 3"}, 409, "edited since")
	answers(t, way, "GET /v1/policies/web.json", "", 404, "there are policy.ad")

	lyon.Try("web", "--listen", "8700").Says(t, 2, "HOST:PORT")
	lyon.Souk("web", "--off")
	if _, err := io.Copy(io.Discard, stream); os.IsTimeout(err) || strings.Contains(lyon.Read("lyon/web.json"), way.Key) {
		t.Errorf("the stream or the key outlived --off: %v", err)
	}
}
