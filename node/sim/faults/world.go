package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

const (
	// delay is how long a message takes.
	delay = 50 * time.Millisecond
	// overtime is how long after the log's end the jobs may go on.
	overtime = 1000 * day
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type event struct {
	at time.Duration
	do func()
}

// world is the grid and its clock. Its first host only submits.
type world struct {
	*Study
	policy Policy
	now    time.Duration
	// events has the next one last.
	events []event
	hosts  []*host
	byName map[string]*host
	random *rand.Rand

	// jobs has each by its number, less one, and left counts those that have not ended.
	jobs []*arrival
	left int
	// progress is the work that each checkpoint holds.
	progress map[blob.Sum]time.Duration
	err      error
}

func (w *world) time() time.Time { return epoch.Add(w.now) }

func (w *world) after(d time.Duration, do func()) {
	at := w.now + max(d, 0)
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at <= at })
	w.events = slices.Insert(w.events, i, event{at, do})
}

func replay(s *Study, p Policy, jobs []*arrival) error {
	w := &world{
		Study: s, policy: p, byName: map[string]*host{}, random: rand.New(rand.NewPCG(s.Seed, 2)), left: len(jobs),
		progress: map[blob.Sum]time.Duration{},
	}
	roster := site.Roster{Reachable: map[string]bool{}, Owners: map[string]string{}}
	for i := range s.Sites + 1 {
		h := &host{w: w, name: "site" + strconv.Itoa(i), alarm: -1, allocations: map[work.Tag]*allocation{}}
		w.hosts, w.byName[h.name], roster.Reachable[h.name], roster.Owners[h.name] = append(w.hosts, h), h, true, "grid"
	}
	servers := make([]*server, s.Servers)
	for i, n := range w.random.Perm(s.Servers) {
		h := w.hosts[1+i%s.Sites]
		servers[n] = &server{host: h}
		h.servers = append(h.servers, servers[n])
	}
	for _, h := range w.hosts {
		if err := h.open(roster); err != nil {
			return err
		}
	}
	for _, e := range slices.Backward(s.Log.Events) {
		w.events = append(w.events, event{e.At, func() { servers[e.Server].change(e.Ends) }})
	}
	for _, a := range slices.Backward(jobs) {
		w.after(a.at, func() { w.submit(a) })
	}
	for w.left > 0 && w.err == nil {
		if len(w.events) == 0 || w.now > s.Log.Length()+overtime {
			return fmt.Errorf("%d jobs never ended; they may need more servers than the faults leave", w.left)
		}
		next := w.events[len(w.events)-1]
		w.events, w.now = w.events[:len(w.events)-1], next.at
		next.do()
	}
	return w.err
}

func (w *world) submit(a *arrival) {
	spec := &job.Spec{Steps: []job.Step{{
		Command: []string{"train"}, Need: job.Resources{CPUs: a.servers}, Batch: job.Batch{NTasks: a.servers, Nodes: a.servers, Own: true},
		Estimate: map[string]job.Seconds{"": job.InSeconds(a.run)}, Checkpoint: w.policy.Checkpoint, CheckpointEvery: w.policy.Every,
	}}}
	home := w.hosts[0]
	home.handle(func() {
		w.fail(home.Buyer.Quote(w.time(), spec, false, func(now time.Time, q buyer.Quote) {
			_, err := home.Buyer.Submit(now, unstored{}, *spec, q)
			w.fail(err)
			w.jobs = append(w.jobs, a)
		}))
	})
}

func (w *world) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// host is one site: its machine, and its cluster.
type host struct {
	*site.Site
	w     *world
	name  string
	alarm time.Duration
	// report is the site's load when its cluster last changed.
	report availability.Report

	servers     []*server
	allocations map[work.Tag]*allocation
	// line is the allocations that have not ended, oldest first.
	line []*allocation
}

func (h *host) open(roster site.Roster) (err error) {
	rules := queue.Rules{Site: h.name, LRM: "slurm"}
	if len(h.servers) == 0 {
		rules.LRM = queue.None
	}
	if h.Site, err = site.Open(epoch, h.name, site.Config{Config: seller.Config{Rules: rules}}, nil, roster, unstored{}); err == nil {
		h.Out.Unstored = true
		h.look()
	}
	return err
}

// handle gives the machine an event, and is then the caller's loop of package site. Reports go by the clock in a node, but
// here a site catches up on them when it has something to decide.
func (h *host) handle(event func()) {
	w := h.w
	for _, other := range w.hosts {
		if w.time().Sub(h.Reports[other.name].At) > availability.Period {
			other.report.Serial++
			h.Reports.Post(w.time(), other.name, other.report)
		}
	}
	event()
	for pending, _ := h.Settle(w.time()); pending; pending, _ = h.Settle(w.time()) {
		h.act(h.Flush(w.time()))
	}
	if next, set := h.Clock.Next(); set && (h.alarm < w.now || next.Sub(epoch) < h.alarm) {
		at := next.Sub(epoch)
		h.alarm = at
		w.after(at-w.now, func() {
			if h.alarm == at {
				h.alarm = -1
				h.handle(func() {})
			}
		})
	}
}

func (h *host) later(d time.Duration, event func()) { h.w.after(d, func() { h.handle(event) }) }

func (h *host) act(batch negotiation.Batch) {
	w := h.w
	for _, c := range batch.Commands {
		h.command(c)
	}
	for _, f := range batch.Fetches {
		h.later(w.Copy, func() { h.Fetched(w.time(), f, negotiation.Fetched{}) })
	}
	for _, e := range batch.Messages {
		to := w.byName[e.To]
		to.later(delay, func() { to.Receive(w.time(), h.name, &e.Message, negotiation.Findings{}) })
	}
	for _, number := range batch.Ended {
		w.jobs[number-1].ended = w.now
		w.left--
	}
}

// unstored is the records of a site that has none.
type unstored struct{}

func (unstored) Get(string) ([]byte, bool, error)                     { return nil, false, nil }
func (unstored) Scan(string, string, func(string, []byte) bool) error { return nil }
func (unstored) ScanBack(string, func(string, []byte) bool) error     { return nil }
