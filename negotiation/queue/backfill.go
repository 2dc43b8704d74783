package queue

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// booking is room held for a task that does not fit yet. Others may go ahead of it only if they end before it is expected to
// start, or leave it enough whether the running tasks end as expected or run to their limits.
type booking struct {
	in time.Duration
	// extra is what the task will not need, in weights.
	extra job.Resources
}

// longest is how long a task may hold its cores: its limit, or failing that what is known of its time.
func (d *Demand) longest() time.Duration {
	t := d.TaskTime
	if d.Class != nil && d.Class.Limit > 0 {
		t = d.Class.Limit
	} else if d.Guessed {
		return math.MaxInt64
	}
	if d.weight() < whole {
		t += Horizon
	}
	return t
}

// keep books room for a task, in the pilot where it should fit first, or else in the machine that the pilots share.
func (q *Queue) keep(now time.Time, c *claim, rooms []*room, machine *room) {
	if machine != nil {
		rooms = []*room{machine}
	}
	var best *room
	var soonest *booking
	for _, r := range rooms {
		if r.booked != nil || r != machine && !q.takes(r.Pilot, c.Class, now) {
			continue
		}
		if b := q.book(now, r, c.Need); b != nil && (best == nil || b.in < soonest.in) {
			best, soonest = r, b
		}
	}
	if best != nil {
		best.booked, c.head = soonest, true
	}
}

// book works out a booking on a room's timeline, or returns nil if the task would never fit.
func (q *Queue) book(now time.Time, r *room, need job.Resources) *booking {
	view := *r.regular()
	view.Loads = slices.Concat(view.Loads, r.granted)
	free, ends := q.endings(now, &view)
	in, expected := opens(free, ends, need, func(e ending) time.Duration { return e.in })
	_, latest := opens(free, ends, need, func(e ending) time.Duration { return e.by })
	if expected.Holds(need) == 0 {
		return nil
	}
	both := job.Resources{CPUs: min(expected.CPUs, latest.CPUs), MemMB: min(expected.MemMB, latest.MemMB), GPUs: min(expected.GPUs, latest.GPUs)}
	return &booking{in, job.Resources{}.Plus(both.Plus(need, -1), whole)}
}

// opens returns when a need first fits if tasks end at some times, and what is free then.
func opens(free job.Resources, ends []ending, need job.Resources, at func(ending) time.Duration) (in time.Duration, then job.Resources) {
	slices.SortFunc(ends, func(a, b ending) int { return cmp.Compare(at(a), at(b)) })
	for _, e := range ends {
		if free.Holds(need) > 0 && at(e) > in {
			break
		}
		free, in = free.Plus(e.need, 1), at(e)
	}
	return in, free
}
