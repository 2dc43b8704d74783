// Package work is the language between a seller and the agents that run its tasks.
//
// The seller asks for an allocation of some Shape. Once its agent has said Hello, the seller sends it Orders, and the
// agent answers with Events. Both streams keep their order. Any order may come again after the seller restarts, and
// an agent must treat the repeat as harmless.
package work

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/store/blob"
)

// Tag names an allocation for ever: "souk", the store's epoch and a number, joined by hyphens. It is the job's name in
// the LRM and the name of the allocation's folder.
type Tag string

// Shape is what a seller asks its LRM for.
type Shape struct {
	// Size is the total over all nodes. Zero memory means that none is to be requested.
	Size    job.Resources `msgpack:"size"`
	GPUType string        `msgpack:"gpu_type,omitempty"`
	// Time is the limit. Zero means none.
	Time  time.Duration `msgpack:"time,omitempty"`
	Place Place         `msgpack:"place"`
	// RunAs is the account that it runs as, if not the node's own. Origin is then the owner whose tasks it takes.
	RunAs  string `msgpack:"run_as,omitempty"`
	Origin string `msgpack:"origin,omitempty"`
	// Held marks the allocation of a booking, which stays while it is idle. Reservation is the LRM's for it, if it has one.
	Held        bool   `msgpack:"held,omitempty"`
	Reservation string `msgpack:"reservation,omitempty"`

	// Own marks an allocation for one task, which gets the LRM's real environment and any number of nodes. Otherwise
	// the allocation is a pilot on one host, and the fields below are zero.
	Own       bool     `msgpack:"own,omitempty"`
	NTasks    int      `msgpack:"ntasks,omitempty"`
	Nodes     int      `msgpack:"nodes,omitempty"`
	Exclusive bool     `msgpack:"exclusive,omitempty"`
	Sbatch    []string `msgpack:"sbatch,omitempty"`
}

// Place is the LRM's own options. Only tasks with the same Place share a pilot. Empty fields are left to the LRM.
type Place struct {
	Partition  string `msgpack:"partition,omitempty"`
	Account    string `msgpack:"account,omitempty"`
	QOS        string `msgpack:"qos,omitempty"`
	Constraint string `msgpack:"constraint,omitempty"`
}

// LeaseID numbers the leases of one allocation, from 1 and rising. An agent ignores a lease whose id is not higher
// than all that it has had.
type LeaseID uint64

// Order is one instruction to an agent. Exactly one field is set.
type Order struct {
	Lease *Lease `msgpack:"lease,omitempty"`
	// Release asks for every unstarted task of a lease back. The agent always answers with Returned, even if it has
	// nothing to return or no longer knows the lease.
	Release LeaseID `msgpack:"release,omitempty"`
	Cancel  *Cancel `msgpack:"cancel,omitempty"`
	Pause   *Pause  `msgpack:"pause,omitempty"`
	Go      *Go     `msgpack:"go,omitempty"`
	// Quit tells the agent to leave once it holds no task.
	Quit bool `msgpack:"quit,omitempty"`
}

// Lease gives an agent tasks to run, lowest number first, as its resources come free. There may be more of them than
// fit at once. Each task ends in exactly one of a Result and a Returned.
type Lease struct {
	ID LeaseID `msgpack:"id"`
	// Key is the same only for leases of one job that have the same script and Inputs. Tasks with the same key may reuse
	// a folder. The step's Each has the inputs of these tasks alone.
	Key string `msgpack:"key"`
	// Job is the id that users see, JobNumber the number in it, and JobName the name that the user gave.
	Job       string   `msgpack:"job"`
	JobNumber uint64   `msgpack:"job_number"`
	JobName   string   `msgpack:"job_name"`
	Step      job.Step `msgpack:"step"`
	Tasks     span.Set `msgpack:"tasks"`
	Attempt   int      `msgpack:"attempt"`
	// Limit is the time limit of each task, with the site's default filled in. Zero means none. A pilot returns a task
	// that it cannot start with at least Limit less Slack left of its own time.
	Limit time.Duration `msgpack:"limit,omitempty"`
}

// Slack is how much of its limit a task may lose to a pilot's start-up and wind-down. Without it a task that asks for a
// partition's whole time could never start.
const Slack = 30 * time.Second

// Cancel stops tasks of a lease. Running ones are killed and give a Result; unstarted ones are returned.
type Cancel struct {
	Lease LeaseID  `msgpack:"lease"`
	Tasks span.Set `msgpack:"tasks"`
	// Vacate says that they are to go on elsewhere: running ones end as Saved if they can, and else as Preempted.
	Vacate bool `msgpack:"vacate,omitempty"`
}

// Pause freezes the tasks of a lease and starts no more of them, or with On clear lets them go on. Their time limits stand
// still meanwhile. A frozen task can still be cancelled.
type Pause struct {
	Lease LeaseID `msgpack:"lease"`
	On    bool    `msgpack:"on,omitempty"`
}

// Event is one piece of news from an agent. Exactly one field is set.
type Event struct {
	Hello    *Hello    `msgpack:"hello,omitempty"`
	Arrived  *Arrived  `msgpack:"arrived,omitempty"`
	Running  *Running  `msgpack:"running,omitempty"`
	Finished *Finished `msgpack:"finished,omitempty"`
	Returned *Returned `msgpack:"returned,omitempty"`
	Bye      *Bye      `msgpack:"bye,omitempty"`
}

// Hello says that the agent is ready for leases.
type Hello struct {
	Host string `msgpack:"host"`
	// Age is how much of the allocation's time had passed when the node read this. The node fills it in.
	Age time.Duration `msgpack:"age,omitempty"`
}

// Running says that a task has run long enough to be worth showing. Short tasks never get one, so its absence does
// not mean that a task has not started.
type Running struct {
	Lease   LeaseID   `msgpack:"lease"`
	Task    int       `msgpack:"task"`
	Started time.Time `msgpack:"started"`
}

// Finished is the end of one task, whose processes are all gone.
type Finished struct {
	Lease  LeaseID `msgpack:"lease"`
	Result Result  `msgpack:"result"`
	// GoesOn is set if the result is only a checkpoint, after which the task was started again within the same attempt.
	GoesOn bool `msgpack:"goes_on,omitempty"`
}

// Returned gives back tasks that never started and now never will in this lease.
type Returned struct {
	Lease LeaseID  `msgpack:"lease"`
	Tasks span.Set `msgpack:"tasks,omitempty"`
}

// Bye is an agent's last word. It has given a Result or a Returned for every task that it read, so any task that the
// seller still counts as leased never started.
type Bye struct {
	// Fault is set if the agent left because it could not work here, for example when a set-up line failed.
	Fault string `msgpack:"fault,omitempty"`
}

// Outcome is how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	// Exited: the command ended by itself or could not be started. Exit 0 is the only success.
	Exited Outcome = iota
	// TimedOut: the agent killed it at its time limit.
	TimedOut
	// Cancelled: the agent killed it on a Cancel.
	Cancelled
	// Lost: the site failed it, for example by ending the allocation or running out of disk. It is not billed.
	Lost
	// Capped: its seller had it killed because the budget or the credit was used up. No agent says so.
	Capped
	// Preempted: it was killed to make way or to move. It is not billed, and gives no output or files.
	Preempted
	// Saved: it saved itself and is to go on. Its output and files so far are in its Checkpoint.
	Saved
)

// Result is the record of one attempt.
type Result struct {
	Task    int     `msgpack:"task"`
	Outcome Outcome `msgpack:"outcome,omitempty"`
	// Exit is as a shell gives it: 128+N for a signal, 127 for a missing command, 126 for one that cannot be run. It is
	// never 0 for a task that failed.
	Exit int `msgpack:"exit,omitempty"`
	// Note says, in at most MaxNote bytes, why a task failed when the exit code does not.
	Note    string        `msgpack:"note,omitempty"`
	Started time.Time     `msgpack:"started"`
	Took    time.Duration `msgpack:"took"`
	// Unbilled is the part of Took that lay past the contract's cap. The seller sets it.
	Unbilled time.Duration `msgpack:"unbilled,omitempty"`
	Stdout   blob.Ref      `msgpack:"stdout,omitempty"`
	Stderr   blob.Ref      `msgpack:"stderr,omitempty"`
	// Made is an archive, in the format of package pack, of the files that come back.
	Made blob.Ref `msgpack:"made,omitempty"`
	// Kept is a like archive of all that a task made, if it succeeded and its step Feeds others. Made then has only what
	// the step's Fetch names, and with no Fetch is empty. Stays is set by a seller that keeps the file for the job.
	Kept  blob.Ref `msgpack:"kept,omitempty"`
	Stays bool     `msgpack:"stays,omitempty"`
	// Checkpoint is the file that only a Saved result has, and SaveCost how long that took to make.
	Checkpoint blob.Ref      `msgpack:"checkpoint,omitempty"`
	SaveCost   time.Duration `msgpack:"save_cost,omitempty"`
	// Secured is the part of Took that earlier checkpoints hold. It is billed even if the rest is lost. The seller sets it.
	Secured time.Duration `msgpack:"secured,omitempty"`
}

// MaxNote bounds Result.Note.
const MaxNote = 1024

// OK reports whether the task succeeded.
func (r *Result) OK() bool { return r.Outcome == Exited && r.Exit == 0 }

// Preempt makes r the result of a task that was killed to make way or to move.
func (r *Result) Preempt(note string) {
	*r = Result{Task: r.Task, Outcome: Preempted, Exit: max(r.Exit, 1), Note: note, Started: r.Started, Took: r.Took}
}

// Billed is the time that is charged for.
func (r *Result) Billed() time.Duration {
	if r.Outcome == Lost || r.Outcome == Preempted {
		return max(r.Secured-r.Unbilled, 0)
	}
	return r.Took - r.Unbilled
}

// Files lists the parts of r that travel as files.
func (r *Result) Files() []blob.Ref {
	if r.Stays {
		return blob.Files(r.Stdout, r.Stderr, r.Made, r.Checkpoint)
	}
	return blob.Files(r.Stdout, r.Stderr, r.Made, r.Kept, r.Checkpoint)
}

// Weight is about how many bytes r adds to a message.
func (r *Result) Weight() int {
	return 256 + 2*len(r.Checkpoint.Sum) + len(r.Note) + len(r.Stdout.Data) + len(r.Stderr.Data) + len(r.Made.Data) + len(r.Kept.Data)
}
