// Package slurm drives Slurm through sbatch, squeue, sinfo, scancel and scontrol.
//
// It asks for named text fields, which have been stable for years. The JSON output changes with each release, and
// reports an empty queue when the controller is down. It does not need slurmdbd.
package slurm

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// Commands is what must be on PATH.
var Commands = []string{"sbatch", "squeue", "sinfo", "scancel", "scontrol"}

// Driver is an lrm.Driver, Previewer and Reserver.
type Driver struct {
	run  *command.Runner
	args []string
}

var clusterOption = regexp.MustCompile(`(?:^| )(?:--clusters?[= ]|-M ?)(\S+)`)

// New returns a driver.
func New(o lrm.Options) *Driver {
	d := &Driver{run: command.New(o.Env), args: o.Args}
	// If jobs are sent to another cluster, that is also where to look for them.
	if name := command.Last(clusterOption, strings.Join(o.Args, " ")); name != "" {
		d.run = d.run.With("SLURM_CLUSTERS=" + name)
	}
	return d
}

// judge knows that an sbatch which timed out may well have been accepted.
var judge = command.Judge{
	No: regexp.MustCompile(`sbatch: (error|fatal|unrecognized|option|invalid)|allocation failure|Error creating the reservation`),
	Unsure: regexp.MustCompile(`(?i)timed out|unable to contact|socket (error|timed)|zero bytes|connection|communication|` +
		`message (send|receive)|unexpected (message|missing)|insane message|protocol|transport endpoint|broken pipe|` +
		`not connected|temporarily unavailable|internal error|slurm_(receive|send)|\A\s*[^\n]*Unspecified error\s*\z`),
}

var (
	jobID     = regexp.MustCompile(`(?m)^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$`)
	startTime = regexp.MustCompile(`to start at (\d+) `)
)

// Submit implements lrm.Driver.
func (d *Driver) Submit(ctx context.Context, r lrm.Request) (string, error) {
	if err := command.Check(r); err != nil {
		return "", err
	}
	args, err := options(r)
	if err != nil {
		return "", err
	}
	// --export=ALL passes on only what the Runner allows. NONE would make slurmd run a login shell, and would keep a
	// task's variables from its srun. A site's RequeueExit overrides --no-requeue, hence the look at the restart count.
	const lead = "[ \"${SLURM_RESTART_COUNT:-0}\" = 0 ] || exit 0\nexport SLURM_EXPORT_ENV=ALL\nexec"
	log := command.Log(r.Dir)
	return judge.Queue(ctx, d.run, command.Call{
		Name: "sbatch",
		Args: slices.Concat(d.args, []string{
			"--parsable", "--job-name=" + string(r.Tag), "--no-requeue", "--export=ALL",
			"--chdir=" + r.Dir, "--output=" + log, "--error=" + log, "--open-mode=append",
		}, args),
		Dir:   r.Dir,
		Stdin: d.run.Script(r, "sbatch", lead) + "\n",
	}, jobID)
}

// Preview implements lrm.Previewer. It needs only the request's shape and reservation.
func (d *Driver) Preview(ctx context.Context, r lrm.Request) (time.Duration, error) {
	args, err := options(r)
	if err != nil {
		return 0, err
	}
	out, err := d.run.With("SLURM_TIME_FORMAT=%s").Run(ctx, command.Call{
		Name:  "sbatch",
		Args:  slices.Concat(d.args, []string{"--test-only"}, args),
		Stdin: "#!/bin/sh\n:\n",
	})
	if err != nil {
		return 0, judge.Explain(out, err)
	}
	epoch, err := strconv.ParseInt(command.Last(startTime, out.Stderr), 10, 64)
	wait := time.Until(time.Unix(epoch, 0))
	// Slurm counts a job without a limit as a year, so a start that far off is no forecast.
	if err != nil || wait > 300*24*time.Hour {
		return 0, lrm.ErrNoForecast
	}
	return max(wait, 0), nil
}

// List implements lrm.Driver. Slurm shows an ended job for MinJobAge, five minutes by default.
func (d *Driver) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := d.table(ctx, "squeue", []string{"JobID", "State", "Reason", "Name"}, "--all", "--states=all", "--user="+user)
	if err != nil {
		return nil, err
	}
	var jobs []lrm.Job
	for _, row := range rows {
		state, reason := stage(row[1], row[2])
		jobs = append(jobs, lrm.Job{Tag: work.Tag(row[3]), ID: row[0], State: state, Reason: command.Words(reason)})
	}
	return command.Keep(jobs, tags), nil
}

// stuck matches the reasons for which a job waits for ever.
var stuck = regexp.MustCompile(`(?i)held|JobHold|^(Partition(Config|TimeLimit|NodeLimit)|BadConstraints|` +
	`DependencyNeverSatisfied|Invalid(Account|QOS)|(Account|QOS)NotAllowed|ReservationDeleted|MaxMemPerLimit|QOSMin.*)$|` +
	`^(QOS|Assoc)Max.*Per(Job|Node)|not permitted to use this partition`)

func stage(state, reason string) (lrm.State, string) {
	if reason == "None" {
		reason = ""
	}
	switch state {
	case "PENDING", "REQUEUED", "REQUEUE_FED":
		if stuck.MatchString(reason) {
			return lrm.Stuck, reason
		}
		return lrm.Waiting, reason
	case "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD":
		return lrm.Stuck, state + " " + reason
	case "CONFIGURING":
		return lrm.Waiting, "its hosts are starting"
	case "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY",
		"LAUNCH_FAILED", "RECONFIG_FAIL", "REVOKED":
		return lrm.Ended, state + " " + reason
	}
	// In any other state, COMPLETING included, its processes may still be there.
	return lrm.Running, ""
}

// Cancel implements lrm.Driver.
func (d *Driver) Cancel(ctx context.Context, tag work.Tag) error {
	return d.cancel(ctx, "--name=", tag)
}

// cancel ends this account's jobs that have the tag in the field which the option filters by.
func (d *Driver) cancel(ctx context.Context, option string, tag work.Tag) error {
	if err := command.CheckTag(tag); err != nil {
		return err
	}
	user, err := d.run.User(ctx)
	if err != nil {
		return err
	}
	_, err = d.run.Ask(ctx, "scancel", "--user="+user, option+string(tag))
	return command.Unless(err, "already completing or completed", "No active jobs match")
}
