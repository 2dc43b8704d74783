// Package condor drives HTCondor through condor_submit, condor_q, condor_rm and condor_status.
//
// An allocation is a job of the vanilla universe that transfers no files, so it runs only on machines that share the
// submit host's file system, as an agent needs.
//
// The driver is checked against HTCondor's client tools, and has met no live pool.
package condor

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// Commands is what must be on PATH.
var Commands = []string{"condor_submit", "condor_q", "condor_rm", "condor_status"}

// Driver is an lrm.Driver. HTCondor has neither start times nor reservations.
type Driver struct {
	run  *command.Runner
	args []string
}

// New returns a driver.
func New(o lrm.Options) *Driver { return &Driver{run: command.New(o.Env), args: o.Args} }

// judge knows that a submit is one transaction. A failed commit is a refusal only if it comes with the schedd's reason.
var judge = command.Judge{
	No: regexp.MustCompile(`(?i)parse error|failed to parse|ERROR: on line|usage:|invalid |MAX_JOBS_|submit requirement|` +
		`Failed to commit job submission into the queue\.\s+ERROR: \S`),
	Unsure: regexp.MustCompile(`(?i)connect|CEDAR|SECMAN|timed? ?out`),
}

var jobID = regexp.MustCompile(`(?m)^(\d+\.0) - \d+\.0\s*$`)

// Submit implements lrm.Driver.
func (d *Driver) Submit(ctx context.Context, r lrm.Request) (string, error) {
	if err := command.Check(r); err != nil {
		return "", err
	}
	text, err := description(r)
	if err != nil {
		return "", err
	}
	if err := d.run.SaveScript(r, "condor_submit"); err != nil {
		return "", err
	}
	// The job starts where it was submitted, which keeps the folder's name away from HTCondor's macros.
	args := slices.Concat(d.args, []string{"-terse", "-"})
	return judge.Queue(ctx, d.run, command.Call{Name: "condor_submit", Args: args, Dir: r.Dir, Stdin: text}, jobID)
}

// job is a job's ClassAd. Where an attribute is an expression, its number reads as 0.
type job struct {
	ClusterID, ProcID, JobStatus, JobBatchName, HoldReason, RemoteHost command.Value
	RequestCpus, RequestGPUs, MaxRuntime, JobCurrentStartDate          command.Value
	JobUniverse                                                        command.Value
}

const jobAttributes = "ClusterId,ProcId,JobStatus,JobBatchName,HoldReason,RemoteHost," +
	"RequestCpus,RequestGPUs,MaxRuntime,JobCurrentStartDate,JobUniverse"

// ask runs condor_q or condor_status.
func ask[T job | slot](ctx context.Context, d *Driver, name, attributes string, args ...string) ([]T, error) {
	out, err := d.run.Ask(ctx, name, append(args, "-json", "-attributes", attributes)...)
	if err != nil {
		return nil, err
	}
	return command.ReadJSON[[]T](name, out)
}

// own returns the constraint that picks this account's jobs.
func (d *Driver) own(ctx context.Context) (string, error) {
	user, err := d.run.User(ctx)
	return fmt.Sprintf("Owner =?= %q", user), err
}

// List implements lrm.Driver. A job leaves HTCondor's queue as it ends.
func (d *Driver) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	own, err := d.own(ctx)
	if err != nil {
		return nil, err
	}
	ads, err := ask[job](ctx, d, "condor_q", jobAttributes, "-constraint", own)
	var jobs []lrm.Job
	for _, j := range ads {
		state, reason := j.stage()
		jobs = append(jobs, lrm.Job{Tag: work.Tag(j.JobBatchName), ID: string(j.ClusterID + "." + j.ProcID), State: state, Reason: reason})
	}
	return command.Keep(jobs, tags), err
}

func (j job) stage() (lrm.State, string) {
	switch j.JobStatus {
	case "1":
		return lrm.Waiting, ""
	case "4":
		return lrm.Ended, ""
	case "5":
		return lrm.Stuck, cmp.Or(command.Words(string(j.HoldReason)), "it is held")
	}
	// A removed job (3) stays in the queue until its processes are gone.
	return lrm.Running, ""
}

// Cancel implements lrm.Driver.
func (d *Driver) Cancel(ctx context.Context, tag work.Tag) error {
	if err := command.CheckTag(tag); err != nil {
		return err
	}
	own, err := d.own(ctx)
	if err != nil {
		return err
	}
	which := fmt.Sprintf("%s && JobBatchName =?= %q && JobStatus != 3 && JobStatus != 4", own, tag)
	if _, err = d.run.Ask(ctx, "condor_rm", "-constraint", which); err == nil {
		return nil
	}
	// condor_rm fails in the same words when nothing matches and when it could not remove what does.
	if left, failed := ask[job](ctx, d, "condor_q", "ClusterId", "-constraint", which); failed == nil && len(left) == 0 {
		return nil
	}
	return err
}
