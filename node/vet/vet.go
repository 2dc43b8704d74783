// Package vet asks Slurm whether it knows the features and the reservation that a job names. No snapshot shows those, and
// without it a mistyped one would make the job wait for ever.
package vet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/node/config"
)

const (
	// patience is how long a bid waits for the answer. Past it the site bids, and the real submit finds out.
	patience = time.Second
	// A name that is wrong is forgotten sooner, since somebody may be about to create it.
	keepRight, keepWrong = 10 * time.Minute, 10 * time.Second
	// However many jobs come, there is one question an interval, after a few at once.
	interval, burst = 5 * time.Second, 8
)

// unknown matches the refusals that neither waiting nor another size of job would mend.
var unknown = regexp.MustCompile(`(?i)invalid feature specification|requested reservation is invalid`)

// Names remembers the LRM's answers.
type Names struct {
	lrm   lrm.Previewer // nil if it cannot be asked
	site  string
	place work.Place
	rate  *rate.Limiter

	mu      sync.Mutex
	answers map[question]*answer
}

type question struct{ constraint, reservation string }

type answer struct {
	asked time.Time
	ready chan struct{}
	words string // of the refusal, set under the lock
}

// New returns the Names of a site, whose driver may be nil.
func New(driver lrm.Driver, site string, c config.Config) *Names {
	n := &Names{site: site, place: work.Place{Account: c.Account, QOS: c.QOS}, rate: rate.NewLimiter(rate.Every(interval), burst), answers: map[question]*answer{}}
	n.lrm, _ = driver.(lrm.Previewer)
	if len(c.Partitions) > 0 {
		n.place.Partition = c.Partitions[0]
	}
	return n
}

// Wrong refuses a step that names what the LRM does not know. It returns nil if it cannot tell in time.
func (n *Names) Wrong(step *job.Step) *negotiation.Refusal {
	q := question{constraint: step.Batch.Constraint.At(n.site)}
	for _, option := range slices.Backward(step.Batch.Sbatch) {
		if strings.HasPrefix(option, "--reservation=") && q.reservation == "" {
			q.reservation = option
		}
	}
	if n.lrm == nil || q == (question{}) {
		return nil
	}
	a := n.ask(q, step)
	if a == nil {
		return nil
	}
	select {
	case <-a.ready:
	case <-time.After(time.Until(a.asked.Add(patience))):
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if a.words == "" {
		return nil
	}
	return negotiation.Never("Slurm refuses %s: %s", q, a.words)
}

func (q question) String() string {
	if q.constraint == "" {
		return q.reservation
	}
	return strings.TrimSpace("--constraint=" + q.constraint + " " + q.reservation)
}

// ask returns the answer that is kept or on its way, or nil if the LRM has been asked enough for now.
func (n *Names) ask(q question, step *job.Step) *answer {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.answers, func(_ question, a *answer) bool {
		return time.Since(a.asked) > keepRight || a.words != "" && time.Since(a.asked) > keepWrong
	})
	if a := n.answers[q]; a != nil || !n.rate.Allow() {
		return a
	}
	a := &answer{asked: time.Now(), ready: make(chan struct{})}
	n.answers[q] = a
	shape := work.Shape{Size: job.Resources{CPUs: 1}, Time: time.Minute, Place: work.Place{
		Partition: cmp.Or(step.Batch.Partition.At(n.site), n.place.Partition), Account: cmp.Or(step.Batch.Account.At(n.site), n.place.Account),
		QOS: cmp.Or(step.Batch.QOS.At(n.site), n.place.QOS), Constraint: q.constraint,
	}}
	if q.reservation != "" {
		shape.Own, shape.Sbatch = true, []string{q.reservation}
	}
	go func() {
		defer close(a.ready)
		// The driver bounds its own commands.
		if _, err := n.lrm.Preview(context.Background(), lrm.Request{Shape: shape}); errors.Is(err, lrm.ErrRefused) {
			n.mu.Lock()
			defer n.mu.Unlock()
			a.words = unknown.FindString(err.Error())
		}
	}()
	return a
}
