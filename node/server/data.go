package server

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

func (s *Server) dataSets(r *http.Request) ([]api.DataSet, error) {
	out := []api.DataSet{}
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		for _, d := range t.Catalog.List(user(r)) {
			out = append(out, api.DataSet{Name: d.Name, Site: d.Site, Path: d.Path})
		}
		return nil
	})
	return out, err
}

func (s *Server) addData(_ http.ResponseWriter, r *http.Request) error {
	set, err := body[api.DataSet](r)
	if err != nil {
		return err
	}
	d := negotiation.Copy{Name: r.PathValue("name"), Site: r.PathValue("site"), User: user(r), Path: set.Path}
	if err := d.Check(); err != nil {
		return blame(http.StatusBadRequest, err)
	} else if d.Path == "" {
		return badRequest("a data set needs a path")
	}
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		s.Regroup(t)
		return blame(http.StatusBadRequest, t.Catalog.Set(t.Now, d))
	})
}

func (s *Server) removeData(_ http.ResponseWriter, r *http.Request) error {
	name, site := r.PathValue("name"), r.URL.Query().Get("site")
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		err := blame(http.StatusNotFound, fmt.Errorf("you have added no such data set as %.80s; souk data list shows them", name))
		for _, d := range t.Catalog.List(user(r)) {
			if d.Name == name && d.User == user(r) && (site == "" || d.Site == site) {
				d.Path = ""
				err = t.Catalog.Set(t.Now, d)
			}
		}
		return err
	})
}

// locateData says, in some steps, where their data sets lie.
func (s *Server) locateData(r *http.Request, steps []job.Step) error {
	if !slices.ContainsFunc(steps, func(step job.Step) bool { return len(step.Data) > 0 }) {
		return nil
	}
	return s.Engine.Add(r.Context(), func(t engine.Turn) error { return blame(http.StatusBadRequest, t.Catalog.Locate(user(r), steps)) })
}
