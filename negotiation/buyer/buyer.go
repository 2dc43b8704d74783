// Package buyer is the machine that holds jobs: it asks for bids, awards contracts, accepts results and moves tasks.
//
// A task is in exactly one place: pending here, open in one contract, or ended. It leaves a contract only when the
// seller says what became of it, or the seller has left the grid, so silence never makes a task run twice. Every move
// is the same move: recall unstarted tasks, and place what comes back like any other pending task.
//
// Only jobs that have not ended are in memory. Methods that may need another take the stored records.
package buyer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/negotiation/partner"
)

// The buyer's records. Those of a job end in its number.
const (
	jobsKey      = "buyer/job/"
	specsKey     = "buyer/spec/"
	stepsKey     = "buyer/steps/"
	eachKey      = "buyer/each/"
	retryableKey = "buyer/retryable/"
	liveKey      = "buyer/live/"
	tasksKey     = "buyer/task/"
	filesKey     = "buyer/file/"
	contractsKey = "buyer/contract/"
	awardedKey   = "buyer/awarded/"
	countKey     = "buyer/jobs"
	// These are followed by a user's name, and are kept for all but the node's own account.
	spentKey = "buyer/spent/"
	ownedKey = "buyer/owned/"
)

func key(prefix string, job uint64) string { return prefix + negotiation.Padded(job) }

// Buyer is one site's buying side.
type Buyer struct {
	*negotiation.Context
	desk   *partner.Desk
	health *health.Health
	// records is for the job of a late result, which may have ended.
	records negotiation.Reader
	bookings
	// submitted counts the jobs so far, awarded the contracts with each seller, and spent each user's charges.
	submitted uint64
	awarded   map[string]int
	spent     map[string]money.Amount

	// lostAfter is how long a site may be away before its work is given up, or zero for ever. Away is how long each has been.
	lostAfter time.Duration
	away      map[string]absence
	looked    time.Time
	appeared  map[string]novelty
	// retryable has the end of each workflow that did not succeed, for which sellers go on keeping files.
	retryable map[string]time.Time

	lessons lessons
	hazards map[string]hazard
	// milestones wait for the node to take them.
	milestones []*View
	// stuck has each user's jobs that wait for allocations of their own.
	stuck map[string]map[uint64]*Job

	jobs map[uint64]*Job
	// gated is the jobs that wait for others, oldest first.
	gated     []*Job
	contracts map[string]*contract

	rounds    map[int64]*round
	lastRound int64
	// lag is how long each site last took to bid. It is negative for one that did not answer.
	lag map[string]time.Duration

	// due is the jobs that want a round of bids, and urgent those among them with tasks to place.
	due, urgent negotiation.Dirty[*Job]
	// paced is how far ahead the rounds that were not urgent have used up their share of time.
	paced time.Time
	pacer negotiation.Alarm
	// unfunded is the jobs whose money may need sharing out afresh.
	changed, unfunded negotiation.Dirty[*Job]
	// stirred is the workflows in which something may have become possible.
	stirred       negotiation.Dirty[*Job]
	amended, news negotiation.Dirty[*contract]
}

// Open returns the buyer as its records left it, and repeats its orders.
func Open(desk *partner.Desk, health *health.Health, lostAfter time.Duration, records negotiation.Reader) (b *Buyer, err error) {
	b = &Buyer{
		Context: desk.Context, desk: desk, jobs: map[uint64]*Job{}, contracts: map[string]*contract{},
		rounds: map[int64]*round{}, lag: map[string]time.Duration{}, lostAfter: lostAfter,
		stuck: map[string]map[uint64]*Job{}, away: map[string]absence{}, appeared: map[string]novelty{}, health: health, records: records,
	}
	b.pacer.Ring = func(time.Time) {}
	if _, err = negotiation.Get(records, countKey, &b.submitted); err != nil {
		return nil, err
	}
	if b.awarded, err = negotiation.Load[int](records, awardedKey); err != nil {
		return nil, err
	}
	if b.spent, err = negotiation.Load[money.Amount](records, spentKey); err != nil {
		return nil, err
	}
	if err = b.openBookings(records); err != nil {
		return nil, err
	}
	if err = b.lessons.load(records); err != nil {
		return nil, err
	}
	if b.hazards, err = negotiation.Load[hazard](records, hazardsKey); err != nil {
		return nil, err
	}
	if b.retryable, err = negotiation.Load[time.Time](records, retryableKey); err != nil {
		return nil, err
	}
	if err := negotiation.Each(records, liveKey, func(_ string, number *uint64) error {
		j, err := b.load(records, *number)
		if err == nil {
			b.adopt(j)
		}
		return err
	}); err != nil {
		return nil, err
	}
	err = negotiation.Each(records, contractsKey, func(_ string, c *contract) error {
		if c.job = b.jobs[c.Job]; c.job == nil && !c.Open.Empty() {
			return fmt.Errorf("a contract with %s holds tasks of job %s, of which there is no record", c.Seller, c.JobID)
		}
		b.add(c)
		return nil
	})
	for _, j := range b.sortedJobs() {
		err = cmp.Or(err, b.restoreFlow(records, j))
	}
	return b, err
}

func (b *Buyer) sortedJobs() []*Job {
	return slices.SortedFunc(maps.Values(b.jobs), func(x, y *Job) int { return cmp.Compare(x.Number, y.Number) })
}

// Reached repeats at once what a seller that was out of reach has not confirmed.
func (b *Buyer) Reached(now time.Time, seller string) {
	delete(b.lag, seller)
	delete(b.away, seller)
	for _, c := range b.sortedContracts() {
		if c.Seller == seller {
			c.repeats = 0
			b.news.Add(c)
		}
	}
	for _, j := range b.sortedJobs() {
		if len(j.standing.sites) > 0 || j.proposes() {
			// The site may be new, or have forgotten who stands by, or be the one that advice gives up.
			b.want(j)
		}
	}
	b.Opportunity(now)
}

// Opportunity tells the buyer that some site has more to offer than before.
func (b *Buyer) Opportunity(now time.Time) {
	for _, j := range b.sortedJobs() {
		if j.placeable() && len(j.standing.sites) == 0 {
			b.Clock.SetBy(&j.review, later(now, j.reviewed.Add(max(minReview, j.flow.effort()))))
		}
		b.unpark(j)
	}
}

// MembersChanged writes off the contracts with sites that have left the grid, whose results can never be accepted.
func (b *Buyer) MembersChanged(now time.Time) {
	for _, c := range b.sortedContracts() {
		if b.Gone(&c.Entry) {
			b.close(now, c, "site "+c.Seller+" left the grid")
		}
	}
	b.loseHolders(b.Foreign)
}

// Busy reports whether any job has not ended.
func (b *Buyer) Busy() bool { return len(b.jobs) > 0 }

// Pending reports whether Flush has anything to add.
func (b *Buyer) Pending() bool {
	return b.changed.Len()+b.stirred.Len()+b.amended.Len()+b.news.Len() > 0
}

// maxRounds bounds the rounds of bids that jobs have open at once. It keeps a crowd of waiting jobs from all moving
// to the same few free slots.
const maxRounds = 16

// Rounds for jobs that have their places come roundGap apart on average, or thousands of waiting jobs would keep the
// sellers from running them.
const roundGap = 10 * time.Millisecond

// mayReview reports whether such a round may open now, and otherwise sees to a look when one may.
func (b *Buyer) mayReview(now time.Time) bool {
	if b.due.Len() == 0 {
		return false
	}
	from := b.paced.Add(-maxRounds * roundGap)
	if from.After(now) {
		b.Clock.SetBy(&b.pacer, b.paced)
	}
	return !from.After(now)
}

// Settle moves workflows on, shares out budgets, and makes the batch urgent if a job is due to ask for bids.
func (b *Buyer) Settle(now time.Time) {
	for j := range b.stirred.Drain {
		b.advance(now, j)
	}
	b.settleBookings(now)
	b.fundAll()
	b.Out.Urgent = b.Out.Urgent || len(b.rounds) < maxRounds && (b.urgent.Len() > 0 || b.mayReview(now))
}

// Flush ends a batch: it adds the records of all that changed and the orders that tell sellers so, and then the
// requests for bids, so that those are answered in the light of the orders.
func (b *Buyer) Flush(now time.Time) {
	for c := range b.news.Drain {
		b.order(now, c)
	}
	for len(b.rounds) < maxRounds && (b.urgent.Len() > 0 || b.mayReview(now)) {
		j, urgent := b.urgent.Pop()
		if !urgent {
			j, _ = b.due.Pop()
		}
		if b.reconsider(now, j); !urgent && j.round != nil {
			b.paced = later(b.paced, now).Add(roundGap)
		}
	}
	b.lessons.store(&b.Out)
	for c := range b.amended.Drain {
		if b.contracts[c.key()] == c {
			negotiation.Put(&b.Out, contractsKey+c.key(), c)
		}
	}
	for j := range b.changed.Drain {
		if j.removed {
			continue
		}
		negotiation.Put(&b.Out, key(jobsKey, j.Number), j)
		if !j.Ended.IsZero() {
			delete(b.jobs, j.Number)
		}
	}
}

func (b *Buyer) sortedContracts() []*contract {
	var out []*contract
	for _, key := range slices.Sorted(maps.Keys(b.contracts)) {
		out = append(out, b.contracts[key])
	}
	return out
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
