package api

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/blob"
)

// WebRequest turns the dashboard on for the caller.
type WebRequest struct {
	// Exposure is the operator's to set. Unless it is empty, it replaces the one before.
	Exposure
	// NewKey voids the caller's key.
	NewKey bool `json:"new_key,omitempty"`
}

// Exposure is where the dashboard can be reached.
type Exposure struct {
	// Listen is HOST:PORT. Without it the dashboard stays where it is, which at first is some port of loopback.
	Listen string `json:"listen,omitempty"`
	// URL is the address that browsers use, if not that of loopback.
	URL string `json:"url,omitempty"`
	// Cert and CertKey are the absolute paths of PEM files, with which the node itself speaks TLS.
	Cert    string `json:"cert,omitempty"`
	CertKey string `json:"cert_key,omitempty"`
}

// Web is one account's way into the dashboard.
type Web struct {
	// URL holds the Key.
	URL string `json:"url"`
	Key string `json:"key"`
	// Listen is the address of the port, which is on Host.
	Listen string `json:"listen"`
	Host   string `json:"host"`
	// Exposed is set if URL is one that the operator gave.
	Exposed bool `json:"exposed"`
}

// Event is one message of the event stream. One field is set.
type Event struct {
	Node  *Node   `json:"node,omitempty"`
	Peers []Peer  `json:"peers,omitempty"`
	Job   *Status `json:"job,omitempty"`
}

// Option is a job flag.
type Option struct {
	Name string `json:"name"`
	// Arg is the placeholder for its value, and empty for a switch.
	Arg  string `json:"arg"`
	Help string `json:"help"`
}

// Source is a job as its user wrote it, for a caller that has no folder.
type Source struct {
	// Text is a script, a workflow or JSDL, and Name that of its file.
	Name    string    `json:"name"`
	Text    string    `json:"text"`
	Options []Setting `json:"options,omitempty"`
	// Files have been uploaded, and are all that the job's paths can name. A script's tasks get every one.
	Files []File `json:"files,omitempty"`
	// Now is the time in the user's zone, by which an option such as begin is read.
	Now time.Time `json:"now,omitzero"`
}

// Setting is one use of an Option. The Value of a switch is "true".
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// File is an uploaded file.
type File struct {
	Name string   `json:"name"`
	Size int64    `json:"size"`
	Sum  blob.Sum `json:"sum"`
}

// Reading is a Source as Souk understood it.
type Reading struct {
	Spec    job.Spec `json:"spec"`
	Remarks []string `json:"remarks"`
}

// PolicyFile is policy.ad or rules.ad in the node's home.
type PolicyFile struct {
	Path string `json:"path"`
	Text string `json:"text"`
	// Fault is its first mistake, and Remarks name what has no effect.
	Fault   string   `json:"fault,omitempty"`
	Remarks []string `json:"remarks"`
}

// PolicyEdit replaces a PolicyFile whose text still is Was.
type PolicyEdit struct {
	Text string `json:"text"`
	Was  string `json:"was"`
}

// Timeline is when and where the last attempts of a job's tasks ran, by the clocks of their sites.
type Timeline struct {
	// Start is the first start, and Length the time from there to the last end, or to now.
	Start  time.Time      `json:"start,omitzero"`
	Length job.Seconds    `json:"length_s"`
	Sites  []SiteTimeline `json:"sites"`
}

// SiteTimeline is one site's part of a Timeline.
type SiteTimeline struct {
	Site  string `json:"site"`
	Tasks int    `json:"tasks"`
	// Bars has each task, if few have started in all.
	Bars []Bar `json:"bars,omitempty"`
	// Otherwise the Length is cut into equal slices. Busy has the mean number of tasks that ran in each, and Failed how many
	// failed in it.
	Busy   []float32 `json:"busy,omitempty"`
	Failed []int     `json:"failed,omitempty"`
}

// Bar is one task of a Timeline. Those of one Lane do not overlap.
type Bar struct {
	Name   string      `json:"name"`
	Number int         `json:"number"`
	State  State       `json:"state"`
	Lane   int         `json:"lane"`
	From   job.Seconds `json:"from_s"`
	To     job.Seconds `json:"to_s"`
}

// Gantt is what runs at this site and what is expected to. Its times count from Now.
type Gantt struct {
	Now        time.Time        `json:"now"`
	Partitions []GanttPartition `json:"partitions"`
	Contracts  []Contract       `json:"contracts"`
	// Omitted counts what was left out to keep the answer small.
	Omitted int `json:"omitted"`
}

// GanttPartition is the cores of one partition.
type GanttPartition struct {
	Name   string  `json:"name"`
	CPUs   int     `json:"cpus"`
	Blocks []Block `json:"blocks"`
}

// Block is some cores for some time. Cores are numbered for the chart alone.
type Block struct {
	// Kind is "tasks" of Souk's, an "allocation" in which those run, or "other" for another job of the batch system.
	Kind string `json:"kind"`
	// Job is empty if the caller may not see it.
	Job     string `json:"job,omitempty"`
	Tasks   int    `json:"tasks,omitempty"`
	Waiting bool   `json:"waiting,omitempty"`
	Core    int    `json:"core"`
	CPUs    int    `json:"cpus"`
	// Endless is set if nothing says when it ends. To is then a day ahead.
	From    job.Seconds `json:"from_s"`
	To      job.Seconds `json:"to_s"`
	Endless bool        `json:"endless,omitempty"`
}

// Contract is tasks that this site has sold and not yet finished.
type Contract struct {
	Job     string `json:"job"`
	Buyer   string `json:"buyer"`
	CPUs    int    `json:"cpus"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
	Why     string `json:"why,omitempty"`
}
