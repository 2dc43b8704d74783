package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/negotiation"
)

// setback is the recent failures to get an allocation for one class. Other classes are not held to blame: one job's
// wrong account must not stop the site.
type setback struct {
	at, until time.Time
	failures  int
	reason    string
	// shrunk is how far pilots are cut down: 1 is a quarter of the cores, 2 a single slot for the shortest time.
	shrunk int
}

// remember is how long a lesson about the LRM is kept.
const remember = 10 * time.Minute

func (q *Queue) outage() string {
	return fmt.Sprintf("%s cannot be used: %s", q.rules.LRM, cmp.Or(q.Outage, "it shows no hosts"))
}

// Blocked says why no allocation can be asked for at present, if that is so.
func (q *Queue) Blocked(now time.Time, c *Class) string {
	if q.Outage != "" {
		return q.outage()
	}
	if reason := q.Yielding(c); reason != "" {
		return reason
	}
	return q.setback(now, c)
}

func (q *Queue) setback(now time.Time, c *Class) string {
	key := c.Key
	if len(q.setbacks) == 0 {
		return ""
	} else if q.local() {
		key = c.RunAs
	}
	if s := q.setbacks[key]; s != nil && now.Before(s.until) {
		return s.reason
	}
	return ""
}

// Stranded says why a class's tasks would be better off elsewhere: it can have no new allocation, and has none.
func (q *Queue) Stranded(now time.Time, c *Class, pilots []*Pilot) string {
	reason := q.setback(now, c)
	if reason == "" || slices.ContainsFunc(pilots, func(p *Pilot) bool { return q.takes(p, c, now) }) {
		return ""
	}
	return reason
}

// Failed notes that an allocation came to nothing. If the LRM refused it, a limit on size or time that only the LRM
// knows may be the cause, so a smaller one is tried before backing off.
func (q *Queue) Failed(now time.Time, p *Pilot, reason string, refused bool, others []*Pilot) {
	for key, s := range q.setbacks {
		if now.Sub(s.at) > remember {
			delete(q.setbacks, key)
		}
	}
	s := q.setbacks[p.Class]
	if s == nil {
		s = &setback{}
		q.setbacks[p.Class] = s
	}
	if now.Before(s.until) || p.shrunk < s.shrunk {
		return
	}
	s.at, s.reason = now, reason
	sizeIsFine := slices.ContainsFunc(others, func(o *Pilot) bool {
		return o.Live() && o.Class == p.Class && o.Shape.Size.CPUs >= p.Shape.Size.CPUs
	})
	if refused && !sizeIsFine && !p.Shape.Own && !q.local() && s.shrunk < 2 {
		s.shrunk++
		s.failures = max(s.failures, 1)
		return
	}
	if !sizeIsFine {
		s.shrunk = 0
	}
	s.until = now.Add(negotiation.Backoff(s.failures, 2*time.Second, 5*time.Minute))
	s.failures++
}

// Began notes that a pilot's agent runs.
func (q *Queue) Began(now time.Time, p *Pilot) {
	if s := q.setbacks[p.Class]; s != nil {
		s.failures = 0
	}
	if !p.Queued.At.IsZero() {
		q.Waits.Observe(p.Queued.Arrival, p.Queued.Bound, max(now.Sub(p.Queued.At), 0))
	}
	if !p.due.IsZero() {
		q.lag, q.lagAt = now.Sub(p.due), now
	}
}

// Abandoned notes that a pilot was cancelled while it waited. If the LRM had room for it all the while, the next
// forecast is doubled; otherwise two slow sites would pass a job back and forth and neither would start it.
func (q *Queue) Abandoned(now time.Time, p *Pilot, others []*Pilot) {
	if !p.due.IsZero() && !slices.ContainsFunc(others, (*Pilot).Live) {
		q.lag, q.lagAt = max(q.startLag(now), 2*now.Sub(p.due)), now
	}
}

// startLag is how long the LRM takes to start a pilot that it has room for.
func (q *Queue) startLag(now time.Time) time.Duration {
	const least = 2 * time.Second
	if now.Sub(q.lagAt) > max(remember, 4*q.lag) {
		return least
	}
	return max(q.lag, least)
}

// unused is the cores that run nothing, as far as the site's own allocations have changed that since the snapshot.
func (p *partition) unused(pilots []*Pilot) int {
	free := p.idle + p.ours.CPUs
	for _, pilot := range pilots {
		if pilot.Live() && pilot.Partition == p.Name {
			free -= pilot.Shape.Size.CPUs
		}
	}
	return free
}

func (q *Queue) noteDue(now time.Time, p *Pilot, pilots []*Pilot) {
	part := q.partition(p.Partition)
	if part == nil || p.Live() {
		return
	}
	size := p.Shape.Size
	var room bool
	if part.sought || size.GPUs > 0 {
		open := part.current(pilots).Openings(size.CPUs, size.GPUs, p.Shape.Time, 1)
		room = len(open) > 0 && open[0].In == 0
	} else {
		room = size.CPUs <= part.unused(pilots)
	}
	if !room {
		p.due = time.Time{}
	} else if p.due.IsZero() {
		p.due = now
	}
}
