package seller

import (
	"github.com/souk/souk/negotiation"
)

const drainKey = "seller/drained"

// Drained is why a site that is drained takes no work.
const Drained = "it is drained; its operator can undo that with: souk resume"

// Drain makes the site take no work, give back the tasks that have not started and those that can save themselves, and
// finish the others. With on clear it takes work again.
func (s *Seller) Drain(on bool) {
	s.drained, s.unsettled, s.Out.Urgent = on, true, true
	if !on {
		s.Out.Delete(drainKey)
		return
	}
	negotiation.Put(&s.Out, drainKey, true)
	s.standbys = nil
	for _, c := range s.all() {
		s.decline(c, Drained)
		for _, l := range c.leases {
			if c.terms.Step.Checkpoint {
				s.vacate(c, l.Tasks)
			} else {
				s.release(l)
			}
		}
	}
}

// Draining reports whether the site is drained.
func (s *Seller) Draining() bool { return s.drained }

// Remaining counts the tasks that agents still have: those that are being given up, and the others.
func (s *Seller) Remaining() (leaving, finishing int) {
	for _, c := range s.all() {
		for _, l := range c.leases {
			n := l.Tasks.Intersect(c.Vacated).Len()
			leaving, finishing = leaving+n, finishing+l.Tasks.Len()-n
		}
	}
	return leaving, finishing
}

// trouble is why the site takes no new work, if that is so.
func (s *Seller) trouble() string {
	if s.drained {
		return Drained
	}
	return s.Trouble
}

// Undelivered counts the results and checkpoints that buyers have not confirmed.
func (s *Seller) Undelivered() (n int) {
	for _, c := range s.all() {
		n += len(c.draft.Results)
		for i := range c.entries {
			n += len(c.entries[i].Results) + len(c.entries[i].Checkpoints)
		}
	}
	return n
}
