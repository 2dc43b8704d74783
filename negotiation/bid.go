package negotiation

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// Request asks what a seller would offer for the tasks of a step that have not started.
type Request struct {
	// Round is negative when a subcontractor asks.
	Round  int64  `msgpack:"round"`
	Origin Origin `msgpack:"origin"`
	Path   Path   `msgpack:"path,omitempty"`
	// Step has its inputs and lines left out. Bytes is their size, and Largest some of them, which the seller may have.
	Step    job.Step   `msgpack:"step"`
	Bytes   int64      `msgpack:"bytes,omitempty"`
	Largest []blob.Ref `msgpack:"largest,omitempty"`
	Tasks   int        `msgpack:"tasks"`
	// Estimate is the buyer's figure for one task at this seller, if it has one.
	Estimate time.Duration `msgpack:"estimate,omitempty"`
	// Forecast is how long a task that needs an allocation of its own may run, and Age how long the job has waited.
	Forecast forecast.Sketch `msgpack:"forecast,omitempty"`
	Age      time.Duration   `msgpack:"age,omitempty"`
	// Describe asks for the Load of each offer.
	Describe bool `msgpack:"describe,omitempty"`
}

// Standby says that the tasks of a request wait elsewhere, and would come at Rate if the seller called them.
type Standby struct {
	Request `msgpack:"request,noinline"`
	Rate    money.Amount `msgpack:"rate,omitempty"`
}

// StandbyLasts is how long a standby holds unless it is repeated.
const StandbyLasts = 2 * time.Hour

// MaxLargest bounds Request.Largest.
const MaxLargest = 32

// Findings is what a node has seen on its own machine that bears on a request.
type Findings struct {
	// Unfit is what the machine lacks for the step, if anything, and Cached how many of the request's bytes it has.
	Unfit  *Refusal
	Cached int64
}

// Bid answers a Request. It holds nothing, and counts only in the round that asked for it.
type Bid struct {
	Round int64 `msgpack:"round"`
	// Epoch names the seller's store.
	Epoch string `msgpack:"epoch"`
	// Taken is the highest number of a contract that the seller has had from the buyer. A buyer whose store was restored
	// from an older copy would use it again, and take another job's results for its own.
	Taken int `msgpack:"taken,omitempty"`
	// Offers has the seller's own first, and then at most MaxOffers that it would subcontract.
	Offers []Offer `msgpack:"offers"`
}

// MaxOffers bounds the subcontracted offers in a bid.
const MaxOffers = 16

// Offer is the slots of one site that runs tasks, or the reason why it has none.
type Offer struct {
	// Source stands for that site, by whichever route it is offered. Route is empty if the bidder is that site; otherwise
	// an award must repeat it. Neither names a site.
	Source string `msgpack:"source,omitempty"`
	Route  string `msgpack:"route,omitempty"`
	// Holding is how many of the job's tasks it has by this route and could give back.
	Holding int `msgpack:"holding,omitempty"`
	// Refusal, if set, stands for the rest.
	Refusal *Refusal `msgpack:"refusal,omitempty"`

	Openings availability.Openings `msgpack:"openings,omitempty"`
	TaskTime time.Duration         `msgpack:"task_time,omitempty"`
	// StartBound, if set, is a time within which its allocations like this have started 19 times in 20.
	StartBound time.Duration `msgpack:"start_bound,omitempty"`
	// Guessed is set when TaskTime rests on nothing.
	Guessed bool `msgpack:"guessed,omitempty"`
	// Price is for a core-hour, and Rate for an hour of one task, its memory and GPUs included.
	Price money.Amount `msgpack:"price,omitempty"`
	Rate  money.Amount `msgpack:"rate,omitempty"`
	// Ignores names options of the step that have no effect at this site.
	Ignores string `msgpack:"ignores,omitempty"`
	// Calendar answers a preview. Guaranteed, if set, is a time within which a reservation sees all the tasks end.
	Calendar   *Calendar     `msgpack:"calendar,omitempty"`
	Guaranteed time.Duration `msgpack:"guaranteed,omitempty"`
	// Load describes the source, as its report would.
	Load *availability.Load `msgpack:"load,omitempty"`
}

// TaskCost is the expected charge for one task.
func (o *Offer) TaskCost() money.Amount { return o.Rate.Over(o.TaskTime) }

// Digest turns some values into a name that gives none of them away.
func Digest(values ...string) string {
	h := fnv.New64a()
	for _, v := range values {
		_, _ = h.Write(append(strconv.AppendInt(nil, int64(len(v)), 10), ":"+v...)) // A hash takes everything.
	}
	return strconv.FormatUint(h.Sum64(), 16)
}

// Distinct counts each source once. Of several offers of one it keeps the cheapest, or the one in use, and of the others
// only the slots that they add.
func Distinct(offers []*Offer) {
	offers = slices.Clone(offers)
	slices.SortStableFunc(offers, func(a, b *Offer) int {
		return cmp.Or(cmp.Compare(a.Rate, b.Rate), cmp.Compare(b.Holding, a.Holding), cmp.Compare(len(a.Route), len(b.Route)))
	})
	taken := map[string]int{}
	for _, o := range offers {
		if o.Refusal != nil {
			continue
		}
		if o.Openings = o.Openings.Beyond(taken[o.Source]); len(o.Openings) == 0 {
			o.Refusal = NotNow("it offers slots that another route offers for no more")
		}
		taken[o.Source] += o.Openings.Slots()
	}
}

// Refusal is why a site makes no offer, in words that a person can act on.
type Refusal struct {
	Reason string `msgpack:"reason"`
	// Final is set when waiting will not help.
	Final bool `msgpack:"final,omitempty"`
	// NoCommand is set when the site lacks the step's program.
	NoCommand bool `msgpack:"no_command,omitempty"`
}

// Never returns a final refusal.
func Never(format string, args ...any) *Refusal {
	return &Refusal{Reason: Clip(fmt.Sprintf(format, args...)), Final: true}
}

// NotNow returns a refusal that may pass.
func NotNow(format string, args ...any) *Refusal {
	return &Refusal{Reason: Clip(fmt.Sprintf(format, args...))}
}

// Silent stands for the answer of a site that gave none.
var Silent = NotNow("it is silent: it did not answer the request in time")

// Clip cuts a reason to the length that a message may carry.
func Clip(reason string) string { return reason[:min(len(reason), work.MaxNote)] }

// Refuse returns a bid that is only a refusal.
func Refuse(r *Refusal) Bid { return Bid{Offers: []Offer{{Refusal: r}}} }

// Absent says why a member could not answer a request just now, if that is so.
func (c *Context) Absent(now time.Time, site string) *Refusal {
	report, reported := c.Reports[site]
	switch {
	case !c.Members[site]:
		return NotNow("it cannot be reached")
	case reported && site != c.Site && report.Void(now):
		return NotNow("it is silent: its last report came %s ago", now.Sub(report.At).Round(time.Second))
	}
	return nil
}
