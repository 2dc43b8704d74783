package buyer

import (
	"slices"
	"time"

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
	// Open is the tasks that the seller has not accounted for.
	Open span.Set `msgpack:"open,omitempty"`
	// Accepted is set once the seller has answered. Until then Open is all that was awarded.
	Accepted bool `msgpack:"accepted,omitempty"`
	// Unjudged is set from a change of the job's policy until the seller has been judged by it.
	Unjudged bool `msgpack:"unjudged,omitempty"`

	Version   uint64              `msgpack:"version"`
	Recall    negotiation.Recall  `msgpack:"recall"`
	Cancelled span.Set            `msgpack:"cancelled,omitempty"`
	Receipt   negotiation.Receipt `msgpack:"receipt"`
	Cap       negotiation.Cap     `msgpack:"cap"`
	// Wants is the cap that would see the contract through.
	Wants int64 `msgpack:"wants,omitempty"`

	// heard is the latest version that the seller is known to have.
	heard   uint64
	job     *Job
	running []negotiation.Started
	waits   string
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

func (b *Buyer) award(now time.Time, j *Job, to Answer, lot Lot, lanes int) {
	b.awarded[to.Site]++
	negotiation.Put(&b.Out, awardedKey+to.Site, b.awarded[to.Site])
	c := &contract{
		Seller: to.Site, SellerEpoch: to.Epoch, ID: negotiation.ContractID{Epoch: b.Epoch, Number: b.awarded[to.Site]},
		Job: j.Number, JobID: j.ID, Try: lot.Try, Rate: to.Rate, Lanes: lanes, Route: to.Route, Open: lot.Tasks, job: j,
		Entry: new(b.brief(j)).Entry(to.Site, b.Owners[to.Site]), Wants: negotiation.Wanted(0, float64(lot.Tasks.Len())*to.TaskTime.Seconds()),
	}
	if c.Period.From, c.Period.Until = j.spec.Opens(now); !to.Guessed {
		c.TaskTime = to.TaskTime
	}
	b.add(c)
	b.amend(c)
	b.changed.Add(j)
	b.unfunded.Add(j)
	b.Out.Urgent = true
}

func (b *Buyer) brief(j *Job) negotiation.Brief {
	return negotiation.Brief{Origin: b.origin(j.Number, &j.spec, j.policy), Job: j.ID, JobName: j.Name, Step: *j.step()}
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
		Contract: c.ID, SellerEpoch: c.SellerEpoch, Version: c.Version, Recall: c.Recall, Cancelled: c.Cancelled, Receipt: c.Receipt, Cap: c.Cap.Limit,
	}
	if j := c.job; !c.Accepted && b.mayGoTo(j, c.Seller) {
		o.Award = &negotiation.Terms{
			Brief: b.brief(j), Route: c.Route, Tasks: c.Open, Attempt: c.Try.Attempt, Rate: c.Rate, TaskTime: c.TaskTime, Lanes: c.Lanes,
		}
		if o.Award.SetPeriod(now, c.Period); c.Route != "" {
			o.Award.Seal(b.Notary)
		}
	}
	b.Out.Send(c.Seller, negotiation.Message{Order: o})
	b.Clock.Set(&c.resend, now.Add(negotiation.Resend(c.repeats)))
}

// Statement takes a seller's position.
func (b *Buyer) Statement(now time.Time, seller string, s *negotiation.Statement) {
	c := b.contracts[s.Contract.Key(seller)]
	switch {
	case c == nil:
		if s.Contract.Epoch != b.Epoch && !s.Closed {
			b.Out.Send(seller, negotiation.Message{Order: &negotiation.Order{Contract: s.Contract, Disown: true}})
		}
		return
	case s.Closed:
		b.close(now, c, "site "+seller+" has no record of it; its store may have been lost")
		return
	case !c.Accepted:
		c.Accepted = true
		b.amended.Add(c)
	}
	if s.Heard >= c.Version && !c.Open.Empty() {
		c.repeats = 0
		b.Clock.Set(&c.resend, now.Add(negotiation.Pulse))
	}
	if len(s.Entries) > 0 && s.From < c.Receipt.Entries {
		b.news.Add(c)
	}
	b.capHeard(c, s)
	c.running, c.waits, c.heard = s.Running, s.Waits, max(c.heard, s.Heard)
	weight := 0
	for i := range c.arrived {
		weight += c.arrived[i].Weight()
	}
	if skip := c.Receipt.Entries + len(c.arrived) - s.From; skip >= 0 && skip < len(s.Entries) && weight < negotiation.MaxUnfetched {
		c.arrived = append(c.arrived, s.Entries[skip:]...)
	}
	b.receive(now, c, 0)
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
		b.started(now, c.job)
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
	c := b.contracts[f.Contract.Key(f.Site)]
	if c == nil {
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
		e.Results = slices.Clone(e.Results)
		for k, r := range e.Results {
			if slices.ContainsFunc(r.Files(), func(f blob.Ref) bool { return slices.Contains(end.Missing, f.Sum) }) {
				e.Results[k] = work.Result{Task: r.Task, Outcome: work.Lost, Exit: 1, Note: "site " + c.Seller + " lost its output"}
			}
		}
	}
	b.receive(now, c, fetched)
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
	for _, j := range b.jobs {
		if j.openAt(site) > 0 && b.mayGoTo(j, site) {
			refs = append(refs, j.step().Files()...)
		}
	}
	return refs
}

// Locate returns the seller and the contract in which an attempt at a task is open.
func (j *Job) Locate(task, attempt int) (string, negotiation.ContractID, bool) {
	for _, c := range j.contracts {
		if c.Try.Attempt == attempt && c.Open.Has(task) {
			return c.Seller, c.ID, true
		}
	}
	return "", negotiation.ContractID{}, false
}
