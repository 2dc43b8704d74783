// Package queue is a seller's own queue in front of its LRM. It decides which steps the site can run (Admit), what it
// can promise for them (Offer), which tasks go to which agent (Dispatch), which give way to others (MakeWay), and which
// allocations to ask for and give up (Provision).
//
// Tasks are bound to an allocation only once its agent runs, so whatever waits behind the LRM's queue can still move.
package queue

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

// The kinds of site that the queue treats specially.
const (
	// Local is one machine with no batch system: a single allocation of all of it serves all of an account's tasks.
	Local = "local"
	// None runs nothing.
	None  = "none"
	slurm = "slurm"
)

// Rules is what the operator says about the site. A limit of zero is no limit.
type Rules struct {
	Site, LRM string
	// CPUs caps the cores of all allocations together.
	CPUs int
	// Partitions are those that Souk may use, in order of preference. Empty means the LRM's default, or any by name.
	Partitions   []string
	Account, QOS string
	DefaultTime  time.Duration
	// DefaultMemMB is for each core of a task that names no memory.
	DefaultMemMB int
	// MaxQueued bounds a class's waiting allocations, and MaxPilots all but those that run a task of their own. PilotCPUs
	// and PilotTime bound each.
	MaxQueued, MaxPilots, PilotCPUs int
	PilotTime                       time.Duration
	Queues                          []Named
	// Attributes goes into the site's report.
	Attributes string
}

// Demand is the tasks of one contract.
type Demand struct {
	// Job is the same for all contracts of one job.
	Job string
	// Jobs, if set, is how many jobs it stands for. Such a demand only delays others.
	Jobs int
	// Lone is set if the job has one task.
	Lone bool
	// User is the same for all jobs of one person at one node.
	User string
	Need job.Resources
	// Class is nil until the step has been admitted.
	Class *Class
	// Held counts the tasks that no agent has yet, and Ready says whether they may start.
	Held  int
	Ready bool
	// Lanes is the most that may run at once. Zero means no limit. Unfunded is how many of Held there is no money for.
	Lanes    int
	Unfunded int
	// Guessed is set while TaskTime rests on nothing.
	TaskTime time.Duration
	Guessed  bool
	// Eager is set if TaskTime was measured and more tasks may be leased than can run at once.
	Eager bool
	// The gate goes by these. Forecast, if set, says more than TaskTime, and Since is when the job began to wait.
	Forecast forecast.Sketch
	Since    time.Time
	// Standby is set if the tasks are at another site, and Called is when this one last asked for them.
	Standby bool
	Called  time.Time
	// Stuck is set by the gate while they cannot have their allocations.
	Stuck bool
	// Urgency orders the demands of one job.
	Urgency time.Duration
	// Served is when the contract last got a lease.
	Served time.Time
	// head is set from when room is booked for its next task until that starts.
	head bool
}

// Pilot is one allocation, whether for many tasks or for one.
type Pilot struct {
	Shape work.Shape `msgpack:"shape"`
	// Partition is where it runs, and Class the Key of the class that it was asked for, or on one machine its account.
	Partition string `msgpack:"partition,omitempty"`
	Class     string `msgpack:"class,omitempty"`
	// Job is the one that an allocation of its own is for.
	Job string `msgpack:"job,omitempty"`
	// Queued is what was known as it was asked for, by which its wait is learnt from.
	Queued Queued `msgpack:"queued"`
	// Began is zero until its agent has said hello.
	Began time.Time `msgpack:"began,omitempty"`
	// Used is set once it has had a lease, and Closed once it takes no more.
	Used   bool `msgpack:"used,omitempty"`
	Closed bool `msgpack:"closed,omitempty"`

	Loads []*Load `msgpack:"-"`
	// Old marks a local agent from before the node's restart, which may have other settings.
	Old bool `msgpack:"-"`
	// due is since when the LRM has had room for it and not started it.
	due time.Time
	// shrunk is how many times it was made smaller after a refusal.
	shrunk int
	suitor *Demand
}

// Load is what remains of one lease.
type Load struct {
	Demand *Demand
	// Leaving is how many of its Tasks have been told to stop.
	Tasks, Leaving int
	Leased         time.Time
	// Since is when it was leased or last gave a result. Started is the start of each task known to be running.
	Since   time.Time
	Started []time.Time
}

// Queue holds what the site has learnt about its LRM. Only Waits need survive a restart.
type Queue struct {
	Waits forecast.Waits
	rules Rules
	// tagPrefix starts the name of each of this site's allocations.
	tagPrefix  string
	partitions []*partition
	// Outage is why the LRM's last snapshot failed, if it did.
	Outage   string
	setbacks map[string]*setback
	// lag is how long the LRM last took to start a pilot that it had room for, as seen at lagAt.
	lag   time.Duration
	lagAt time.Time
	// misled is when a task last left an overdue allocation. Idle cores are then no promise of a start, and two sites that
	// called tasks on that promise would pass one back and forth.
	misled time.Time
	// relieved has each user's last task that was let in after a long wait.
	relieved map[string]relief
	// wanted has, by partition, the highest rank that waits, and draining the one for which lower ones make room.
	wanted, draining map[string]rank
	named            []*named
}

type partition struct {
	availability.Partition
	// timeline is worked out when first needed.
	timeline func() availability.Timeline
	// others is the running jobs that are not the site's allocations, and idle the cores that run nothing.
	others []availability.Booking
	idle   int
	// blocked and kept are as the gate last left them.
	blocked []*suitor
	kept    int
	// owed is the cores that best-effort pilots have yet to give back. It is reckoned once for each snapshot, since the LRM
	// takes time to pass them on. SoughtBefore is sought as of the snapshot before.
	owed                   int
	reckoned, soughtBefore bool
	// size is all hosts together, and ours this site's allocations that the snapshot shows as running.
	size, ours job.Resources
	// kinds is the hosts by size, so that admission does not grow with the cluster.
	kinds []kind
	// sought is set while jobs that are not the site's allocations wait in it.
	sought bool
	// swept is set while more tasks wait for its shared pilots than those can run.
	swept bool
}

type kind struct {
	size    job.Resources
	gpuType string
	count   int
}

// New returns a queue that admits nothing until it has observed a snapshot.
func New(rules Rules, tagPrefix string) *Queue {
	return &Queue{
		rules: rules, tagPrefix: tagPrefix, setbacks: map[string]*setback{}, Outage: "it has not answered yet",
		wanted: map[string]rank{}, draining: map[string]rank{}, named: prepare(rules.Queues),
	}
}

// Observe takes a fresh view of the LRM.
func (q *Queue) Observe(now time.Time, s availability.Snapshot, pilots []*Pilot) {
	before := q.partitions
	q.Outage, q.partitions = "", nil
	for _, p := range s.Partitions {
		part := &partition{Partition: p, timeline: sync.OnceValue(func() availability.Timeline { return availability.Forecast(&p, q.ours) })}
		if i := len(q.partitions); i < len(before) && before[i].Name == p.Name {
			part.blocked, part.kept, part.soughtBefore = before[i].blocked, before[i].kept, before[i].sought
		}
		part.sought = slices.ContainsFunc(p.Waiting, func(b availability.Booking) bool { return !q.ours(b.Name) })
		places := map[kind]int{}
		for _, h := range p.Hosts {
			k := kind{size: job.Resources{CPUs: h.CPUs, MemMB: h.MemMB, GPUs: h.GPUs}, gpuType: h.GPUType}
			if _, seen := places[k]; !seen {
				places[k], part.kinds = len(part.kinds), append(part.kinds, k)
			}
			part.kinds[places[k]].count++
			part.size, part.idle = part.size.Plus(k.size, 1), part.idle+h.FreeCPUs
		}
		for _, b := range p.Running {
			if q.ours(b.Name) {
				part.ours = part.ours.Plus(job.Resources{CPUs: b.CPUs, GPUs: b.GPUs}, 1)
			} else {
				part.others = append(part.others, b)
			}
		}
		q.partitions = append(q.partitions, part)
	}
	for _, p := range pilots {
		q.noteDue(now, p, pilots)
	}
}

// ours leaves out the allocations of bookings, which the queue can no more use than other users' jobs.
func (q *Queue) ours(name string) bool {
	return strings.HasPrefix(name, q.tagPrefix) && !strings.HasPrefix(name[len(q.tagPrefix):], BookedMark)
}

func (q *Queue) local() bool { return q.rules.LRM == Local }

func (q *Queue) partition(name string) *partition {
	for _, p := range q.partitions {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// current is a partition's timeline, corrected for the site's own allocations that began or ended since the snapshot.
func (p *partition) current(pilots []*Pilot) availability.Timeline {
	freed := p.ours
	for _, pilot := range pilots {
		if pilot.Live() && pilot.Partition == p.Name {
			freed = freed.Plus(pilot.Shape.Size, -1)
		}
	}
	return p.timeline().Freed(freed.CPUs, freed.GPUs)
}

// Live reports whether the pilot's agent runs.
func (p *Pilot) Live() bool { return !p.Began.IsZero() }

// left is the time that the pilot has, or will have when it starts.
func (p *Pilot) left(now time.Time) time.Duration {
	if !p.Live() {
		return p.Shape.Time
	}
	return p.Shape.Time - now.Sub(p.Began)
}

// takes reports whether a task of a class may start in the pilot, at a time and given room.
func (q *Queue) takes(p *Pilot, c *Class, at time.Time) bool {
	s := p.Shape
	switch {
	case p.Closed || s.RunAs != c.RunAs || s.Origin != c.Origin || q.size(p).Holds(c.Need) == 0:
		return false
	case q.local():
		return true
	case s.Own || c.Own:
		return p.Class == c.Key
	}
	// A task without GPUs would keep a pilot's GPUs from others.
	if s.Place != c.Place || s.GPUType != c.GPUType || (s.Size.GPUs > 0) != (c.Need.GPUs > 0) {
		return false
	}
	// A task that asks for the longest allocation there is can only have nearly all of one.
	first := p.Class == c.Key && !p.Used
	return s.Time == 0 || first || c.Room > 0 && p.left(at)+min(work.Slack, c.Room/100) >= c.Room
}

// Limit is the time limit for a lease of a class in the pilot, such that its agent will start the tasks.
func (p *Pilot) Limit(now time.Time, c *Class) time.Duration {
	if p.Shape.Time == 0 {
		return c.Limit
	}
	return min(c.Limit, max(p.left(now), 0)+work.Slack-time.Second)
}

// size is how much of a pilot may be used: a local agent may be larger than what the site offers since its restart.
func (q *Queue) size(p *Pilot) job.Resources {
	s := p.Shape.Size
	if p.Old && len(q.partitions) > 0 {
		m := q.partitions[0].size
		return job.Resources{CPUs: min(s.CPUs, m.CPUs), MemMB: min(s.MemMB, m.MemMB), GPUs: min(s.GPUs, m.GPUs)}
	}
	return s
}

// running yields each load of a pilot with the number of its tasks that there is room to run.
func (p *Pilot) running(yield func(*Load, int) bool) {
	free := p.Shape.Size
	for _, l := range p.Loads {
		free = free.Plus(l.Demand.Need, -len(l.Started))
	}
	for _, l := range p.Loads {
		more := min(l.Tasks-len(l.Started), free.Holds(l.Demand.Need))
		free = free.Plus(l.Demand.Need, -more)
		if !yield(l, len(l.Started)+more) {
			return
		}
	}
}

// ending is a running task, which is expected to end in some time, and by its limit must by another.
type ending struct {
	in, by time.Duration
	need   job.Resources
}

// endings returns what is free in a pilot, and when its running tasks should end, soonest first.
func (q *Queue) endings(now time.Time, p *Pilot) (job.Resources, []ending) {
	free := q.size(p)
	var ends []ending
	for l, n := range p.running {
		for i := range n {
			start := l.Since
			if i < len(l.Started) {
				start = l.Started[i]
			}
			// A task that is overdue is expected to go on for a part of what it has run.
			age := max(now.Sub(start), 0)
			in := l.Demand.TaskTime - age
			if in < 0 {
				in = min(-in, age/2)
			}
			by := in
			if c := l.Demand.Class; c != nil && c.Limit > 0 {
				by = max(c.Limit-age, 0)
			}
			ends = append(ends, ending{min(in, by), by, l.Demand.Need})
			free = free.Plus(l.Demand.Need, -1)
		}
	}
	slices.SortFunc(ends, func(a, b ending) int { return cmp.Compare(a.in, b.in) })
	return free, ends
}

// openings returns when slots for a need come free in a pilot.
func (q *Queue) openings(now time.Time, p *Pilot, need job.Resources) availability.Openings {
	free, ends := q.endings(now, p)
	var out availability.Openings
	open := 0
	for _, e := range append([]ending{{}}, ends...) {
		free = free.Plus(e.need, 1)
		if n := free.Holds(need); n > open {
			out, open = append(out, availability.Opening{Slots: n - open, In: e.in}), n
		}
	}
	return out
}
