package server

import (
	"net/http"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

const maxAdviceListed = 1000

func adviceList(list []advice.Advice) []api.Advice {
	out := make([]api.Advice, len(list))
	for i := range list {
		out[i] = api.AdviceOf(&list[i])
	}
	return out
}

func (s *Server) advice(r *http.Request) (out []api.Advice, err error) {
	var id job.ID
	named := r.URL.Query().Get("job")
	if id, err = job.ParseID(named); err != nil && named != "" {
		return nil, blame(http.StatusBadRequest, err)
	}
	err = s.Engine.Do(r.Context(), func(t engine.Turn) (err error) {
		var j *buyer.Job
		if named != "" {
			if j, _, err = t.Buyer.Find(t.Records, id, user(r)); err != nil {
				return err
			}
		}
		list, err := buyer.Advice(t.Records, j, user(r), maxAdviceListed)
		out = adviceList(list)
		return err
	})
	return out, err
}

func (s *Server) answerAdvice(accept bool) func(*http.Request) (api.Advice, error) {
	return func(r *http.Request) (out api.Advice, err error) {
		err = s.Engine.Do(r.Context(), func(t engine.Turn) error {
			a, err := t.Buyer.AnswerAdvice(t.Now, t.Records, r.PathValue("id"), user(r), accept)
			out = api.AdviceOf(&a)
			return err
		})
		return out, err
	}
}
