package site_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/negotiation/subcontract"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// world is a grid on virtual time: real machines, with a model of the network, the disks, the LRMs and the agents.
type world struct {
	t     testing.TB
	rand  *rand.Rand
	now   time.Time
	queue []happening
	hosts []*host
	// faults is the share of messages that are dropped, doubled or held back.
	faults float64
	// vacating is the share of orders that ask for some tasks to be vacated, whatever their buyer meant.
	vacating float64
	// behave says how long an attempt runs at a site, and how it exits.
	behave func(site string, r *run) (time.Duration, int)
	runs   map[taskID][]*run
	// makes is the bytes of files that a task of a workflow makes, and made every large archive so far.
	makes func(*run) int64
	made  map[blob.Sum]bool
	// progress is the run time that each checkpoint holds. A task that is vacated saves itself unless it is deaf.
	progress map[blob.Sum]time.Duration
	deaf     func() bool
	// check is called after every step, and onStart before every start of a task.
	check   func()
	onStart func(*run)
	// overhear, if set, sees every message, and the places of its two hosts.
	overhear func(from, to int, data []byte)
}

type happening struct {
	at time.Time
	do func()
}

type taskID struct {
	// job ends in the step, in a workflow.
	job  string
	task int
}

// run is one true execution of a task.
type run struct {
	taskID
	site    string
	runAs   string
	attempt int
	inputs  []job.Input
	// result is nil while it runs, and if its agent died.
	result  *work.Result
	stopped bool
	// from is the checkpoint that it began with, and saves are those that it made.
	from  blob.Sum
	saves []blob.Sum
}

// host is one site with its disk and LRM. Its machine is nil while its node is down.
type host struct {
	*world
	name string
	// owner is empty once the site has been put out of the grid.
	owner  string
	config site.Config
	cores  int
	disk   disk
	// files is the large archives of workflows that it has, and brought counts the bytes of those from each site.
	files   map[blob.Sum]bool
	brought map[string]int64
	machine *site.Site
	// life counts the node's starts, so that what was meant for one life does not reach the next.
	life   int
	wake   time.Time
	agents map[work.Tag]*agent
	// queueWait is how long the LRM keeps an allocation waiting, and refusal its words if it takes none.
	queueWait time.Duration
	refusal   string
	submits   int
	// room, if set, says whether the LRM can start an allocation yet.
	room func(*agent) bool
	// waiting is other users' jobs in the LRM.
	waiting []availability.Booking
	diary   diary
	// dying makes the node crash part of the way through its next batch.
	dying bool
	cut   bool
}

// only, if set, is the one test that makes worlds.
var only string

func newWorld(t testing.TB, seed uint64) *world {
	if !strings.HasPrefix(t.Name(), only) {
		t.Skip("with -race only " + only + " runs")
	}
	return &world{
		t: t, rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), runs: map[taskID][]*run{},
		behave: func(string, *run) (time.Duration, int) { return 10 * time.Second, 0 }, check: func() {}, onStart: func(*run) {},
		makes: func(*run) int64 { return 0 }, made: map[blob.Sum]bool{},
		progress: map[blob.Sum]time.Duration{}, deaf: func() bool { return false },
	}
}

func (w *world) add(name, lrm string, cores int, config seller.Config) *host {
	config.Rules.Site, config.Rules.LRM = name, lrm
	h := &host{
		world: w, name: name, owner: "us", config: site.Config{Config: config, Subcontract: subcontract.Config{On: true, Margin: money.Credit / 10}},
		cores: cores, disk: disk{values: map[string][]byte{}}, agents: map[work.Tag]*agent{},
		files: map[blob.Sum]bool{}, brought: map[string]int64{},
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (w *world) start() {
	for _, h := range w.hosts {
		h.up()
	}
	w.pass(2 * time.Second)
}

func (w *world) host(name string) *host {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == name })]
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i := sort.Search(len(w.queue), func(i int) bool { return w.queue[i].at.After(at) })
	w.queue = slices.Insert(w.queue, i, happening{at, do})
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

func (w *world) step() {
	next := w.queue[0]
	w.queue, w.now = w.queue[1:], next.at
	next.do()
	w.check()
}

func (w *world) pass(d time.Duration) {
	over := false
	w.after(d, func() { over = true })
	for !over {
		w.step()
	}
}

// until runs the world until something holds, and reports whether that came within a time.
func (w *world) until(limit time.Duration, holds func() bool) bool {
	for end := w.now.Add(limit); !holds(); w.pass(time.Second) {
		if w.now.After(end) {
			return false
		}
	}
	return true
}

func (h *host) members() map[string]bool {
	members := map[string]bool{}
	for _, other := range h.hosts {
		members[other.name] = other == h || other.machine != nil && !other.cut && !h.cut
	}
	return members
}

func (h *host) roster() site.Roster {
	r := site.Roster{Reachable: h.members(), Owners: map[string]string{}}
	for _, other := range h.hosts {
		if r.Owners[other.name] = other.owner; other.owner == "" {
			delete(r.Owners, other.name)
			delete(r.Reachable, other.name)
		}
	}
	return r
}

// Sign and Signed stand in for the mesh's keys.
func (h *host) Sign(body []byte) []byte { return []byte(negotiation.Digest(h.name, string(body))) }

func (h *host) Signed(site string, body, signature []byte) bool {
	return string(signature) == negotiation.Digest(site, string(body))
}

func (w *world) regroup() {
	for _, h := range w.hosts {
		h.later(w.upTo(time.Second), func() { h.machine.SetMembers(w.now, h.roster()) })
	}
}

// later gives the machine an event after a delay, unless the node has stopped by then.
func (h *host) later(d time.Duration, event func()) {
	life := h.life
	h.after(d, func() {
		if h.machine != nil && h.life == life {
			event()
			h.settle(false)
		}
	})
}

func (h *host) up() {
	if h.machine != nil {
		return
	}
	var err error
	if h.machine, err = site.Open(h.now, "e"+h.name, h.config, h, h.roster(), &h.disk); err != nil {
		h.t.Fatalf("%s cannot restart: %v", h.name, err)
	}
	h.life, h.wake = h.life+1, time.Time{}
	h.later(0, h.tick)
	h.regroup()
}

func (h *host) crash() {
	h.machine, h.dying = nil, false
	for _, a := range h.agents {
		a.watched = false
	}
	h.regroup()
}

func (h *host) tick() {
	if h.cores > 0 {
		h.machine.Observe(h.now, h.snapshot())
	}
	if report, due := h.machine.Report(h.now); due {
		for _, other := range h.hosts {
			if other != h {
				h.carry(other, func() { other.machine.Hear(h.now, h.name, report) })
			}
		}
	}
	h.machine.Look(h.now)
	h.later(3*time.Second, h.tick)
}

func (h *host) snapshot() availability.Snapshot {
	p := availability.Partition{Name: "all", Default: true, Hosts: []availability.Host{{Name: "n1", CPUs: h.cores, FreeCPUs: h.cores}}}
	if h.config.Rules.LRM != "local" {
		p.MaxTime = time.Hour
		for _, tag := range slices.Sorted(maps.Keys(h.agents)) {
			if a := h.agents[tag]; a.alive {
				p.Hosts[0].FreeCPUs -= a.size.CPUs
				p.Running = append(p.Running, availability.Booking{Name: string(tag), CPUs: a.size.CPUs})
			}
		}
	}
	p.Waiting = h.waiting
	h.diary.show(h.now, &p)
	return availability.Snapshot{Partitions: []availability.Partition{p}}
}

// carry takes something over the network, faults and all.
func (h *host) carry(to *host, arrive func()) {
	delays := []time.Duration{time.Millisecond}
	if h.rand.Float64() < h.faults {
		delays = [][]time.Duration{nil, {time.Millisecond, h.upTo(20 * time.Second)}, {h.upTo(5 * time.Second)}}[h.rand.IntN(3)]
	}
	if to != h && (h.cut || to.cut) {
		return
	}
	for _, d := range delays {
		h.after(d, func() { to.later(0, arrive) })
	}
}

// settle is the caller's loop of package site.
func (h *host) settle(force bool) {
	pending, urgent := h.machine.Settle(h.now)
	if urgent || pending && force {
		h.flush()
		if h.machine != nil {
			h.settle(false)
		}
		return
	}
	wake, set := h.machine.Clock.Next()
	if soon := h.now.Add(20 * time.Millisecond); pending && (!set || soon.Before(wake)) {
		wake, set = soon, true
	}
	if set && (!h.wake.After(h.now) || wake.Before(h.wake)) {
		h.wake = wake
		life := h.life
		h.after(wake.Sub(h.now), func() {
			if h.machine != nil && h.life == life && h.wake.Equal(wake) {
				h.settle(true)
			}
		})
	}
}

func (h *host) flush() {
	batch := h.machine.Flush(h.now)
	acts := []func(){func() { h.disk.commit(batch.Records) }}
	for _, c := range batch.Commands {
		acts = append(acts, func() { h.command(c) })
	}
	for _, r := range batch.Reservings {
		acts = append(acts, func() { h.reserve(r) })
	}
	for _, f := range batch.Fetches {
		acts = append(acts, func() { h.fetch(f) })
	}
	for _, e := range batch.Messages {
		acts = append(acts, func() { h.send(e) })
	}
	if h.dying {
		acts = append(acts[:h.rand.IntN(len(acts)+1)], h.crash)
	}
	for _, act := range acts {
		act()
	}
}

func (h *host) send(e negotiation.Envelope) {
	if o := e.Message.Order; o != nil && h.vacating > 0 && h.rand.Float64() < h.vacating {
		o.Vacate = o.Vacate.Union(span.Range(h.rand.IntN(4), 4+h.rand.IntN(12)))
	}
	data, err := codec.Encode(e.Message)
	if err != nil {
		h.t.Fatal(err)
	}
	to := h.host(e.To)
	if h.overhear != nil {
		h.overhear(slices.Index(h.hosts, h), slices.Index(h.hosts, to), data)
	}
	h.carry(to, func() {
		var m negotiation.Message
		if err := codec.Decode(data, &m); err != nil || m.Check() != nil {
			h.t.Fatalf("%s sent a message that %s refuses: %v %v", h.name, e.To, err, m.Check())
		}
		h.diary.skew(&m, 1)
		to.diary.skew(&m, -1)
		to.machine.Receive(h.now, h.name, &m, negotiation.Findings{})
	})
}

func (h *host) fetch(f negotiation.Fetch) {
	var end negotiation.Fetched
	if !h.members()[f.Site] || h.rand.Float64() < h.faults {
		end.Failure = "the stream broke"
	} else if from := h.host(f.Site); from.owner != h.owner {
		shared := from.machine.Shared(h.name)
		for _, file := range f.Files {
			if !slices.ContainsFunc(shared, func(s blob.Ref) bool { return s.Sum == file.Sum }) {
				end.Failure, end.Missing = "some files are missing", append(end.Missing, file.Sum)
			}
		}
	}
	for _, file := range f.Files {
		if !h.made[file.Sum] || h.files[file.Sum] || end.Failure != "" && end.Missing == nil {
			continue
		}
		sites := append(slices.Clone(f.From[file.Sum]), f.Site)
		if i := slices.IndexFunc(sites, func(site string) bool { return h.members()[site] && h.host(site).files[file.Sum] }); i < 0 {
			end.Failure, end.Missing = "some files are missing", append(end.Missing, file.Sum)
		} else if !slices.Contains(end.Missing, file.Sum) {
			h.files[file.Sum] = true
			h.brought[sites[i]] += file.Size
		}
	}
	h.later(h.upTo(200*time.Millisecond), func() { h.machine.Fetched(h.now, f, end) })
}

// user makes a request as the API does, and reports whether it was acknowledged.
func (h *host) user(request func()) bool {
	for h.machine != nil && h.machine.Unsaved() {
		h.settle(true)
	}
	if h.machine == nil {
		return false
	}
	request()
	h.settle(true)
	return h.machine != nil
}

// submit hands in a job, and calls acknowledged with its number once that is on disk.
func (h *host) submit(spec job.Spec, acknowledged func(uint64)) {
	h.user(func() {
		_ = h.machine.Buyer.Quote(h.now, &spec, false, func(_ time.Time, q buyer.Quote) {
			h.after(0, func() {
				var j *buyer.Job
				var err error
				if h.user(func() { j, err = h.machine.Buyer.Submit(h.now, &h.disk, spec, q) }) && err == nil {
					acknowledged(j.Number)
				}
			})
		})
	})
}

// view shows a job as the running node holds it.
func (h *host) view(number uint64) *buyer.View {
	j, tasks, err := h.machine.Buyer.Find(&h.disk, job.ID{Number: number}, "")
	if err != nil {
		h.t.Fatalf("%s has lost job %d: %v", h.name, number, err)
	}
	return j.View(h.now, tasks)
}

// disk is a store in memory.
type disk struct {
	values map[string][]byte
	keys   []string
	// commits counts the batches that changed something.
	commits int
}

func (d *disk) commit(records []negotiation.Record) {
	d.commits += min(len(records), 1)
	for _, r := range records {
		i, found := slices.BinarySearch(d.keys, r.Key)
		for r.Value == nil && i < len(d.keys) && (d.keys[i] == r.Key || r.Prefix && strings.HasPrefix(d.keys[i], r.Key)) {
			delete(d.values, d.keys[i])
			d.keys = slices.Delete(d.keys, i, i+1)
		}
		if r.Value != nil {
			if d.values[r.Key] = r.Value; !found {
				d.keys = slices.Insert(d.keys, i, r.Key)
			}
		}
	}
}

func (d *disk) Get(key string) ([]byte, bool, error) {
	value, found := d.values[key]
	return value, found, nil
}

func (d *disk) under(prefix string) []string {
	from, _ := slices.BinarySearch(d.keys, prefix)
	to, _ := slices.BinarySearch(d.keys, prefix+"\xff")
	return d.keys[from:to]
}

func (d *disk) Scan(prefix, from string, visit func(string, []byte) bool) error {
	for _, key := range d.under(prefix) {
		if key >= from && !visit(key, d.values[key]) {
			break
		}
	}
	return nil
}

func (d *disk) ScanBack(prefix string, visit func(string, []byte) bool) error {
	for _, key := range slices.Backward(d.under(prefix)) {
		if !visit(key, d.values[key]) {
			break
		}
	}
	return nil
}

func array(tasks int) job.Spec {
	return job.Spec{Name: "test", Steps: []job.Step{{
		Command: []string{fmt.Sprint("command-", tasks)}, Need: job.Resources{CPUs: 1}, Array: job.Array{{Count: tasks, Stride: 1}},
	}}}
}
