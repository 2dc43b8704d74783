// Package mixed uses many features of one grid at once. With -race, its nodes run under the race detector.
package mixed

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.MainRaced(m)) }

func TestEverythingAtOnce(t *testing.T) {
	reports := filepath.Join(t.TempDir(), "race")
	t.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+reports)
	t.Cleanup(func() {
		files, _ := filepath.Glob(reports + ".*")
		for _, file := range files {
			report, _ := os.ReadFile(file)
			t.Errorf("%s", report)
		}
	})
	a := grid.Up(t, "a", "--lrm", "local", "--cpus", "6", "--price", "1")
	b, laptop := a.Invite("b", "--lrm", "local", "--cpus", "6", "--price", "2"), a.Invite("laptop", "--lrm", "none")
	laptop.AwaitPeers(3)
	followEvents(t, laptop.Souk("web"))
	laptop.Write("input", strings.Repeat("x", 1<<20))
	laptop.Write("flow.yaml", "steps:\n  a: {array: 1-4, send: [input], run: cp input copy}\n  b: {needs: [a], run: cat a/*/copy | wc -c}\n")

	// A failure in one of these shows in its output.
	users := map[string][]string{
		"200":     {"run", "--plan", "fastest", "--estimate", "20ms", "-a", "1-200", "--", "sh", "-c", "[ $SOUK_TASK != 200 ] || echo 200"},
		"4194304": {"run", "flow.yaml"},
		"a,b":     {"run", "--components", "a:1,b:1", "-t", "1m", "--", "sh", "-c", "[ $SOUK_RANK = 1 ] || echo $SOUK_PART_SITES"},
		"idle":    {"run", "--best-effort", "--estimate", "20ms", "--", "echo", "idle"},
		"held":    {"run", "--via", "b", "--estimate", "20ms", "--", "echo", "held"},
	}
	t.Run("users", func(t *testing.T) {
		for want, args := range users {
			t.Run(want, func(t *testing.T) {
				t.Parallel()
				user := *laptop
				if user.T = t; user.Souk(args...) != want {
					t.Errorf("souk %q did not print %s", args, want)
				}
				for _, look := range []string{"jobs", "peers", "advice", "ledger", "metrics", "reservations"} {
					user.Souk(look)
				}
			})
		}
	})

	task := grid.NewStepper(t, laptop.Dir)
	job := laptop.Souk(task.Args("submit", "--plan", "cheapest")...)
	task.AwaitAt("a")
	a.Souk("drain")
	task.AwaitAt("b")
	b.Kill()
	b.Up()
	task.FinishWhole(laptop, job)
}

// followEvents reads the dashboard's stream until the test ends.
func followEvents(t *testing.T, address string) {
	base, key, _ := strings.Cut(address, "#key=")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, base+"v1/events", nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", fmt.Sprint("Bearer ", key))
	answer, err := http.DefaultClient.Do(request)
	if err != nil || answer.StatusCode != http.StatusOK {
		t.Fatalf("the event stream gave %v: %v", answer, err)
	}
	t.Cleanup(func() { answer.Body.Close() })
	go func() { _, _ = io.Copy(io.Discard, answer.Body) }()
}
