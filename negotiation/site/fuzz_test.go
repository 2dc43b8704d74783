package site_test

import (
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/codec"
)

// busyChain has a job in progress through a subcontractor, and another at the far end.
func busyChain(t testing.TB, overhear func(from, to int, data []byte)) *world {
	w, a, b, _ := chain(t, access.Terms{Credit: new(money.Credit), MaxCPUs: new(3)})
	w.overhear = overhear
	spec := abroad(8)
	spec.Budget, spec.Steps[0].Inputs = new(money.Credit), []job.Input{bigInput(1 << 20)}
	a.begin(spec)
	b.begin(abroad(2))
	w.pass(12 * time.Second)
	return w
}

// FuzzReceive gives a site at work any message that passes its check. Whatever it sends in turn must pass too, and
// no limit may be broken.
func FuzzReceive(f *testing.F) {
	busyChain(f, func(from, to int, data []byte) { f.Add(uint8(3*from+to), data) })
	f.Fuzz(func(t *testing.T, pair uint8, data []byte) {
		var m negotiation.Message
		if codec.Decode(data, &m) != nil || m.Check() != nil {
			return
		}
		w := busyChain(t, nil)
		from, to := w.hosts[pair/3%3], w.hosts[pair%3]
		to.user(func() { to.machine.Receive(w.now, from.name, &m, negotiation.Findings{}) })
		w.pass(30 * time.Second)
		to.crash()
		to.up()
		w.pass(30 * time.Second)
		owes, held := w.hosts[1].machine.Desk.Debt("a")
		if cost := w.hosts[0].view(1).Cost(); cost > money.Credit || owes+held > money.Credit {
			t.Errorf("the job cost %s, and its owner owes %s and holds %s", cost, owes, held)
		}
	})
}
