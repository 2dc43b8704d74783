package queue

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/forecast"
)

// Tasks that need an allocation of their own pass a gate. An LRM serves its queue in order of arrival and by time limits,
// which say little, so while only this site's allocations are in their way the tasks are held here and released when
// they would start at once. Tasks that wait at other sites stand by, and take their turn at this gate too.
//
// The order is by impatience for each second of expected run time. A task that fits goes ahead of a more urgent one that
// does not, unless it would cost that one more than it gains. Where other users or a sweep's pilots compete, a place in
// the LRM's queue is worth more than any order, and every task takes one, which it gives up only to a far more urgent
// one of ours.

const (
	// Waiting adds to a task's impatience, at first barely, so that none starves: after ripe it has that of a task of
	// 100 seconds.
	ripe = 10 * time.Hour
	// heeded is how many of the tasks that do not fit can hold others back.
	heeded = 4
	// GatePause is how often the gate is run when nothing happens, since impatience grows.
	GatePause = 5 * time.Minute
	// CallPatience is how long cores are kept for a task that has been called from another site.
	CallPatience = 3 * time.Second
)

// suitor is a demand at the gate.
type suitor struct {
	*Demand
	// left is how many of its tasks could start, and pilots those that have been asked for them.
	left                    int
	pilots                  []*Pilot
	impatience, mean, index float64
}

func (d *Demand) sketch() forecast.Sketch {
	if len(d.Forecast) > 0 {
		return d.Forecast
	}
	return forecast.Sketch{{Seconds: float32(max(d.TaskTime, time.Millisecond).Seconds()), Weight: 1}}
}

// relief is when a task was let in, and since when it had waited.
type relief struct{ at, since time.Time }

// relieve notes that a task is let in. If it has waited long, its user's later tasks lose most of their age; or else an
// old sweep would outrank everyone until its end. Earlier tasks keep theirs, so none starves.
func (q *Queue) relieve(now time.Time, d *Demand) {
	if now.Sub(d.Since) < ripe {
		return
	}
	if len(q.relieved) >= 10_000 || q.relieved == nil {
		q.relieved = map[string]relief{}
	}
	q.relieved[d.User] = relief{now, d.Since}
}

func (q *Queue) suitor(now time.Time, d *Demand, left int) *suitor {
	waited := max(now.Sub(d.Since), 0)
	if r, ok := q.relieved[d.User]; ok && !d.Since.Before(r.since) {
		waited = min(waited, now.Sub(r.at)+ripe/2)
	}
	return aged(d, left, waited)
}

func aged(d *Demand, left int, waited time.Duration) *suitor {
	sketch, age := d.sketch(), float64(waited)/float64(ripe)
	s := &suitor{Demand: d, left: left, impatience: sketch.Impatience() + age*age*age*age/100, mean: sketch.Over(0)}
	s.impatience *= d.Class.precedence()
	s.index = s.impatience / s.mean
	return s
}

// gate is one partition while tasks are being let in.
type gate struct {
	*partition
	now    time.Time
	pilots []*Pilot
	free   int
	// blocked is the suitors that wait for cores, the most urgent first.
	blocked []*suitor
	// ends is when cores should come free, each entry counting all until then. It is worked out when first needed.
	ends []end
	// taken is the tasks that have just been let in.
	taken []end
}

type end struct {
	seconds float64
	cores   int
}

func (p *partition) gate(now time.Time, pilots []*Pilot) *gate {
	g := &gate{partition: p, now: now, pilots: pilots, free: p.idle + p.ours.CPUs}
	for _, pilot := range pilots {
		if pilot.Partition == p.Name && (pilot.Live() || !pilot.Closed && !pilot.due.IsZero()) {
			g.free -= pilot.Shape.Size.CPUs
		}
	}
	return g
}

// contested reports whether a class's tasks should queue in the LRM, because holding them could not get them in.
func (q *Queue) contested(now time.Time, p *partition, c *Class) bool {
	return p.sought || len(p.others) > 0 || p.swept || now.Sub(q.misled) < remember || c.Need.CPUs > p.idle+p.ours.CPUs || c.Need.GPUs > 0
}

// when is the expected seconds until so many cores are free.
func (g *gate) when(cores int) float64 {
	if cores <= g.free {
		return 0
	}
	if g.ends == nil {
		g.forecast()
	}
	if i := sort.Search(len(g.ends), func(i int) bool { return g.free+g.ends[i].cores >= cores }); i < len(g.ends) {
		return g.ends[i].seconds
	}
	return never
}

// never is later than anything ends.
const never = 1e8

func (g *gate) forecast() {
	g.ends = append(make([]end, 0, len(g.pilots)+len(g.others)+len(g.taken)), g.taken...)
	for _, b := range g.others {
		g.ends = append(g.ends, end{cmp.Or(b.Time, 24*time.Hour).Seconds() / 2, b.CPUs})
	}
	for _, p := range g.pilots {
		if p.Partition != g.Name || !p.Live() && (p.Closed || p.due.IsZero()) {
			continue
		}
		left := max(p.left(g.now), 0).Seconds() / 2
		if p.Shape.Own && len(p.Loads) > 0 {
			left = p.Loads[0].Demand.sketch().Left(g.now.Sub(p.Began), p.Shape.Time)
		} else if p.Shape.Own && p.suitor != nil {
			left = p.suitor.sketch().Over(0)
		}
		g.ends = append(g.ends, end{left, p.Shape.Size.CPUs})
	}
	slices.SortFunc(g.ends, func(a, b end) int { return cmp.Compare(a.seconds, b.seconds) })
	for i := 1; i < len(g.ends); i++ {
		g.ends[i].cores += g.ends[i-1].cores
	}
}

// admits reports whether a task should start now.
func (g *gate) admits(s *suitor) bool {
	cores, harm := s.Class.Need.CPUs, 0.0
	if cores > g.free {
		return false
	}
	for _, r := range g.blocked {
		// The blocked task could start at the first time, and with this one still running only at the second.
		first, second := g.when(r.Class.Need.CPUs), g.when(r.Class.Need.CPUs+cores)
		if second > first && r.Class.rank() > s.Class.rank() && s.longest().Seconds() > first {
			return false
		}
		if r.index >= s.index && second > first {
			harm += r.impatience * (s.sketch().Over(first) - s.sketch().Over(second)) / min(first+r.mean, second)
		}
	}
	return harm <= s.impatience
}

// take gives a task its cores.
func (g *gate) take(s *suitor) {
	cores := s.Class.Need.CPUs
	g.free, g.taken, g.ends = g.free-cores, append(g.taken, end{s.mean, cores}), nil
}

// opening says when a task that has not come yet would pass the gate, unless it would not be held.
func (q *Queue) opening(now time.Time, d *Demand, pilots []*Pilot) (availability.Openings, bool) {
	p := q.partition(d.Class.Partition)
	submitted := slices.ContainsFunc(pilots, func(p *Pilot) bool { return p.Job == d.Job && !p.Live() && !p.Closed })
	if p == nil || !d.Class.Own || d.Held > 1 || submitted || q.contested(now, p, d.Class) {
		return nil, false
	}
	g, s := p.gate(now, pilots), q.suitor(now, d, 1)
	g.free, g.blocked = g.free-p.kept, p.blocked
	in := q.startLag(now)
	if !g.admits(s) {
		in += time.Duration(max(g.when(d.Class.Need.CPUs), 1) * float64(time.Second))
	}
	return availability.Openings{{Slots: 1, In: in}}, true
}

// Speculative reports whether an allocation was for a task that stood by, and is at another site.
func (p *Pilot) Speculative() bool { return p.suitor != nil && p.suitor.Standby }

// overdue reports whether the LRM has long had room for an allocation, and has not started it.
func (q *Queue) overdue(now time.Time, p *Pilot) bool {
	return !p.Live() && !p.due.IsZero() && now.Sub(p.due) > 5*q.startLag(now)
}
