package api

import (
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/money"
)

// Agreement is how one site stands with another owner, in one direction.
type Agreement struct {
	// Seller is a site, and Buyer the owner who may buy from it.
	Seller string       `json:"seller"`
	Buyer  string       `json:"buyer"`
	State  access.State `json:"state"`
	// Terms are set once it has been granted. A buyer is not told the account.
	Terms *access.Terms `json:"terms,omitempty"`
	// Owes is what the buyer has not settled, and Held what its open contracts have set aside. Only a seller shows them.
	Owes money.Amount `json:"owes"`
	Held money.Amount `json:"held"`
	// Undelivered is set on a request that the seller has not confirmed. The node keeps trying.
	Undelivered bool `json:"undelivered,omitempty"`
}

// Balance is all trade with one other site, or with this one.
type Balance struct {
	Peer   string       `json:"peer"`
	Owner  string       `json:"owner"`
	Bought money.Amount `json:"bought"`
	Sold   money.Amount `json:"sold"`
	// Owes is what the peer has yet to settle, and Owed what this site has. Disputed, which is part of Owes, is for
	// work that was done and that the peer's receipts leave out.
	Owes     money.Amount `json:"owes"`
	Owed     money.Amount `json:"owed"`
	Disputed money.Amount `json:"disputed"`
}

// Settlement is a debt that has been marked as paid.
type Settlement struct {
	Owner   string       `json:"owner"`
	Settled money.Amount `json:"settled"`
}

// LedgerEntry is one contract, as this site bought or sold it.
type LedgerEntry struct {
	// Side is "bought" or "sold", and At the time of the last change.
	Side  string    `json:"side"`
	At    time.Time `json:"at"`
	Peer  string    `json:"peer"`
	Owner string    `json:"owner"`
	// Job is the id at Origin, the site to which User submitted it. User is empty for that node's own account.
	Job     string   `json:"job"`
	Origin  string   `json:"origin"`
	User    string   `json:"user"`
	Command []string `json:"command"`
	// RunAs is the account that ran it here, if not the node's, and LRMJobs the batch system's ids.
	RunAs    string       `json:"run_as"`
	LRMJobs  []string     `json:"lrm_jobs"`
	Attempts int          `json:"attempts"`
	Seconds  float64      `json:"seconds"`
	Charge   money.Amount `json:"charge"`
}
