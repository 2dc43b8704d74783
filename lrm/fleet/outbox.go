package fleet

import (
	"sync"

	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// An outbox holds what is yet to be done to an allocation, so that nobody waits to ask for it.
type outbox struct {
	// wake is for the goroutine that writes orders, and stopping for the one that follows the allocation.
	wake, stopping chan struct{}

	mu     sync.Mutex
	orders []work.Order
	stored journal.Cursor
	// spent are result files that have been dealt with, and the cursor at which each can go.
	spent map[string]journal.Cursor
	// why is set once the allocation is to be stopped.
	why string
}

func newOutbox() *outbox {
	return &outbox{wake: make(chan struct{}, 1), stopping: make(chan struct{}, 1), spent: map[string]journal.Cursor{}}
}

func (o *outbox) stop(why string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.why = why
	ring(o.stopping)
}

func (o *outbox) stopped() (why string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.why
}

func (o *outbox) put(c negotiation.Command) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.Verb == negotiation.Tell {
		o.orders = append(o.orders, c.Order)
	} else {
		o.stored = max(o.stored, journal.Cursor(c.Cursor))
	}
	ring(o.wake)
}

func (o *outbox) spend(path string, at journal.Cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.spent[path] = at
}

func (o *outbox) empty() (orders []work.Order, stored journal.Cursor, spent []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for path, at := range o.spent {
		if at <= o.stored {
			spent = append(spent, path)
			delete(o.spent, path)
		}
	}
	orders, o.orders = o.orders, nil
	return orders, o.stored, spent
}
