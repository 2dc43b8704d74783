package node

import (
	"context"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/booker"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/engine"
)

func (b batchSystem) booking(c config.Config) booking.Config {
	_, native := b.driver.(lrm.Reserver)
	return booking.Config{Resources: c.Resources, Native: native, Lead: c.ReserveLead, MaxTime: c.ReserveMaxTime}
}

// reserver returns the function that carries out a batch's instructions about reservations.
func (n *node) reserver(ctx context.Context) func([]negotiation.Reserving) {
	driver, native := n.batch.driver.(lrm.Reserver)
	b := &booker.Booker{Driver: driver, NoMemory: !n.settings.RequestMem, Answer: func(r negotiation.Reserved) {
		n.engine.Post(func(t engine.Turn) { t.Seller.Book.Reserved(t.Now, r) })
	}}
	return func(all []negotiation.Reserving) {
		for _, r := range all {
			if native {
				b.Do(ctx, r)
			} else {
				// The site has changed its batch system, and the old one's reservations end with their time.
				go b.Answer(negotiation.Reserved{Tag: r.Tag, Release: r.Release})
			}
		}
	}
}
