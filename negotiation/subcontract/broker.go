// Package subcontract is the machine that resells: it answers another owner's request with the offers of its own
// suppliers, at a margin, and stands between the two for as long as the contract lasts.
//
// It keeps no task and no result. Each contract that it sells is linked to one that it buys; orders pass down and
// statements pass up, with only the names and prices changed. The buyer at the top and the seller at the bottom repeat
// themselves until each has heard the other, so a subcontractor that is killed loses nothing. What it does keep is the
// files on their way, both ledgers, and the buyer's credit.
package subcontract

import (
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/store/blob"
)

// Config is what the operator says about reselling.
type Config struct {
	On bool
	// Margin is added to a supplier's price. One credit is 100%.
	Margin money.Amount
}

// The broker's records. Those of a link end in the Key of the contract that was sold.
const (
	linksKey   = "subcontract/link/"
	termsKey   = "subcontract/terms/"
	filesKey   = "subcontract/files/"
	awardedKey = "subcontract/awarded/"
)

// maxLinks bounds the contracts that a site passes on at once.
const maxLinks = 100_000

// Broker is one site's subcontracting side.
type Broker struct {
	*negotiation.Context
	desk   *partner.Desk
	config Config
	// Trouble, while set, is why the site takes no new work.
	Trouble string
	// Drained reports whether the operator has stopped it taking work.
	Drained func() bool

	// sold and bought hold each link under the Key of either contract.
	sold, bought map[string]*link
	// awarded counts the contracts with each supplier.
	awarded map[string]int

	rounds    map[int64]*round
	lastRound int64
	// routes are the offers that it has made lately. An award after a restart is declined, and the buyer asks again.
	routes map[quoted]route

	changed, news negotiation.Dirty[*link]
}

// Open returns the broker as its records left it, and repeats its orders.
func Open(desk *partner.Desk, config Config, records negotiation.Reader) (b *Broker, err error) {
	b = &Broker{
		Context: desk.Context, desk: desk, config: config, sold: map[string]*link{}, bought: map[string]*link{},
		rounds: map[int64]*round{}, routes: map[quoted]route{},
	}
	if b.awarded, err = negotiation.Load[int](records, awardedKey); err != nil {
		return nil, err
	}
	return b, negotiation.Each(records, linksKey, func(_ string, l *link) error {
		b.add(l)
		desk.Hold(l.key(), &l.Sold, l.Rate, l.Credit.Exposure)
		if _, err := negotiation.Get(records, termsKey+l.key(), &l.terms); err != nil {
			return err
		}
		return negotiation.Each(records, filesKey+l.key()+"/", func(_ string, k *kept) error {
			l.kept[k.Entry] = k.Files
			return nil
		})
	})
}

// brokering sets the epoch of a broker's contracts apart from that of the site's own buyer.
const brokering = "s"

func (b *Broker) epoch() string { return b.Epoch + brokering }

// Awarded reports whether the broker gave a contract its id.
func (b *Broker) Awarded(id negotiation.ContractID) bool { return id.Epoch == b.epoch() }

func (b *Broker) links() []*link {
	var links []*link
	for _, key := range slices.Sorted(maps.Keys(b.sold)) {
		links = append(links, b.sold[key])
	}
	return links
}

// Reached repeats at once what passes to or from a site that was out of reach.
func (b *Broker) Reached(site string) {
	for _, l := range b.links() {
		if l.Sold.Peer == site || l.Bought.Peer == site {
			l.repeats = 0
			b.news.Add(l)
		}
	}
}

// MembersChanged ends the links of sites that have left the grid.
func (b *Broker) MembersChanged(now time.Time) {
	for _, l := range b.links() {
		if b.Gone(&l.Bought) {
			b.close(now, l)
		} else if b.Gone(&l.Sold) {
			b.orphan(l)
		}
	}
}

// Reconsider follows a change in an owner's agreement. Running tasks finish; the others go back, to be offered on the
// new terms if there are any.
func (b *Broker) Reconsider(owner string) {
	for _, l := range b.links() {
		if l.Sold.Owner == owner {
			b.decline(l, "the agreement with it has changed")
			b.fund(l, l.Worked.Micros)
		}
	}
}

// Files lists the files that links still need.
func (b *Broker) Files() (refs []blob.Ref) {
	for _, l := range b.sold {
		refs = append(append(refs, l.terms.Step.Files()...), l.results()...)
	}
	return refs
}

// Shared lists the files that a site may fetch.
func (b *Broker) Shared(site string) (refs []blob.Ref) {
	for _, l := range b.sold {
		if l.Sold.Peer == site {
			refs = append(refs, l.results()...)
		}
		if l.Bought.Peer == site && l.Ready {
			refs = append(refs, l.inputs()...)
		}
	}
	return refs
}

// Supplier returns the site and the contract to which a buyer's contract was passed on.
func (b *Broker) Supplier(buyer string, id negotiation.ContractID) (string, negotiation.ContractID, bool) {
	l := b.sold[id.Key(buyer)]
	if l == nil {
		return "", id, false
	}
	return l.Bought.Peer, l.Down, true
}

// Busy reports whether the site passes any contract on.
func (b *Broker) Busy() bool { return len(b.sold) > 0 }

// Pending reports whether Flush has anything to add.
func (b *Broker) Pending() bool { return b.changed.Len()+b.news.Len() > 0 }

// Flush ends a batch: it adds the records of the links that changed, and the orders that tell suppliers so.
func (b *Broker) Flush(now time.Time) {
	for l := range b.news.Drain {
		if b.sold[l.key()] == l {
			b.order(now, l)
		}
	}
	for l := range b.changed.Drain {
		if b.sold[l.key()] == l {
			negotiation.Put(&b.Out, linksKey+l.key(), l)
		}
	}
}
