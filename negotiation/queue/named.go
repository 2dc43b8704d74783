package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
)

// MaxNamed bounds a site's named queues.
const MaxNamed = 16

// Named is one of the queues that an operator has set up. Zero leaves a value to the site's Rules.
type Named struct {
	Name string
	// Priority orders the queues: the highest goes first.
	Priority int
	// Default queues are tried in order for a job that names none. If there is none, the first queue is.
	Default    bool
	BestEffort bool
	// Admit is a ClassAd expression, and Reason what a job that fails it is told.
	Admit, Reason string
	// These bound one task.
	MaxTime time.Duration
	MaxCPUs int
	// These are for a job that gives none.
	DefaultTime                         time.Duration
	DefaultMemMB                        int
	Partition, Account, QOS, Constraint string
}

// named is a queue that is ready for use. The zero value stands for a site that has none.
type named struct {
	Named
	// level numbers the site's priorities from 0, without gaps.
	level  int
	rule   *policy.Admission
	broken error
}

func prepare(queues []Named) (out []*named) {
	var priorities []int
	for _, n := range queues {
		priorities = append(priorities, n.Priority)
	}
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)
	for _, n := range queues {
		rule, err := policy.ParseAdmission(n.Admit)
		out = append(out, &named{n, slices.Index(priorities, n.Priority), rule, err})
	}
	if len(out) > 0 && !slices.ContainsFunc(queues, func(n Named) bool { return n.Default }) {
		out[0].Default = true
	}
	return out
}

// Applicant is who asks for a step to be run, when, and how the site stands then.
type Applicant struct {
	Now   time.Time
	Site  policy.Site
	Buyer policy.Buyer
	// Queue is where the step has tasks already. It stays there, or else a rule on the load would drive it out.
	Queue string
}

// Admit says how an attempt at a step would run, or why it cannot.
func (q *Queue) Admit(step *job.Step, attempt int, t Tenant, a Applicant) (*Class, *negotiation.Refusal) {
	asked := cmp.Or(step.Batch.Queue.At(q.rules.Site), a.Queue)
	if len(q.named) == 0 && step.Batch.Queue.At(q.rules.Site) == "" || q.rules.LRM == None {
		t.queue = &named{}
		return q.admitStep(step, attempt, t)
	}
	if !slices.ContainsFunc(q.named, func(n *named) bool { return n.Name == asked }) {
		// The operator may have removed the queue that it had.
		asked = step.Batch.Queue.At(q.rules.Site)
	}
	var reasons, others []string
	final := true
	for _, n := range q.named {
		if asked != n.Name && (asked != "" || !n.Default) {
			others = append(others, n.Name)
			continue
		}
		c, refusal := q.admitIn(n, step, attempt, t, a)
		if refusal == nil {
			return c, nil
		}
		reasons, final = append(reasons, fmt.Sprintf("in queue %s, %s", n.Name, refusal.Reason)), final && refusal.Final
	}
	switch {
	case len(q.named) == 0:
		return nil, negotiation.Never("it has no queues; to name one for another site alone, write --queue SITE=%.60s", asked)
	case len(reasons) == 0:
		return nil, negotiation.Never("it has no queue %.60s, only: %s", asked, strings.Join(others, ", "))
	case len(others) > 0 && len(q.partitions) > 0:
		reasons = append(reasons, "it also has --queue "+strings.Join(others, ", "))
	}
	return nil, &negotiation.Refusal{Reason: negotiation.Clip(strings.Join(reasons, "; ")), Final: final}
}

func (q *Queue) admitIn(n *named, step *job.Step, attempt int, t Tenant, a Applicant) (*Class, *negotiation.Refusal) {
	switch {
	case n.broken != nil:
		return nil, negotiation.Never("the rule cannot be read: %v", n.broken)
	case n.MaxTime > 0 && step.Time.Duration() > n.MaxTime:
		return nil, negotiation.Never("a task may take at most %s, not %s", job.FormatTime(n.MaxTime), job.FormatTime(step.Time.Duration()))
	case n.BestEffort && !step.Repeatable():
		return nil, negotiation.Never("tasks are stopped and run again, which --no-requeue and --chdir forbid")
	}
	t.queue = n
	c, refusal := q.admitStep(q.fill(n, step, t), attempt, t)
	if refusal != nil {
		return nil, refusal
	}
	if held := c.held().CPUs; n.MaxCPUs > 0 && held > n.MaxCPUs {
		return nil, negotiation.Never("a task may hold at most %d cores, not %d", n.MaxCPUs, held)
	}
	if a.Queue == n.Name {
		return c, nil
	}
	// The rule judges the step as it would run.
	judged := *step
	judged.Need, judged.Time = c.Need, job.InSeconds(c.Limit)
	if clause, final := n.rule.Unmet(a.Now, a.Site, a.Buyer, policy.Job{Step: &judged}); clause != "" {
		return nil, &negotiation.Refusal{Reason: cmp.Or(n.Reason, clause), Final: final}
	}
	return c, nil
}

// fill returns the step with a queue's choices for the batch system, where it has made none.
func (q *Queue) fill(n *named, step *job.Step, t Tenant) *job.Step {
	if q.local() {
		return step
	}
	filled := *step
	or := func(given *job.BySite, usual string) { *given = job.BySite{"": cmp.Or(given.At(q.rules.Site), usual)} }
	or(&filled.Batch.Partition, n.Partition)
	or(&filled.Batch.Constraint, n.Constraint)
	if t.Terms == nil {
		or(&filled.Batch.Account, n.Account)
		or(&filled.Batch.QOS, n.QOS)
	}
	return &filled
}
