package negotiation

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/span"
)

// Context is what the machines of one site share.
type Context struct {
	// Site is this site's name, and Epoch names its store.
	Site, Epoch string
	Notary      Notary
	// Members holds every site of the grid, this one included, and whether it can be reached. Owners has their owners.
	Members  map[string]bool
	Owners   map[string]string
	Reports  availability.Board
	Accounts map[string]ledger.Account
	Clock    Clock
	Out      Batch

	// seen holds the number of every contract ever taken, by buyer and epoch.
	seen map[string]span.Set
	// Bandwidth is the bytes a second at which files have lately come from each site. It is replaced, never changed.
	Bandwidth map[string]int64
}

const seenKey = "site/seen/"

// NewContext returns a context, with no members yet, as the records left it.
func NewContext(site, epoch string, notary Notary, records Reader) (c *Context, err error) {
	c = &Context{Site: site, Epoch: epoch, Notary: notary, Reports: availability.Board{}}
	if c.seen, err = Load[span.Set](records, seenKey); err == nil {
		c.Accounts, err = Load[ledger.Account](records, accountsKey)
	}
	return c, err
}

// Owner is this site's.
func (c *Context) Owner() string { return c.Owners[c.Site] }

// Foreign reports whether a site belongs to another owner.
func (c *Context) Foreign(site string) bool { return c.Owners[site] != c.Owner() }

// Connected reports whether any other site can be reached. If none can, the fault may be this one's.
func (c *Context) Connected() bool {
	for site, reachable := range c.Members {
		if reachable && site != c.Site {
			return true
		}
	}
	return false
}

// Awake is how much of the time between two looks, which are a second or so apart, the node can have been watching.
func Awake(looked, now time.Time) time.Duration {
	if looked.IsZero() {
		return 0
	}
	return min(max(now.Sub(looked), 0), 5*time.Second)
}

// Gone reports whether the other party to an entry has left the grid, even if another has its name now.
func (c *Context) Gone(e *ledger.Entry) bool {
	owner, member := c.Owners[e.Peer]
	return e.Peer != c.Site && (!member || owner != e.Owner)
}

// Fresh reports whether an order awards a contract that the site has never seen. A contract is fresh once, so a late
// copy of an award does not run its tasks again.
func (c *Context) Fresh(buyer string, o *Order) bool {
	key := buyer + "/" + o.Contract.Epoch
	if o.SellerEpoch != c.Epoch || c.seen[key].Has(o.Contract.Number) {
		return false
	}
	c.seen[key] = c.seen[key].Union(span.Of(o.Contract.Number))
	Put(&c.Out, seenKey+key, c.seen[key])
	return o.Award != nil
}

// Taken is the highest number of a contract that the site has had from one store of a buyer.
func (c *Context) Taken(buyer, epoch string) (number int) {
	if last := c.seen[buyer+"/"+epoch].Last(1); !last.Empty() {
		number = last[0].From
	}
	return number
}

// Timed notes how fast files came, where there were enough to tell.
func (c *Context) Timed(moves []Move) {
	for _, m := range moves {
		if m.Bytes < 1<<20 || m.Took <= 0 {
			continue
		}
		rate := max(int64(float64(m.Bytes)/m.Took.Seconds()), 1)
		rates := map[string]int64{m.From: (rate + cmp.Or(c.Bandwidth[m.From], rate)) / 2}
		for _, site := range slices.Sorted(maps.Keys(c.Bandwidth)) {
			if site != m.From && len(rates) < availability.MaxBandwidths {
				rates[site] = c.Bandwidth[site]
			}
		}
		c.Bandwidth = rates
	}
}

// Speed is the bytes a second to expect from one site to another: as measured, else the other way, else a guess.
func (c *Context) Speed(from, to string) float64 {
	const assumed = 50e6
	measured := func(from, to string) int64 {
		if to == c.Site {
			return c.Bandwidth[from]
		}
		return c.Reports[to].Bandwidth[from]
	}
	if from == to {
		return math.Inf(1)
	}
	return float64(max(cmp.Or(measured(from, to), measured(to, from), assumed), 1))
}

// Transfer is how long some bytes should take to come from a site.
func (c *Context) Transfer(site string, bytes int64) time.Duration {
	return Takes(bytes, c.Speed(site, c.Site))
}

// Takes is the time for some bytes at a speed.
func Takes(bytes int64, speed float64) time.Duration {
	return time.Duration(min(max(float64(bytes), 0)/speed, MaxDuration.Seconds()) * float64(time.Second))
}

// Key is a contract's part of a record's key. Peer is the other party.
func (id ContractID) Key(peer string) string {
	return peer + "/" + id.Epoch + "/" + Padded(uint64(id.Number))
}

// Padded writes a number so that keys sort by it.
func Padded(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	return "000000000000"[min(len(digits), 12):] + digits
}

// Dirty is a list of things to see to at the end of a batch, each once and in the order in which they were added.
type Dirty[T comparable] struct {
	list []T
	has  map[T]bool
}

// Add notes a thing.
func (d *Dirty[T]) Add(thing T) {
	if d.has == nil {
		d.has = map[T]bool{}
	}
	if !d.has[thing] {
		d.has[thing] = true
		d.list = append(d.list, thing)
	}
}

// Pop removes the first thing.
func (d *Dirty[T]) Pop() (thing T, ok bool) {
	if len(d.list) == 0 {
		return thing, false
	}
	thing, d.list = d.list[0], d.list[1:]
	delete(d.has, thing)
	return thing, true
}

// Drain yields and removes every thing, also those added meanwhile.
func (d *Dirty[T]) Drain(yield func(T) bool) {
	for {
		if thing, ok := d.Pop(); !ok || !yield(thing) {
			return
		}
	}
}

// Len counts the things.
func (d *Dirty[T]) Len() int { return len(d.list) }
