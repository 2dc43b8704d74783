package agent

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/lrm/journal"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/codec"
)

const (
	// batchTime is how long events gather after a write, unless one is urgent.
	batchTime = 10 * time.Millisecond
	// maxFrame and maxUnsent are in bytes, roughly.
	maxFrame  = 256 << 10
	maxUnsent = 8 << 20
	// A write that fails is tried again for as long as the agent has tasks, and for lastTry after.
	retryEvery = 200 * time.Millisecond
	lastTry    = time.Minute
)

// readOrders delivers all the orders that have arrived at once, so that a task is not started if its Cancel is there.
func (a *agent) readOrders() <-chan []work.Order {
	batches := make(chan []work.Order)
	go func() {
		reader := journal.NewReader(a.dir.Orders(), 0)
		bell := journal.NewWatcher(a.setup.Local).Watch(a.dir.Orders())
		for {
			select {
			case <-a.outbox.wrote:
				bell.Expect() // The node answers news with orders.
				continue
			case <-bell.C:
			}
			var orders []work.Order
			for frames := reader.Read(maxFrame); len(frames) > 0; frames = reader.Read(maxFrame) {
				for _, f := range frames {
					var o work.Order
					if err := codec.Decode(f.Payload, &o); err != nil {
						a.fail(fmt.Errorf("the agent cannot read an order: %w", err))
						return
					}
					orders = append(orders, o)
				}
			}
			if len(orders) > 0 {
				bell.Expect()
				batches <- orders
			}
		}
	}()
	return batches
}

// An outbox writes events to the node in order, without making the sender wait.
type outbox struct {
	journal *journal.Writer
	gone    func() bool

	mu     sync.Mutex
	events []work.Event

	unsent              atomic.Int64
	failing             atomic.Bool
	news, urgent, wrote bell
	closing             chan struct{}
	closed              chan error
}

type bell chan struct{}

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// newOutbox starts an outbox, which gives up only if gone says that nobody is left to read.
func newOutbox(w *journal.Writer, gone func() bool) *outbox {
	o := &outbox{
		journal: w, gone: gone, news: make(bell, 1), urgent: make(bell, 1), wrote: make(bell, 1),
		closing: make(chan struct{}), closed: make(chan error, 1),
	}
	go func() { o.closed <- o.run() }()
	return o
}

func weight(e work.Event) int {
	if e.Finished != nil {
		return e.Finished.Result.Weight()
	}
	return 256
}

// send queues an event. It is urgent if the node may be waiting for it.
func (o *outbox) send(e work.Event, urgent bool) {
	o.unsent.Add(int64(weight(e)))
	o.mu.Lock()
	o.events = append(o.events, e)
	o.mu.Unlock()
	o.news.ring()
	if urgent {
		o.urgent.ring()
	}
}

// jammed reports whether more results would only pile up in memory.
func (o *outbox) jammed() bool { return o.failing.Load() || o.unsent.Load() > maxUnsent }

// close returns once everything has been written, or cannot be.
func (o *outbox) close() error {
	close(o.closing)
	select {
	case err := <-o.closed:
		return err
	case <-time.After(lastTry):
		return fmt.Errorf("the last results could not be written within %v; look for a full disk or quota", lastTry)
	}
}

func (o *outbox) run() error {
	for last := false; !last; {
		select {
		case <-o.news:
		case <-o.closing:
			last = true
		}
		o.mu.Lock()
		events := o.events
		o.events = nil
		o.mu.Unlock()
		if err := o.write(events); err != nil {
			return err
		}
		o.wrote.ring()
		select {
		case <-time.After(batchTime):
		case <-o.urgent:
		case <-o.closing:
		}
	}
	return nil
}

func (o *outbox) write(events []work.Event) error {
	for len(events) > 0 {
		n, size := 0, 0
		for ; n < len(events) && size < maxFrame; n++ {
			size += weight(events[n])
		}
		frame, err := codec.Encode(events[:n])
		if err != nil {
			return err
		}
		for err := o.journal.Append(frame); err != nil && !o.gone(); err = o.journal.Append(frame) {
			if !o.failing.Swap(true) {
				slog.Warn("cannot write to the node, so no task starts until that works", "error", err)
			}
			time.Sleep(retryEvery)
		}
		o.failing.Store(false)
		o.unsent.Add(int64(-size))
		events = events[n:]
	}
	return nil
}
