package site_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/booking"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/coalloc"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
)

var reserving = seller.Config{Booking: booking.Config{Native: true}}

func limited(tasks, cores int, limit time.Duration) job.Spec {
	spec := array(tasks)
	spec.Steps[0].Need.CPUs, spec.Steps[0].Time = cores, job.InSeconds(limit)
	return spec
}

func inside(p *coalloc.Plan, spec job.Spec) job.Spec {
	spec.Steps[0].Booking.Reservation = p.Name
	return spec
}

// book asks for a reservation, at a fixed time unless in is zero, and returns it once it is decided.
func (h *host) book(spec job.Spec, in time.Duration) (p *coalloc.Plan) {
	h.t.Helper()
	if in != 0 {
		spec.Begin = h.now.Add(in)
	}
	decided := false
	h.user(func() {
		var err error
		if p, err = h.machine.Buyer.Reserve(h.now, spec, in != 0, func() { decided = true }); err != nil {
			h.t.Fatal(err)
		}
	})
	if !h.until(10*time.Minute, func() bool { return decided }) {
		h.t.Fatalf("%s was never decided: %s", p.Name, p.Why)
	}
	return p
}

func (h *host) mustBook(spec job.Spec, in time.Duration) *coalloc.Plan {
	h.t.Helper()
	p := h.book(spec, in)
	if p.State != coalloc.Booked {
		h.t.Fatal(p.Why)
	}
	return p
}

func (h *host) cannotBook(spec job.Spec, in time.Duration, want string) {
	h.t.Helper()
	if p := h.book(spec, in); p.State != coalloc.Ended || !strings.Contains(p.Why, want) {
		h.t.Errorf("the reservation is in state %d, and %q does not say %q", p.State, p.Why, want)
	}
}

// leftovers names what the LRMs still hold for bookings, and with records also what the disks do.
func (w *world) leftovers(records bool) (left []string) {
	for _, h := range w.hosts {
		for tag := range h.diary.reservations {
			if strings.HasPrefix(string(tag), "souk-") {
				left = append(left, "reservation "+string(tag))
			}
		}
		for tag, a := range h.agents {
			if a.barrier.held && !a.ended {
				left = append(left, "allocation "+string(tag))
			}
		}
		if records {
			left = slices.Concat(left, h.disk.under("booking/entry/"), h.disk.under("coalloc/slot/"))
		}
	}
	return left
}

func (w *world) tidy(within time.Duration, records bool) {
	w.t.Helper()
	if !w.until(within, func() bool { return len(w.leftovers(records)) == 0 }) {
		w.t.Fatalf("after %s these are left: %q", within, w.leftovers(records))
	}
}

func TestAReservationRunsItsJobsFromItsStartAndIsPaidForItsTime(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"local", "native", "barred"} {
		w := newWorld(t, 1)
		config := reserving
		config.Price, config.Booking.Native = 3600*money.Credit, kind != "local"
		laptop, a := w.add("laptop", "none", 0, seller.Config{}), w.add("a", map[bool]string{true: "local", false: "slurm"}[kind == "local"], 8, config)
		a.diary.barred = kind == "barred"
		w.start()
		p := laptop.mustBook(limited(1, 4, 10*time.Minute), 5*time.Minute)
		if p.Sure() == a.diary.barred || (len(a.diary.reservations) == 1) != (kind == "native") {
			t.Errorf("%s: sure is %v, with the reservations %v", kind, p.Sure(), a.diary.reservations)
		}
		spec := inside(p, limited(8, 1, 20*time.Second))
		if bid := laptop.quote(spec).Bids[0]; (bid.Guaranteed > 0) != p.Sure() || bid.Rate != 0 || bid.Openings.Slots() != 4 {
			t.Errorf("%s: the bid is %+v", kind, bid)
		}
		laptop.refuses(inside(p, limited(1, 5, 0)), "than the reservation has")
		laptop.refuses(inside(p, limited(1, 1, time.Hour)), "left")
		var first time.Time
		w.onStart = func(*run) {
			if first.IsZero() {
				first = w.now
			}
			if w.running("a") >= 4 {
				t.Errorf("%s: more tasks run than were reserved", kind)
			}
		}
		laptop.finish(laptop.begin(spec), 6*time.Minute)
		if late := first.Sub(p.Start); late < 0 || late > time.Second {
			t.Errorf("%s: the first task started %s after the reservation", kind, late)
		}
		w.pass(p.Start.Add(100 * time.Second).Sub(w.now))
		running := laptop.begin(inside(p, limited(100, 1, 0)))
		laptop.user(func() { laptop.machine.Buyer.Planner.End(w.now, p, "it was released") })
		w.tidy(time.Minute, true)
		bought, sold := laptop.machine.Accounts["us/a"].Bought, a.machine.Accounts["us/laptop"].Sold
		if bought != sold || bought != p.Cost || (bought+money.Credit/2)/money.Credit != 400 || laptop.view(running).State() != buyer.Cancelled {
			t.Errorf("%s: 4 cores for 100 s cost %s, %s and %s, and the job in it is %s", kind, bought, sold, p.Cost, laptop.view(running).State())
		}
	}
}

func TestFirstFitFollowsWhatRunsAndWhatIsBooked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "local", 4, seller.Config{})
	w.start()
	w.behave = func(string, *run) (time.Duration, int) { return 9 * time.Minute, 0 }
	began := w.now
	a.begin(limited(1, 3, 10*time.Minute))
	w.pass(time.Second)
	for i, want := range []struct{ cores, minute int }{{2, 10}, {1, 0}, {3, 15}, {2, 10}} {
		if p := a.mustBook(limited(1, want.cores, 5*time.Minute), 0); int(p.Start.Sub(began).Minutes()) != want.minute {
			t.Errorf("reservation %d starts after %s", i, p.Start.Sub(began))
		}
	}
	a.cannotBook(limited(1, 1, time.Minute), 12*time.Minute, "it has 0 cores free then")
	w.pass(21 * time.Minute)
	w.tidy(time.Minute, true)
}

func TestWhatCannotBeBookedIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	laptop, a, b := w.add("laptop", "none", 0, seller.Config{}), w.add("a", "slurm", 8, priced(60)), w.add("b", "local", 4, priced(60))
	w.start()
	laptop.cannotBook(limited(1, 9, time.Minute), 0, "it can never fit (a: it has 8 cores in all; b: it has 4 cores in all")
	laptop.cannotBook(together("total:13"), 0, "never fit")
	laptop.cannotBook(together("a:1,nowhere:1"), 0, "nowhere: there is no such site")
	laptop.cannotBook(limited(1, 8, 2*time.Hour), 0, "lasts at most 1h")
	dear := limited(1, 2, time.Minute)
	dear.Budget = new(money.Credit)
	laptop.cannotBook(dear, 0, "would cost up to 2 credits")
	past := limited(1, 1, time.Minute)
	past.Begin = w.now.Add(-time.Hour)
	if _, err := laptop.machine.Buyer.Reserve(w.now, past, true, nil); err == nil || !strings.Contains(err.Error(), "in the past, by 1h") {
		t.Errorf("a start in the past gives %v", err)
	}
	past.Begin = w.now.Add(100 * 24 * time.Hour)
	if _, err := laptop.machine.Buyer.Reserve(w.now, past, true, nil); err == nil || !strings.Contains(err.Error(), "90 days") {
		t.Errorf("a start too far ahead gives %v", err)
	}
	a.diary.ahead, b.diary.ahead = 10*time.Minute, -13*time.Hour
	laptop.cannotBook(together("a:1,b:1"), 0, "a: its clock is 10m ahead of this site's")
	laptop.cannotBook(together("a:1,b:1"), 0, "b: its clock is 13h behind")
	w.tidy(time.Second, true)
}

func TestCountedResourcesAreSharedByTasksAndReservations(t *testing.T) {
	t.Parallel()
	for _, lrm := range []string{"local", "slurm"} {
		w := newWorld(t, 1)
		a := w.add("a", lrm, 16, seller.Config{Booking: booking.Config{Resources: map[string]int{"matlab": 3}}})
		w.start()
		licensed := func(spec job.Spec, n int) job.Spec {
			spec.Steps[0].Booking.Counted = map[string]int{"matlab": n}
			return spec
		}
		a.refuses(licensed(array(1), 4), "it has 3 of the resource matlab")
		p := a.mustBook(licensed(limited(1, 2, 5*time.Minute), 2), 2*time.Minute)
		a.cannotBook(licensed(limited(1, 1, time.Minute), 2), 3*time.Minute, "too little of")
		var before, during int
		w.check = func() {
			if n := w.running("a"); w.now.After(p.Start) && w.now.Before(p.End()) {
				during = max(during, n)
			} else {
				before = max(before, n)
			}
		}
		a.finish(a.begin(licensed(limited(60, 1, 15*time.Second), 1)), time.Hour)
		if before != 3 || during != 1 {
			t.Errorf("%s: %d tasks ran at once outside the reservation, and %d beside it", lrm, before, during)
		}
	}
}

func TestAPartnerBooksOnlyWithinItsAgreementAndPays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 8, priced(3600))
	w.start()
	ask := func(cores int, length time.Duration) job.Spec {
		spec := limited(1, cores, length)
		spec.Partners = []string{job.AnyOwner}
		return spec
	}
	a.cannotBook(ask(1, time.Minute), 0, "no agreement")
	b.grant("a", access.Terms{})
	a.cannotBook(ask(1, time.Minute), 0, "--resell")
	grant := func(terms access.Terms) {
		terms.RunAs = "a"
		b.user(func() { _ = b.machine.Desk.Grant(w.now, "a", terms) })
	}
	grant(access.Terms{})
	a.cannotBook(ask(1, time.Minute), time.Hour, "not free at that time")
	grant(access.Terms{Compete: true, MaxCPUs: new(4), MaxTime: 600, Credit: new(2000 * money.Credit), Expires: w.now.Add(3 * time.Hour)})
	a.cannotBook(ask(5, time.Minute), 0, "it has 4 cores in all")
	a.cannotBook(ask(1, time.Hour), 0, "at most 10m")
	a.cannotBook(ask(1, time.Minute), 4*time.Hour, "not free at that time")
	p := a.mustBook(ask(3, 10*time.Minute), time.Hour)
	a.cannotBook(ask(2, time.Minute), time.Hour, "it has 1 cores free then")
	a.cannotBook(ask(1, 10*time.Minute), time.Hour, "credit limit")
	w.pass(p.Made.Add(100 * time.Second).Sub(w.now))
	a.user(func() { a.machine.Buyer.Planner.End(w.now, p, "it was released") })
	w.tidy(time.Minute, true)
	if owes, held := b.machine.Desk.Debt("a"); owes != p.Cost || held != 0 || (owes+money.Credit/2)/money.Credit != 30 {
		t.Errorf("after 3 cores stood in the book for 100 s it owes %s, by its own book %s, and %s is set aside", owes, p.Cost, held)
	}
	p = a.mustBook(ask(1, time.Minute), time.Hour)
	b.user(func() { b.machine.Desk.Deny(w.now, "a") })
	if w.tidy(time.Minute, true); !strings.Contains(p.Why, "denied") {
		t.Errorf("after a denial: %q", p.Why)
	}
}

// TestBackfillingNeverDelaysAReservation mixes tasks of every rank, with limits and without, and reservations at random.
func TestBackfillingNeverDelaysAReservation(t *testing.T) {
	t.Parallel()
	const cores = 8
	var backfilled, booked int
	for seed := range max(*seeds/100, 2) {
		w := newWorld(t, seed)
		a := w.add("a", []string{"local", "slurm"}[seed%2], cores, withQueues(
			queue.Named{Name: "normal"}, queue.Named{Name: "urgent", Priority: 1}, queue.Named{Name: "idle", BestEffort: true}))
		w.start()
		limits := map[string]time.Duration{}
		w.behave = func(_ string, r *run) (time.Duration, int) {
			if limit := limits[r.job]; limit > 0 {
				return w.upTo(limit), 0
			}
			return w.upTo(4 * time.Minute), 0
		}
		var plans []*coalloc.Plan
		w.onStart = func(*run) {
			if slices.ContainsFunc(plans, func(p *coalloc.Plan) bool { return p.Start.After(w.now) }) {
				backfilled++
			}
		}
		w.check = func() {
			used, held, due := 0, 0, 0
			for _, agent := range a.agents {
				switch {
				case !agent.alive:
				case agent.barrier.held:
					held += agent.size.CPUs
				case a.config.Rules.LRM == "local":
					used += agent.size.CPUs - agent.free.CPUs
				default:
					used += agent.size.CPUs
				}
			}
			for _, p := range plans {
				if w.now.After(p.Start.Add(time.Second)) && w.now.Before(p.End()) {
					due += p.Parts[0].CPUs
				}
			}
			if held < due || due > 0 && used+due > cores {
				t.Fatalf("seed %d at %s: %d cores are due, %d held for them, and %d used by others", seed, w.now, due, held, used)
			}
		}
		var jobs []uint64
		for range 12 {
			w.pass(w.upTo(2 * time.Minute))
			if p := a.book(limited(1, 1+w.rand.IntN(cores), time.Minute+w.upTo(5*time.Minute)), time.Duration(w.rand.IntN(3))*5*time.Minute); p.State == coalloc.Booked {
				plans = append(plans, p)
			}
			limit := time.Duration(w.rand.IntN(4)) * time.Minute
			if limit == 0 && a.config.Rules.LRM != "local" {
				limit = 30 * time.Second
			}
			limits[fmt.Sprint("a-", len(jobs)+1)] = limit
			name := []string{"normal", "normal", "urgent", "idle"}[w.rand.IntN(4)]
			jobs = append(jobs, a.begin(queued(name, limited(1+w.rand.IntN(4), 1+w.rand.IntN(4), limit))))
		}
		for _, number := range jobs {
			a.finish(number, 3*time.Hour)
		}
		booked += len(plans)
		w.tidy(3*time.Hour, true)
	}
	if t.Logf("%d reservations, and %d tasks that started ahead of one", booked, backfilled); booked == 0 || backfilled == 0 {
		t.Error("nothing was put to the test")
	}
}

func TestALateCopyOfAHoldBooksNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 4, reserving)
	w.start()
	p := a.mustBook(limited(1, 4, time.Minute), time.Hour)
	slot := *p.Parts[0].Slot
	a.user(func() { a.machine.Buyer.Planner.End(w.now, p, "it was released") })
	w.tidy(time.Minute, true)
	slot.Hold.Stage, slot.Hold.Slot = negotiation.Holding, &slot.Terms
	a.user(func() { a.machine.Seller.Book.Hold(w.now, "a", &slot.Hold) })
	w.tidy(0, true)
}
