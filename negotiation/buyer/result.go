package buyer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// maxLosses is how often sites may lose a task before it fails: by then the task is the likelier cause.
const maxLosses = 10

// Record is a task's last attempt. It says what became of the task only if the task has ended.
type Record struct {
	State   State       `msgpack:"state"`
	Site    string      `msgpack:"site"`
	Attempt int         `msgpack:"attempt"`
	Result  work.Result `msgpack:"result"`
	// Returns is set if the result's Kept comes back to the user.
	Returns bool `msgpack:"returns,omitempty"`
}

func taskKey(job uint64, task int) string {
	return key(tasksKey, job) + "/" + negotiation.Padded(uint64(task))[4:]
}

// accept applies an entry. Whatever in it is not open in the contract is stale or false, and is ignored.
func (b *Buyer) accept(now time.Time, c *contract, e *negotiation.Entry) {
	if c.Open.Empty() {
		return
	}
	j := c.job
	pending, timed, bill := j.Pending.Len(), j.measured("") > 0, c.Receipt.Bill
	b.checkpointed(c, e)
	for _, r := range e.Results {
		if task := span.Range(r.Task, r.Task+1); c.Open.Has(r.Task) {
			c.Open = c.Open.Minus(task)
			b.result(now, c, r)
		}
	}
	if returned := c.Open.Intersect(e.Returned); !returned.Empty() {
		c.Open = c.Open.Minus(returned)
		b.requeue(c, c.Try, returned, nil)
		if e.Failing {
			j.stop(now, c.Seller, c.Step)
		} else if !b.doubt(c, e.Lacking) && e.Declined != "" {
			j.shun(now, c.Seller, e.Declined)
		}
	}
	if lost := c.Open.Intersect(e.Lost); !lost.Empty() {
		c.Open = c.Open.Minus(lost)
		b.lose(now, c, lost, work.Result{Outcome: work.Lost, Exit: 1, Note: e.Loss}, false)
	}
	if c.Receipt.Bill != bill {
		b.Post(now, negotiation.Bought, c.key(), &c.Entry, c.Receipt.Bill, 0)
		b.spend(j.User, c.Receipt.Bill.Charge-bill.Charge)
	}
	if c.Open.Empty() {
		j.contracts = slices.DeleteFunc(j.contracts, func(o *contract) bool { return o == c })
		b.Out.Urgent = true
		b.unfunded.Add(j)
		b.unpark(j)
		b.learn(now, c)
	}
	if len(j.Inquiries)+len(j.shunned) > 0 {
		b.judgeSites(now, j)
	}
	if b.answerCall(now, j) {
		return
	}
	b.stir(j)
	b.progressed(now, j)
	// The plan is in doubt when tasks come back, when a site has run dry and when the first task time is known.
	if j.placeable() && (j.Pending.Len() > pending || c.Open.Empty() && j.flow == nil || !timed && j.measured("") > 0) {
		b.want(j)
	}
}

// started notes that a task has run for so long.
func (b *Buyer) started(now time.Time, j *Job, ran time.Duration) {
	if !j.Started {
		j.Started, j.Waited = true, max(now.Sub(j.Submitted)-ran, 0)
		b.changed.Add(j)
		b.milestone(now, j)
		b.announce(now, j)
	}
}

func (b *Buyer) result(now time.Time, c *contract, r work.Result) {
	j, task, cancelled := c.job, span.Range(r.Task, r.Task+1), c.Cancelled.Has(r.Task)
	b.started(now, j, r.Took)
	if r.Stays && b.Foreign(c.Seller) {
		r = work.Result{Task: r.Task, Outcome: work.Lost, Exit: 1, Note: "it did not hand over the task's files"}
	}
	if r.Outcome == work.Lost || r.Outcome == work.Cancelled && !cancelled {
		if r.Outcome == work.Lost {
			c.chargePart(&r)
		}
		b.lose(now, c, task, r, true)
		return
	}
	if r.Outcome == work.Preempted || r.Outcome == work.Saved {
		b.interrupted(c, r)
		return
	}
	tally, took := j.Sites[c.Seller], c.Carried[r.Task]+r.Took
	charged := tally.Bill.Charge.Plus(c.charge(&r))
	tally.Bill = tally.Bill.Add(took, 0)
	tally.Bill.Charge = charged

	next := Try{c.Try.Attempt + 1, c.Try.Failures + 1, c.Try.Losses}
	state, retried := Failed, next.Failures <= c.step().Retries && !cancelled
	switch {
	case r.OK():
		b.lessons.attempted(now, c.Seller, true)
		b.uneven(c, r.Task, took)
		b.vindicate(now, c, &r)
		j.timed(c, took)
		state = Done
		j.Done++
		tally.Done++
		tally.Succeeded = tally.Succeeded.Add(took, 0)
		tally.Recent.Observe(took)
		b.mark(j, task, graph.Done)
	case r.Outcome == work.Cancelled:
		state = Cancelled
		b.requeue(c, next, task, nil)
	case r.Outcome == work.Capped && c.step().Repeatable() && c.Rate > 0 && c.Try.Losses+1 < maxLosses:
		// It did not fail, and goes on when there is money.
		b.requeue(c, Try{next.Attempt, c.Try.Failures, c.Try.Losses + 1}, task, nil)
	case b.suspect(now, c, &r, retried):
	case retried:
		// The fault may be the site's, and would use up every retry.
		reason := fmt.Sprintf("a task failed there with exit code %d", r.Exit)
		if len(j.quote.Bids) > 1 && tally.Done == 0 {
			j.shun(now, c.Seller, reason)
			j.doubt(now, c.Seller, reason)
		}
		b.requeue(c, next, task, &why{cause: advice.Failure, reason: reason})
	default:
		b.fail(j, &r)
	}
	if j.Sites == nil {
		j.Sites = map[string]Tally{}
	}
	j.Sites[c.Seller] = tally
	b.record(c, state, r)
}

// lose deals with tasks that may have started and gave no result of their own. R stands for each; it is worth keeping
// for a task that runs again only if it came from the agent.
func (b *Buyer) lose(now time.Time, c *contract, tasks span.Set, r work.Result, fromAgent bool) {
	j := c.job
	b.lessons.attempted(now, c.Seller, false)
	reason := "it lost tasks: " + r.Note
	j.shun(now, c.Seller, reason)
	j.doubt(now, c.Seller, reason)
	next := Try{c.Try.Attempt + 1, c.Try.Failures, c.Try.Losses + 1}
	if r.Secured > 0 {
		// It gets on, however often it is lost.
		next.Losses = 1
	}
	again, state := tasks.Intersect(c.Cancelled), Unknown
	if c.step().Repeatable() && next.Losses < maxLosses {
		again = tasks
	} else if c.step().Repeatable() {
		state, r.Note = Failed, negotiation.Clip(fmt.Sprintf("it was lost %d times, the last because %s", next.Losses, r.Note))
	}
	b.requeue(c, next, again, &why{cause: advice.Failure, reason: reason})
	if fromAgent && !again.Empty() {
		b.record(c, Failed, r)
	}
	for r.Task = range tasks.Minus(again).All() {
		if state == Failed {
			b.fail(j, &r)
		} else {
			j.Unknown++
			b.mark(j, one(r.Task), graph.Failed)
		}
		b.record(c, state, r)
	}
}

// requeue takes tasks back from a contract, as pending or, if that was asked for meanwhile, as cancelled. W is why, unless
// the buyer asked for them.
func (b *Buyer) requeue(c *contract, try Try, tasks span.Set, w *why) {
	j, cancelled, again := c.job, tasks.Intersect(c.Cancelled), tasks.Minus(c.Cancelled)
	j.Cancelled, j.Pending = j.Cancelled.with(try, cancelled), j.Pending.with(try, again)
	b.mark(j, cancelled, graph.Dropped)
	b.mark(j, again, graph.Idle)
	b.returned(c, again, w)
}

func (b *Buyer) fail(j *Job, r *work.Result) {
	b.mark(j, one(r.Task), graph.Failed)
	if j.Failed == nil {
		j.Failed = map[int]int{}
	}
	r.Exit = cmp.Or(r.Exit, 1)
	j.Failed[r.Exit]++
}

func (b *Buyer) record(c *contract, state State, r work.Result) {
	j := c.job
	step := c.step()
	if state != Done || j.flow == nil {
		r.Kept, r.Stays = blob.Ref{}, false
	}
	record := Record{State: state, Site: c.Seller, Attempt: c.Try.Attempt, Result: r, Returns: !r.Kept.IsZero() && len(step.Fetch) == 0 && !step.FetchNone}
	if j.Revision++; !r.Made.IsZero() || record.Returns {
		j.Made = j.Revision
	}
	b.keep(j, r.Files())
	negotiation.Put(&b.Out, taskKey(j.Number, r.Task), record)
	if j.flow != nil {
		j.flow.note(c.Step, &record, !r.Stays)
		j.flow.delivered(c, state == Done && !b.Foreign(c.Seller))
	}
}
