// Package availability works out, from plain numbers, what a site can deliver and when. A Snapshot is a site's view of
// its own batch system, a Timeline turns that into the times at which slots open, and a Report is the summary that the
// site gossips.
package availability

import "time"

// Snapshot is a batch system at one moment. Durations count from that moment.
type Snapshot struct {
	Partitions []Partition
}

// Partition is a set of hosts with one queue. A host may be in several.
type Partition struct {
	Name    string
	Default bool
	// MaxTime is the longest allocation, and DefaultTime what a job that names no time gets. Zero means no limit.
	MaxTime, DefaultTime time.Duration
	// Closed is set while the partition starts no jobs.
	Closed bool
	Hosts  []Host
	// Running and Waiting are every user's jobs, the waiting ones in the order in which they will be served. Jobs that
	// are held, or can never run, are left out.
	Running, Waiting []Booking
}

// Host is one machine. While it is down it keeps its size and has nothing free.
type Host struct {
	Name     string
	CPUs     int
	FreeCPUs int
	// MemMB is zero if the batch system does not say.
	MemMB    int
	GPUs     int
	FreeGPUs int
	GPUType  string
	Down     bool
	// Reserved is set if it is Down only because a reservation has it.
	Reserved bool
}

// Booking is one job of the batch system.
type Booking struct {
	// Name is the job's name, by which a site knows its own allocations.
	Name string
	CPUs int
	GPUs int
	// Time is what remains of the limit of a running job, or the whole limit of a waiting one. Zero means unknown.
	Time time.Duration
}
