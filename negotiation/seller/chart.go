package seller

import (
	"time"

	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/negotiation/queue"
)

// Sale is a contract with tasks that have not ended.
type Sale struct {
	ledger.Entry
	// Demand is what its blocks in a chart point to.
	Demand           *queue.Demand
	Running, Waiting int
	Waits            string
}

// Charts returns each partition's chart, and the contracts in the order of their arrival.
func (s *Seller) Charts(now time.Time) (charts []queue.Chart, sales []Sale) {
	for _, c := range s.line {
		sale := Sale{Entry: c.Entry, Demand: &c.demand, Waits: c.waits}
		for _, l := range c.leases {
			sale.Running += len(l.Running)
		}
		if sale.Waiting = c.open() - sale.Running; c.open() > 0 {
			sales = append(sales, sale)
		}
	}
	return s.queue.Charts(now, s.demands(), s.pilots()), sales
}
