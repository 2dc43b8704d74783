package buyer

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/codec"
)

const (
	// adviceKey is followed by a job's number and that of its advice.
	adviceKey = "buyer/advice/"
	// maxAdvice bounds what a job keeps. The oldest that is used or expired goes first.
	maxAdvice = 100
)

// counsel is advice, and what it takes to carry it out.
type counsel struct {
	advice.Advice `msgpack:"advice,noinline"`
	FromRoute     string `msgpack:"from_route,omitempty"`
	ToRoute       string `msgpack:"to_route,omitempty"`
	// Price is that of the bid that it rests on.
	Price money.Amount `msgpack:"price,omitempty"`
	// Unsure is set if it waits for the user whatever it costs.
	Unsure bool `msgpack:"unsure,omitempty"`
	// Placed is set if no task is left to move, and Abandon if it gives up a site that is away.
	Placed  bool `msgpack:"placed,omitempty"`
	Abandon bool `msgpack:"abandon,omitempty"`

	// unconfirmed is since when rounds have told nothing of it.
	unconfirmed time.Time
}

func (n *counsel) target() source { return source{n.To, n.ToRoute} }

func (n *counsel) like(other *counsel) bool {
	return n.Like(&other.Advice) && n.FromRoute == other.FromRoute && n.ToRoute == other.ToRoute && n.Abandon == other.Abandon
}

func (n *counsel) merge(other *counsel) {
	n.Tasks, n.Running, n.Unsure = n.Tasks+other.Tasks, n.Running.Union(other.Running), n.Unsure || other.Unsure
	n.TimeChange, n.CostChange = min(n.TimeChange, other.TimeChange), n.CostChange+other.CostChange
	n.Named = n.Named.Union(other.Named)
}

// covers reports whether what the user has been shown still holds for a fresh finding: it is about as large, and no dearer.
func (n *counsel) covers(fresh *counsel) bool {
	if n.Placed && fresh.Placed {
		return n.Budget >= fresh.Budget-fresh.Budget/11
	}
	each := func(n *counsel) money.Amount { return n.CostChange / money.Amount(max(n.Tasks, 1)) }
	return n.like(fresh) && fresh.Price <= n.Price && fresh.Tasks <= n.Tasks+n.Tasks/4 && each(fresh) <= max(each(n)+each(n)/4, 0) &&
		(fresh.Budget == 0 || n.Budget > 0) && (n.Running.Empty() || !n.Running.Intersect(fresh.Running).Empty())
}

func (n *counsel) key() string {
	return key(adviceKey, n.JobNumber) + "/" + negotiation.Padded(uint64(n.Number))
}

func (j *Job) loadAdvice(records negotiation.Reader) error {
	if j.Advice == 0 {
		return nil
	}
	return negotiation.Each(records, key(adviceKey, j.Number)+"/", func(_ string, n *counsel) error {
		j.advice = append(j.advice, n)
		return nil
	})
}

// reconcile expires the proposals that fresh findings do not bear out, and applies or proposes the findings that are new.
func (b *Buyer) reconcile(now time.Time, j *Job, found []*counsel) {
	for _, n := range found {
		if short := j.shortfall() + n.CostChange; j.policy.Budget != nil && !n.Placed && n.CostChange > 0 && short > 0 {
			n.Budget = raised(*j.policy.Budget, short)
		}
	}
	for _, old := range j.advice {
		switch i := slices.IndexFunc(found, old.covers); {
		case old.State == advice.Denied && old.Placed:
			found = slices.DeleteFunc(found, func(n *counsel) bool {
				return n.Placed && n.Cause == advice.Deadline == (old.Cause == advice.Deadline)
			})
		case old.State != advice.Proposed:
		case i >= 0:
			found, old.unconfirmed = slices.Delete(found, i, i+1), time.Time{}
		case b.blind(now, j, old):
			found = slices.DeleteFunc(found, func(n *counsel) bool { return n.From == old.From && n.Asks() })
		case !old.Placed || old.Cause != advice.Failure || j.shortfall() <= 0 || slices.ContainsFunc(found, func(n *counsel) bool { return n.Placed }):
			b.setState(j, old, advice.Expired)
		}
	}
	for _, n := range found {
		if n.Named = n.Running; n.Asks() || n.Unsure {
			b.note(now, j, n, advice.Proposed)
		} else if b.apply(now, j, n) {
			b.note(now, j, n, advice.Used)
		}
	}
}

// blind reports whether a proposal lacks confirmation only because one of its sites has not spoken lately, as after a restart.
func (b *Buyer) blind(now time.Time, j *Job, n *counsel) bool {
	const grace = 20 * time.Second
	if n.Abandon {
		return !b.Members[n.From] && j.openAt(n.From) > 0 && !b.overdue(n.From)
	}
	n.unconfirmed = cmp.Or(n.unconfirmed, now)
	unheard := slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.heard == 0 && (c.Seller == n.From || n.Placed) })
	silent := b.Reports[n.To].Load.Trouble == "" && slices.ContainsFunc(j.quote.Refusals, func(a Answer) bool { return a.Site == n.To && !a.Refusal.Final })
	return (unheard || silent) && now.Sub(n.unconfirmed) < grace
}

// note records new advice. Moves of one cause that follow each other closely count as one.
func (b *Buyer) note(now time.Time, j *Job, n *counsel, state advice.State) {
	if i := slices.IndexFunc(j.advice, func(old *counsel) bool {
		return old.State == state && old.like(n) && old.Placed == n.Placed && now.Sub(old.At) < stayAway
	}); i >= 0 && (state == advice.Used || n.Placed) {
		old := j.advice[i]
		old.merge(n)
		old.Budget = max(old.Budget, n.Budget)
		b.storeAdvice(j, old)
		return
	}
	if i := slices.IndexFunc(j.advice, func(old *counsel) bool { return old.State == advice.Used || old.State == advice.Expired }); i >= 0 && len(j.advice) >= maxAdvice {
		b.Out.Delete(j.advice[i].key())
		j.advice = slices.Delete(j.advice, i, i+1)
	}
	j.Advice++
	n.Number, n.Job, n.JobNumber, n.User, n.At, n.Reason = j.Advice, j.ID, j.Number, j.User, now, negotiation.Clip(n.Reason)
	j.advice = append(j.advice, n)
	b.setState(j, n, state)
}

func (b *Buyer) setState(j *Job, n *counsel, state advice.State) {
	n.State, b.Out.Urgent = state, true
	b.storeAdvice(j, n)
	b.Out.Advised = append(b.Out.Advised, n.Advice)
}

func (b *Buyer) storeAdvice(j *Job, n *counsel) {
	const mostRanges = 1000
	n.Named = n.Named[:min(len(n.Named), mostRanges)]
	n.Names = j.names(n.Named)
	j.Advised++
	negotiation.Put(&b.Out, n.key(), n)
	b.changed.Add(j)
}

// names writes some tasks as their user knows them, as in 3-7,12 or count.3-7.
func (j *Job) names(tasks span.Set) string {
	const most = 10
	var names []string
	for step, part := range j.layout.ByStep(tasks) {
		s, first := &j.layout.Steps[step], j.layout.First(step)
		for _, r := range part {
			if len(names) == most {
				return strings.Join(names, ",") + ",..."
			}
			name := strconv.Itoa(s.Array.Index(r.From - first))
			if r.To-r.From > 1 {
				name += "-" + strconv.Itoa(s.Array.Index(r.To-1-first))
			}
			if len(s.Array) == 0 {
				name = ""
			}
			names = append(names, strings.Trim(s.Name+"."+name, "."))
		}
	}
	return strings.Join(names, ",")
}

// expire ends every proposal of a job.
func (b *Buyer) expire(j *Job) {
	for _, n := range j.advice {
		if n.State == advice.Proposed {
			b.setState(j, n, advice.Expired)
		}
	}
}

func (j *Job) proposes() bool {
	return slices.ContainsFunc(j.advice, func(n *counsel) bool { return n.State == advice.Proposed })
}

// apply carries advice out, and reports whether anything was left to do.
func (b *Buyer) apply(now time.Time, j *Job, n *counsel) bool {
	switch {
	case n.Abandon && !b.abandon(now, j, n.From), !n.Abandon && !n.Placed && !b.move(now, j, n):
		return false
	case j.policy.Budget != nil && n.Budget > *j.policy.Budget:
		wishes := j.spec.With(job.Wishes{Budget: &n.Budget})
		if p, err := policy.For(&wishes); err == nil {
			b.rewish(j, wishes, p)
			b.want(j)
		}
	}
	return true
}

// AnswerAdvice accepts or denies a proposal, for a user, and returns it. The records must hold every batch so far.
func (b *Buyer) AnswerAdvice(now time.Time, records negotiation.Reader, id, user string, accept bool) (advice.Advice, error) {
	of, number, err := advice.ParseID(id)
	if err != nil {
		return advice.Advice{}, fail(ErrInvalid, "%v", err)
	}
	j, _, err := b.Find(records, of, user)
	if err != nil {
		return advice.Advice{}, err
	}
	i := slices.IndexFunc(j.advice, func(n *counsel) bool { return n.Number == number })
	if i < 0 {
		return advice.Advice{}, fail(ErrNotFound, "job %s has no advice %d; 'souk advice %[1]s' lists what it has", j.ID, number)
	}
	switch n := j.advice[i]; {
	case n.State != advice.Proposed:
		return n.Advice, fail(ErrRefused, "advice %s is %s already; 'souk advice %s' shows what holds now", n.ID(), n.State, j.ID)
	case !accept:
		b.setState(j, n, advice.Denied)
	case n.To != "" && b.Absent(now, n.To) != nil:
		return n.Advice, fail(ErrRefused, "%s cannot be reached just now; accept again when 'souk peers' shows it alive", n.To)
	case j.placeable() && b.Reports[n.To].Load.Trouble == "" && b.apply(now, j, n):
		b.setState(j, n, advice.Used)
	default:
		b.setState(j, n, advice.Expired)
		return n.Advice, fail(ErrRefused, "advice %s has expired: its tasks have moved on, or %s no longer takes them", n.ID(), cmp.Or(n.To, "the site"))
	}
	return j.advice[i].Advice, nil
}

// Advice returns up to limit pieces that a user may see, the newest first, of one job or with nil of all.
func Advice(records negotiation.Reader, j *Job, user string, limit int) (list []advice.Advice, err error) {
	prefix := adviceKey
	if j != nil {
		prefix = key(adviceKey, j.Number) + "/"
	}
	var failed error
	err = records.ScanBack(prefix, func(_ string, data []byte) bool {
		var n counsel
		if failed = codec.Decode(data, &n); failed == nil && (user == "" || n.User == user) {
			list = append(list, n.Advice)
		}
		return failed == nil && len(list) < limit
	})
	return list, cmp.Or(err, failed)
}
