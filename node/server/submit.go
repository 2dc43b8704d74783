package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/store/blob"
)

// readSpec reads a job and makes it the caller's.
func (s *Server) readSpec(r *http.Request) (job.Spec, error) {
	spec, err := body[job.Spec](r)
	if err != nil {
		return spec, err
	}
	if spec.User = user(r); spec.User != "" {
		// The node opens no path of another account's.
		spec.PolicyPath = ""
	} else if spec.Policy+spec.PolicyPath == "" && !spec.Probe {
		if spec.PolicyPath, spec.Policy, err = s.Policy(); err != nil {
			return spec, blame(http.StatusBadRequest, err)
		}
	}
	if err := spec.Check(); err != nil {
		return spec, blame(http.StatusBadRequest, err)
	}
	return spec, s.locateData(r, spec.Steps)
}

// checkFiles refuses new work for which there is no room, or whose files the caller has not sent.
func (s *Server) checkFiles(r *http.Request, files []blob.Ref) error {
	if err := s.Room(); err != nil {
		return err
	}
	checked := map[blob.Sum]bool{}
	for _, f := range files {
		if checked[f.Sum] {
			continue
		}
		checked[f.Sum] = true
		if theirs, err := s.theirs(r, f.Sum); err != nil {
			return err
		} else if !theirs || !s.Blobs.Has(f.Sum) {
			return badRequest("the job names the file %s, which was not uploaded", f.Sum)
		}
	}
	return nil
}

func (s *Server) submit(r *http.Request) (api.Submitted, error) {
	var out api.Submitted
	spec, err := s.readSpec(r)
	if err != nil {
		return out, err
	}
	if err := s.checkFiles(r, spec.Files()); err != nil {
		return out, err
	}
	if err := s.prepareBooking(r, &spec); err != nil {
		return out, err
	}
	out.Remarks = s.Outbox.Complete(&spec)
	q, err := s.round(r, &spec, false)
	if err != nil {
		return out, err
	}
	noCommand := slices.ContainsFunc(q.Refusals, func(a buyer.Answer) bool { return a.Refusal.NoCommand })
	// A job that waits for others may run a program that they build.
	if q.Hopeless() && (!noCommand || len(spec.After) == 0) {
		why := "no site can run the job:\n  " + strings.Join(q.Reasons(), "\n  ")
		if spec.Here {
			why += "\na #SBATCH script stays at this site unless it is given --send, --chdir or --sites"
		}
		return out, &api.Error{Status: http.StatusConflict, NoCommand: noCommand, Message: why}
	}
	do := s.Engine.Add
	if len(spec.After) > 0 {
		do = s.Engine.Do
	}
	err = do(r.Context(), func(t engine.Turn) error {
		j, err := t.Buyer.Submit(t.Now, t.Records, spec, q)
		if err != nil {
			return err
		}
		v := j.View(t.Now, nil)
		out.Job, out.Waits = v.ID, v.Waits(t.Members)
		if _, late := q.Shortfall(); late != "" {
			out.Remarks = append(out.Remarks, late)
		}
		if spec.User == "" {
			out.Remarks = append(out.Remarks, s.Faults()...)
		}
		for _, a := range q.Bids {
			if a.Ignores != "" && slices.ContainsFunc(v.Holdings, func(h buyer.Holding) bool { return h.Site == a.Site }) {
				out.Remarks = append(out.Remarks, a.Site+": "+a.Ignores)
			}
		}
		return nil
	})
	return out, err
}
