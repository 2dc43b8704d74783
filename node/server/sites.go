package server

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
)

func (s *Server) node(r *http.Request) (api.Node, error) {
	node := s.Node
	node.User, node.Owner = user(r), s.Mesh.Self().Owner
	if node.User == "" {
		node.Faults = s.Faults()
		return node, nil
	}
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		node.Budget, node.Spent = t.Desk.Users[node.User].Budget, t.Buyer.Spent(node.User)
		return nil
	})
	return node, err
}

func (s *Server) down(http.ResponseWriter, *http.Request) error {
	s.Down()
	return nil
}

func (s *Server) peers(r *http.Request) ([]api.Peer, error) {
	var peers []api.Peer
	members := s.Mesh.Members()
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		for _, m := range members {
			report, reported := t.Reports[m.Name]
			if m.Self {
				report, reported = availability.Heard{Report: t.Describe(t.Now), At: t.Now}, true
			}
			p := api.Peer{Name: m.Name, ID: m.ID, Owner: m.Owner, State: m.State.String(), Self: m.Self}
			if reported {
				describe(&p, t.Now, report)
				rate(&p, t.Buyer.Index(t.Now, m.Name))
			}
			if m.Self && s.Mesh.Expelled() {
				p.Trouble = "it was put out of its grid; to return it needs a new invitation, and a new key, which removing trust/ from its home gives"
			}
			peers = append(peers, p)
		}
		return nil
	})
	return peers, err
}

func describe(p *api.Peer, now time.Time, report availability.Heard) {
	load := report.Load
	p.LRM, p.CPUs, p.FreeCPUs, p.GPUs, p.Queued = load.LRM, load.CPUs, load.FreeCPUs, load.GPUs, load.Queued
	p.Price, p.Trouble = money.Amount(load.Price), load.Trouble
	traits := load.Traits
	p.Nodes, p.NodeCPUs, p.NodeMemMB, p.Attributes = traits.Nodes, traits.NodeCPUs, traits.NodeMemMB, traits.Attributes
	p.ReportAge, p.ClockAhead = new(job.InSeconds(now.Sub(report.At))), job.InSeconds(report.Clock.Sub(report.At))
	if _, announced := report.DownIn(now); announced {
		from := report.At.Add(report.Downtime.In)
		p.Downtime = &api.Downtime{From: from.Round(time.Second), Until: from.Add(report.Downtime.For).Round(time.Second)}
	}
}

func rate(p *api.Peer, index availability.Index) {
	p.Availability, p.Risk, p.Risks = math.Round(index.Level()*1e4)/1e4, index.Cause(), map[string]float64{}
	for part, risk := range index {
		p.Risks[availability.Part(part).String()] = risk
	}
}

func (s *Server) announce(_ http.ResponseWriter, r *http.Request) (err error) {
	var d api.Downtime
	if r.Method == http.MethodPut {
		if d, err = body[api.Downtime](r); err != nil {
			return err
		}
		if left := time.Until(d.Until); !d.Until.After(d.From) || left <= 0 || left > availability.MaxDowntime {
			return badRequest("downtime must end after it begins, and within a year from now")
		}
	}
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		t.Health.Announce(health.Downtime(d))
		return nil
	})
}

func (s *Server) invite(r *http.Request) (api.Invitation, error) {
	invite, err := body[api.Invite](r)
	if err != nil {
		return api.Invitation{}, err
	}
	if invite.Expires < 0 || invite.Expires > job.InSeconds(job.MaxTime) {
		return api.Invitation{}, badRequest("an invitation cannot last %g seconds", invite.Expires)
	}
	token, err := s.Mesh.Invite(mesh.RoleFor(invite.Admin, invite.Partner), cmp.Or(invite.Expires.Duration(), 24*time.Hour))
	return api.Invitation{Token: token}, blame(http.StatusConflict, err)
}

func (s *Server) join(_ http.ResponseWriter, r *http.Request) error {
	invitation, err := body[api.Invitation](r)
	if err != nil {
		return err
	}
	return s.regrouped(r, s.Mesh.Join(r.Context(), invitation.Token))
}

func (s *Server) revoke(_ http.ResponseWriter, r *http.Request) error {
	return s.regrouped(r, s.Mesh.Revoke(r.PathValue("site")))
}

// regrouped ends a change to the grid, so that the user's next request finds it made.
func (s *Server) regrouped(r *http.Request, err error) error {
	if err != nil {
		return blame(http.StatusConflict, err)
	}
	return s.Engine.Add(r.Context(), func(t engine.Turn) error {
		s.Regroup(t)
		return nil
	})
}
