package server

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"path"
	"strconv"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/store"
)

// tasks streams from a snapshot, so that neither a million tasks nor a slow reader holds the machine up.
func (s *Server) tasks(w http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	q := api.TaskQuery{From: p.number("from", 0), Outputs: p.flag("outputs"), Eventful: p.flag("eventful"), Prefix: p.flag("prefix")}
	room, state := p.number("count", math.MaxInt), buyer.State(r.URL.Query().Get("state"))
	if p.err != nil {
		return p.err
	}
	v, records, err := s.snapshot(r)
	if err != nil {
		return err
	}
	defer records.Close()
	stream(s, w, func(write func(api.Task) error) error {
		var failed error
		err := v.Each(records, q.From, func(t *buyer.Task) bool {
			if room == 0 || state != "" && t.State != state {
				return room > 0
			}
			result := &t.Result
			if result.Made, failed = v.Files(records, t); failed != nil {
				return false
			}
			if !q.Eventful || t.State != buyer.Done || !result.Stdout.IsZero() || !result.Stderr.IsZero() || !result.Made.IsZero() {
				task := taskOf(v, t, q.Outputs)
				ran, size, err := v.Saved(records, t)
				task.Saved, task.SavedBytes = job.InSeconds(ran), size
				failed, room = cmp.Or(err, write(task)), room-1
			}
			return failed == nil && (!q.Prefix || api.State(t.State).Ended())
		})
		return errors.Join(err, failed)
	})
	return nil
}

// snapshot returns a view of the job that a request names, and the records of that moment, which the caller closes.
func (s *Server) snapshot(r *http.Request) (v *buyer.View, records *store.View, err error) {
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
		v, records = j.View(t.Now, tasks), t.Records.Snapshot()
		return nil
	})
	if err != nil && records != nil {
		records.Close()
	}
	return v, records, err
}

// stream answers with one value a line.
func stream[T any](s *Server, w http.ResponseWriter, list func(write func(T) error) error) {
	w.Header().Set("Content-Type", "application/jsonl")
	buffer := bufio.NewWriterSize(w, 64<<10)
	lines := json.NewEncoder(buffer)
	if err := errors.Join(list(func(value T) error { return lines.Encode(value) }), buffer.Flush()); err != nil {
		s.Log.Warn("a list was not sent to its end", "error", err)
		// A list that ended properly here would pass for the whole.
		panic(http.ErrAbortHandler)
	}
}

func taskOf(v *buyer.View, t *buyer.Task, outputs bool) api.Task {
	task := api.Task{Name: v.ID, Index: t.Index, Number: t.Number, State: api.State(t.State), Site: t.Site, Attempt: t.Attempt}
	if task.Step, task.Folder = t.Step.Name, cmp.Or(t.Step.Name, "."); task.Step != "" {
		task.Name += "." + task.Step
	}
	if index := strconv.Itoa(t.Index); len(t.Step.Array) > 0 {
		task.Name, task.Folder = task.Name+"."+index, path.Join(task.Folder, index)
	}
	task.Checkpoint = t.Step.Checkpoint
	r := &t.Result
	if !r.Started.IsZero() && (t.Ran || t.State == buyer.Running) {
		task.Started = new(r.Started)
	}
	if !t.Ran {
		return task
	}
	if task.Note = r.Note; t.State != buyer.Unknown {
		task.ExitCode = new(r.Exit)
	}
	if task.Started != nil {
		task.Ended = new(r.Started.Add(r.Took))
	}
	if outputs {
		task.Stdout, task.Stderr, task.Made = r.Stdout, r.Stderr, r.Made
	}
	return task
}

func (s *Server) output(w http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	task, attempt, offset := p.number("task", 0), p.number("attempt", 1), p.number("offset", 0)
	stderr := parameter(&p, "stream", false, "stdout or stderr", func(text string) (bool, bool) {
		return text == "stderr", text == "stderr" || text == "stdout"
	})
	if p.err != nil {
		return p.err
	}
	var seller string
	var contract negotiation.ContractID
	var open bool
	if err := s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
		seller, contract, task, open = j.Locate(task, attempt)
		open = open && t.Members[seller]
		return nil
	}); err != nil || !open {
		return err
	}
	piece, err := s.Output(r.Context(), seller, contract, task, stderr, int64(offset))
	if err != nil {
		return blame(http.StatusBadGateway, err)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(piece) // Only a client that has gone makes it fail.
	return nil
}
