package site_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/store/blob"
)

func bigInput(size int64) job.Input {
	return job.Input{Path: "in", Mode: 0o644, Content: blob.Ref{Size: size, Sum: blob.Sum(strings.Repeat("a", 64))}}
}

func abroad(tasks int) job.Spec {
	spec := timed(tasks)
	spec.Partners, spec.Plan = []string{job.AnyOwner}, plan.Fastest
	return spec
}

func (h *host) refuses(spec job.Spec, want string) {
	h.t.Helper()
	if q := h.quote(spec); len(q.Bids) > 0 || !strings.Contains(strings.Join(q.Reasons(), "\n"), want) {
		h.t.Errorf("there are %d bids, and no reason says %q: %q", len(q.Bids), want, q.Reasons())
	}
}

func (w *world) running(site string) (n int) {
	for _, runs := range w.runs {
		if r := runs[len(runs)-1]; !r.stopped && r.site == site {
			n++
		}
	}
	return n
}

// chain has a buy from b, which has no resources and buys from c.
func chain(t testing.TB, terms access.Terms) (w *world, a, b, c *host) {
	w = newWorld(t, 1)
	a, b, c = w.partner("a", "none", 0, seller.Config{}), w.partner("b", "none", 0, seller.Config{}), w.partner("c", "local", 4, centATask)
	w.start()
	b.grant("a", terms)
	c.grant("b", access.Terms{})
	return w, a, b, c
}

func TestNothingCrossesOwnersUnasked(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 2, seller.Config{})
	w.start()
	a.refuses(abroad(1), "there is no agreement")
	a.user(func() { a.machine.Desk.Request(w.now, "b") })
	w.pass(time.Second)
	a.refuses(abroad(1), "not yet granted")
	b.grant("a", access.Terms{Expires: w.now.Add(time.Hour)})
	a.refuses(timed(1), "--partners")
	inPlace := abroad(1)
	inPlace.Steps[0].Chdir = "/home"
	a.refuses(inPlace, "--chdir")
	if a.finish(a.begin(abroad(1)), 11*time.Second); w.runs[taskID{"a-1", 0}][0].runAs != "a" {
		t.Error("the task did not run as the mapped account")
	}
	w.pass(time.Hour)
	a.refuses(abroad(1), "expired")
}

// The seller decides for itself: each of these awards comes with no bid before it.
func TestAwardsThatOverstepAreDeclined(t *testing.T) {
	w, a, b, c := chain(t, access.Terms{})
	honest := negotiation.Brief{Origin: negotiation.Origin{Site: "a", Epoch: "ea", Job: 1, Partners: []string{"*"}, Resell: true}, Job: "a-1", Step: array(1).Steps[0]}
	number := 0
	award := func(from, signer *host, path negotiation.Path, change func(*negotiation.Origin)) bool {
		terms := negotiation.Terms{Brief: honest, Path: path, Tasks: span.Of(0), Attempt: 1, Rate: centATask.Price}
		change(&terms.Origin)
		terms.Seal(signer)
		terms.Brief, number = honest, number+1
		before := w.attempts()
		from.send(negotiation.Envelope{To: "c", Message: negotiation.Message{Order: &negotiation.Order{
			Contract: negotiation.ContractID{Epoch: "e" + from.name, Number: number}, SellerEpoch: "ec", Version: 1, Cap: money.Forever, Award: &terms,
		}}})
		w.pass(time.Minute)
		return w.attempts() > before
	}
	same := func(*negotiation.Origin) {}
	for what, ran := range map[string]bool{
		"with no agreement":             award(a, a, nil, same),
		"in another's name":             award(b, a, nil, same),
		"with a forged mandate":         award(b, b, negotiation.Path{"b"}, same),
		"to an owner that was left out": award(b, a, negotiation.Path{"b"}, func(o *negotiation.Origin) { o.Partners = []string{"b"} }),
		"that may not be passed on":     award(b, a, negotiation.Path{"b"}, func(o *negotiation.Origin) { o.Resell = false }),
		"by a path that hides a hop":    award(b, a, negotiation.Path{"c"}, same),
	} {
		if ran {
			t.Errorf("an award %s ran", what)
		}
	}
	if !award(b, a, negotiation.Path{"b"}, same) || c.machine.Desk.Agreements["a"].State != "" {
		t.Error("the honest award did not run")
	}
}

func TestASubcontractorSellsAtItsMargin(t *testing.T) {
	w, a, b, _ := chain(t, access.Terms{})
	spec := abroad(20)
	spec.Steps[0].Inputs = []job.Input{bigInput(1 << 20)}
	number := a.begin(spec)
	w.pass(15 * time.Second)
	b.crash()
	w.pass(20 * time.Second)
	b.up()
	v := a.finish(number, 20*time.Second)
	w.pass(time.Second)
	bought, sold := w.books()
	if v.Sites["b"].Done != 20 || v.Cost() != 22*cent || w.attempts() != 20 || !maps.Equal(bought, sold) || b.machine.Account("c", "c").Bought != 20*cent {
		t.Errorf("%d attempts ran at %v for %s; the books are %v and %v", w.attempts(), v.Sites, v.Cost(), bought, sold)
	}
	spec.NoSubcontract = true
	a.refuses(spec, "b: it only submits")
	spec.NoSubcontract, spec.Partners = false, []string{"b"}
	a.refuses(spec, "b: it only submits")
	spec = abroad(1)
	spec.Steps[0].Need.CPUs = 5
	a.refuses(spec, "as a subcontractor: a task needs 5 cores")
}

func TestLoopsAndDiamondsCountCapacityOnce(t *testing.T) {
	w := newWorld(t, 1)
	a, far := w.partner("a", "none", 0, seller.Config{}), w.partner("far", "local", 4, centATask)
	shops := []*host{w.partner("b", "none", 0, seller.Config{}), w.partner("c", "none", 0, seller.Config{}), w.partner("d", "local", 1, centATask)}
	w.start()
	for _, shop := range shops {
		far.grant(shop.name, access.Terms{})
		for _, other := range w.hosts {
			if other != shop {
				shop.grant(other.name, access.Terms{})
			}
		}
		a.grant(shop.name, access.Terms{})
	}
	slots := 0
	for _, bid := range a.quote(abroad(50)).Bids {
		slots += bid.Openings.Slots()
	}
	if v := a.finish(a.begin(abroad(50)), 105*time.Second); slots != 5 || w.attempts() != 50 || v.Cost() != 54*cent {
		t.Errorf("5 cores were offered as %d, and 50 tasks took %d attempts and %s credits", slots, w.attempts(), v.Cost())
	}
}

func TestASubcontractorKeepsItsAgreementsLimits(t *testing.T) {
	w, a, b, _ := chain(t, access.Terms{MaxCPUs: new(2), Credit: new(12 * cent)})
	w.check = func() {
		if w.running("c") > 2 {
			t.Fatal("more than two tasks run")
		}
	}
	number := a.begin(abroad(20))
	w.pass(time.Hour)
	if v := a.view(number); v.Done != 10 || !strings.Contains(v.Waits(a.members()), "credit limit") {
		t.Fatalf("%d tasks are done, and the job waits because %q", v.Done, v.Waits(a.members()))
	}
	b.user(func() { b.machine.Desk.Settle(w.now, "a") })
	if a.finish(number, 2*time.Minute); a.machine.Account("b", "b").Owed() != 11*cent {
		t.Errorf("the buyer's account is %+v", a.machine.Account("b", "b"))
	}
}

func TestDenyLetsRunningTasksFinishAndRevokeStopsThem(t *testing.T) {
	for _, through := range []string{"b", "c"} {
		w, a, _, _ := chain(t, access.Terms{})
		number := a.begin(abroad(20))
		w.pass(5 * time.Second)
		h, client := w.host(through), map[string]string{"b": "a", "c": "b"}[through]
		h.user(func() { h.machine.Desk.Deny(w.now, client) })
		if w.pass(time.Minute); a.view(number).Done != 4 || w.attempts() != 4 || a.view(number).Pending.Len() != 16 {
			t.Errorf("after a denial at %s, the tasks are %v", through, a.view(number).Counts())
		}
		h.grant(client, access.Terms{})
		w.until(2*time.Minute, func() bool { return w.running("c") > 0 })
		w.host(client).owner = ""
		w.host(client).crash()
		if w.pass(3 * time.Second); w.running("c") > 0 || h.machine.Seller.Busy() || h.machine.Broker.Busy() {
			t.Errorf("tasks go on after %s was put out", client)
		}
	}
}

func TestPartnersGetSpareCapacity(t *testing.T) {
	for _, lrm := range []string{"local", "slurm"} {
		w := newWorld(t, 1)
		a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", lrm, 4, seller.Config{})
		w.start()
		b.grant("a", access.Terms{MaxCPUs: new(3)})
		theirs := a.begin(abroad(300))
		if w.pass(25 * time.Second); w.running("b") != 3 {
			t.Fatalf("%s: the partner runs %d tasks", lrm, w.running("b"))
		}
		if lrm == "local" {
			w.check = func() {
				if w.running("b") > 4 {
					t.Fatal("the machine is overbooked")
				}
			}
			b.finish(b.begin(timed(40)), 111*time.Second)
		} else {
			b.waiting = []availability.Booking{{Name: "someone's", CPUs: 4, Time: time.Hour}}
			if w.pass(20 * time.Second); len(b.agents) > 0 {
				t.Errorf("the partner keeps %d allocations while a local job waits", len(b.agents))
			}
			b.waiting = nil
		}
		a.finish(theirs, 20*time.Minute)
	}
}

func TestASubcontractorsClientsTakeTurnsInItsAccount(t *testing.T) {
	w, a, b, c := chain(t, access.Terms{})
	w.check = func() {
		if len(c.agents) > 1 {
			t.Fatalf("%v exist at once", slices.Collect(maps.Keys(c.agents)))
		}
	}
	first, second := a.begin(abroad(2)), b.begin(abroad(2))
	a.finish(first, 11*time.Second)
	b.finish(second, 11*time.Second)
}

func TestRulesAdmitAndPrice(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 4, centATask)
	w.start()
	b.grant("a", access.Terms{PriceFactor: new(2 * money.Credit)})
	var err error
	if b.machine.Desk.Rules, err = policy.ParseRules("admit = TARGET.tasks < 100\nprice = base_price * (1 + load)"); err != nil {
		t.Fatal(err)
	}
	a.refuses(abroad(100), "its policy refuses the job")
	first := a.begin(abroad(40))
	w.pass(5 * time.Second)
	b.user(func() { b.machine.Desk.Rules, _ = policy.ParseRules("price = base_price * (1 + load)") })
	if q := b.quote(timed(1)); q.Bids[0].Price != 720*cent {
		t.Errorf("the price under full load is %s", q.Bids[0].Price)
	}
	if v := a.finish(first, 100*time.Second); v.Cost() != 80*cent || v.State() != buyer.Done {
		t.Errorf("the job that brought the load paid %s", v.Cost())
	}
}

func TestASubcontractGetsTheLanesThatComeFree(t *testing.T) {
	w, a, _, _ := chain(t, access.Terms{MaxCPUs: new(4)})
	a.begin(abroad(3))
	n := a.begin(abroad(200))
	start := w.now
	w.pass(5 * time.Minute)
	r := w.running("c")
	a.finish(n, 2*time.Hour)
	if r < 4 {
		t.Error("running", r, "took", w.now.Sub(start))
	}
}

func TestADearerRouteAddsItsOtherSlots(t *testing.T) {
	w, a, _, c := chain(t, access.Terms{})
	c.grant("a", access.Terms{MaxCPUs: new(1)})
	start := w.now
	a.finish(a.begin(abroad(100)), time.Hour)
	if took := w.now.Sub(start); took > 400*time.Second {
		t.Error("took", took)
	}
}

func TestSuppliersShareOneQuota(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "none", 0, seller.Config{})
	c, d := w.partner("c", "local", 4, centATask), w.partner("d", "local", 4, centATask)
	w.start()
	b.grant("a", access.Terms{MaxCPUs: new(4)})
	c.grant("b", access.Terms{})
	d.grant("b", access.Terms{})
	awards := 0
	w.overhear = func(_, _ int, data []byte) { awards += bytes.Count(data, []byte("\xa5award")) }
	q := a.quote(abroad(400))
	slots := 0
	for _, bid := range q.Bids {
		slots += bid.Openings.Slots()
	}
	t0 := w.now
	a.finish(a.begin(abroad(400)), 2*time.Hour)
	if slots > 4 || awards > 12 {
		t.Error("slots", slots, "awards", awards, w.now.Sub(t0))
	}
}

func TestAnAgreementWithNoAccountRunsNothing(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "none", 0, seller.Config{})
	w.start()
	b.user(func() { _ = b.machine.Desk.Grant(w.now, "a", access.Terms{}) })
	b.crash()
	b.config.Rules.LRM, b.cores = "local", 2
	b.up()
	w.pass(5 * time.Second)
	a.begin(abroad(1))
	w.pass(time.Minute)
	if w.attempts() > 0 {
		t.Errorf("ran as %q", w.runs[taskID{"a-1", 0}][0].runAs)
	}
}

func TestAnUnansweredAwardIsNotRepeatedToAnOwnerSinceExcluded(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 4, centATask)
	w.partner("c", "local", 1, centATask)
	w.start()
	b.grant("a", access.Terms{})
	spec := abroad(8)
	spec.Steps[0].Inputs = []job.Input{bigInput(1 << 20)}
	n := a.begin(spec)
	b.crash()
	w.pass(5 * time.Second)
	a.replan(n, job.Wishes{Partners: []string{"c"}}, func(buyer.Choice) {})
	w.pass(time.Minute)
	sent := false
	w.overhear = func(_, to int, data []byte) { sent = sent || to == 1 && bytes.Contains(data, []byte("command-8")) }
	shared := len(a.machine.Shared("b"))
	b.up()
	w.pass(time.Minute)
	if sent {
		t.Error("sent; files shared", shared, "attempts", w.attempts())
	}
}
