package server

import (
	"errors"
	"net/http"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// eachStep sums up a view's tasks by step.
func eachStep(v *buyer.View, records negotiation.Reader, visit func(api.Step) error) error {
	var step *job.Step
	var part progress
	var failed error
	end := func() {
		if step != nil && failed == nil {
			failed = visit(api.Step{Name: step.Name, State: part.state(), Counts: counts(part.states), Sites: part.sites, Needs: step.Needs})
		}
	}
	err := v.Each(records, 0, func(t *buyer.Task) bool {
		if t.Step != step {
			end()
			step, part = t.Step, progress{}
		}
		part.add(t)
		return failed == nil
	})
	end()
	return errors.Join(err, failed)
}

func (s *Server) steps(w http.ResponseWriter, r *http.Request) error {
	v, records, err := s.snapshot(r)
	if err != nil {
		return err
	}
	defer records.Close()
	stream(s, w, func(write func(api.Step) error) error { return eachStep(v, records, write) })
	return nil
}

func (s *Server) awaitSteps(r *http.Request) ([]api.Step, error) {
	p := parameters{r: r}
	began, wait := time.Now(), p.seconds("wait")
	asked, err := body[api.Await](r)
	if err = errors.Join(err, p.err); err != nil {
		return nil, err
	}
	for out := []api.Step{}; ; {
		over := false
		err := s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
			r.SetPathValue("job", j.ID)
			ended, all, err := j.Ending(asked.Steps)
			if over = all || asked.Any && !ended.Empty() || time.Since(began) >= wait; err != nil || !over {
				return err
			}
			return eachStep(j.View(t.Now, ended), t.Records, func(step api.Step) error {
				out = append(out, step)
				return nil
			})
		})
		if err != nil || over {
			return out, err
		}
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case <-time.After(min(time.Since(began)/8+2*time.Millisecond, taskPoll)):
		}
	}
}

func (s *Server) addSteps(r *http.Request) (out api.Affected, err error) {
	steps, err := body[[]job.Step](r)
	if err != nil {
		return out, err
	}
	for i := range steps {
		if err := steps[i].Check(); err != nil {
			return out, badRequest("step %.80s: %w", steps[i].Name, err)
		}
	}
	if err := errors.Join(s.checkFiles(r, (&job.Spec{Steps: steps}).Files()), s.locateData(r, steps)); err != nil {
		return out, err
	}
	err = s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) (err error) {
		out.Job = j.ID
		out.Tasks, err = t.Buyer.Add(j, steps)
		return err
	})
	return out, err
}

func (s *Server) closeJob(_ http.ResponseWriter, r *http.Request) error {
	return s.withJob(r, func(t engine.Turn, j *buyer.Job, _ span.Set) error {
		t.Buyer.Close(t.Now, j)
		return nil
	})
}
