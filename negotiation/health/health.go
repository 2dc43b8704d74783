// Package health keeps what a site knows of its own fitness, which it claims in its reports, and of how often it has
// found each other site out of reach.
package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
)

const (
	recordKey = "health/record"
	// storeEvery spaces the commits that only watching causes.
	storeEvery = 5 * time.Minute
	// notice is how long before its downtime a site counts as failing, which is the time that tasks have to save and leave.
	notice = 5 * time.Minute
)

// Machine is the risks that the node reads off its machine.
type Machine struct{ Memory, Disk, Probe float64 }

// Downtime is an announced stop. The zero value is none.
type Downtime struct {
	From  time.Time `msgpack:"from,omitempty"`
	Until time.Time `msgpack:"until,omitempty"`
}

type record struct {
	// Sites has only those that have been away, and Watched is what each of the others would have.
	Sites    map[string]availability.Outages `msgpack:"sites,omitempty"`
	Watched  availability.Outages            `msgpack:"watched"`
	LRM      availability.Outages            `msgpack:"lrm"`
	Downtime Downtime                        `msgpack:"downtime"`
}

// Health is one site's knowledge.
type Health struct {
	*negotiation.Context
	Machine Machine
	record  record
	hosts   hosts
	// unsure is how long each site has been away while all others were too, which may have been this site's fault.
	unsure         map[string]time.Duration
	looked, stored time.Time
	// unstored is set while the record has an outage that is not on disk.
	unstored, lrmDown bool
}

// Open returns the health as its record left it.
func Open(c *negotiation.Context, records negotiation.Reader) (*Health, error) {
	h := &Health{Context: c, unsure: map[string]time.Duration{}, record: record{Sites: map[string]availability.Outages{}}}
	_, err := negotiation.Get(records, recordKey, &h.record)
	return h, err
}

// Observe takes a view of the LRM, or nil if it did not answer.
func (h *Health) Observe(now time.Time, snapshot *availability.Snapshot) {
	if h.lrmDown = snapshot == nil; !h.lrmDown {
		h.hosts.observe(now, snapshot)
	}
}

// Look counts the time since the last look. Call it every second or so.
func (h *Health) Look(now time.Time) {
	passed, r := negotiation.Awake(h.looked, now), &h.record
	h.looked = now
	maps.DeleteFunc(r.Sites, func(site string, _ availability.Outages) bool { return h.Owners[site] == "" })
	connected, away := h.Connected(), h.lrmDown
	for site, reachable := range h.Members {
		_, reported := h.Reports[site]
		if _, known := r.Sites[site]; reachable && known {
			h.count(site, passed, false)
		} else if !reachable && connected {
			away = true
			h.count(site, passed, true)
		} else if !reachable && reported {
			h.unsure[site] += passed
		}
	}
	if r.LRM = r.LRM.With(passed, h.lrmDown); connected {
		r.Watched = r.Watched.With(passed, false)
	}
	// An outage is stored as soon as it is over.
	if h.unstored = h.unstored || away; h.unstored && !away || len(r.Sites)+int(r.LRM.Down) > 0 && now.Sub(h.stored) > storeEvery {
		h.unstored, h.stored = away, now
		negotiation.Put(&h.Out, recordKey, r)
	}
}

func (h *Health) count(site string, passed time.Duration, down bool) {
	h.record.Sites[site] = cmp.Or(h.record.Sites[site], h.record.Watched).With(passed, down)
}

// Heard takes the news of a site's report. If the site has restarted, the time that it was away was its own outage.
func (h *Health) Heard(site string, restarted bool) {
	if away := h.unsure[site]; restarted && away > 0 {
		h.count(site, away, true)
		h.unstored = true
	}
	delete(h.unsure, site)
}

// Announce sets the site's downtime, or with the zero value withdraws it.
func (h *Health) Announce(d Downtime) {
	h.record.Downtime, h.Out.Urgent = d, true
	negotiation.Put(&h.Out, recordKey, &h.record)
}

// Describe adds the site's claim, its downtime and what it has seen of others to its report.
func (h *Health) Describe(now time.Time, r *availability.Report) {
	m, d, rounded := h.Machine, h.record.Downtime, availability.Rounded
	r.Load.Claim = availability.Claim{
		Hosts: rounded(h.hosts.risk(now)), Memory: rounded(m.Memory), Disk: rounded(m.Disk), LRM: rounded(h.record.LRM.Risk(0)), Probe: rounded(m.Probe),
	}
	if r.Downtime = (availability.Downtime{}); now.Before(d.Until) {
		in := max(d.From.Sub(now), 0)
		if r.Downtime = (availability.Downtime{In: in, For: d.Until.Sub(now) - in}); in < notice {
			r.Load.Claim.Announced = 1
		}
	}
	risk := func(site string) float64 { return rounded(h.record.Sites[site].Risk(0)) }
	worst := slices.SortedFunc(maps.Keys(h.record.Sites), func(a, b string) int { return cmp.Or(cmp.Compare(risk(b), risk(a)), cmp.Compare(a, b)) })
	r.Absences = make(map[string]float64, len(worst))
	for _, site := range worst[:min(len(worst), availability.MaxBandwidths)] {
		if risk(site) > 0 {
			r.Absences[site] = risk(site)
		}
	}
}

// Index is a site's claim, with the outages that this site and its owner's others have seen. A partner's word on a
// competitor does not count.
func (h *Health) Index(site string) availability.Index {
	index := h.Reports[site].Load.Claim.Index()
	var others, witnesses float64
	if site == h.Site {
		return index
	}
	for witness, r := range h.Reports {
		if witness != site && witness != h.Site && !h.Foreign(witness) {
			// Whole thousandths add up alike in any order.
			others, witnesses = others+float64(int(r.Absences[site]*1000)), witnesses+1
		}
	}
	index[availability.Network] = availability.Rounded(cmp.Or(h.record.Sites[site], h.record.Watched).Risk(others / 1000 / max(witnesses, 1)))
	if !h.Members[site] {
		index[availability.Network] = 1
	}
	return index
}
