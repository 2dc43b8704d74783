package availability

import (
	"errors"
	"time"
)

// Period is how often a site reports when nothing changes. A report is void after three periods.
const Period = 5 * time.Second

// Report is a site's complete summary of itself. It is soft state: the next one replaces it.
type Report struct {
	// Epoch names the site's store. Life counts the node's starts with that store, and Serial its reports since.
	Epoch  string `msgpack:"epoch"`
	Life   uint64 `msgpack:"life"`
	Serial uint64 `msgpack:"serial"`
	// Clock is the site's time of day. It only serves to tell people that clocks differ.
	Clock time.Time `msgpack:"clock"`
	Load  Load      `msgpack:"load"`
	// Bandwidth is the bytes a second at which files have lately come to it from other sites.
	Bandwidth map[string]int64 `msgpack:"bandwidth,omitempty"`
	// Absences is the share of the time that it has found other sites out of reach, for those that have been.
	Absences map[string]float64 `msgpack:"absences,omitempty"`
	Downtime Downtime           `msgpack:"downtime,omitempty"`
}

// MaxBandwidths bounds Report.Bandwidth, and Report.Absences too.
const MaxBandwidths = 32

// Load is the part of a report that buyers choose by.
type Load struct {
	LRM      string `msgpack:"lrm"`
	CPUs     int    `msgpack:"cpus"`
	FreeCPUs int    `msgpack:"free_cpus"`
	GPUs     int    `msgpack:"gpus"`
	// Queued counts Souk's waiting tasks and the LRM's other waiting jobs.
	Queued int `msgpack:"queued"`
	// Shared is set while other users have jobs in its LRM.
	Shared bool `msgpack:"shared,omitempty"`
	// Price is millionths of a credit a core-hour.
	Price int64 `msgpack:"price"`
	// Trouble is why the site takes no work just now.
	Trouble string `msgpack:"trouble,omitempty"`
	Traits  Traits `msgpack:"traits"`
	Claim   Claim  `msgpack:"claim,omitempty"`
}

// Traits is what a site is like, whatever its load.
type Traits struct {
	Nodes int `msgpack:"nodes,omitempty"`
	// NodeCPUs and NodeMemMB are the most that one host has.
	NodeCPUs  int `msgpack:"node_cpus,omitempty"`
	NodeMemMB int `msgpack:"node_mem_mb,omitempty"`
	// Attributes is what the operator says of the site, as the text of a ClassAd of at most MaxAttributes bytes.
	Attributes string `msgpack:"attributes,omitempty"`
}

// MaxAttributes bounds Traits.Attributes.
const MaxAttributes = 8 << 10

// Check refuses a report that no honest site makes.
func (r *Report) Check() error {
	sound := max(len(r.Bandwidth), len(r.Absences)) <= MaxBandwidths &&
		min(r.Downtime.In, r.Downtime.For) >= 0 && max(r.Downtime.In, r.Downtime.For) <= MaxDowntime
	for _, share := range r.Absences {
		sound = sound && chance(share)
	}
	if !sound {
		return errors.New("a report is malformed")
	}
	return r.Load.Check()
}

// Check refuses a load that no honest site has.
func (l *Load) Check() error {
	const most = 1 << 40
	if min(l.CPUs, l.FreeCPUs, l.GPUs, l.Queued) < 0 || max(l.CPUs, l.FreeCPUs, l.GPUs, l.Queued) > most ||
		l.Price < 0 || len(l.LRM) > 32 || len(l.Traits.Attributes) > MaxAttributes {
		return errors.New("a report is malformed")
	}
	return l.Claim.check()
}

// Heard is a report and when it came, by the hearer's clock.
type Heard struct {
	Report
	At time.Time
}

// Void reports whether h is too old to give its site work.
func (h Heard) Void(now time.Time) bool { return now.Sub(h.At) > 3*Period }

// Board holds the latest report of each site.
type Board map[string]Heard

// Post keeps a report unless it is a replay, and reports whether it did.
func (b Board) Post(now time.Time, site string, r Report) bool {
	old, known := b[site]
	older := r.Life < old.Life || r.Life == old.Life && r.Serial <= old.Serial
	// A store restored from a backup counts from lower down, so a void report bars nothing.
	if known && r.Epoch == old.Epoch && older && !old.Void(now) {
		return false
	}
	b[site] = Heard{r, now}
	return true
}
