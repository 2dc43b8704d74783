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
	if !d.Eager || d.TaskTime >= Horizon {
		return whole
	}
	return max(int(whole*d.TaskTime/Horizon), 1)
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
}

func (a *claim) compare(b *claim) int {
	if spare := a.Class.spare(); spare != b.Class.spare() {
		if spare {
			return 1
		}
		return -1
	}
	if a.job != b.job {
		return cmp.Or(cmp.Compare(a.job.share, b.job.share), a.job.served.Compare(b.job.served), cmp.Compare(a.job.order, b.job.order))
	}
	return cmp.Or(cmp.Compare(b.Urgency, a.Urgency), cmp.Compare(a.order, b.order))
}

// claims returns the demands that want slots, with the job that holds the fewest cores first, and those on spare
// capacity last.
func claims(now time.Time, demands []*Demand, pilots []*Pilot) []*claim {
	jobs, leased := map[string]*standing{}, map[*Demand]int{}
	for i, d := range demands {
		if jobs[d.Job] == nil && d.Held > 0 {
			jobs[d.Job] = &standing{order: i}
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
		if j := jobs[d.Job]; j != nil && d.Served.After(j.served) {
			j.served = d.Served
		}
	}
	for _, p := range pilots {
		for _, l := range p.Loads {
			if p.Shape.Own && l.Demand.Lanes == 0 {
				continue
			}
			if j := jobs[l.Demand.Job]; j != nil {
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
			out = append(out, &claim{d, i, left, jobs[d.Job]})
		}
	}
	slices.SortFunc(out, (*claim).compare)
	return out
}

// room is a live pilot while it is being filled. Amounts are in weights.
type room struct {
	*Pilot
	free job.Resources
	// kept is held for a task that does not fit yet and should after keptIn. Only tasks that end by then may use it.
	kept   job.Resources
	keptIn time.Duration
}

// Dispatch shares the room in live pilots among the demands, which are given oldest first. Jobs get equal numbers of
// cores as far as their tasks allow, and smaller tasks do not starve a wider one.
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
	for line := claims(now, demands, pilots); len(line) > 0 && (len(rooms) > 0 || line[0].job.share == 0); {
		c := line[0]
		// Short tasks go half a slot's horizon at a time, which keeps leases few.
		tasks := min(c.left, max(whole/2/c.weight(), 1))
		need := job.Resources{}.Plus(c.Need, tasks*c.weight())
		i := slices.IndexFunc(rooms, func(r *room) bool {
			return r.fits(need, c.TaskTime) && q.takes(r.Pilot, c.Class, now) && (r.Job == "" || r.Job == c.Job)
		})
		if q.yields(c.Class) {
			line = line[1:]
			continue
		}
		if i < 0 || machine != nil && !machine.fits(need, c.TaskTime) {
			q.keep(now, c, rooms, machine)
			q.noteWaiting(c)
			line = line[1:]
			continue
		}
		if machine != nil {
			machine.free = machine.free.Plus(need, -1)
		}
		r := rooms[i]
		r.free = r.free.Plus(need, -1)
		if r.Shape.Own || r.free.CPUs <= 0 {
			rooms = slices.Delete(rooms, i, i+1)
		}
		key := Grant{Demand: c.Demand, Pilot: r.Pilot}
		if _, seen := places[key]; !seen {
			places[key], grants = len(grants), append(grants, key)
		}
		grants[places[key]].Tasks += tasks
		c.job.share += need.CPUs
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
	r := &room{Pilot: p, free: job.Resources{}.Plus(q.size(p), whole)}
	for _, l := range p.Loads {
		r.free = r.free.Plus(l.Demand.Need, -l.weight(now))
	}
	return r
}

func (r *room) fits(need job.Resources, takes time.Duration) bool {
	free := r.free
	if takes > r.keptIn {
		free = free.Plus(r.kept, -1)
	}
	return free.Holds(need) > 0
}

// keep holds room for a job that has nothing running, in the pilot where its task should fit first, or else in the
// machine that the pilots share.
func (q *Queue) keep(now time.Time, c *claim, rooms []*room, machine *room) {
	if c.job.share > 0 || c.Class.Own {
		return
	}
	if machine != nil {
		rooms = []*room{machine}
	}
	var best *room
	var soonest time.Duration
	for _, r := range rooms {
		if r.kept.CPUs > 0 || r != machine && !q.takes(r.Pilot, c.Class, now) {
			continue
		}
		if open := q.openings(now, r.Pilot, c.Need); len(open) > 0 && (best == nil || open[0].In < soonest) {
			best, soonest = r, open[0].In
		}
	}
	if best != nil {
		best.kept, best.keptIn = job.Resources{}.Plus(c.Need, whole), soonest
	}
}
