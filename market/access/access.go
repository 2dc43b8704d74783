// Package access is the standing terms on which one owner may buy from a site of another.
package access

import (
	"errors"
	"math"
	"regexp"
	"sync"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// State is the stage of an agreement.
type State string

// The stages. Only Granted lets anything run.
const (
	Requested State = "requested"
	Granted   State = "granted"
	Denied    State = "denied"
	Expired   State = "expired"
)

// Terms is what a site grants. A nil limit is no limit.
type Terms struct {
	// RunAs is the account for this partner alone. A site that runs nothing itself needs none.
	RunAs string `msgpack:"run_as,omitempty" json:"run_as,omitempty"`
	// Credit bounds what the partner owes, with what its open contracts may yet cost.
	Credit *money.Amount `msgpack:"credit" json:"credit"`
	// MaxCPUs and MaxGPUs bound what it holds at once, and MaxTime, unless zero, each task.
	MaxCPUs *int        `msgpack:"max_cpus" json:"max_cpus"`
	MaxGPUs *int        `msgpack:"max_gpus" json:"max_gpus"`
	MaxTime job.Seconds `msgpack:"max_time,omitempty" json:"max_time_s,omitempty"`
	// PriceFactor multiplies the site's prices. It has six decimals, like money; nil is 1.
	PriceFactor *money.Amount `msgpack:"price_factor" json:"price_factor"`
	// Resell lets the partner bring other owners' jobs.
	Resell bool `msgpack:"resell,omitempty" json:"resell"`
	// Compete lets its jobs queue like local ones. Otherwise they get only spare capacity.
	Compete bool `msgpack:"compete,omitempty" json:"compete"`
	// Partition and Account are the batch system's, for all its jobs.
	Partition string    `msgpack:"partition,omitempty" json:"partition,omitempty"`
	Account   string    `msgpack:"account,omitempty" json:"account,omitempty"`
	Expires   time.Time `msgpack:"expires,omitempty" json:"expires,omitzero"`
}

// Compiling all of Unicode's letters would slow every start of the program.
var word = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([\pL\d_][\pL\d_.@+:/$-]{0,127})?$`) })

// Check refuses terms that are malformed.
func (t *Terms) Check() error {
	switch {
	case !word().MatchString(t.RunAs) || !word().MatchString(t.Partition) || !word().MatchString(t.Account):
		return errors.New("an account or a partition must be one word")
	case outside(t.Credit, money.Max) || outside(t.PriceFactor, 1000*money.Credit):
		return errors.New("the credit or the price factor is out of range; a factor is at most 1000")
	case outside(t.MaxCPUs, job.MaxTasks) || outside(t.MaxGPUs, job.MaxTasks) || t.MaxCPUs != nil && *t.MaxCPUs == 0:
		return errors.New("the limit on cores must be from 1, and that on GPUs from 0, up to ten million")
	case !(t.MaxTime >= 0 && t.MaxTime <= job.InSeconds(job.MaxTime)) || t.Expires.Year() > 9000:
		return errors.New("the time limit or the expiry is out of range")
	}
	return nil
}

func outside[T ~int | ~int64](limit *T, most T) bool {
	return limit != nil && (*limit < 0 || *limit > most)
}

// Quota is the most that may be held at once.
func (t *Terms) Quota() job.Resources {
	quota := job.Resources{CPUs: math.MaxInt32, MemMB: math.MaxInt, GPUs: math.MaxInt32}
	if t != nil && t.MaxCPUs != nil {
		quota.CPUs = *t.MaxCPUs
	}
	if t != nil && t.MaxGPUs != nil {
		quota.GPUs = *t.MaxGPUs
	}
	return quota
}

// Price applies the price factor.
func (t *Terms) Price(price money.Amount) money.Amount {
	if t == nil || t.PriceFactor == nil {
		return price
	}
	return price.Scale(*t.PriceFactor)
}
