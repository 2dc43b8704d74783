package replay

import (
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/sim/easy"
)

// host is one site: its machine, and its cluster.
//
// Polls and reports go by the clock in a node, but most would find nothing new and nobody interested. So a host takes a
// poll after its cluster has changed, and otherwise catches up on the last one when it next has something to decide.
type host struct {
	*site.Site
	w       *world
	cluster *easy.Cluster
	// Polls come at phase and every poll after. Polled is the last one taken, and due one that is on its way.
	phase, polled, due time.Duration
	alarm              time.Duration
	// report is what the site's load was at its last poll, which is how others know it.
	report availability.Report

	running     []availability.Booking
	allocations map[work.Tag]*allocation
	byJob       map[*easy.Job]*allocation
}

// allocation is a job of the site's in its cluster, and the agent in it.
type allocation struct {
	tag    work.Tag
	job    easy.Job
	cursor uint64
	busy   bool
	quit   bool
}

func (w *world) addHost(name string, cores int, phase time.Duration, users map[string]partner.User, roster site.Roster) (err error) {
	h := &host{
		w: w, cluster: easy.New(cores), phase: phase, polled: -2 * poll, due: -1, alarm: -1,
		allocations: map[work.Tag]*allocation{}, byJob: map[*easy.Job]*allocation{},
	}
	limits := config.DefaultPilots
	rules := queue.Rules{Site: name, LRM: "slurm", MaxQueued: limits.MaxQueued, MaxPilots: limits.Max}
	if h.Site, err = site.Open(w.time(), name, site.Config{Config: seller.Config{Rules: rules}, Users: users}, nil, roster, nothing{}); err != nil {
		return err
	}
	h.Out.Unstored = true
	h.cluster.OnStart, h.cluster.OnEnd = h.onStart, h.onEnd
	w.hosts, w.byName[name], w.clusters = append(w.hosts, h), h, append(w.clusters, h.cluster)
	h.look()
	return nil
}

func (h *host) lastPoll() time.Duration { return (h.w.now-h.phase+poll)/poll*poll + h.phase - poll }

// changed sees to it that the next poll is taken.
func (h *host) changed() {
	if h.due < h.w.now {
		h.due = h.lastPoll() + poll
		h.w.at(h.due, func() {
			h.due = -1
			h.look()
			h.wake()
			h.settle()
		})
	}
}

// look takes the last poll. The cluster must not have changed since.
func (h *host) look() {
	h.polled = h.lastPoll()
	c := h.cluster
	// The site is done with the last snapshot once it has this one.
	h.running = slices.Grow(h.running[:0], len(c.Running()))[:len(c.Running())]
	p := availability.Partition{
		Default: true, Hosts: []availability.Host{{CPUs: c.Cores(), FreeCPUs: c.Free()}},
		Running: h.running, Waiting: make([]availability.Booking, len(c.Waiting())),
	}
	book := func(j *easy.Job, left time.Duration) availability.Booking {
		b := availability.Booking{CPUs: j.Cores, Time: max(left, 1)}
		if a := h.byJob[j]; a != nil {
			b.Name = string(a.tag)
		}
		return b
	}
	for i, j := range c.Running() {
		p.Running[i] = book(j, j.Limit()-h.polled)
	}
	for i, j := range c.Waiting() {
		p.Waiting[i] = book(j, j.Request)
	}
	h.Seller.Observe(epoch.Add(h.polled), availability.Snapshot{Partitions: []availability.Partition{p}})
	h.report.Load = h.Seller.Load()
}

// wake brings the site up to date with what it would have heard meanwhile.
func (h *host) wake() {
	for _, other := range h.w.hosts {
		if heard := h.Reports[other.Context.Site]; h.w.time().Sub(heard.At) > poll {
			other.report.Serial++
			h.Reports.Post(h.w.time(), other.Context.Site, other.report)
		}
	}
}

// catchUp takes the last poll, if the site has not and can.
func (h *host) catchUp() {
	if h.polled < h.lastPoll() && h.due < h.w.now {
		h.look()
	}
}

// settle is the caller's loop of package site.
func (h *host) settle() {
	w := h.w
	for pending, _ := h.Settle(w.time()); pending; pending, _ = h.Settle(w.time()) {
		batch := h.Flush(w.time())
		for _, c := range batch.Commands {
			h.command(c)
		}
		for i := range batch.Messages {
			e := &batch.Messages[i]
			if to := w.byName[e.To]; to == h {
				h.receive(h, &e.Message)
			} else {
				w.at(w.now+delay, func() {
					to.wake()
					to.receive(h, &e.Message)
					to.settle()
				})
			}
		}
	}
	if next, set := h.Clock.Next(); set && (h.alarm < w.now || next.Sub(epoch) < h.alarm) {
		at := next.Sub(epoch)
		h.alarm = at
		w.at(at, func() {
			if h.alarm == at {
				h.alarm = -1
				h.wake()
				h.catchUp()
				h.settle()
			}
		})
	}
}

func (h *host) receive(from *host, m *negotiation.Message) {
	if m.Bid == nil && m.Statement == nil {
		h.catchUp()
	}
	h.Receive(h.w.time(), from.Context.Site, m, negotiation.Findings{})
}

func (h *host) submit(j *easy.Job) {
	h.catchUp()
	h.w.fail(h.cluster.Submit(h.w.now, j))
	h.changed()
}

func (h *host) command(c negotiation.Command) {
	switch a := h.allocations[c.Tag]; {
	case c.Verb == negotiation.Start:
		a = &allocation{tag: c.Tag, job: easy.Job{Cores: c.Shape.Size.CPUs, Request: c.Shape.Time, Run: easy.Never}}
		h.allocations[c.Tag], h.byJob[&a.job] = a, a
		h.submit(&a.job)
	case c.Verb == negotiation.Forget:
		delete(h.allocations, c.Tag)
	case c.Verb == negotiation.Stop:
		h.end(a)
	case c.Order.Lease != nil:
		h.run(a, c.Order.Lease)
	case c.Order.Release != 0:
		h.tell(a, work.Event{Returned: &work.Returned{Lease: c.Order.Release}})
	case c.Order.Quit:
		if a.quit = true; !a.busy {
			h.end(a)
		}
	}
}

// run starts a task. Only here, in the agent, is its true time known.
func (h *host) run(a *allocation, l *work.Lease) {
	w, began := h.w, h.w.time()
	place := w.places[l.Job]
	delete(w.places, l.Job)
	w.started(place)
	a.busy = true
	const shownAfter = 100 * time.Millisecond
	w.at(w.now+shownAfter, func() { h.hear(a, false, work.Event{Running: &work.Running{Lease: l.ID, Started: began}}) })
	took := w.jobs[place].Run
	w.at(w.now+took, func() {
		a.busy = false
		result := work.Event{Finished: &work.Finished{Lease: l.ID, Result: work.Result{Started: began, Took: took}}}
		if !a.quit {
			h.hear(a, false, result)
			return
		}
		h.remove(a)
		h.hear(a, true, result, work.Event{Bye: &work.Bye{}})
	})
}

func (h *host) remove(a *allocation) {
	h.catchUp()
	delete(h.byJob, &a.job)
	if !h.cluster.Cancel(&a.job) {
		h.cluster.End(h.w.now, &a.job)
	}
	h.changed()
}

func (h *host) end(a *allocation) {
	h.remove(a)
	h.w.at(h.w.now, func() { h.hear(a, true) })
}

func (h *host) tell(a *allocation, e work.Event) { h.w.at(h.w.now, func() { h.hear(a, false, e) }) }

func (h *host) hear(a *allocation, ended bool, events ...work.Event) {
	a.cursor += uint64(len(events))
	h.wake()
	h.Seller.Hear(h.w.time(), seller.News{Tag: a.tag, Events: events, Cursor: a.cursor, Ended: ended})
	h.settle()
}

func (h *host) onStart(j *easy.Job) {
	h.changed()
	if a := h.byJob[j]; a != nil {
		h.tell(a, work.Event{Hello: &work.Hello{}})
	} else {
		h.w.started(j.ID)
	}
}

func (h *host) onEnd(j *easy.Job) {
	h.changed()
	if a := h.byJob[j]; a != nil {
		delete(h.byJob, j)
		h.w.at(h.w.now, func() { h.hear(a, true) })
	}
}
