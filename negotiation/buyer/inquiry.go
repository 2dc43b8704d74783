package buyer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// A command that fails is the user's business, unless one site fails what others complete. So the seller of a wary
// contract stops when all that it has started has failed, and the buyer holds the verdict on those failures for a while.
// If the step works elsewhere they run once more; otherwise they stand. A site that was found out gets one task now
// and then, until it completes one.

// Inquiry is the failures of one step at one site since its last success there.
type Inquiry struct {
	Step int    `msgpack:"step"`
	Site string `msgpack:"site"`
	// Held is the tasks whose failure does not count yet, with their next tries, and Exits the same by exit code.
	Held  Lots             `msgpack:"held,omitempty"`
	Exits map[int]span.Set `msgpack:"exits,omitempty"`
	// Failures includes those of tasks that are not held. The last came At, and the longest took Took.
	Failures int           `msgpack:"failures"`
	At       time.Time     `msgpack:"at"`
	Took     time.Duration `msgpack:"took"`
	Cost     money.Amount  `msgpack:"cost,omitempty"`
	Rate     money.Amount  `msgpack:"rate,omitempty"`
	// Since is the start of the first, by the site's clock.
	Since time.Time `msgpack:"since"`
	// Stopped is set once the site has given the step up. Again is the tasks that then run elsewhere, until one has shown who was at fault.
	Stopped bool     `msgpack:"stopped,omitempty"`
	Again   span.Set `msgpack:"again,omitempty"`

	// alone is since when the site has been the only one to bid.
	alone time.Time
}

// wary reports whether a site should stop if it fails everything: only if another could take over.
func (b *Buyer) wary(now time.Time, j *Job, step int, site string) bool {
	return !j.Fallible && j.layout.Steps[step].Tasks() > enough &&
		slices.ContainsFunc(j.quote.Bids, func(a Answer) bool { return a.Site != site && !j.doubts(now, a.Site) })
}

func (j *Job) held() (n int) {
	for _, q := range j.Inquiries {
		n += q.Held.Len()
	}
	return n
}

// underInquiry reports whether a site is to get no more of a step until its running tasks have shown something.
func (j *Job) underInquiry(site string, step *job.Step) bool {
	return slices.ContainsFunc(j.Inquiries, func(q *Inquiry) bool {
		return q.Site == site && !q.Stopped && q.Failures >= enough && j.layout.Steps[q.Step].Name == step.Name
	})
}

// resumeInquiries goes on with the inquiries of a job that was loaded.
func (b *Buyer) resumeInquiries(j *Job) {
	for _, q := range j.Inquiries {
		if b.Clock.Set(&j.watch, j.Submitted); q.Stopped {
			j.bar(q.At, q)
		}
	}
}

func (q *Inquiry) finding() string { return fmt.Sprintf("it failed %d tasks in a row", q.Failures) }

// suspect takes a failure, and reports whether it holds the task. One that has a retry left needs no holding.
func (b *Buyer) suspect(now time.Time, c *contract, r *work.Result, retried bool) bool {
	j, task := c.job, one(r.Task)
	next := Try{c.Try.Attempt + 1, c.Try.Failures, c.Try.Losses + 1}
	if c.Probe && !c.Cancelled.Has(r.Task) {
		j.distrust(now, c.Seller, j.shunned[c.Seller].reason)
		b.requeue(c, next, task, nil)
		return true
	}
	for _, q := range j.Inquiries {
		if q.Again.Has(r.Task) {
			if q.Again = q.Again.Minus(task); q.Again.Empty() {
				b.acquit(j)
			}
			return false
		}
	}
	// Where the step has worked, a first retry tells whether the site has broken, and costs no more.
	if !c.Wary || j.Fallible || r.Outcome != work.Exited || retried && c.Try.Failures == 0 && j.Sites[c.Seller].Done > 0 {
		return false
	}
	i := slices.IndexFunc(j.Inquiries, func(q *Inquiry) bool { return q.Step == c.Step && q.Site == c.Seller && q.Again.Empty() })
	if i < 0 {
		i, j.Inquiries = len(j.Inquiries), append(j.Inquiries, &Inquiry{Step: c.Step, Site: c.Seller, Since: r.Started})
	}
	q := j.Inquiries[i]
	q.Failures, q.At, q.Took, q.Cost, q.Rate = q.Failures+1, now, max(q.Took, r.Took), c.agreed(c.Guess), c.Rate
	if retried || c.Try.Losses > 0 || !c.step().Repeatable() || c.Cancelled.Has(r.Task) {
		return false
	}
	if q.Exits == nil {
		q.Exits = map[int]span.Set{}
	}
	q.Held, q.Exits[r.Exit] = q.Held.with(next, task), q.Exits[r.Exit].Union(task)
	b.mark(j, task, graph.Running)
	return true
}

// vindicate takes a success. That of a task from before a site's failures does not speak for the site.
func (b *Buyer) vindicate(now time.Time, c *contract, r *work.Result) {
	j := c.job
	if c.Probe {
		b.want(j)
	}
	cleared := !c.Period.From.Before(j.shunned[c.Seller].stopped)
	if cleared {
		delete(j.shunned, c.Seller)
	}
	for _, q := range slices.Clone(j.Inquiries) {
		if q.Site == c.Seller && q.Step == c.Step && cleared && (q.Failures < enough || r.Started.After(q.Since.Add(-time.Second))) {
			b.dismiss(j, q)
		} else if q.Again.Has(r.Task) {
			b.lessons.attempted(now, q.Site, false)
			b.dismiss(j, q)
		}
	}
}

// stop notes that a site has given a step up, because of its failures.
func (j *Job) stop(now time.Time, site string, step int) {
	for _, q := range j.Inquiries {
		if q.Site == site && q.Step == step && !q.Stopped {
			q.Stopped = true
			j.bar(now, q)
		}
	}
}

// bar keeps a job from an inquiry's site, even if no other bids.
func (j *Job) bar(now time.Time, q *Inquiry) {
	j.distrust(now, q.Site, q.finding())
	s := j.shunned[q.Site]
	s.stopped = now
	j.shunned[q.Site] = s
}

// barred reports whether a site has been found to fail the job's tasks.
func (j *Job) barred(now time.Time, site string) bool {
	return j.doubts(now, site) && !j.shunned[site].stopped.IsZero()
}

// friendless reports whether no other site is to be expected to try the step of an inquiry.
func (j *Job) friendless(now time.Time, q *Inquiry) bool {
	const patience = 2 * time.Minute
	other := func(a Answer) bool { return !j.barred(now, a.Site) && a.Site != q.Site }
	quote := j.quoteFor(q.Step)
	if len(quote.Bids) == 0 || slices.ContainsFunc(quote.Bids, other) {
		q.alone = time.Time{}
		return false
	}
	q.alone = cmp.Or(q.alone, now)
	return now.Sub(q.alone) > patience || !slices.ContainsFunc(quote.Refusals, func(a Answer) bool { return other(a) && !a.Refusal.Final })
}

// dismiss ends an inquiry. The failures that it holds stand.
func (b *Buyer) dismiss(j *Job, q *Inquiry) {
	for _, exit := range slices.Sorted(maps.Keys(q.Exits)) {
		for task := range q.Exits[exit].All() {
			b.fail(j, &work.Result{Task: task, Exit: exit})
			j.Revision++
		}
	}
	j.Inquiries = slices.DeleteFunc(j.Inquiries, func(other *Inquiry) bool { return other == q })
	b.changed.Add(j)
}

// acquit ends a job's inquiries for good: it is the command that fails.
func (b *Buyer) acquit(j *Job) {
	for _, q := range slices.Clone(j.Inquiries) {
		if q.Stopped {
			delete(j.shunned, q.Site)
		}
		b.dismiss(j, q)
	}
	j.Fallible = true
	b.want(j)
}

// patience is how long a task must have run to be past the point at which those of the inquiry failed.
func (q *Inquiry) patience() time.Duration { return 2*q.Took + 5*time.Second }

// judgeSites brings a job's inquiries to a verdict where it can, and probes the sites that are due.
func (b *Buyer) judgeSites(now time.Time, j *Job) {
	if len(j.Inquiries) > 0 {
		for _, q := range slices.Clone(j.Inquiries) {
			if q.Again.Empty() && !j.Fallible {
				b.judgeSite(now, j, q)
			}
		}
		b.progressed(now, j)
	}
	for _, site := range slices.Sorted(maps.Keys(j.shunned)) {
		if j.doubts(now, site) && j.flow == nil && j.placeable() {
			b.probe(now, j, site)
		}
	}
}

func (b *Buyer) judgeSite(now time.Time, j *Job, q *Inquiry) {
	var here, elsewhere bool
	works := j.doneElsewhere(q.Step, q.Site)
	for _, c := range j.contracts {
		if c.Step == q.Step && c.Seller == q.Site {
			here = true
		} else if c.Step == q.Step {
			elsewhere = true
			works = works || slices.ContainsFunc(b.runners(now, c), func(t laggard) bool { return t.ran > q.patience() })
		}
	}
	if !here && q.Failures >= enough {
		j.stop(now, q.Site, q.Step)
	}
	pending, _ := j.Pending.split(j.layout.Tasks(q.Step))
	stopped := 0
	for _, other := range j.Inquiries {
		if other.Stopped && other.Step == q.Step {
			stopped++
		}
	}
	switch more := elsewhere || len(pending) > 0; {
	case q.Stopped && works:
		b.convict(now, j, q)
	case q.Stopped && (!more && !here || stopped >= enough || !elsewhere && j.friendless(now, q)):
		b.acquit(j)
	case q.Stopped:
		b.Clock.SetBy(&j.watch, now.Add(min(q.patience()/4, maxReview)))
	case !here && !more || !now.Before(q.At.Add(q.patience())):
		b.dismiss(j, q)
	default:
		b.Clock.SetBy(&j.watch, q.At.Add(q.patience()))
	}
}

// convict runs an inquiry's tasks again.
func (b *Buyer) convict(now time.Time, j *Job, q *Inquiry) {
	for _, lot := range q.Held {
		j.Pending, q.Again = j.Pending.with(lot.Try, lot.Tasks), q.Again.Union(lot.Tasks)
		b.mark(j, lot.Tasks, graph.Idle)
	}
	if q.Held, q.Exits = nil, nil; q.Again.Empty() {
		// Failures that were not held only because their tasks had had a second chance prove nothing.
		if step := &j.layout.Steps[q.Step]; step.Retries > 0 || !step.Repeatable() {
			b.lessons.attempted(now, q.Site, false)
		}
		b.dismiss(j, q)
		return
	}
	j.depart(departure{why{cause: advice.Failure, reason: q.finding() + ", and they work elsewhere"}, q.Site, q.Again, q.Cost, q.Rate})
	b.want(j)
}

// distrust keeps a job from a site while any other bids, and sets the time of the next probe.
func (j *Job) distrust(now time.Time, site, reason string) {
	s := j.shunned[site]
	s.reason, s.probeAt = reason, now.Add(negotiation.Backoff(s.probes, 2*time.Second, 5*time.Minute))
	s.doubted, s.probes, s.probing = s.probeAt.Add(negotiation.Backoff(s.probes, time.Minute, time.Hour)), s.probes+1, false
	j.shunned[site] = s
}

// probe sends one waiting task to a site that is in doubt, when its time has come.
func (b *Buyer) probe(now time.Time, j *Job, site string) {
	s := j.shunned[site]
	if now.Before(s.probeAt) {
		b.Clock.SetBy(&j.watch, s.probeAt)
		return
	}
	b.Clock.SetBy(&j.watch, now.Add(min(max(now.Sub(s.probeAt), time.Second), maxReview)))
	if j.openAt(site) > 0 {
		// Until it has answered the doubt lasts, but the job's end does not wait for its queue.
		s.doubted = later(s.doubted, now.Add(2*maxReview))
		j.shunned[site] = s
		for _, c := range j.contracts {
			if c.Probe && c.unstarted() > 0 && j.unstarted() <= enough {
				b.recall(c, job.MaxTasks)
			}
		}
		return
	}
	i := slices.IndexFunc(j.quote.Bids, func(a Answer) bool { return a.Site == site && a.Price <= j.Ceiling })
	k := slices.IndexFunc(j.contracts, func(c *contract) bool {
		return c.unstarted() > enough && c.Try.Losses == 0 && !c.Pinned && c.step().Repeatable() && !c.condemned()
	})
	if i < 0 || k < 0 {
		return
	}
	c, a := j.contracts[k], j.quote.Bids[i]
	s.probeAt, s.probing = now.Add(maxReview), true
	j.shunned[site] = s
	b.recall(c, 1)
	c.Leaving, c.why = &Passage{Site: a.Site, Route: a.Route, Price: a.Price, At: now, Awaited: 1, Probe: true}, nil
}
