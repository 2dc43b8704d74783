package server

import (
	"context"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/engine"
)

// PostNotices adds to a batch, before it is stored, the notices of what happened in it.
func (s *Server) PostNotices(t engine.Turn, batch *negotiation.Batch) {
	for _, v := range t.Buyer.Milestones() {
		s.Outbox.Milestone(t.Now, batch, v.Notices(), jobStatus(v, t.Members))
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
