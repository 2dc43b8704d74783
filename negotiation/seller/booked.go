package seller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/work"
)

// The queue never sees the allocations of bookings, and gives no room to the tasks that run in them. Those are served here,
// in order of arrival and at no charge, since the booking is paid for. Timeline.go keeps all other work out of their way.

// booked is what the seller keeps beside its book.
type booked struct {
	// observed is when the last snapshot came.
	observed time.Time
	// waits says why bookings hold up some contracts.
	waits map[*contract]string
	// signalled is the leases whose agents have had their Go in this life of the node.
	signalled map[*lease]bool
}

func inBooking(step *job.Step) bool { return step.Booking.Reservation != "" || step.Booking.Slot != 0 }

func (s *Seller) openBook(now time.Time, records negotiation.Reader) (err error) {
	s.booked.signalled = map[*lease]bool{}
	s.Book, err = booking.Open(now, s.desk, bookSite{s}, s.config.Rules.LRM, s.config.Booking, records)
	return err
}

// bookSite is the seller as its book sees it.
type bookSite struct{ *Seller }

func (s bookSite) Stir() { s.unsettled = true }

func (s bookSite) Sell(now time.Time, buyer string, o *negotiation.Origin, step *job.Step) (booking.Sale, *negotiation.Refusal) {
	if inBooking(step) {
		return booking.Sale{}, negotiation.Never("a booking cannot lie in another")
	}
	sold, refusal := s.consider(now, buyer, o, nil, step, 1)
	if refusal != nil {
		return booking.Sale{}, refusal
	}
	c := sold.class
	if c.BestEffort {
		return booking.Sale{}, negotiation.Never("its queue %s is best-effort, and holds cores for nobody; give another --queue", c.Queue)
	}
	if reason := s.queue.Yielding(c); reason != "" {
		return booking.Sale{}, negotiation.NotNow("%s", reason)
	}
	sale := s.footprint(c.Partition, c.RunAs, c.Need, step.Booking.Counted)
	sale.Shape, sale.Partition, sale.Widest, sale.MaxTime, sale.Terms, sale.Rate = c.Shape, c.Partition, s.queue.Widest(c), c.MaxTime, c.Terms, sold.rate
	return sale, nil
}

func (s bookSite) Taken(now time.Time) (gantt.Amounts, []gantt.Bar) { return s.taken(now, false) }

func (s bookSite) Waiting(partition string) []gantt.Bar {
	return s.queue.Waiting(partition, s.Book.Ours)
}

func (s bookSite) Claim(b *booking.Booking, shape work.Shape) {
	a := &allocation{Tag: b.Allocation, Pilot: queue.Pilot{Shape: shape, Partition: b.Partition, Class: "booked"}}
	s.allocations = append(s.allocations, a)
	s.command(a, negotiation.Command{Verb: negotiation.Start, Shape: shape})
	s.moved.Add(a)
}

func (s bookSite) Vacate(b *booking.Booking) {
	if a := s.allocationFor(b); a != nil {
		for _, l := range a.Leases {
			s.cancelLeased(l, l.Tasks)
		}
	}
	s.Dismiss(b)
}

func (s bookSite) Dismiss(b *booking.Booking) {
	if a := s.allocationFor(b); a != nil && !a.Pilot.Closed {
		s.retire(a)
	}
}

func (s *Seller) allocationFor(b *booking.Booking) *allocation {
	if i := slices.IndexFunc(s.allocations, func(a *allocation) bool { return a.Tag == b.Allocation }); i >= 0 {
		return s.allocations[i]
	}
	return nil
}

// bookable refuses a step that needs a resource or a booking that the site does not have.
func (s *Seller) bookable(buyer string, o *negotiation.Origin, step *job.Step) *negotiation.Refusal {
	counted := step.Booking.Counted
	for _, name := range slices.Sorted(maps.Keys(counted)) {
		if has := s.config.Booking.Resources[name]; counted[name] > has {
			return negotiation.Never("it has %d of the resource %s, and %d are needed; see resources in its souk.yaml", has, name, counted[name])
		}
	}
	if !inBooking(step) {
		return nil
	}
	bookings := s.Book.For(buyer, o, step)
	switch {
	case len(bookings) == 0:
		return negotiation.Never("it does not hold the reservation")
	case !slices.ContainsFunc(bookings, func(b *booking.Booking) bool { return roomIn(b, nil, step) > 0 }):
		return negotiation.Never("a task needs more cores, memory, GPUs or resources than the reservation has on one host; " +
			"for MPI over several, reserve with --ntasks")
	case step.Booking.Slot == 0:
		return misfit(&bookings[0].Shape, step)
	}
	return nil
}

// misfit refuses a task whose processes could not be laid out as it asks in a reservation's allocation.
func misfit(has *work.Shape, step *job.Step) *negotiation.Refusal {
	asks := &step.Batch
	processes, each := max(has.NTasks, has.Nodes, 1), step.Need.CPUs/max(asks.NTasks, asks.Nodes, 1)
	switch {
	case len(asks.Sbatch) > 0:
		return negotiation.Never("a task gets the reservation's allocation as it is, and cannot add %s to it", strings.Join(asks.Sbatch, " "))
	case !has.Own && (asks.Srun || asks.Nodes > 1):
		return negotiation.Never("tasks share this reservation's allocation; for srun or several nodes make one with souk reserve --ntasks N")
	case !has.Own:
	case asks.NTasks > 0 && asks.NTasks != processes:
		return negotiation.Never("the reservation has %d processes, and srun or MPI would start them all, not %d", processes, asks.NTasks)
	case asks.Nodes > 0 && asks.Nodes != has.Nodes:
		return negotiation.Never("the reservation was not made with --nodes %d, so its cores may lie on other hosts than that", asks.Nodes)
	case each > has.Size.CPUs/processes:
		return negotiation.Never("a task needs %d cores for each process, and the reservation has %d", each, has.Size.CPUs/processes)
	}
	return nil
}

// roomIn is how many tasks of a step fit in a booking beside some leases.
func roomIn(b *booking.Booking, leases []*lease, step *job.Step) int {
	free, need := b.Shape.Size, step.Need
	if free.MemMB == 0 {
		need.MemMB = 0
	}
	alone := b.Slot.Step.Batch.Own || step.Batch.Exclusive
	for _, l := range leases {
		other := &l.contract.terms.Step
		if alone || other.Batch.Exclusive {
			return 0
		}
		free = free.Plus(other.Need, -l.Tasks.Len())
	}
	room := free.Holds(need)
	if alone {
		room = min(room, 1)
	}
	for name, n := range step.Booking.Counted {
		left := b.Slot.Step.Booking.Counted[name]
		for _, l := range leases {
			left -= l.contract.terms.Step.Booking.Counted[name] * l.Tasks.Len()
		}
		room = min(room, max(left, 0)/n)
	}
	return room
}

// taskRoom is how long a task that started now, or else at the start, could run in a booking.
func taskRoom(now time.Time, b *booking.Booking) time.Duration {
	return b.Slot.End().Sub(later(now, b.Slot.Start)) - time.Second
}

// taskNeeds is how much of that it needs. Without some slack, one that asks for a reservation's whole time could never start.
func taskNeeds(step *job.Step) time.Duration {
	limit := step.Time.Duration()
	return limit - min(limit/20, work.Slack)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// offerBooked answers a preview or a request for tasks in a reservation, and reports whether it was one of those.
func (s *Seller) offerBooked(now time.Time, buyer string, r *negotiation.Request, transfer time.Duration, o *negotiation.Offer) bool {
	step := &r.Step
	if r.Describe {
		o.Load = new(s.Load())
	}
	if step.Booking.Preview {
		if o.Calendar, o.Refusal = s.Book.Calendar(now, buyer, &r.Origin, step); o.Refusal == nil {
			o.Calendar.Transfer, o.Openings = transfer, availability.Openings{{Slots: max(o.Calendar.MostCores, 1)}}
		}
		return true
	}
	if !inBooking(step) {
		return false
	}
	bookings := s.Book.For(buyer, &r.Origin, step)
	first := bookings[0]
	if left := taskRoom(now, first); taskNeeds(step) > left {
		o.Refusal = negotiation.Never("a task may take %s, and the reservation has %s left", job.FormatTime(step.Time.Duration()), job.FormatTime(max(left, 0).Round(time.Second)))
		return true
	}
	if step.Batch.Exclusive {
		o.Ignores = "in a reservation --exclusive keeps out only the reservation's other tasks"
	}
	// By their limits, tasks take so long one round after another. Without limits nothing is certain.
	sure := !slices.ContainsFunc(bookings, func(b *booking.Booking) bool { return !b.Sure })
	rounds := func(step *job.Step, tasks, lanes int) (slots, rounds int) {
		for _, b := range bookings {
			slots += roomIn(b, nil, step)
		}
		slots, sure = max(min(slots, cmp.Or(lanes, slots)), 1), sure && step.Time > 0
		return slots, (tasks + slots - 1) / slots
	}
	start := max(first.Slot.Start.Sub(now), 0)
	expected, worst := start.Seconds(), start.Seconds()
	if !s.local() && slices.ContainsFunc(bookings, func(b *booking.Booking) bool { return !b.Up }) {
		// A reservation at short notice may begin before its allocation does.
		worst = max(worst, booking.UsualLead.Seconds())
	}
	for _, c := range s.line {
		if t := &c.terms; c.Buyer == buyer && t.Step.Booking.Reservation == step.Booking.Reservation && c.open() > 0 {
			_, n := rounds(&t.Step, c.open(), c.demand.Lanes)
			if worst += float64(n) * float64(t.Step.Time+1); t.Origin.Job != r.Origin.Job {
				expected += float64(n) * c.demand.TaskTime.Seconds()
			}
		}
	}
	slots, n := rounds(step, r.Tasks, step.Throttle)
	worst += float64(n) * float64(step.Time+1)
	o.Openings = availability.Openings{{Slots: slots, In: max(job.Seconds(min(expected, 1e8)).Duration(), transfer)}}
	if sure && transfer <= start && worst <= first.Slot.End().Sub(now).Seconds() {
		o.Guaranteed = job.Seconds(worst).Duration()
	}
	return true
}

// serveBookings leases the tasks that run in bookings, and holds back those that would be in a booking's way.
func (s *Seller) serveBookings(now time.Time) {
	s.booked.waits = nil
	s.Book.Heed(now)
	s.yieldPilots(now)
	var full []*booking.Booking
	for _, c := range s.line {
		if step := &c.terms.Step; inBooking(step) {
			full = s.serveBooked(now, c, s.Book.For(c.Buyer, &c.terms.Origin, step), full)
		}
	}
	maps.DeleteFunc(s.booked.signalled, func(l *lease, _ bool) bool { return l.Tasks.Empty() })
	s.holdBack(now)
}

func (s *Seller) holdUp(c *contract, reason string) {
	if s.booked.waits == nil {
		s.booked.waits = map[*contract]string{}
	}
	s.booked.waits[c] = negotiation.Clip(reason)
}

// serveBooked adds to full the bookings in which the contract's tasks wait for room. Later ones must not overtake them.
func (s *Seller) serveBooked(now time.Time, c *contract, bookings, full []*booking.Booking) []*booking.Booking {
	d, step := &c.demand, &c.terms.Step
	defer func() { d.Unfunded = c.Held.Len() }()
	if d.Eager = false; step.Booking.Slot == 0 {
		// The site's defaults went into the reservation, and may be more than it has.
		d.Need = step.Need
	}
	if len(bookings) == 0 {
		s.decline(c, "its booking has ended")
		return full
	}
	for _, b := range bookings {
		a := s.allocationFor(b)
		switch {
		case b.Slot.ForPart() && c.Held.Empty():
			s.watchPart(now, c, b)
		case c.Held.Empty():
		case taskRoom(now, b) <= max(taskNeeds(step)-time.Second, 0):
			s.decline(c, "too little of its booking is left")
		case !d.Ready || d.Class == nil || c.early:
		case now.Before(b.Slot.Start):
			c.early = true
			s.holdUp(c, "its booking has not begun")
			s.Clock.SetBy(&s.review, b.Slot.Start)
		case a == nil || a.Pilot.Closed:
			s.holdUp(c, "its booking has no allocation yet")
		case !a.Pilot.Live():
			s.holdUp(c, a.describe(s.config.Rules.LRM))
		case slices.Contains(full, b):
			s.holdUp(c, "earlier jobs go first in its reservation")
		default:
			d.Class.Limit = min(cmp.Or(step.Time.Duration(), gantt.Forever), taskRoom(now, b))
			n := min(roomIn(b, a.Leases, step), c.Held.Len(), cmp.Or(d.Lanes, job.MaxTasks)-c.leased())
			for ; n > 0; n -= 128 {
				s.lease(now, c, a, min(n, 128))
			}
			if !c.Held.Empty() && roomIn(b, nil, step) > 0 {
				full = append(full, b)
				s.holdUp(c, "other tasks fill its reservation")
			}
		}
	}
	return full
}

// watchPart passes the buyer's Go on to a part's agent, and ends the booking with the part.
func (s *Seller) watchPart(now time.Time, c *contract, b *booking.Booking) {
	if len(c.leases) == 0 {
		s.Book.Done(now, b, !c.Cancelled.Empty())
		return
	}
	if l := c.leases[0]; b.Go != nil && !s.booked.signalled[l] {
		g := *b.Go
		g.Lease, s.booked.signalled[l], s.Out.Urgent = l.ID, true, true
		s.tell(l.allocation, work.Order{Go: &g})
	}
}

// unbooked takes from a local site's free cores those that bookings hold. A cluster's snapshot shows them as in use.
func (s *Seller) unbooked(free int) int {
	for _, a := range s.allocations {
		if a.Pilot.Shape.Held && s.local() {
			free -= a.Pilot.Shape.Size.CPUs
		}
	}
	return max(free, 0)
}

func quota(what, account string) string {
	return fmt.Sprintf("%s of the agreement for %s", what, account)
}
