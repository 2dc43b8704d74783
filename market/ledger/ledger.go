// Package ledger is the record of who bought what from whom. Buyer and seller each write one Entry for a contract,
// from the same receipt, so the two books agree.
package ledger

import (
	"time"

	"github.com/souk/souk/market/money"
)

// Entry is one contract in one site's book.
type Entry struct {
	Buyer  string `msgpack:"buyer"`
	Seller string `msgpack:"seller"`
	Job    string `msgpack:"job"`
	// At is the time of the last receipt, by this site's clock.
	At   time.Time `msgpack:"at"`
	Bill Bill      `msgpack:"bill"`
}

// Bill is what has been accepted under a contract so far.
type Bill struct {
	Attempts int `msgpack:"attempts,omitempty"`
	// Micros is their time in microseconds; nanoseconds would overflow in a large array.
	Micros int64        `msgpack:"micros,omitempty"`
	Charge money.Amount `msgpack:"charge,omitempty"`
}

// Add bills one more attempt at rate credits an hour. The charge is rounded once, from the total time.
func (b Bill) Add(took time.Duration, rate money.Amount) Bill {
	b.Attempts++
	b.Micros = min(b.Micros+took.Microseconds(), 1<<62)
	b.Charge = rate.Share(b.Micros, time.Hour.Microseconds())
	return b
}

// Mean is the mean time of an attempt, or zero if there has been none.
func (b Bill) Mean() time.Duration {
	if b.Attempts == 0 {
		return 0
	}
	return time.Duration(max(b.Micros/int64(b.Attempts), 1)) * time.Microsecond
}
