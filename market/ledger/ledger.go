// Package ledger is the record of who bought what from whom. Buyer and seller each write one Entry for a contract,
// from the same receipt, so the two books agree.
package ledger

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// Entry is one contract in one site's book.
type Entry struct {
	// Peer is the other party, and Owner its owner.
	Peer  string `msgpack:"peer"`
	Owner string `msgpack:"owner"`
	// Job is the id at Origin, the site to which User submitted it.
	Job     string   `msgpack:"job"`
	Origin  string   `msgpack:"origin"`
	User    string   `msgpack:"user,omitempty"`
	Command []string `msgpack:"command,omitempty"`
	// RunAs is the account that a seller ran it as, if not its node's.
	RunAs string `msgpack:"run_as,omitempty"`
	// At is the time of the last change, by this site's clock.
	At   time.Time `msgpack:"at"`
	Bill Bill      `msgpack:"bill"`
	// Disputed is the charge for work that a seller did and the receipts leave out.
	Disputed money.Amount `msgpack:"disputed,omitempty"`
}

// CommandOf is a step's command line, cut to about a kilobyte.
func CommandOf(step *job.Step) (command []string) {
	if step.Script != nil {
		command = append(command, step.Script.Name)
	}
	room := 1024
	for _, word := range step.Command {
		if len(word) >= room {
			return append(command, word[:room]+"...")
		}
		command, room = append(command, word), room-len(word)-1
	}
	return command
}

// Account is the sum of all entries with one peer.
type Account struct {
	Peer     string       `msgpack:"peer"`
	Owner    string       `msgpack:"owner"`
	Bought   money.Amount `msgpack:"bought,omitempty"`
	Sold     money.Amount `msgpack:"sold,omitempty"`
	Disputed money.Amount `msgpack:"disputed,omitempty"`
	// Received is what this site has marked as paid by the peer, and Paid what the peer has marked as paid by this site.
	Received money.Amount `msgpack:"received,omitempty"`
	Paid     money.Amount `msgpack:"paid,omitempty"`
}

// Owes is what the peer has yet to settle.
func (a Account) Owes() money.Amount { return a.Sold.Plus(a.Disputed) - a.Received }

// Owed is what this site has yet to settle.
func (a Account) Owed() money.Amount { return max(a.Bought-a.Paid, 0) }

// Bill is what has been accepted under a contract so far.
type Bill struct {
	Attempts int `msgpack:"attempts,omitempty"`
	// Micros is their time in microseconds; nanoseconds would overflow in a large array.
	Micros int64        `msgpack:"micros,omitempty"`
	Charge money.Amount `msgpack:"charge,omitempty"`
}

// Add bills one more attempt at rate credits an hour.
func (b Bill) Add(took time.Duration, rate money.Amount) Bill {
	b.Attempts++
	b.Micros += took.Microseconds()
	return b.At(rate, money.Forever-1)
}

// At returns the bill for the same time, up to a cap, at a rate. The charge is rounded once, from the total time.
func (b Bill) At(rate money.Amount, most int64) Bill {
	b.Micros = min(b.Micros, most)
	b.Charge = rate.For(b.Micros)
	return b
}

// Mean is the mean time of an attempt, or zero if there has been none.
func (b Bill) Mean() time.Duration {
	if b.Attempts == 0 {
		return 0
	}
	return time.Duration(max(b.Micros/int64(b.Attempts), 1)) * time.Microsecond
}
