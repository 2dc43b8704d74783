// Package schedule places the tasks of a workflow on sites, by their critical path, the sites' speed and price, and the
// time that files take to move.
package schedule

import (
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

// Problem is a workflow, or what is left of one, and the sites on offer. Times count from now. Sites and steps are known
// by their places in these lists. Tasks are numbered from 0 through all the steps.
type Problem struct {
	Sites []Site
	// Steps stand in an order in which every need is of an earlier one.
	Steps []Step
	// Tasks has an entry for every task, or is nil if nothing has happened yet.
	Tasks []Task
	// Transfer is how long some bytes take from one site to another, which is not the same. From may be Nowhere, for the
	// buyer. With no bytes it is the delay of telling one site that a task has ended at another.
	Transfer    func(from, to int, bytes int64) time.Duration
	Granularity job.Granularity
	// SetUp is how long a task holds cores to no purpose if it runs away from the task that it follows. No time in a
	// schedule includes it, but Adaptive keeps in place the tasks that are too short to be worth that waste.
	SetUp time.Duration
}

// Nowhere is no site of the problem.
const Nowhere = -1

// Site is the cores that one offer gives the job.
type Site struct {
	// Cores counts cores, not tasks. Those that the job's own running tasks hold open when these end.
	Cores availability.Openings
	// Name, Price, which is for a core-hour, and Rank matter only to the plans that follow a rule.
	Name  string
	Price money.Amount
	Rank  float64
	Worth float64
}

// Step is some equal tasks.
type Step struct {
	Tasks int
	// Runs has an entry for each site. Steps may share one list.
	Runs  []Run
	Needs []Need
	// Makes is the bytes of a task's files. Throttle, unless zero, is the most tasks that run at once.
	Makes    int64
	Throttle int
}

// Run is what a task takes at a site.
type Run struct {
	// Cores is zero if it cannot run there.
	Cores int
	Time  time.Duration
	Cost  money.Amount
	// After is the earliest start there, as while the user's files travel.
	After time.Duration
}

// Need is a step's wait for an earlier one, or with Each for its task of the same number.
type Need struct {
	Step int
	Each bool
	// Start waits only for a task to start. Files is set if the other's files come along: all that it makes, or if Bytes
	// is set so many from each task.
	Start, Files bool
	Bytes        int64
}

// Task is what is known of one task.
type Task struct {
	State State
	// Site is where a Pinned task stays, and where a Settled one runs or its files are.
	Site int32
	// Ends is when a Settled task does, or zero if it has. Made, if above zero, replaces its step's Makes.
	Ends time.Duration
	Made int64
}

// State says how free a task is.
type State uint8

// The states. A Settled task has started or will never run, and takes nothing more from the sites.
const (
	Free State = iota
	Pinned
	Settled
)

// Schedule is a site for every task.
type Schedule struct {
	// Plan counts the tasks of each site, and their cost, without the Settled. Finish is the end of all.
	plan.Plan
	// Site is Nowhere for a task that is Settled, or that no site can run.
	Site []int32
	// Urgency is, for each step, the length of the longest path from its start to the end.
	Urgency []time.Duration
}
