// Package fakenode is a node for tests of its clients: it serves one job in whatever state the test gives it, on the real
// socket of a real home. That makes moments repeatable which a real grid passes in a millisecond, such as a task ending
// between two reads of its output.
package fakenode

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/store/blob"
)

// Job is the id of the one job.
const Job = "lyon-42"

// livePiece is the most live output in one answer. It is small, so that clients must ask again.
const livePiece = 5

// Node serves the API. Its fields may be used by Before, and by the test while no call is under way.
type Node struct {
	Home string
	// Before sees each request first. If it returns true, it has answered.
	Before func(http.ResponseWriter, *http.Request) bool

	Status api.Status
	Tasks  []api.Task
	// Steps are a workflow's. Adding some appends them here as pending, and to Spec.
	Steps []api.Step
	// Live is what the running task has printed so far, by stream.
	Live  map[string]string
	Files map[blob.Sum][]byte

	// Quote answers for a new job and for the old one. Replanning gives its first plan, and ends the job.
	Quote api.Quote

	// Calls is the method and path of each request so far, Spec the last job submitted, and Wishes the last replan's.
	Calls  []string
	Spec   job.Spec
	Wishes job.Wishes

	mu     sync.Mutex
	hold   *home.Hold
	server *http.Server
}

// Start returns a node that serves until the test ends.
func Start(t *testing.T) *Node {
	t.Helper()
	n := &Node{Home: t.TempDir(), Files: map[blob.Sum][]byte{}, Status: api.Status{Job: Job, State: api.Done}}
	hold, err := home.Claim(n.Home, false)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := hold.Listen()
	if err != nil {
		t.Fatal(err)
	}
	routes := n.routes()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.Calls = append(n.Calls, r.Method+" "+r.URL.Path)
		if n.Before == nil || !n.Before(w, r) {
			routes.ServeHTTP(w, r)
		}
	})}
	n.hold, n.server = hold, server
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Close()
		_ = hold.Release()
	})
	return n
}

// Share serves every account of the host in dir too.
func (n *Node) Share(t *testing.T, dir string) {
	t.Helper()
	listener, err := n.hold.Share(dir, func(int) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = n.server.Serve(listener) }()
}

// Do runs f while no request is being served. The race detector needs it around any use of the fields, as it cannot see
// the order that a socket gives.
func (n *Node) Do(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// Store returns a Ref for data, which it keeps as a file if it is too long to travel inline.
func (n *Node) Store(data []byte) blob.Ref {
	if len(data) <= blob.MaxInline {
		return blob.Inline(data)
	}
	ref, _ := blob.SumOf(bytes.NewReader(data))
	n.Files[ref.Sum] = data
	return ref
}

// Reply answers with a status and a value as JSON.
func Reply[T any](w http.ResponseWriter, status int, value T) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
}

func (n *Node) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/files/{sum}", func(w http.ResponseWriter, r *http.Request) {
		if data, ok := n.Files[blob.Sum(r.PathValue("sum"))]; ok {
			_, _ = w.Write(data)
		} else {
			Reply(w, http.StatusNotFound, api.Error{Message: "no such file"})
		}
	})
	mux.HandleFunc("PUT /v1/files/{sum}", func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		if ref, _ := blob.SumOf(bytes.NewReader(data)); string(ref.Sum) == r.PathValue("sum") {
			n.Files[ref.Sum] = data
		} else {
			Reply(w, http.StatusBadRequest, api.Error{Message: blob.ErrMismatch.Error()})
		}
	})
	mux.HandleFunc("POST /v1/jobs", func(w http.ResponseWriter, r *http.Request) {
		n.Spec = job.Spec{}
		_ = json.NewDecoder(r.Body).Decode(&n.Spec)
		Reply(w, http.StatusOK, api.Submitted{Job: Job})
	})
	mux.HandleFunc("GET /v1/jobs/{job}", func(w http.ResponseWriter, _ *http.Request) { Reply(w, http.StatusOK, n.Status) })
	quote := func(w http.ResponseWriter, _ *http.Request) { Reply(w, http.StatusOK, n.Quote) }
	mux.HandleFunc("POST /v1/quotes", quote)
	mux.HandleFunc("GET /v1/jobs/{job}/quote", quote)
	mux.HandleFunc("POST /v1/jobs/{job}/replan", func(w http.ResponseWriter, r *http.Request) {
		n.Wishes, n.Status.Asks, n.Status.State = job.Wishes{}, false, api.Done
		_ = json.NewDecoder(r.Body).Decode(&n.Wishes)
		Reply(w, http.StatusOK, n.Quote.Plans[0])
	})
	mux.HandleFunc("POST /v1/jobs/{job}/fetched", func(http.ResponseWriter, *http.Request) { n.Status.Unfetched = false })
	mux.HandleFunc("GET /v1/jobs/{job}/steps", func(w http.ResponseWriter, _ *http.Request) {
		for _, step := range n.Steps {
			_ = json.NewEncoder(w).Encode(step)
		}
	})
	mux.HandleFunc("POST /v1/jobs/{job}/steps", func(w http.ResponseWriter, r *http.Request) {
		var steps []job.Step
		_ = json.NewDecoder(r.Body).Decode(&steps)
		n.Spec.Steps = append(n.Spec.Steps, steps...)
		for _, step := range steps {
			n.Steps = append(n.Steps, api.Step{Name: step.Name, State: api.Pending})
		}
		Reply(w, http.StatusOK, api.Affected{Job: Job, Tasks: len(steps)})
	})
	mux.HandleFunc("POST /v1/jobs/{job}/wait", func(w http.ResponseWriter, r *http.Request) {
		var await api.Await
		_ = json.NewDecoder(r.Body).Decode(&await)
		Reply(w, http.StatusOK, slices.DeleteFunc(slices.Clone(n.Steps), func(s api.Step) bool {
			return !s.State.Ended() || !slices.Contains(await.Steps, s.Name)
		}))
	})
	mux.HandleFunc("GET /v1/jobs/{job}/tasks", n.listTasks)
	mux.HandleFunc("GET /v1/jobs/{job}/output", func(w http.ResponseWriter, r *http.Request) {
		offset, _ := strconv.Atoi(r.FormValue("offset"))
		text := n.Live[r.FormValue("stream")]
		_, _ = io.WriteString(w, text[min(offset, len(text)):min(offset+livePiece, len(text))])
	})
	return mux
}

func (n *Node) listTasks(w http.ResponseWriter, r *http.Request) {
	id, _ := job.ParseID(r.PathValue("job"))
	from, _ := strconv.Atoi(r.FormValue("from"))
	for number, task := range n.Tasks {
		task.Number, task.Name = number, Job+"."+strconv.Itoa(task.Index)
		silent := task.State == api.Done && task.Stdout.IsZero() && task.Stderr.IsZero() && task.Made.IsZero()
		if number < from || id.Step != "" && id.Step != task.Step || id.HasIndex && id.Index != task.Index || silent && r.Form.Has("eventful") {
			continue
		}
		if !r.Form.Has("outputs") {
			task.Stdout, task.Stderr, task.Made = blob.Ref{}, blob.Ref{}, blob.Ref{}
		}
		_ = json.NewEncoder(w).Encode(task)
		if r.Form.Has("prefix") && !task.State.Ended() {
			return
		}
	}
}
