package negotiation

import (
	"fmt"

	"github.com/souk/souk/availability"
)

// Context is what the machines of one site share.
type Context struct {
	// Site is this site's name, and Epoch names its store.
	Site, Epoch string
	// Members holds every site of the grid, this one included, and whether it can be reached.
	Members map[string]bool
	Reports availability.Board
	Clock   Clock
	Out     Batch
}

// Key is a contract's part of a record's key. Peer is the other party.
func (id ContractID) Key(peer string) string {
	return fmt.Sprintf("%s/%s/%012d", peer, id.Epoch, id.Number)
}

// The prefixes of the two sides of the ledger. Each is followed by a contract's Key and holds a ledger.Entry.
const (
	Bought = "ledger/bought/"
	Sold   = "ledger/sold/"
)

// Dirty is a list of things to see to at the end of a batch, each once and in the order in which they were added.
type Dirty[T comparable] struct {
	list []T
	has  map[T]bool
}

// Add notes a thing.
func (d *Dirty[T]) Add(thing T) {
	if d.has == nil {
		d.has = map[T]bool{}
	}
	if !d.has[thing] {
		d.has[thing] = true
		d.list = append(d.list, thing)
	}
}

// Pop removes the first thing.
func (d *Dirty[T]) Pop() (thing T, ok bool) {
	if len(d.list) == 0 {
		return thing, false
	}
	thing, d.list = d.list[0], d.list[1:]
	delete(d.has, thing)
	return thing, true
}

// Drain yields and removes every thing, also those added meanwhile.
func (d *Dirty[T]) Drain(yield func(T) bool) {
	for thing, ok := d.Pop(); ok && yield(thing); thing, ok = d.Pop() {
	}
}

// Len counts the things.
func (d *Dirty[T]) Len() int { return len(d.list) }
