package seller

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
)

// maxContracts bounds the contracts that a site holds at once.
const maxContracts = 100_000

// Request answers with a bid. Unfit is what the caller found the machine to lack for the step, if anything.
func (s *Seller) Request(now time.Time, buyer string, r *negotiation.Request, unfit *negotiation.Refusal) {
	d := &queue.Demand{Job: jobKey(buyer, r.Epoch, r.Job), Need: r.Step.Need, Held: r.Tasks}
	demands, pilots := s.demands(), s.pilots()
	var ours []*queue.Demand
	var pace pace
	owed := 0
	for _, c := range s.line {
		if c.demand.Job == d.Job {
			ours, pace, owed = append(ours, &c.demand), pace.plus(c.pace(now)), owed+c.Owed
		}
	}
	bid := &negotiation.Bid{Round: r.Round, Epoch: s.Epoch, Holding: max(queue.Unstarted(ours, pilots)-owed, 0)}
	s.Out.Send(buyer, negotiation.Message{Bid: bid})

	if d.Class, bid.Refusal = s.admit(buyer, &r.Step, 1); unfit != nil && (bid.Refusal == nil || !bid.Refusal.Final) {
		bid.Refusal = unfit
	}
	if bid.Refusal != nil {
		return
	}
	d.TaskTime, bid.Guessed = s.taskTime(&r.Step, pace, r.Estimate)
	if bid.Openings, bid.Refusal = s.queue.Offer(now, d, demands, pilots); bid.Refusal == nil {
		bid.TaskTime, bid.Price, bid.Rate, bid.Ignores = d.TaskTime, s.config.Price, s.rate(d.Class), d.Class.Ignores
	}
}

// admit decides, for a bid and again for the award, whether the site takes a step.
func (s *Seller) admit(buyer string, step *job.Step, attempt int) (*queue.Class, *negotiation.Refusal) {
	if s.config.Private && buyer != s.Site {
		return nil, negotiation.Never("it runs only its own jobs; start it with --lrm local to take others'")
	}
	class, refusal := s.queue.Admit(step, attempt)
	switch {
	case refusal != nil:
		return nil, refusal
	case s.Trouble != "":
		return nil, negotiation.NotNow("%s", s.Trouble)
	case len(s.contracts) >= maxContracts:
		return nil, negotiation.NotNow("it holds %d contracts, which is its limit", maxContracts)
	}
	return class, nil
}

// rate is the charge for an hour of one task.
func (s *Seller) rate(c *queue.Class) money.Amount {
	return s.config.Price.Share(c.Billed, 1000).Plus(s.config.GPUPrice.Times(c.Need.GPUs))
}

// pace is the time that some tasks have taken, in seconds: those that ended, and those still running.
type pace struct {
	ended, running   int
	took, runningFor float64
}

func (p pace) plus(q pace) pace {
	return pace{p.ended + q.ended, p.running + q.running, p.took + q.took, p.runningFor + q.runningFor}
}

// guess is the time assumed for a task of which nothing is known.
const guess = time.Minute

// taskTime prefers what was measured here, then the buyer's figure, then earlier jobs with the same command. Tasks that
// are still running can only raise it.
func (s *Seller) taskTime(step *job.Step, p pace, estimate time.Duration) (t time.Duration, guessed bool) {
	if p.ended > 0 {
		t = job.Seconds(p.took / float64(p.ended)).Duration()
	} else if t = cmp.Or(estimate, step.EstimateAt(s.Site), s.history[signature(step)]); t == 0 {
		t, guessed = min(cmp.Or(step.Time.Duration(), guess), guess), true
	}
	if p.running > 0 {
		t = max(t, job.Seconds((p.took+p.runningFor)/float64(p.ended+p.running)).Duration())
	}
	return min(max(t, time.Microsecond), negotiation.MaxDuration), guessed
}

// history is the mean task time of recent contracts, by signature.
type history map[uint64]time.Duration

func (h history) note(step *job.Step, mean time.Duration) {
	if len(h) >= 10_000 {
		clear(h)
	}
	h[signature(step)] = mean
}

func signature(step *job.Step) uint64 {
	h := fnv.New64a()
	fmt.Fprintf(h, "%q %v", step.Command, step.Need)
	if step.Script != nil {
		fmt.Fprintf(h, "%s%s", step.Script.Body.Sum, step.Script.Body.Data)
	}
	return h.Sum64()
}
