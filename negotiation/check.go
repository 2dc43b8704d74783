package negotiation

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// Check refuses a message that no honest site sends. The machines rely on it.
func (m *Message) Check() error {
	if m.Request != nil && !m.Request.sound() || m.Bid != nil && !m.Bid.sound() || m.Order != nil && !m.Order.sound() ||
		m.Statement != nil && !m.Statement.sound() || m.Standing != nil && !m.Standing.sound() || m.Standby != nil && (!m.Standby.sound() || !amount(m.Standby.Rate)) ||
		!m.Hold.sound() || !m.Held.sound() ||
		len(m.Catalog) > MaxCopies || slices.ContainsFunc(m.Catalog, func(c Copy) bool { return c.Check() != nil }) {
		return errors.New("a message has a value out of range")
	}
	return nil
}

// MaxDuration bounds every duration in a message.
const MaxDuration = 10 * 365 * 24 * time.Hour

func count(n int) bool              { return n >= 0 && n <= job.MaxTasks }
func duration(d time.Duration) bool { return d >= 0 && d <= MaxDuration }
func micros(n int64) bool           { return n >= 0 && n <= money.Forever }
func amount(a money.Amount) bool    { return a >= 0 && a <= money.Max }
func text(s string) bool            { return len(s) <= work.MaxNote }

func (id ContractID) sound() bool {
	for _, c := range id.Epoch {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') {
			return false
		}
	}
	return id.Number > 0 && id.Number < math.MaxInt && id.Epoch != "" && len(id.Epoch) <= 32
}

func (r *Request) sound() bool {
	return r.Origin.sound(r.Path) && count(r.Tasks) && duration(r.Estimate) && r.Bytes >= 0 && r.Forecast.Sound() && duration(r.Age) &&
		len(r.Largest) <= MaxLargest &&
		!slices.ContainsFunc(r.Largest, func(f blob.Ref) bool { return f.Check() != nil }) && r.Step.Check() == nil
}

func (b *Bid) sound() bool {
	for i, o := range b.Offers {
		if !o.sound() || o.Refusal == nil && (o.Route == "") != (i == 0) {
			return false
		}
	}
	return text(b.Epoch) && b.Taken < math.MaxInt/2 && len(b.Offers) > 0 && len(b.Offers) <= 1+MaxOffers
}

func (o *Offer) sound() bool {
	if !count(o.Holding) || !text(o.Source) || !text(o.Route) || !text(o.Ignores) || !o.Calendar.sound() || !duration(o.Guaranteed) {
		return false
	}
	if o.Refusal != nil {
		return text(o.Refusal.Reason)
	}
	var last time.Duration
	for _, p := range o.Openings {
		if p.Slots < 1 || !count(p.Slots) || !duration(p.In) || p.In < last {
			return false
		}
		last = p.In
	}
	return len(o.Openings) > 0 && len(o.Openings) <= availability.MaxOpenings && o.TaskTime > 0 && duration(o.TaskTime) &&
		duration(o.StartBound) && amount(o.Price) && amount(o.Rate) && (o.Load == nil || o.Load.Check() == nil && text(o.Load.Trouble))
}

func (t *Terms) sound() bool {
	return t.Brief.sound(t.Path) && !t.Tasks.Empty() && t.Tasks.Within(t.Step.Tasks()) && t.Attempt >= 1 && amount(t.Rate) &&
		t.Forecast.Sound() && duration(t.Age) && count(t.Lanes) && duration(t.TaskTime) && duration(t.StartIn) && duration(t.StartWithin) && text(t.Route) &&
		(t.Follows == nil || t.Route == "" && (t.Follows.As == "" || len(t.Follows.As) <= 4096 && filepath.IsLocal(t.Follows.As))) &&
		(t.Mandate == nil || len(t.Mandate.Body)+len(t.Mandate.Signature) <= 4*job.MaxWeight)
}

func (o *Order) sound() bool {
	bill := o.Receipt.Bill
	return (o.Award == nil || o.Award.sound()) && o.Contract.sound() && o.Version < math.MaxInt64 && micros(o.Cap) &&
		o.Recall.Number < math.MaxInt32 && count(o.Recall.Count) && count(o.Lanes) && o.Forecast.Sound() && o.Cancelled.Within(job.MaxTasks) &&
		o.Vacate.Within(job.MaxTasks) && o.Receipt.Entries >= 0 && bill.Attempts >= 0 && micros(bill.Micros) && amount(bill.Charge)
}

func (s *Statement) sound() bool {
	for _, e := range s.Entries {
		if !e.Returned.Within(job.MaxTasks) || !e.Lost.Within(job.MaxTasks) || !text(e.Declined) || !text(e.Loss) {
			return false
		}
		if slices.ContainsFunc(e.Checkpoints, func(r work.Result) bool { return r.Outcome != work.Saved || r.Check() != nil }) {
			return false
		}
		for i := range e.Results {
			if e.Results[i].Check() != nil {
				return false
			}
		}
	}
	for _, r := range s.Running {
		if (&work.Result{Task: r.Task, Started: r.At}).Check() != nil {
			return false
		}
	}
	return s.Contract.sound() && s.From >= 0 && s.From < math.MaxInt32 && text(s.Waits) && micros(s.Cap) && micros(s.Wants)
}

func (s *Standing) sound() bool {
	return text(s.Epoch) && len(s.State) <= 32 && s.Terms.Check() == nil && amount(s.Paid)
}

// Check refuses a copy that is malformed.
func (c Copy) Check() error {
	if c.Path != "" && (!filepath.IsAbs(c.Path) || len(c.Path) > 4096 || strings.ContainsAny(c.Path, "\x00\n")) || len(c.User) > 255 || c.Version > math.MaxInt64/2 {
		return errors.New("the path of a data set must be absolute, and one line")
	}
	return errors.Join(job.CheckDataName(c.Name), job.CheckSiteName(c.Site))
}
