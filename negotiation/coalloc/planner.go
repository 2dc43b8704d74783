// Package coalloc is the buyer's side of reservations: it gets cores at several sites for the same time, all or nothing.
//
// A Plan previews the sites' calendars and finds the first common slot. It then holds each part, in order of the sites'
// names, and when every seller has verified its part with its batch system it confirms them all. If any refuses or stays
// silent, it releases them all and starts again, up to MaxTries times. No hold ever waits for another, so plans cannot
// deadlock; and of two that want the same sites, the one that gets the first goes on.
//
// The parts of a job then wait at a barrier, and the plan tells them all when to start and where the others are.
package coalloc

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
)

// Market is the buyer that the planner belongs to.
type Market interface {
	// Preview asks the sites, and calls done with what the plan needs and their answers, perhaps before it returns.
	Preview(now time.Time, p *Plan, done func(time.Time, Need, []Site))
	// Commit sets money aside for a slot, and Charge replaces that with its bill.
	Commit(s *Slot)
	Charge(s *Slot, bill ledger.Bill)
}

const (
	plansKey  = "coalloc/plan/"
	slotsKey  = "coalloc/slot/"
	bookedKey = "coalloc/booked/"
)

// Slot is a booking at one seller. It outlives its plan until the seller has ended it.
type Slot struct {
	Hold   negotiation.Hold `msgpack:"hold"`
	Held   negotiation.Held `msgpack:"held"`
	Seller string           `msgpack:"seller"`
	// Terms has its times by the seller's clock, which is so far Ahead.
	Terms negotiation.Slot `msgpack:"terms"`
	Ahead time.Duration    `msgpack:"ahead,omitempty"`
	// Part is its place among those of its plan.
	Part  int          `msgpack:"part"`
	Entry ledger.Entry `msgpack:"entry"`

	resend  negotiation.Alarm
	repeats int
}

func (s *Slot) key() string { return s.Hold.ID.Key(s.Seller) }

// Cost is the most that the slot can cost.
func (s *Slot) Cost() money.Amount { return s.Terms.Rate.Over(s.Terms.Step.Time.Duration()) }

// Planner is one site's plans.
type Planner struct {
	*negotiation.Context
	market Market
	plans  map[string]*Plan
	slots  map[string]*Slot
	// booked counts the bookings with each seller.
	booked map[string]int

	// One plan at a time has the turn, from its preview until its holds are on the sellers' timelines. Otherwise a site's
	// own plans would all find the same slot.
	turn    *Plan
	turnEnd negotiation.Alarm
	line    []*Plan
	stirred negotiation.Dirty[*Plan]
}

// Open returns the planner as its records left it.
func Open(ctx *negotiation.Context, market Market, records negotiation.Reader) (pl *Planner, err error) {
	pl = &Planner{Context: ctx, market: market, plans: map[string]*Plan{}, slots: map[string]*Slot{}}
	pl.turnEnd.Ring = func(time.Time) { pl.turn = nil }
	if pl.booked, err = negotiation.Load[int](records, bookedKey); err != nil {
		return nil, err
	}
	if err := negotiation.Each(records, plansKey, func(_ string, p *Plan) error {
		pl.adopt(p)
		return nil
	}); err != nil {
		return nil, err
	}
	return pl, negotiation.Each(records, slotsKey, func(_ string, s *Slot) error {
		pl.track(s)
		if p := pl.plans[s.Terms.Name]; p != nil && s.Hold.Stage < negotiation.Released {
			p.Parts[s.Part].Slot = s
		}
		pl.Clock.Set(&s.resend, time.Time{})
		return nil
	})
}

func (pl *Planner) adopt(p *Plan) {
	pl.plans[p.Name] = p
	p.review.Ring = func(time.Time) { pl.stirred.Add(p) }
	pl.stirred.Add(p)
}

// Add starts a plan, which replaces an ended one of the same name.
func (pl *Planner) Add(now time.Time, p *Plan) {
	if old := pl.plans[p.Name]; old != nil {
		pl.Forget(old)
	}
	p.Made = now
	pl.adopt(p)
	pl.store(p)
}

// Plan returns the plan with a name, or nil.
func (pl *Planner) Plan(name string) *Plan { return pl.plans[name] }

// Plans returns all plans, the oldest first.
func (pl *Planner) Plans() []*Plan {
	return slices.SortedFunc(maps.Values(pl.plans), func(a, b *Plan) int { return cmp.Or(a.Made.Compare(b.Made), cmp.Compare(a.Name, b.Name)) })
}

// Len counts the plans.
func (pl *Planner) Len() int { return len(pl.plans) }

// Forget drops a plan that has ended.
func (pl *Planner) Forget(p *Plan) {
	delete(pl.plans, p.Name)
	pl.Clock.Clear(&p.review)
	pl.Out.Delete(plansKey + p.Name)
}

func (pl *Planner) store(p *Plan) {
	negotiation.Put(&pl.Out, plansKey+p.Name, p)
	pl.stirred.Add(p)
	pl.Out.Urgent = true
}

// Settle moves on the plans for which something has happened. It reports whether there were any.
func (pl *Planner) Settle(now time.Time) (moved bool) {
	for {
		for p := range pl.stirred.Drain {
			if moved = true; pl.plans[p.Name] == p {
				pl.advance(now, p)
			}
		}
		if pl.turn != nil || len(pl.line) == 0 {
			return moved
		}
		// Those that have a slot only look for a better one, and can wait.
		i := max(slices.IndexFunc(pl.line, func(p *Plan) bool { return p.State == Seeking }), 0)
		p := pl.line[i]
		pl.line = slices.Delete(pl.line, i, i+1)
		pl.preview(now, p)
	}
}

func (pl *Planner) track(s *Slot) {
	pl.slots[s.key()] = s
	s.resend.Ring = func(now time.Time) {
		s.repeats++
		pl.send(now, s)
	}
}

func (pl *Planner) sortedSlots() []*Slot {
	var slots []*Slot
	for _, key := range slices.Sorted(maps.Keys(pl.slots)) {
		slots = append(slots, pl.slots[key])
	}
	return slots
}

// Unbilled returns the most that a plan's slots may yet cost, at the sites for which among is true.
func (pl *Planner) Unbilled(name string, among func(site string) bool) (sum money.Amount) {
	for _, s := range pl.slots {
		if s.Terms.Name == name && s.Held.State < negotiation.Closing && among(s.Seller) {
			sum = sum.Plus(s.Cost())
		}
	}
	return sum
}

// raise takes a slot to a later stage.
func (pl *Planner) raise(now time.Time, s *Slot, stage negotiation.Stage) {
	if pl.slots[s.key()] == s && s.Hold.Stage < stage {
		s.Hold.Stage, s.repeats = stage, 0
		negotiation.Put(&pl.Out, slotsKey+s.key(), s)
		pl.send(now, s)
	}
}

func (pl *Planner) send(now time.Time, s *Slot) {
	h := s.Hold
	if h.Stage == negotiation.Holding {
		h.Slot = &s.Terms
	}
	pl.Out.Send(s.Seller, negotiation.Message{Hold: &h})
	pl.Out.Urgent = true
	pl.expect(now, s)
}

// expect sets when the buyer repeats itself.
func (pl *Planner) expect(now time.Time, s *Slot) {
	wait, state := negotiation.Resend(s.repeats), s.Held.State
	switch stage, in := s.Hold.Stage, s.Terms.Start.Add(-s.Ahead).Sub(now); {
	case stage == negotiation.Going && state < negotiation.Signalled:
		wait /= 4
	case stage == negotiation.Confirmed && state >= negotiation.Firm && s.Terms.ForPart() && s.Held.Host == "":
		wait = max(in, 0) + 2*time.Second
	case stage < negotiation.Released && state >= negotiation.Firm:
		wait = 10 * negotiation.Pulse
	case stage < negotiation.Released:
		wait = min(wait, 4*time.Second)
	}
	pl.Clock.Set(&s.resend, now.Add(wait))
}

// Held takes a seller's position.
func (pl *Planner) Held(now time.Time, seller string, h *negotiation.Held) {
	s := pl.slots[h.ID.Key(seller)]
	if s == nil || h.State == negotiation.Ended {
		// One that is unknown and has not ended is of a store that was lost.
		stage := negotiation.Released
		if h.State == negotiation.Ended {
			stage = negotiation.Settled
		}
		pl.Out.Send(seller, negotiation.Message{Hold: &negotiation.Hold{ID: h.ID, Stage: stage}})
	}
	if s != nil && h.State >= s.Held.State {
		pl.hear(now, s, *h)
	}
}

func (pl *Planner) hear(now time.Time, s *Slot, h negotiation.Held) {
	h.Host = cmp.Or(h.Host, s.Held.Host)
	h.Micros, h.Rate = min(h.Micros, s.Terms.Step.Time.Duration().Microseconds()), min(h.Rate, s.Terms.Rate)
	old, p := s.Held, pl.plans[s.Terms.Name]
	if s.Held = h; old.State < negotiation.Closing && h.State >= negotiation.Closing {
		if h.Micros > 0 {
			pl.Post(now, negotiation.Bought, s.key(), &s.Entry, h.Bill(), 0)
		}
		if pl.market.Charge(s, h.Bill()); p != nil {
			p.Cost = p.Cost.Plus(h.Bill().Charge)
			pl.store(p)
		}
	}
	switch {
	case h.State == negotiation.Ended:
		delete(pl.slots, s.key())
		pl.Clock.Clear(&s.resend)
		pl.Out.Delete(slotsKey + s.key())
		if old.State >= negotiation.Firm {
			pl.hurry(now)
		}
	case h.State == old.State && h.Host == old.Host && h.Up == old.Up && h.Sure == old.Sure:
		return
	default:
		negotiation.Put(&pl.Out, slotsKey+s.key(), s)
		pl.expect(now, s)
	}
	if pl.Out.Urgent = true; p != nil {
		pl.stirred.Add(p)
	}
}

// Reached repeats at once what a seller that was out of reach may not have heard.
func (pl *Planner) Reached(now time.Time, seller string) {
	for _, s := range pl.sortedSlots() {
		if s.Seller == seller {
			s.repeats = 0
			pl.send(now, s)
		}
	}
	pl.hurry(now)
}

// MembersChanged writes off the slots at sites that have left the grid.
func (pl *Planner) MembersChanged(now time.Time) {
	for _, s := range pl.sortedSlots() {
		if pl.Gone(&s.Entry) {
			pl.hear(now, s, negotiation.Held{State: negotiation.Ended, Why: negotiation.Never("it has left the grid")})
		}
	}
}
