package buyer

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk/souk/market/graph"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// contract is an award. It counts as held from the moment it is stored, whether or not the seller ever answers, and
// outlives its tasks, and even its job, until the seller has the last receipt.
type contract struct {
	Seller      string                 `msgpack:"seller"`
	SellerEpoch string                 `msgpack:"seller_epoch"`
	ID          negotiation.ContractID `msgpack:"id"`
	Job         uint64                 `msgpack:"job"`
	JobID       string                 `msgpack:"job_id"`
	Try         Try                    `msgpack:"try"`
	Rate        money.Amount           `msgpack:"rate,omitempty"`
	Lanes       int                    `msgpack:"lanes,omitempty"`
	Route       string                 `msgpack:"route,omitempty"`
	TaskTime    time.Duration          `msgpack:"task_time,omitempty"`
	Period      negotiation.Period     `msgpack:"period"`
	Entry       ledger.Entry           `msgpack:"entry"`
	// Step is the step whose tasks it has. The seller numbers those from 0, and the buyer from Base.
	Step int `msgpack:"step,omitempty"`
	Base int `msgpack:"base,omitempty"`
	// Awarded is the step as the seller gets it, where that differs from the job's, until the seller has answered.
	// Lent is its files, if the seller is another owner.
	Awarded   *job.Step            `msgpack:"awarded,omitempty"`
	Lent      []blob.Ref           `msgpack:"lent,omitempty"`
	Follows   *negotiation.Follows `msgpack:"follows,omitempty"`
	Urgency   time.Duration        `msgpack:"urgency,omitempty"`
	Suspended bool                 `msgpack:"suspended,omitempty"`
	// Open is the tasks that the seller has not accounted for.
	Open span.Set `msgpack:"open,omitempty"`
	// Carried is the run time in the checkpoint that each task began from. Partial is set if it was billed for a part of a task.
	Carried map[int]time.Duration `msgpack:"carried,omitempty"`
	Partial bool                  `msgpack:"partial,omitempty"`
	// Unknown is the tasks that were open when the seller was given up for lost, whose results would still count.
	Unknown span.Set `msgpack:"unknown,omitempty"`
	// StartIn is when the bid said that the first would start.
	StartIn time.Duration `msgpack:"start_in,omitempty"`
	// Leaving is where the tasks that come back are to go. Those of a Pinned contract came so, and stay while its site bids.
	Leaving *Passage `msgpack:"leaving,omitempty"`
	Pinned  bool     `msgpack:"pinned,omitempty"`
	Probe   bool     `msgpack:"probe,omitempty"`
	Wary    bool     `msgpack:"wary,omitempty"`
	// Continued is when it was last let go on after being suspended.
	Continued time.Time `msgpack:"continued,omitempty"`
	// Guess is the bid's task time, whatever that rested on.
	Guess time.Duration `msgpack:"guess,omitempty"`
	// Accepted is set once the seller has answered. Until then Open is all that was awarded.
	Accepted bool `msgpack:"accepted,omitempty"`
	// Unjudged is set from a change of the job's policy until the seller has been judged by it.
	Unjudged bool `msgpack:"unjudged,omitempty"`
	// Disowned is set once it has been given up.
	Disowned bool `msgpack:"disowned,omitempty"`

	Version   uint64              `msgpack:"version"`
	Recall    negotiation.Recall  `msgpack:"recall"`
	Cancelled span.Set            `msgpack:"cancelled,omitempty"`
	Vacated   span.Set            `msgpack:"vacated,omitempty"`
	Receipt   negotiation.Receipt `msgpack:"receipt"`
	Cap       negotiation.Cap     `msgpack:"cap"`
	// Wants is the cap that would see the contract through.
	Wants int64 `msgpack:"wants,omitempty"`

	// brings is the files of other tasks that the seller must fetch for it.
	brings []blob.Sum
	// heard is the latest version that the seller is known to have.
	heard   uint64
	job     *Job
	running []negotiation.Started
	waits   string
	stuck   bool
	why     *why
	// arrived is the entries after the last one received, which wait for their files. The first fetching of them are
	// being fetched.
	arrived  []negotiation.Entry
	fetching int
	// repeats counts the orders in a row that went unanswered.
	repeats int
	resend  negotiation.Alarm
}

func (c *contract) key() string { return c.ID.Key(c.Seller) }

func (c *contract) source() source { return source{c.Seller, c.Route} }

func (c *contract) unstarted() int { return max(c.Open.Minus(c.Cancelled).Len()-len(c.running), 0) }

func (b *Buyer) add(c *contract) {
	b.contracts[c.key()] = c
	if !c.Open.Empty() {
		c.job.contracts = append(c.job.contracts, c)
	}
	c.resend.Ring = func(time.Time) {
		c.repeats++
		b.news.Add(c)
	}
	b.news.Add(c)
}

func (c *contract) step() *job.Step { return &c.job.layout.Steps[c.Step] }

// award makes a contract for tasks of one step. Derived is that step as the seller is to get it, or nil for the job's own.
func (b *Buyer) award(now time.Time, j *Job, to Answer, lot Lot, derived *job.Step) *contract {
	step := j.layout.StepOf(lot.Tasks[0].From)
	lanes := 0
	if j.layout.Steps[step].Throttle > 0 {
		lanes = min(j.lanes(step), to.Openings.Slots())
	}
	j.Pending = j.Pending.without(lot.Tasks)
	b.awarded[to.Site]++
	negotiation.Put(&b.Out, awardedKey+to.Site, b.awarded[to.Site])
	c := &contract{
		Seller: to.Site, SellerEpoch: to.Epoch, ID: negotiation.ContractID{Epoch: b.Epoch, Number: b.awarded[to.Site]},
		Job: j.Number, JobID: j.ID, Try: lot.Try, Rate: to.Rate, Lanes: lanes, Route: to.Route, Open: lot.Tasks, job: j,
		Step: step, Base: j.layout.First(step), Awarded: derived, Wants: negotiation.Wanted(0, float64(lot.Tasks.Len())*to.TaskTime.Seconds()),
	}
	c.StartIn, c.Guess, c.Wary = to.Openings[0].In, to.TaskTime, b.wary(now, j, step, to.Site)
	b.resume(c)
	brief := b.brief(c)
	if c.Entry = brief.Entry(to.Site, b.Owners[to.Site]); b.Foreign(to.Site) {
		c.Lent = brief.Step.Files()
	}
	if c.Period.From, c.Period.Until = j.spec.Opens(now); !to.Guessed {
		c.TaskTime = to.TaskTime
	}
	b.add(c)
	b.amend(c)
	b.arrived(now, c, to)
	b.changed.Add(j)
	b.unfunded.Add(j)
	b.Out.Urgent = true
	return c
}

func (b *Buyer) brief(c *contract) negotiation.Brief {
	j := c.job
	return negotiation.Brief{Origin: b.origin(j.Number, &j.spec, j.policy), Job: j.ID, JobName: j.Name, Step: *cmp.Or(c.Awarded, c.step())}
}

func (b *Buyer) origin(number uint64, spec *job.Spec, p *policy.Policy) negotiation.Origin {
	return negotiation.Origin{Site: b.Site, Epoch: b.Epoch, Job: number, User: spec.User, Partners: p.Partners, Resell: !spec.NoSubcontract}
}

// condemned reports whether all the contract's unstarted tasks have been recalled, because its terms no longer hold.
func (c *contract) condemned() bool { return c.Recall.Count == job.MaxTasks }

func (b *Buyer) recall(c *contract, count int) {
	if c.condemned() {
		return
	}
	c.Recall = negotiation.Recall{Number: c.Recall.Number + 1, Count: count}
	b.amend(c)
	b.Out.Urgent = true
}

// amend notes that the buyer's position has changed.
func (b *Buyer) amend(c *contract) {
	c.Version++
	b.amended.Add(c)
	b.news.Add(c)
}

// order sends the buyer's position.
func (b *Buyer) order(now time.Time, c *contract) {
	if b.contracts[c.key()] != c {
		return
	}
	o := &negotiation.Order{
		Contract: c.ID, SellerEpoch: c.SellerEpoch, Version: c.Version, Recall: c.Recall, Cancelled: c.Cancelled.Shift(-c.Base),
		Receipt: c.Receipt, Cap: c.Cap.Limit, Suspended: c.Suspended, Vacate: c.Vacated.Shift(-c.Base),
		Disown: c.Disowned, Confirmed: c.heard,
	}
	if j := c.job; !c.Accepted && !c.Disowned && b.mayGoTo(j, c.Seller) {
		o.Award = &negotiation.Terms{
			Brief: b.brief(c), Route: c.Route, Tasks: c.Open.Shift(-c.Base), Attempt: c.Try.Attempt, Rate: c.Rate, TaskTime: c.TaskTime, Lanes: c.Lanes,
			Urgency: c.Urgency, Follows: c.Follows, Wary: c.Wary,
		}
		if step := c.step(); step.Batch.Own {
			j.standing.told = b.foresee(j.User, j, step)
			o.Award.Forecast, o.Award.Age = j.standing.told, j.age(now)
		}
		if o.Award.SetPeriod(now, c.Period); c.Route != "" {
			o.Award.Seal(b.Notary)
		}
	}
	if c.stuck && c.job != nil {
		o.Forecast = c.job.standing.told
	}
	b.Out.Send(c.Seller, negotiation.Message{Order: o})
	b.Clock.Set(&c.resend, now.Add(negotiation.Resend(c.repeats)))
}

// Statement takes a seller's position.
func (b *Buyer) Statement(now time.Time, seller string, s *negotiation.Statement) {
	c := b.contracts[s.Contract.Key(seller)]
	switch {
	case c == nil:
		// This site's store was lost, or restored from before the award.
		if !s.Closed {
			b.Out.Send(seller, negotiation.Message{Order: &negotiation.Order{Contract: s.Contract, Disown: true}})
		}
		return
	case s.Closed:
		b.close(now, c, "site "+seller+" has no record of it; its store may have been lost")
		return
	case c.Disowned:
		return
	case s.Heard > c.Version:
		// The seller has dropped results that this store never had.
		b.giveUp(now, c, "this site's store is older than its contract with "+seller)
		return
	case !c.Unknown.Empty() && b.reopen(now, c) != nil:
		// The seller will repeat itself.
		return
	case !c.Accepted:
		c.Accepted, c.Awarded = true, nil
		b.amended.Add(c)
	}
	if s.Heard >= c.Version && !c.Open.Empty() {
		c.repeats = 0
		pulse := negotiation.Pulse
		if c.Cap.Limit >= money.Forever && (s.Stuck || len(s.Running) == c.Open.Len()) {
			// Nothing hangs on the next word but results, which the seller repeats.
			pulse *= 60 * 6
		}
		b.Clock.Set(&c.resend, now.Add(pulse))
	}
	if len(s.Entries) > 0 && s.From < c.Receipt.Entries {
		b.news.Add(c)
	}
	b.capHeard(c, s)
	s = s.Shift(c.Base)
	c.running, c.waits, c.stuck, c.heard = s.Running, s.Waits, s.Stuck, max(c.heard, s.Heard)
	weight := 0
	for i := range c.arrived {
		weight += c.arrived[i].Weight()
	}
	if skip := c.Receipt.Entries + len(c.arrived) - s.From; skip >= 0 && skip < len(s.Entries) && weight < negotiation.MaxUnfetched {
		c.arrived = append(c.arrived, s.Entries[skip:]...)
	}
	if b.receive(now, c, 0); c.job != nil {
		b.standBy(now, c.job, false)
	}
}

// receive accepts the first fetched entries that have arrived and any that follow with no files, and fetches for the
// rest.
func (b *Buyer) receive(now time.Time, c *contract, fetched int) {
	for ; c.fetching == 0 && len(c.arrived) > 0 && (fetched > 0 || len(c.arrived[0].Files()) == 0); fetched-- {
		e := c.arrived[0]
		c.arrived = c.arrived[1:]
		c.Receipt.Entries++
		b.amend(c)
		b.accept(now, c, &e)
	}
	c.running = slices.DeleteFunc(slices.Clone(c.running), func(r negotiation.Started) bool { return !c.Open.Has(r.Task) })
	if len(c.running) > 0 {
		b.started(now, c.job, 0)
	}
	if c.job != nil && c.job.Ended.IsZero() {
		b.keepWatch(now, c)
	}
	for _, r := range c.running {
		b.mark(c.job, one(r.Task), graph.Running)
	}
	if c.fetching == 0 && len(c.arrived) > 0 {
		var files []blob.Ref
		for i := range c.arrived {
			files = append(files, c.arrived[i].Files()...)
		}
		c.fetching = len(c.arrived)
		b.Out.Fetches = append(b.Out.Fetches, negotiation.Fetch{Site: c.Seller, Contract: c.ID, Files: files})
		b.Out.Urgent = true
	}
}

// Fetched takes the answer to a fetch of results.
func (b *Buyer) Fetched(now time.Time, f negotiation.Fetch, end negotiation.Fetched) {
	if f.Job != 0 {
		b.collected(now, f, end)
		return
	}
	c := b.contracts[f.Contract.Key(f.Site)]
	if c == nil || c.Disowned {
		return
	}
	fetched := c.fetching
	c.fetching = 0
	if end.Failure != "" && len(end.Missing) == 0 {
		// The seller will send them again.
		c.arrived, c.waits = nil, "its results cannot be fetched: "+end.Failure
		return
	}
	for i := range c.arrived[:fetched] {
		e := &c.arrived[i]
		dropMissing(e, end.Missing)
		e.Results = slices.Clone(e.Results)
		for k, r := range e.Results {
			if slices.ContainsFunc(r.Files(), func(f blob.Ref) bool { return slices.Contains(end.Missing, f.Sum) }) {
				e.Results[k] = work.Result{Task: r.Task, Outcome: work.Lost, Exit: 1, Note: "site " + c.Seller + " lost its output"}
			}
		}
	}
	b.receive(now, c, fetched)
}

// giveUp takes a contract's open tasks for lost. The contract stays until the seller has its last receipt, without
// which the two ledgers would differ.
func (b *Buyer) giveUp(now time.Time, c *contract, loss string) {
	b.accept(now, c, &negotiation.Entry{Lost: c.Open, Loss: loss})
	c.Disowned, c.Unknown = true, nil
	b.amend(c)
}

// close forgets a contract. Any task that is still open is lost.
func (b *Buyer) close(now time.Time, c *contract, loss string) {
	b.accept(now, c, &negotiation.Entry{Lost: c.Open, Loss: loss})
	b.Clock.Clear(&c.resend)
	delete(b.contracts, c.key())
	b.Out.Delete(contractsKey + c.key())
}

func (b *Buyer) mayGoTo(j *Job, site string) bool {
	return !b.Foreign(site) || j.policy.Allows(b.Owners[site])
}

// Shared lists the files that a site may fetch.
func (b *Buyer) Shared(site string) (refs []blob.Ref) {
	for _, c := range b.contracts {
		if c.Seller == site && !c.Open.Empty() && b.mayGoTo(c.job, site) {
			refs = append(refs, c.Lent...)
		}
	}
	return refs
}

// Locate returns the seller and the contract in which an attempt at a task is open, and the task's number there.
func (j *Job) Locate(task, attempt int) (seller string, id negotiation.ContractID, number int, open bool) {
	for _, c := range j.contracts {
		if c.Try.Attempt == attempt && c.Open.Has(task) {
			return c.Seller, c.ID, task - c.Base, true
		}
	}
	return "", id, 0, false
}

func one(task int) span.Set { return span.Range(task, task+1) }
