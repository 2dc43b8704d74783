package seller

import (
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
)

// vacate gives tasks up, so that they can go on elsewhere.
func (s *Seller) vacate(c *contract, tasks span.Set) {
	if tasks = tasks.Minus(c.Vacated); tasks.Empty() {
		return
	}
	c.Vacated, s.Out.Urgent = c.Vacated.Union(tasks), true
	s.touch(c)
	s.giveBack(c, c.unleased().Intersect(tasks))
	for _, l := range c.leases {
		s.vacateLeased(l, tasks)
	}
}

func (s *Seller) vacateLeased(l *lease, tasks span.Set) {
	if tasks = l.Tasks.Intersect(tasks); !tasks.Empty() {
		s.tell(l.allocation, work.Order{Cancel: &work.Cancel{Lease: l.ID, Tasks: tasks, Vacate: true}})
	}
}
