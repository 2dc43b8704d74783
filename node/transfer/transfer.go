// Package transfer moves files between sites by the sum of their content.
//
// The site that needs a file pulls it. It opens a stream and writes one want after another, without waiting; the other
// site answers each in order, and follows the answer with the raw bytes (serve.go). What has arrived is kept in the
// blob store as a partial download, so the next try asks only for the rest (download.go).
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

// Transfer serves this node's files to members, and fetches theirs. It is safe for concurrent use.
type Transfer struct {
	mesh  *mesh.Mesh
	blobs *blob.Store
	room  func() error
	stall time.Duration

	mu     sync.Mutex
	claims map[blob.Sum]chan struct{} // files on their way; closed when that ends, however it ends
	peers  map[string]*streams
}

// streams bounds the streams to and from one site.
type streams struct{ opened, served *semaphore.Weighted }

// New serves blobs on m, which must not have started. room says why no more may be written to disk, if that is so. It
// is asked before each file and as a large one arrives.
func New(m *mesh.Mesh, blobs *blob.Store, room func() error) *Transfer {
	t := &Transfer{
		mesh: m, blobs: blobs, room: room, stall: stallTimeout,
		claims: map[blob.Sum]chan struct{}{}, peers: map[string]*streams{},
	}
	m.Handle(protocol, t.serve)
	return t
}

// Fetch gets from site those of refs that are not stored here. With a nil error each file is on disk, or is in missing
// because the site has no file of that sum and size. After an error, calling again goes on from where this call ended.
func (t *Transfer) Fetch(ctx context.Context, site string, refs []blob.Ref) (missing []blob.Sum, err error) {
	for _, ref := range refs {
		if err := ref.Check(); err != nil {
			return nil, err
		}
	}
	if missing, err = t.fetch(ctx, site, blob.Files(refs...)); err != nil {
		return nil, fmt.Errorf("cannot fetch files from %s: %w", site, err)
	}
	return missing, nil
}

// fetch works in rounds. A second one is needed for files that another call was fetching, which may have failed.
func (t *Transfer) fetch(ctx context.Context, site string, refs []blob.Ref) (missing []blob.Sum, err error) {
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
			switch err := t.stored(ref); {
			case err == nil:
			case !isAbsent(err):
				return nil, err
			case errors.Is(err, blob.ErrMismatch) || site == t.mesh.Self().Name:
				deny(ref.Sum)
			default:
				needed = append(needed, ref)
			}
		}
		if refs = needed; len(refs) == 0 {
			return missing, nil
		}
		if other := t.rival(refs); other != nil {
			select {
			case <-other:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		} else if err := t.download(ctx, site, refs, deny); err != nil {
			return nil, err
		}
	}
}

func (t *Transfer) stored(ref blob.Ref) error {
	f, err := t.blobs.Open(ref)
	if err != nil {
		return err
	}
	return f.Close()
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
