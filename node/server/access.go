package server

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

// granted is how an owner stands with this site.
func granted(t engine.Turn, owner string) api.Agreement {
	a := t.Desk.Agreements[owner]
	out := api.Agreement{Seller: t.Context.Site, Buyer: owner, State: a.At(t.Now)}
	if out.Owes, out.Held = t.Desk.Debt(owner); a.State == access.Granted || a.State == access.Expired {
		out.Terms = &a.Terms
	}
	return out
}

// standing is how this site's owner stands with another's site.
func standing(t engine.Turn, site string) api.Agreement {
	s := t.Desk.Standings[site]
	out := api.Agreement{Seller: site, Buyer: t.Owner(), State: s.State, Undelivered: s.Asking}
	if s.State == access.Granted {
		out.Terms = &s.Terms
	} else if s.Asking {
		out.State = access.Requested
	}
	return out
}

func (s *Server) agreements(r *http.Request) ([]api.Agreement, error) {
	out := []api.Agreement{}
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		for _, owner := range slices.Sorted(maps.Keys(t.Desk.Agreements)) {
			out = append(out, granted(t, owner))
		}
		for _, site := range slices.Sorted(maps.Keys(t.Desk.Standings)) {
			out = append(out, standing(t, site))
		}
		return nil
	})
	return out, err
}

// withOwner runs a function on the other owner that a request's path names.
func (s *Server) withOwner(r *http.Request, do func(t engine.Turn, owner string) error) error {
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		s.Regroup(t)
		owner, err := t.Desk.OwnerOf(r.PathValue("site"))
		if err != nil {
			return blame(http.StatusBadRequest, err)
		}
		return do(t, owner)
	})
}

// petition waits a moment for the answer, so that the other operator sees the request once the command has returned.
func (s *Server) petition(r *http.Request) (out api.Agreement, err error) {
	const patience, pause = 2 * time.Second, 10 * time.Millisecond
	site := r.PathValue("site")
	err = s.withOwner(r, func(t engine.Turn, _ string) error {
		if _, member := t.Members[site]; !member {
			return badRequest("%s is an owner; name one of its sites, which souk peers lists", site)
		}
		t.Desk.Request(t.Now, site)
		out = standing(t, site)
		return nil
	})
	for began := time.Now(); err == nil && out.Undelivered && time.Since(began) < patience; {
		time.Sleep(pause)
		err = s.Engine.Add(r.Context(), func(t engine.Turn) error {
			out = standing(t, site)
			return nil
		})
	}
	return out, err
}

func (s *Server) grant(r *http.Request) (out api.Agreement, err error) {
	terms, err := body[access.Terms](r)
	if err != nil {
		return out, err
	}
	if err := terms.Check(); err != nil {
		return out, blame(http.StatusBadRequest, err)
	}
	if !terms.Expires.IsZero() && terms.Expires.Before(time.Now()) {
		return out, badRequest("the agreement would have expired already, on %s", terms.Expires.Format(time.DateTime))
	}
	if err := s.CheckAccount(r.Context(), terms.RunAs); err != nil {
		return out, blame(http.StatusBadRequest, err)
	}
	err = s.withOwner(r, func(t engine.Turn, owner string) error {
		err := t.Desk.Grant(t.Now, owner, terms)
		out = granted(t, owner)
		return blame(http.StatusBadRequest, err)
	})
	return out, err
}

func (s *Server) deny(r *http.Request) (out api.Agreement, err error) {
	err = s.withOwner(r, func(t engine.Turn, owner string) error {
		t.Desk.Deny(t.Now, owner)
		out = granted(t, owner)
		return nil
	})
	return out, err
}

func (s *Server) settle(r *http.Request) (out api.Settlement, err error) {
	err = s.Engine.Add(r.Context(), func(t engine.Turn) error {
		out.Owner, err = t.Desk.Debtor(r.PathValue("site"))
		if err == nil {
			out.Settled = t.Desk.Settle(t.Now, out.Owner)
		}
		return blame(http.StatusBadRequest, err)
	})
	return out, err
}
