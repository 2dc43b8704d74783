// Package lrm is the contract between Souk and a site's batch system, its local resource manager.
//
// Every task is run by an agent (package agent) inside an allocation, so a Driver knows nothing of tasks: it starts a
// command as a job, finds it again and ends it. Package fleet drives a Driver for the seller.
package lrm

import (
	"context"
	"errors"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// Driver speaks to one batch system as the node's account. It keeps nothing that a restart would lose, is safe for
// concurrent use, and bounds each call in time.
type Driver interface {
	// Snapshot describes the hosts and everybody's jobs, in a fixed number of queries.
	Snapshot(ctx context.Context) (availability.Snapshot, error)
	// Submit queues an allocation and returns the LRM's id for it. An error that wraps ErrRefused means that nothing
	// was queued. After any other error the outcome is unknown, and the job may yet run.
	Submit(ctx context.Context, r Request) (id string, err error)
	// List returns the jobs that carry these tags, in a fixed number of queries. A tag may match several jobs, or
	// none: an LRM forgets ended jobs, and sometimes live ones for a while.
	List(ctx context.Context, tags []work.Tag) ([]Job, error)
	// Cancel ends every job that carries the tag, and no other, even if the LRM has reused an id. That there is no
	// such job is not an error.
	Cancel(ctx context.Context, tag work.Tag) error
}

// Previewer is a Driver whose LRM can judge a request without queueing it.
type Previewer interface {
	// Preview returns the wait that the LRM expects, or ErrNoForecast if it accepts the request and names no time. An
	// error that wraps ErrRefused gives the LRM's reason why it would never run.
	Preview(ctx context.Context, r Request) (time.Duration, error)
}

// Reserver is a Driver whose LRM has advance reservations.
type Reserver interface {
	// Reserve books cores and returns the value for Request.Reservation. Errors are as for Submit; calling again with
	// the same tag returns the booking that exists.
	Reserve(ctx context.Context, r Reservation) (id string, err error)
	// Release ends the reservation with the tag, if there is one, and the jobs in it.
	Release(ctx context.Context, tag work.Tag) error
}

// ReservationLister is a Reserver whose LRM shows everybody's reservations.
type ReservationLister interface {
	Reservations(ctx context.Context) ([]negotiation.Reservation, error)
}

// Errors that callers tell apart.
var (
	ErrRefused = errors.New("the batch system refused")
	// ErrTaken goes with ErrRefused if a reservation could be had at another time.
	ErrTaken      = errors.New("the cores are taken at that time")
	ErrNoForecast = errors.New("the batch system gives no start time")
)

// Request is one allocation.
type Request struct {
	Tag   work.Tag
	Shape work.Shape
	// Dir is the allocation's folder, which compute nodes can see. It is the job's working folder, and the driver may
	// keep its job script there.
	Dir string
	// Command is the program, by absolute path, and its arguments. It runs once, on the first host.
	Command     []string
	Reservation string
}

// LogFile is the file in Request.Dir that gets both output streams of the command.
const LogFile = "lrm.log"

// Reservation is cores at a fixed time.
type Reservation struct {
	Tag         work.Tag
	Start       time.Time
	Length      time.Duration
	CPUs, MemMB int
	// Spread lets the cores lie on several hosts.
	Spread bool
	Place  work.Place
}

// Job is an allocation as the LRM shows it.
type Job struct {
	Tag   work.Tag
	ID    string
	State State
	// Reason is the LRM's words on why the job waits, is stuck or ended.
	Reason string
}

// State is the stage of a Job.
type State uint8

// The stages of a Job.
const (
	Waiting State = iota
	Running
	// Stuck: it will not start unless somebody steps in, as when it is held or asks for more than there is.
	Stuck
	Ended
)

// Options is what the site's file says about its batch system. Every cluster driver has New(Options).
type Options struct {
	// Args are added to every submit command.
	Args []string
	// ParallelEnv is Grid Engine's environment for several cores on one host. Empty means find one.
	ParallelEnv string
	// Env is the environment in which the batch system's commands and settings are found. Nil means this process's.
	Env []string
}
