package buyer

import (
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
)

// Index is a site's availability: its own claim, weighed against its outages and this buyer's attempts there.
func (b *Buyer) Index(now time.Time, site string) availability.Index {
	index := b.health.Index(site)
	index[availability.Attempts] = availability.Rounded(b.lessons.reliability[site].Risk(now))
	return index
}

// indexOf is the availability of an offer. One that is subcontracted has its source's risks besides.
func (b *Buyer) indexOf(now time.Time, a *Answer) availability.Index {
	index := b.Index(now, a.Site)
	if a.Route != "" && a.Load != nil {
		for part, risk := range a.Load.Claim.Index() {
			index[part] = max(index[part], risk)
		}
	}
	return index
}

func (b *Buyer) failing(site string) bool { return b.Reports[site].Load.Claim.Index().Failing() }

func belowLevel(index availability.Index, level float64) string {
	if index.Level() >= level-1e-9 {
		return ""
	}
	return fmt.Sprintf("its availability is %s, and the job asks for %s", index, availability.Percent(level))
}

// vet turns down an offer that is less available than the job asks, or whose tasks its site's downtime would cut short.
func (b *Buyer) vet(now time.Time, r *round, a *Answer) {
	if a.Refusal != nil {
		return
	}
	in, announced := b.Reports[a.Site].DownIn(now)
	// A calendar has the downtime in it.
	switch announced = announced && a.Calendar == nil; {
	case announced && in == 0:
		a.Refusal = negotiation.NotNow("it is down, as it announced")
	case announced && !a.Guessed && !r.step.Checkpoint && a.Openings[0].In+a.TaskTime > in:
		a.Refusal = negotiation.NotNow("it goes down in %s, before a task would end", job.FormatBrief(in))
	case r.spec.Availability > 0:
		if reason := belowLevel(b.indexOf(now, a), r.spec.Availability); reason != "" {
			a.Refusal = negotiation.NotNow("%s", reason)
		}
	}
}

func (j *Job) doubts(now time.Time, site string) bool {
	return j != nil && now.Before(j.shunned[site].doubted)
}

// sound leaves out of a quote the sites that a job, which may be nil, should keep from. A site that has failed it is
// left at any price, and one that only expects to fail for a price that the job stands by.
func (b *Buyer) sound(now time.Time, j *Job, q Quote) Quote {
	ceiling := money.Max
	if j != nil && j.Goal != nil {
		ceiling = j.Ceiling
	}
	return q.without(func(site string) bool { return j.barred(now, site) }).
		avoiding(money.Max, func(site string) bool { return j.doubts(now, site) }).avoiding(ceiling, b.failing)
}

// Worsened tells the buyer that a site has lowered its availability.
func (b *Buyer) Worsened(site string) {
	for _, j := range b.sortedJobs() {
		if slices.ContainsFunc(j.contracts, func(c *contract) bool { return c.Seller == site }) && (j.spec.Availability > 0 || b.endangers(site)) {
			b.want(j)
		}
	}
}

// endangers reports whether a site is a risk to every job, whatever it asks for.
func (b *Buyer) endangers(site string) bool {
	return b.failing(site) || b.Reports[site].Downtime.For > 0
}
