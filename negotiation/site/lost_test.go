package site_test

import (
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/codec"
)

func TestASubcontractorThatWasGivenUpGetsItsLastReceipt(t *testing.T) {
	t.Parallel()
	w, a, b, c := chain(t, access.Terms{})
	a.config.LostAfter = 30 * time.Second
	// Tasks are given up only when another site bids for them.
	spare := w.add("spare", "local", 4, centATask)
	spare.owner = a.owner
	a.crash()
	a.up()
	w.pass(time.Minute)
	w.overhear = func(_, _ int, data []byte) {
		var m negotiation.Message
		if err := codec.Decode(data, &m); err == nil && m.Order != nil && m.Order.Receipt.Entries > 0 {
			b.cut, w.overhear = true, nil
			spare.up()
		}
	}
	number := a.begin(abroad(12))
	w.pass(2 * time.Minute)
	b.cut = false
	w.regroup()
	cost := a.finish(number, time.Hour).Sites["b"].Bill.Charge
	w.pass(time.Minute)
	retail, wholesale := b.machine.Account("a", "a"), c.machine.Account("b", "b")
	if w.attempts() == 12 || cost == 0 || retail.Sold != cost || wholesale.Sold != b.machine.Account("c", "c").Bought || len(a.disk.under("buyer/contract/")) > 0 {
		t.Errorf("after %d attempts its part cost %s, and the accounts are %+v and %+v", w.attempts(), cost, retail, wholesale)
	}
}
