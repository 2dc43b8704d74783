package seller

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// The files that a workflow's later steps need stay where they were made until its buyer lets them go.
const (
	keepingKey = "seller/keeping/"
	keptKey    = "seller/kept/"
	askEvery   = 10 * time.Minute
)

type keeping struct {
	Buyer string             `msgpack:"buyer"`
	Job   negotiation.JobRef `msgpack:"job"`
}

func (k keeping) key() string {
	return (&negotiation.Origin{Site: k.Buyer, Epoch: k.Job.Epoch, Job: k.Job.Job}).Key()
}

func (s *Seller) restoreKeeping(now time.Time, records negotiation.Reader) (err error) {
	s.asking.Ring = s.ask
	if s.keeping, err = negotiation.Load[keeping](records, keepingKey); len(s.keeping) > 0 {
		s.Clock.Set(&s.asking, now)
	}
	return err
}

// keep holds on to a result's file for its job. Another owner's files go to their buyer like any result.
func (s *Seller) keep(now time.Time, c *contract, r *work.Result) {
	if r.Stays = r.Kept.Sum != "" && c.Buyer != s.Site && !s.Foreign(c.Buyer); !r.Stays {
		return
	}
	k := keeping{c.Buyer, negotiation.JobRef{Epoch: c.terms.Origin.Epoch, Job: c.terms.Origin.Job}}
	if _, known := s.keeping[k.key()]; !known {
		s.keeping[k.key()] = k
		negotiation.Put(&s.Out, keepingKey+k.key(), k)
		s.Clock.SetBy(&s.asking, now.Add(askEvery))
	}
	negotiation.Put(&s.Out, keptKey+k.key()+"/"+string(r.Kept.Sum), r.Kept.Sum)
}

// ask reminds buyers of what is kept for them, since their word may have been lost.
func (s *Seller) ask(now time.Time) {
	for _, key := range slices.Sorted(maps.Keys(s.keeping)) {
		k := s.keeping[key]
		if _, member := s.Members[k.Buyer]; !member {
			s.Release(k.Buyer, k.Job)
			continue
		}
		s.Out.Send(k.Buyer, negotiation.Message{Keeping: &k.Job})
		s.Clock.SetBy(&s.asking, now.Add(askEvery))
	}
}

// Release lets go of a job's files.
func (s *Seller) Release(buyer string, job negotiation.JobRef) {
	key := keeping{buyer, job}.key()
	if _, known := s.keeping[key]; known {
		delete(s.keeping, key)
		s.Out.Delete(keepingKey + key)
		s.Out.DeleteAll(keptKey + key + "/")
	}
}

// Kept visits every file that is kept for some job.
func Kept(records negotiation.Reader, visit func(blob.Sum)) error {
	return negotiation.Each(records, keptKey, func(_ string, sum *blob.Sum) error {
		visit(*sum)
		return nil
	})
}
