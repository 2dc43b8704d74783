package site_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
)

func together(components string) job.Spec {
	parts, total, err := job.ParseComponents(components)
	if err != nil {
		panic(err)
	}
	spec := limited(1, 1, time.Minute)
	spec.Steps[0].Booking.Total = total
	spec.Steps[0].SetParts(parts)
	return spec
}

// trio has a site that reserves, one whose LRM will not, and one machine. It fails its test unless the parts of each attempt
// start within a second of each other, and notes when the last attempt of each job did.
type trio struct {
	*world
	laptop, a, b, c *host
	began           map[string]time.Time
}

func newTrio(t testing.TB, seed uint64) *trio {
	w := newWorld(t, seed)
	x := &trio{world: w, laptop: w.add("laptop", "none", 0, seller.Config{}), began: map[string]time.Time{}}
	x.a, x.b, x.c = w.add("a", "slurm", 16, reserving), w.add("b", "gridengine", 8, reserving), w.add("c", "local", 4, priced(3600))
	x.b.diary.barred = true
	firsts := map[string]time.Time{}
	w.onStart = func(r *run) {
		attempt := fmt.Sprint(r.job, "/", r.attempt)
		if firsts[attempt].IsZero() {
			firsts[attempt], x.began[r.job] = w.now, w.now
		}
		if late := w.now.Sub(firsts[attempt]); late > time.Second {
			t.Errorf("%s started %s after the first part", r.signature(), late)
		}
		if before := w.runs[r.taskID]; len(before) > 0 && (!before[len(before)-1].stopped || before[len(before)-1].attempt >= r.attempt) {
			t.Errorf("%s started after %s", r.signature(), before[len(before)-1].signature())
		}
	}
	return x
}

// whole checks that a job's last attempt ran every part to its end.
func (x *trio) whole(v *buyer.View) (attempt int) {
	x.t.Helper()
	for task := range v.Tasks {
		runs := x.runs[taskID{v.ID, task}]
		last := runs[len(runs)-1]
		if task == 0 {
			attempt = last.attempt
		}
		if last.attempt != attempt || last.result == nil || !last.result.OK() || last.result.Started.Sub(x.began[v.ID]).Abs() > time.Second {
			x.t.Errorf("%s is no part of attempt %d, which began at %s: %+v", last.signature(), attempt, x.began[v.ID], last.result)
		}
	}
	return attempt
}

func (x *trio) ended(number uint64) *buyer.View {
	x.t.Helper()
	if !x.until(3*time.Hour, func() bool { return !x.laptop.view(number).Ended.IsZero() }) {
		x.t.Fatalf("the job has not ended: %s", x.laptop.view(number).Waits(x.laptop.members()))
	}
	return x.laptop.view(number)
}

func TestPartsStartTogetherWhenTheBusySiteIsFree(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.b.diary.running = []negotiation.Reservation{{Name: "other", End: x.now.Add(20 * time.Minute), CPUs: 8}}
	x.b.queueWait, x.a.diary.ahead, x.c.diary.ahead = 40*time.Second, 7*time.Second, -4*time.Second
	x.start()
	spec := together("a:16,b:8,c:2")
	spec.Steps[0].Inputs = []job.Input{bigInput(1 << 20)}
	number := x.laptop.begin(spec)
	x.pass(time.Minute)
	if waits := x.laptop.view(number).Waits(x.laptop.members()); !strings.Contains(waits, "it has booked a:16,b:8,c:2 from") || !strings.Contains(waits, "forecast") {
		t.Errorf("it waits because %q", waits)
	}
	var told []work.Placed
	x.check = func() {
		for _, agent := range x.a.agents {
			told = agent.barrier.parts
		}
	}
	v := x.laptop.finish(number, 22*time.Minute)
	if fmt.Sprint(told) != "[{a a-n1 16} {b b-n1 8} {c c-n1 2}]" || x.whole(v) != 1 || x.began[v.ID].Before(x.b.diary.running[0].End) {
		t.Errorf("it began at %s with the hosts %v", x.began[v.ID], told)
	}
	// The machine held its cores while the others' allocations came, and for the 10 s of the run.
	if x.tidy(time.Minute, true); v.Cost() != x.c.machine.Accounts["us/laptop"].Sold || v.Cost()/(10*money.Credit) != 10 {
		t.Errorf("it cost %s", v.Cost())
	}
}

func TestASlotMovesUpWhenCoresComeFreeEarly(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.a.diary.running = []negotiation.Reservation{{Name: "other", End: x.now.Add(10 * time.Hour), CPUs: 16}}
	x.start()
	number := x.laptop.begin(together("a:16,c:4"))
	x.pass(5 * time.Minute)
	x.a.diary.running = nil
	if x.whole(x.laptop.finish(number, 2*time.Minute)) != 1 {
		t.Error("the move counted as an attempt")
	}
	x.tidy(time.Minute, true)
}

func TestACompetingReservationLeadsToARollbackAndALaterSlot(t *testing.T) {
	t.Parallel()
	for _, unlisted := range []bool{false, true} {
		x := newTrio(t, 1)
		x.b.diary.barred, x.b.diary.unlisted = false, unlisted
		x.start()
		rival := negotiation.Reservation{Start: x.now, End: x.now.Add(30 * time.Minute), CPUs: 4}
		x.b.diary.before = func(negotiation.Reserving) { x.b.diary.book("rival", rival) }
		released := 0
		x.a.diary.before = func(r negotiation.Reserving) {
			if r.Release && len(x.runs) == 0 {
				released++
			}
		}
		v := x.laptop.finish(x.laptop.begin(together("a:16,b:8,c:4")), 2*time.Hour)
		late := x.began[v.ID].Sub(rival.End)
		if x.whole(v); released == 0 || late < 0 || !unlisted && (late > 10*time.Second || x.b.diary.refusals > 4) {
			t.Errorf("it began %s after the rival's end, after %d refusals and %d releases", late, x.b.diary.refusals, released)
		}
		x.tidy(time.Minute, true)
	}
}

func TestIfOnePartFailsAllStopAndAllRunAgain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name                    string
		retries, attempts, exit int
		noRequeue               bool
	}{{"fails", 1, 2, 0, false}, {"fails", 0, 1, 7, false}, {"is lost", 0, 2, 0, false}, {"is lost", 0, 1, 143, true}, {"is cancelled", 1, 1, 143, false}} {
		x := newTrio(t, 1)
		x.start()
		x.behave = func(site string, r *run) (time.Duration, int) {
			switch {
			case site == "c":
				return time.Second, 0
			case site == "b" && r.attempt == 1 && c.name == "fails":
				return 5 * time.Second, 7
			}
			return 50 * time.Second, 0
		}
		spec := together("a:4,b:4,c:4")
		spec.Steps[0].Retries, spec.Steps[0].NoRequeue = c.retries, c.noRequeue
		number := x.laptop.begin(spec)
		x.until(time.Minute, func() bool { return len(x.runs) == 3 })
		x.pass(3 * time.Second)
		for _, agent := range x.b.agents {
			if c.name == "is lost" {
				agent.die()
			}
		}
		if c.name == "is cancelled" {
			x.laptop.user(func() { x.laptop.machine.Buyer.Cancel(x.now, x.laptop.job(number), span.Of(1), false) })
		}
		v := x.ended(number)
		runs := x.runs[taskID{v.ID, 0}]
		if first := runs[0].result; len(runs) != c.attempts || v.Exit() != c.exit || first.Outcome != work.Cancelled || first.Took > 6*time.Second {
			t.Errorf("%+v: %d attempts and exit code %d, and the first part ended as %+v", c, len(runs), v.Exit(), first)
		}
		if c.exit != 0 {
			x.laptop.user(func() {
				_, _ = x.laptop.machine.Buyer.Retry(x.now, &x.laptop.disk, x.laptop.job(number), span.Range(0, 3))
			})
		}
		if v = x.laptop.finish(number, 5*time.Minute); x.whole(v) != 2 || v.Counts()[buyer.Done] != 3 {
			t.Errorf("%+v: in the end it has %v", c, v.Counts())
		}
		x.tidy(time.Minute, true)
	}
}

func TestAPartAtALostSiteIsPlacedAgainWithTheOthers(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.laptop.config.LostAfter, x.behave = 20*time.Second, func(string, *run) (time.Duration, int) { return 50 * time.Second, 0 }
	x.start()
	number := x.laptop.begin(together("c:4,8"))
	x.until(time.Minute, func() bool { return len(x.runs) == 2 })
	for _, agent := range x.a.agents {
		agent.die()
	}
	x.a.crash()
	if v := x.laptop.finish(number, 3*time.Minute); x.whole(v) != 2 || v.Sites["b"].Done != 1 {
		t.Errorf("it ran at %v", v.Sites)
	}
}

func TestABarrierHasALimitAndTriesAreBounded(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.b.queueWait = 100 * time.Second
	x.start()
	spec := together("a:4,b:4")
	spec.Steps[0].Booking.Barrier = 30
	if v := x.laptop.finish(x.laptop.begin(spec), 10*time.Minute); x.whole(v) != 1 || x.b.submits != 3 {
		t.Errorf("with limits of 30, 60 and 120 s there were %d allocations", x.b.submits)
	}
	x.b.queueWait = 24 * time.Hour
	v := x.ended(x.laptop.begin(spec))
	err := v.Each(&x.laptop.disk, 0, func(task *buyer.Task) bool {
		if note := task.Result.Note; task.State != buyer.Failed || !strings.Contains(note, "in 5 tries; in the last, it waited 8m at the barrier for b") {
			t.Errorf("a part is %s: %s", task.State, note)
		}
		return true
	})
	if x.tidy(time.Minute, true); err != nil || len(x.runs) != 2 {
		t.Errorf("%v; %d parts ran", err, len(x.runs))
	}
}

func TestAJobEndsThoughNoSiteAllowsALongerBarrier(t *testing.T) {
	t.Parallel()
	x := newTrio(t, 1)
	x.b.queueWait = 24 * time.Hour
	x.start()
	spec := together("a:4,b:4")
	spec.Steps[0].Time = job.InSeconds(57 * time.Minute)
	if v := x.ended(x.laptop.begin(spec)); v.State() != buyer.Failed || x.b.submits != 5 {
		t.Errorf("it is %s after %d allocations", v.State(), x.b.submits)
	}
}

func TestTwentyCompetingCoallocationsAllFinish(t *testing.T) {
	t.Parallel()
	for _, buyers := range []int{1, 4} {
		x := newTrio(t, 1)
		x.start()
		x.check = func() {
			for _, h := range x.hosts {
				used := 0
				for _, agent := range h.agents {
					used += agent.size.CPUs - agent.free.CPUs
				}
				if used > h.cores {
					t.Fatalf("%s runs parts of %d cores", h.name, used)
				}
			}
		}
		numbers := make([]uint64, 20)
		for i := range numbers {
			x.hosts[i%buyers].submit(together([]string{"a:16,b:8,c:4", "c:4,b:8", "b:8,a:16", "12,8,4"}[i/5]), func(n uint64) { numbers[i] = n })
		}
		x.pass(5 * time.Second)
		for i, number := range numbers {
			x.whole(x.hosts[i%buyers].finish(number, time.Hour))
		}
		t.Logf("with %d buyers the last of twenty runs of 10 s began after %s", buyers, slices.MaxFunc(slices.Collect(maps.Values(x.began)), time.Time.Compare).Sub(x.laptop.view(1).Submitted))
		x.tidy(time.Minute, true)
	}
}

// TestACrashAtAnyStepLeavesNothingBehind kills each party in each of its batches in turn, at a random act of it.
func TestACrashAtAnyStepLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	crashes := 0
	for victim := range 4 {
		for _, returns := range []bool{true, false} {
			for step, more := 0, true; more && (returns || victim == 0); step++ {
				x := newTrio(t, uint64(step))
				x.start()
				h := x.hosts[victim]
				number, before := x.laptop.begin(together("a:16,b:8,c:4")), h.disk.commits
				x.check = func() { h.dying = h.life == 1 && h.machine != nil && h.disk.commits >= before+step }
				x.check()
				if more = x.until(time.Minute, func() bool { return h.machine == nil }); more {
					crashes++
				}
				if x.check, h.dying = func() {}, false; !returns {
					// Nobody says another word.
					x.tidy(3*time.Minute, false)
				}
				x.pass(x.upTo(90 * time.Second))
				h.up()
				x.whole(x.laptop.finish(number, 20*time.Minute))
				x.tidy(2*time.Minute, true)
			}
		}
	}
	if t.Logf("%d crashes", crashes); crashes < 40 {
		t.Errorf("only %d steps were tried", crashes)
	}
}

// TestCoallocationsSurviveAnOrdeal drops, doubles and delays messages, and kills nodes and agents, and then mends the world.
func TestCoallocationsSurviveAnOrdeal(t *testing.T) {
	t.Parallel()
	for seed := range max(*seeds/50, 2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			x := newTrio(t, seed)
			x.start()
			var numbers []uint64
			for _, components := range []string{"a:8,b:8,c:2", "8,4", "b:4,c:4"} {
				numbers = append(numbers, x.laptop.begin(together(components)))
			}
			x.faults = 0.3
			for range 8 {
				h := x.hosts[x.rand.IntN(len(x.hosts))]
				h.dying = true
				x.pass(x.upTo(15 * time.Second))
				if tags := slices.Sorted(maps.Keys(h.agents)); len(tags) > 0 && x.rand.IntN(4) == 0 {
					h.agents[tags[0]].die()
				}
				h.dying = false
				h.up()
			}
			x.faults = 0
			for _, number := range numbers {
				x.whole(x.laptop.finish(number, time.Hour))
			}
			x.tidy(5*time.Minute, true)
			if bought, sold := x.laptop.machine.Accounts["us/c"].Bought, x.c.machine.Accounts["us/laptop"].Sold; bought != sold {
				t.Errorf("%s was bought and %s sold", bought, sold)
			}
		})
	}
}
