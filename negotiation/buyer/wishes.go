package buyer

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/negotiation"
)

// fleeting matches a requirement that may be met later though it is not now.
var fleeting = regexp.MustCompile(`(?i)\b(free_cpus|queued|load|price|slots|start_in|task_time|availability|time|currenttime)\b`)

// judge applies the user's requirements and rank to an offer. A site that holds the job's tasks met them once, and is
// not turned down for the load that those have brought it.
func (b *Buyer) judge(now time.Time, r *round, a *Answer) {
	defer func() { a.Load = nil }()
	if a.Refusal != nil || !r.policy.Judges() {
		return
	}
	site := policy.Site{
		Name: a.Site, Owner: b.Owners[a.Site], Load: *cmp.Or(a.Load, new(b.Reports[a.Site].Load)), Availability: b.indexOf(now, a).Level(),
		Price: a.Price, Slots: a.Openings.Slots(), StartIn: a.Openings[0].In, TaskTime: a.TaskTime,
	}
	var unmet string
	a.rank, unmet = r.policy.Judge(now, policy.Job{Step: r.step}, site)
	holds := r.job != nil && slices.ContainsFunc(r.job.contracts, func(c *contract) bool {
		return c.source() == a.source() && !c.Unjudged && !c.condemned()
	})
	if unmet != "" && (!holds || r.afresh) {
		a.Refusal, a.barred = negotiation.Never("it does not meet the requirement: %s", unmet), true
		a.Refusal.Final = !fleeting.MatchString(unmet)
	}
}

// evict takes unstarted tasks back from the sites that a changed policy rules out.
func (b *Buyer) evict(j *Job, q Quote) {
	for _, c := range j.contracts {
		its := func(a Answer) bool { return a.source() == c.source() && (a.Refusal == nil || a.barred) }
		if c.Unjudged && slices.ContainsFunc(q.Refusals, its) {
			c.Unjudged, j.Goal = false, nil
			b.recall(c, job.MaxTasks)
			b.changed.Add(j)
		} else if c.Unjudged && slices.ContainsFunc(q.Bids, its) {
			c.Unjudged = false
			b.amended.Add(c)
		}
	}
}

// Shortfall says why no plan of a quote keeps within the budget or the deadline, if task times are known and that is so.
func (q Quote) Shortfall() (budget, deadline string) {
	if q.limits == plan.Unlimited || q.tasks == 0 || len(q.Bids) == 0 || q.Bids[0].Guessed {
		return "", ""
	}
	var p plan.Plan
	if _, offers := q.offersUpTo(plan.Unlimited.Budget); q.survey == nil {
		p = plan.Goal{Haste: true}.Plan(offers, q.tasks, q.limits)
	} else {
		p = schedule.Make(q.survey.problem, plan.Goal{Haste: true}, q.limits).Plan
	}
	if p.Cost > q.limits.Budget {
		budget = fmt.Sprintf("the cheapest plan costs %s credits, and the budget leaves %s", p.Cost, q.limits.Budget)
	}
	if p.Finish > q.limits.Time {
		deadline = fmt.Sprintf("the fastest plan that it can afford takes %s, and the deadline is in %s",
			job.FormatTime(p.Finish.Round(time.Second)), job.FormatTime(q.limits.Time.Round(time.Second)))
	}
	return budget, deadline
}

// feasible refuses a plan that is not among a quote's, and a new job whose budget cannot be enough.
func (b *Buyer) feasible(j *Job, q Quote) error {
	// Test jobs are there because task times are in doubt, and a site that is away may be the cheap one.
	settled := j.Trial == Tested && !slices.ContainsFunc(q.Refusals, func(a Answer) bool { return !a.Refusal.Final })
	if budget, _ := q.Shortfall(); budget != "" && settled && j.Number > b.submitted {
		return fail(ErrRefused, "%s; raise it, or give a shorter --estimate if the tasks take less than %s", budget, q.Bids[0].TaskTime.Round(time.Millisecond))
	}
	name := q.policy.Plan
	if j.Trial != Tested || name == job.Ask || name == "" || slices.Contains(plan.Names, name) {
		return nil
	}
	if _, menu := q.Menu(); len(menu) > 0 {
		if _, _, err := menu.Choose(name, q.seen); err != nil {
			return fail(ErrRefused, "%v", err)
		}
	}
	return nil
}

// asks says what the job needs from its user to go on, if anything.
func (j *Job) asks() string {
	switch {
	case !j.placeable() || j.Trial != Tested:
	case j.policy.Plan == job.Ask && len(j.Pending) > 0:
		return fmt.Sprintf("it needs a plan; pick one with: souk replan %s --plan ask", j.ID)
	case j.broke() && j.policy.Budget != nil:
		return fmt.Sprintf("it has used up its budget; raise that with: souk replan %s --budget CREDITS", j.ID)
	case j.broke() && j.User != "":
		return "its user's budget is used up; the node's operator can raise that in souk.yaml"
	}
	return ""
}

// Requote asks for bids for a job's unstarted tasks, as if it had these wishes beside its own. It works like Quote.
func (b *Buyer) Requote(now time.Time, j *Job, wishes job.Wishes, done func(time.Time, Quote)) error {
	if !j.Ended.IsZero() || j.Stopping {
		return fail(ErrRefused, "job %s has ended or been cancelled; souk retry runs again what failed", j.ID)
	}
	spec := j.spec
	spec.Wishes = j.spec.With(wishes)
	p, err := policy.For(&spec.Wishes)
	if err = cmp.Or(err, spec.Wishes.Check()); err != nil {
		return fail(ErrInvalid, "%v", err)
	}
	afresh := wishes.Require+wishes.Policy != ""
	b.openFor(now, &round{job: j, spec: &spec, policy: p, afresh: afresh, thorough: true, done: done})
	return nil
}

// Replan gives a job the wishes for which Requote has just given a quote, and returns the plan that it now follows. That
// is empty if there is nothing to place.
func (b *Buyer) Replan(now time.Time, j *Job, wishes job.Wishes, q Quote) (Choice, error) {
	if !j.Ended.IsZero() {
		return Choice{}, fail(ErrRefused, "job %s has ended", j.ID)
	}
	if err := b.feasible(j, q); err != nil {
		return Choice{}, err
	}
	if wishes.Plan != "" {
		j.Goal, j.Trial = nil, Tested
	}
	b.rewish(j, j.spec.With(wishes), q.policy)
	if !j.placeable() {
		return Choice{}, nil
	}
	return b.place(now, j, q), nil
}

// PolicyPaths lists the files whose edits apply to jobs that have not ended.
func (b *Buyer) PolicyPaths() []string {
	paths := map[string]bool{}
	for _, j := range b.jobs {
		paths[j.spec.PolicyPath] = true
	}
	delete(paths, "")
	return slices.Sorted(maps.Keys(paths))
}

// Edited gives the jobs that follow a policy file its present text. A broken one leaves the old policy in force.
func (b *Buyer) Edited(path, text string) {
	for _, j := range b.sortedJobs() {
		if j.spec.PolicyPath != path {
			continue
		}
		if j.fault = ""; j.spec.Policy == text {
			continue
		}
		wishes := j.spec.Wishes
		wishes.Policy = text
		p, err := policy.For(&wishes)
		if err = cmp.Or(err, wishes.Check()); err != nil {
			j.fault = fmt.Sprintf("%v; the policy from before that edit stays in force", err)
			continue
		}
		b.rewish(j, wishes, p)
		b.want(j)
	}
}

// rewish changes a job's wishes. Tasks that have started are left to finish.
func (b *Buyer) rewish(j *Job, wishes job.Wishes, p *policy.Policy) {
	old := j.policy
	if p.Plan != old.Plan || !reflect.DeepEqual(p.Worth, old.Worth) || !reflect.DeepEqual(p.Rankings, old.Rankings) ||
		wishes.Rank != j.spec.Rank || !wishes.Deadline.Equal(j.spec.Deadline) {
		j.Goal = nil
	}
	// Contracts carry the period, and the origin's word on who may see the job.
	if !wishes.Begin.Equal(j.spec.Begin) || !reflect.DeepEqual(wishes.Window, j.spec.Window) || wishes.NoSubcontract != j.spec.NoSubcontract ||
		slices.ContainsFunc(old.Partners, func(owner string) bool { return !p.Allows(owner) }) {
		for _, c := range j.contracts {
			b.recall(c, job.MaxTasks)
		}
	}
	for _, c := range j.contracts {
		c.Unjudged = c.Unjudged || wishes.Require != j.spec.Require || wishes.Policy != j.spec.Policy
		b.amended.Add(c)
	}
	j.spec.Wishes, j.policy, j.fault, b.Out.Urgent = wishes, p, "", true
	negotiation.Put(&b.Out, key(specsKey, j.Number), j.spec)
	b.changed.Add(j)
	b.unfunded.Add(j)
}
