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
	return owes, d.holding[owner]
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

// Room is the most microseconds that the credit could cover for a sold contract, with what it has set aside already.
func (d *Desk) Room(key string, e *ledger.Entry, rate money.Amount) int64 {
	left, limited := d.credit(e.Owner)
	if !limited || rate == 0 {
		return money.Forever
	}
	return min(rate.Buys(left+d.held[key]+e.Bill.Charge), money.Forever-1)
}

// Hold sets credit aside for a sold contract to be billed for so many microseconds in all, in place of what it had.
func (d *Desk) Hold(key string, e *ledger.Entry, rate money.Amount, allowed int64) {
	var amount money.Amount
	if allowed < money.Forever {
		amount = max(rate.For(allowed)-e.Bill.Charge, 0)
	}
	d.holding[e.Owner] += amount - d.held[key]
	if d.held[key] = amount; amount == 0 {
		delete(d.held, key)
	}
}

// Close ends a sold contract for which so many microseconds were worked. What its receipts leave out stays owed, so
// that a partner gains no credit by understating them.
func (d *Desk) Close(now time.Time, key string, e *ledger.Entry, rate money.Amount, worked int64) {
	d.Hold(key, e, rate, 0)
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
