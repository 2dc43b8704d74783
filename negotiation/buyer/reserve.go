package buyer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/negotiation/coalloc"
)

const reservationsKey = "buyer/reservations"

// maxPlans bounds the reservations and co-allocations of a node, and maxUserPlans those of each of its other users.
const (
	maxPlans     = 1000
	maxUserPlans = maxPlans / 5
)

// bookings is the buyer's part in reservations and co-allocations.
type bookings struct {
	Planner      *coalloc.Planner
	reservations int
	// gangs and lodgers are the jobs in memory that are co-allocations, and that run in reservations.
	gangs   []*Job
	lodgers []lodger
}

func (b *Buyer) openBookings(records negotiation.Reader) (err error) {
	if _, err = negotiation.Get(records, reservationsKey, &b.reservations); err == nil {
		b.Planner, err = coalloc.Open(b.Context, plannersMarket{b}, records)
	}
	return err
}

// lodger is a job with steps that run in a reservation.
type lodger struct {
	*Job
	reservation string
}

// enlist notes a job in memory that has to do with bookings.
func (b *Buyer) enlist(j *Job) {
	steps := j.layout.Steps
	if len(steps) == 1 && steps[0].Booking.Together() && !slices.Contains(b.gangs, j) {
		j.Gang, b.gangs = cmp.Or(j.Gang, &Gang{}), append(b.gangs, j)
	}
	for i := range steps {
		if l := (lodger{j, steps[i].Booking.Reservation}); l.reservation != "" && !slices.Contains(b.lodgers, l) {
			b.lodgers = append(b.lodgers, l)
		}
	}
}

// tasks is those that are for the reservation.
func (l lodger) tasks() (tasks span.Set) {
	for i := range l.layout.Steps {
		if l.layout.Steps[i].Booking.Reservation == l.reservation {
			tasks = tasks.Union(l.layout.Tasks(i))
		}
	}
	return tasks
}

func (b *Buyer) settleBookings(now time.Time) {
	for again := true; again; {
		b.Planner.Settle(now)
		b.gangs = slices.DeleteFunc(b.gangs, func(j *Job) bool { return !b.lead(now, j) })
		again = b.Planner.Settle(now)
	}
	b.lodgers = slices.DeleteFunc(b.lodgers, func(l lodger) bool {
		// Tasks that ran to the end of a reservation have a moment to say so.
		const grace = 5 * time.Second
		j, p := l.Job, b.Planner.Plan(l.reservation)
		switch {
		case !j.Ended.IsZero() || j.Stopping:
			return true
		case p != nil && p.State != coalloc.Ended:
			return false
		case p != nil && !p.Since.Before(p.End()) && now.Before(p.Since.Add(grace)):
			b.Clock.SetBy(&j.review, p.Since.Add(grace))
			return false
		}
		tasks := l.tasks()
		b.Cancel(now, j, tasks, tasks.Len() == j.Tasks)
		return true
	})
}

// coresOf returns the spec of a plan for a step: its wishes, and what the step holds for so long.
func coresOf(spec *job.Spec, step *job.Step, length time.Duration) job.Spec {
	bare := job.Step{Command: []string{"true"}, Array: step.Array, Need: step.Need, Time: job.InSeconds(length), Batch: step.Batch, Booking: step.Booking}
	bare.Need.CPUs, bare.Booking.Preview = 1, true
	return job.Spec{Name: spec.Name, Steps: []job.Step{bare}, Sites: spec.Sites, Here: spec.Here, User: spec.User, Wishes: spec.Wishes}
}

// Reserve starts to negotiate a reservation for the cores of a checked spec's step, from its Begin on or with fixed just
// then. It calls decided when the plan is booked or has failed.
func (b *Buyer) Reserve(now time.Time, spec job.Spec, fixed bool, decided func()) (*coalloc.Plan, error) {
	p, err := policy.For(&spec.Wishes)
	if err != nil {
		return nil, fail(ErrInvalid, "%v", err)
	}
	const moment = 5 * time.Second
	switch ago, batch := now.Sub(spec.Begin), &spec.Steps[0].Batch; {
	case spec.Workflow() || spec.Steps[0].Time < 1 || fixed && spec.Begin.IsZero():
		return nil, fail(ErrInvalid, "a reservation needs a length; give --time")
	case !spec.Begin.IsZero() && ago > moment:
		return nil, fail(ErrInvalid, "the start is in the past, by %s; give a later one, or none for the soonest", job.FormatTime(ago.Round(time.Second)))
	case -ago > booking.Ahead:
		return nil, fail(ErrInvalid, "the start is over %d days ahead; reserve nearer the time", booking.Ahead/(24*time.Hour))
	case batch.Exclusive || len(batch.Sbatch) > 0 || spec.Steps[0].Booking.Reservation != "" || spec.Steps[0].Booking.Barrier > 0:
		return nil, fail(ErrInvalid, "a reservation is only cores, memory, GPUs and counted resources")
	}
	if full := b.fullyBooked(spec.User); full != "" {
		return nil, fail(ErrRefused, "%s", full)
	}
	step := spec.Steps[0]
	if !step.Booking.Together() {
		step.SetParts([]job.Part{{CPUs: step.Need.CPUs}})
	}
	b.reservations++
	negotiation.Put(&b.Out, reservationsKey, b.reservations)
	reservation := &coalloc.Plan{
		Name: b.Site + "-r" + strconv.Itoa(b.reservations), Origin: b.origin(0, &spec, p),
		Spec: coresOf(&spec, &step, step.Time.Duration()), Fixed: fixed, Decided: decided,
	}
	b.Planner.Add(now, reservation)
	return reservation, nil
}

// fullyBooked says why a user can have no more reservations and co-allocations, if that is so.
func (b *Buyer) fullyBooked(user string) string {
	const limit = "%s %d reservations and co-allocations, which is the limit; ended reservations count for a day"
	switch {
	case b.Planner.Len() >= maxPlans || len(b.gangs) >= maxPlans:
		return fmt.Sprintf(limit, "the node has", maxPlans)
	case user != "" && len(slices.DeleteFunc(b.Planner.Plans(), func(p *coalloc.Plan) bool { return p.Origin.User != user })) >= maxUserPlans:
		return fmt.Sprintf(limit, "you have", maxUserPlans)
	}
	return ""
}

// Reservation returns one that a user may see. "last" is their newest.
func (b *Buyer) Reservation(name, user string) (*coalloc.Plan, error) {
	if name == "last" {
		for _, p := range slices.Backward(b.Planner.Plans()) {
			if !p.ForJob() && p.Origin.User == user {
				return p, nil
			}
		}
	} else if p := b.Planner.Plan(name); p != nil && (user == "" || p.Origin.User == user) {
		if p.ForJob() {
			return nil, fail(ErrRefused, "that is the slot of a job, and ends with it: souk cancel %s", name)
		}
		return p, nil
	}
	return nil, fail(ErrNotFound, "there is no reservation %.80s at %s; souk reservations lists them", name, b.Site)
}

// Lodge ties the steps that name a reservation to it, or says why a user's job cannot run there.
func (b *Buyer) Lodge(spec *job.Spec) error {
	// To name a reservation at a partner's site is to allow that partner, but not for a workflow's other steps.
	implied := len(spec.Partners) == 0 && !slices.ContainsFunc(spec.Steps, func(s job.Step) bool { return s.Booking.Reservation == "" })
	for i := range spec.Steps {
		step, user := &spec.Steps[i], spec.User
		if step.Booking.Reservation == "" {
			continue
		}
		p, err := b.Reservation(step.Booking.Reservation, user)
		switch {
		case err != nil:
			return err
		case p.Origin.User != user:
			return fail(ErrRefused, "reservation %s is %s's, and runs only their jobs", p.Name, p.Origin.User)
		case p.State == coalloc.Ended:
			return fail(ErrRefused, "reservation %s has ended: %s", p.Name, p.Why)
		case p.State != coalloc.Booked:
			return fail(ErrRefused, "reservation %s is still being negotiated", p.Name)
		}
		step.Booking.Reservation, step.Batch.Partition, step.Batch.Queue = p.Name, p.Step().Batch.Partition, p.Step().Batch.Queue
		anywhere := len(step.Sites) == 0
		for _, part := range p.Parts {
			if anywhere && !slices.Contains(step.Sites, part.Site) {
				step.Sites = append(step.Sites, part.Site)
			}
			if owner := b.Owners[part.Site]; implied && owner != "" && b.Foreign(part.Site) && !slices.Contains(spec.Partners, owner) {
				spec.Partners = append(spec.Partners, owner)
			}
		}
	}
	return nil
}

// plannersMarket is the buyer as its planner sees it.
type plannersMarket struct{ *Buyer }

func (b plannersMarket) Preview(now time.Time, p *coalloc.Plan, done func(time.Time, coalloc.Need, []coalloc.Site)) {
	spec, step, spent := &p.Spec, p.Step(), p.Cost
	if j := b.jobs[p.Origin.Job]; j != nil {
		spec, step, spent = &j.spec, &j.layout.Steps[0], j.Cost()
	}
	b.preview(now, spec, step, p.Step(), p.Origin.Job, func(now time.Time, need coalloc.Need, sites []coalloc.Site, budget *money.Amount) {
		// A plan that looks for a sooner slot would give up the one that it has.
		aside := b.Planner.Unbilled(p.Name, func(string) bool { return true })
		need.Fixed, need.Funds = p.Fixed, min(left(budget, spent), b.unspent(spec.User).Plus(aside))
		done(now, need, sites)
	})
}

// unspent is what is left of a user's budget that no job has set aside.
func (b *Buyer) unspent(user string) money.Amount {
	free := b.allowance(user)
	for _, j := range b.jobs {
		if j.User == user && free < money.Max {
			free -= j.aside()
		}
	}
	return max(free, 0)
}

// preview asks for the calendars for the cores of a step. It is a round like any other, so the same sites are ruled out.
func (b *Buyer) preview(now time.Time, spec *job.Spec, step, cores *job.Step, number uint64, done func(time.Time, coalloc.Need, []coalloc.Site, *money.Amount)) {
	direct, asked, since := *spec, *step, now
	direct.NoSubcontract = true
	asked.Need, asked.Time, asked.Booking = cores.Need, cores.Time, cores.Booking
	// A calendar is for one core.
	asked.Batch.NTasks, asked.Batch.Nodes = 0, 0
	need := coalloc.Need{Parts: cores.Booking.Parts, Total: cores.Booking.Total, Length: cores.Time.Duration(), When: spec.Wishes}
	if asked.Sites = nil; !slices.ContainsFunc(need.Parts, func(p job.Part) bool { return p.Site == "" }) {
		for _, p := range need.Parts {
			asked.Sites = append(asked.Sites, p.Site)
		}
	}
	r := &round{job: b.jobs[number], spec: &direct, step: &asked, tasks: 1, thorough: true}
	r.done = func(now time.Time, q Quote) {
		var sites []coalloc.Site
		for _, a := range slices.Concat(q.Bids, q.Refusals) {
			sites = append(sites, coalloc.Answered(a.Site, a.Epoch, &a.Offer, a.rank, since, now))
		}
		for _, p := range need.Parts {
			if refusal := b.ruledOut(now, r, p.Site); p.Site != "" && refusal != nil && r.answers[p.Site] == nil {
				sites = append(sites, coalloc.Site{Name: p.Site, Refusal: refusal})
			}
		}
		need.Thrifty = r.policy.Plan == plan.Cheapest
		done(now, need, sites, r.policy.Budget)
	}
	var err error
	if r.policy, err = policy.For(&spec.Wishes); err != nil {
		done(now, need, []coalloc.Site{{Name: b.Site, Refusal: negotiation.Never("%v", err)}}, nil)
		return
	}
	b.open(now, r)
}

// Commit counts a slot as spent until its bill has come, so that nothing else can draw on that part of a user's budget.
func (b plannersMarket) Commit(s *coalloc.Slot) { b.spend(s.Terms.Origin.User, s.Cost()) }

func (b plannersMarket) Charge(s *coalloc.Slot, bill ledger.Bill) {
	if user := s.Terms.Origin.User; user != "" {
		b.spent[user] = max(b.spent[user]-s.Cost()+bill.Charge, 0)
		negotiation.Put(&b.Out, spentKey+user, b.spent[user])
	}
	if j := b.jobs[s.Terms.Origin.Job]; j != nil && bill.Charge > 0 {
		if j.Sites == nil {
			j.Sites = map[string]Tally{}
		}
		tally := j.Sites[s.Seller]
		tally.Bill.Charge = tally.Bill.Charge.Plus(bill.Charge)
		j.Sites[s.Seller] = tally
		b.changed.Add(j)
	}
}
