package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

const (
	probeTopic topic = "probe"

	// probeLimit is short, so that the probe fits the gaps in a busy schedule.
	probeLimit = time.Minute
	// probeEvery is well below the shortest time for which a site stops bidding after a failed allocation.
	probeEvery = 250 * time.Millisecond
)

// probeSpec takes an allocation of its own: a pilot that is already there would prove nothing about the batch system.
func probeSpec() job.Spec {
	return job.Spec{Name: "souk-doctor", Here: true, Probe: true, Steps: []job.Step{{
		Command: []string{"uname", "-n"}, Need: job.Resources{CPUs: 1}, Time: job.InSeconds(probeLimit), Batch: job.Batch{Own: true},
	}}}
}

// probeFacts is what became of the probe job.
type probeFacts struct {
	status api.Status
	took   time.Duration
	// task is set once the job has ended.
	task api.Task
	// refusal is why the site does not bid for it, or no longer does.
	refusal string
	// err is a failure to ask the node, and left one to remove the job.
	err, left error
}

func probe(ctx context.Context, node *client.Client, b batchFacts, o Options) Check {
	switch {
	case o.Wait == 0:
		return probeTopic.skip("none was asked for")
	case b.lrm == submitOnly:
		return probeTopic.skip("this site runs no jobs")
	case b.outage != "":
		return probeTopic.skip("it needs the batch system")
	}
	var p probeFacts
	if p.refusal, p.err = refusal(ctx, node); p.refusal != "" || p.err != nil {
		return judgeProbe(p)
	}
	// An interruption must not come between the job's start and our learning its id.
	lasting := context.WithoutCancel(ctx)
	sent, err := bounded(lasting, func(ctx context.Context) (api.Submitted, error) { return node.Submit(ctx, probeSpec()) })
	if err != nil {
		return judgeProbe(probeFacts{err: err})
	}
	p = follow(ctx, node, sent.Job, o)
	p.status.Job = sent.Job
	_, p.left = bounded(lasting, func(ctx context.Context) (api.Status, error) { return discard(ctx, node, sent.Job) })
	return judgeProbe(p)
}

// refusal tells a probe that cannot run from one that only waits: a site with a long queue still bids.
func refusal(ctx context.Context, node *client.Client) (string, error) {
	q, err := bounded(ctx, func(ctx context.Context) (api.Quote, error) { return node.Quote(ctx, probeSpec()) })
	if err != nil || len(q.Bids) > 0 || len(q.Refusals) == 0 {
		return "", err
	}
	return q.Refusals[0].Reason, nil
}

func follow(ctx context.Context, node *client.Client, id string, o Options) (p probeFacts) {
	for began, told := time.Now(), false; p.took < o.Wait && p.refusal == "" && p.err == nil; {
		p.status, p.err = bounded(ctx, func(ctx context.Context) (api.Status, error) { return node.Status(ctx, id, probeEvery) })
		p.took = time.Since(began)
		switch {
		case p.err != nil:
		case p.status.State.Ended():
			p.task, p.err = bounded(ctx, func(ctx context.Context) (task api.Task, err error) {
				for task, err = range node.Tasks(ctx, id, api.TaskQuery{Outputs: true}) {
					break
				}
				return task, err
			})
			return p
		default:
			p.refusal, p.err = refusal(ctx, node)
		}
		if !told && p.took > time.Second && o.Waiting != nil {
			told = true
			o.Waiting(id)
		}
	}
	return p
}

func discard(ctx context.Context, node *client.Client, id string) (status api.Status, err error) {
	if _, err = node.Cancel(ctx, id); err == nil {
		status, err = node.Status(ctx, id, patience)
	}
	if err == nil {
		err = node.Remove(ctx, id, true)
	}
	return status, err
}

func judgeProbe(p probeFacts) Check {
	c := judgeRun(p)
	if p.left != nil {
		c.Detail += fmt.Sprintf("; it could not be removed: %v", p.left)
		c.Fix = strings.TrimPrefix(fmt.Sprintf("%s; later, run 'souk cancel %s' and 'souk rm %[2]s'", c.Fix, p.status.Job), "; ")
		if c.Verdict == OK {
			c.Verdict = Warn
		}
	}
	return c
}

func judgeRun(p probeFacts) Check {
	took := job.FormatTime(max(p.took.Round(time.Second), time.Second))
	host := strings.TrimSpace(string(p.task.Stdout.Data))
	switch {
	case p.err != nil:
		return probeTopic.fail("the node did not see the job through: %v", p.err).fix("see souk.log in the home")
	case p.refusal != "":
		return probeTopic.fail("a job cannot run: %s", p.refusal).fix("%s", remedy(p.refusal))
	case !p.status.State.Ended():
		return probeTopic.warn("after %s the job had not run, and was withdrawn: %s", took, cmp.Or(p.status.Waits, "the site is busy")).
			fix("a busy queue is no fault; to see a job run, give it longer, as in 'souk doctor --wait 30m'")
	case p.status.State == api.Done && host != "":
		return probeTopic.ok("a job ran on %s, and its output came back within %s", host, took)
	}
	words := cmp.Or(p.task.Note, strings.TrimSpace(string(p.task.Stderr.Data)), "it printed nothing")
	return probeTopic.fail("the job ended as %s: %s", p.status.State, words).
		fix("see what 'souk run -- uname -n' does; the set-up lines or the account's login files may have spoilt the PATH")
}
