package client_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/client/fakenode"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

// transcript keeps the output that counts, as a reader would who heeds Redone.
type transcript struct {
	texts  map[string]string
	latest int
	redone int
}

func key(task int, stream client.Stream) string { return fmt.Sprint(task, " ", stream) }

func (s *transcript) Output(task api.Task, stream client.Stream, p []byte) error {
	if task.Number < s.latest {
		return fmt.Errorf("task %d came after %d", task.Number, s.latest)
	}
	s.latest = task.Number
	s.texts[key(task.Number, stream)] += string(p)
	return nil
}

func (s *transcript) Redone(task api.Task) {
	s.redone++
	delete(s.texts, key(task.Number, client.Stdout))
	delete(s.texts, key(task.Number, client.Stderr))
}

func TestTailGivesEveryByteOnceAndInOrder(t *testing.T) {
	node, c := start(t)
	rapid.Check(t, func(t *rapid.T) {
		sink := &transcript{texts: map[string]string{}}
		tail := c.Tail(fakenode.Job, sink, client.Stdout, client.Stderr)
		tasks := make([]api.Task, rapid.IntRange(1, 4).Draw(t, "tasks"))
		printed := make([]map[string]string, len(tasks))
		for i := range tasks {
			tasks[i], printed[i] = api.Task{Index: i, State: api.Running, Attempt: 1}, map[string]string{}
		}
		end := func(i int) {
			tasks[i].State = api.Done
			tasks[i].Stdout, tasks[i].Stderr = blob.Inline([]byte(printed[i]["stdout"])), blob.Inline([]byte(printed[i]["stderr"]))
		}
		publish := func() {
			node.Do(func() {
				node.Tasks = append(node.Tasks[:0], tasks...)
				for i := len(tasks) - 1; i >= 0; i-- {
					if tasks[i].State == api.Running {
						node.Live = maps.Clone(printed[i])
					}
				}
			})
		}

		for step := range rapid.IntRange(0, 25).Draw(t, "steps") {
			i := rapid.IntRange(0, len(tasks)-1).Draw(t, "task")
			switch move := rapid.SampledFrom([]string{"stdout", "stdout", "stderr", "read", "read", "lose", "end"}).Draw(t, "move"); {
			case move == "read":
				publish()
				if err := tail.Advance(t.Context()); err != nil {
					t.Fatal(err)
				}
			case tasks[i].State == api.Done:
			case tasks[i].State == api.Pending:
				tasks[i].State = api.Running
				tasks[i].Attempt++
			case move == "lose":
				tasks[i].State, printed[i] = api.Pending, map[string]string{}
			case move == "end":
				end(i)
			default:
				printed[i][move] += fmt.Sprintf("step %d\n", step)
			}
		}
		for i := range tasks {
			if tasks[i].State == api.Pending {
				tasks[i].Attempt++
			}
			end(i)
		}
		publish()
		if err := tail.All(t.Context()); err != nil {
			t.Fatal(err)
		}
		for i := range tasks {
			for _, stream := range []client.Stream{client.Stdout, client.Stderr} {
				if got, want := sink.texts[key(i, stream)], printed[i][string(stream)]; got != want {
					t.Fatalf("task %d's %s is %q, want %q", i, stream, got, want)
				}
			}
		}
	})
}

func TestTailResumesALongOutputAfterABreak(t *testing.T) {
	node, c := start(t)
	var text strings.Builder
	for i := range 50_000 {
		fmt.Fprintln(&text, i)
	}
	node.Do(func() {
		node.Tasks = []api.Task{{State: api.Done, Attempt: 1, Stdout: node.Store([]byte(text.String()))}}
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.URL.Path, "/files/") {
				node.Before = nil
				fmt.Fprint(w, text.String()[:100_000])
				panic(http.ErrAbortHandler)
			}
			return false
		}
	})
	sink := &transcript{texts: map[string]string{}}
	tail := c.Tail(fakenode.Job, sink, client.Stdout)
	if err := tail.All(t.Context()); !client.Away(err) || len(sink.texts) == 0 {
		t.Fatalf("the first read gave %v and %d texts", err, len(sink.texts))
	}
	expect.Must(t, tail.All(t.Context()))
	if got := sink.texts[key(0, client.Stdout)]; got != text.String() || sink.redone > 0 {
		t.Errorf("got %d bytes, redone %d times; want %d bytes", len(got), sink.redone, text.Len())
	}
}

func TestAllPassesUnfinishedTasks(t *testing.T) {
	node, c := start(t)
	node.Do(func() {
		node.Live = map[string]string{"stdout": "so far so good"}
		node.Tasks = []api.Task{{State: api.Running}, {State: api.Pending}, {State: api.Failed, Stdout: blob.Inline([]byte("last"))}}
	})
	sink := &transcript{texts: map[string]string{}}
	expect.Must(t, c.Tail(fakenode.Job, sink, client.Stdout).All(t.Context()))
	if got := fmt.Sprint(sink.texts); got != "map[0 stdout:so far so good 2 stdout:last]" {
		t.Errorf("got %s", got)
	}
}
