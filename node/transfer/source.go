package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/souk/souk/store/blob"
)

// remembered is how many files of other owners are known as theirs, at least. One that is forgotten is sent again.
const remembered = 32 << 10

// delivery is a file that an owner has sent in full, and so has shown that it has.
type delivery struct {
	owner string
	sum   blob.Sum
}

// source is the site that one call fetches from. It shows the store as that site's owner may see it.
type source struct {
	*Transfer
	site, owner string
	foreign     bool
	moved       int64 // written only by the goroutine that receives

	// received holds this call's own deliveries, as it may bring more files than the Transfer remembers.
	receiving sync.Mutex
	received  map[blob.Sum]bool
}

func (t *Transfer) source(site string) *source {
	owner, foreign := t.cfg.Owner(site)
	return &source{Transfer: t, site: site, owner: owner, foreign: foreign, received: map[blob.Sum]bool{}}
}

// mayReuse reports whether a stored copy of a file may stand in for the site's.
func (s *source) mayReuse(sum blob.Sum) bool {
	if !s.foreign {
		return true
	}
	_, delivered := s.delivered.get(delivery{s.owner, sum})
	s.receiving.Lock()
	defer s.receiving.Unlock()
	return delivered || s.received[sum]
}

// credit notes that the site has sent all of a file.
func (s *source) credit(sum blob.Sum) {
	if !s.foreign {
		return
	}
	s.delivered.put(delivery{s.owner, sum}, struct{}{})
	s.receiving.Lock()
	defer s.receiving.Unlock()
	s.received[sum] = true
}

// stored says why ref has to be fetched, if it has.
func (s *source) stored(ref blob.Ref) error {
	if !s.mayReuse(ref.Sum) {
		return fs.ErrNotExist
	}
	f, err := s.cfg.Blobs.Open(ref)
	if err != nil {
		return err
	}
	return f.Close()
}

// partial opens the download of a file that the caller has claimed. A foreign site resumes only what its owner began:
// with another's part it could supply just the last byte.
func (s *source) partial(sum blob.Sum) (*blob.Partial, error) {
	if !s.foreign {
		s.begun.forget(sum)
		return s.cfg.Blobs.Partial(sum)
	}
	partial, err := s.cfg.Blobs.Partial(sum)
	if owner, ok := s.begun.get(sum); err != nil || ok && owner == s.owner {
		return partial, err
	}
	if partial.Size() > 0 {
		// Commit stores a part that is whole and drops any other.
		if err := partial.Commit(); err != nil && !errors.Is(err, blob.ErrMismatch) {
			return nil, err
		}
		if partial, err = s.cfg.Blobs.Partial(sum); err != nil {
			return nil, err
		}
		if partial.Size() > 0 {
			return nil, errors.Join(fmt.Errorf("the old part of file %.12s cannot be removed from the store", sum), partial.Close())
		}
	}
	s.begun.put(sum, s.owner)
	return partial, nil
}
