package site_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
)

func (w *world) killed() (out []string) {
	for id, runs := range w.runs {
		for _, r := range runs {
			if r.result != nil && r.result.Outcome == work.Cancelled {
				out = append(out, fmt.Sprint(id, " after ", r.result.Took))
			}
		}
	}
	return out
}

func annWorld(t *testing.T, budget *money.Amount) (*world, *host) {
	w := newWorld(t, 1)
	h := w.add("h", "local", 4, centATask)
	h.config.Users = map[string]partner.User{"ann": {RunAs: "ann", Budget: budget}}
	w.start()
	return w, h
}

func straggle(_ string, r *run) (time.Duration, int) {
	if r.task == 0 {
		return time.Hour, 0
	}
	return 10 * time.Second, 0
}

func TestAStragglerOutlivesItsShareOfAUsersBudget(t *testing.T) {
	w, h := annWorld(t, new(1000000*money.Credit))
	w.behave = straggle
	spec := timed(100)
	spec.User = "ann"
	n := h.begin(spec)
	w.pass(3 * time.Hour)
	if k := w.killed(); len(k) > 0 {
		t.Error(k, h.view(n).Counts(), h.view(n).Cost())
	}
}

func TestAStragglerOutlivesItsShareOfASubcontractorsCredit(t *testing.T) {
	w, a, _, _ := chain(t, access.Terms{Credit: new(1000000 * money.Credit)})
	w.behave = straggle
	n := a.begin(abroad(100))
	w.pass(3 * time.Hour)
	if k := w.killed(); len(k) > 0 {
		t.Error(k, a.view(n).Counts(), a.view(n).Cost())
	}
}

func TestAStragglerOutlivesItsShareOfTheBudget(t *testing.T) {
	w := newWorld(t, 1)
	laptop := w.add("laptop", "none", 0, seller.Config{})
	w.add("x", "local", 4, centATask)
	w.add("y", "local", 4, centATask)
	w.start()
	w.behave = straggle
	spec := timed(100)
	spec.Plan, spec.Budget = plan.Fastest, new(100*money.Credit)
	n := laptop.begin(spec)
	w.pass(3 * time.Hour)
	if k := w.killed(); len(k) > 0 {
		t.Error(k, laptop.view(n).Cost())
	}
}

func TestANewCreditLimitStopsRunningTasks(t *testing.T) {
	for _, direct := range []bool{true, false} {
		w, a, b, c := chain(t, access.Terms{})
		w.behave = func(string, *run) (time.Duration, int) { return time.Hour, 0 }
		from, at := a, b
		if direct {
			from, at = b, c
		}
		from.begin(abroad(4))
		w.pass(5 * time.Second)
		at.grant(from.name, access.Terms{Credit: new(money.Credit)})
		w.pass(2 * time.Hour)
		if owes, _ := at.machine.Desk.Debt(from.name); owes > money.Credit {
			t.Error("direct", direct, "owes", owes)
		}
	}
}

func TestTasksUnderACreditLimitOutlastTheirSubcontractor(t *testing.T) {
	w, a, b, _ := chain(t, access.Terms{Credit: new(1000000 * money.Credit)})
	w.behave = func(string, *run) (time.Duration, int) { return time.Hour, 0 }
	spec := abroad(4)
	spec.Steps[0].Estimate = nil
	n := a.begin(spec)
	w.pass(30 * time.Second)
	b.crash()
	w.pass(5 * time.Minute)
	b.up()
	w.pass(2 * time.Hour)
	if k := w.killed(); len(k) > 0 {
		t.Error(k, a.view(n).Counts())
	}
}

// spender returns a buyer that can spend so much: as a user with a budget, or else as a partner with credit.
func spender(t *testing.T, user bool, most money.Amount) (*world, *host) {
	if user {
		return annWorld(t, &most)
	}
	w := newWorld(t, 1)
	a, b := w.partner("a", "none", 0, seller.Config{}), w.partner("b", "local", 4, centATask)
	w.start()
	b.grant("a", access.Terms{Credit: &most})
	return w, a
}

func TestAJobThatBeginsLaterHoldsNoMoney(t *testing.T) {
	for _, user := range []bool{false, true} {
		w, a := spender(t, user, 100*cent)
		later, now := abroad(50), abroad(10)
		later.Begin = w.now.Add(12 * time.Hour)
		if user {
			later.User, now.User = "ann", "ann"
		}
		a.begin(later)
		w.pass(time.Second)
		n := a.begin(now)
		w.pass(11 * time.Hour)
		if v := a.view(n); v.Done < 10 {
			t.Error("user", user, v.Counts(), v.Waits(a.members()))
		}
	}
}

func TestANewJobTakesNoMoneyFromARunningTask(t *testing.T) {
	for _, user := range []bool{false, true} {
		w, a := spender(t, user, 1000*cent)
		w.behave = func(_ string, r *run) (time.Duration, int) {
			if r.job[2] == '1' {
				return 5 * time.Minute, 0
			}
			return 10 * time.Second, 0
		}
		one, many := abroad(1), abroad(600)
		one.Steps[0].Estimate = nil
		if user {
			one.User, many.User = "ann", "ann"
		}
		n := a.begin(one)
		w.pass(time.Second)
		m := a.begin(many)
		w.pass(3 * time.Hour)
		if k := w.killed(); len(k) > 0 {
			t.Error("user", user, k, a.view(n).Counts(), a.view(n).Cost(), a.view(m).Cost())
		}
	}
}

func TestABudgetThatIsJustEnoughIsEnough(t *testing.T) {
	for _, d := range []time.Duration{5 * time.Millisecond, 200 * time.Millisecond, 10 * time.Second} {
		for _, p := range []string{plan.Fastest, plan.Cheapest, "round-robin", "performance-prior"} {
			for _, pct := range []int64{105, 130, 205} {
				w, laptop := twoSites(t)
				w.behave = func(string, *run) (time.Duration, int) { return d, 0 }
				spec := array(200)
				spec.Plan, spec.Budget = p, new(centATask.Price.Over(200*d).Share(pct, 100))
				if pct != 130 {
					spec.Steps[0].Estimate = map[string]job.Seconds{"": job.InSeconds(d)}
				}
				n := laptop.begin(spec)
				w.pass(400*d + time.Minute)
				if v := laptop.view(n); v.Done < 200 || len(w.killed()) > 0 {
					t.Error(d, p, pct, v.Counts(), v.Cost(), spec.Budget, len(w.killed()), v.Waits(laptop.members()))
				}
			}
		}
	}
}

func TestAFreeSiteFinishesWhatTheBudgetCannot(t *testing.T) {
	w := newWorld(t, 1)
	h := w.add("h", "local", 2, seller.Config{})
	w.add("dear", "local", 8, centATask)
	w.start()
	for _, p := range []string{plan.Fastest, "round-robin", "master-worker", ""} {
		spec := array(100 + len(p))
		spec.Plan, spec.Budget = p, new(10*cent)
		n := h.begin(spec)
		w.pass(time.Hour)
		if v := h.view(n); v.Ended.IsZero() {
			t.Error(p, v.Counts(), v.Waits(h.members()))
		}
	}
}

func TestASubcontractorFreesCreditThatIsNotNeeded(t *testing.T) {
	w, a, b, _ := chain(t, access.Terms{Credit: new(1000 * cent)})
	w.behave = func(string, *run) (time.Duration, int) { return 2 * time.Second, 0 }
	first := abroad(1000)
	first.Steps[0].Estimate = nil
	a.begin(first)
	w.pass(30 * time.Second)
	n := a.begin(abroad(1))
	w.pass(5 * time.Minute)
	if v := a.view(n); v.Done == 0 {
		owes, held := b.machine.Desk.Debt("a")
		t.Error(owes, held, v.Waits(a.members()))
	}
}
