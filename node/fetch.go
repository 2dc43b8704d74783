package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/store/blob"
)

// fetch gets files from the other sites that should have them, all at once, and whatever is left from the fetch's own.
func (n *node) fetch(ctx context.Context, f negotiation.Fetch) {
	var end negotiation.Fetched
	var mu sync.Mutex
	pull := func(site string, files []blob.Ref) (missing []blob.Sum, err error) {
		// A stream that broke is worth resuming for as long as each try gets somewhere.
		for again := true; again; {
			var moved int64
			began := time.Now()
			missing, moved, err = n.files.Fetch(ctx, site, files)
			again = err != nil && moved > 0 && site != f.Site
			mu.Lock()
			end.Moves = append(end.Moves, negotiation.Move{From: site, Bytes: moved, Took: time.Since(began)})
			mu.Unlock()
		}
		return missing, err
	}
	for turn := 0; ; turn++ {
		bySite := map[string][]blob.Ref{}
		for _, file := range f.Files {
			if from := f.From[file.Sum]; turn < len(from) && !n.blobs.Has(file.Sum) {
				bySite[from[turn]] = append(bySite[from[turn]], file)
			}
		}
		if len(bySite) == 0 {
			break
		}
		var pulling sync.WaitGroup
		for site, files := range bySite {
			pulling.Go(func() { _, _ = pull(site, files) }) // What did not come is asked of the next site.
		}
		pulling.Wait()
	}
	if missing, err := pull(f.Site, f.Files); err != nil {
		end.Failure = err.Error()
	} else if len(missing) > 0 {
		end.Failure, end.Missing = fmt.Sprintf("site %s no longer has %d of the files", f.Site, len(missing)), missing
	}
	n.engine.Post(func(t engine.Turn) { t.Fetched(t.Now, f, end) })
}
