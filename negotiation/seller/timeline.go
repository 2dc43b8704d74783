package seller

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/negotiation/queue"
)

// Other work fills the time before a booking, and the room beside it, and never delays it. What holds cores is a task on one
// machine and a pilot on a cluster; what holds counted resources is always a task. Each is let in only if by its time limit
// it leaves every booking its room. A task with no limit goes by its expected time if it can be run again, and is stopped
// if that proves wrong. The order among that work is the queue's business, and yield.go has the work that gives way.

// footprint is what some resources, held by an account, come to on the chart.
func (s *Seller) footprint(partition, account string, size job.Resources, counted map[string]int) booking.Sale {
	sale := booking.Sale{Others: gantt.Amounts{}}
	if size.CPUs > 0 {
		sale.Cores = []string{queue.CoresIn(partition), queue.CoresOffered, quota("cores", account)}
		sale.Others = gantt.Amounts{queue.GPUsIn(partition): size.GPUs, quota("GPUs", account): size.GPUs, queue.Memory: size.MemMB}
	}
	for name, n := range counted {
		sale.Others["of "+name] = n
	}
	maps.DeleteFunc(sale.Others, func(_ string, n int) bool { return n == 0 })
	return sale
}

func (s *Seller) local() bool { return s.config.Rules.LRM == queue.Local }

// taskHolds is what a task holds beyond its pilot.
func (s *Seller) taskHolds(partition, account string, need job.Resources, step *job.Step) gantt.Amounts {
	if !s.local() {
		need = job.Resources{}
	}
	sale := s.footprint(partition, account, need, step.Booking.Counted)
	return sale.Holds(need.CPUs)
}

func (s *Seller) pilotBar(now time.Time, p *queue.Pilot) gantt.Bar {
	sale := s.footprint(p.Partition, p.Shape.RunAs, p.Shape.Size, nil)
	bar := gantt.Bar{To: p.Shape.Time, Holds: sale.Holds(p.Shape.Size.CPUs), Count: 1}
	if p.Shape.Time == 0 {
		bar.To = gantt.Forever
	} else if p.Live() {
		bar.To = max(p.Shape.Time-now.Sub(p.Began), time.Second)
	}
	return bar
}

// slack is how long after its lease a task may start.
const slack = 3 * queue.Horizon

// lasts is how long a task with a limit, which may be zero, is taken to hold what it does.
func lasts(step *job.Step, limit, expected time.Duration) time.Duration {
	switch {
	case limit > 0:
		return limit + slack
	case step.Repeatable():
		return 2*expected + slack + booking.Warning
	}
	return gantt.Forever
}

// taskLasts is the like for a task that has not started.
func taskLasts(d *queue.Demand, step *job.Step) time.Duration {
	if d.Class.BestEffort {
		return fleeting + slack
	}
	return lasts(step, d.Class.Limit, d.TaskTime)
}

// leaseBar goes by limits alone if it is to be certain.
func (s *Seller) leaseBar(now time.Time, l *lease, certain bool) gantt.Bar {
	c, p := l.contract, &l.allocation.Pilot
	bar := gantt.Bar{
		To:    l.At.Sub(now) + lasts(&c.terms.Step, l.Limit, c.demand.TaskTime),
		Holds: s.taskHolds(p.Partition, p.Shape.RunAs, c.demand.Need, &c.terms.Step), Count: min(l.Tasks.Len(), max(p.Shape.Size.CPUs/c.demand.Need.CPUs, 1)),
	}
	// A limit stands still while a task is suspended.
	if l.Limit == 0 && (certain || c.guessed || bar.To <= 0 || !c.terms.Step.Repeatable()) || certain && (c.Suspended || bar.To <= 0) {
		bar.To = gantt.Forever
	}
	if bar.To = max(bar.To, time.Second); l.bestEffort() {
		bar.To = fleeting
	}
	return bar
}

// taken is the site's capacity, and what runs outside bookings and does not yield to them.
func (s *Seller) taken(now time.Time, certain bool) (gantt.Amounts, []gantt.Bar) {
	capacity, bars := s.queue.Chart(now.Sub(s.booked.observed), s.Book.Ours)
	for name, n := range s.config.Booking.Resources {
		capacity["of "+name] = n
	}
	for _, a := range s.desk.Agreements {
		if account := a.Terms.RunAs; account != "" && a.At(now) == access.Granted {
			capacity[quota("cores", account)], capacity[quota("GPUs", account)] = a.Terms.Quota().CPUs, a.Terms.Quota().GPUs
		}
	}
	for _, a := range s.allocations {
		if a.Pilot.Shape.Held {
			continue
		}
		if !s.local() && a.Pilot.Live() && !s.expendable(a) {
			bars = append(bars, s.pilotBar(now, &a.Pilot))
		}
		for _, l := range a.Leases {
			if !l.bestEffort() {
				bars = append(bars, s.leaseBar(now, l, certain))
			}
		}
	}
	return capacity, bars
}

// timeline is the chart while work is being let in. It is drawn when first needed.
type timeline struct {
	*Seller
	now time.Time
	// crowded is set if it also has the work that yields.
	crowded bool
	drawn   *gantt.Chart
	// added is what has been let in before then.
	added []gantt.Bar
}

func (s *Seller) timeline(now time.Time, crowded bool) *timeline {
	return &timeline{Seller: s, now: now, crowded: crowded}
}

func (f *timeline) chart() *gantt.Chart {
	if f.drawn == nil {
		capacity, bars := f.taken(f.now, false)
		if bars = append(bars, f.added...); f.crowded {
			bars = append(bars, f.yielding(f.now)...)
		}
		f.drawn = f.Book.Chart(f.now, capacity, bars, nil)
	}
	return f.drawn
}

func (f *timeline) book(bar gantt.Bar) {
	if f.drawn == nil {
		f.added = append(f.added, bar)
	} else {
		f.drawn.Book(bar)
	}
}

// timelines is the site as regular work sees it, and as best-effort work does.
type timelines struct{ regular, crowded *timeline }

func (s *Seller) timelines(now time.Time) timelines {
	return timelines{s.timeline(now, false), s.timeline(now, true)}
}

func (t timelines) of(bestEffort bool) *timeline {
	if bestEffort {
		return t.crowded
	}
	return t.regular
}

func (t timelines) book(bar gantt.Bar, bestEffort bool) {
	if t.crowded.book(bar); !bestEffort {
		t.regular.book(bar)
	}
}

// fits is how many of a bar from now leave every booking its room.
func (f *timeline) fits(bar gantt.Bar) int {
	fits := gantt.Plenty
	for b := range f.Book.Before(f.now, bar.To) {
		shared := gantt.Amounts{}
		for name := range b.Holds {
			shared[name] = bar.Holds[name]
		}
		if fits = min(fits, f.chart().Fits(b.From.Sub(f.now), min(b.To.Sub(f.now), bar.To), shared)); fits == 0 {
			break
		}
	}
	return fits
}

// tasks returns the bar of a task that started now, and how many may. That is gantt.Plenty if nothing here limits them.
func (t timelines) tasks(d *queue.Demand, step *job.Step) (gantt.Bar, int) {
	f, counted := t.of(d.Class.BestEffort), len(step.Booking.Counted) > 0
	if !counted && (!f.local() || f.Book.Empty()) {
		return gantt.Bar{}, gantt.Plenty
	}
	bar := gantt.Bar{To: taskLasts(d, step), Holds: f.taskHolds(d.Class.Partition, d.Class.RunAs, d.Class.Need, step)}
	fits := f.fits(bar)
	if counted {
		fits = min(fits, t.crowded.chart().Fits(0, 1, f.footprint("", "", job.Resources{}, step.Booking.Counted).Others))
	}
	return bar, fits
}

// crowdedOut returns the foremost contract that would have cores beside the bookings, did other tasks not run there. The
// queue never sees it, and so keeps no room for it.
func (t timelines) crowdedOut() (head *contract) {
	f := t.regular
	if !f.local() || f.Book.Empty() {
		return nil
	}
	capacity, _ := f.taken(f.now, false)
	var bare *timeline
	for _, c := range f.line {
		d := &c.demand
		if d.Class == nil || d.Class.BestEffort || !d.Ready || c.early || d.Unfunded >= c.Held.Len() || d.Lanes > 0 && c.leased() >= d.Lanes ||
			inBooking(&c.terms.Step) {
			continue
		}
		bar := gantt.Bar{To: taskLasts(d, &c.terms.Step), Holds: gantt.Amounts{queue.CoresIn(d.Class.Partition): d.Class.Need.CPUs}}
		better := head == nil || d.Class.Outranks(head.demand.Class) || !head.demand.Class.Outranks(d.Class) && len(c.leases) < min(len(head.leases), 1)
		if !better || f.fits(bar) > 0 {
			continue
		}
		if bare == nil {
			bare = &timeline{Seller: f.Seller, now: f.now, drawn: f.Book.Chart(f.now, capacity, nil, nil)}
		}
		if bare.fits(bar) > 0 {
			head = c
		}
	}
	return head
}

// waitsFor reports whether a contract leaves the cores that come free to one that is crowded out, which may be nil.
func (c *contract) waitsFor(head *contract) bool {
	if head == nil || c.demand.Class.BestEffort {
		return false
	}
	ours, theirs := c.demand.Class, head.demand.Class
	return theirs.Outranks(ours) || !ours.Outranks(theirs) && len(head.leases) == 0 && len(c.leases) > 0
}

// holdBack keeps from the queue the tasks that may not start.
func (s *Seller) holdBack(now time.Time) {
	f := s.timelines(now)
	head := f.crowdedOut()
	for _, c := range s.line {
		d := &c.demand
		if d.Class == nil || c.Held.Empty() && len(c.leases) == 0 || inBooking(&c.terms.Step) {
			continue
		}
		_, fits := f.tasks(d, &c.terms.Step)
		if fits == gantt.Plenty {
			continue
		} else if c.waitsFor(head) {
			fits = 0
		}
		// An agent starts what it was given ahead without asking.
		d.Eager, d.Unfunded = false, max(d.Unfunded, c.Held.Len()-fits)
		for _, l := range c.leases {
			if l.Ahead {
				s.release(l)
			}
		}
		if fits == 0 && d.Ready && !c.early {
			s.holdUp(c, "what its tasks need is booked or in use; a shorter --time may fit them in before a reservation")
		}
	}
}

// trim cuts grants down to what fits together.
func (s *Seller) trim(now time.Time, grants []queue.Grant, contracts map[*queue.Demand]*contract) []queue.Grant {
	if s.Book.Empty() && len(s.config.Booking.Resources) == 0 {
		return grants
	}
	f := s.timelines(now)
	for i := range grants {
		g := &grants[i]
		bar, fits := f.tasks(g.Demand, &contracts[g.Demand].terms.Step)
		g.Tasks = min(g.Tasks, fits)
		if bar.Count = g.Tasks; fits < gantt.Plenty {
			f.book(bar, g.Demand.Class.BestEffort)
		}
	}
	return grants
}

// makeWay withdraws the waiting pilots that would be in a booking's way, and shortens, narrows or drops such new ones.
func (s *Seller) makeWay(now time.Time, v queue.Verdict) queue.Verdict {
	if s.local() || s.Book.Empty() {
		return v
	}
	f := s.timelines(now)
	admit := func(p *queue.Pilot) bool {
		bestEffort := !slices.ContainsFunc(s.line, func(c *contract) bool {
			class := c.demand.Class
			return class != nil && class.Key == p.Class && !class.BestEffort && !c.Held.Empty()
		})
		bar := s.pilotBar(now, p)
		fits := f.of(bestEffort).fits(bar)
		if fits > 0 && fits < gantt.Plenty {
			f.book(bar, bestEffort)
		}
		return fits > 0
	}
	for _, a := range s.allocations {
		if p := &a.Pilot; !p.Shape.Held && !p.Live() && !p.Closed && !slices.Contains(v.Retire, p) && !admit(p) {
			s.retire(a)
		}
	}
	v.Start = slices.DeleteFunc(v.Start, func(p *queue.Pilot) bool {
		i := slices.IndexFunc(s.line, func(c *contract) bool {
			return c.demand.Class != nil && c.demand.Class.Key == p.Class && !inBooking(&c.terms.Step)
		})
		if fits := admit(p); fits || i < 0 {
			return !fits
		}
		c := s.line[i]
		class, asked := c.demand.Class, p.Shape
		// It needs time to spare for its wait in the batch system.
		const wait = 30 * time.Second
		for b := range s.Book.Before(now, asked.Time) {
			if p.Shape.Time = b.From.Sub(now) - wait; !asked.Own && class.Room > 0 && p.Shape.Time >= class.Room && admit(p) {
				return false
			}
			break
		}
		for slots := asked.Size.CPUs / class.Need.CPUs / 2; slots > 0; slots /= 2 {
			if p.Shape.Time, p.Shape.Size = asked.Time, (job.Resources{}).Plus(class.Need, slots); admit(p) {
				return false
			}
		}
		s.holdUp(c, "an allocation for it would be in the way of a reservation; a shorter --time may fit it in before")
		return true
	})
	return v
}

// afterBookings delays the openings of a bid until a task has room.
func (s *Seller) afterBookings(now time.Time, d *queue.Demand, step *job.Step, open availability.Openings) availability.Openings {
	if s.Book.Empty() || len(open) == 0 {
		return open
	}
	f := s.timeline(now, d.Class.BestEffort)
	sale := s.footprint(d.Class.Partition, d.Class.RunAs, d.Class.Need, step.Booking.Counted)
	bar := gantt.Bar{To: min(taskLasts(d, step), booking.Ahead), Holds: sale.Holds(d.Class.Need.CPUs)}
	if f.fits(bar) > 0 {
		return open
	}
	capacity, _ := s.taken(now, false)
	return open.After(min(s.Book.Chart(now, capacity, nil, nil).Room(bar.Holds).Lasting(0, bar.To).First(0, 1), negotiation.MaxDuration))
}

func (s bookSite) Clear(now time.Time, b *booking.Booking) {
	capacity, bars := s.taken(now, true)
	chart := s.Book.Chart(now, capacity, bars, nil)
	start := max(b.From.Sub(now), 0)
	s.unsettled = true
	// The newest have the least to lose.
	for _, l := range slices.Backward(s.outside(false)) {
		bar, over := s.leaseBar(now, l, true), 0
		for name, n := range bar.Holds {
			if b.Holds[name] > 0 {
				over = max(over, (n-1-chart.Free(name).At(start))/n)
			}
		}
		if over = min(over, bar.Count); over > 0 && bar.To == gantt.Forever && l.contract.terms.Step.Repeatable() {
			s.release(l)
			s.vacate(l.contract, l.Tasks.Last(l.Tasks.Len()-bar.Count+over))
			bar.Count, s.Out.Urgent = -over, true
			chart.Book(bar)
		}
	}
}
