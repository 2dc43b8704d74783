package site_test

import (
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/coalloc"
	"github.com/souk/souk/negotiation/health"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/negotiation/seller"
)

// These test bookings together with the other things that a site does.

// lodged submits a job for a reservation as the API does.
func (h *host) lodged(p *coalloc.Plan, spec job.Spec) uint64 {
	h.t.Helper()
	spec = inside(p, spec)
	if err := h.machine.Buyer.Lodge(&spec); err != nil {
		h.t.Fatal(err)
	}
	return h.begin(spec)
}

// endless makes the tasks of the first job run for a day, and all others for 10 s.
func (w *world) endless() {
	w.behave = func(_ string, r *run) (time.Duration, int) {
		if strings.HasSuffix(r.job, "-1") {
			return 24 * time.Hour, 0
		}
		return 10 * time.Second, 0
	}
}

func TestBestEffortTasksYieldToBookings(t *testing.T) {
	t.Parallel()
	for _, lrm := range []string{"local", "slurm"} {
		t.Run(lrm, func(t *testing.T) {
			w := newWorld(t, 1)
			config := reserving
			config.Booking.Native = lrm != "local"
			a := w.add("a", lrm, 4, config).crowded()
			a.diary.before = a.expectNoPilots
			w.endless()
			w.start()
			a.begin(bestEffort(array(8)))
			if w.pass(time.Minute); a.busy() != 4 {
				t.Fatalf("%d best-effort tasks run", a.busy())
			}
			a.finish(a.begin(together("a:2,a:2")), 25*time.Second)
			w.pass(time.Minute)
			p := a.mustBook(limited(1, 4, 5*time.Minute), 10*time.Minute)
			if w.pass(5 * time.Minute); lrm == "local" && a.busy() != 4 {
				t.Errorf("%d best-effort tasks use the time before the reservation", a.busy())
			}
			if w.pass(p.Start.Add(time.Second).Sub(w.now)); a.busy() != 0 {
				t.Errorf("%d best-effort tasks run on reserved cores", a.busy())
			}
			a.finish(a.begin(inside(p, array(4))), 12*time.Second)
			if w.pass(10 * time.Minute); a.busy() != 4 {
				t.Errorf("%d best-effort tasks run afterwards", a.busy())
			}
		})
	}
}

// expectNoPilots fails where a real LRM would refuse to reserve all its cores.
func (h *host) expectNoPilots(r negotiation.Reserving) {
	for tag, a := range h.agents {
		if !r.Release && a.alive && !a.barrier.held && r.Shape.Size.CPUs+a.size.CPUs > h.cores {
			h.t.Errorf("%s is in the way of %s", tag, r.Tag)
		}
	}
}

func TestAnIdlePilotDoesNotDelayAReservation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 4, reserving)
	w.start()
	a.finish(a.begin(limited(4, 1, 30*time.Minute)), time.Minute)
	if p := a.mustBook(limited(1, 4, time.Minute), 0); p.Start.Sub(w.now) > time.Minute {
		t.Errorf("it starts in %s", p.Start.Sub(w.now))
	}
}

func TestTheCoresBesideAReservationGoByRank(t *testing.T) {
	t.Parallel()
	for name, low := range map[string]job.Spec{
		"best-effort": bestEffort(array(1000)), "a lower queue": array(1000), "the same queue": queued("urgent", array(1000)),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			a := w.add("a", "local", 4, withQueues(queue.Named{Name: "normal"}, queue.Named{Name: "urgent", Priority: 1}))
			w.behave = func(string, *run) (time.Duration, int) { return 20*time.Second + w.upTo(20*time.Second), 0 }
			w.start()
			a.mustBook(limited(1, 2, time.Hour), 0)
			a.begin(low)
			w.pass(time.Minute)
			a.finish(a.begin(queued("urgent", wide(2, array(1)))), 85*time.Second)
			if w.pass(5 * time.Second); a.busy() != 2 {
				t.Errorf("%d tasks run on the two cores", a.busy())
			}
		})
	}
}

func TestABookingIsNeverBestEffort(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "local", 4, withQueues(queue.Named{Name: "normal"}, queue.Named{Name: "idle", BestEffort: true}))
	w.start()
	a.cannotBook(queued("idle", limited(1, 1, time.Minute)), 0, "best-effort")
	for _, spec := range []job.Spec{together("1,1"), inside(&coalloc.Plan{Name: "a-r1"}, array(1))} {
		if spec = bestEffort(spec); spec.Check() == nil {
			t.Errorf("%+v passes as best-effort", spec.Steps[0].Booking)
		}
	}
}

func TestADrainedSiteHoldsAndBillsNothingForAReservation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 8, priced(3600))
	w.start()
	begun, later := a.mustBook(limited(1, 1, 30*time.Minute), 0), a.mustBook(limited(1, 1, 5*time.Minute), 5*time.Minute)
	running := a.begin(inside(begun, array(1)))
	w.until(time.Minute, func() bool { return a.busy() == 1 })
	for range 6 {
		a.user(func() { a.machine.Seller.Drain(true) })
		a.finish(running, time.Minute)
		w.pass(2 * time.Minute)
		if left := w.leftovers(false); len(left) > 0 {
			t.Fatalf("the drained site has %q", left)
		}
		if w.now.Before(later.End()) {
			w.pass(later.End().Sub(w.now))
		}
		a.user(func() { a.machine.Seller.Drain(false) })
		running = a.begin(inside(begun, array(1)))
		w.until(time.Minute, func() bool { return a.busy() == 1 })
	}
	a.finish(running, time.Minute)
	a.user(func() { a.machine.Buyer.Planner.End(w.now, begun, "it was released") })
	if w.tidy(time.Minute, true); later.Cost != 0 || begun.Cost < 70*money.Credit || begun.Cost > 100*money.Credit {
		t.Errorf("7 tasks of 10 s cost %s, and a reservation that the site was drained for %s", begun.Cost, later.Cost)
	}
}

func TestBookingsKeepClearOfDowntime(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.start()
	waiting := together("a:2,c:2")
	waiting.Begin = x.now.Add(30 * time.Minute)
	number, before := x.laptop.begin(waiting), x.laptop.mustBook(together("c:1"), 20*time.Minute)
	stop := health.Downtime{From: x.now.Add(10 * time.Minute), Until: x.now.Add(time.Hour)}
	x.c.user(func() { x.c.machine.Health.Announce(stop) })
	if x.pass(10 * time.Second); before.State != coalloc.Booked || before.Sure() {
		t.Errorf("a reservation in the downtime is in state %d, and sure is %v", before.State, before.Sure())
	}
	x.laptop.cannotBook(together("c:1"), 30*time.Minute, "not free at that time")
	x.c.user(func() { x.c.machine.Health.Announce(health.Downtime{}) })
	if x.pass(10 * time.Second); !before.Sure() {
		t.Error("it is not guaranteed again when the downtime is withdrawn")
	}
	x.c.user(func() { x.c.machine.Health.Announce(stop) })
	x.pass(15 * time.Minute)
	if p := x.laptop.mustBook(together("c:1"), 0); p.Start.Before(stop.Until) {
		t.Errorf("the first fit is at %s", p.Start)
	}
	if v := x.laptop.finish(number, time.Hour); x.began[v.ID].Before(stop.Until) {
		t.Errorf("the job began at %s", x.began[v.ID])
	}
}

func TestAdviceMovesNothingOutOfABooking(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.behave = func(string, *run) (time.Duration, int) { return 50 * time.Second, 0 }
	x.onStart = func(*run) {}
	x.start()
	p := x.laptop.mustBook(together("c:2"), 0)
	numbers := []uint64{x.laptop.lodged(p, array(6)), x.laptop.begin(together("c:2,b:2"))}
	x.until(time.Minute, func() bool { return x.running("c") == 3 })
	x.c.machine.Health.Machine.Probe = 1
	for _, number := range numbers {
		if x.ended(number); x.attempts() != len(x.runs) || x.a.submits > 0 {
			t.Errorf("%d tasks had %d attempts, and %d allocations at the site with no booking", len(x.runs), x.attempts(), x.a.submits)
		}
	}
}

func TestAWorkflowEndsThoughOnlySomeStepsWereForAReservation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "local", 4, seller.Config{})
	w.start()
	p := a.mustBook(limited(1, 1, time.Minute), 0)
	number := a.lodged(p, w.flow(step("inside", 20), step("beside", 40), step("after", 0, "inside")))
	w.until(10*time.Minute, func() bool { return !a.view(number).Ended.IsZero() })
	if v := a.view(number); v.Ended.IsZero() || v.Done < 44 || v.Counts()[buyer.Cancelled] == 0 {
		t.Errorf("it is %s with %v", v.State(), v.Counts())
	}
}

func TestAJobNeedNotRepeatWhatItsReservationWasMadeWith(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	config := withQueues(queue.Named{Name: "short", MaxTime: time.Minute}, queue.Named{Name: "long"})
	config.Rules.DefaultMemMB = 2000
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 8, config)
	w.start()
	b.user(func() { _ = b.machine.Desk.Grant(w.now, "a", access.Terms{RunAs: "a", Compete: true, MaxCPUs: new(8)}) })
	w.pass(time.Second)
	spec := queued("long", limited(1, 2, 10*time.Minute))
	spec.Partners, spec.Steps[0].Need.MemMB = []string{job.AnyOwner}, 100
	a.finish(a.lodged(a.mustBook(spec, 0), limited(2, 1, 10*time.Minute)), 15*time.Second)
}

func (h *host) runsOneAtATime() {
	if h.busy() > 1 {
		h.t.Fatalf("%d tasks run at once", h.busy())
	}
}

func TestAnExclusiveTaskHasItsReservationToItself(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "local", 8, seller.Config{})
	w.start()
	p, spec := a.mustBook(limited(1, 4, 10*time.Minute), 0), array(2)
	spec.Steps[0].Batch.Own, spec.Steps[0].Batch.Exclusive = true, true
	w.check = a.runsOneAtATime
	numbers := []uint64{a.lodged(p, array(1)), a.lodged(p, spec), a.lodged(p, array(1))}
	if w.pass(25 * time.Second); w.attempts() != 3 {
		t.Errorf("%d tasks have started", w.attempts())
	}
	a.finish(numbers[2], 20*time.Second)
}

func TestOneUserCannotUseUpTheNodesReservations(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "local", 1, seller.Config{})
	w.start()
	reserve := func(user string) error {
		spec := limited(1, 1, time.Minute)
		spec.User = user
		_, err := a.machine.Buyer.Reserve(w.now, spec, false, nil)
		return err
	}
	hers := 0
	for reserve("ann") == nil {
		hers++
	}
	if err := reserve("bob"); err != nil || hers != 200 {
		t.Errorf("after %d of hers, his gives %v", hers, err)
	}
}

func TestAReservationForProcessesGivesEachTaskTheWholeAllocation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 8, reserving)
	w.start()
	mpi := func(processes int, spec job.Spec) job.Spec {
		s := &spec.Steps[0]
		s.Need.CPUs, s.Batch.NTasks, s.Batch.Own, s.Batch.Srun = max(processes, 1), processes, true, true
		return spec
	}
	a.refuses(inside(a.mustBook(limited(1, 4, time.Hour/2), 0), mpi(4, array(1))), "souk reserve --ntasks")
	p := a.mustBook(mpi(4, limited(1, 4, 10*time.Minute)), 0)
	a.refuses(inside(p, mpi(2, array(1))), "has 4 processes")
	a.refuses(inside(p, wide(2, array(1))), "cores for each process")
	w.check = a.runsOneAtATime
	for _, number := range []uint64{a.lodged(p, mpi(4, array(2))), a.lodged(p, mpi(0, array(2)))} {
		a.finish(number, time.Minute)
	}
	if !p.Sure() || a.submits != 2 {
		t.Errorf("two reservations took %d allocations, and sure is %v", a.submits, p.Sure())
	}
}

func TestAPartTooWideForItsQueueIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	a := w.add("a", "slurm", 8, withQueues(queue.Named{Name: "narrow", MaxCPUs: 2}))
	w.start()
	spec, refusal := together("a:2,a:4"), (*negotiation.Refusal)(nil)
	a.user(func() { a.machine.Buyer.Foresee(w.now, &spec, func(f buyer.Forecast) { refusal = f.Refusal }) })
	if w.pass(3 * time.Second); refusal == nil || !refusal.Final || !strings.Contains(refusal.Reason, "at most 2 cores, not 4") {
		t.Errorf("the refusal is %+v", refusal)
	}
}
