package booking

import (
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

const (
	// Warning is how long before a booking the tasks in its way are stopped.
	Warning = 2 * time.Second
	// lastWord is how long past its barrier's limit a part waits for a Go that may be on its way.
	lastWord = 5 * time.Second
	// maxClaims bounds the allocations of one reservation.
	maxClaims = 5
	// unclaimed is how long a bill waits for its buyer.
	unclaimed = 30 * 24 * time.Hour
)

// Hold brings a booking up to its buyer's position, and answers.
func (k *Book) Hold(now time.Time, buyer string, h *negotiation.Hold) {
	b := k.byKey[h.ID.Key(buyer)]
	if b == nil {
		if b = k.accept(now, buyer, h); b != nil {
			k.changed(now, b)
		}
		return
	}
	switch {
	case h.Stage == negotiation.Settled && b.State == negotiation.Ended:
		k.forget(b)
		return
	case h.Stage >= negotiation.Released && b.Open():
		k.close(now, b, negotiation.Never("it was released"), true)
	case h.Stage == negotiation.Confirmed && b.State == negotiation.Verified:
		b.State = negotiation.Firm
	case h.Stage == negotiation.Going && b.State == negotiation.Firm:
		b.State, b.Go = negotiation.Signalled, h.Go
	default:
		k.answer(b)
		return
	}
	k.changed(now, b)
}

// accept enters a hold that has not been seen before. One that the site cannot honour is entered too, as ended.
func (k *Book) accept(now time.Time, buyer string, h *negotiation.Hold) *Booking {
	fresh := k.Fresh(buyer, &negotiation.Order{Contract: h.ID, SellerEpoch: h.SellerEpoch, Award: &negotiation.Terms{}})
	theirs := 0
	for _, b := range k.all {
		if k.Foreign(buyer) && b.Entry.Owner == k.Owners[buyer] {
			theirs++
		}
	}
	why := negotiation.NotNow("it has no record of the booking")
	switch {
	case h.Stage == negotiation.Settled:
		return nil
	case len(k.all) >= MaxBookings || theirs >= MaxBookings/10:
		why = negotiation.NotNow("it holds as many bookings as it can")
	case fresh && h.Stage == negotiation.Holding && h.Slot != nil:
		s := h.Slot
		b := &Booking{Held: negotiation.Held{ID: h.ID}, Buyer: buyer, Slot: *s, Made: now, Entry: s.Entry(buyer, k.Owners[buyer])}
		if b.Why = k.take(now, b); b.Why != nil {
			b.State = negotiation.Ended
		}
		k.add(b)
		return b
	}
	k.Out.Send(buyer, negotiation.Message{Held: &negotiation.Held{ID: h.ID, State: negotiation.Ended, Why: why}})
	k.Out.Urgent = true
	return nil
}

func (k *Book) answer(b *Booking) {
	k.Out.Send(b.Buyer, negotiation.Message{Held: new(b.Held)})
	k.Out.Urgent = true
}

// changed stores a booking, tells its buyer, and has what is due done.
func (k *Book) changed(now time.Time, b *Booking) {
	negotiation.Put(&k.Out, bookingsKey+b.key(), b)
	k.answer(b)
	k.site.Stir()
	k.Clock.SetBy(&b.review, now)
}

// advance does what the time and the booking's state call for.
func (k *Book) advance(now time.Time, b *Booking) {
	// due reports whether a time has come, and otherwise has the booking looked at again then.
	due := func(at time.Time) bool {
		if now.Before(at) {
			k.Clock.SetBy(&b.review, at)
		}
		return !now.Before(at)
	}
	slot := &b.Slot
	switch {
	case b.State == negotiation.Ended:
		k.remind(now, b)
		return
	case b.State == negotiation.Closing && b.Allocation != "":
		return
	case b.State == negotiation.Closing && b.Reservation != "":
		k.ask(b, true)
		return
	case b.State == negotiation.Closing:
		k.end(now, b)
	case b.doubted && b.Allocation == "" && k.forfeit(now, b):
	case b.State < negotiation.Firm && due(b.Made.Add(negotiation.HoldLasts)):
		k.close(now, b, negotiation.NotNow("the hold was not confirmed within %s", job.FormatTime(negotiation.HoldLasts)), b.State == negotiation.Verified)
	case due(slot.End()):
		k.close(now, b, negotiation.Never("its time is over"), false)
	case slot.ForPart() && b.State == negotiation.Firm && due(slot.Start.Add(slot.Step.Booking.Barrier.Duration()+lastWord)):
		k.close(now, b, negotiation.NotNow("the other parts were not ready in time"), false)
	case b.State == negotiation.Pencilled && !b.asking && k.site.Yield(now):
		due(now.Add(time.Second))
		return
	case b.State == negotiation.Pencilled:
		k.ask(b, false)
		return
	case b.State < negotiation.Firm || b.Allocation != "" || k.site.Draining():
		return
	default:
		if !b.cleared && due(b.From.Add(-Warning)) {
			b.cleared = true
			k.site.Clear(now, b)
		}
		if !due(b.From) {
			return
		}
		k.claim(now, b)
	}
	k.changed(now, b)
}

// remind repeats a bill until the buyer has it.
func (k *Book) remind(now time.Time, b *Booking) {
	if k.Gone(&b.Entry) || now.Sub(b.Slot.End()) > unclaimed || b.Micros == 0 && b.repeats > 10 {
		k.forget(b)
		return
	}
	if b.repeats > 0 {
		k.answer(b)
	}
	k.Clock.Set(&b.review, now.Add(negotiation.Backoff(b.repeats, time.Second, time.Hour)))
	b.repeats++
}

func (k *Book) ask(b *Booking, release bool) {
	if !b.asking {
		shape := b.Shape
		shape.Time, b.asking, k.Out.Urgent = b.To.Sub(b.From), true, true
		k.Out.Reservings = append(k.Out.Reservings, negotiation.Reserving{Tag: b.Reservation, Release: release, Start: b.From, Shape: shape})
	}
}

// Reserved takes the batch system's answer.
func (k *Book) Reserved(now time.Time, r negotiation.Reserved) {
	b := k.find(func(b *Booking) bool { return b.Reservation == r.Tag })
	if b == nil {
		return
	}
	b.asking = false
	switch {
	case r.Release && r.Failure != "" && now.Before(b.To):
		k.Clock.Set(&b.review, now.Add(negotiation.Resend(b.repeats)))
		b.repeats++
		return
	case r.Release, !b.Open() && (r.Barred || r.Taken):
		b.Reservation, b.repeats = "", 0
	case !b.Open():
	case r.Failure == "":
		b.State, b.Sure, b.Shape.Reservation = negotiation.Verified, true, r.ID
	case r.Barred:
		k.barred[b.Shape.Place] = now.Add(time.Hour)
		b.State, b.Reservation = negotiation.Verified, ""
	default:
		if r.Taken {
			k.learn(now, b, r.Others)
			b.Reservation = ""
		}
		k.close(now, b, negotiation.NotNow("%s", r.Failure), false)
	}
	k.changed(now, b)
}

// forfeit ends a booking that the site would no longer make at any time, and reports whether it did.
func (k *Book) forfeit(now time.Time, b *Booking) bool {
	b.doubted = false
	sale, refusal := k.site.Sell(now, b.Buyer, &b.Slot.Origin, &b.Slot.Step)
	if refusal == nil && sale.Shape.RunAs != b.Shape.RunAs {
		refusal = negotiation.Never("the account that it was for has changed")
	}
	if refusal != nil && refusal.Final {
		k.close(now, b, refusal, false)
	}
	return !b.Open()
}

func (k *Book) claim(now time.Time, b *Booking) {
	if k.forfeit(now, b) {
		return
	}
	shape := b.Shape
	shape.Held, shape.Time = true, b.Slot.End().Sub(now)+overhang
	b.Claims, b.Allocation = b.Claims+1, k.newTag()
	k.site.Claim(b, shape)
}

// close ends what a booking holds for its buyer. A partner that is to blame for one that never began pays a tenth of the
// time that it stood in the book, up to a tenth of its length; otherwise it could keep others out for nothing.
func (k *Book) close(now time.Time, b *Booking, why *negotiation.Refusal, blame bool) {
	if b.meter(now); b.Micros == 0 && blame && k.Foreign(b.Buyer) {
		b.Micros = max(min(now.Sub(b.Made), b.Slot.Step.Time.Duration()), 0).Microseconds() / 10
	}
	b.State, b.Why = negotiation.Closing, why
	k.site.Vacate(b)
}

// meter bills the part of the slot during which an agent has held the cores, which it then does no longer.
func (b *Booking) meter(now time.Time) {
	if b.Up {
		length := b.Slot.Step.Time.Duration()
		held := min(now.Sub(b.Slot.Start), length) - max(b.UpSince.Sub(b.Slot.Start), 0)
		b.Up, b.Micros = false, min(b.Micros+max(held, 0).Microseconds(), length.Microseconds())
	}
}

func (k *Book) end(now time.Time, b *Booking) {
	if b.State = negotiation.Ended; b.Micros > 0 {
		k.Post(now, negotiation.Sold, b.key(), &b.Entry, b.Bill(), 0)
	}
	k.desk.Close(now, b.key(), &b.Entry, b.Rate, b.Micros)
}

// Hear takes the events of an allocation, and if it has ended the reason.
func (k *Book) Hear(now time.Time, tag work.Tag, events []work.Event, ended bool, reason string) {
	if !ended && !slices.ContainsFunc(events, func(e work.Event) bool { return e.Hello != nil || e.Arrived != nil }) {
		return
	}
	b := k.find(func(b *Booking) bool { return b.Allocation == tag })
	if b == nil {
		return
	}
	for _, e := range events {
		switch {
		case !b.Open():
		case e.Hello != nil && !b.Up:
			b.Up, b.UpSince = true, now
		case e.Arrived != nil && work.IsHost(e.Arrived.Host):
			b.Host = e.Arrived.Host
		case e.Arrived != nil:
			k.close(now, b, negotiation.Never("its host is called %.80q, which other parts could not use", e.Arrived.Host), false)
		}
	}
	if ended {
		b.meter(now)
		if b.Allocation = ""; b.Open() && (b.Slot.ForPart() || b.Claims >= maxClaims) {
			k.close(now, b, negotiation.NotNow("its allocation ended: %s", reason), false)
		}
	}
	k.changed(now, b)
}

// Done ends the booking of a part that has ended, or that its buyer has cancelled.
func (k *Book) Done(now time.Time, b *Booking, cancelled bool) {
	k.close(now, b, negotiation.NotNow("its part has ended"), cancelled)
	k.changed(now, b)
}

// Reconsider has an owner's bookings judged by its changed agreement. One that has its allocation lets its tasks finish.
func (k *Book) Reconsider(owner string) {
	for _, b := range k.all {
		if b.Open() && b.Entry.Owner == owner {
			b.doubted = true
			k.Clock.SetBy(&b.review, b.Made)
		}
	}
}

// MembersChanged ends the bookings of buyers that have left the grid.
func (k *Book) MembersChanged(now time.Time) {
	for _, b := range k.all {
		if b.Open() && k.Gone(&b.Entry) {
			k.close(now, b, negotiation.Never("its buyer has left the grid"), false)
			k.changed(now, b)
		}
	}
}

// Reached repeats the site's position to a buyer that was out of reach, or has restarted.
func (k *Book) Reached(buyer string) {
	for _, b := range k.all {
		if b.Buyer == buyer {
			k.answer(b)
		}
	}
}
