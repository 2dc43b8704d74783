package booking

import (
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
)

// An operator can withdraw a downtime and undo a drain, so neither ends a reservation: it only loses its guarantee
// meanwhile. A job can book again by itself, and so gives its slot up.

// pause is when the site will run nothing, as far as its operator has said.
type pause struct {
	from, until time.Time
	drained     bool
}

func (k *Book) pause(now time.Time) pause {
	p, report := pause{drained: k.site.Draining()}, k.Reports[k.Site]
	if _, announced := report.DownIn(now); announced {
		from := report.At.Add(report.Downtime.In)
		p.from, p.until = from.Round(time.Second), from.Add(report.Downtime.For).Round(time.Second)
	}
	return p
}

// taken is what the site has, and what is not to be booked of it.
func (k *Book) taken(now time.Time) (gantt.Amounts, []gantt.Bar) {
	capacity, bars := k.site.Taken(now)
	if p := k.pause(now); !p.until.IsZero() {
		bars = append(bars, gantt.Bar{From: p.from.Sub(now), To: p.until.Sub(now), Holds: capacity, Count: 1})
	}
	return capacity, bars
}

// Heed brings the bookings up to date with the site's downtime, and with whether it is drained.
func (k *Book) Heed(now time.Time) {
	p := k.pause(now)
	if p == k.heeded {
		return
	}
	k.heeded = p
	for _, b := range k.all {
		down := b.Slot.Start.Before(p.until) && b.Slot.End().After(p.from)
		sure := (k.lrm == queue.Local || b.Shape.Reservation != "") && !down && !p.drained
		switch {
		case !b.Open():
			continue
		case down && b.Slot.ForPart() && now.Before(b.Slot.Start):
			k.close(now, b, negotiation.NotNow("it has announced downtime for then"), false)
		case p.drained && !b.Slot.ForPart():
			b.Claims = 0
			k.site.Dismiss(b)
		case sure == b.Sure:
			k.Clock.SetBy(&b.review, now)
			continue
		}
		b.Sure = sure
		k.changed(now, b)
	}
}
