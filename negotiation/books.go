package negotiation

import (
	"time"

	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
)

// The prefixes of the ledger. Bought and Sold are followed by a contract's Key, and hold a ledger.Entry. Runs is
// followed by the Key of a sold contract, a slash and a tag, and holds the LRM's id of an allocation that it ran in.
const (
	Bought      = "ledger/bought/"
	Sold        = "ledger/sold/"
	Runs        = "ledger/run/"
	accountsKey = "ledger/account/"
)

// Post brings an entry under Bought or Sold up to date, and with it the peer's account.
func (c *Context) Post(now time.Time, side, key string, e *ledger.Entry, bill ledger.Bill, disputed money.Amount) {
	a := c.Account(e.Owner, e.Peer)
	if side == Bought {
		a.Bought = a.Bought.Plus(bill.Charge - e.Bill.Charge)
	} else {
		a.Sold, a.Disputed = a.Sold.Plus(bill.Charge-e.Bill.Charge), a.Disputed.Plus(disputed-e.Disputed)
	}
	e.At, e.Bill, e.Disputed = now, bill, disputed
	Put(&c.Out, side+key, e)
	c.SetAccount(a)
}

// Account returns the account with a site. A name that has passed to another owner has a new one.
func (c *Context) Account(owner, site string) ledger.Account {
	a := c.Accounts[owner+"/"+site]
	a.Owner, a.Peer = owner, site
	return a
}

// SetAccount stores an account.
func (c *Context) SetAccount(a ledger.Account) {
	if key := a.Owner + "/" + a.Peer; c.Accounts[key] != a {
		c.Accounts[key] = a
		Put(&c.Out, accountsKey+key, a)
	}
}

// Cap is a limit that one side has ordered, and what it is exposed to until the other has confirmed it.
type Cap struct {
	// Limit was last changed at version Since. Exposure is the most that the seller may still hold it to be.
	Limit    int64  `msgpack:"limit,omitempty"`
	Since    uint64 `msgpack:"since,omitempty"`
	Exposure int64  `msgpack:"exposure,omitempty"`
}

// Set orders a limit as of a version.
func (c *Cap) Set(limit int64, version uint64) {
	c.Limit, c.Since, c.Exposure = limit, version, max(c.Exposure, limit)
}

// Hear reports whether a statement lowers the exposure. It never falls below what has been billed.
func (c *Cap) Hear(s *Statement, billed int64) bool {
	exposure := max(c.Limit, s.Cap, billed)
	if s.Heard < c.Since || exposure >= c.Exposure {
		return false
	}
	c.Exposure = exposure
	return true
}

// Worth reports whether a new limit is worth a round of messages: it differs by much, or it is a rise that is wanted.
func (c *Cap) Worth(limit, billed, wanted int64) bool {
	change := limit - c.Limit
	return change != 0 && max(change, -change) > (max(limit, c.Limit)-billed)/8 || change > 0 && wanted > c.Limit
}

// Wanted is the cap, in microseconds, that a contract should have for so many seconds of work to come. Task times are
// rough, and a task that meets the cap is killed, so it is generous.
func Wanted(billed int64, seconds float64) int64 {
	const slack = 2
	return int64(min(float64(billed)+(2*seconds+slack)*1e6, money.Forever/2))
}
