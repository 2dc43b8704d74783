package buyer

import (
	"cmp"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
)

// The buyer sees all of a user's tasks end, wherever they ran, so it is the one to learn from them.
const (
	historyKey     = "buyer/history/"
	reliabilityKey = "buyer/reliability/"
	speedsKey      = "buyer/speeds"
)

// lessons is what the buyer has learnt. Times in a history are as at a site of speed 1.
type lessons struct {
	histories   map[string]forecast.History
	reliability map[string]forecast.Reliability
	speeds      forecast.Speeds
	relative    map[string]float64
	// users and sites are those of which something is not stored yet.
	users, sites negotiation.Dirty[string]
}

func (l *lessons) load(records negotiation.Reader) (err error) {
	if l.histories, err = negotiation.Load[forecast.History](records, historyKey); err != nil {
		return err
	}
	if l.reliability, err = negotiation.Load[forecast.Reliability](records, reliabilityKey); err != nil {
		return err
	}
	_, err = negotiation.Get(records, speedsKey, &l.speeds)
	l.relative = l.speeds.Relative()
	return err
}

func (l *lessons) store(out *negotiation.Batch) {
	for user := range l.users.Drain {
		negotiation.Put(out, historyKey+user, l.histories[user])
	}
	for site := range l.sites.Drain {
		negotiation.Put(out, reliabilityKey+site, l.reliability[site])
	}
}

func (l *lessons) speed(site string) float64 { return cmp.Or(l.relative[site], 1) }

func commandOf(step *job.Step) forecast.Command { return forecast.CommandOf(step.Identity()...) }

// foresee returns how long a task of a step may run: by the user's word, or else by their earlier tasks.
func (l *lessons) foresee(user string, step *job.Step) forecast.Sketch {
	if told := step.EstimateAt(""); told > 0 {
		return forecast.Exactly(told).Sketch()
	}
	return l.histories[user].Predict(commandOf(step), step.Time.Duration(), step.Need.CPUs).Sketch()
}

// expect returns a task's time at a site of speed 1, or zero if the user gave one or has not run the command. Other
// commands say enough to order a queue by, but not to put a price on.
func (l *lessons) expect(user string, step *job.Step) time.Duration {
	command := commandOf(step)
	history := l.histories[user].Of(command)
	if len(history.Runs) == 0 || len(step.Estimate) > 0 {
		return 0
	}
	return history.Predict(command, step.Time.Duration(), step.Need.CPUs).Best()
}

// at turns a time at speed 1 into that at a site.
func (l *lessons) at(site string, t time.Duration) time.Duration {
	return min(time.Duration(min(float64(t)/l.speed(site), 1e18)), negotiation.MaxDuration)
}

// attempted notes whether a site saw an attempt through. A command's own failure does not count against it.
func (l *lessons) attempted(now time.Time, site string, completed bool) {
	r := l.reliability[site]
	r.Observe(now, completed)
	l.reliability[site] = r
	l.sites.Add(site)
}

// learn takes the mean task time of a contract that has ended.
func (b *Buyer) learn(now time.Time, c *contract) {
	j, step, bill, l := c.job, c.step(), c.Receipt.Bill, &b.lessons
	// A command that only ever failed says nothing of how long it takes when it works.
	if bill.Attempts == 0 || j.Sites[c.Seller].Done == 0 || step.Name != "" || c.Partial || len(c.Carried) > 0 {
		return
	}
	// Tasks of one array are alike, and so compare sites. Separate jobs of one command need not be.
	if bill.Attempts > 1 && c.Route == "" {
		l.speeds.Observe(c.Seller, forecast.CommandOf(j.ID), bill.Mean())
		l.relative = l.speeds.Relative()
		negotiation.Put(&b.Out, speedsKey, l.speeds)
	}
	history := l.histories[j.User]
	history.Observe(commandOf(step), step.Time.Duration(), step.Need.CPUs, time.Duration(float64(bill.Mean())*l.speed(c.Seller)))
	l.histories[j.User] = history
	l.users.Add(j.User)
	b.foreseeAgain(now, j.User)
}

// Foreseen is what a job's first plan expected, to set against what came.
type Foreseen struct {
	// Start is until the first task starts, and StartBound a time that this keeps within 19 times in 20, if one is known.
	Start      time.Duration `msgpack:"start,omitempty"`
	StartBound time.Duration `msgpack:"start_bound,omitempty"`
	// Task and Finish are zero if they were guesses.
	Task   time.Duration `msgpack:"task,omitempty"`
	Finish time.Duration `msgpack:"finish,omitempty"`
}

func foreseen(first Choice) *Foreseen {
	f := &Foreseen{Start: negotiation.MaxDuration, Finish: first.Finish}
	var tasks, seconds float64
	for k, n := range first.Tasks {
		a := &first.Bids[k]
		if n == 0 {
			continue
		}
		if in := a.Openings[0].In; in < f.Start {
			f.Start, f.StartBound = in, a.StartBound
		}
		if tasks, seconds = tasks+float64(n), seconds+float64(n)*a.TaskTime.Seconds(); a.Guessed {
			f.Finish = 0
		}
	}
	if tasks == 0 {
		return nil
	} else if f.Finish > 0 {
		f.Task = job.Seconds(seconds / tasks).Duration()
	}
	return f
}
