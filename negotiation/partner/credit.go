package partner

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
)

// NoCredit is why tasks go back to a partner that can set aside no more.
const NoCredit = "the credit limit is reached"

// Debt returns what an owner has not settled, and what its open contracts have set aside. Together they never exceed
// its credit limit, because a contract is billed only for what it has set aside.
func (d *Desk) Debt(owner string) (owes, held money.Amount) {
	for _, a := range d.Accounts {
		if a.Owner == owner {
			owes = owes.Plus(a.Owes())
		}
	}
	for _, amount := range d.held[owner] {
		held = held.Plus(amount)
	}
	return owes, held
}

// credit is what an owner may yet set aside, if there is a limit.
func (d *Desk) credit(owner string) (left money.Amount, limited bool) {
	limit := d.Agreements[owner].Terms.Credit
	if limit == nil {
		return money.Max, false
	}
	owes, held := d.Debt(owner)
	return *limit - owes.Plus(held), true
}

// Afford refuses an offer for which a client has no credit left.
func (d *Desk) Afford(c *Client, o *negotiation.Offer) *negotiation.Refusal {
	left, limited := d.credit(c.Owner)
	if !limited || o.Rate == 0 || left > 0 && (o.Guessed || left >= o.TaskCost()) {
		return nil
	}
	owes, held := d.Debt(c.Owner)
	return negotiation.NotNow("the credit limit of %s is reached: %s is owed, and %s set aside for running jobs", c.Terms.Credit, owes, held)
}

// Allow sets aside credit for a sold contract, and returns the microseconds that it may be billed for in all: as many
// as it wants if the credit allows, and never fewer than least.
func (d *Desk) Allow(key string, e *ledger.Entry, rate money.Amount, least, want int64) int64 {
	d.Release(key, e)
	left, limited := d.credit(e.Owner)
	if !limited || rate == 0 {
		return money.Forever
	}
	allowed := min(max(least, min(want, rate.Buys(left+e.Bill.Charge))), money.Forever-1)
	d.Hold(key, e, rate, allowed)
	return allowed
}

// Hold sets aside what Allow gave a contract, after a restart or a receipt.
func (d *Desk) Hold(key string, e *ledger.Entry, rate money.Amount, allowed int64) {
	if allowed >= money.Forever {
		return
	}
	if d.held[e.Owner] == nil {
		d.held[e.Owner] = map[string]money.Amount{}
	}
	d.held[e.Owner][key] = max(rate.For(allowed)-e.Bill.Charge, 0)
}

// Release frees what a contract has set aside.
func (d *Desk) Release(key string, e *ledger.Entry) { delete(d.held[e.Owner], key) }

// Close ends a sold contract for which so many microseconds were worked. What its receipts leave out stays owed, so
// that a partner gains no credit by understating them.
func (d *Desk) Close(now time.Time, key string, e *ledger.Entry, rate money.Amount, worked int64) {
	d.Release(key, e)
	if disputed := rate.For(worked) - e.Bill.Charge; disputed > 0 && e.Owner != d.Owner() && e.Peer != d.Site {
		d.Post(now, negotiation.Sold, key, e, e.Bill, disputed)
	}
	if _, limited := d.credit(e.Owner); limited {
		d.OnChange(e.Owner, false)
	}
}

// Debtor is OwnerOf, but also knows the sites and owners that have left the grid with an account.
func (d *Desk) Debtor(name string) (string, error) {
	owner, err := d.OwnerOf(name)
	if _, member := d.Owners[name]; err != nil && !member {
		for _, key := range slices.Sorted(maps.Keys(d.Accounts)) {
			if a := d.Accounts[key]; a.Owner != d.Owner() && (a.Peer == name || a.Owner == name) {
				return a.Owner, nil
			}
		}
	}
	return owner, err
}

// Settle marks all that an owner owes as paid, and returns the sum.
func (d *Desk) Settle(now time.Time, owner string) (settled money.Amount) {
	for _, key := range slices.Sorted(maps.Keys(d.Accounts)) {
		if a := d.Accounts[key]; a.Owner == owner {
			settled, a.Received = settled.Plus(a.Owes()), a.Received+a.Owes()
			d.SetAccount(a)
		}
	}
	d.announce(now, owner)
	d.OnChange(owner, false)
	return settled
}
