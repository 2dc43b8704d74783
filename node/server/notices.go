package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/notify"
)

// PostNotices adds to a batch, before it is stored, the notices of what happened in it.
func (s *Server) PostNotices(t engine.Turn, batch *negotiation.Batch) {
	for _, v := range t.Buyer.Milestones() {
		s.Outbox.Milestone(t.Now, batch, v.Notices(), jobStatus(v, t.Members))
	}
	for i := range batch.Advised {
		if a := &batch.Advised[i]; a.State == advice.Proposed {
			s.ask(t, batch, a.ID())
		} else {
			s.Outbox.Withdraw(batch, a.ID())
		}
	}
}

// DeliverNotices starts sending them, until ctx ends.
func (s *Server) DeliverNotices(ctx context.Context) {
	s.Outbox.Deliver(ctx, func(ctx context.Context, run func(time.Time, *negotiation.Batch)) error {
		return s.Engine.Add(ctx, func(t engine.Turn) error {
			run(t.Now, &t.Out)
			return nil
		})
	})
}

// proposal is advice that waits, as it stands now, and its job.
type proposal struct {
	question api.Question
	wanted   job.Notices
	status   api.Status
}

func findProposal(t engine.Turn, id string) (p proposal, waits bool) {
	of, _, _ := advice.ParseID(id) // The buyer made it.
	j, _, err := t.Buyer.Find(t.Records, of, "")
	if err != nil || j.Notices().Silent() {
		return p, false
	}
	p.wanted, p.status = j.Notices(), jobStatus(j.View(t.Now, nil), t.Members)
	i := slices.IndexFunc(p.status.Proposals, func(a api.Advice) bool { return a.ID == id })
	if i < 0 {
		return p, false
	}
	a := p.status.Proposals[i]
	text := fmt.Sprintf("Advice: %s\nWhy: %s\nCost: %s credits\n", a.Action(), a.Reason, a.CostChange)
	if change := a.TimeChange.Duration().Round(time.Second); change < 0 {
		text += fmt.Sprintf("Time: %s sooner\n", -change)
	} else if change > 0 {
		text += fmt.Sprintf("Time: %s later\n", change)
	}
	p.question = api.Question{Advice: id, Job: a.Job, Text: text}
	return p, true
}

func (s *Server) ask(t engine.Turn, out *negotiation.Batch, id string) {
	if p, waits := findProposal(t, id); waits {
		s.Outbox.Ask(t.Now, out, p.wanted, p.status, p.question, s.Dashboard.PublicURL())
	}
}

// Question returns the advice that a token would answer. The token is the credential, whoever brings it.
func (s *Server) Question(ctx context.Context, token string) (q api.Question, err error) {
	err = s.Engine.Add(ctx, func(t engine.Turn) error {
		q, err = s.Outbox.Question(t.Now, token)
		return err
	})
	return q, refusalOfToken(err)
}

// Answer spends a token on its advice.
func (s *Server) Answer(ctx context.Context, token string, answer api.Answer) (shown api.Question, err error) {
	err = s.Engine.Do(ctx, func(t engine.Turn) error {
		return s.Outbox.Redeem(t.Now, &t.Out, token, answer, func(q api.Question) error {
			// Advice can grow while it waits, and the user agrees only to what they were shown.
			if p, waits := findProposal(t, q.Advice); waits && answer.Accept && p.question.Text != q.Text {
				s.ask(t, &t.Out, q.Advice)
				return blame(http.StatusConflict, errors.New("the advice has changed since that notice; a new one is on its way"))
			}
			shown = q
			_, err := t.Buyer.AnswerAdvice(t.Now, t.Records, q.Advice, "", answer.Accept)
			return err
		})
	})
	return shown, refusalOfToken(err)
}

func refusalOfToken(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, notify.ErrToken):
		return blame(http.StatusNotFound, err)
	case errors.Is(err, notify.ErrSender):
		return blame(http.StatusForbidden, err)
	}
	return asFailure(err)
}

func (s *Server) question(r *http.Request) (api.Question, error) {
	return s.Question(r.Context(), r.PathValue("token"))
}

func (s *Server) redeem(r *http.Request) (api.Question, error) {
	answer, err := body[api.Answer](r)
	if err != nil {
		return api.Question{}, err
	}
	return s.Answer(r.Context(), r.PathValue("token"), answer)
}
