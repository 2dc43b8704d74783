package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/souk/souk/lrm/login"
)

// An environment is what a local site's tasks start from. The node logs in once, so that no agent has to.
type environment struct {
	fleet *Fleet

	mu sync.Mutex
	// env or err is the outcome of the login that ended at.
	env login.Env
	err error
	at  time.Time
	// busy is closed when the login in progress ends, and nil if there is none.
	busy chan struct{}
}

// renew logs in again in the background, unless the last login is recent. It is called when that one proves wanting,
// so that mending a login file takes no restart.
func (e *environment) renew() {
	e.mu.Lock()
	defer e.mu.Unlock()
	f := e.fleet
	if e.busy != nil || !e.at.IsZero() && time.Since(e.at) < f.pace.stale {
		return
	}
	e.busy = make(chan struct{})
	f.background(func() {
		// Close lets it finish. A login that is killed can leave a lock, as pyenv's does, that hangs all later ones.
		env, err := login.Evaluate(context.WithoutCancel(f.ctx), login.Account(), f.config.Setup)
		if err != nil {
			f.config.Log.Warn("no task can run here", "error", err)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		close(e.busy)
		e.env, e.err, e.at, e.busy = env, err, time.Now(), nil
	})
}

func (e *environment) outcome() (env login.Env, busy chan struct{}, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.env, e.busy, e.err
}

// get returns the environment. It waits for a login only if the last one gave none.
func (e *environment) get(ctx context.Context) (login.Env, error) {
	if env, _, _ := e.outcome(); env != nil {
		return env, nil
	}
	e.renew()
	if _, busy, _ := e.outcome(); busy != nil {
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	env, _, err := e.outcome()
	return env, err
}
