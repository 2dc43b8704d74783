package seller

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/negotiation/booking"
)

// Bookings are made as if best-effort tasks, and pilots that run nothing else, were not there. Those then stay only as far as
// they fit. A task can stay until just before the start. A pilot goes at once, since a batch system reserves no cores
// that a job may still hold, and since other tasks might move into it.

// fleeting is how long a best-effort task counts as holding what it does.
const fleeting = booking.Warning + time.Second

func (l *lease) bestEffort() bool {
	class := l.contract.demand.Class
	return class != nil && class.BestEffort
}

// expendable reports whether an allocation is a cluster's, and has no task that may not be stopped.
func (s *Seller) expendable(a *allocation) bool {
	return !s.local() && a.Pilot.Live() && !a.Pilot.Shape.Held && !slices.ContainsFunc(a.Leases, func(l *lease) bool { return !l.bestEffort() })
}

// outside returns the leases that are in no booking, the oldest first: those of best-effort tasks, or the others.
func (s *Seller) outside(bestEffort bool) (leases []*lease) {
	for _, a := range s.allocations {
		for _, l := range a.Leases {
			if !a.Pilot.Shape.Held && l.bestEffort() == bestEffort {
				leases = append(leases, l)
			}
		}
	}
	slices.SortStableFunc(leases, func(x, y *lease) int { return x.At.Compare(y.At) })
	return leases
}

// yielding is the bars that taken leaves out.
func (s *Seller) yielding(now time.Time) (bars []gantt.Bar) {
	for _, a := range s.allocations {
		if s.expendable(a) {
			bars = append(bars, s.pilotBar(now, &a.Pilot))
		}
	}
	for _, l := range s.outside(true) {
		bars = append(bars, s.leaseBar(now, l, false))
	}
	return bars
}

func (s bookSite) Yield(now time.Time) bool { return s.yieldPilots(now) }

// yieldPilots ends the expendable pilots that are in a booking's way, and reports whether there are any.
func (s *Seller) yieldPilots(now time.Time) (leaving bool) {
	if s.Book.Empty() {
		return false
	}
	pilots := slices.DeleteFunc(slices.Clone(s.allocations), func(a *allocation) bool { return !s.expendable(a) })
	// One with no task may just have come for regular ones.
	slices.SortStableFunc(pilots, func(a, b *allocation) int { return cmp.Compare(min(len(a.Leases), 1), min(len(b.Leases), 1)) })
	f := s.timeline(now, false)
	for _, a := range pilots {
		if bar := s.pilotBar(now, &a.Pilot); f.fits(bar) > 0 {
			f.book(bar)
			continue
		}
		for _, l := range a.Leases {
			s.vacate(l.contract, l.Tasks)
		}
		if leaving = true; !a.Pilot.Closed {
			s.retire(a)
		}
	}
	return leaving
}

// yieldTasks stops the youngest best-effort tasks that are on booked cores, or that other tasks have pushed onto them.
func (s *Seller) yieldTasks(now time.Time) {
	if s.Book.Empty() {
		return
	}
	f := s.timeline(now, false)
	for _, l := range s.outside(true) {
		bar, tasks := s.leaseBar(now, l, false), l.Tasks.Minus(l.contract.Vacated)
		bar.Count = min(bar.Count, tasks.Len())
		if fits := f.fits(bar); fits < bar.Count {
			s.vacate(l.contract, tasks.Last(tasks.Len()-fits))
			bar.Count = fits
		}
		f.book(bar)
	}
}
