// Package booking is the seller's side of reservations: the book of cores that are promised for fixed times.
//
// Every booking is served by one allocation, which is claimed shortly before the start and takes no other work. Where
// the account may, the batch system's own reservation keeps room for that allocation. A booking needs no word from its
// buyer to end: a hold lapses unless it is confirmed, a part gives up at its barrier's limit, and any booking ends with
// its time. It is forgotten once nothing of it is left in the batch system and the buyer has the bill.
package booking

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// Config is what the operator says about bookings.
type Config struct {
	// Resources is how much the site has of each counted resource.
	Resources map[string]int
	// Native is set if the batch system has reservations.
	Native bool
	// Lead is how long before its start a reservation's allocation is asked for, and MaxTime the longest booking. Zero
	// is the default.
	Lead, MaxTime time.Duration
}

// Sale is how a site would run a step.
type Sale struct {
	Shape     work.Shape
	Partition string
	// Cores names the resources of the chart of which each core takes one, and Others is the rest of what the step holds.
	Cores  []string
	Others gantt.Amounts
	// Widest is the most cores on one host, and MaxTime, if set, the longest allocation.
	Widest  int
	MaxTime time.Duration
	// Terms is set for a partner.
	Terms *access.Terms
	Rate  money.Amount
}

// Holds is all that the step holds, with so many cores.
func (s *Sale) Holds(cores int) gantt.Amounts {
	holds := gantt.Amounts{}
	maps.Copy(holds, s.Others)
	for _, name := range s.Cores {
		holds[name] = cores
	}
	return holds
}

// Site is the seller that the book belongs to.
type Site interface {
	// Sell says how the site would run a step for a buyer.
	Sell(now time.Time, buyer string, o *negotiation.Origin, step *job.Step) (Sale, *negotiation.Refusal)
	// Taken is what the site has, and what runs there outside bookings. Waiting is other users' jobs in a partition's queue.
	Taken(now time.Time) (gantt.Amounts, []gantt.Bar)
	Waiting(partition string) []gantt.Bar
	// Clear stops the tasks that were let in on a forecast and are now in a booking's way.
	Clear(now time.Time, b *Booking)
	// Yield ends the pilots that are in the way of bookings and can go, and reports whether any has yet to leave.
	Yield(now time.Time) bool
	// Claim submits a booking's Allocation. Vacate ends it and its tasks, and Dismiss ends it once they have.
	Claim(b *Booking, shape work.Shape)
	Vacate(b *Booking)
	Dismiss(b *Booking)
	Draining() bool
	// Stir says that a booking has changed.
	Stir()
}

// Booking is one entry of the book.
type Booking struct {
	negotiation.Held `msgpack:"held,noinline"`
	Buyer            string           `msgpack:"buyer"`
	Slot             negotiation.Slot `msgpack:"slot"`
	Made             time.Time        `msgpack:"made"`
	Entry            ledger.Entry     `msgpack:"entry"`

	Shape     work.Shape    `msgpack:"shape"`
	Partition string        `msgpack:"partition,omitempty"`
	Holds     gantt.Amounts `msgpack:"holds,omitempty"`
	// It holds those from From until To, which leave time around the slot for its allocation to come and go.
	From time.Time `msgpack:"from"`
	To   time.Time `msgpack:"to"`

	// Reservation names the batch system's own, for as long as that may exist.
	Reservation work.Tag `msgpack:"reservation,omitempty"`
	Allocation  work.Tag `msgpack:"allocation,omitempty"`
	// Claims counts its allocations, and UpSince is when the present one's agent said hello.
	Claims  int       `msgpack:"claims,omitempty"`
	UpSince time.Time `msgpack:"up_since,omitempty"`
	Go      *work.Go  `msgpack:"go,omitempty"`

	review negotiation.Alarm
	// asking is set while the batch system has yet to answer, and cleared once tasks in the way have been stopped.
	asking, cleared bool
	// doubted is set when its agreement has changed.
	doubted bool
	repeats int
}

func (b *Booking) key() string { return b.ID.Key(b.Buyer) }

// Open reports whether the booking takes tasks, now or when its time comes.
func (b *Booking) Open() bool { return b.State < negotiation.Closing }

const (
	bookingsKey = "booking/entry/"
	tagsKey     = "booking/tags"
)

// MaxBookings bounds a book. One other owner may have a tenth of that.
const MaxBookings = 10_000

// Book is one site's bookings.
type Book struct {
	*negotiation.Context
	desk   *partner.Desk
	site   Site
	config Config
	lrm    string

	byKey map[string]*Booking
	// all is in order of From.
	all  []*Booking
	tags int

	// barred is until when the batch system is taken to refuse reservations, by place.
	barred map[work.Place]time.Time
	// foreign is what the batch system's refusals have shown to be taken.
	foreign []foreign
	heeded  pause
}

// Open returns the book as its records left it.
func Open(now time.Time, desk *partner.Desk, site Site, lrm string, config Config, records negotiation.Reader) (*Book, error) {
	k := &Book{Context: desk.Context, desk: desk, site: site, lrm: lrm, config: config, byKey: map[string]*Booking{}, barred: map[work.Place]time.Time{}}
	if _, err := negotiation.Get(records, tagsKey, &k.tags); err != nil {
		return nil, err
	}
	return k, negotiation.Each(records, bookingsKey, func(_ string, b *Booking) error {
		k.add(b)
		k.Clock.Set(&b.review, now)
		return nil
	})
}

func (k *Book) add(b *Booking) {
	i, _ := slices.BinarySearchFunc(k.all, b, func(x, y *Booking) int { return x.From.Compare(y.From) })
	k.byKey[b.key()], k.all = b, slices.Insert(k.all, i, b)
	b.review.Ring = func(now time.Time) { k.advance(now, b) }
	if b.State < negotiation.Ended {
		k.desk.Hold(b.key(), &b.Entry, b.Rate, b.Slot.Step.Time.Duration().Microseconds())
	}
}

func (k *Book) forget(b *Booking) {
	delete(k.byKey, b.key())
	k.all = slices.DeleteFunc(k.all, func(o *Booking) bool { return o == b })
	k.Clock.Clear(&b.review)
	k.Out.Delete(bookingsKey + b.key())
}

func (k *Book) tagPrefix() string { return "souk-" + k.Epoch + "-" + queue.BookedMark }

// Ours reports whether a name in the batch system belongs to one of the site's bookings.
func (k *Book) Ours(name string) bool { return strings.HasPrefix(name, k.tagPrefix()) }

func (k *Book) newTag() work.Tag {
	k.tags++
	negotiation.Put(&k.Out, tagsKey, k.tags)
	return work.Tag(k.tagPrefix() + strconv.Itoa(k.tags))
}

// Busy reports whether any booking has not ended.
func (k *Book) Busy() bool {
	return slices.ContainsFunc(k.all, func(b *Booking) bool { return b.State < negotiation.Ended })
}

// Empty reports whether the book has no entry.
func (k *Book) Empty() bool { return len(k.all) == 0 }

// Before yields the bookings that hold something between now and a while from now, the first first.
func (k *Book) Before(now time.Time, while time.Duration) func(func(*Booking) bool) {
	return func(yield func(*Booking) bool) {
		for _, b := range k.all {
			if b.From.Sub(now) >= while || b.State < negotiation.Ended && b.To.After(now) && !yield(b) {
				return
			}
		}
	}
}

// For returns the open bookings in which a buyer's step may run.
func (k *Book) For(buyer string, o *negotiation.Origin, step *job.Step) (found []*Booking) {
	its := func(b *Booking) bool {
		s := &b.Slot
		return b.Open() && b.Buyer == buyer && s.Origin.Site == o.Site && s.Origin.Epoch == o.Epoch && s.Origin.User == o.User
	}
	if n := step.Booking.Slot; n != 0 {
		if b := k.byKey[negotiation.BookingID(o.Epoch, n).Key(buyer)]; b != nil && its(b) && b.Slot.ForPart() && b.Slot.Origin.Job == o.Job {
			found = append(found, b)
		}
		return found
	}
	for _, b := range k.all {
		if b.Slot.Name == step.Booking.Reservation && its(b) && !b.Slot.ForPart() {
			found = append(found, b)
		}
	}
	return found
}

func (k *Book) find(match func(*Booking) bool) *Booking {
	if i := slices.IndexFunc(k.all, match); i >= 0 {
		return k.all[i]
	}
	return nil
}
