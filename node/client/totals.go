package client

import (
	"cmp"
	"iter"
	"slices"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
)

// Heading is what some entries of the ledger have in common. The fields that a grouping does not use are empty.
type Heading struct {
	Peer  string `json:"peer,omitempty"`
	Owner string `json:"owner,omitempty"`
	Job   string `json:"job,omitempty"`
	// Origin is the site at which User has an account. No User means that node's own.
	Origin string `json:"origin,omitempty"`
	User   string `json:"user,omitempty"`
}

// ByPeer groups entries by the other party.
func ByPeer(e api.LedgerEntry) Heading { return Heading{Peer: e.Peer, Owner: e.Owner} }

// ByJob groups entries by their job.
func ByJob(e api.LedgerEntry) Heading { return Heading{Job: e.Job, Origin: e.Origin, User: e.User} }

// ByUser groups entries by who submitted them. Accounts of one name at two sites may be two people, and stay apart.
func ByUser(e api.LedgerEntry) Heading { return Heading{Origin: e.Origin, User: e.User} }

// Total is the trade under one heading.
type Total struct {
	Heading
	Bought money.Amount `json:"bought"`
	Sold   money.Amount `json:"sold"`
}

// Totals sums entries of the ledger, in the order of their headings.
func Totals(entries iter.Seq2[api.LedgerEntry, error], by func(api.LedgerEntry) Heading) ([]Total, error) {
	var totals []Total
	places := map[Heading]int{}
	for e, err := range entries {
		if err != nil {
			return nil, err
		}
		heading := by(e)
		if _, seen := places[heading]; !seen {
			places[heading], totals = len(totals), append(totals, Total{Heading: heading})
		}
		if t := &totals[places[heading]]; e.Side == "sold" {
			t.Sold = t.Sold.Plus(e.Charge)
		} else {
			t.Bought = t.Bought.Plus(e.Charge)
		}
	}
	slices.SortStableFunc(totals, func(a, b Total) int {
		// The ids of one origin differ only in their number, so the shorter is the older.
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Origin, b.Origin), len(a.Job)-len(b.Job),
			cmp.Compare(a.Job, b.Job), cmp.Compare(a.User, b.User))
	})
	return totals, nil
}
