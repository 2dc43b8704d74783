package buyer

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
)

// A job with tasks that have not started asks for bids again after a part of its age, or of the time that it has left.
const (
	minReview = 250 * time.Millisecond
	maxReview = 30 * time.Second
)

// shun keeps a job away from a site that declined or lost its tasks, for longer each time.
type shun struct {
	until  time.Time
	times  int
	reason string
	// Until doubted, a site that keeps losing or failing tasks is used only if no other bids.
	doubted time.Time
	losses  int
	// Meanwhile it gets a single task at probeAt. It has failed so many probes.
	probeAt time.Time
	probes  int
	probing bool
	// stopped is when it gave up for failing tasks, if it did.
	stopped time.Time
}

func (j *Job) shun(now time.Time, site, reason string) {
	if s := j.shunned[site]; !now.Before(s.until) {
		s.until, s.times, s.reason = now.Add(negotiation.Backoff(s.times, minReview, time.Minute)), s.times+1, reason
		j.shunned[site] = s
	}
}

// doubt counts a loss or a failure at a site. The first is forgiven, and those that come together count once.
func (j *Job) doubt(now time.Time, site, reason string) {
	s := j.shunned[site]
	s.losses++
	if j.shunned[site] = s; s.losses > 1 && (!now.Before(s.probeAt) || s.probing) {
		j.distrust(now, site, reason)
	}
}

// unstarted counts the tasks that might yet be placed or moved.
func (j *Job) unstarted() int {
	n := j.Pending.Len()
	for _, c := range j.contracts {
		n += c.unstarted()
	}
	return n
}

func (j *Job) placeable() bool {
	return j.Ended.IsZero() && len(j.Gates) == 0 && !j.Stopping && !j.Suspended && j.Gang == nil
}

func (j *Job) openAt(site string) int {
	n := 0
	for _, c := range j.contracts {
		if c.Seller == site {
			n += c.Open.Len()
		}
	}
	return n
}

// measured is the mean time of the job's tasks at a site, or else anywhere, or zero if none has ended. Failures count only
// if they stand and nothing has succeeded: a site that fails everything would look the fastest.
func (j *Job) measured(site string) time.Duration {
	mean := func(of func(Tally) ledger.Bill) time.Duration {
		var all ledger.Bill
		for _, t := range j.Sites {
			all.Attempts, all.Micros = all.Attempts+of(t).Attempts, min(all.Micros+of(t).Micros, 1<<62-1)
		}
		return min(cmp.Or(of(j.Sites[site]).Mean(), all.Mean()), negotiation.MaxDuration)
	}
	if t := mean(func(t Tally) ledger.Bill { return t.Succeeded }); t > 0 || len(j.Failed) == 0 {
		return t
	}
	return mean(func(t Tally) ledger.Bill { return t.Bill })
}

// estimate is how long a task should take at a site. What the user said of that very site counts for more than what
// was measured at others.
func (j *Job) estimate(step *job.Step, site string) time.Duration {
	if step.Estimate[site] > 0 && j.Sites[site].Succeeded.Attempts == 0 {
		return 0
	}
	return j.measured(site)
}

// lanes is how many more tasks a step's throttle lets contracts run at once.
func (j *Job) lanes(step int) int {
	free := j.layout.Steps[step].Throttle
	if free == 0 {
		return j.Tasks
	}
	for _, c := range j.contracts {
		if c.Step == step {
			free -= min(c.Lanes, c.Open.Len())
		}
	}
	return free
}

// want queues a job for a round of bids.
func (b *Buyer) want(j *Job) {
	if next := j.reviewed.Add(j.flow.effort()); j.flow != nil && j.round == nil {
		// A large graph takes a while to plan, and the machine has other things to do.
		b.Clock.SetBy(&j.review, next)
	} else {
		b.line(j)
	}
}

func (b *Buyer) line(j *Job) {
	if len(j.Pending) > 0 {
		b.urgent.Add(j)
	} else {
		b.due.Add(j)
	}
}

func (b *Buyer) reconsider(now time.Time, j *Job) {
	switch tasks := j.unstarted(); {
	case !j.placeable():
	case j.round != nil:
		j.again = true
	case tasks == 0 && len(b.troubled(now, j)) == 0:
		if !j.broke() {
			b.expire(j)
		}
		b.standBy(now, j, false)
		if !j.standsBy() {
			b.Clock.SetBy(&j.review, now.Add(maxReview))
		}
	default:
		r := &round{job: j, spec: &j.spec, policy: j.policy}
		r.done = func(now time.Time, q Quote) {
			j.round = nil
			if r.policy != j.policy {
				b.want(j)
			} else if j.placeable() && b.jobs[j.Number] == j {
				b.place(now, j, q)
			}
		}
		j.round, j.again = r, false
		b.openFor(now, r)
	}
}

// openFor opens a round for the unstarted tasks of its job.
func (b *Buyer) openFor(now time.Time, r *round) {
	if j := r.job; j.flow != nil {
		b.survey(now, r, j.flow)
	} else {
		r.step, r.tasks = &j.layout.Steps[0], j.unstarted()
		b.open(now, r)
	}
}

// place plans all of a job's unstarted tasks afresh. It awards the pending ones by that plan, and recalls others if
// the plan is much better than leaving them where they are.
func (b *Buyer) place(now time.Time, j *Job, q Quote) (chosen Choice) {
	j.quote, j.reviewed = q, now
	defer b.reviewLater(now, j)
	defer b.advise(now, j)
	if b.evict(j, q); j.flow != nil {
		return b.placeFlow(now, j, q)
	}
	b.pass(now, j, q)
	b.unpin(now, j, q)
	q = b.sound(now, j, q)
	if b.testing(now, j, q) || j.policy.Plan == job.Ask {
		return chosen
	}
	b.repair(now, j, q)
	defer b.standBy(now, j, true)
	ceiling, first := j.Ceiling, j.Goal == nil
	if first {
		ceiling = money.Max
	}
	bids, offers := q.offersUpTo(ceiling)
	stuck := len(bids) == 0
	if stuck {
		// Tasks with nowhere to go take any price; tasks that have a place keep it.
		bids, offers = q.offersUpTo(money.Max)
	}
	held, total := map[source]int{}, j.Pending.Len()
	for _, a := range slices.Concat(q.Bids, q.Refusals) {
		if !stuck && !a.barred {
			held[a.source()] = j.movable(a)
			total += held[a.source()]
		}
	}
	if len(bids) == 0 || total == 0 {
		return chosen
	}
	best, ok := b.choose(j, q, bids, offers, total)
	if !ok {
		return chosen
	}

	inForce, stranded := make([]int, len(bids)), total
	for i, a := range bids {
		inForce[i] = held[a.source()] + b.awardPending(now, j, a, best.Tasks[i]-held[a.source()])
		stranded -= inForce[i]
	}
	chosen = Choice{bids, plan.Evaluate(offers, inForce)}
	if first || stranded > j.Pending.Len() || (total > 1 || !j.bindsLate()) && j.Goal.Prefers(best, chosen.Plan, q.limits) {
		gain := best.Finish - chosen.Finish
		if chosen.Plan = best; stranded > 0 {
			gain = 0
		}
		for i, a := range bids {
			held[a.source()] -= best.Tasks[i]
		}
		for _, c := range slices.Backward(j.contracts) {
			if n := min(held[c.source()], c.unstarted()); n > 0 && !j.stays(c, q) {
				held[c.source()] -= n
				b.recallFor(now, c, n, gain)
			}
		}
	}
	if !bids[0].Guessed {
		j.due = now.Add(chosen.Finish)
	}
	return chosen
}

// Choice is a plan and the bids that it shares tasks among.
type Choice struct {
	Bids []Answer
	plan.Plan
}

// repairs reports whether tasks have failed or been lost, and the policy has a plan of its own for those. They then stay
// where that plan puts them for as long as the site bids.
func (j *Job) repairs(try Try) bool { return j.policy.RepairPlan != "" && try.Failures+try.Losses > 0 }

func (b *Buyer) repair(now time.Time, j *Job, q Quote) {
	var again, rest Lots
	for _, lot := range j.Pending {
		if j.repairs(lot.Try) {
			again = append(again, lot)
		} else {
			rest = append(rest, lot)
		}
	}
	if len(again) == 0 || len(q.Bids) == 0 {
		return
	}
	bids, offers := q.offersUpTo(money.Max)
	if p, _, err := q.menu(offers, again.Len()).Choose(j.policy.RepairPlan, nil); err == nil {
		j.Pending = slices.Concat(again, rest)
		for i, a := range bids {
			b.awardPending(now, j, a, p.Tasks[i])
		}
	}
}

// stays reports whether a contract's tasks were put at its site on purpose, and that still bids.
func (j *Job) stays(c *contract, q Quote) bool {
	return c.Probe || (j.repairs(c.Try) || c.Pinned) && q.bidOf(c.source()) >= 0
}

// movable counts the tasks that a site could give back, as far as it has said.
func (j *Job) movable(a Answer) int {
	said, open, working := a.Holding, 0, false
	for _, c := range j.contracts {
		if c.source() != a.source() || c.Probe || (j.repairs(c.Try) || c.Pinned) && a.Refusal == nil {
			continue
		}
		open += c.unstarted()
		working = working || c.waits == ""
		if !c.Accepted && a.Epoch != "" {
			said += c.unstarted()
		}
	}
	// With every lane of a throttle in use, tasks taken from a site that is working could start nowhere else.
	if j.flow == nil && j.layout.Steps[0].Throttle > 0 && j.lanes(0) <= 0 && working {
		return 0
	}
	return min(said, open)
}

// choose picks from a frontier. The first choice fixes the job's goal and the highest price that it stands by.
func (b *Buyer) choose(j *Job, q Quote, bids []Answer, offers []plan.Offer, n int) (plan.Plan, bool) {
	if j.Goal != nil {
		return j.Goal.Plan(offers, n, q.limits), true
	}
	best, goal, err := q.menu(offers, n).Choose(j.policy.Plan, q.seen)
	if j.unplanned = ""; err != nil {
		j.unplanned = err.Error()
		return best, false
	}
	b.setGoal(j, goal, Choice{bids, best})
	if !q.limits.Admits(best) {
		best = goal.Plan(offers, n, q.limits)
	}
	return best, true
}

func (b *Buyer) setGoal(j *Job, goal plan.Goal, first Choice) {
	if j.Goal, j.Ceiling = &goal, 0; j.Foreseen == nil && !j.Started {
		j.Foreseen = foreseen(first)
	}
	for k, n := range first.Tasks {
		if n > 0 {
			j.Ceiling = max(j.Ceiling, first.Bids[k].Price)
		}
	}
	if j.policy.Plan == plan.Fastest || goal.Rule != "" || !j.spec.Deadline.IsZero() {
		j.Ceiling = money.Max
	}
	b.changed.Add(j)
}

// awardPending awards up to n pending tasks to a bid, and counts them.
func (b *Buyer) awardPending(now time.Time, j *Job, a Answer, n int) int {
	awarded := 0
	for step := &j.layout.Steps[0]; awarded < n && len(j.Pending) > 0 && j.lanes(0) > 0; {
		lot := j.Pending[0]
		lot.Tasks = lot.Tasks.First(n - awarded)
		var derived *job.Step
		if len(step.Each) > 0 {
			derived = new(*step)
			derived.Each, lot.Tasks = portion(lot.Tasks, func(task int) []job.TaskInput { return step.EachOf(one(task)) })
		}
		b.award(now, j, a, lot, derived)
		awarded += lot.Tasks.Len()
	}
	return awarded
}

func (b *Buyer) reviewLater(now time.Time, j *Job) {
	wait := now.Sub(j.Submitted) / 2
	if left := j.due.Sub(now); left > 0 {
		wait = min(wait, left/4)
	}
	at := now.Add(max(min(max(wait, minReview), maxReview), j.flow.effort()))
	if j.standsBy() && j.stuck() != nil && len(j.Pending) == 0 {
		at = now.Add(negotiation.StandbyLasts / 4)
	} else if j.standsBy() && len(j.Pending) == 0 {
		at = later(at, now.Add(maxReview/3))
	}
	if begins, _ := j.spec.Opens(now); begins.After(now) && begins.Before(at) {
		at = begins
	}
	for _, s := range j.shunned {
		if s.until.After(now) && s.until.Before(at) {
			at = s.until
		}
	}
	b.Clock.Set(&j.review, at)
	if j.again {
		b.want(j)
	}
}
