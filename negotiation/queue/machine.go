package queue

import (
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

// machine is a local site as one pilot that runs the tasks of all.
func (q *Queue) machine(pilots []*Pilot) *Pilot {
	all := &Pilot{}
	if len(q.partitions) > 0 {
		all.Shape.Size = q.partitions[0].size
	}
	for _, p := range pilots {
		all.Loads = append(all.Loads, p.Loads...)
	}
	return all
}

// Shared reports whether several accounts have tasks for one machine. Each agent would run all that it was given ahead
// at once, so they are then given nothing ahead.
func (q *Queue) Shared(demands []*Demand, pilots []*Pilot) bool {
	if !q.local() {
		return false
	}
	var accounts []string
	for _, d := range demands {
		if d.Held > 0 && d.Class != nil && !q.yields(d.Class) {
			accounts = append(accounts, d.Class.RunAs)
		}
	}
	for _, p := range pilots {
		if len(p.Loads) > 0 {
			accounts = append(accounts, p.Shape.RunAs)
		}
	}
	return len(slices.Compact(accounts)) > 1
}

// provisionMachine keeps one agent for each account that has tasks.
func (q *Queue) provisionMachine(now time.Time, line []*claim, pilots []*Pilot) (start, retire []*Pilot) {
	served := map[string]*Class{}
	for _, c := range line {
		account := c.Class.RunAs
		if served[account] != nil {
			continue
		}
		served[account] = c.Class
		// An agent that is leaving with no task holds nothing, but for another owner's files.
		busy := slices.ContainsFunc(pilots, func(p *Pilot) bool {
			return p.Shape.RunAs == account && (len(p.Loads) > 0 || !p.Closed && !p.Old || p.Shape.Origin != c.Class.Origin)
		})
		if !busy && q.Blocked(now, c.Class) == "" {
			all, allowed := q.partitions[0], c.Class.allowance(nil)
			size := job.Resources{CPUs: min(all.size.CPUs, allowed.CPUs), MemMB: all.size.MemMB, GPUs: min(all.size.GPUs, allowed.GPUs)}
			start = append(start, &Pilot{Shape: work.Shape{Size: size, RunAs: account, Origin: c.Class.Origin}, Partition: all.Name, Class: account})
		}
	}
	for _, p := range pilots {
		next, idle := served[p.Shape.RunAs], len(p.Loads) == 0
		hadItsTurn := next != nil && next.Origin != p.Shape.Origin && p.Live() && (idle || now.Sub(p.Began) > minBusy)
		if !p.Closed && (p.Old && idle || hadItsTurn) {
			retire = append(retire, p)
		}
	}
	return start, retire
}
