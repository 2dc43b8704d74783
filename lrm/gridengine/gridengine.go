// Package gridengine drives the descendants of Sun Grid Engine through qsub, qstat, qdel, qconf and qselect.
//
// Grid Engine has no fixed way to ask for cores, memory or GPUs: each site defines its own parallel environments and
// resources. The driver reads those definitions (config.go) and words each request in them (options.go).
package gridengine

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// Commands is what must be on PATH. Reservations also need qrsub, qrstat and qrdel.
var Commands = []string{"qsub", "qstat", "qdel", "qconf", "qselect"}

// Driver is an lrm.Driver, Previewer and Reserver.
type Driver struct {
	run *command.Runner
	// utc runs the commands that read or print times, which carry no zone.
	utc          *command.Runner
	args         []string
	parallelEnv  string
	resources    command.Memo[resources]
	environments command.Memo[[]environment]
}

// New returns a driver.
func New(o lrm.Options) *Driver {
	run := command.New(o.Env)
	return &Driver{run: run, utc: run.With("TZ=UTC"), args: o.Args, parallelEnv: o.ParallelEnv}
}

// judge knows that a lost connection is reported with the same "Unable to run job" as a refusal.
var judge = command.Judge{
	No: regexp.MustCompile(`Unable to run job|no suitable queues|invalid option|denied|rejected|unknown (resource|queue)`),
	Unsure: regexp.MustCompile(`(?i)commlib|gdi|unable to (send|contact|read)|failed receiving|answer list|` +
		`connection|timeout|timed out`),
}

var jobID = regexp.MustCompile(`(?m)^(\d+)\s*$`)

// Submit implements lrm.Driver.
func (d *Driver) Submit(ctx context.Context, r lrm.Request) (string, error) {
	if err := command.Check(r); err != nil {
		return "", err
	}
	args, err := d.options(ctx, r, false)
	if err != nil {
		return "", err
	}
	// Exit code 99 would run the job again, even with -r n, and 100 would park it in the queue.
	const tail = "\ncode=$?\ncase $code in 99 | 100) exit 1 ;; esac\nexit $code\n"
	return judge.Queue(ctx, d.run, command.Call{
		Name: "qsub",
		// Grid Engine takes "#$" lines from anywhere in a script, unless -C is empty.
		Args: slices.Concat(d.args, []string{
			"-terse", "-N", string(r.Tag), "-r", "n", "-b", "n", "-C", "", "-S", "/bin/sh",
			"-wd", command.StartDir(r.Dir), "-j", "y", "-o", command.Log(r.Dir),
		}, args),
		Stdin: d.run.Script(r, "qsub", "") + tail,
	}, jobID)
}

// Preview implements lrm.Previewer. Grid Engine says whether a job could run on an empty cluster, and never when.
func (d *Driver) Preview(ctx context.Context, r lrm.Request) (time.Duration, error) {
	args, err := d.options(ctx, r, true)
	if err != nil {
		return 0, err
	}
	out, err := d.run.Run(ctx, command.Call{Name: "qsub", Args: slices.Concat(d.args, args, []string{"-w", "v", "-b", "y", "true"})})
	if err != nil {
		return 0, judge.Explain(out, err)
	}
	return 0, lrm.ErrNoForecast
}

// List implements lrm.Driver. Grid Engine shows the last hundred ended jobs of all users, and not why they ended.
func (d *Driver) List(ctx context.Context, tags []work.Tag) ([]lrm.Job, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return nil, err
	}
	list, err := ask[listing](ctx, d, "qstat", "-u", user, "-s", "prsz")
	if err != nil {
		return nil, err
	}
	var jobs []lrm.Job
	for _, j := range slices.Concat(list.Running, list.Waiting) {
		state, reason := stage(j.State)
		jobs = append(jobs, lrm.Job{Tag: work.Tag(j.Name), ID: j.ID, State: state, Reason: reason})
	}
	jobs = command.Keep(jobs, tags)
	d.explain(ctx, jobs)
	return jobs, nil
}

const inError = "it is in an error state"

func stage(letters string) (lrm.State, string) {
	switch has := func(set string) bool { return strings.ContainsAny(letters, set) }; {
	case has("z"):
		return lrm.Ended, ""
	case has("rtsST"):
		return lrm.Running, ""
	case has("E"):
		return lrm.Stuck, inError
	case has("h"):
		return lrm.Stuck, "it is held"
	}
	return lrm.Waiting, ""
}

var errorReason = regexp.MustCompile(`(?m)^error reason[^:]*:\s*(?:[^\]\n]*\]: )?(.*)`)

// explain adds Grid Engine's words to the jobs that are in error. The listing stands without them.
func (d *Driver) explain(ctx context.Context, jobs []lrm.Job) {
	failed := map[string]*lrm.Job{}
	var ids []string
	for i, j := range jobs {
		if j.Reason == inError {
			failed[j.ID], ids = &jobs[i], append(ids, j.ID)
		}
	}
	if len(ids) == 0 {
		return
	}
	out, _ := d.run.Ask(ctx, "qstat", "-j", strings.Join(ids, ","))
	for record := range strings.SplitSeq(out, "\njob_number:") {
		id, _, _ := strings.Cut(strings.TrimSpace(record), "\n")
		if j := failed[id]; j != nil {
			j.Reason = cmp.Or(command.Words(command.Last(errorReason, record)), inError)
		}
	}
}

// Cancel implements lrm.Driver.
func (d *Driver) Cancel(ctx context.Context, tag work.Tag) error { return d.remove(ctx, "qdel", tag) }

// remove deletes this account's jobs or reservations by name.
func (d *Driver) remove(ctx context.Context, name string, tag work.Tag) error {
	if err := command.CheckTag(tag); err != nil {
		return err
	}
	user, err := d.run.User(ctx)
	if err != nil {
		return err
	}
	_, err = d.run.Ask(ctx, name, "-u", user, string(tag))
	return command.Unless(err, "does not exist", "already in deletion")
}
