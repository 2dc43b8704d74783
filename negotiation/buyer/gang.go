package buyer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/coalloc"
	"github.com/souk/souk/negotiation/work"
)

// A co-allocation is an array with a task for each part, which no round of bids places. A plan books the cores, and each task
// then gets an ordinary contract at its part's site, so inputs, results and cancellation work as for any task. When one of
// them does not succeed the others are cancelled, and if that one would have been run again, all are.

// maxMisses bounds the slots that a co-allocation books and cannot start in.
const maxMisses = 5

// Gang is the progress of a co-allocation.
type Gang struct {
	// Round is that of the plan for which the contracts were awarded, or zero between attempts. Try is their attempt.
	Round int `msgpack:"round,omitempty"`
	Try   Try `msgpack:"try"`
	// Stopped is set once the parts have been told to stop, and Doomed if the user asked for that.
	Stopped bool `msgpack:"stopped,omitempty"`
	Doomed  bool `msgpack:"doomed,omitempty"`
	Misses  int  `msgpack:"misses,omitempty"`
	// Doublings is how often the limit of its barrier has been doubled.
	Doublings int `msgpack:"doublings,omitempty"`
	// Why is what ended the last attempt.
	Why string `msgpack:"why,omitempty"`
	// Closing is set when nothing more will run, and Over when the job may end.
	Closing bool `msgpack:"closing,omitempty"`
	Over    bool `msgpack:"over,omitempty"`

	plan *coalloc.Plan
	// waits, in a view, is why no part runs.
	waits string
}

func (g *Gang) busy() bool { return g != nil && !g.Over }

func (g *Gang) view(now time.Time) *Gang {
	v := *g
	v.plan, v.waits = nil, g.describe(now, g.plan)
	return &v
}

// waiting is what a view shows.
func (g *Gang) waiting() string {
	if !g.busy() {
		return ""
	}
	return g.waits
}

// gangCores describes the slot for a co-allocation.
func gangCores(spec *job.Spec, step *job.Step, doublings int) job.Spec {
	barrier := min(cmp.Or(step.Booking.Barrier.Duration(), job.DefaultBarrier)<<doublings, job.MaxBarrier)
	cores := coresOf(spec, step, min(cmp.Or(step.Time.Duration(), job.DefaultPartTime)+barrier+coalloc.Spare, job.MaxTime))
	cores.Steps[0].Booking.Barrier, cores.Wishes = job.InSeconds(barrier), job.Wishes{}
	return cores
}

// Forecast is where and when a co-allocation could run.
type Forecast struct {
	coalloc.Placement
	// Refusal is set if there is no slot. Parts may then still have a way to split a total.
	Refusal *negotiation.Refusal
	Sites   []coalloc.Site
}

// Foresee previews a checked spec that is a co-allocation, and calls done, perhaps before it returns.
func (b *Buyer) Foresee(now time.Time, spec *job.Spec, done func(Forecast)) {
	if full := b.fullyBooked(spec.User); full != "" {
		done(Forecast{Refusal: negotiation.Never("%s", full)})
		return
	}
	cores := gangCores(spec, &spec.Steps[0], 0)
	b.preview(now, spec, &spec.Steps[0], &cores.Steps[0], 0, func(now time.Time, need coalloc.Need, sites []coalloc.Site, budget *money.Amount) {
		need.Funds = min(left(budget, 0), b.allowance(spec.User))
		f := Forecast{Sites: sites}
		if f.Placement, f.Refusal = coalloc.Find(now, need, sites); f.Refusal != nil {
			if parts, ok := coalloc.Split(need, sites); ok {
				f.Parts = parts
			}
		}
		done(f)
	})
}

// lead takes a co-allocation a step further, and reports whether it goes on.
func (b *Buyer) lead(now time.Time, j *Job) bool {
	g, p := j.Gang, b.Planner.Plan(j.ID)
	before := *g
	if g.Over && len(j.Pending) == 0 {
		// Only a late result has brought it back.
		return false
	} else if g.Over && j.Ended.IsZero() {
		// The user has asked for a retry.
		b.regroup(j, j.nextTry())
		*g = Gang{}
	}
	if g.Round != 0 {
		b.follow(now, j, p)
	}
	if p = b.Planner.Plan(j.ID); g.Round == 0 {
		b.muster(now, j, p)
	}
	g.plan = b.Planner.Plan(j.ID)
	if before.plan = g.plan; *g != before {
		b.changed.Add(j)
		b.Out.Urgent = true
	}
	if g.Over {
		b.progressed(now, j)
	}
	return !g.Over
}

// muster sees to a job between attempts: it books, awards or ends.
func (b *Buyer) muster(now time.Time, j *Job, p *coalloc.Plan) {
	g := j.Gang
	g.Closing = g.Closing || j.Stopping || len(j.Cancelled) > 0 || j.Skipped != ""
	switch {
	case p != nil && (g.Closing || j.Suspended):
		b.disband(now, p)
	case p != nil && p.State == coalloc.Ended:
		b.Planner.Forget(p)
		b.miss(j, p.Why, p.GaveUp)
	case p != nil && p.Hopeless && g.Doublings > 0:
		// The longer slot may be more than a site or the budget allows.
		b.disband(now, p)
		g.Doublings--
	case p != nil && p.State == coalloc.Booked:
		b.awardParts(now, j, p)
	}
	switch {
	case g.Closing && j.Skipped == "" && len(j.Pending) > 0:
		b.Cancel(now, j, span.Range(0, j.Tasks), false)
		fallthrough
	case g.Closing:
		// Its cost is complete only with the bills.
		g.Over = b.Planner.Unbilled(j.ID, func(site string) bool { return b.Members[site] }) == 0
	case b.Planner.Plan(j.ID) == nil && len(j.Gates) == 0 && !j.Suspended:
		origin := b.origin(j.Number, &j.spec, j.policy)
		b.Planner.Add(now, &coalloc.Plan{Name: j.ID, Origin: origin, Spec: gangCores(&j.spec, &j.layout.Steps[0], g.Doublings)})
	}
}

func (b *Buyer) disband(now time.Time, p *coalloc.Plan) {
	b.Planner.End(now, p, "")
	b.Planner.Forget(p)
}

// miss notes a slot in which the job did not start, and fails it if that has been too often.
func (b *Buyer) miss(j *Job, why string, last bool) {
	g := j.Gang
	if g.Misses, g.Doublings, g.Why = g.Misses+1, g.Doublings+1, why; g.Misses < maxMisses && !last {
		return
	}
	if !last {
		why = fmt.Sprintf("its parts could not start together in %d tries; in the last, %s", g.Misses, why)
	}
	for _, lot := range j.Pending {
		for task := range lot.Tasks.All() {
			r := work.Result{Task: task, Outcome: work.Lost, Note: negotiation.Clip(why)}
			b.fail(j, &r)
			negotiation.Put(&b.Out, taskKey(j.Number, task), Record{State: Failed, Attempt: lot.Try.Attempt, Result: r})
		}
	}
	j.Pending, j.Revision, g.Closing = nil, j.Revision+1, true
}

func (b *Buyer) awardParts(now time.Time, j *Job, p *coalloc.Plan) {
	g, step := j.Gang, &j.layout.Steps[0]
	g.Round, g.Try = p.Round, j.nextTry()
	limit := cmp.Or(step.Time.Duration(), job.DefaultPartTime)
	for rank := range p.Parts {
		part, derived := &p.Parts[rank], *step
		part.Size(&derived, true)
		derived.Time, derived.Each, derived.Booking.Slot = job.InSeconds(limit), step.EachOf(one(rank)), part.Slot.Hold.ID.Number
		offer := negotiation.Offer{TaskTime: limit, Openings: availability.Openings{{Slots: 1, In: p.Start.Sub(now)}}}
		c := b.award(now, j, Answer{Site: part.Site, Epoch: part.Epoch, Offer: offer}, Lot{g.Try, one(rank)}, &derived)
		// The slot says when it starts, and a part that fails cannot be tried elsewhere alone.
		c.Period, c.Wary = negotiation.Period{}, false
	}
	if takes := cmp.Or(step.EstimateAt(""), step.Time.Duration()); takes > 0 {
		j.due = p.Start.Add(takes)
	}
}

// nextTry is the furthest that any pending part has got.
func (j *Job) nextTry() (try Try) {
	for _, lot := range j.Pending {
		try = Try{max(try.Attempt, lot.Try.Attempt), max(try.Failures, lot.Try.Failures), max(try.Losses, lot.Try.Losses)}
	}
	return try
}

// follow stops all parts when one has not succeeded, and when all have ended decides whether they run again.
func (b *Buyer) follow(now time.Time, j *Job, p *coalloc.Plan) {
	g := j.Gang
	went, moved := p != nil && p.Went, p != nil && p.Round != g.Round
	if b.stopWaiting(now, j); !g.Stopped {
		lost := slices.ContainsFunc(j.contracts, func(c *contract) bool { return b.lost(c.Seller) })
		g.Doomed = len(j.Cancelled) > 0 || slices.ContainsFunc(j.contracts, func(c *contract) bool { return !c.Cancelled.Empty() })
		g.Stopped = g.Doomed || lost || len(j.Pending)+len(j.Failed)+j.Unknown > 0 || moved || p == nil || p.State == coalloc.Ended || j.Suspended && !went
		if g.Stopped {
			for _, c := range j.contracts {
				c.Cancelled = c.Open
				b.amend(c)
			}
			if p != nil && !went && !moved {
				// A site that is out of reach may be slow to confirm, and the others must not wait at the barrier meanwhile.
				b.Planner.End(now, p, j.setback())
			}
		}
	}
	if len(j.contracts) > 0 {
		return
	}
	try, why := j.nextTry(), j.setback()
	ran := try.Attempt > g.Try.Attempt
	again := len(j.Failed)+j.Unknown == 0 && j.Done < j.Tasks && !g.Doomed && !j.Stopping &&
		(!went || j.layout.Steps[0].Repeatable() || try.Failures > g.Try.Failures)
	if p != nil && (!moved || !again) {
		why = cmp.Or(p.Why, why)
		b.disband(now, p)
	}
	if g.Round, g.Stopped, g.Closing = 0, false, !again; !again {
		return
	}
	try = Try{g.Try.Attempt, max(try.Failures, g.Try.Failures), max(try.Losses, g.Try.Losses)}
	if went || ran {
		try.Attempt++
	}
	clear(j.shunned)
	if b.regroup(j, try); ran {
		g.Why = why
	} else if !moved && !j.Suspended {
		b.miss(j, why, false)
	}
}

// setback says why a site has given a part back.
func (j *Job) setback() string {
	for _, site := range slices.Sorted(maps.Keys(j.shunned)) {
		if reason := j.shunned[site].reason; reason != "" {
			return site + ": " + reason
		}
	}
	return "a part failed, or missed the start"
}

// regroup makes every part pending, whatever became of it.
func (b *Buyer) regroup(j *Job, try Try) {
	for task := range j.Tasks {
		_, pending := j.Pending.find(task)
		if _, cancelled := j.Cancelled.find(task); !pending && !cancelled {
			b.Out.Delete(taskKey(j.Number, task))
		}
	}
	for site, tally := range j.Sites {
		tally.Done = 0
		j.Sites[site] = tally
	}
	j.Done, j.Unknown, j.Failed, j.Cancelled, j.Pending = 0, 0, nil, nil, Lots{{try, span.Range(0, j.Tasks)}}
}

func (g *Gang) describe(now time.Time, p *coalloc.Plan) string {
	var text string
	switch {
	case g.Stopped || g.Closing:
		return "its parts are stopping"
	case p == nil || p.Went:
		return ""
	case p.State == coalloc.Seeking:
		text = cmp.Or(p.Why, "it is looking for a common slot")
	case p.State != coalloc.Booked:
		text = "it is holding a common slot"
	case now.Before(p.Start):
		var parts []string
		for _, part := range p.Parts {
			parts = append(parts, fmt.Sprintf("%s:%d", part.Site, part.CPUs))
		}
		text = fmt.Sprintf("it has booked %s from %s, %s", strings.Join(parts, ","), p.Start.Local().Format("2006-01-02 15:04:05 MST"), Certainty(p.Sure()))
	default:
		text = "its parts wait at the barrier for " + strings.Join(p.Lagging(coalloc.AtBarrier), ", ")
	}
	if g.Why != "" {
		text += "; it is being tried again, after this: " + g.Why
	}
	return text
}

// Certainty is the word for a start that is sure, or is not.
func Certainty(sure bool) string {
	if sure {
		return "guaranteed"
	}
	return "forecast"
}
