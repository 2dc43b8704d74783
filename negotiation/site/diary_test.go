package site_test

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// diary is the model of an LRM's reservations, and of other users' running jobs.
type diary struct {
	reservations map[work.Tag]negotiation.Reservation
	running      []negotiation.Reservation
	// barred makes the LRM refuse the account, and unlisted keeps it from showing its reservations.
	barred, unlisted bool
	refusals         int
	// before is called ahead of each request.
	before func(negotiation.Reserving)
	// ahead is how wrong the site's clock is, as others see it.
	ahead time.Duration
}

func (d *diary) show(now time.Time, p *availability.Partition) {
	for _, r := range d.running {
		if r.End.After(now) {
			p.Hosts[0].FreeCPUs -= r.CPUs
			p.Running = append(p.Running, availability.Booking{Name: r.Name, CPUs: r.CPUs, Time: r.End.Sub(now)})
		}
	}
}

// skew moves the times of day in a message that a seller sends, or with -1 gets.
func (d *diary) skew(m *negotiation.Message, way time.Duration) {
	switch by := way * d.ahead; {
	case way > 0 && m.Bid != nil && m.Bid.Offers[0].Calendar != nil:
		m.Bid.Offers[0].Calendar.Clock = m.Bid.Offers[0].Calendar.Clock.Add(by)
	case way < 0 && m.Hold != nil && m.Hold.Slot != nil:
		m.Hold.Slot.Start = m.Hold.Slot.Start.Add(by)
	case way < 0 && m.Hold != nil && m.Hold.Go != nil:
		m.Hold.Go.At = m.Hold.Go.At.Add(by)
	}
}

func (d *diary) book(tag work.Tag, r negotiation.Reservation) {
	if d.reservations == nil {
		d.reservations = map[work.Tag]negotiation.Reservation{}
	}
	r.Name = string(tag)
	d.reservations[tag] = r
}

// most is the most cores that some reservations hold at once between two times.
func most(all []negotiation.Reservation, from, to time.Time) (cores int) {
	for _, first := range append(all, negotiation.Reservation{Start: from}) {
		held := 0
		for _, r := range all {
			if at := first.Start; !at.Before(from) && at.Before(to) && !r.Start.After(at) && r.End.After(at) {
				held += r.CPUs
			}
		}
		cores = max(cores, held)
	}
	return cores
}

func (h *host) reserve(r negotiation.Reserving) {
	d, answer := &h.diary, negotiation.Reserved{Tag: r.Tag, Release: r.Release, ID: string(r.Tag)}
	if d.before != nil {
		d.before(r)
	}
	wanted := negotiation.Reservation{Start: r.Start, End: r.Start.Add(r.Shape.Time), CPUs: r.Shape.Size.CPUs}
	var others []negotiation.Reservation
	for _, tag := range slices.Sorted(maps.Keys(d.reservations)) {
		if tag != r.Tag {
			others = append(others, d.reservations[tag])
		}
	}
	switch {
	case r.Release:
		delete(d.reservations, r.Tag)
	case d.barred:
		answer.Failure, answer.Barred = "only operators may", true
	case most(slices.Concat(others, d.running), wanted.Start, wanted.End)+wanted.CPUs > h.cores:
		answer.Failure, answer.Taken = "nodes are busy", true
		if d.refusals++; !d.unlisted {
			answer.Others = others
		}
	default:
		d.book(r.Tag, wanted)
	}
	h.later(100*time.Millisecond, func() { h.machine.Seller.Book.Reserved(h.now, answer) })
}

// barrier is what the agent of a booking adds to the model.
type barrier struct {
	held            bool
	arrived, passed bool
	parts           []work.Placed
}

func (a *agent) hold(shape work.Shape) {
	if a.barrier.held = shape.Held; shape.Held {
		a.after(a.queueWait+shape.Time, func() {
			if !a.ended {
				a.die()
			}
		})
	}
}

func (a *agent) stays() bool { return a.barrier.held && (!a.quit || len(a.leases) > 0) }

func (a *agent) passes(l *work.Lease) bool {
	if l.Step.Booking.Slot != 0 && !a.barrier.arrived {
		a.barrier.arrived = true
		a.emit(work.Event{Arrived: &work.Arrived{Lease: l.ID, Host: a.name + "-n1"}})
	}
	return l.Step.Booking.Slot == 0 || a.barrier.passed
}

func (a *agent) letGo(g *work.Go) {
	if a.barrier.parts != nil {
		return
	}
	a.barrier.parts = g.Parts
	if a.now.Sub(g.At) > work.MaxLate {
		a.obey(work.Order{Release: g.Lease})
		return
	}
	a.after(max(g.At.Sub(a.now), 0), func() {
		a.barrier.passed = true
		a.proceed()
	})
}
