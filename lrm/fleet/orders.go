package fleet

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// An outbox is what is yet to be done to an allocation's folder.
type outbox struct {
	wake chan struct{}

	mu     sync.Mutex
	orders []work.Order
	stored journal.Cursor
	// spent are result files that have been dealt with, and the cursor at which each can go.
	spent map[string]journal.Cursor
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
	if o.spent == nil {
		o.spent = map[string]journal.Cursor{}
	}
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

// obey writes orders and clears away what has been stored, until the allocation ends.
func (a *allocation) obey(bell *journal.Bell) {
	w := orderWriter{allocation: a}
	var trimmed journal.Cursor
	for {
		select {
		case <-a.watched.Done():
			return
		case <-a.outbox.wake:
		}
		orders, stored, spent := a.outbox.empty()
		if len(orders) > 0 {
			w.write(orders)
			bell.Expect()
		}
		// What cannot be removed now goes with the folder.
		leave := a.fleet.disk.enter()
		for _, path := range spent {
			_ = os.Remove(path)
		}
		if !trimmed.SameFile(stored) && journal.Trim(a.dir.Events(), stored) == nil {
			trimmed = stored
		}
		leave()
	}
}

type orderWriter struct {
	*allocation
	journal *journal.Writer
	unsent  [][]byte
}

func (w *orderWriter) write(orders []work.Order) {
	for _, o := range orders {
		if o.Lease != nil {
			if files := o.Lease.Step.Files(); len(files) > 0 {
				w.flush() // Earlier orders need not wait for a copy.
				w.supply(files)
			}
		}
		payload, err := codec.Encode(o)
		if err != nil {
			// Only the allocation's end can tell the seller that an order was not carried out.
			w.log.Error("cannot encode an order; stopping the allocation", "error", err)
			ring(w.stops)
			continue
		}
		w.unsent = append(w.unsent, payload)
	}
	w.flush()
}

// flush appends the unsent orders, however long that takes. It fails only if the allocation ends.
func (w *orderWriter) flush() {
	if len(w.unsent) == 0 {
		return
	}
	warned := false
	_ = w.fleet.pace.persist(w.watched, math.MaxInt64, 5*time.Second, func() (err error) {
		defer w.fleet.disk.enter()()
		if w.journal == nil {
			w.journal, err = journal.NewWriter(w.dir.Orders())
		}
		if err == nil {
			err = w.journal.Append(w.unsent...)
		}
		if err != nil && !warned {
			warned = true
			w.log.Warn("cannot write to the agent; trying until it works", "error", err)
		}
		return err
	})
	w.unsent = nil
}

// supply puts a lease's files where the agent looks for them. If that cannot be done the lease goes without, and the
// agent reports its tasks as lost: holding it for ever would hold back every later order, with no word to the user.
func (w *orderWriter) supply(files []blob.Ref) {
	var gone error
	err := w.fleet.pace.persist(w.watched, w.fleet.pace.stubborn, 5*time.Second, func() error {
		for _, ref := range files {
			if err := w.export(ref); errors.Is(err, fs.ErrNotExist) && !w.fleet.config.Blobs.Has(ref.Sum) {
				gone = err
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	if err = errors.Join(err, gone); err != nil && w.watched.Err() == nil {
		w.log.Error("cannot give the agent its inputs", "error", err)
	}
}

// largeInput is the size from which it pays to look for a copy in other allocations' folders.
const largeInput = 1 << 20

// export puts one file in place. Where the store is on another file system, a large one is copied once for all the
// allocations that want it at the time.
func (w *orderWriter) export(ref blob.Ref) error {
	if err := errors.Join(ref.Check(), w.watched.Err()); err != nil {
		return err
	}
	f, path := w.fleet, w.dir.Input(ref.Sum)
	leave := f.disk.enter()
	_, err := os.Lstat(path)
	leave()
	for ours := err == nil; !ours; {
		_, err, _ = f.exports.Do(string(ref.Sum), func() (any, error) {
			ours = true
			defer f.copies.enter()()
			if ref.Size >= largeInput && f.borrow(ref.Sum, path) {
				return nil, nil
			}
			return nil, f.config.Blobs.Export(ref.Sum, path)
		})
	}
	return err
}

// borrow links path to another allocation's copy of an input, if there is one.
func (f *Fleet) borrow(sum blob.Sum, path string) bool {
	f.mu.Lock()
	others := slices.Collect(maps.Values(f.allocations))
	f.mu.Unlock()
	return slices.ContainsFunc(others, func(o *allocation) bool { return os.Link(o.dir.Input(sum), path) == nil })
}
