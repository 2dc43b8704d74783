package buyer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation"
)

// After each round of bids, a job's plan moves the waiting tasks that it may (place.go). This file weighs the moves that
// it may not make: those of running tasks, and those that cost more than it stands by.

const (
	// moveTakes is the least time that a move takes, whatever it carries.
	moveTakes = time.Second
	// stayAway is how long tasks do not go back to a site that advice took them from.
	stayAway = 10 * time.Minute
)

// session is one look at a job in the light of fresh bids.
type session struct {
	*Buyer
	now time.Time
	job *Job
	// ahead counts the tasks that the advice so far would send to each source.
	ahead map[source]int
	found []*counsel
}

// advise brings a job's advice up to date with its last quote.
func (b *Buyer) advise(now time.Time, j *Job) {
	if !j.placeable() {
		return
	}
	s := session{Buyer: b, now: now, job: j}
	var worries []worry
	if j.Goal != nil {
		worries = b.worries(now, j)
	}
	for _, w := range worries {
		s.weighRunning(w, worries)
	}
	weighed := map[stepAt]bool{}
	for _, c := range slices.Clone(j.contracts) {
		if b.overdue(c.Seller) {
			s.weighAbsence(c)
		} else if key := (stepAt{c.Step, c.Seller + "/" + c.Route}); j.Goal != nil && c.unstarted() > 0 && c.Follows == nil && !weighed[key] {
			weighed[key] = true
			s.weighWaiting(c, worries)
		}
	}
	s.weighBudget()
	b.reconcile(now, j, s.found)
}

// quoteFor returns the last bids for a step, each with the task time that the job has come to expect.
func (j *Job) quoteFor(step int) Quote {
	f := j.flow
	if f == nil {
		return j.quote
	}
	q := f.classes.list[f.classes.of[step]].quote
	q.Bids = slices.Clone(q.Bids)
	for i := range q.Bids {
		a := &q.Bids[i]
		a.TaskTime, a.Guessed = f.time(step, &f.Steps[step], a)
	}
	return q
}

// targets returns the bids that a contract's tasks could move to. A proposal that is open keeps to its target while that bids.
func (s *session) targets(c *contract, cause advice.Cause, worries []worry) []Answer {
	j := s.job
	bids := slices.DeleteFunc(slices.Clone(j.quoteFor(c.Step).Bids), func(a Answer) bool {
		return a.Site == c.Seller || s.failing(a.Site) || j.doubts(s.now, a.Site) ||
			slices.ContainsFunc(worries, func(w worry) bool { return w.Seller == a.Site }) ||
			slices.ContainsFunc(j.advice, func(old *counsel) bool {
				return old.State == advice.Denied && old.From == c.Seller && (old.To == a.Site || old.Unsure) && (old.Cause == cause || cause != advice.Availability) ||
					old.State == advice.Used && old.From == a.Site && s.now.Sub(old.At) < stayAway && !s.failing(c.Seller)
			})
	})
	for _, old := range j.advice {
		i := slices.IndexFunc(bids, func(a Answer) bool { return a.source() == old.target() })
		if old.State == advice.Proposed && old.From == c.Seller && i >= 0 && !slices.ContainsFunc(bids, func(a Answer) bool { return a.Rate <= c.Rate }) {
			return bids[i : i+1]
		}
	}
	return bids
}

// weigh adds the best move, if there is one, of tasks that have a share of their work left and some bytes to take along.
func (s *session) weigh(c *contract, stay advice.Stay, bids []Answer, share float64, bytes int64) (*counsel, Answer) {
	targets := make([]advice.Target, len(bids))
	for i, a := range bids {
		if s.Foreign(a.Site) {
			// A partner must not win tasks unasked by a task time that it made up.
			a.TaskTime = max(a.TaskTime, cmp.Or(s.job.estimate(c.step(), a.Site), c.step().EstimateAt(a.Site), c.TaskTime))
		}
		takes := max(time.Duration(float64(a.TaskTime)*share), time.Microsecond)
		targets[i] = advice.Target{
			Offer: plan.Offer{Openings: a.Openings, TaskTime: takes, TaskCost: a.Rate.Over(takes)}, Rate: a.Rate, Ahead: a.Holding + s.ahead[a.source()],
			Overhead: moveTakes + s.Transfer(c.Seller, bytes) + negotiation.Takes(bytes, s.Speed(s.Site, a.Site)),
		}
	}
	m, found := advice.Weigh(stay, targets)
	if !found {
		return nil, Answer{}
	}
	to := bids[m.Target]
	return &counsel{
		Advice:    advice.Advice{From: c.Seller, To: to.Site, Tasks: m.Tasks, TimeChange: m.TimeChange, CostChange: m.CostChange},
		FromRoute: c.Route, ToRoute: to.Route, Price: to.Price,
	}, to
}

// add joins a finding to a like one.
func (s *session) add(n *counsel) {
	if s.ahead == nil {
		s.ahead = map[source]int{}
	}
	s.ahead[n.target()] += n.Tasks
	if i := slices.IndexFunc(s.found, n.like); i >= 0 {
		s.found[i].merge(n)
	} else {
		s.found = append(s.found, n)
	}
}

// agreed is what a whole task of the contract was to cost.
func (c *contract) agreed(otherwise time.Duration) money.Amount {
	return c.Rate.Over(cmp.Or(c.step().Estimate[c.Seller].Duration(), c.TaskTime, c.expected(), otherwise))
}

func (s *session) weighRunning(w worry, worries []worry) {
	c, first := w.contract, w.tasks[0]
	bids := s.targets(c, w.cause, worries)
	if len(bids) == 0 {
		return
	}
	stay := advice.Stay{Tasks: len(w.tasks), Ends: func(n int) time.Duration { return w.tasks[n].ends }, Cost: c.agreed(bids[0].TaskTime), Rate: c.Rate}
	share, whole := 1.0, first.ran+first.left
	if w.cause == advice.Availability {
		for i := range bids {
			// A task that has outlived its time here is no shorter there.
			if a := &bids[i]; a.Guessed || c.TaskTime < first.ran {
				a.TaskTime = whole
			}
		}
		if stay.Cost = c.Rate.Over(whole); c.step().Checkpoint {
			share, stay.Cost = float64(first.left)/float64(max(whole, 1)), c.Rate.Over(first.left)
		}
	}
	n, to := s.weigh(c, stay, bids, share, s.job.checkpoints.last[first.number].Archive.Size)
	if n == nil {
		return
	}
	n.Cause, n.Reason, n.Running, n.Unsure = w.cause, w.reason, numbers(w.tasks[:n.Tasks]), w.unsure
	if w.unsure && w.cause == advice.Slowdown {
		n.Reason += "; either the site is slow, or they are just long"
	} else if w.unsure {
		n.Reason += "; they have been restarted before, and may be the cause"
	}
	// The longer a task has run, the more a restart throws away if it is not the site that is slow.
	const patience = 4
	open := slices.ContainsFunc(s.job.advice, func(old *counsel) bool { return old.State == advice.Proposed && old.like(n) })
	if w.cause == advice.Slowdown && !c.step().Checkpoint && !open && first.ran > patience*max(c.expected(), to.TaskTime) {
		return
	}
	s.add(n)
}

// ailment says what has changed for the worse at a contract's site since the award, if anything has.
func (b *Buyer) ailment(now time.Time, c *contract, q Quote) (advice.Cause, string) {
	if reason, _ := b.hazardous(now, c); reason != "" {
		return advice.Availability, reason
	}
	if c.job.doubts(now, c.Seller) {
		return advice.Failure, c.job.shunned[c.Seller].reason
	}
	i := q.bidOf(c.source())
	if i < 0 {
		return "", ""
	}
	a := q.Bids[i]
	if c.TaskTime > 0 && float64(a.TaskTime) > overdueAt*float64(c.TaskTime)+float64(moveTakes) {
		return advice.Slowdown, slower(c.TaskTime, a.TaskTime)
	}
	const grace = 5 * time.Second
	waited := now.Sub(c.Period.From)
	if len(c.running) == 0 && c.Receipt.Entries == 0 && waited > 0 && waited+a.Openings[0].In > c.StartIn+max(c.StartIn/2, grace) && c.job.idleAt(c.Seller) {
		return advice.Queue, fmt.Sprintf("it bid a start within %s, and the wait will be %s or more", job.FormatBrief(c.StartIn), job.FormatBrief(waited+a.Openings[0].In))
	}
	return "", ""
}

func (j *Job) idleAt(site string) bool {
	return !slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.Seller == site && len(c.running) > 0 })
}

// weighWaiting considers the tasks of a contract's step that wait at its source.
func (s *session) weighWaiting(c *contract, worries []worry) {
	j := s.job
	if c.why != nil && c.why.at.Equal(s.now) {
		// The plan has just moved them.
		return
	}
	q := j.quoteFor(c.Step)
	cause, reason := s.ailment(s.now, c, q)
	i := q.bidOf(c.source())
	if cause == advice.Availability && i < 0 && j.spec.Availability > 0 {
		for _, other := range j.contracts {
			if other.Seller == c.Seller && other.unstarted() > 0 {
				s.recallFor(s.now, other, other.unstarted(), 0)
			}
		}
		return
	}
	if i < 0 || q.Bids[i].Guessed && cause != advice.Queue && cause != advice.Availability || cause == "" && len(s.appeared) == 0 || c.step().Throttle > 0 {
		return
	}
	here := q.Bids[i]
	// What costs no more is for the plan to move, unless it follows a rule.
	bids := slices.DeleteFunc(s.targets(c, cause, worries), func(a Answer) bool {
		news, _ := s.novelty(j, a.Site)
		return cause == "" && news == "" || j.Goal.Rule == "" && a.TaskCost() <= here.TaskCost() && a.Price <= j.Ceiling
	})
	if len(bids) == 0 {
		return
	}
	tasks := 0
	for _, other := range j.contracts {
		if other.source() == c.source() && other.Step == c.Step && !other.Pinned {
			tasks += other.unstarted()
		}
	}
	tasks = min(tasks, here.Holding)
	// A forecast that has failed so far is no ground to expect a start soon, and a failure costs a task's time and more.
	delay := map[advice.Cause]time.Duration{advice.Queue: s.now.Sub(c.Period.From), advice.Availability: s.lostAfter + here.TaskTime}
	here.Openings = here.Openings.After(delay[cause])
	offer := []plan.Offer{{Openings: here.Openings, TaskTime: here.TaskTime}}
	stay := advice.Stay{
		Tasks: tasks, Cost: c.agreed(here.TaskTime), Rate: c.Rate,
		Ends: func(n int) time.Duration { return plan.Evaluate(offer, []int{here.Holding - n}).Finish },
	}
	if n, to := s.weigh(c, stay, bids, 1, 0); n != nil && -n.TimeChange > stay.Ends(0)/5 {
		if n.Cause, n.Reason = cause, reason; cause == "" {
			n.Cause, n.Reason = s.novelty(j, to.Site)
		}
		s.add(n)
	}
}

// novelty is a site that has joined or lowered its price.
type novelty struct {
	at    time.Time
	cause advice.Cause
}

// Appeared tells the buyer that a site has joined the grid, or lowered its price.
func (b *Buyer) Appeared(now time.Time, site string, cause advice.Cause) {
	b.appeared[site] = novelty{now, cause}
	b.Opportunity(now)
}

// novelty says what is new about a site since a job was submitted, if anything is.
func (b *Buyer) novelty(j *Job, site string) (advice.Cause, string) {
	switch n := b.appeared[site]; {
	case !n.at.After(j.Submitted):
		return "", ""
	case n.cause == advice.Price:
		return n.cause, site + " has lowered its price"
	}
	return advice.NewSite, site + " has joined the grid"
}

// shortfall is how much more the job is expected to cost than its budget.
func (j *Job) shortfall() money.Amount {
	if j.policy.Budget == nil {
		return 0
	}
	cost := j.Cost().Plus(j.flow.needsLater() / 2)
	for _, c := range j.contracts {
		cost = cost.Plus(c.Rate.Over(c.takes()).Times(c.Open.Len()))
	}
	return cost - *j.policy.Budget
}

// raised is a budget with room for some more, and for the error of task times.
func raised(budget, more money.Amount) money.Amount {
	return budget.Plus(more).Plus(budget.Plus(more) / 10)
}

// weighBudget proposes a higher budget for a job that cannot end within it, or not by its deadline.
func (s *session) weighBudget() {
	j, q := s.job, s.job.quote
	if j.policy.Budget == nil || j.Goal == nil || s.allowance(j.User) < left(j.policy.Budget, j.Cost()) {
		return
	}
	n := &counsel{Advice: advice.Advice{Cause: advice.Budget, Tasks: j.unstarted(), CostChange: j.shortfall()}, Placed: true}
	short, late := q.Shortfall()
	switch {
	case j.broke():
		n.Reason, n.CostChange = "the budget is used up", max(n.CostChange, *j.policy.Budget/4)
	case short != "" && n.CostChange > 0:
		n.Reason = short
	case late != "" && j.flow == nil:
		_, offers := q.offersUpTo(money.Max)
		free := plan.Limits{Budget: money.Max, Time: q.limits.Time}
		timely, affordable := plan.Goal{}.Plan(offers, q.tasks, free), plan.Goal{Haste: true}.Plan(offers, q.tasks, q.limits)
		if !free.Admits(timely) || timely.Cost <= q.limits.Budget {
			return
		}
		n.Cause, n.Reason, n.TimeChange, n.CostChange = advice.Deadline, late, timely.Finish-affordable.Finish, timely.Cost-q.limits.Budget
	default:
		return
	}
	n.Budget = raised(*j.policy.Budget, n.CostChange)
	s.found = append(s.found, n)
}
