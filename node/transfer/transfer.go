// Package transfer moves files between sites by the sum of their content.
//
// The site that needs a file pulls it. It opens a stream and writes one want after another, without waiting; the other
// site answers each in order, and follows the answer with the raw bytes (serve.go). What has arrived is kept in the
// blob store as a partial download, so the next try asks only for the rest (download.go).
//
// Between owners, knowing a sum gives nothing. A foreign site is served only what is shared with it, and a file counts
// as fetched from it only once its owner has sent every byte (source.go).
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/blob"
)

const (
	// maxStreams is how many streams this node opens to one site. Further calls wait their turn.
	maxStreams = 8
	// maxServed is higher, because a site may open a stream before we have seen the end of the one that it replaces.
	maxServed = 2 * maxStreams

	// stallTimeout is long because streams take turns on a slow line. The mesh notices a dead connection sooner.
	stallTimeout = 2 * time.Minute
)

// Config is what a Transfer works with.
type Config struct {
	Mesh  *mesh.Mesh // must not have started
	Blobs *blob.Store
	// Room says why no more may be written to disk, if that is so. It is asked before each file and as a large one arrives.
	Room func() error
	// Owner returns a site's owner, and whether that is another than this node's.
	Owner func(site string) (owner string, foreign bool)
	// Shared returns the files that a foreign site may fetch. It is called once for each stream, which serves one Fetch
	// at that site. If it is nil, there are none.
	Shared func(ctx context.Context, site string) (map[blob.Sum]bool, error)
}

// Transfer serves this node's files to members, and fetches theirs. It is safe for concurrent use.
type Transfer struct {
	cfg   Config
	stall time.Duration

	delivered *recent[delivery, struct{}] // the files that other owners have sent in full
	begun     *recent[blob.Sum, string]   // the other owner that sent all of a partial download

	mu     sync.Mutex
	claims map[blob.Sum]chan struct{} // files on their way; closed when that ends, however it ends
	peers  map[string]*streams
}

// streams bounds the streams to and from one site.
type streams struct{ opened, served *semaphore.Weighted }

// New serves the store's files on the mesh.
func New(cfg Config) *Transfer {
	t := &Transfer{
		cfg: cfg, stall: stallTimeout,
		delivered: newRecent[delivery, struct{}](remembered), begun: newRecent[blob.Sum, string](remembered),
		claims: map[blob.Sum]chan struct{}{}, peers: map[string]*streams{},
	}
	cfg.Mesh.Handle(protocol, t.serve)
	return t
}

// Fetch gets from site those of refs that are not stored here, and from a foreign site also those that its owner has not
// sent before. With a nil error each file is on disk, or is in missing because the site gives no file of that sum and
// size. A missing file may be on disk all the same, as another owner's, and must not be used. After an error, calling
// again goes on from where this call ended. moved counts the bytes that this call received, even if it failed.
func (t *Transfer) Fetch(ctx context.Context, site string, refs []blob.Ref) (missing []blob.Sum, moved int64, err error) {
	for _, ref := range refs {
		if err := ref.Check(); err != nil {
			return nil, 0, err
		}
	}
	from := t.source(site)
	if missing, err = from.fetch(ctx, blob.Files(refs...)); err != nil {
		return nil, from.moved, fmt.Errorf("cannot fetch files from %s: %w", site, err)
	}
	return missing, from.moved, nil
}

// Cached returns the size of those files among refs that a Fetch from site would skip, each counted once. A foreign site
// may be told: it learns nothing of what other owners have here.
func (t *Transfer) Cached(site string, refs []blob.Ref) (size int64) {
	from, counted := t.source(site), map[blob.Sum]bool{}
	for _, ref := range blob.Files(refs...) {
		if ref.Check() == nil && !counted[ref.Sum] && from.stored(ref) == nil {
			counted[ref.Sum] = true
			size += ref.Size
		}
	}
	return size
}

// fetch works in rounds. A second one is needed for files that another call was fetching, which may have failed.
func (s *source) fetch(ctx context.Context, refs []blob.Ref) (missing []blob.Sum, err error) {
	denied := map[blob.Sum]bool{}
	deny := func(sum blob.Sum) {
		denied[sum] = true
		missing = append(missing, sum)
	}
	for {
		var needed []blob.Ref
		seen := map[blob.Sum]bool{}
		for _, ref := range refs {
			if denied[ref.Sum] || seen[ref.Sum] {
				continue
			}
			seen[ref.Sum] = true
			switch err := s.stored(ref); {
			case err == nil:
			case !isAbsent(err):
				return nil, err
			case errors.Is(err, blob.ErrMismatch) || s.site == s.cfg.Mesh.Self().Name:
				deny(ref.Sum)
			default:
				needed = append(needed, ref)
			}
		}
		if refs = needed; len(refs) == 0 {
			return missing, nil
		}
		if other := s.rival(refs); other != nil {
			select {
			case <-other:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		} else if err := s.download(ctx, refs, deny); err != nil {
			return nil, err
		}
	}
}

// isAbsent reports whether the store failed to open a file because it has none of that sum and size.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, blob.ErrMismatch)
}

// rival returns a claim to wait for if other calls are fetching every one of refs, and otherwise nil.
func (t *Transfer) rival(refs []blob.Ref) (claim <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ref := range refs {
		if claim = t.claims[ref.Sum]; claim == nil {
			break
		}
	}
	return claim
}

// claim reports whether the caller is now the only one to fetch a file. If so it must release it.
func (t *Transfer) claim(sum blob.Sum) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.claims[sum] != nil {
		return false
	}
	t.claims[sum] = make(chan struct{})
	return true
}

func (t *Transfer) release(sum blob.Sum) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.claims[sum])
	delete(t.claims, sum)
}

func (t *Transfer) streams(site string) *streams {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.peers[site] == nil {
		t.peers[site] = &streams{opened: semaphore.NewWeighted(maxStreams), served: semaphore.NewWeighted(maxServed)}
	}
	return t.peers[site]
}
