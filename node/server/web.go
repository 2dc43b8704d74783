package server

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/notify"
	"github.com/souk/souk/node/web"
)

func (s *Server) newDashboard() *web.Dashboard {
	routes := s.forwarding()
	dashboard := web.New(web.Config{Home: s.Home, Log: s.Log, API: func(account string) http.Handler {
		if account != web.Operator && !slices.Contains(slices.Collect(maps.Values(s.Users)), account) {
			return nil
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			routes.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, account)))
		})
	}})
	dashboard.Mount(notify.PagesPath, notify.Pages(s))
	return dashboard
}

func (s *Server) webOn(r *http.Request) (api.Web, error) {
	asked, err := body[api.WebRequest](r)
	if err != nil {
		return api.Web{}, err
	}
	way, err := s.Dashboard.TurnOn(user(r), asked)
	way.Host = s.Node.Host
	return way, err
}

func (s *Server) webOff(_ http.ResponseWriter, r *http.Request) error {
	return s.Dashboard.TurnOff(user(r))
}
