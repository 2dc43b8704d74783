package buyer

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/schedule"
	"github.com/souk/souk/market/span"
)

// Every move is a recall, or for running tasks a vacate, and an award of what comes back. Advice adds only where the tasks
// are to go, and a record of why they went.

// Passage is tasks that are to go to one source, if it still bids for no more than Price.
type Passage struct {
	Site  string       `msgpack:"site"`
	Route string       `msgpack:"route,omitempty"`
	Price money.Amount `msgpack:"price,omitempty"`
	At    time.Time    `msgpack:"at"`
	// Tasks is those that have come back. Those that were vacated are to follow, and so are Awaited of the others.
	Tasks   span.Set `msgpack:"tasks,omitempty"`
	Awaited int      `msgpack:"awaited,omitempty"`
	// Probe is set if they only try whether the site works again.
	Probe bool `msgpack:"probe,omitempty"`
}

func (p *Passage) takes(a Answer) bool {
	return a.source() == source{p.Site, p.Route} && a.Price <= p.Price
}

// move takes the tasks of some advice from their site, and reports whether any was still there.
func (b *Buyer) move(now time.Time, j *Job, n *counsel) (some bool) {
	waiting := n.Tasks - n.Running.Len()
	for _, c := range slices.Backward(j.contracts) {
		if c.source() != (source{n.From, n.FromRoute}) {
			continue
		}
		running, recalled := c.Open.Intersect(n.Running).Minus(c.Vacated), min(waiting, c.unstarted())
		if c.Pinned || c.Follows != nil {
			recalled = 0
		}
		if running.Empty() && recalled == 0 {
			continue
		}
		if waiting -= recalled; recalled > 0 {
			b.recall(c, recalled)
		} else if c.step().Throttle > 0 {
			// Its waiting tasks would take the lanes that the move needs.
			b.recall(c, job.MaxTasks)
		}
		if n.Cause == advice.Slowdown || !c.step().Checkpoint {
			j.Moved = j.Moved.Union(running)
		}
		if n.Cause == advice.Slowdown {
			for _, t := range b.runners(now, c) {
				j.slowed[c.Seller] = max(j.slowed[c.Seller], t.ran)
			}
		}
		if c.Leaving == nil || c.Leaving.Site != n.To {
			c.Leaving = &Passage{Site: n.To, Route: n.ToRoute}
		}
		c.Leaving.Price, c.Leaving.Awaited, c.why, some = n.Price, c.Leaving.Awaited+recalled, nil, true
		c.Leaving.At = now
		b.vacate(c, running)
	}
	return some
}

// why is the reason for which a contract's tasks come back. Its cause is empty if that depends on where they go.
type why struct {
	at         time.Time
	cause      advice.Cause
	reason     string
	timeChange time.Duration
}

// departure is pending tasks that have left a site for a reason, and what each was to cost there.
type departure struct {
	why
	site       string
	tasks      span.Set
	cost, rate money.Amount
}

// recallFor takes tasks back because a plan that ends later by timeChange has them elsewhere.
func (b *Buyer) recallFor(now time.Time, c *contract, tasks int, timeChange time.Duration) {
	j := c.job
	w := &why{at: now, timeChange: timeChange}
	switch w.cause, w.reason = b.ailment(now, c, j.quoteFor(c.Step)); {
	case w.cause != "":
	case !j.spec.Deadline.IsZero() && j.due.After(j.spec.Deadline), !j.spec.Deadline.IsZero() && timeChange < 0 && now.Sub(j.spec.Deadline) > timeChange:
		w.cause, w.reason = advice.Deadline, "the job would miss its deadline"
	case j.shortfall() > 0:
		w.cause, w.reason = advice.Budget, "the job would pass its budget"
	}
	if c.Open.Intersect(c.Vacated).Empty() {
		c.Leaving = nil
	}
	c.why = w
	b.recall(c, tasks)
}

// returned notes where tasks that have come back from a contract are to go, or why they came.
func (b *Buyer) returned(c *contract, tasks span.Set, w *why) {
	j := c.job
	if p := c.Leaving; p != nil && w == nil {
		recalled := tasks.Minus(c.Vacated).First(p.Awaited)
		bound := recalled.Union(tasks.Intersect(c.Vacated))
		p.Awaited, tasks = p.Awaited-recalled.Len(), tasks.Minus(bound)
		if last := len(j.Passages) - 1; last >= 0 && j.Passages[last].At.Equal(p.At) && j.Passages[last].Site == p.Site && j.Passages[last].Route == p.Route {
			j.Passages[last].Tasks = j.Passages[last].Tasks.Union(bound)
		} else if !bound.Empty() {
			j.Passages = append(j.Passages, *p)
			j.Passages[last+1].Tasks = bound
		}
	}
	if w = cmp.Or(w, c.why); w != nil && !tasks.Empty() {
		j.depart(departure{*w, c.Seller, tasks, c.agreed(c.Guess), c.Rate})
	}
}

func (j *Job) depart(d departure) {
	if last := len(j.departures) - 1; last >= 0 && j.departures[last].site == d.site && j.departures[last].cause == d.cause {
		j.departures[last].tasks = j.departures[last].tasks.Union(d.tasks)
	} else {
		j.departures = append(j.departures, d)
	}
}

// arrived records, as advice that was used, the move of those of a new contract's tasks that left another site for a cause.
func (b *Buyer) arrived(now time.Time, c *contract, to Answer) {
	j := c.job
	var rest []departure
	for _, d := range j.departures {
		tasks := d.tasks.Intersect(c.Open)
		if d.tasks = d.tasks.Minus(tasks); !d.tasks.Empty() {
			rest = append(rest, d)
		}
		if d.cause == "" {
			d.cause, d.reason = b.novelty(j, to.Site)
		}
		if tasks.Empty() || d.cause == "" || d.site == to.Site {
			continue
		}
		n := &counsel{ToRoute: to.Route, Placed: true, Advice: advice.Advice{
			Cause: d.cause, Reason: d.reason, From: d.site, To: to.Site, Tasks: tasks.Len(), Named: tasks, TimeChange: d.timeChange,
			CostChange: advice.CostChange(tasks.Len(), d.cost, d.rate, to.TaskCost(), to.Rate),
		}}
		state := advice.Used
		if d.cause == advice.Failure {
			// They were to end when the plan did.
			n.TimeChange = max(now.Add(to.Openings[0].In+to.TaskTime).Sub(later(j.due, now)), 0)
			if short := j.shortfall(); short > 0 && n.CostChange > 0 {
				state, n.Budget = advice.Proposed, raised(*j.policy.Budget, short)
			}
		}
		b.note(now, j, n, state)
	}
	j.departures = rest
}

// pass awards an array's tasks that were sent somewhere. If that site's bid no longer holds, the plan places them.
func (b *Buyer) pass(now time.Time, j *Job, q Quote) {
	for _, p := range j.Passages {
		i := slices.IndexFunc(q.Bids, p.takes)
		if i < 0 {
			continue
		}
		bound, rest := j.Pending.split(p.Tasks)
		before := len(j.contracts)
		j.Pending = slices.Concat(bound, rest)
		b.awardPending(now, j, q.Bids[i], bound.Len())
		for _, c := range j.contracts[before:] {
			c.Pinned, c.Probe = true, p.Probe
		}
	}
	j.Passages = nil
}

// unpin leaves to the plan again the tasks that were sent to a site whose queue has since stalled.
func (b *Buyer) unpin(now time.Time, j *Job, q Quote) {
	for _, c := range j.contracts {
		if !c.Pinned || c.Probe {
			continue
		}
		if cause, _ := b.ailment(now, c, q); cause == advice.Queue || cause != "" && now.Sub(c.Period.From) > stayAway {
			c.Pinned = false
			b.amended.Add(c)
		}
	}
}

// pin holds a workflow's tasks that were sent somewhere to that place, until they have started, or for a while.
func (j *Job) pin(now time.Time, f *flow, p *schedule.Problem, sources []Answer) {
	j.Passages = slices.DeleteFunc(j.Passages, func(passage Passage) bool {
		site, waiting := slices.IndexFunc(sources, passage.takes), false
		for task := range passage.Tasks.All() {
			if site >= 0 && task < len(p.Tasks) && f.Outcome(task) == graph.Idle && p.Steps[j.layout.StepOf(task)].Runs[site].Cores > 0 {
				p.Tasks[task], waiting = schedule.Task{State: schedule.Pinned, Site: int32(site)}, true
			}
		}
		return !waiting || now.Sub(passage.At) > stayAway
	})
}
