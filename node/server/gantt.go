package server

import (
	"net/http"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/engine"
)

const maxContracts = 200

// maySee reports whether the caller is the operator, or submitted a contract's job here.
func (s *Server) maySee(r *http.Request, e *ledger.Entry) bool {
	return user(r) == "" || e.User == user(r) && e.Origin == s.Node.Name
}

// gantt shows another account how busy the site is, and names only its own jobs.
func (s *Server) gantt(r *http.Request) (api.Gantt, error) {
	out := api.Gantt{Partitions: []api.GanttPartition{}, Contracts: []api.Contract{}}
	err := s.Engine.Add(r.Context(), func(t engine.Turn) error {
		charts, sales := t.Seller.Charts(t.Now)
		out.Now = t.Now
		jobs := map[*queue.Demand]string{}
		for _, sale := range sales {
			if !s.maySee(r, &sale.Entry) {
				continue
			}
			if jobs[sale.Demand] = sale.Job; len(out.Contracts) == maxContracts {
				out.Omitted++
				continue
			}
			out.Contracts = append(out.Contracts, api.Contract{
				Job: sale.Job, Buyer: sale.Peer, CPUs: sale.Demand.Need.CPUs, Running: sale.Running, Waiting: sale.Waiting, Why: sale.Waits,
			})
		}
		for _, c := range charts {
			part := api.GanttPartition{Name: c.Partition, CPUs: c.CPUs, Blocks: []api.Block{}}
			for _, b := range c.Blocks {
				part.Blocks = append(part.Blocks, blockOf(b, jobs[b.Demand]))
			}
			out.Partitions, out.Omitted = append(out.Partitions, part), out.Omitted+c.Omitted
		}
		return nil
	})
	return out, err
}

func blockOf(b queue.Block, id string) api.Block {
	kind := "other"
	if b.Pilot {
		kind = "allocation"
	} else if b.Demand != nil {
		kind = "tasks"
	}
	return api.Block{
		Kind: kind, Job: id, Tasks: b.Tasks, Waiting: b.Waiting, Core: b.Core, CPUs: b.CPUs,
		From: job.InSeconds(b.From), To: job.InSeconds(b.To), Endless: b.Endless,
	}
}
