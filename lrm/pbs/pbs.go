// Package pbs drives PBS Professional, OpenPBS and Torque through qsub, qstat, qselect, qdel and pbsnodes.
//
// The first two share a syntax, called Pro here, and Torque has another. All three print full listings as text records
// (record.go). Pro's JSON is not used: some releases print it wrongly when any job has an unusual variable.
//
// The driver is written from the manuals, and has met no live cluster.
package pbs

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// Commands is what must be on PATH. Reservations also need pbs_rsub, pbs_rstat and pbs_rdel.
var Commands = []string{"qsub", "qstat", "qselect", "qdel", "pbsnodes"}

// Driver is an lrm.Driver and Reserver. PBS cannot judge a request without queueing it.
type Driver struct {
	run     *command.Runner
	args    []string
	pro     command.Memo[bool]
	gpuType command.Memo[string]
}

// New returns a driver.
func New(o lrm.Options) *Driver { return &Driver{run: command.New(o.Env), args: o.Args} }

// isPro tells Pro from Torque, without a call to the server.
func (d *Driver) isPro(ctx context.Context) (bool, error) {
	return d.pro.Get(ctx, func(ctx context.Context) (bool, error) {
		out, err := d.run.Run(ctx, command.Call{Name: "qstat", Args: []string{"--version"}})
		switch text := strings.ToLower(out.Stdout + out.Stderr); {
		case strings.Contains(text, "pbs_version"):
			return true, nil
		case strings.Contains(text, "version:"):
			return false, nil
		}
		return false, cmp.Or(err, command.Unreadable("qstat --version", out.Stdout+out.Stderr))
	})
}

// judge leaves a site hook's own words unknown, since they cannot be told from a lost connection.
var judge = command.Judge{
	No: regexp.MustCompile(`(?i)unknown (queue|resource)|violates queue|exceeds queue|would exceed|maximum number of jobs|` +
		`unauthorized request|access to queue is denied|queue is not enabled|no default queue|rejected|bad uid|illegal |` +
		`invalid account|cannot locate feasible|bad time spec|usage:`),
	Unsure: regexp.MustCompile(`(?i)connect|timed out|time ?out|end of file|protocol|communication|internal error`),
}

var jobID = regexp.MustCompile(`(?m)^(\d+(?:\.\S+)?)\s*$`)

// Submit implements lrm.Driver.
func (d *Driver) Submit(ctx context.Context, r lrm.Request) (string, error) {
	if err := cmp.Or(command.Check(r), command.CheckPlain(r.Shape), command.CheckNames(r.Reservation)); err != nil {
		return "", err
	}
	args, err := d.options(ctx, r)
	if err != nil {
		return "", err
	}
	return judge.Queue(ctx, d.run, command.Call{
		Name: "qsub",
		// PBS delivers its copy of the output when the job ends, and would overwrite the log with it.
		Args: slices.Concat(d.args, []string{
			"-N", string(r.Tag), "-r", "n", "-m", "n", "-S", "/bin/sh", "-j", "oe", "-o", "/dev/null",
		}, args),
		Dir:   r.Dir,
		Stdin: d.run.Script(r, "qsub", "exec") + "\n",
	}, jobID)
}

// gone is what qstat and qdel say of a job that ended a moment ago.
var gone = []string{"Unknown Job Id", "Job has finished", "nonexistent job id", "invalid for state of job"}

// List implements lrm.Driver. Pro drops a job as it ends, and Torque shows it for keep_completed seconds.
func (d *Driver) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return nil, err
	}
	// Pro's qstat -u cuts names short, even with -f.
	out, err := d.run.Ask(ctx, "qselect", "-u", user)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, m := range jobID.FindAllStringSubmatch(out, -1) {
		ids = append(ids, m[1])
	}
	if len(ids) == 0 {
		return nil, nil
	}
	full, err := d.run.Run(ctx, command.Call{Name: "qstat", Args: append([]string{"-f"}, ids...)})
	if err != nil && (!command.Said(err, gone...) || judge.Unsure.MatchString(full.Stderr)) {
		return nil, err
	}
	records, err := readRecords("qstat", full.Stdout, "Job Id:")
	var jobs []lrm.Job
	for _, j := range records {
		state, reason := stage(j)
		jobs = append(jobs, lrm.Job{Tag: work.Tag(j.get["Job_Name"]), ID: j.name, State: state, Reason: command.Words(reason)})
	}
	return command.Keep(jobs, tags), err
}

func stage(j record) (lrm.State, string) {
	switch comment := j.get["comment"]; j.get["job_state"] {
	case "Q", "W", "T", "M":
		if strings.Contains(comment, "Can Never Run") {
			return lrm.Stuck, comment
		}
		return lrm.Waiting, comment
	case "H":
		return lrm.Stuck, cmp.Or(comment, "it is held")
	case "C", "F", "X":
		if code := cmp.Or(j.get["Exit_status"], j.get["exit_status"]); code != "" {
			return lrm.Ended, "exit status " + code
		}
		return lrm.Ended, comment
	}
	// In any other state, exiting included, its processes may still be there.
	return lrm.Running, ""
}

// Cancel implements lrm.Driver.
func (d *Driver) Cancel(ctx context.Context, tag work.Tag) error {
	if err := command.CheckTag(tag); err != nil {
		return err
	}
	jobs, err := d.List(ctx, []work.Tag{tag})
	ids := command.Live(jobs)
	if len(ids) == 0 {
		return err
	}
	_, err = d.run.Ask(ctx, "qdel", ids...)
	return command.Unless(err, gone...)
}
