package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/negotiation/work"
)

// A listing is what the LRM showed under one tag, no earlier than asked.
type listing struct {
	asked time.Time
	jobs  []lrm.Job
}

// poll lists the allocations for as long as there are any. Nobody hears of a listing that fails.
func (f *Fleet) poll() {
	failing := false
	for sleep(f.ctx, f.config.Poll) {
		watched := f.toPoll()
		if len(watched) == 0 {
			return
		}
		asked := time.Now()
		jobs, err := f.config.Driver.List(f.ctx, slices.Sorted(maps.Keys(watched)))
		if err != nil && !failing && f.ctx.Err() == nil {
			f.config.Log.Warn("cannot list the allocations; they are taken to go on", "error", err)
		}
		if failing = err != nil; failing {
			continue
		}
		byTag := map[work.Tag][]lrm.Job{}
		for _, j := range jobs {
			byTag[j.Tag] = append(byTag[j.Tag], j)
		}
		for tag, a := range watched {
			select {
			case <-a.listings: // It is busy, and the newer listing is the better one.
			default:
			}
			a.listings <- listing{asked, byTag[tag]}
		}
	}
}

// toPoll returns the allocations that have not ended. If there are none, the next to be added starts polling anew.
func (f *Fleet) toPoll() map[work.Tag]*allocation {
	f.mu.Lock()
	defer f.mu.Unlock()
	watched := maps.Clone(f.allocations)
	maps.DeleteFunc(watched, func(_ work.Tag, a *allocation) bool { return a.watched.Err() != nil })
	f.polling = len(watched) > 0
	return watched
}
