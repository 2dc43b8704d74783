package buyer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// A job's running tasks are watched with what the buyer knows already. Only a worry makes it ask for bids (counsel.go).

// pace is how long the tasks of one step that succeeded took.
type pace struct {
	done              int
	shortest, longest time.Duration
}

// stepAt is a step at a site, or with no site anywhere.
type stepAt struct {
	step int
	site string
}

// enough is how many tasks it takes to make a pattern.
const enough = 3

func (j *Job) timed(c *contract, took time.Duration) {
	if j.layout.Steps[c.Step].Tasks() == 1 {
		return
	}
	for _, key := range []stepAt{{c.Step, c.Seller}, {c.Step, ""}} {
		p := j.paces[key]
		j.paces[key] = pace{p.done + 1, min(cmp.Or(p.shortest, took), took), max(p.longest, took)}
	}
	if p := j.paces[stepAt{c.Step, c.Seller}]; p.done > enough && p.longest < p.shortest+p.shortest/2 {
		j.usual[c.Step] = min(cmp.Or(j.usual[c.Step], p.longest), p.longest)
	} else if p.longest > 2*p.shortest && p.shortest < 2*j.usual[c.Step] {
		delete(j.usual, c.Step)
	}
	if took < j.slowed[c.Seller] {
		delete(j.slowed, c.Seller)
	}
}

// doneElsewhere reports whether a task of a step has succeeded at another site than this one.
func (j *Job) doneElsewhere(step int, site string) bool {
	return j.paces[stepAt{step, ""}].done > j.paces[stepAt{step, site}].done
}

// expected is the longest that a task of the contract should take. It is zero unless the user has said, or the step's
// tasks have proved alike: other jobs, and tasks that differ, are no ground to stop one.
func (c *contract) expected() time.Duration {
	step := c.step()
	here, all := c.job.paces[stepAt{c.Step, c.Seller}], c.job.paces[stepAt{c.Step, ""}]
	switch told := step.EstimateAt(c.Seller); {
	case step.Estimate[c.Seller] > 0:
		return max(told, here.longest)
	case told > 0 || c.job.usual[c.Step] > 0:
		return max(told, all.longest)
	}
	return 0
}

// takes is how long a task of the contract is likely to take, or zero if only a guess could say.
func (c *contract) takes() time.Duration {
	f := c.job.flow
	if f == nil {
		return cmp.Or(c.job.measured(c.Seller), c.TaskTime)
	}
	if t, guessed := f.time(c.Step, c.step(), &Answer{Site: c.Seller}); !guessed {
		return t
	}
	return c.TaskTime
}

// ranFor is how long a running task's attempt has taken so far.
func (b *Buyer) ranFor(now time.Time, c *contract, r negotiation.Started) time.Duration {
	var ahead time.Duration
	if report, heard := b.Reports[c.Seller]; heard && c.Seller != b.Site {
		ahead = report.Clock.Sub(report.At)
	}
	return max(min(now.Add(ahead).Sub(r.At), now.Sub(c.Period.From)), 0)
}

// worry is running tasks of one contract that might do better elsewhere.
type worry struct {
	*contract
	cause  advice.Cause
	reason string
	// tasks has those that would end last first.
	tasks []laggard
	// unsure is set if the tasks themselves may be the cause, so that only the user can tell whether a restart helps.
	unsure bool
}

// laggard is a running task. Left is the work that it has left, and ends when it should be expected to end where it is.
type laggard struct {
	number          int
	ran, left, ends time.Duration
}

// runners lists the running tasks of a contract that are not on their way out.
func (b *Buyer) runners(now time.Time, c *contract) (tasks []laggard) {
	for _, r := range c.running {
		if !c.Vacated.Has(r.Task) && !c.Cancelled.Has(r.Task) {
			tasks = append(tasks, laggard{number: r.Task, ran: c.Carried[r.Task] + b.ranFor(now, c, r)})
		}
	}
	return tasks
}

// worries lists what is wrong with a job's running tasks.
func (b *Buyer) worries(now time.Time, j *Job) (worries []worry) {
	overdue := map[string]int{}
	for _, c := range j.contracts {
		if len(c.running) == 0 || !b.Members[c.Seller] || !c.step().Repeatable() && !c.step().Checkpoint {
			continue
		}
		w := b.endangered(now, c)
		if len(w.tasks) == 0 {
			w = b.slowed(now, c)
			overdue[c.Seller] += len(w.tasks)
		}
		if len(w.tasks) > 0 {
			slices.SortStableFunc(w.tasks, func(x, y laggard) int { return cmp.Compare(y.ends, x.ends) })
			worries = append(worries, w)
		}
	}
	for i := range worries {
		// Several late tasks at one site, while another has kept time, point at the site.
		w := &worries[i]
		w.unsure = w.unsure && (w.cause != advice.Slowdown || overdue[w.Seller] < 2 || !j.doneElsewhere(w.Step, w.Seller))
	}
	return worries
}

// hazardous says why a contract's site is too great a risk, if it is, and the chance that it fails a task.
func (b *Buyer) hazardous(now time.Time, c *contract) (reason string, chance float64) {
	wish := c.job.spec.Availability
	if wish == 0 && !b.endangers(c.Seller) {
		return "", 0
	}
	index := b.Index(now, c.Seller)
	if reason = belowLevel(index, wish); reason == "" && index.Failing() {
		reason = fmt.Sprintf("its availability is %s", index)
	}
	return reason, 1 - index.Level()
}

func (b *Buyer) endangered(now time.Time, c *contract) worry {
	w := worry{contract: c, cause: advice.Availability}
	reason, chance := b.hazardous(now, c)
	downIn, announced := b.Reports[c.Seller].DownIn(now)
	if reason == "" && !announced {
		return w
	}
	step, takes, index := c.step(), c.takes(), b.Index(now, c.Seller)
	index[availability.Announced] = 0
	otherwiseFit := !index.Failing() && belowLevel(index, c.job.spec.Availability) == ""
	for _, t := range b.runners(now, c) {
		// Of a task that has outlived its time, or has none, all that is known is how long it has run.
		known := takes > t.ran
		if t.left = max(t.ran, c.Guess); known {
			t.left = takes - t.ran
		}
		risk := chance
		switch {
		case known && t.left < takes/20+moveTakes:
			continue
		case announced && known && t.left < downIn && otherwiseFit:
			continue
		case reason == "" && (step.Checkpoint || !known || t.left < downIn):
			continue
		case reason == "", step.Checkpoint:
			risk = 1
		}
		// A failure costs the wait until it is believed, and the work so far.
		t.ends = t.left + time.Duration(risk*float64(b.lostAfter+t.ran+t.left))
		w.tasks, w.unsure = append(w.tasks, t), w.unsure || !step.Checkpoint && c.job.Moved.Has(t.number)
	}
	w.reason = cmp.Or(reason, "it goes down in "+job.FormatBrief(downIn))
	return w
}

// A task is overdue at so many times its expected time, or at twice a rough estimate.
const overdueAt = 1.5

func (b *Buyer) slowed(now time.Time, c *contract) worry {
	w := worry{contract: c, cause: advice.Slowdown}
	expected, j, step := c.expected(), c.job, c.step()
	if expected == 0 || j.Uneven {
		return w
	}
	tasks := slices.DeleteFunc(b.runners(now, c), func(t laggard) bool {
		// One that was suspended has not run all that time.
		return j.Moved.Has(t.number) || !c.Continued.IsZero() && t.ran-c.Carried[t.number] > now.Sub(c.Continued)
	})
	var oldest time.Duration
	for _, t := range tasks {
		oldest = max(oldest, t.ran)
	}
	told, here := step.Estimate[c.Seller] > 0, j.paces[stepAt{c.Step, c.Seller}]
	due, usual := 2*expected, cmp.Or(step.Estimate[c.Seller].Duration(), j.usual[c.Step])
	if usual > 0 {
		due = time.Duration(overdueAt * float64(expected))
	}
	for _, t := range tasks {
		switch {
		case oldest > due && t.ran > expected && t.ran > oldest-oldest/5:
			// A late task is taken to be half done. Those that started together are judged together.
			t.left, w.unsure = oldest, !told && !step.Checkpoint
			w.reason = fmt.Sprintf("tasks that should take %s have run for %s", job.FormatBrief(expected), job.FormatBrief(oldest))
		case oldest <= due && here.done >= enough && here.shortest > t.ran && usual > 0 && here.shortest > 2*usual:
			t.left = here.shortest - t.ran
			w.reason = slower(usual, here.shortest)
		default:
			continue
		}
		t.ends = t.left
		w.tasks = append(w.tasks, t)
	}
	return w
}

func slower(should, takes time.Duration) string {
	return fmt.Sprintf("tasks that should take %s take %s there", job.FormatBrief(should), job.FormatBrief(takes))
}

// uneven notes a task that was moved for being slow and is as slow where it went: such a job's tasks just differ.
func (b *Buyer) uneven(c *contract, task int, ran time.Duration) {
	if j := c.job; !j.Uneven && j.Moved.Has(task) && c.Pinned && float64(ran) > overdueAt*float64(c.Guess)+float64(moveTakes) {
		j.Uneven = true
		b.changed.Add(j)
	}
}

// keepWatch sees to it that a contract's running tasks are looked at before they can be overdue.
func (b *Buyer) keepWatch(now time.Time, c *contract) {
	if expected := c.expected(); expected > 0 && len(c.job.contracts) > 0 {
		b.Clock.SetBy(&c.job.watch, now.Add(min(max(expected/8, minReview), maxReview)))
	}
}

// examine is a job's regular look at its tasks.
func (b *Buyer) examine(now time.Time, j *Job) {
	if b.judgeSites(now, j); !j.placeable() {
		return
	}
	for _, c := range j.contracts {
		if len(c.running) == 0 {
			continue
		}
		b.keepWatch(now, c)
		for _, t := range b.runners(now, c) {
			b.uneven(c, t.number, t.ran)
		}
	}
	// Asking again and again for a task that nothing can help would only load the sellers.
	if slices.ContainsFunc(b.worries(now, j), func(w worry) bool { return now.Sub(j.reviewed) > w.tasks[0].ran/8 }) {
		b.want(j)
	}
}

// troubled counts, by step, the tasks that need bids though they have started.
func (b *Buyer) troubled(now time.Time, j *Job) map[int]int {
	var tasks map[int]int
	add := func(step, n int) {
		if tasks == nil {
			tasks = map[int]int{}
		}
		tasks[step] += n
	}
	for _, w := range b.worries(now, j) {
		add(w.Step, len(w.tasks))
	}
	for _, c := range j.contracts {
		if b.overdue(c.Seller) {
			add(c.Step, len(c.running))
		}
	}
	return tasks
}

func numbers(tasks []laggard) span.Set {
	list := make([]int, len(tasks))
	for i, t := range tasks {
		list[i] = t.number
	}
	return span.Of(list...)
}
