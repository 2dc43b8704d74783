// Package replay runs job logs through the product's own machines, on virtual time.
//
// Each site is a negotiation/site beside a simulated EASY cluster. It is driven as a node drives it: it sees its cluster
// only at polls, other sites only through reports and delayed messages, and a job's run time only when that has ended.
// It can submit and cancel allocations, and nothing else. Nothing is stored, since nothing crashes.
package replay

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/node/sim/baseline"
	"github.com/souk/souk/node/sim/easy"
)

const (
	// delay is how long a message takes between two sites.
	delay = 50 * time.Millisecond
	// poll is how often a node looks at its cluster, as by default.
	poll = 5 * time.Second
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type event struct {
	at     time.Duration
	serial int
	do     func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}
func (e *events) Push(x any) { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// world is the grid and its clock.
type world struct {
	now      time.Duration
	events   events
	serial   int
	hosts    []*host
	byName   map[string]*host
	clusters easy.Grid

	jobs  []baseline.Arrival
	waits []time.Duration
	// places has the place in jobs of each that is under way, by its id, and left counts those that have not started.
	places map[string]int
	left   int
	err    error
}

func (w *world) time() time.Time { return epoch.Add(w.now) }

func (w *world) at(t time.Duration, do func()) {
	w.serial++
	heap.Push(&w.events, event{max(t, w.now), w.serial, do})
}

// Run replays jobs, which baseline.Merge made from sites, and returns the wait of each. The seed sets when each site polls.
func Run(sites []baseline.Site, jobs []baseline.Arrival, seed uint64) ([]time.Duration, error) {
	// The machines make much short-lived garbage and keep little.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	w := &world{jobs: jobs, waits: make([]time.Duration, len(jobs)), left: len(jobs), places: map[string]int{}, byName: map[string]*host{}}
	roster := site.Roster{Reachable: map[string]bool{}, Owners: map[string]string{}}
	for i := range sites {
		roster.Reachable[siteName(i)], roster.Owners[siteName(i)] = true, "grid"
	}
	users := map[string]partner.User{}
	for i := range jobs {
		users[userName(&jobs[i])] = partner.User{}
	}
	phases := rand.New(rand.NewPCG(seed, 0))
	for i, s := range sites {
		if err := w.addHost(siteName(i), s.Cores, time.Duration(phases.Int64N(int64(poll))), users, roster); err != nil {
			return nil, err
		}
	}
	for next := 0; w.left > 0 && w.err == nil; {
		due, arrival := easy.Never, easy.Never
		if len(w.events) > 0 {
			due = w.events[0].at
		}
		if next < len(jobs) {
			arrival = jobs[next].Submit
		}
		switch end := w.clusters.NextEnd(); {
		case min(end, due, arrival) == easy.Never:
			return nil, fmt.Errorf("%d jobs never started", w.left)
		case end <= min(due, arrival):
			w.now = end
			w.clusters.RunUntil(end)
		case due <= arrival:
			w.now = due
			heap.Pop(&w.events).(event).do()
		default:
			w.now = arrival
			w.arrive(next)
			next++
		}
		w.clusters.Schedule(w.now)
	}
	return w.waits, w.err
}

func siteName(i int) string { return "site" + strconv.Itoa(i) }

func userName(a *baseline.Arrival) string {
	return "u" + strconv.Itoa(a.Home) + "." + strconv.Itoa(a.User)
}

func (w *world) started(place int) {
	w.waits[place] = w.now - w.jobs[place].Submit
	w.left--
}

// arrive submits a job as its user would: to the cluster itself, or to the node beside it.
func (w *world) arrive(place int) {
	a := &w.jobs[place]
	h := w.hosts[a.Home]
	if a.Bypass {
		h.submit(&easy.Job{ID: place, Cores: a.Cores, Request: a.Request, Run: a.Run})
		return
	}
	spec := &job.Spec{User: userName(a), Steps: []job.Step{{
		Command: []string{"program" + strconv.Itoa(a.Executable)}, Need: job.Resources{CPUs: a.Cores}, Time: job.InSeconds(a.Request),
		Batch: job.Batch{NTasks: a.Cores, Own: true},
	}}}
	h.wake()
	w.fail(h.Buyer.Quote(w.time(), spec, false, func(now time.Time, q buyer.Quote) {
		j, err := h.Buyer.Submit(now, nothing{}, *spec, q)
		if w.fail(err); err == nil {
			w.places[j.ID] = place
		}
	}))
	h.settle()
}

func (w *world) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// nothing is the records of a site that has none.
type nothing struct{}

func (nothing) Get(string) ([]byte, bool, error)                     { return nil, false, nil }
func (nothing) Scan(string, string, func(string, []byte) bool) error { return nil }
func (nothing) ScanBack(string, func(string, []byte) bool) error     { return nil }
