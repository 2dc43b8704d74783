package client_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/test/expect"
)

func start(t *testing.T) (*fakenode.Node, *client.Client) {
	node := fakenode.Start(t)
	c := client.New(node.Home)
	t.Cleanup(c.Close)
	return node, c
}

// tree makes a folder of files with the given contents.
func tree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		expect.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		expect.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func calls(node *fakenode.Node, part string) (n int) {
	node.Do(func() { n = strings.Count(strings.Join(node.Calls, "\n"), part) })
	return n
}

func TestNoNodeIsAway(t *testing.T) {
	_, err := client.New(t.TempDir()).Node(t.Context())
	if !errors.Is(err, home.ErrNotRunning) || !client.Away(err) {
		t.Errorf("got %v", err)
	}
}

func TestFailuresAreToldApart(t *testing.T) {
	for name, tc := range map[string]struct {
		answer func(http.ResponseWriter)
		away   bool
		want   string
	}{
		"refusal":  {func(w http.ResponseWriter) { fakenode.Reply(w, 409, api.Error{Message: "too big"}) }, false, "too big"},
		"stopping": {func(w http.ResponseWriter) { fakenode.Reply(w, 503, api.Error{Message: "stopping"}) }, true, "stopping"},
		"not JSON": {func(w http.ResponseWriter) { http.Error(w, "?", http.StatusNotFound) }, false, "another version"},
		"killed":   {func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, true, "broke"},
		"killed between two tasks": {func(w http.ResponseWriter) {
			fakenode.Reply(w, 200, api.Task{})
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}, true, "broke"},
	} {
		t.Run(name, func(t *testing.T) {
			node, c := start(t)
			node.Do(func() { node.Before = func(w http.ResponseWriter, _ *http.Request) bool { tc.answer(w); return true } })
			var last error
			for _, err := range c.Tasks(t.Context(), "last", api.TaskQuery{}) {
				last = err
			}
			if last == nil || client.Away(last) != tc.away || !strings.Contains(last.Error(), tc.want) {
				t.Errorf("got %v, away %v", last, client.Away(last))
			}
		})
	}
}

func TestPinKeepsTheTask(t *testing.T) {
	_, c := start(t)
	for asked, want := range map[string]string{"last": "lyon-42", "last.7": "lyon-42.7", "42_0": "lyon-42.0"} {
		if got, _, err := c.Pin(t.Context(), asked); got != want || err != nil {
			t.Errorf("Pin(%q) = %q, %v; want %q", asked, got, err, want)
		}
	}
}
