package seller

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/queue"
)

// The queue weighs every contract in line at every event, which a flood of small jobs would make quadratic. So of one
// user's like jobs only enough to fill the site stand in line. The others wait in order, cost nothing, and join the line
// at its end, behind other users' jobs.

// kind is what contracts have in common that the queue would serve in order of arrival.
type kind struct {
	user, class, queue string
	need               job.Resources
	bestEffort         bool
}

// waitlist is the contracts of one kind that are not in line, oldest first.
type waitlist struct {
	contracts []*contract
	// tasks and seconds are their work.
	tasks   int
	seconds float64
}

// spareInLine is how many of a kind stand in line beyond the site's slots.
const spareInLine = 32

func (c *contract) kind() kind {
	d := &c.demand
	return kind{d.User, d.Class.Key, d.Class.Queue, d.Need, d.Class.BestEffort}
}

// plain reports whether the contract needs nothing but its turn.
func (c *contract) plain() bool {
	d := &c.demand
	return d.Class != nil && !d.Class.Own && d.Ready && d.Lanes == 0 && d.Served.IsZero() && !c.Held.Empty() && len(c.leases)+len(c.entries) == 0 &&
		c.terms.Step.Name == "" && !c.early && c.Period.Until.IsZero() && !inBooking(&c.terms.Step)
}

func byRank(c *contract, rank uint64) int { return cmp.Compare(c.Rank, rank) }

func (w *waitlist) count(c *contract, sign int) {
	w.tasks += sign * c.demand.Held
	w.seconds += float64(sign*c.demand.Held) * c.demand.TaskTime.Seconds()
}

// ration moves contracts between the line and the waitlists, so that the oldest of each kind are in line. It reports
// whether some kind had none left there.
func (s *Seller) ration() (ranDry bool) {
	if len(s.waitlists) == 0 && len(s.line) <= spareInLine {
		return false
	}
	inLine := map[kind]int{}
	s.line = slices.DeleteFunc(s.line, func(c *contract) bool {
		if !c.plain() {
			return false
		}
		k := c.kind()
		w := s.waitlists[k]
		if inLine[k] < c.demand.Class.Slots+spareInLine && (w == nil || c.Rank < w.contracts[0].Rank) {
			inLine[k]++
			return false
		}
		if w == nil {
			w = &waitlist{}
			s.waitlists[k] = w
		}
		i, _ := slices.BinarySearchFunc(w.contracts, c.Rank, byRank)
		w.contracts, c.waitlist, c.demand.Held = slices.Insert(w.contracts, i, c), w, c.Held.Len()
		if w.count(c, 1); c.terms.Rate > 0 {
			s.setAside(c, c.Worked)
		}
		return true
	})
	for k, w := range s.waitlists {
		for n := inLine[k]; len(w.contracts) > 0 && n < w.contracts[0].demand.Class.Slots+spareInLine; n++ {
			ranDry = ranDry || n == 0
			s.wake(w.contracts[0])
		}
	}
	return ranDry
}

// wake puts a contract in line, if it is not.
func (s *Seller) wake(c *contract) {
	w := c.waitlist
	if w == nil {
		return
	}
	if i, _ := slices.BinarySearchFunc(w.contracts, c.Rank, byRank); i == 0 {
		w.contracts = w.contracts[1:]
	} else {
		w.contracts = slices.Delete(w.contracts, i, i+1)
	}
	if w.count(c, -1); len(w.contracts) == 0 {
		delete(s.waitlists, c.kind())
	}
	s.line, c.waitlist = append(s.line, c), nil
}

// all returns every contract, oldest first.
func (s *Seller) all() []*contract {
	return slices.SortedFunc(maps.Values(s.contracts), func(a, b *contract) int { return byRank(a, b.Rank) })
}

// waiting adds a demand that stands for each waitlist, as far as that is ahead of an asker's tasks.
func (s *Seller) waiting(demands []*queue.Demand, asker *queue.Demand) []*queue.Demand {
	for _, w := range slices.SortedFunc(maps.Values(s.waitlists), func(a, b *waitlist) int { return byRank(a.contracts[0], b.contracts[0].Rank) }) {
		d := w.contracts[0].demand
		d.Job, d.Jobs, d.Held, d.TaskTime = "", len(w.contracts), w.tasks, time.Duration(min(w.seconds/float64(w.tasks), 1e9)*float64(time.Second))
		of := s.ofJob[asker.Job]
		if i := slices.IndexFunc(of, func(c *contract) bool { return c.waitlist == w }); i < 0 && (d.User != asker.User || len(of) > 0) {
			d.Jobs = 1
		} else if i >= 0 {
			d.Jobs, _ = slices.BinarySearchFunc(w.contracts, of[i].Rank, byRank)
			d.Held = w.tasks * d.Jobs / len(w.contracts)
		}
		demands = append(demands, &d)
	}
	return demands
}
