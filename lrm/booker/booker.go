// Package booker makes and ends a batch system's own reservations for a site's book (negotiation/booking).
package booker

import (
	"context"
	"errors"
	"sync"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/negotiation"
)

// Booker carries out instructions one at a time and in order, so that a reservation is gone before the next one needs its
// cores. It keeps nothing: after a restart the book asks again.
type Booker struct {
	Driver lrm.Reserver
	// NoMemory serves a site that forbids asking for memory.
	NoMemory bool
	// Answer gets the outcome of each instruction.
	Answer func(negotiation.Reserved)

	mu sync.Mutex
	// last is closed when the latest instruction has been answered.
	last chan struct{}
}

// Do takes an instruction, and returns at once. Once ctx has ended there are no more answers.
func (b *Booker) Do(ctx context.Context, r negotiation.Reserving) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, done := b.last, make(chan struct{})
	b.last = done
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		if answer := b.carryOut(ctx, r); ctx.Err() == nil {
			b.Answer(answer)
		}
	}()
}

func (b *Booker) carryOut(ctx context.Context, r negotiation.Reserving) negotiation.Reserved {
	answer := negotiation.Reserved{Tag: r.Tag, Release: r.Release}
	var err error
	if r.Release {
		err = b.Driver.Release(ctx, r.Tag)
	} else {
		s := r.Shape
		if b.NoMemory {
			s.Size.MemMB = 0
		}
		answer.ID, err = b.Driver.Reserve(ctx, lrm.Reservation{
			Tag: r.Tag, Start: r.Start, Length: s.Time, CPUs: s.Size.CPUs, MemMB: s.Size.MemMB, Spread: s.NTasks > 1, Place: s.Place,
		})
	}
	if err == nil {
		return answer
	}
	answer.Failure, answer.Taken = negotiation.Clip(err.Error()), errors.Is(err, lrm.ErrTaken)
	answer.Barred = !answer.Taken && errors.Is(err, lrm.ErrRefused)
	if lister, ok := b.Driver.(lrm.ReservationLister); ok && answer.Taken {
		// Without the list the book steps over the time that was refused.
		answer.Others, _ = lister.Reservations(ctx)
	}
	return answer
}
