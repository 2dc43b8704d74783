package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
)

// Horizon is how much short work an agent is given ahead, so that it never waits for its node between tasks. Longer
// tasks are leased only into free slots.
const Horizon = time.Second

// whole is the weight of a task that takes the horizon or longer. A shorter one weighs less, in proportion.
const whole = 1024

func (d *Demand) weight() int {
	if !d.Eager || d.TaskTime >= Horizon || d.Class.bestEffort() {
		return whole
	}
	least := 1
	if d.Lone {
		// Each is a lease of its own, and its time is only that of earlier jobs.
		least = whole / 16
	}
	return max(int(whole*d.TaskTime/Horizon), least)
}

// weight is that of all a load's tasks. One that has outlasted the horizon is long, whatever the others took.
func (l *Load) weight(now time.Time) int {
	long := 0
	for _, start := range l.Started {
		if now.Sub(start) > Horizon {
			long++
		}
	}
	return long*whole + (l.Tasks-long)*l.Demand.weight()
}

// Grant is a number of a demand's tasks for one pilot.
type Grant struct {
	Demand *Demand
	Pilot  *Pilot
	Tasks  int
}

// claim is a demand while it is being served.
type claim struct {
	*Demand
	order int
	// left is how many more tasks it can be given.
	left int
	job  *standing
}

// standing is a job's place in the line: the weight of the cores that it holds, its last lease and its first demand.
type standing struct {
	share  int
	served time.Time
	order  int
	// booked is set if room was booked for one of its tasks, which keeps it at the head.
	booked bool
}

// entrant is the part of a job that has one rank.
type entrant struct {
	job  string
	rank rank
}

func (d *Demand) entrant() entrant { return entrant{d.Job, d.Class.rank()} }

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (a *claim) compare(b *claim) int {
	if a.job != b.job {
		return cmp.Or(cmp.Compare(b.Class.rank(), a.Class.rank()), first(a.job.booked, b.job.booked),
			cmp.Compare(a.job.share, b.job.share), a.job.served.Compare(b.job.served), cmp.Compare(a.job.order, b.job.order))
	}
	return cmp.Or(first(a.head, b.head), cmp.Compare(b.Urgency, a.Urgency), cmp.Compare(a.order, b.order))
}

// claims returns the demands that want slots, by rank and then with the job that holds the fewest cores first.
func claims(now time.Time, demands []*Demand, pilots []*Pilot) []*claim {
	jobs, leased := map[entrant]*standing{}, map[*Demand]int{}
	for i, d := range demands {
		if jobs[d.entrant()] == nil && d.Held > 0 {
			jobs[d.entrant()] = &standing{order: i}
		}
	}
	if len(jobs) == 0 {
		return nil
	}
	for _, d := range demands {
		// A task in an allocation of its own takes no room that others wait for.
		if d.Served.IsZero() || d.Class != nil && d.Class.Own && d.Lanes == 0 {
			continue
		}
		if j := jobs[d.entrant()]; j != nil && d.Served.After(j.served) {
			j.served = d.Served
		}
	}
	for _, p := range pilots {
		for _, l := range p.Loads {
			if p.Shape.Own && l.Demand.Lanes == 0 {
				continue
			}
			if j := jobs[l.Demand.entrant()]; j != nil {
				j.share += l.weight(now) * l.Demand.Need.CPUs
				leased[l.Demand] += l.Tasks
			}
		}
	}
	var out []*claim
	for i, d := range demands {
		left := d.Held - d.Unfunded
		if d.Lanes > 0 {
			left = min(left, d.Lanes-leased[d])
		}
		if left > 0 && d.Class != nil && d.Ready {
			j := jobs[d.entrant()]
			out, j.booked = append(out, &claim{d, i, left, j}), j.booked || d.head
		} else {
			d.head = false
		}
	}
	slices.SortFunc(out, (*claim).compare)
	return out
}

// room is a live pilot while it is being filled. Amounts are in weights.
type room struct {
	*Pilot
	// free takes no account of best-effort tasks. Idle does, and is not in weights.
	free, idle job.Resources
	granted    []*Load
	booked     *booking
}

// Dispatch shares the room in live pilots among the demands, which are given oldest first. Jobs of one rank get equal
// numbers of cores as far as their tasks allow, and smaller tasks do not delay a wider one that is ahead of them.
func (q *Queue) Dispatch(now time.Time, demands []*Demand, pilots []*Pilot) []Grant {
	var rooms []*room
	for _, p := range pilots {
		if !p.Live() || p.Closed {
			continue
		}
		if r := q.room(now, p); r.free.CPUs > 0 {
			rooms = append(rooms, r)
		}
	}
	if len(rooms) == 0 {
		return nil
	}
	// The pilots of several accounts on one machine each take it for their own, so a task must fit the machine too.
	var machine *room
	if q.local() && len(pilots) > 1 {
		machine = q.room(now, q.machine(pilots))
	}
	clear(q.wanted)
	var grants []Grant
	places := map[Grant]int{}
	line, lowest := claims(now, demands, pilots), regularTier+MaxNamed
	for _, c := range line {
		if !c.Class.BestEffort {
			lowest = c.Class.rank()
		}
	}
	for len(line) > 0 && (len(rooms) > 0 || line[0].job.share == 0) {
		c := line[0]
		// Short tasks go half a slot's horizon at a time, which keeps leases few.
		tasks := min(c.left, max(whole/2/c.weight(), 1))
		if q.yields(c.Class) {
			line = line[1:]
			continue
		}
		i := q.roomFor(now, c, tasks, rooms)
		if i < 0 || machine != nil && !machine.fits(c, tasks) {
			if (c.job.share == 0 || c.head || c.Class.rank() > lowest) && !c.Class.Own && !c.Class.BestEffort {
				q.keep(now, c, rooms, machine)
			}
			q.noteWaiting(c)
			line = line[1:]
			continue
		}
		if machine != nil {
			machine.take(now, c, tasks)
		}
		r := rooms[i]
		r.take(now, c, tasks)
		if r.Shape.Own || r.free.CPUs <= 0 {
			rooms = slices.Delete(rooms, i, i+1)
		}
		key := Grant{Demand: c.Demand, Pilot: r.Pilot}
		if _, seen := places[key]; !seen {
			places[key], grants = len(grants), append(grants, key)
		}
		grants[places[key]].Tasks += tasks
		c.job.share += tasks * c.weight() * c.Need.CPUs
		c.head, c.job.booked = false, false
		if c.left -= tasks; c.left == 0 {
			line = line[1:]
		}
		// The job's claims stand together, and move back together.
		own := 0
		for own < len(line) && line[own].job == c.job {
			own++
		}
		if behind, _ := slices.BinarySearchFunc(line[own:], c, (*claim).compare); own > 0 && behind > 0 {
			moved := slices.Clone(line[:own])
			copy(line, line[own:own+behind])
			copy(line[behind:], moved)
		}
	}
	return grants
}

func (q *Queue) room(now time.Time, p *Pilot) *room {
	r := &room{Pilot: p, free: job.Resources{}.Plus(q.size(p), whole), idle: q.size(p)}
	for _, l := range p.Loads {
		if r.idle = r.idle.Plus(l.Demand.Need, -l.Tasks); !l.bestEffort() {
			r.free = r.free.Plus(l.Demand.Need, -l.weight(now))
		}
	}
	return r
}

// roomFor finds a room for some of a claim's tasks, if possible one in which they stop no best-effort task.
func (q *Queue) roomFor(now time.Time, c *claim, tasks int, rooms []*room) int {
	found := -1
	for i, r := range rooms {
		switch {
		case !r.fits(c, tasks) || !q.takes(r.Pilot, c.Class, now) || r.Job != "" && r.Job != c.Job:
		case r.idle.Holds(c.Need) > 0 || !r.hasBestEffort():
			return i
		case found < 0:
			found = i
		}
	}
	return found
}

func (r *room) fits(c *claim, tasks int) bool {
	if c.Class.BestEffort {
		return r.idle.Holds(c.Need) >= tasks
	}
	weight := tasks * c.weight()
	return r.free.Holds(c.Need) >= weight && (!r.outlasts(c) || r.booked.extra.Holds(c.Need) >= weight)
}

// outlasts reports whether a claim's task may still run when the booked one should start.
func (r *room) outlasts(c *claim) bool { return r.booked != nil && c.longest() > r.booked.in }

func (r *room) take(now time.Time, c *claim, tasks int) {
	if r.idle = r.idle.Plus(c.Need, -tasks); c.Class.BestEffort {
		return
	}
	r.free = r.free.Plus(c.Need, -tasks*c.weight())
	r.granted = append(r.granted, &Load{Demand: c.Demand, Tasks: tasks, Since: now})
	if r.outlasts(c) {
		r.booked.extra = r.booked.extra.Plus(c.Need, -tasks*c.weight())
	}
}
