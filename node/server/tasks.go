package server

import (
	"bufio"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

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
	if p.err != nil {
		return p.err
	}
	var v *buyer.View
	var records *store.View
	err := s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
		v, records = j.View(t.Now, tasks), t.Records.Snapshot()
		return nil
	})
	if records != nil {
		defer records.Close()
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/jsonl")
	buffer := bufio.NewWriterSize(w, 64<<10)
	lines := json.NewEncoder(buffer)
	var writeErr error
	err = v.Each(records, q.From, func(t *buyer.Task) bool {
		result := &t.Result
		if !q.Eventful || t.State != buyer.Done || !result.Stdout.IsZero() || !result.Stderr.IsZero() || !result.Made.IsZero() {
			writeErr = lines.Encode(taskOf(v, t, q.Outputs))
		}
		return writeErr == nil && (!q.Prefix || api.State(t.State).Ended())
	})
	if err != nil {
		s.Log.Error("a job's tasks cannot be read", "job", v.ID, "error", err)
	}
	if errors.Join(err, writeErr, buffer.Flush()) != nil {
		// A list that ended properly here would pass for the whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}

func taskOf(v *buyer.View, t *buyer.Task, outputs bool) api.Task {
	task := api.Task{Name: v.ID, Index: t.Index, Number: t.Number, State: api.State(t.State), Site: t.Site, Attempt: t.Attempt}
	if v.Array {
		task.Name += "." + strconv.Itoa(t.Index)
	}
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
		seller, contract, open = j.Locate(task, attempt)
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
