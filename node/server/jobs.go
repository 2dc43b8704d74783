package server

import (
	"net/http"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// withJob runs a function on the job and the tasks that a request's path names.
func (s *Server) withJob(r *http.Request, do func(engine.Turn, *buyer.Job, span.Set) error) error {
	id, err := job.ParseID(r.PathValue("job"))
	if err != nil {
		return blame(http.StatusBadRequest, err)
	}
	return s.Engine.Do(r.Context(), func(t engine.Turn) error {
		j, tasks, err := t.Buyer.Find(t.Records, id, user(r))
		if err != nil {
			return err
		}
		return do(t, j, tasks)
	})
}

// whole reports whether a request names all of a job. An open job's only step is not that.
func whole(r *http.Request, j *buyer.Job, tasks span.Set) bool {
	return tasks.Len() == j.Tasks && (!j.Open || !strings.Contains(r.PathValue("job"), "."))
}

func (s *Server) suspend(on bool) func(*http.Request) (api.Affected, error) {
	return func(r *http.Request) (out api.Affected, err error) {
		err = s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) (err error) {
			if !whole(r, j, tasks) {
				return badRequest("only a whole job can be suspended or continued; write %s", j.ID)
			}
			out.Job = j.ID
			out.Tasks, err = t.Buyer.Suspend(t.Now, j, on)
			return err
		})
		return out, err
	}
}

func (s *Server) cancel(r *http.Request) (out api.Affected, err error) {
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
		out = api.Affected{Job: j.ID, Tasks: t.Buyer.Cancel(t.Now, j, tasks, whole(r, j, tasks))}
		return nil
	})
	return out, err
}

func (s *Server) retry(r *http.Request) (out api.Affected, err error) {
	if err := s.Room(); err != nil {
		return out, err
	}
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) (err error) {
		out.Job = j.ID
		out.Tasks, err = t.Buyer.Retry(t.Now, t.Records, j, tasks)
		return err
	})
	return out, err
}

func (s *Server) fetched(_ http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	revision := p.number("revision", 0)
	if p.err != nil {
		return p.err
	}
	return s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
		t.Buyer.MarkFetched(j, uint64(revision))
		return nil
	})
}

func (s *Server) remove(_ http.ResponseWriter, r *http.Request) error {
	p := parameters{r: r}
	force := p.flag("force")
	if p.err != nil {
		return p.err
	}
	return s.withJob(r, func(t engine.Turn, j *buyer.Job, tasks span.Set) error {
		if !whole(r, j, tasks) {
			return badRequest("only a whole job can be removed")
		}
		return t.Buyer.Remove(j, force)
	})
}
