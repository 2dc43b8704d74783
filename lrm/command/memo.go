package command

import (
	"context"
	"sync/atomic"
	"time"
)

// Memo keeps a fact of a site's configuration for ten minutes, so that a submit need not ask for it each time. The zero
// value is ready.
type Memo[T any] struct {
	last atomic.Pointer[memo[T]]
}

type memo[T any] struct {
	value T
	until time.Time
}

// Get returns what is kept, or else what fetch gives. Callers do not wait for each other, since a fetch may hang.
func (m *Memo[T]) Get(ctx context.Context, fetch func(context.Context) (T, error)) (T, error) {
	if last := m.last.Load(); last != nil && time.Now().Before(last.until) {
		return last.value, nil
	}
	value, err := fetch(ctx)
	if err == nil {
		m.last.Store(&memo[T]{value, time.Now().Add(10 * time.Minute)})
	}
	return value, err
}
