package queue

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
)

var (
	origin = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	box    = job.Resources{CPUs: 16, MemMB: 16_000}
)

// order is a job of a made-up workload, whose tasks truly take so long.
type order struct {
	Demand
	arrives time.Time
	takes   time.Duration
}

// stint is a running task.
type stint struct {
	*order
	began time.Time
}

// floor plays a workload on one machine.
type floor struct {
	t       *testing.T
	q       *Queue
	now     time.Time
	orders  []*order
	running []stint
	// starts has the start of each regular task, and promised when the one at the head must start at the latest.
	starts                     map[string][]time.Time
	promised                   map[*order]time.Time
	heads, backfilled, evicted int
}

// newFloor makes 40 jobs. With exact, their forecasts and limits are their true times; otherwise a forecast is up to
// four times off, and a limit up to ten times too long.
func newFloor(t *testing.T, seed uint64, exact, bestEffort bool, queues ...Named) *floor {
	f := &floor{t: t, q: New(Rules{LRM: Local, Queues: queues}, "souk-"), now: origin, starts: map[string][]time.Time{}, promised: map[*order]time.Time{}}
	f.q.Observe(origin, availability.Snapshot{Partitions: []availability.Partition{{Hosts: []availability.Host{{CPUs: box.CPUs, MemMB: box.MemMB}}}}}, nil)
	random, arrives := rand.New(rand.NewPCG(seed, 0)), origin
	seconds := func(least, most int) time.Duration {
		return time.Duration(least+random.IntN(most-least+1)) * time.Second
	}
	for i := range 40 {
		arrives = arrives.Add(seconds(0, 200))
		o := &order{arrives: arrives, takes: seconds(5, 10<<random.IntN(6))}
		forecast, limit := o.takes/4*time.Duration(1+random.IntN(16)), o.takes*time.Duration(1+random.IntN(10))
		if exact {
			forecast, limit = o.takes, o.takes
		}
		step := &job.Step{Need: job.Resources{CPUs: 1 + random.IntN(1<<random.IntN(5)), MemMB: 1000 * random.IntN(1<<random.IntN(5))}, Time: job.InSeconds(limit)}
		if step.Batch.BestEffort = i%4 == 3; len(queues) > 0 {
			step.Batch.Queue = job.BySite{"": queues[random.IntN(len(queues))].Name}
		}
		class, refusal := f.q.Admit(step, 1, Tenant{}, Applicant{})
		if refusal != nil {
			t.Fatal(refusal.Reason)
		}
		o.Demand = Demand{Job: fmt.Sprint(i), Need: class.Need, Class: class, Held: 1 + random.IntN(6), Ready: true, TaskTime: forecast}
		if bestEffort || !class.BestEffort {
			f.orders = append(f.orders, o)
		}
	}
	return f
}

func (f *floor) pilots() []*Pilot {
	p := &Pilot{Shape: work.Shape{Size: box}, Began: origin}
	for _, s := range f.running {
		p.Loads = append(p.Loads, &Load{Demand: &s.Demand, Tasks: 1, Leased: s.began, Since: s.began, Started: []time.Time{s.began}})
	}
	return []*Pilot{p}
}

// fitsBy says when a task fits if the regular tasks that run now go on to their limits, and nothing else starts.
func (f *floor) fitsBy(need job.Resources) time.Time {
	limit := func(s stint) time.Time { return s.began.Add(s.Class.Limit) }
	free := box
	for _, s := range slices.SortedFunc(slices.Values(f.running), func(a, b stint) int { return limit(b).Compare(limit(a)) }) {
		if s.Class.BestEffort {
			continue
		} else if free = free.Plus(s.Need, -1); free.Holds(need) == 0 {
			return limit(s)
		}
	}
	return f.now
}

func (f *floor) schedule() {
	var demands []*Demand
	orders := map[*Demand]*order{}
	for _, o := range f.orders {
		if !o.arrives.After(f.now) {
			demands, orders[&o.Demand] = append(demands, &o.Demand), o
		}
	}
	for _, g := range f.q.Dispatch(f.now, demands, f.pilots()) {
		o := orders[g.Demand]
		if by, promised := f.promised[o]; promised && f.now.After(by) {
			f.t.Fatalf("job %s was at the head, and started %s late", o.Job, f.now.Sub(by))
		}
		delete(f.promised, o)
		o.Held, o.Served = o.Held-g.Tasks, f.now
		for range g.Tasks {
			if f.running = append(f.running, stint{o, f.now}); !o.Class.BestEffort {
				f.starts[o.Job], f.backfilled = append(f.starts[o.Job], f.now), f.backfilled+len(f.promised)
			}
		}
		// Only a higher queue may go ahead whatever it costs.
		maps.DeleteFunc(f.promised, func(head *order, _ time.Time) bool { return o.Class.rank() > head.Class.rank() })
	}
	stop, _ := f.q.MakeWay(f.now, demands, f.pilots())
	slices.SortFunc(stop, func(a, b Eviction) int { return cmp.Compare(b.Load, a.Load) })
	for _, e := range stop {
		if s := f.running[e.Load]; !s.Class.BestEffort {
			f.t.Fatalf("the regular job %s was stopped", s.Job)
		}
		f.running[e.Load].Held++
		f.running, f.evicted = slices.Delete(f.running, e.Load, e.Load+1), f.evicted+1
	}
	free := box
	for _, s := range f.running {
		if free = free.Plus(s.Need, -1); free.CPUs < 0 || free.MemMB < 0 {
			f.t.Fatalf("the machine is overbooked: %+v is left", free)
		}
	}
	// The first in line, if it has nothing running, is promised a start.
	if line := claims(f.now, demands, f.pilots()); len(line) > 0 && line[0].head {
		if o := orders[line[0].Demand]; f.promised[o].IsZero() {
			clear(f.promised)
			f.promised[o], f.heads = f.fitsBy(o.Need), f.heads+1
		}
	}
}

func (f *floor) play() *floor {
	for {
		var events []time.Time
		for _, o := range f.orders {
			if o.arrives.After(f.now) {
				events = append(events, o.arrives)
			}
		}
		f.schedule()
		for _, s := range f.running {
			events = append(events, s.began.Add(s.takes))
		}
		if len(events) == 0 {
			break
		}
		f.now = slices.MinFunc(events, time.Time.Compare)
		f.running = slices.DeleteFunc(f.running, func(s stint) bool { return !s.began.Add(s.takes).After(f.now) })
	}
	if i := slices.IndexFunc(f.orders, func(o *order) bool { return o.Held > 0 }); i >= 0 {
		f.t.Fatalf("job %s never ran", f.orders[i].Job)
	}
	return f
}

func TestBackfillingNeverDelaysTheHead(t *testing.T) {
	t.Parallel()
	heads, backfilled, evicted := 0, 0, 0
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			queues := []Named{{Name: "high", Priority: 5}, {Name: "low"}}[:seed%3]
			f := newFloor(t, seed, seed%2 == 0, true, queues...).play()
			heads, backfilled, evicted = heads+f.heads, backfilled+f.backfilled, evicted+f.evicted
		})
	}
	if t.Logf("%d heads, %d tasks backfilled, %d evicted", heads, backfilled, evicted); min(heads, backfilled, evicted) < 200 {
		t.Error("the workloads are too light to show anything")
	}
}

func TestBestEffortTasksChangeNoOtherStart(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		queues := []Named{{Name: "high", Priority: 5}, {Name: "low"}}[:seed%3]
		with, without := newFloor(t, seed, true, true, queues...).play(), newFloor(t, seed, true, false, queues...).play()
		if !maps.EqualFunc(with.starts, without.starts, slices.Equal) {
			t.Errorf("seed %d: the regular tasks started at other times", seed)
		}
	}
}
