package buyer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/negotiation"
)

// classes groups the steps that any site would admit and price alike, so that one request serves for all of them.
type classes struct {
	list   []*class
	places map[string]int
	// of has the class of each step.
	of []int
}

type class struct {
	// quote is the last one, which came at a time under a policy.
	quote  Quote
	at     time.Time
	policy *policy.Policy
}

func (c *classes) add(step *job.Step) {
	program := ""
	if len(step.Command) > 0 {
		program = step.Command[0]
	}
	key := fmt.Sprintf("%q %v %v %v %q %q %v %q %v %v", program, step.Need, step.Time, step.Batch, step.Sites, step.Require, step.Data, step.Chdir, step.Repeatable(), step.Booking)
	place, known := c.places[key]
	if !known {
		place, c.list = len(c.list), append(c.list, &class{})
		c.places[key] = place
	}
	c.of = append(c.of, place)
}

// survey is the bids for all that is left of a workflow. Nothing in it changes.
type survey struct {
	// sources has each offer of any class once, with the most cores that it gave, and offers each class's own by source.
	sources []Answer
	offers  [][]*Answer
	problem *schedule.Problem
	// hopeless is set if every site has refused some step for good.
	hopeless bool
}

// offer returns a source's offer for a step, with the task time that the workflow has come to expect.
func (s *survey) offer(f *flow, step, site int) (a Answer, offered bool) {
	class := f.classes.of[step]
	if class >= len(s.offers) || s.offers[class] == nil || s.offers[class][site] == nil {
		return a, false
	}
	a = *s.offers[class][site]
	a.TaskTime, a.Guessed = f.time(step, &f.Steps[step], &a)
	return a, true
}

// survey asks for bids for the classes that have tasks left, and ends the round r with one quote for them all.
func (b *Buyer) survey(now time.Time, r *round, f *flow) {
	// Beyond these, classes keep their last bids and take turns.
	const fresh = 8
	firsts, tasks := map[int]int{}, make([]int, len(f.classes.list))
	var stale, asked []int
	var troubled map[int]int
	if r.job != nil {
		troubled = b.troubled(now, r.job)
	}
	for step, class := range f.classes.of {
		if tasks[class] == 0 {
			firsts[class] = step
		}
		tasks[class] += f.Idle(step) + troubled[step]
	}
	for i, c := range f.classes.list {
		if tasks[i] > 0 && (c.policy != r.policy || len(c.quote.Bids) == 0) {
			asked = append(asked, i)
		} else if tasks[i] > 0 {
			stale = append(stale, i)
		}
	}
	slices.SortStableFunc(stale, func(x, y int) int { return f.classes.list[x].at.Compare(f.classes.list[y].at) })
	asked = append(asked, stale[:min(len(stale), fresh)]...)

	waiting := len(asked) + 1
	answered := func(now time.Time) {
		if waiting--; waiting == 0 {
			r.done(now, b.surveyed(now, r, f))
		}
	}
	for _, i := range asked {
		c, step := f.classes.list[i], &f.Steps[firsts[i]]
		b.open(now, &round{
			job: r.job, spec: r.spec, step: step, policy: r.policy.Requiring(step.Require), afresh: r.afresh, tasks: tasks[i], thorough: r.thorough,
			done: func(now time.Time, q Quote) {
				*c = class{q, now, r.policy}
				answered(now)
			},
		})
	}
	answered(now)
}

// surveyed joins the quotes of a workflow's classes.
func (b *Buyer) surveyed(now time.Time, r *round, f *flow) Quote {
	s := &survey{offers: make([][]*Answer, len(f.classes.list))}
	q := Quote{policy: r.policy, seen: r.spec.PlanCost, limits: b.limits(now, r), survey: s}
	places, left := map[source]int{}, make([]*job.Step, len(f.classes.list))
	for step, class := range f.classes.of {
		if n := f.Idle(step); n > 0 {
			q.tasks, left[class] = q.tasks+n, cmp.Or(left[class], &f.Steps[step])
		}
	}
	usable := make([][]Answer, len(left))
	var unserved *job.Step
	for i, c := range f.classes.list {
		if left[i] == nil || c.policy == nil {
			continue
		}
		// A step that nobody takes is what the user needs to hear of.
		if none := len(c.quote.Bids) == 0; none && (unserved == nil || c.quote.Hopeless() && !s.hopeless) {
			unserved, s.hopeless, q.Refusals = left[i], c.quote.Hopeless(), slices.Clone(c.quote.Refusals)
		} else if unserved == nil {
			q.Refusals = append(q.Refusals, c.quote.Refusals...)
		}
		usable[i] = b.usable(now, r.job, c.quote)
		for _, a := range usable[i] {
			a.Openings = cores(a.Openings, left[i].Need.CPUs)
			if place, known := places[a.source()]; !known {
				places[a.source()], s.sources = len(s.sources), append(s.sources, a)
			} else if a.Openings.Slots() > s.sources[place].Openings.Slots() {
				s.sources[place] = a
			}
		}
	}
	for i, bids := range usable {
		s.offers[i] = make([]*Answer, len(s.sources))
		for k := range bids {
			s.offers[i][places[bids[k].source()]] = &bids[k]
		}
	}
	var guessed bool
	s.problem, guessed = b.problem(now, r, f, s)
	if unserved == nil {
		q.Bids = slices.Clone(s.sources)
	}
	for i := range q.Bids {
		q.Bids[i].Guessed = guessed
	}
	slices.SortStableFunc(q.Refusals, func(x, y Answer) int { return strings.Compare(x.Site, y.Site) })
	for i, a := range q.Refusals {
		if unserved != nil {
			refusal := *a.Refusal
			refusal.Reason = negotiation.Clip("step " + unserved.Name + ": " + refusal.Reason)
			q.Refusals[i].Refusal = &refusal
		}
	}
	return q
}

// usable returns the bids that a job, which may be nil, stands by. Tasks with nowhere else to go take any.
func (b *Buyer) usable(now time.Time, j *Job, q Quote) []Answer {
	if q = b.sound(now, j, q); j == nil {
		return q.Bids
	}
	dear := func(a Answer) bool {
		return a.Price > j.Ceiling && !slices.ContainsFunc(j.Passages, func(p Passage) bool { return p.takes(a) })
	}
	if bids := slices.DeleteFunc(slices.Clone(q.Bids), dear); len(bids) > 0 && j.Goal != nil && q.policy.Plan == j.policy.Plan {
		return bids
	}
	return q.Bids
}

func cores(slots availability.Openings, each int) availability.Openings {
	cores := slices.Clone(slots)
	for i := range cores {
		cores[i].Slots = min(cores[i].Slots*each, job.MaxTasks)
	}
	return cores
}

// problem describes what is left of a workflow to the planner, and reports whether any task time in it is a guess.
func (b *Buyer) problem(now time.Time, r *round, f *flow, s *survey) (p *schedule.Problem, guessed bool) {
	p = &schedule.Problem{Granularity: r.spec.Granularity, Transfer: b.transfers(s.sources), Steps: make([]schedule.Step, len(f.Steps))}
	for _, a := range s.sources {
		p.Sites = append(p.Sites, schedule.Site{Cores: a.Openings, Name: a.Site, Price: a.Price, Rank: a.rank, Worth: a.worth})
	}
	nowhere, before := make([]schedule.Run, len(s.sources)), []schedule.Run(nil)
	for i := range f.Steps {
		step, out := &f.Steps[i], &p.Steps[i]
		*out = schedule.Step{Tasks: step.Tasks(), Runs: nowhere, Makes: f.makes(i, step), Throttle: step.Throttle}
		if f.Idle(i) == 0 {
			continue
		}
		for _, e := range f.Needs(i) {
			out.Needs = append(out.Needs, schedule.Need{Step: e.Parent, Each: e.Each, Start: e.When == job.WhenRunning, Files: e.As != ""})
		}
		var sent int64
		for in := range step.AllInputs {
			sent += in.Content.Size
		}
		out.Runs = make([]schedule.Run, len(s.sources))
		for k, source := range s.sources {
			a, offered := s.offer(f, i, k)
			if !offered {
				continue
			}
			// What a task holds of memory or GPUs may leave fewer slots than its cores would.
			run := schedule.Run{Cores: max(source.Openings.Slots()/a.Openings.Slots(), 1), Time: a.TaskTime, Cost: a.TaskCost()}
			if guessed = guessed || a.Guessed; sent > 0 && f.Idle(i) == step.Tasks() {
				run.After = p.Transfer(schedule.Nowhere, k, sent)
			}
			out.Runs[k] = run
		}
		if slices.Equal(out.Runs, before) {
			out.Runs = before
		}
		before = out.Runs
	}
	if r.job != nil {
		p.Tasks = r.job.progress(now, f, s)
		r.job.pin(now, f, p, s.sources)
	}
	return p, guessed
}

// progress says which tasks have ended or started, and where. All others are free.
func (j *Job) progress(now time.Time, f *flow, s *survey) []schedule.Task {
	places := map[string]int32{}
	for i, a := range slices.Backward(s.sources) {
		places[a.Site] = int32(i) + 1
	}
	tasks := make([]schedule.Task, len(f.site))
	for n := range tasks {
		if last := &f.last[n]; f.Outcome(n) != graph.Idle {
			tasks[n] = schedule.Task{State: schedule.Settled, Site: places[last.site] - 1, Made: max(last.size, 1)}
		}
	}
	for _, c := range j.contracts {
		for _, r := range c.running {
			takes, _ := f.time(c.Step, c.step(), &Answer{Site: c.Seller, Offer: negotiation.Offer{TaskTime: c.TaskTime}})
			age := min(max(now.Sub(r.At), 0), negotiation.MaxDuration)
			tasks[r.Task] = schedule.Task{State: schedule.Settled, Site: places[c.Seller] - 1, Ends: max(takes-age, takes/10)}
		}
	}
	return tasks
}

// transfers returns the planner's model of the network. Another owner's files pass through the buyer.
func (b *Buyer) transfers(sources []Answer) func(from, to int, bytes int64) time.Duration {
	const turnaround = 5 * time.Millisecond
	names := []string{b.Site}
	for _, a := range sources {
		names = append(names, a.Site)
	}
	speeds, delays := make([][]float64, len(names)), make([]time.Duration, len(names))
	for i, from := range names {
		delays[i] = max(b.lag[from], 0) / 2
		for _, to := range names {
			speed := b.Speed(from, to)
			if b.Foreign(from) || b.Foreign(to) {
				speed = 1 / (1/b.Speed(from, b.Site) + 1/b.Speed(b.Site, to))
			}
			speeds[i] = append(speeds[i], speed)
		}
	}
	return func(from, to int, bytes int64) time.Duration {
		return turnaround + delays[from+1] + delays[to+1] + negotiation.Takes(bytes, speeds[from+1][to+1])
	}
}

// placeFlow plans all that is left of a workflow. Tasks that sellers hold stay there unless moving them is much better.
func (b *Buyer) placeFlow(now time.Time, j *Job, q Quote) Choice {
	f, s := j.flow, q.survey
	if len(s.sources) == 0 || j.policy.Plan == job.Ask {
		f.survey = nil
		return Choice{}
	}
	first := j.Goal == nil
	if first {
		best, goal, err := schedule.NewMenu(s.problem, q.taste()).Choose(j.policy.Plan, q.seen)
		if j.unplanned = ""; err != nil {
			j.unplanned = err.Error()
			return Choice{}
		}
		b.setGoal(j, goal, Choice{s.sources, best})
	}
	chosen := schedule.Make(s.problem, *j.Goal, q.limits)
	if moves := j.moves(s, chosen.Site); len(moves) > 0 {
		best := chosen
		pinned := *s.problem
		pinned.Tasks = j.pins(s)
		inForce := schedule.Make(&pinned, *j.Goal, q.limits)
		if (!first || j.Open) && !j.Goal.Prefers(chosen.Plan, inForce.Plan, q.limits) {
			chosen, moves = inForce, j.moves(s, inForce.Site)
		}
		for _, c := range j.contracts {
			if moves[c] > 0 && b.Members[c.Seller] {
				b.recallFor(now, c, moves[c], best.Finish-inForce.Finish)
			}
		}
	}
	// Steps that were added, and tasks that came back, since the survey wait for the next.
	copy(f.site, chosen.Site)
	f.survey, f.sources, f.lines, f.parked, f.later = s, s.sources, make([]line, len(s.sources)), nil, 0
	f.urgency = slices.Concat(chosen.Urgency, make([]time.Duration, len(f.Steps)-len(chosen.Urgency)))
	for n := len(chosen.Site); n < len(f.site); n++ {
		f.site[n] = schedule.Nowhere
	}
	for _, lot := range j.Pending {
		for step, tasks := range f.ByStep(lot.Tasks) {
			if site := f.site[tasks[0].From]; site != schedule.Nowhere {
				f.later = f.later.Plus(s.problem.Steps[step].Runs[site].Cost.Times(tasks.Len()))
			}
		}
		f.parked = slices.AppendSeq(f.parked, lot.Tasks.All())
	}
	b.unpark(j)
	if b.advance(now, j); len(q.Bids) > 0 && !q.Bids[0].Guessed {
		j.due = now.Add(chosen.Finish)
	}
	return Choice{s.sources, chosen.Plan}
}

// eachHeld visits the tasks that sellers hold and that a survey counts as free, with the place of their source or Nowhere.
func (j *Job) eachHeld(s *survey, visit func(c *contract, task int, site int32)) {
	for _, c := range j.contracts {
		site := int32(slices.IndexFunc(s.sources, func(a Answer) bool { return a.source() == c.source() }))
		for task := range c.Open.Minus(c.Cancelled).All() {
			if task < len(s.problem.Tasks) && s.problem.Tasks[task].State == schedule.Free {
				visit(c, task, site)
			}
		}
	}
}

// moves counts, for each contract, the tasks that a schedule has elsewhere.
func (j *Job) moves(s *survey, sites []int32) map[*contract]int {
	moves := map[*contract]int{}
	j.eachHeld(s, func(c *contract, task int, site int32) {
		if sites[task] != site && sites[task] != schedule.Nowhere {
			moves[c]++
		}
	})
	return moves
}

func (j *Job) pins(s *survey) []schedule.Task {
	tasks := slices.Clone(s.problem.Tasks)
	j.eachHeld(s, func(c *contract, task int, site int32) {
		if site != schedule.Nowhere && s.problem.Steps[c.Step].Runs[site].Cores > 0 {
			tasks[task] = schedule.Task{State: schedule.Pinned, Site: site}
		}
	})
	return tasks
}
