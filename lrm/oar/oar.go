// Package oar drives OAR 2 through oarsub, oarstat, oardel and oarnodes.
//
// OAR's commands read and write its database themselves, and only then tell the server. So they list jobs while the
// server is down, and a submit that reports failure may have queued the job.
package oar

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// Commands is what must be on PATH.
var Commands = []string{"oarsub", "oarstat", "oardel", "oarnodes"}

// Driver is an lrm.Driver and Reserver. OAR cannot judge a request without queueing it.
type Driver struct {
	run   *command.Runner
	args  []string
	hosts command.Memo[[]host]
}

// New returns a driver.
func New(o lrm.Options) *Driver { return &Driver{run: command.New(o.Env), args: o.Args} }

// judge knows that an id, once printed, may be that of a queued job, whatever follows. An admission rule refuses in
// the site's own words, with exit code 254.
var judge = command.Judge{
	No:     regexp.MustCompile(`OAR_JOB_ID=-\d|Unknown option|Cannot recognize|queue \S+ does not exist|valid --> KO`),
	Unsure: regexp.MustCompile(`Cannot connect`),
	Exits:  []int{254},
}

var jobID = regexp.MustCompile(`(?m)^OAR_JOB_ID=(\d+)\s*$`)

// Submit implements lrm.Driver.
func (d *Driver) Submit(ctx context.Context, r lrm.Request) (string, error) {
	if err := cmp.Or(command.Check(r), command.CheckNames(r.Reservation)); err != nil {
		return "", err
	}
	args, err := d.options(ctx, r.Shape)
	if err != nil {
		return "", err
	}
	if r.Reservation != "" {
		args = append(args, "-t", inner(r.Reservation))
	}
	if err := d.run.SaveScript(r, "oarsub"); err != nil {
		return "", err
	}
	log := command.Log(r.Dir)
	return judge.Queue(ctx, d.run, command.Call{Name: "oarsub", Args: slices.Concat(d.args, args, []string{
		"-n", string(r.Tag), "-d", command.StartDir(r.Dir), "-O", log, "-E", log,
		// The account's own shell reads this, and that may be csh.
		"exec /bin/sh " + command.Quote(filepath.Join(r.Dir, command.ScriptFile)),
	})}, jobID)
}

// job is a record of oarstat -f.
type job struct {
	ID           command.Value `json:"Job_Id"`
	Name         command.Value
	State        string
	Queue        string
	Message      string
	Reservation  string
	Types        []string
	Dependencies []command.Value
	Wanted       string          `json:"wanted_resources"`
	Resources    []command.Value `json:"assigned_resources"`
	Events       []event

	Walltime, SubmissionTime, StartTime, ScheduledStart command.Value
}

type event struct{ Type, Description string }

// jobs runs oarstat, and returns the jobs in order of id.
func (d *Driver) jobs(ctx context.Context, args ...string) ([]job, error) {
	out, err := d.run.Ask(ctx, "oarstat", append(args, "-J", "-f")...)
	if err != nil {
		return nil, err
	}
	return readJobs(out)
}

func readJobs(out string) ([]job, error) {
	byID, err := command.ReadJSON[map[string]job]("oarstat", out)
	return slices.SortedFunc(maps.Values(byID), func(a, b job) int { return cmp.Compare(a.ID.Int(), b.ID.Int()) }), err
}

// maxNames keeps a query within the 128 KB that one argument may have.
const maxNames = 1000

// own returns this account's live jobs, and its ended jobs that carry one of the first tags.
func (d *Driver) own(ctx context.Context, tags ...work.Tag) ([]job, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return nil, err
	}
	// The query is raw SQL, and oarstat shows a faulty one as an empty list.
	if err := command.CheckNames(user); err != nil {
		return nil, fmt.Errorf("cannot ask OAR for the jobs of the account %q", user)
	}
	which := "state NOT IN ('Terminated', 'Error')"
	for _, tag := range tags[:min(len(tags), maxNames)] {
		if command.CheckTag(tag) == nil {
			which += fmt.Sprintf(" OR job_name = '%s'", tag)
		}
	}
	return d.jobs(ctx, "--sql", fmt.Sprintf("job_user = '%s' AND (%s)", user, which))
}

// List implements lrm.Driver. OAR keeps ended jobs for good.
func (d *Driver) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	all, err := d.own(ctx, tags...)
	var jobs []lrm.Job
	for _, j := range all {
		state, reason := j.stage(time.Now())
		jobs = append(jobs, lrm.Job{Tag: work.Tag(j.Name), ID: string(j.ID), State: state, Reason: command.Words(reason)})
	}
	return command.Keep(jobs, tags), err
}

// routine are the events that say nothing of why a job ended.
var routine = []string{"SWITCH_INTO_TERMINATE_STATE", "SWITCH_INTO_ERROR_STATE", "SEND_KILL_JOB"}

func (j job) ended() bool { return j.State == "Terminated" || j.State == "Error" }

func (j job) stage(now time.Time) (lrm.State, string) {
	switch {
	case j.ended():
		reason := j.State
		for _, e := range j.Events {
			if !slices.Contains(routine, e.Type) {
				reason += "; " + e.Type + " " + e.Description
			}
		}
		return lrm.Ended, reason
	// Every job is held while oarsub is still writing it.
	case j.State == "Hold" && now.Sub(j.SubmissionTime.Time()) > time.Minute:
		return lrm.Stuck, "it is held"
	case slices.Contains([]string{"Hold", "Waiting", "toAckReservation", "toLaunch", "Launching"}, j.State):
		return lrm.Waiting, ""
	}
	return lrm.Running, ""
}

// Cancel implements lrm.Driver.
func (d *Driver) Cancel(ctx context.Context, tag work.Tag) error {
	if err := command.CheckTag(tag); err != nil {
		return err
	}
	live, err := d.own(ctx)
	if err != nil {
		return err
	}
	// OAR leaves the jobs in a container behind, so they go with it.
	var ids []string
	for _, j := range live {
		if work.Tag(j.Name) == tag || slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(j.Types, inner(id)) }) {
			ids = append(ids, string(j.ID))
		}
	}
	if len(ids) == 0 {
		return nil
	}
	_, err = d.run.Ask(ctx, "oardel", ids...)
	return command.Unless(err, "already killed")
}
