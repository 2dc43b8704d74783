package coalloc

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
)

// MaxSkew is how far a site's clock may be from the buyer's. Less than that is corrected for.
const MaxSkew = 10 * time.Second

// Site is one site's answer to a preview.
type Site struct {
	Name, Epoch string
	// Refusal, if set, stands for the rest.
	Refusal *negotiation.Refusal
	*negotiation.Calendar
	// Ahead is how far its clock is ahead of the buyer's.
	Ahead time.Duration
	// Price is for a core-hour, and Rate for an hour of a part's first core with its other resources.
	Price, Rate money.Amount
	// Rank is the user's liking for it.
	Rank float64
}

// Answered reads an offer that was made between two times.
func Answered(name, epoch string, o *negotiation.Offer, rank float64, asked, now time.Time) Site {
	s := Site{Name: name, Epoch: epoch, Refusal: o.Refusal, Calendar: o.Calendar, Price: o.Price, Rate: o.Rate, Rank: rank}
	if s.Refusal != nil {
		return s
	}
	if s.Calendar == nil {
		s.Refusal = negotiation.Never("it runs a version of Souk that makes no reservations")
		return s
	}
	// Only the part of the difference that the time in between cannot explain is certain.
	s.Ahead = max(s.Clock.Sub(now), 0) + min(s.Clock.Sub(asked), 0)
	if way := map[bool]string{true: "ahead of", false: "behind"}[s.Ahead > 0]; s.Ahead.Abs() > MaxSkew {
		s.Refusal = negotiation.Never("its clock is %s %s this site's, and a booking allows %s; set both by NTP",
			job.FormatTime(s.Ahead.Abs().Round(time.Second)), way, job.FormatTime(MaxSkew))
	}
	return s
}

// RateFor is the most that an hour of a part with so many cores costs.
func (s *Site) RateFor(cores int) money.Amount { return s.Rate.Plus(s.Price.Times(cores - 1)) }

// Need is what a common slot is sought for.
type Need struct {
	// Parts are placed whole. Otherwise Total cores are split, with one part at a site.
	Parts  []job.Part
	Total  int
	Length time.Duration
	// When says at what times it may start. With Fixed that is only its Begin.
	When  job.Wishes
	Fixed bool
	// Funds is the most that it may cost, and Thrifty puts the price before the nearness of files.
	Funds   money.Amount
	Thrifty bool
}

// Placement is a start, and a site for each part.
type Placement struct {
	Start time.Time
	Parts []job.Part
	Cost  money.Amount
}

// Find returns the first start at which all parts have room. Of the sites that could take a part then, it prefers those
// that the user ranks highest, then those that the inputs reach soonest, then the cheapest.
func Find(now time.Time, need Need, answers []Site) (Placement, *negotiation.Refusal) {
	now = now.Round(0)
	s := newSearch(need, answers)
	if refusal := s.hopeless(answers); refusal != nil {
		return Placement{}, refusal
	}
	// A second more or less of notice is no reason to prefer a site.
	var at time.Duration
	for i := range s.sites {
		r := &s.sites[i]
		r.shift, r.ready = r.Clock.Add(-r.Ahead).Sub(now), r.Notice+r.Transfer.Truncate(time.Second)
		at = max(at, min(r.Notice, 2*time.Second))
	}
	for at < gantt.Forever/2 {
		if opens, _ := need.When.Opens(now.Add(at)); opens.Sub(now) > at {
			at = opens.Sub(now)
		}
		next := gantt.Forever
		for i := range s.sites {
			next = min(next, s.sites[i].advance(at))
		}
		if p, ok := s.place(); ok {
			p.Start = now.Add(at)
			return p, nil
		}
		if need.Fixed {
			return Placement{}, negotiation.NotNow("the cores are not free at that time%s", s.report(answers, func(r *room) string {
				if at < r.ready {
					return "it needs " + job.FormatTime(r.ready) + " of notice"
				}
				return r.has("free then")
			}))
		}
		at = next
	}
	return Placement{}, negotiation.NotNow("no time is in sight at which all the cores are free; tasks with no time limit count as never ending%s", s.report(answers, nil))
}

// Split returns the parts that a need would have at sites with nothing booked.
func Split(need Need, answers []Site) ([]job.Part, bool) {
	p, ok := newSearch(need, answers).place()
	return p.Parts, ok
}

// room is what a site has at the start that is being tried.
type room struct {
	*Site
	cores, parts int
	// shift turns the times of its lines into the search's, and ready is its first start.
	shift, ready     time.Duration
	inCores, inParts int
}

// advance moves on to a start, and returns the next at which anything changes.
func (r *room) advance(at time.Duration) (next time.Duration) {
	if at < r.ready {
		r.cores, r.parts = 0, 0
		return r.ready
	}
	next = gantt.Forever
	seek := func(l gantt.Line, i *int) int {
		for *i+1 < len(l) && l[*i+1].At+r.shift <= at {
			*i++
		}
		if *i+1 < len(l) {
			next = min(next, l[*i+1].At+r.shift)
		}
		return l[*i].Free
	}
	r.cores, r.parts = seek(r.Cores, &r.inCores), seek(r.Parts, &r.inParts)
	return next
}

func (r *room) has(when string) string {
	if r.parts == 0 {
		return "it has too little of the memory, GPUs or resources " + when
	}
	return fmt.Sprintf("it has %d cores %s", r.cores, when)
}

type search struct {
	Need
	// sites is in order of preference, and byPrice has their places with the cheapest first.
	sites             []room
	byLiking, byPrice []int
	// order has the places of the parts: those that name a site, and then the largest first.
	order           []int
	cores, smallest int
	// steps is how many more times a part may be taken back, which bounds the work on parts that fit only just.
	steps int
}

// newSearch starts with every site empty.
func newSearch(need Need, answers []Site) *search {
	s := &search{Need: need, cores: need.Total, smallest: math.MaxInt, steps: 1_000_000}
	for i := range answers {
		if a := &answers[i]; a.Refusal == nil {
			s.byLiking, s.sites = append(s.byLiking, len(s.sites)), append(s.sites, room{Site: a, cores: a.MostCores, parts: a.MostParts})
		}
	}
	slices.SortStableFunc(s.sites, func(a, b room) int {
		const grain = 10 * time.Millisecond
		price := cmp.Compare(a.Price, b.Price)
		if need.Thrifty && price != 0 {
			return price
		}
		return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.Transfer/grain, b.Transfer/grain), price, cmp.Compare(b.MostCores, a.MostCores))
	})
	s.byPrice = slices.Clone(s.byLiking)
	slices.SortStableFunc(s.byPrice, func(a, b int) int { return cmp.Compare(s.sites[a].Price, s.sites[b].Price) })
	for i, p := range need.Parts {
		s.order, s.cores, s.smallest = append(s.order, i), s.cores+p.CPUs, min(s.smallest, p.CPUs)
	}
	slices.SortStableFunc(s.order, func(a, b int) int {
		x, y := need.Parts[a], need.Parts[b]
		return cmp.Or(cmp.Compare(min(len(y.Site), 1), min(len(x.Site), 1)), cmp.Compare(y.CPUs, x.CPUs))
	})
	return s
}

// hopeless refuses a need that the sites that answered could not meet even with nothing booked.
func (s *search) hopeless(answers []Site) *negotiation.Refusal {
	if _, ok := s.place(); ok {
		return nil
	}
	funds := s.Funds
	s.Funds, s.byLiking = money.Max, s.byPrice
	refusal := negotiation.Never("it can never fit%s", s.report(answers, func(r *room) string { return r.has("in all") }))
	if p, ok := s.place(); ok {
		refusal = negotiation.Never("the cores would cost up to %s credits, and the budget leaves %s; raise it, or give a shorter --time", p.Cost, funds)
	}
	named := func(site string) bool {
		return slices.ContainsFunc(s.Parts, func(p job.Part) bool { return p.Site == site || p.Site == "" })
	}
	if slices.ContainsFunc(answers, func(a Site) bool { return a.Refusal != nil && !a.Refusal.Final && (s.Total > 0 || named(a.Name)) }) {
		return negotiation.NotNow("the sites that answer cannot take it%s", s.report(answers, func(r *room) string { return r.has("in all") }))
	}
	return refusal
}

// report lists the refusals, and what say makes of each other site.
func (s *search) report(answers []Site, say func(*room) string) string {
	var lines []string
	for _, a := range answers {
		if a.Refusal != nil {
			lines = append(lines, a.Name+": "+a.Refusal.Reason)
		}
	}
	for i := 0; say != nil && i < len(s.sites); i++ {
		lines = append(lines, s.sites[i].Name+": "+say(&s.sites[i]))
	}
	if len(lines) == 0 {
		return ""
	}
	slices.Sort(lines)
	return " (" + strings.Join(lines, "; ") + ")"
}

// place shares the parts among the rooms as they are.
func (s *search) place() (p Placement, ok bool) {
	// Most starts fail on the cores in all, or on the number of places for the smallest part.
	free, places := 0, 0
	for i := range s.sites {
		r := &s.sites[i]
		free, places = free+r.cores, places+min(r.cores/s.smallest, r.parts)
	}
	if free < s.cores || places < len(s.Parts) {
		return p, false
	}
	for _, sites := range [][]int{s.byLiking, s.byPrice} {
		if s.Total > 0 {
			p.Parts = s.split(sites)
		} else if p.Parts = slices.Clone(s.Parts); !s.pack(p.Parts, s.order, sites) {
			return p, false
		}
		p.Cost = 0
		for _, part := range p.Parts {
			r := s.sites[slices.IndexFunc(s.sites, func(r room) bool { return r.Name == part.Site })]
			p.Cost = p.Cost.Plus(r.RateFor(part.CPUs).Over(s.Length))
		}
		if len(p.Parts) > 0 && p.Cost <= s.Funds {
			return p, true
		}
	}
	return p, false
}

// pack gives a site to the parts in order.
func (s *search) pack(parts []job.Part, order, sites []int) bool {
	if len(order) == 0 {
		return true
	}
	part, want := &parts[order[0]], s.Parts[order[0]]
	for _, i := range sites {
		r := &s.sites[i]
		if r.cores < want.CPUs || r.parts == 0 || want.Site != "" && want.Site != r.Name {
			continue
		}
		part.Site, r.cores, r.parts = r.Name, r.cores-want.CPUs, r.parts-1
		packed := s.pack(parts, order[1:], sites)
		r.cores, r.parts = r.cores+want.CPUs, r.parts+1
		if s.steps--; packed || s.steps <= 0 {
			return packed
		}
	}
	return false
}

// split takes what each site has, in order, until it has the total.
func (s *search) split(sites []int) (parts []job.Part) {
	left := s.Total
	for _, i := range sites {
		if r := &s.sites[i]; left > 0 && r.cores > 0 && r.parts > 0 && len(parts) < job.MaxParts {
			parts, left = append(parts, job.Part{Site: r.Name, CPUs: min(r.cores, left)}), max(left-r.cores, 0)
		}
	}
	if left > 0 {
		return nil
	}
	return parts
}
