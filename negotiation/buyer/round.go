package buyer

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/plan"
	"github.com/souk/souk/market/policy"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/store/blob"
)

const (
	// maxPatience is the longest that a round waits. Once it has an offer it waits only minPatience, or longer for a
	// site that is known to be far away.
	maxPatience = 2 * time.Second
	minPatience = 300 * time.Millisecond
	// panel is how many sites are asked at once, unless their free cores together are too few for the job.
	panel = 16
)

// round is one request for bids.
type round struct {
	// id is also the time of asking, so that a late bid shows how slow its site is.
	id    int64
	asked time.Time
	job   *Job
	// spec stands for the job, whatever its steps; step is the one that is asked about.
	spec *job.Spec
	step *job.Step
	// policy is the spec's, and afresh whether it also judges sites that hold the job's tasks.
	policy *policy.Policy
	afresh bool
	tasks  int
	// thorough rounds ask every site and wait for each.
	thorough bool
	// awaited have been asked, and spare will be if those all refuse.
	awaited, spare []string
	answers        map[string][]Answer
	offered        bool
	deadline       negotiation.Alarm
	done           func(time.Time, Quote)
}

// Quote asks for bids for a checked spec, and unless its policy is wrong calls done with the answers, perhaps before it
// returns.
func (b *Buyer) Quote(now time.Time, spec *job.Spec, thorough bool, done func(time.Time, Quote)) error {
	p, err := policy.For(&spec.Wishes)
	if err != nil {
		return fail(ErrInvalid, "%v", err)
	}
	for _, owner := range spec.Partners {
		if owner != job.AnyOwner && !slices.Contains(slices.Collect(maps.Values(b.Owners)), owner) {
			return fail(ErrInvalid, "--partners: there is no owner %s; souk peers shows each site's", owner)
		}
	}
	r := &round{spec: spec, policy: p, thorough: thorough, done: done}
	if spec.Workflow() {
		f := newFlow()
		f.add(spec.Steps)
		b.survey(now, r, f)
		return nil
	}
	r.step, r.tasks = &spec.Steps[0], spec.Steps[0].Tasks()
	b.open(now, r)
	return nil
}

func (b *Buyer) open(now time.Time, r *round) {
	b.lastRound = max(b.lastRound+1, now.UnixNano())
	r.id, r.answers = b.lastRound, map[string][]Answer{}
	r.deadline.Ring = func(now time.Time) { b.conclude(now, r) }
	b.rounds[r.id] = r
	sites := r.spec.Sites
	if len(r.step.Sites) > 0 {
		sites = r.step.Sites
	}
	if r.spec.Here {
		sites = []string{b.Site}
	} else if len(sites) == 0 {
		sites = slices.Collect(maps.Keys(b.Members))
	}
	for _, site := range slices.Compact(slices.Sorted(slices.Values(sites))) {
		if refusal := b.ruledOut(now, r, site); refusal != nil {
			r.refuse(site, refusal)
		} else {
			r.spare = append(r.spare, site)
		}
	}
	slices.SortStableFunc(r.spare, func(x, y string) int { return b.promise(r, x, y) })
	b.ask(now, r)
}

func (r *round) refuse(site string, refusal *negotiation.Refusal) {
	r.answers[site] = []Answer{{Site: site, Offer: negotiation.Offer{Refusal: refusal}}}
}

// ruledOut answers for a site that need not be asked. Another owner's learns nothing of a job that may not go there.
func (b *Buyer) ruledOut(now time.Time, r *round, site string) *negotiation.Refusal {
	if _, member := b.Members[site]; !member {
		return negotiation.Never("there is no such site; the grid has %s", strings.Join(slices.Sorted(maps.Keys(b.Members)), ", "))
	}
	if len(r.spec.Sites) > 0 && !r.spec.Here && !slices.Contains(r.spec.Sites, site) {
		return negotiation.Never("it is not among the job's --sites")
	}
	if name := r.step.LacksData(site); name != "" {
		return negotiation.Never("it does not have the data set %s", name)
	}
	if b.Foreign(site) {
		if refusal := b.desk.Closed(site, r.policy.Partners); refusal != nil {
			return refusal
		}
	} else if b.Reports[site].Load.LRM == queue.None {
		return negotiation.Never("it only submits jobs")
	}
	if refusal := b.Absent(now, site); refusal != nil {
		return refusal
	}
	if j := r.job; j != nil && now.Before(j.shunned[site].until) {
		return negotiation.NotNow("%s", j.shunned[site].reason)
	} else if j != nil && j.underInquiry(site, r.step) {
		return negotiation.NotNow("its last tasks failed, and the job waits to see how its running ones do")
	}
	return nil
}

// promise orders two sites by which is the more worth asking.
func (b *Buyer) promise(r *round, x, y string) int {
	involved := func(site string) int {
		if site == b.Site || r.job != nil && r.job.openAt(site) > 0 {
			return 0
		}
		return 1
	}
	lx, ly := b.Reports[x].Load, b.Reports[y].Load
	price, room := cmp.Compare(lx.Price, ly.Price), cmp.Compare(ly.FreeCPUs-ly.Queued, lx.FreeCPUs-lx.Queued)
	if r.policy.Plan == plan.Cheapest {
		return cmp.Or(involved(x)-involved(y), price, room)
	}
	return cmp.Or(involved(x)-involved(y), room, price)
}

// request describes a step to a site. J is nil for a job that does not exist yet.
func (b *Buyer) request(now time.Time, number uint64, spec *job.Spec, p *policy.Policy, of *job.Step, j *Job, site string) negotiation.Request {
	r := negotiation.Request{Origin: b.origin(number, spec, p), Step: *of, Describe: p.Judges() || spec.Availability > 0}
	step := &r.Step
	if step.Each, step.Needs, step.Sites, step.Require = nil, nil, nil, ""; step.Name != "" {
		// The planner counts their transfer, step by step.
		step.Inputs = nil
	}
	files := step.Files()
	slices.SortFunc(files, func(x, y blob.Ref) int { return cmp.Compare(y.Size, x.Size) })
	for _, f := range files {
		r.Bytes += f.Size
	}
	r.Largest, step.Inputs, step.Lines = files[:min(len(files), negotiation.MaxLargest)], nil, blob.Ref{}
	if b.Foreign(site) {
		step.Env = nil
	}
	if of.Name == "" {
		r.Estimate = b.lessons.expect(spec.User, of)
	}
	if of.Batch.Own {
		r.Forecast, r.Age = b.foresee(spec.User, j, of), j.age(now)
	}
	return r
}

// age is how long a job, which may be nil, has been free to start.
func (j *Job) age(now time.Time) time.Duration {
	if j == nil {
		return 0
	}
	return min(max(now.Sub(later(j.Submitted, j.spec.Begin)), 0), negotiation.MaxDuration)
}

// ask sends the request to the next panel of sites, or ends the round if there are none.
func (b *Buyer) ask(now time.Time, r *round) {
	var number uint64
	if r.job != nil {
		number = r.job.Number
	}
	asking := b.request(now, number, r.spec, r.policy, r.step, r.job, b.Site)
	asking.Round, asking.Tasks = r.id, max(r.tasks, 1)
	r.asked = now
	for free := 0; len(r.spare) > 0 && (r.thorough || len(r.awaited) < panel || free < r.tasks*r.step.Need.CPUs); {
		site := r.spare[0]
		r.awaited, r.spare = append(r.awaited, site), r.spare[1:]
		free += b.Reports[site].Load.FreeCPUs
		request := new(asking)
		if request.Estimate = b.lessons.at(site, request.Estimate); r.job != nil {
			request.Estimate = cmp.Or(r.job.estimate(r.step, site), request.Estimate)
		}
		if b.Foreign(site) {
			// It may hold secrets, which a partner gets only with an award.
			request.Step.Env = nil
		}
		b.Out.Send(site, negotiation.Message{Request: request})
	}
	if len(r.awaited) == 0 {
		b.conclude(now, r)
		return
	}
	b.Out.Urgent = true
	b.Clock.Set(&r.deadline, now.Add(maxPatience))
}

// Bid takes a seller's answer.
func (b *Buyer) Bid(now time.Time, seller string, bid *negotiation.Bid) {
	b.awarded[seller] = max(b.awarded[seller], bid.Taken)
	r := b.rounds[bid.Round]
	if r == nil {
		if took := now.Sub(time.Unix(0, bid.Round)); took > 0 && took < maxPatience {
			b.lag[seller] = took
		}
		return
	}
	i := slices.Index(r.awaited, seller)
	if i < 0 {
		return
	}
	b.lag[seller] = now.Sub(r.asked)
	r.awaited = slices.Delete(r.awaited, i, i+1)
	for _, offer := range bid.Offers {
		a := Answer{Site: seller, Epoch: bid.Epoch, Offer: offer}
		if a.Route != "" && (r.spec.NoSubcontract || len(r.step.Data) > 0 || !b.Foreign(seller)) {
			continue
		}
		b.vet(now, r, &a)
		b.judge(now, r, &a)
		b.weigh(now, r, &a)
		r.answers[seller], r.offered = append(r.answers[seller], a), r.offered || a.Refusal == nil
	}
	switch {
	case len(r.awaited) == 0 && !r.offered:
		b.ask(now, r)
	case len(r.awaited) == 0:
		b.conclude(now, r)
	case r.offered && !r.thorough:
		var patience time.Duration
		for _, site := range r.awaited {
			if lag := b.lag[site]; lag >= 0 {
				patience = max(patience, minPatience, 2*lag)
			}
		}
		b.Clock.SetBy(&r.deadline, r.asked.Add(patience))
	}
}

// weigh adds to an offer what the buyer has learnt of its site.
func (b *Buyer) weigh(now time.Time, r *round, a *Answer) {
	reliability, load := b.lessons.reliability[a.Site], b.Reports[a.Site].Load
	a.Reliability = reliability.Share(now)
	estimate := a.TaskTime
	if r.job != nil {
		a.TaskTime = max(a.TaskTime, r.job.slowed[a.Site])
		estimate = cmp.Or(r.job.Sites[a.Site].Recent.Estimate(), estimate)
	}
	if a.Refusal == nil {
		busy := float64(load.CPUs-load.FreeCPUs) / float64(max(load.CPUs, 1))
		a.worth = forecast.Worth(a.Reliability, forecast.Headroom(busy, 0, 1), estimate)
	}
}

func (b *Buyer) conclude(now time.Time, r *round) {
	delete(b.rounds, r.id)
	b.Clock.Clear(&r.deadline)
	for _, site := range r.awaited {
		b.lag[site] = -1
		r.refuse(site, negotiation.Silent)
	}
	for _, site := range r.spare {
		r.refuse(site, negotiation.NotNow("it was not asked, as other sites looked more promising"))
	}
	r.done(now, b.newQuote(now, r))
}
