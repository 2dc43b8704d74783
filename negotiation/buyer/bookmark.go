package buyer

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
)

// Bookmark is one observer's place among a user's jobs. It costs the buyer nothing between looks.
type Bookmark struct {
	User string
	// seen is the last job that had been submitted at the last look, and open those that had not ended.
	seen uint64
	open map[uint64]bool
}

// Since returns views of the jobs that have not ended, and of those that have since the last look, oldest first. They serve
// for all but Each.
func (b *Buyer) Since(now time.Time, records negotiation.Reader, w *Bookmark) (views []*View, err error) {
	numbers := slices.AppendSeq(slices.Collect(maps.Keys(w.open)), maps.Keys(b.jobs))
	for n := w.seen + 1; w.open != nil && n <= b.submitted; n++ {
		numbers = append(numbers, n)
	}
	slices.Sort(numbers)
	w.seen, w.open = b.submitted, map[uint64]bool{}
	for _, n := range slices.Compact(numbers) {
		j, found := b.jobs[n]
		if !found {
			j = &Job{}
			if found, err = negotiation.Get(records, key(jobsKey, n), j); err != nil {
				return nil, err
			}
		}
		if !found || !j.visibleTo(w.User) {
			continue
		}
		if views = append(views, j.View(now, span.Range(0, j.Tasks))); j.Ended.IsZero() {
			w.open[n] = true
		}
	}
	return views, nil
}
