package buyer

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
)

// Queue forecasts are poor, so tasks that need allocations of their own do not bet on one site. While they are stuck
// where they are, they stand by at every other site that the plan would pay, and go to the first that calls.

// standing is a job's standbys.
type standing struct {
	sites []string
	// told is the forecast that sites have.
	told forecast.Sketch
	// caller is the offer of the site to which a task is on its way, since called.
	caller *Answer
	called time.Time
}

func (j *Job) standsBy() bool {
	return j.flow == nil && len(j.layout.Steps) == 1 && j.layout.Steps[0].Batch.Own && j.Goal != nil && j.Goal.Rule == "" && j.layout.Steps[0].Throttle == 0
}

// bindsLate reports whether a lone waiting task is better left to its standbys than moved on a forecast.
func (j *Job) bindsLate() bool {
	direct := !slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.Route != "" })
	// Only a subcontractor's offer cannot be stood by for.
	resold := slices.ContainsFunc(j.quote.Bids, func(a Answer) bool { return a.Route != "" })
	return len(j.standing.sites) > 0 || j.standsBy() && direct && (j.stuck() == nil || !resold)
}

// foresee returns how long a task of a step may run. An array's own tasks say more than its user's earlier ones. J is
// nil for a job that does not exist yet.
func (b *Buyer) foresee(user string, j *Job, step *job.Step) forecast.Sketch {
	if j != nil && j.flow == nil {
		for _, tally := range j.Sites {
			if tally.Done > 0 {
				return forecast.Exactly(j.measured("")).Sketch()
			}
		}
	}
	return b.lessons.foresee(user, step)
}

// stuck returns a contract whose tasks cannot start where they are.
func (j *Job) stuck() *contract {
	for _, c := range j.contracts {
		if c.stuck && c.unstarted() > 0 && !c.condemned() && j.placeable() {
			return c
		}
	}
	return nil
}

// standBy brings a job's standbys up to date, and with afresh repeats them.
func (b *Buyer) standBy(now time.Time, j *Job, afresh bool) {
	s := &j.standing
	if s.caller != nil && now.Sub(s.called) < queue.CallPatience {
		return
	}
	s.caller = nil
	var sites []string
	delete(b.stuck[j.User], j.Number)
	if c := j.stuck(); c != nil && j.standsBy() {
		if b.stuck[j.User] == nil {
			b.stuck[j.User] = map[uint64]*Job{}
		}
		b.stuck[j.User][j.Number] = j
		for _, a := range j.quote.Bids {
			if a.Route != "" || a.Price > j.Ceiling || j.openAt(a.Site) > 0 || j.doubts(now, a.Site) || !b.mayGoTo(j, a.Site) {
				continue
			}
			if sites = append(sites, a.Site); afresh || !slices.Contains(s.sites, a.Site) {
				m := &negotiation.Standby{Request: b.request(now, j.Number, &j.spec, j.policy, c.step(), j, a.Site), Rate: a.Rate}
				m.Tasks, m.Estimate = c.unstarted(), a.TaskTime
				b.Out.Send(a.Site, negotiation.Message{Standby: m})
			}
		}
	}
	b.standDown(j, sites)
}

// foreseeAgain tells sites if a user's stuck jobs now look much shorter or longer, as they do once the first of a sweep ends.
func (b *Buyer) foreseeAgain(now time.Time, user string) {
	for _, number := range slices.Sorted(maps.Keys(b.stuck[user])) {
		j := b.stuck[user][number]
		c := j.stuck()
		if c == nil {
			delete(b.stuck[user], number)
			continue
		}
		sketch := b.foresee(user, j, c.step())
		index := func(s forecast.Sketch) float64 { return s.Impatience() / s.Over(0) }
		// What sites were told is not stored, so after a restart there is nothing to compare with.
		if change := index(sketch) / index(j.standing.told); len(j.standing.told) == 0 || change > 2 || change < 0.5 {
			j.standing.told = sketch
			b.amend(c)
			b.standBy(now, j, true)
		}
	}
}

// standDown ends a job's standbys at all but some sites.
func (b *Buyer) standDown(j *Job, but []string) {
	for _, site := range j.standing.sites {
		if !slices.Contains(but, site) {
			b.Out.Send(site, negotiation.Message{StandDown: &negotiation.JobRef{Epoch: b.Epoch, Job: j.Number}})
		}
	}
	b.Out.Urgent = b.Out.Urgent || len(j.standing.sites)+len(but) > 0
	j.standing.sites = but
}

// Call takes a site's word that it has room for a task that stands by.
func (b *Buyer) Call(now time.Time, site string, ref negotiation.JobRef) {
	j := b.jobs[ref.Job]
	if j == nil || ref.Epoch != b.Epoch || !slices.Contains(j.standing.sites, site) {
		b.Out.Send(site, negotiation.Message{StandDown: &ref})
		return
	}
	if j.standing.caller != nil {
		// The other sites have been stood down, so this is the caller again, and it must go on keeping the cores.
		return
	}
	i := j.quote.bidOf(source{site: site})
	if c, s := j.stuck(), &j.standing; c != nil && i >= 0 {
		s.caller, s.called = &j.quote.Bids[i], now
		b.recall(c, 1)
		b.standDown(j, []string{site})
		b.Clock.SetBy(&j.review, now.Add(queue.CallPatience))
		return
	}
	b.standDown(j, slices.DeleteFunc(slices.Clone(j.standing.sites), func(other string) bool { return other == site }))
}

// answerCall awards a task that has come back to the site that called it, and reports whether it did.
func (b *Buyer) answerCall(now time.Time, j *Job) bool {
	s := &j.standing
	if s.caller == nil || len(j.Pending) == 0 || !j.placeable() {
		return false
	}
	b.awardPending(now, j, *s.caller, 1)
	if s.caller, s.sites = nil, nil; j.stuck() != nil {
		// The site may have room for more than the one task that it called.
		b.want(j)
	}
	return len(j.Pending) == 0
}
