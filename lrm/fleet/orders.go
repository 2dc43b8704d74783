package fleet

import (
	"math"
	"os"
	"time"

	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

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
			if p := a.fleet.config.Principal; p != nil && a.watched.Err() == nil {
				p.Written(a.tag, len(orders))
			}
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
				w.awaitInputs(files)
			}
		}
		w.add(o)
	}
	w.flush()
}

func (w *orderWriter) add(o work.Order) {
	payload, err := codec.Encode(o)
	if err != nil {
		// Only the allocation's end can tell the seller that an order was not carried out.
		w.outbox.stop("an order could not be sent to its agent: " + err.Error())
		return
	}
	w.unsent = append(w.unsent, payload)
}

// awaitInputs supplies files. Meanwhile it sends leases numbered zero, which an agent ignores but takes for a sign of
// work. Otherwise no agent would ever stay for an input that takes longer than Idle to copy.
func (w *orderWriter) awaitInputs(files []blob.Ref) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.supply(files)
	}()
	// The agent may have been idle for a while already.
	for pause := min(time.Second, w.fleet.config.Idle/4); ; pause = w.fleet.config.Idle / 4 {
		select {
		case <-done:
			return
		case <-time.After(pause):
			w.add(work.Order{Lease: &work.Lease{}})
			w.flush()
		}
	}
}

// flush appends the unsent orders, however long that takes. It fails only if the allocation ends.
func (w *orderWriter) flush() {
	// A lease whose inputs were cut short by Close must not be written: the next fleet will get it again.
	if len(w.unsent) == 0 || w.watched.Err() != nil {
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
