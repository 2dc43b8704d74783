// Package api is the JSON that a node serves over HTTP on its Unix socket. The table in package server lists the
// endpoints, and docs/api.md says how to call them.
package api

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/store/blob"
)

// Error is the body of every failure.
type Error struct {
	Message string `json:"error"`
	// NoCommand is set when a job was refused because no site has its command.
	NoCommand bool `json:"no_command,omitempty"`
	// Status is the HTTP status.
	Status int `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// Node describes the daemon.
type Node struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	Host    string `json:"host"`
	LRM     string `json:"lrm"`
	// Listen is the address of the node's port, if it has one.
	Listen string `json:"listen,omitempty"`
	Owner  string `json:"owner"`
	// User is the caller's account, unless that is the node's own. Budget, if they have one, bounds what they have Spent.
	User   string        `json:"user,omitempty"`
	Budget *money.Amount `json:"budget,omitempty"`
	Spent  money.Amount  `json:"spent"`
	// Faults are mistakes in the home's policy and rules, whose last good versions stay in force.
	Faults []string `json:"faults,omitempty"`
}

// Peer is one site, as its last report and the mesh describe it.
type Peer struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Owner string `json:"owner"`
	// State is alive, suspect or dead.
	State        string       `json:"state"`
	Self         bool         `json:"self"`
	LRM          string       `json:"lrm"`
	CPUs         int          `json:"cpus"`
	FreeCPUs     int          `json:"free_cpus"`
	GPUs         int          `json:"gpus"`
	Queued       int          `json:"queued"`
	Price        money.Amount `json:"price"`
	Availability float64      `json:"availability"`
	// Risks is the chance that each part fails, which Availability sums up, and Risk the largest in words.
	Risks    map[string]float64 `json:"risks,omitempty"`
	Risk     string             `json:"risk,omitempty"`
	Downtime *Downtime          `json:"downtime,omitempty"`
	// ReportAge is null until a report has come.
	ReportAge *job.Seconds `json:"report_age_s"`
	// ClockAhead is how far the site's clock is ahead of this node's.
	ClockAhead job.Seconds `json:"clock_ahead_s"`
	// Trouble is why the site takes no work just now.
	Trouble string `json:"trouble,omitempty"`
	// NodeCPUs and NodeMemMB are the most that one of its Nodes has, and Attributes a ClassAd from its operator.
	Nodes      int    `json:"nodes"`
	NodeCPUs   int    `json:"node_cpus"`
	NodeMemMB  int    `json:"node_mem_mb"`
	Attributes string `json:"attributes,omitempty"`
}

// Invite asks for an invitation. An Expires of zero means a day.
type Invite struct {
	Admin bool `json:"admin"`
	// Partner makes the new site the first of another owner.
	Partner bool        `json:"partner"`
	Expires job.Seconds `json:"expires_s"`
}

// Invitation lets one site join.
type Invitation struct {
	Token string `json:"token"`
}

// Quote is what the grid offers for a job.
type Quote struct {
	Bids     []Bid     `json:"bids"`
	Refusals []Refusal `json:"refusals"`
	// Plans is the time and cost frontier and the named plans, fastest first.
	Plans []Plan `json:"plans"`
	// Remarks say, for example, that no plan keeps within the budget.
	Remarks []string `json:"remarks,omitempty"`
}

// Bid is one site's offer.
type Bid struct {
	Site     string      `json:"site"`
	Slots    int         `json:"slots"`
	StartIn  job.Seconds `json:"start_in_s"`
	TaskTime job.Seconds `json:"task_s"`
	// Guessed is set when neither the user nor history gave TaskTime.
	Guessed bool `json:"guessed"`
	// Price is credits per core-hour, and TaskCost the expected charge for one task.
	Price    money.Amount `json:"price"`
	TaskCost money.Amount `json:"task_cost"`
	// StartBound, if the site has seen enough waits, is a start that it keeps 19 times in 20. Reliability is the share of
	// this node's attempts that it has lately seen through.
	StartBound  job.Seconds `json:"start_bound_s,omitempty"`
	Reliability float64     `json:"reliability"`
	// Deadline, for a job that has one, says whether this bid alone meets it: Guaranteed, Forecast or Missed.
	Deadline string `json:"deadline,omitempty"`
	// Subcontracted is set if the site would buy these slots from another. A site may make several bids.
	Subcontracted bool `json:"subcontracted,omitempty"`
}

// Refusal is why a site made no bid. Silent sites have one too.
type Refusal struct {
	Site   string `json:"site"`
	Reason string `json:"reason"`
}

// Plan is one way to share the tasks.
type Plan struct {
	Names    []string       `json:"names"`
	FinishIn job.Seconds    `json:"finish_in_s"`
	Cost     money.Amount   `json:"cost"`
	Tasks    map[string]int `json:"tasks"`
	// Beaten is set on a named plan that is not on the frontier.
	Beaten bool `json:"beaten,omitempty"`
}

// Submitted names a job that is now on disk.
type Submitted struct {
	Job string `json:"job"`
	// Waits says why the job could not be placed at once.
	Waits string `json:"waits,omitempty"`
	// Remarks name options that have no effect at a site that was given tasks.
	Remarks []string `json:"remarks,omitempty"`
}

// State is the stage of a job or a task.
type State string

// The stages. Only a job is ever Cancelling, and only a task Unknown: it may have run, but no result came. A job with
// such a task ends as Failed.
const (
	Pending    State = "pending"
	Running    State = "running"
	Cancelling State = "cancelling"
	Suspended  State = "suspended"
	Done       State = "done"
	Failed     State = "failed"
	Cancelled  State = "cancelled"
	Skipped    State = "skipped"
	Unknown    State = "unknown"
)

// Ended reports whether nothing more happens without a retry.
func (s State) Ended() bool { return s != Pending && s != Running && s != Cancelling && s != Suspended }

// Status is a job's progress.
type Status struct {
	Job    string       `json:"job"`
	Name   string       `json:"name"`
	State  State        `json:"state"`
	Cost   money.Amount `json:"cost"`
	Counts Counts       `json:"counts"`
	// Sites counts the tasks done at each site.
	Sites map[string]int `json:"sites"`
	// Array is set if tasks have indexes, so that their files go under INDEX/.
	Array bool `json:"array"`
	// Workflow is set if it has named steps, and Open while more may be added.
	Workflow bool `json:"workflow,omitempty"`
	Open     bool `json:"open,omitempty"`
	// ExitCode is set once the job has ended: the highest of its tasks', and never 0 unless all are done.
	ExitCode  *int       `json:"exit_code"`
	Submitted time.Time  `json:"submitted"`
	Ended     *time.Time `json:"ended"`
	// ETA is the expected time to the end, if there is any ground for one.
	ETA *job.Seconds `json:"eta_s"`
	// Waits says why no task can start, when that is so.
	Waits string `json:"waits,omitempty"`
	// Asks is set while the job waits for its user to pick a plan.
	Asks   bool          `json:"asks,omitempty"`
	Budget *money.Amount `json:"budget,omitempty"`
	// Remark tells of a broken edit of the job's policy, or of a deadline that it will miss.
	Remark string `json:"remark,omitempty"`
	User   string `json:"user,omitempty"`
	// Unfetched is set while the job has files that the user has not fetched.
	Unfetched bool   `json:"unfetched"`
	Into      string `json:"into,omitempty"`
	// Revision rises with every result, and Advised with every change to its advice.
	Revision uint64 `json:"revision"`
	Advised  uint64 `json:"advised,omitempty"`
	// Proposals is the advice that waits for an answer.
	Proposals []Advice `json:"proposals,omitempty"`
}

// Counts is a job's tasks by state.
type Counts struct {
	Pending   int `json:"pending"`
	Running   int `json:"running"`
	Suspended int `json:"suspended"`
	Done      int `json:"done"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	Skipped   int `json:"skipped"`
	Unknown   int `json:"unknown"`
}

// Task is one task and, once it has ended, its last attempt.
type Task struct {
	// Name is an id such as lyon-42.7, Index the 7 in it, and Number the task's place in the job, from 0.
	Name string `json:"name"`
	// Step is set in a workflow, and Folder is where the task's files go among the job's: ".", INDEX or STEP[/INDEX].
	Step     string     `json:"step,omitempty"`
	Folder   string     `json:"folder"`
	Index    int        `json:"index"`
	Number   int        `json:"number"`
	State    State      `json:"state"`
	Site     string     `json:"site"`
	Attempt  int        `json:"attempt"`
	ExitCode *int       `json:"exit_code"`
	Started  *time.Time `json:"started"`
	Ended    *time.Time `json:"ended"`
	Note     string     `json:"note,omitempty"`
	// Checkpoint is set if an attempt's output may begin with that of earlier ones.
	// Saved is the run time that its last checkpoint holds, and SavedBytes that checkpoint's size.
	Checkpoint bool        `json:"checkpoint,omitempty"`
	Saved      job.Seconds `json:"saved_s,omitempty"`
	SavedBytes int64       `json:"saved_bytes,omitempty"`
	// The content is sent only if the query asks for outputs. Made is an archive in the format of package pack.
	Stdout blob.Ref `json:"stdout,omitzero"`
	Stderr blob.Ref `json:"stderr,omitzero"`
	Made   blob.Ref `json:"made,omitzero"`
}

// TaskQuery narrows a list of tasks. Its fields are the query parameters from, outputs, eventful and prefix.
type TaskQuery struct {
	// From is the first task number.
	From int
	// Outputs includes each task's content.
	Outputs bool
	// Eventful leaves out tasks that are done and left no output and no file.
	Eventful bool
	// Prefix stops after the first task that has not ended.
	Prefix bool
}

// Affected counts the tasks that a cancel or a retry applied to.
type Affected struct {
	Job   string `json:"job"`
	Tasks int    `json:"tasks"`
}

// Explanation says why a job waits, and why it is where it is.
type Explanation struct {
	Job   string `json:"job"`
	State State  `json:"state"`
	// Summary is one or two sentences.
	Summary string `json:"summary"`
	// Forecast sets what the first plan expected against what has come, in a sentence.
	Forecast string `json:"forecast,omitempty"`
	// Plan is the name of the plan that the job follows.
	Plan  string     `json:"plan"`
	Sites []SiteNote `json:"sites"`
}

// SiteNote is one site's part in a job.
type SiteNote struct {
	Site    string `json:"site"`
	Done    int    `json:"done"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
	// Why is the site's last bid or refusal, and why its tasks wait.
	Why string `json:"why"`
}
