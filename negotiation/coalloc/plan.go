package coalloc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

const (
	// MaxTries bounds the rollbacks in a row.
	MaxTries = 30
	// patience is how long sellers have to verify their holds, and again to confirm them. A hold outlasts it.
	patience = negotiation.HoldLasts * 2 / 3
	// turnLasts bounds a turn, and with it the wait for old slots to be gone.
	turnLasts = 5 * time.Second
	// goDelay is how long before the start the parts are told of it. Agents on a shared file system look once a second;
	// with none of those, half of it is enough.
	goDelay = 2 * time.Second
	// Spare is what a part's slot needs beyond its time and its barrier's limit.
	Spare = 15 * time.Second
	// listed is how long an ended reservation is kept for its user to see.
	listed = 24 * time.Hour
)

// State is the stage of a Plan.
type State uint8

// The stages. A rollback leads from Holding or Confirming back to Seeking.
const (
	Seeking State = iota
	Holding
	Confirming
	Booked
	Ended
)

// Plan is the effort to get a reservation, or the cores for one attempt at a job.
type Plan struct {
	// Name is the reservation's id, or the job's. Origin's Job is zero for a reservation.
	Name   string             `msgpack:"name"`
	Origin negotiation.Origin `msgpack:"origin"`
	// Spec has one step, which describes the cores: its Time is the length of the slot. Fixed is as in Need.
	Spec  job.Spec  `msgpack:"spec"`
	Fixed bool      `msgpack:"fixed,omitempty"`
	Made  time.Time `msgpack:"made"`

	State State `msgpack:"state"`
	// Since is when it entered that, and Why is the last setback, or why it ended.
	Since time.Time `msgpack:"since"`
	Why   string    `msgpack:"why,omitempty"`
	// Round counts the slots that it has tried, and Tries those since it was last Booked. GaveUp is set if they were too many.
	Round  int       `msgpack:"round,omitempty"`
	Tries  int       `msgpack:"tries,omitempty"`
	GaveUp bool      `msgpack:"gave_up,omitempty"`
	Start  time.Time `msgpack:"start,omitempty"`
	Parts  []Part    `msgpack:"parts,omitempty"`
	// Went is set once the parts have been told to start.
	Went bool         `msgpack:"went,omitempty"`
	Cost money.Amount `msgpack:"cost,omitempty"`

	// Decided, if set, is called once when the plan is Booked or has Ended.
	Decided func() `msgpack:"-"`

	// Hopeless is set while no wait would get it a slot.
	Hopeless bool `msgpack:"-"`

	review negotiation.Alarm
	// next is when it may ask for a preview, and lined is set from then until it has the answer.
	next  time.Time
	lined bool
	// shunned has the sites that refused a hold for good, and why.
	shunned map[string]*negotiation.Refusal
}

// Part is a part with its site.
type Part struct {
	job.Part `msgpack:"part,noinline"`
	Epoch    string        `msgpack:"epoch"`
	Ahead    time.Duration `msgpack:"ahead,omitempty"`
	Rate     money.Amount  `msgpack:"rate,omitempty"`
	// Wide is set if it needs several hosts, and Bare if it has only cores.
	Wide bool `msgpack:"wide,omitempty"`
	Bare bool `msgpack:"bare,omitempty"`
	// Asked is set once it has been held. Slot is nil until then, and may be again once the seller has ended it.
	Asked bool  `msgpack:"asked,omitempty"`
	Slot  *Slot `msgpack:"-"`
}

// Held is the seller's last word on the part.
func (p *Part) Held() negotiation.Held {
	switch {
	case p.Slot != nil:
		return p.Slot.Held
	case p.Asked:
		return negotiation.Held{State: negotiation.Ended, Why: negotiation.NotNow("it has ended the booking")}
	}
	return negotiation.Held{}
}

// Size makes a step one of the part's size.
func (p *Part) Size(step *job.Step, forJob bool) {
	if step.Need.CPUs, step.Batch.Own = p.CPUs, forJob || step.Batch.Own; p.Wide {
		step.Batch.NTasks = p.CPUs
	}
	if p.Bare {
		step.Need.MemMB, step.Need.GPUs, step.Batch.GPUType, step.Booking.Counted = 0, 0, "", nil
	}
}

// ForJob reports whether the plan is for a co-allocation.
func (p *Plan) ForJob() bool { return p.Origin.Job != 0 }

// Step describes the cores.
func (p *Plan) Step() *job.Step { return &p.Spec.Steps[0] }

// End is when the slot ends.
func (p *Plan) End() time.Time { return p.Start.Add(p.Step().Time.Duration()) }

// Sure reports whether no site's other users can take the cores.
func (p *Plan) Sure() bool {
	return p.State == Booked && len(p.Lagging(func(h negotiation.Held) bool { return h.Sure })) == 0
}

// Lagging lists the sites of whose parts something does not hold.
func (p *Plan) Lagging(holds func(negotiation.Held) bool) (sites []string) {
	for i := range p.Parts {
		if part := &p.Parts[i]; !holds(part.Held()) && !slices.Contains(sites, part.Site) {
			sites = append(sites, part.Site)
		}
	}
	return sites
}

// AtBarrier reports whether a part waits for the others.
func AtBarrier(h negotiation.Held) bool { return h.Host != "" }

func reached(state negotiation.BookingState) func(negotiation.Held) bool {
	return func(h negotiation.Held) bool { return h.State >= state }
}

// broken returns a part that its seller no longer holds.
func (p *Plan) broken() *Part {
	if i := slices.IndexFunc(p.Parts, func(part Part) bool { return part.Held().State >= negotiation.Closing }); i >= 0 {
		return &p.Parts[i]
	}
	return nil
}

func (p *Part) trouble() string { return p.Site + ": " + p.Held().Why.Reason }

func (pl *Planner) enter(now time.Time, p *Plan, state State) {
	p.State, p.Since = state, now
	pl.store(p)
	if decided := p.Decided; decided != nil && state >= Booked {
		p.Decided = nil
		decided()
	}
}

// due reports whether a time has come, and otherwise has the plan looked at again then.
func (pl *Planner) due(now time.Time, p *Plan, at time.Time) bool {
	if now.Before(at) {
		pl.Clock.SetBy(&p.review, at)
	}
	return !now.Before(at)
}

func (pl *Planner) advance(now time.Time, p *Plan) {
	switch p.State {
	case Seeking:
		pl.seek(now, p)
	case Holding, Confirming:
		pl.negotiate(now, p)
	case Booked:
		pl.watch(now, p)
	case Ended:
		if !p.ForJob() && pl.due(now, p, p.Since.Add(listed)) {
			pl.Forget(p)
		}
	}
}

func (pl *Planner) seek(now time.Time, p *Plan) {
	// Its old slots would be in its own way.
	for _, s := range pl.slots {
		if s.Terms.Name == p.Name && pl.Members[s.Seller] && !pl.due(now, p, p.Since.Add(turnLasts)) {
			return
		}
	}
	if pl.turn == p && !p.lined {
		pl.preview(now, p)
	} else {
		pl.lineUp(now, p)
	}
}

func (pl *Planner) lineUp(now time.Time, p *Plan) {
	if !p.lined && pl.due(now, p, p.next) {
		p.lined, pl.line = true, append(pl.line, p)
	}
}

func (pl *Planner) yield(p *Plan) {
	if pl.turn == p {
		pl.turn = nil
		pl.Clock.Clear(&pl.turnEnd)
	}
}

// hurry has the jobs that wait look again, in the order of their slots, because cores have come free.
func (pl *Planner) hurry(now time.Time) {
	const most = 4
	plans := slices.DeleteFunc(pl.Plans(), func(p *Plan) bool { return !p.movable(now) && (p.State != Seeking || p.Tries > 0) })
	slices.SortStableFunc(plans, func(a, b *Plan) int { return a.Start.Compare(b.Start) })
	for _, p := range plans[:min(len(plans), most)] {
		p.next = now
		pl.stirred.Add(p)
	}
}

// movable reports whether a job's slot is so far off that a sooner one is worth looking for. Limits are longer than runs,
// so there often is one.
func (p *Plan) movable(now time.Time) bool {
	return p.ForJob() && p.State == Booked && p.Start.Sub(now) > 10*time.Second
}

func (pl *Planner) preview(now time.Time, p *Plan) {
	if p.lined = pl.plans[p.Name] == p && (p.State == Seeking || p.movable(now)); !p.lined {
		return
	}
	pl.turn, p.next = p, now.Add(min(max(now.Sub(p.Made)/4, time.Second), time.Minute))
	pl.Clock.Set(&pl.turnEnd, now.Add(turnLasts))
	state, round := p.State, p.Round
	pl.market.Preview(now, p, func(now time.Time, need Need, sites []Site) {
		p.lined = false
		pl.stirred.Add(p)
		if p.State != state || p.Round != round {
			pl.yield(p)
			return
		}
		for i := range sites {
			sites[i].Refusal = cmp.Or(sites[i].Refusal, p.shunned[sites[i].Name])
		}
		found, refusal := Find(now, need, sites)
		switch p.Hopeless = state == Seeking && refusal != nil && refusal.Final; {
		case state == Booked && refusal == nil && p.movable(now) && found.Start.Sub(now) < p.Start.Sub(now)/4:
			// It keeps the turn, so that none of the site's other plans takes the sooner slot.
			pl.release(now, p)
			p.Why, p.Parts, p.Round, p.next = "", nil, p.Round+1, now
			pl.enter(now, p, Seeking)
		case state == Booked:
			pl.yield(p)
		case refusal == nil:
			p.Start, p.Parts, p.Round = found.Start, p.partsOf(found, sites), p.Round+1
			pl.enter(now, p, Holding)
		case p.ForJob() || p.Tries < 2 && slices.ContainsFunc(sites, func(s Site) bool { return s.Refusal == negotiation.Silent }):
			if p.Why, p.shunned = refusal.Reason, nil; !p.ForJob() {
				p.Tries++
			}
			pl.yield(p)
		default:
			pl.End(now, p, refusal.Reason)
		}
	})
}

// partsOf cuts a reservation's parts to the size of a host, since a pilot has only one. An allocation of its own is not cut.
func (p *Plan) partsOf(found Placement, sites []Site) (parts []Part) {
	for _, whole := range found.Parts {
		s := &sites[slices.IndexFunc(sites, func(s Site) bool { return s.Name == whole.Site })]
		most := max(s.Widest, whole.CPUs/job.MaxParts+1)
		if p.ForJob() || p.Step().Batch.Own {
			most = whole.CPUs
		}
		for left := whole.CPUs; left > 0; left -= most {
			part := Part{Part: job.Part{Site: s.Name, CPUs: min(left, most)}, Epoch: s.Epoch, Ahead: s.Ahead, Bare: left < whole.CPUs}
			if part.Rate, part.Wide = s.RateFor(part.CPUs), p.ForJob() && part.CPUs > s.Widest; part.Bare {
				part.Rate = s.Price.Times(part.CPUs)
			}
			parts = append(parts, part)
		}
	}
	return parts
}

func (pl *Planner) negotiate(now time.Time, p *Plan) {
	goal := negotiation.Verified
	if p.State == Confirming {
		goal = negotiation.Firm
	}
	switch broken, lagging := p.broken(), p.Lagging(reached(goal)); {
	case broken != nil:
		if why := broken.Held().Why; why.Final {
			if p.shunned == nil {
				p.shunned = map[string]*negotiation.Refusal{}
			}
			p.shunned[broken.Site] = why
		}
		pl.rollBack(now, p, broken.trouble())
	case len(lagging) == 0 && p.State == Holding:
		pl.yield(p)
		for i := range p.Parts {
			pl.raise(now, p.Parts[i].Slot, negotiation.Confirmed)
		}
		pl.enter(now, p, Confirming)
	case len(lagging) == 0:
		p.Tries, p.Why = 0, ""
		pl.enter(now, p, Booked)
	case pl.due(now, p, p.Since.Add(patience)):
		pl.rollBack(now, p, slices.Min(lagging)+": it did not answer in time")
	case p.State == Holding:
		waiting := p.Lagging(reached(negotiation.Pencilled))
		if len(waiting) == 0 {
			pl.yield(p)
			return
		}
		for i := range p.Parts {
			if part := &p.Parts[i]; part.Site == slices.Min(waiting) && !part.Asked {
				pl.hold(now, p, i)
			}
		}
	}
}

func (pl *Planner) hold(now time.Time, p *Plan, i int) {
	part := &p.Parts[i]
	pl.booked[part.Site]++
	negotiation.Put(&pl.Out, bookedKey+part.Site, pl.booked[part.Site])
	s := &Slot{
		Hold:   negotiation.Hold{ID: negotiation.BookingID(pl.Epoch, pl.booked[part.Site]), SellerEpoch: part.Epoch},
		Terms:  negotiation.Slot{Name: p.Name, Origin: p.Origin, Step: *p.Step(), Start: p.Start.Add(part.Ahead), Rate: part.Rate},
		Seller: part.Site, Ahead: part.Ahead, Part: i,
	}
	s.Terms.Step.Booking.Parts, s.Terms.Step.Booking.Total, s.Terms.Step.Array = nil, 0, nil
	part.Size(&s.Terms.Step, p.ForJob())
	s.Entry, part.Slot, part.Asked = s.Terms.Entry(part.Site, pl.Owners[part.Site]), s, true
	pl.track(s)
	negotiation.Put(&pl.Out, slotsKey+s.key(), s)
	pl.store(p)
	pl.market.Commit(s)
	pl.send(now, s)
}

func (pl *Planner) release(now time.Time, p *Plan) {
	for i := range p.Parts {
		if s := p.Parts[i].Slot; s != nil {
			pl.raise(now, s, negotiation.Released)
		}
	}
}

func (pl *Planner) rollBack(now time.Time, p *Plan, why string) {
	if p.Tries++; p.Tries >= MaxTries {
		p.GaveUp = true
		pl.End(now, p, fmt.Sprintf("no common slot could be held in %d tries; the last failed at %s", p.Tries, why))
		return
	}
	pl.release(now, p)
	pl.yield(p)
	// Plans that met once must not meet again, so each pauses for a time of its own.
	luck, _ := strconv.ParseUint(negotiation.Digest(strconv.Itoa(p.Round), p.Name, p.Origin.Epoch), 16, 64)
	pause := negotiation.Backoff(p.Tries, 50*time.Millisecond, 10*time.Second)
	p.Why, p.Parts, p.next = "its last slot was rolled back, because of "+why, nil, now.Add(pause*time.Duration(50+luck%101)/100)
	pl.enter(now, p, Seeking)
}

// End releases all that a plan holds.
func (pl *Planner) End(now time.Time, p *Plan, why string) {
	if p.State != Ended {
		pl.release(now, p)
		pl.yield(p)
		p.Why = why
		pl.enter(now, p, Ended)
	}
}

func (pl *Planner) watch(now time.Time, p *Plan) {
	barrier := p.Step().Booking.Barrier.Duration()
	switch broken, late := p.broken(), p.Lagging(AtBarrier); {
	case p.Went:
		// From here on the contracts say what becomes of the parts.
	case !p.ForJob() && pl.due(now, p, p.End()):
		pl.End(now, p, "its time is over")
	case broken != nil:
		pl.End(now, p, broken.trouble())
	case !p.ForJob():
	case len(late) == 0 && now.Before(p.Start.Add(barrier)):
		pl.letGo(now, p)
	case pl.due(now, p, p.Start.Add(barrier)):
		pl.End(now, p, fmt.Sprintf("it waited %s at the barrier for %s", job.FormatTime(barrier), cmp.Or(strings.Join(late, ", "), "this node")))
	case p.movable(now):
		pl.lineUp(now, p)
	}
}

func (pl *Planner) letGo(now time.Time, p *Plan) {
	var placed []work.Placed
	delay := goDelay / 2
	for _, part := range p.Parts {
		if pl.Reports[part.Site].Load.LRM != queue.Local {
			delay = goDelay
		}
		placed = append(placed, work.Placed{Site: part.Site, Host: part.Held().Host, CPUs: part.CPUs})
	}
	for _, part := range p.Parts {
		part.Slot.Hold.Go = &work.Go{At: now.Round(0).Add(delay + part.Ahead), Parts: placed}
		pl.raise(now, part.Slot, negotiation.Going)
	}
	p.Went = true
	pl.store(p)
}
