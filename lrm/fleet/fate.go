package fleet

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
)

const (
	// maxTries bounds the submits of one allocation. After that the seller backs off and shows the LRM's words.
	maxTries = 3
	// These many listings must omit a job before it is submitted again, which is harmless, or given up, which is not.
	omissionsToRetry = 2
	omissionsToEnd   = 3
)

// A move is what should be done about an allocation now.
type move uint8

const (
	wait move = iota
	submit
	// claim takes the folder, to keep every agent out.
	claim
	// fence writes the stop file and cancels the job.
	fence
	// end reads the journal for the last time, and tells the seller.
	end
)

// An owner is who has claimed the folder.
type owner uint8

const (
	nobody owner = iota
	node
	// agent also stands for a claim that could not be settled, because an agent has to be reckoned with.
	agent
)

// fate decides when an allocation is submitted and when it has ended, from what it is told. It does no I/O.
type fate struct {
	pace  pace
	owner owner

	tries      int
	submitting bool
	// unsure is set while nothing shows that the last submit queued a job. It returned at answered.
	unsure   bool
	answered time.Time
	// twins is set if more than one job may carry the tag.
	twins bool

	// id and waits are the LRM's name for the job and its words on why that waits.
	id, waits string
	omissions int
	omitted   time.Time

	// over says why the LRM is held to run nothing under the tag, and refused that it never would.
	over    string
	refused bool
	// failure is the error of the last submit, and unwanted why the node is ending the allocation.
	failure, unwanted string

	pulse time.Duration
	// still is since when the job has been over and the pulse has not moved.
	still  time.Time
	fenced time.Time
}

// resumed says that a former life of the node may have submitted the job, perhaps more than once.
func (f *fate) resumed() { f.tries, f.unsure, f.twins = 1, true, true }

// refuse says that the job was not queued, and should not be tried again.
func (f *fate) refuse(reason string) {
	f.over, f.refused, f.unsure = reason, true, false
	if !f.twins && f.owner == nobody {
		f.owner = node
	}
}

func (f *fate) submitted(now time.Time, id string, err error) {
	f.submitting, f.answered, f.omissions, f.unsure = false, now, 0, err != nil
	switch {
	case err == nil:
		f.id = id
	case errors.Is(err, lrm.ErrRefused):
		f.refuse(err.Error())
	default:
		f.failure = err.Error()
	}
}

// claimed says who has the folder.
func (f *fate) claimed(by owner) { f.owner = by }

func (f *fate) stop(reason string) { f.unwanted = cmp.Or(f.unwanted, reason) }

// liveliest orders the states of jobs that share a tag.
var liveliest = []lrm.State{lrm.Running, lrm.Waiting, lrm.Stuck, lrm.Ended}

// listed takes the tag's jobs from a listing that succeeded.
func (f *fate) listed(asked time.Time, jobs []lrm.Job) {
	if f.tries == 0 || f.submitting || asked.Before(f.answered) {
		return
	}
	f.twins = f.twins || len(jobs) > 1
	if len(jobs) == 0 {
		f.omit(asked, "the batch system no longer lists its job")
		return
	}
	job := slices.MinFunc(jobs, func(a, b lrm.Job) int {
		return slices.Index(liveliest, a.State) - slices.Index(liveliest, b.State)
	})
	if f.doubtful() && job.ID == "" {
		// The local driver shows a tag that it never had as ended.
		f.omit(asked, job.Reason)
		return
	}
	f.unsure = false
	switch {
	case job.State == lrm.Ended:
		f.over = describe(job, "ended")
	case job.State != lrm.Running && f.owner == agent:
		// This is a twin, or the job has been queued again. Either way it is not the one that had the agent.
		f.omit(asked, describe(job, "is back in the queue"))
	case job.State == lrm.Stuck:
		f.over, f.refused = describe(job, "cannot start"), true
	default:
		f.id, f.waits, f.omissions = job.ID, job.Reason, 0
		f.over, f.refused, f.still = "", false, time.Time{}
	}
}

func describe(job lrm.Job, what string) string {
	if job.ID == "" {
		return cmp.Or(job.Reason, "its job "+what)
	}
	return strings.TrimSuffix("job "+job.ID+" "+what+": "+strings.TrimSpace(job.Reason), ": ")
}

func (f *fate) omit(asked time.Time, reason string) {
	if f.omissions++; f.omissions == 1 {
		f.omitted = asked
	}
	if f.over == "" && f.omissions >= omissionsToEnd && asked.Sub(f.omitted) >= f.pace.absence {
		if f.over = reason; f.doubtful() && f.failure != "" {
			f.over = "it could not be submitted: " + f.failure
		}
	}
}

// doubtful reports whether the job may never have been queued.
func (f *fate) doubtful() bool { return f.unsure && f.owner == nobody }

// suspect reports whether the pulse matters.
func (f *fate) suspect() bool { return f.over != "" && f.owner == agent }

// felt takes a reading of the pulse. Only readings prove that it stands still: the node itself may have been frozen.
func (f *fate) felt(now time.Time, pulse time.Duration) {
	if f.still.IsZero() || pulse != f.pulse {
		f.still, f.pulse = now, pulse
	}
}

// next returns the move to make, and counts a submit or a fence as begun. While the allocation is suspect, felt must
// be called first.
func (f *fate) next(now time.Time) move {
	switch f.owner {
	case node:
		return end
	case nobody:
		return f.beforeAgent()
	default:
	}
	dead := f.over != "" && !f.still.IsZero() && now.Sub(f.still) >= f.pace.grace
	switch {
	case f.fenced.IsZero() && (dead || f.unwanted != ""):
		f.fenced = now
		return fence
	case dead && now.Sub(f.fenced) >= f.pace.settle:
		return end
	}
	return wait
}

func (f *fate) beforeAgent() move {
	again := f.unsure && f.omissions >= omissionsToRetry && f.tries < maxTries
	switch {
	case f.unwanted != "" || f.over != "":
		return claim
	case !f.submitting && (f.tries == 0 || again):
		f.tries++
		f.submitting, f.twins = true, f.tries > 1
		return submit
	}
	return wait
}

// leavesJob reports whether the LRM may hold a job that would not end by itself, once the allocation has ended.
func (f *fate) leavesJob(bye bool) bool {
	return f.twins || !bye && (f.submitting || f.unsure || f.id != "" || f.failure != "")
}

// reason says why the allocation has ended.
func (f *fate) reason() string { return cmp.Or(f.unwanted, f.over) }
