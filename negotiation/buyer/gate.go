package buyer

import (
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
)

// Gate is a dependency, and what is known of it.
type Gate struct {
	When job.When `msgpack:"when"`
	// Job is the number of the other job, and ID its id. A singleton has neither.
	Job uint64 `msgpack:"job,omitempty"`
	ID  string `msgpack:"id,omitempty"`
	Any bool   `msgpack:"any,omitempty"`
	// Open is set once the dependency is met, and Shut once it never can be.
	Open bool `msgpack:"open,omitempty"`
	Shut bool `msgpack:"shut,omitempty"`
}

func (g Gate) String() string {
	if g.When == job.Singleton {
		return string(g.When)
	}
	return fmt.Sprintf("%s:%s", g.When, g.ID)
}

func (g *Gate) see(other *Job) {
	ended := !other.Ended.IsZero()
	ok := other.succeeded()
	switch {
	case g.Open || g.Shut || g.Job != other.Number:
	case g.When == job.AfterStart:
		g.Open = ended || other.Started
	case ended:
		g.Open = g.When == job.AfterAny || ok == (g.When == job.AfterOK)
		g.Shut = !g.Open
	}
}

// setGates looks up a job's dependencies. It replaces "last" in the spec with the id that it stands for now.
func (b *Buyer) setGates(records negotiation.Reader, j *Job) error {
	var gates []Gate
	after := slices.Clone(j.spec.After)
	for i, d := range after {
		g := Gate{When: d.When, Any: d.Any}
		if d.When != job.Singleton {
			id, err := job.ParseID(d.Job)
			if err != nil {
				return err
			}
			other, _, err := b.Find(records, id, j.User)
			if err != nil {
				return fmt.Errorf("--dependency %s:%s: %w", d.When, d.Job, err)
			}
			g.Job, g.ID, after[i].Job = other.Number, other.ID, other.ID
			g.see(other)
		}
		gates = append(gates, g)
	}
	j.Gates, j.spec.After = gates, after
	return nil
}

// announce tells the jobs that wait that another has started or ended.
func (b *Buyer) announce(now time.Time, other *Job) {
	for _, j := range slices.Clone(b.gated) {
		concerned := false
		for i := range j.Gates {
			g := &j.Gates[i]
			g.see(other)
			concerned = concerned || g.Job == other.Number || g.When == job.Singleton && j.Name == other.Name
		}
		if concerned && j.Ended.IsZero() {
			b.changed.Add(j)
			b.openGates(now, j)
		}
	}
	b.gated = slices.DeleteFunc(b.gated, func(j *Job) bool { return len(j.Gates) == 0 || !j.Ended.IsZero() })
}

// openGates lets a job go, or skips it, if its dependencies have decided that.
func (b *Buyer) openGates(now time.Time, j *Job) {
	if len(j.Gates) == 0 {
		return
	}
	open, shut := 0, 0
	for _, g := range j.Gates {
		switch {
		case g.Open || g.When == job.Singleton && !b.hasElder(j):
			open++
		case g.Shut:
			shut++
		}
	}
	need := len(j.Gates)
	if j.Gates[0].Any {
		need = 1
	}
	switch {
	case open >= need:
		j.Gates = nil
		b.Clock.Set(&j.review, now)
	case len(j.Gates)-shut < need:
		i := slices.IndexFunc(j.Gates, func(g Gate) bool { return g.Shut })
		j.Skipped = fmt.Sprintf("its dependency %s can never be met", j.Gates[i])
		b.progressed(now, j)
	}
}

// hasElder reports whether an earlier job of the same name has not ended.
func (b *Buyer) hasElder(j *Job) bool {
	for _, other := range b.jobs {
		if other.Number < j.Number && other.Name == j.Name && other.User == j.User && other.Ended.IsZero() {
			return true
		}
	}
	return false
}
