package negotiation

import (
	"container/heap"
	"time"
)

// Alarm calls Ring at a time. Setting it again replaces that time.
type Alarm struct {
	Ring func(now time.Time)
	at   time.Time
	// place is the alarm's index in its Clock plus one, or zero if it is not set.
	place int
}

// IsSet reports whether the alarm has yet to ring.
func (a *Alarm) IsSet() bool { return a.place > 0 }

// Clock holds a site's alarms. It moves only when Advance is called.
type Clock struct{ alarms alarms }

// Set makes a ring at a time.
func (c *Clock) Set(a *Alarm, at time.Time) {
	a.at = at
	if a.IsSet() {
		heap.Fix(&c.alarms, a.place-1)
	} else {
		heap.Push(&c.alarms, a)
	}
}

// SetBy makes a ring no later than a time.
func (c *Clock) SetBy(a *Alarm, at time.Time) {
	if !a.IsSet() || at.Before(a.at) {
		c.Set(a, at)
	}
}

// Clear keeps a from ringing.
func (c *Clock) Clear(a *Alarm) {
	if a.IsSet() {
		heap.Remove(&c.alarms, a.place-1)
	}
}

// Next returns the time of the first alarm, if there is one.
func (c *Clock) Next() (time.Time, bool) {
	if len(c.alarms) == 0 {
		return time.Time{}, false
	}
	return c.alarms[0].at, true
}

// Advance rings every alarm that is due.
func (c *Clock) Advance(now time.Time) {
	for len(c.alarms) > 0 && !c.alarms[0].at.After(now) {
		heap.Pop(&c.alarms).(*Alarm).Ring(now)
	}
}

// Backoff is first doubled for each failure so far, up to most.
func Backoff(failures int, first, most time.Duration) time.Duration {
	return min(first<<min(failures, 20), most)
}

// Pulse is how often a quiet contract is repeated, which finds a seller that has lost its disk.
const Pulse = time.Minute

// Resend is how long a side waits for an answer before it repeats itself once more.
func Resend(repeats int) time.Duration { return Backoff(repeats, time.Second, 30*time.Second) }

type alarms []*Alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at.Before(h[j].at) }
func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	*h = append(*h, x.(*Alarm))
	x.(*Alarm).place = len(*h)
}

func (h *alarms) Pop() any {
	a := (*h)[len(*h)-1]
	*h, a.place = (*h)[:len(*h)-1], 0
	return a
}
