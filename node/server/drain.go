package server

import (
	"net/http"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

func (s *Server) drain(r *http.Request) (d api.Drain, err error) {
	err = s.Engine.Do(r.Context(), func(t engine.Turn) error {
		if r.Method == http.MethodPut || r.Method == http.MethodDelete {
			t.Seller.Drain(r.Method == http.MethodPut)
		}
		d.Site, d.Drained, d.Delivering = t.Context.Site, t.Seller.Draining(), t.Seller.Undelivered()
		d.Moving, d.Finishing = t.Seller.Remaining()
		return nil
	})
	return d, err
}
