package negotiation

import (
	"fmt"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/work"
)

// A booking is cores at one seller for a fixed time, and has a protocol of its own between packages coalloc and booking.
// The buyer repeats its Hold, and the seller its Held. Stages and states only rise, so a message that is dropped, doubled
// or overtaken does no harm. Unlike all others these messages carry times of day, by the seller's clock.

// Calendar is a site's preview for a step: for each start, what could be had for the whole of the step's time.
type Calendar struct {
	// Clock is the site's time of day, from which the lines count.
	Clock time.Time `msgpack:"clock"`
	// Cores is how many could be had, and Parts in how many parts, each of which needs the step's other resources.
	Cores gantt.Line `msgpack:"cores"`
	Parts gantt.Line `msgpack:"parts"`
	// MostCores and MostParts are the like for the site with nothing booked, and Widest the most cores on one host.
	MostCores int `msgpack:"most_cores"`
	MostParts int `msgpack:"most_parts"`
	Widest    int `msgpack:"widest"`
	// Notice is the least time to a start, and Transfer how long the inputs should take to come.
	Notice   time.Duration `msgpack:"notice,omitempty"`
	Transfer time.Duration `msgpack:"transfer,omitempty"`
}

// MaxSteps bounds the lines of a Calendar.
const MaxSteps = 1 << 15

// Stage is how far the buyer has taken a booking.
type Stage uint8

// The stages.
const (
	// Holding asks for the slot. It lapses after HoldLasts unless it is Confirmed.
	Holding Stage = iota
	Confirmed
	// Going starts the part that waits at its barrier.
	Going
	Released
	// Settled says that the buyer has the bill, and has forgotten the booking.
	Settled
)

// HoldLasts is how long a hold waits to be confirmed.
const HoldLasts = time.Minute

// BookingID numbers a buyer's bookings with one seller like its contracts, and apart from those.
func BookingID(epoch string, number int) ContractID { return ContractID{epoch + "r", number} }

// Hold is the buyer's position in a booking.
type Hold struct {
	ID          ContractID `msgpack:"id"`
	SellerEpoch string     `msgpack:"seller_epoch"`
	Stage       Stage      `msgpack:"stage,omitempty"`
	// Slot goes with Holding, and Go with Going.
	Slot *Slot    `msgpack:"slot,omitempty"`
	Go   *work.Go `msgpack:"go,omitempty"`
}

// Slot is what a booking is for.
type Slot struct {
	// Name is the reservation's, or the job's.
	Name   string `msgpack:"name"`
	Origin Origin `msgpack:"origin"`
	// Step has the resources, and as its Time the length. With a Barrier it is for a part of a co-allocation.
	Step  job.Step  `msgpack:"step"`
	Start time.Time `msgpack:"start"`
	// Rate is the most that the buyer pays for an hour of it.
	Rate money.Amount `msgpack:"rate,omitempty"`
}

// End is when the slot ends.
func (s *Slot) End() time.Time { return s.Start.Add(s.Step.Time.Duration()) }

// ForPart reports whether the slot is for a part of a co-allocation.
func (s *Slot) ForPart() bool { return s.Step.Booking.Barrier > 0 }

// Entry is how the booking starts in the ledger of a site that has it with peer.
func (s *Slot) Entry(peer, owner string) ledger.Entry {
	what := fmt.Sprintf("(%d cores, booked)", s.Step.Need.CPUs)
	return ledger.Entry{Peer: peer, Owner: owner, Job: s.Name, Origin: s.Origin.Site, User: s.Origin.User, Command: []string{what}}
}

// BookingState is how far the seller has taken a booking.
type BookingState uint8

// The states.
const (
	// Unanswered is what a buyer knows at first.
	Unanswered BookingState = iota
	// Pencilled: it is on the seller's timeline, and the batch system is being asked.
	Pencilled
	// Verified: the batch system has it at that time, or will be asked for an allocation when the time comes.
	Verified
	Firm
	// Signalled: the seller has the Go.
	Signalled
	// Closing: it holds nothing for the buyer any more. Ended: nothing of it is left in the batch system either.
	Closing
	Ended
)

// Held is the seller's position in a booking.
type Held struct {
	ID    ContractID   `msgpack:"id"`
	State BookingState `msgpack:"state"`
	// Sure is set if no other user of the site can take the cores, and Up while an agent holds them.
	Sure bool `msgpack:"sure,omitempty"`
	Up   bool `msgpack:"up,omitempty"`
	// Host is set once a part waits at its barrier.
	Host string `msgpack:"host,omitempty"`
	// Why is set from Closing on. An Ended booking is billed for Micros at Rate.
	Why    *Refusal     `msgpack:"why,omitempty"`
	Micros int64        `msgpack:"micros,omitempty"`
	Rate   money.Amount `msgpack:"rate,omitempty"`
}

// Bill is what both sides put in their ledgers for an ended booking.
func (h *Held) Bill() ledger.Bill { return ledger.Bill{Micros: h.Micros}.At(h.Rate, h.Micros) }

// Reserving is an instruction about one of the batch system's own reservations.
type Reserving struct {
	Tag work.Tag
	// Release ends it. Otherwise it is to hold Shape from Start on.
	Release bool
	Start   time.Time
	Shape   work.Shape
}

// Reserved is how a Reserving ended.
type Reserved struct {
	Tag     work.Tag
	Release bool
	// ID is the batch system's, unless there is a Failure.
	ID, Failure string
	// Taken is set if the cores were not free, and Others then lists all reservations, where the batch system shows them.
	Taken  bool
	Others []Reservation
	// Barred is set if the batch system will not make such a reservation, whenever it is for.
	Barred bool
}

// Reservation is one that the batch system has.
type Reservation struct {
	Name       string
	Start, End time.Time
	CPUs       int
}

func moment(t time.Time) bool { return t.Year() > 1970 && t.Year() < 2250 }

func (c *Calendar) sound() bool {
	return c == nil || moment(c.Clock) && len(c.Cores) <= MaxSteps && len(c.Parts) <= MaxSteps && c.Cores.Sound() && c.Parts.Sound() &&
		count(c.MostCores) && count(c.MostParts) && count(c.Widest) && c.Widest > 0 && duration(c.Notice) && duration(c.Transfer)
}

func (h *Hold) sound() bool {
	if h == nil {
		return true
	}
	s := h.Slot
	return h.ID.sound() && h.Stage <= Settled && text(h.SellerEpoch) && (h.Stage != Going || h.Go != nil && h.Go.Check() == nil) &&
		(s == nil || len(s.Name) <= 128 && s.Origin.sound(nil) && s.Step.Check() == nil && s.Step.Time > 0 && moment(s.Start) && amount(s.Rate))
}

func (h *Held) sound() bool {
	return h == nil || h.ID.sound() && h.State <= Ended && (h.Host == "" || work.IsHost(h.Host)) && micros(h.Micros) && amount(h.Rate) &&
		(h.Why != nil || h.State < Closing) && (h.Why == nil || text(h.Why.Reason))
}
