package schedule

import "time"

// inputs works out when what a task needs can be at a site. The files that one step takes from the tasks of an array
// share the link between two sites; other transfers are taken not to meet. Files that reach a site serve all tasks there.
type inputs struct {
	g *graph
	d *draft
	// common is what all tasks of the step in hand wait for, and arrives when that is at each site, or -1 until asked.
	common  []parcel
	arrives []time.Duration
	// each is the step's needs that go task by task, and own what they bring the task in hand.
	each []*Need
	own  []parcel
	// links is what the step's own parcels have put on each link so far.
	links []load
	// earliest is when the last task that is needed ends, or starts if that is enough.
	earliest, commonEarliest time.Duration
	gathered                 map[Need][]parcel
	fetched                  map[replica]time.Duration
}

// parcel is files that leave a site at a time, behind some others.
type parcel struct {
	site   int
	leaves time.Duration
	bytes  int64
	behind load
	// shared is the task that made them if other steps want the same files, or else -1.
	shared int
}

// load is bytes on a link, and when the first of them could leave.
type load struct {
	since time.Duration
	bytes int64
}

func (l load) with(p *parcel) load {
	if l.bytes == 0 {
		return load{p.leaves, p.bytes}
	}
	return load{min(l.since, p.leaves), l.bytes + p.bytes}
}

type replica struct{ task, site int }

func newInputs(g *graph, d *draft) inputs {
	sites := len(g.Sites)
	return inputs{
		g: g, d: d, arrives: make([]time.Duration, sites), links: make([]load, (sites+1)*sites),
		gathered: map[Need][]parcel{}, fetched: map[replica]time.Duration{},
	}
}

// pack fills an empty parcel with what a need takes from a task.
func (in *inputs) pack(p *parcel, n *Need, t int) {
	at := &in.d.tasks[t]
	p.site, p.leaves, p.bytes, p.shared = int(at.site), at.end, in.g.bytes(n, t), -1
	if n.Start {
		p.leaves = at.start
	}
}

// gather sums up an array as one parcel from each site, so that a need of it costs the same however long it is.
func (in *inputs) gather(n *Need) []parcel {
	if parcels, ok := in.gathered[*n]; ok {
		return parcels
	}
	var parcels []parcel
	places := make([]int, len(in.g.Sites)+1)
	for t := in.g.first[n.Step]; t < in.g.first[n.Step+1]; t++ {
		var p parcel
		in.pack(&p, n, t)
		if places[p.site+1] == 0 {
			parcels = append(parcels, p)
			places[p.site+1] = len(parcels)
			continue
		}
		last := &parcels[places[p.site+1]-1]
		if p.leaves > last.leaves {
			p.leaves, last.leaves = last.leaves, p.leaves
		}
		if p.bytes > last.bytes {
			p.bytes, last.bytes = last.bytes, p.bytes
		}
		last.behind = last.behind.with(&p)
	}
	in.gathered[*n] = parcels
	return parcels
}

// openStep turns to a step, whose needs have all been placed.
func (in *inputs) openStep(step int) {
	if len(in.each) > 0 {
		clear(in.links)
	}
	in.common, in.each, in.commonEarliest = in.common[:0], in.each[:0], 0
	for k := range in.g.Steps[step].Needs {
		n := &in.g.Steps[step].Needs[k]
		switch first := in.g.first[n.Step]; {
		case in.g.first[n.Step+1] == first+1:
			in.common = append(in.common, parcel{})
			in.pack(&in.common[len(in.common)-1], n, first)
		case in.g.each(step, n):
			in.each = append(in.each, n)
		default:
			in.common = append(in.common, in.gather(n)...)
		}
	}
	for i := range in.common {
		in.commonEarliest = max(in.commonEarliest, in.common[i].leaves)
	}
	for s := range in.arrives {
		in.arrives[s] = -1
	}
}

// openTask turns to a task of the step, by its number there.
func (in *inputs) openTask(index int) {
	in.own, in.earliest = in.own[:0], in.commonEarliest
	for _, n := range in.each {
		t := in.g.first[n.Step] + index
		var p parcel
		in.pack(&p, n, t)
		if n.Files && !n.Start && n.Bytes == 0 && in.g.readers[n.Step] > 1 {
			p.shared = t
		}
		in.own, in.earliest = append(in.own, p), max(in.earliest, p.leaves)
	}
}

// ready is when the task in hand has all that it needs at a site.
func (in *inputs) ready(site int) time.Duration {
	if in.arrives[site] < 0 {
		var at time.Duration
		for i := range in.common {
			at = max(at, in.arrival(&in.common[i], in.common[i].behind, site))
		}
		in.arrives[site] = at
	}
	at := in.arrives[site]
	for i := range in.own {
		p := &in.own[i]
		arrives, ok := in.held(p, site)
		if !ok {
			arrives = in.arrival(p, *in.link(p, site), site)
		}
		at = max(at, arrives)
	}
	return min(at, never)
}

// send notes that the task in hand goes to a site.
func (in *inputs) send(site int) {
	for i := range in.own {
		p := &in.own[i]
		if _, ok := in.held(p, site); ok || p.site == site {
			continue
		}
		link := in.link(p, site)
		if p.shared >= 0 {
			in.fetched[replica{p.shared, site}] = in.arrival(p, *link, site)
		}
		*link = link.with(p)
	}
}

func (in *inputs) held(p *parcel, site int) (since time.Duration, ok bool) {
	if p.shared >= 0 {
		since, ok = in.fetched[replica{p.shared, site}]
	}
	return since, ok
}

func (in *inputs) link(p *parcel, to int) *load { return &in.links[(p.site+1)*len(in.arrives)+to] }

func (in *inputs) arrival(p *parcel, behind load, to int) time.Duration {
	if p.site == to {
		return p.leaves
	}
	at := p.leaves + in.g.Transfer(p.site, to, p.bytes)
	if behind.bytes > 0 && p.bytes > 0 {
		all := behind.with(p)
		at = max(at, all.since+in.g.Transfer(p.site, to, all.bytes))
	}
	return at
}
