package subcontract

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/store/blob"
)

// link is a contract that was sold and the one that was bought to fill it.
type link struct {
	// Order is the buyer's position, without its award. Down and SupplierEpoch name the contract that was bought.
	Order         negotiation.Order      `msgpack:"order"`
	Down          negotiation.ContractID `msgpack:"down"`
	SupplierEpoch string                 `msgpack:"supplier_epoch"`
	Period        negotiation.Period     `msgpack:"period"`
	// Rate is what the buyer pays; what the supplier gets is in the terms.
	Rate   money.Amount `msgpack:"rate,omitempty"`
	Sold   ledger.Entry `msgpack:"sold"`
	Bought ledger.Entry `msgpack:"bought"`

	// Ready is set once the inputs are here, or known to be missing, and Accepted once the supplier has answered.
	Ready    bool       `msgpack:"ready,omitempty"`
	Missing  []blob.Sum `msgpack:"missing,omitempty"`
	Accepted bool       `msgpack:"accepted,omitempty"`
	// Changes counts those that the broker has made to the order by itself.
	Changes uint64 `msgpack:"changes,omitempty"`
	// Credit is the microseconds that the buyer's credit covers.
	Credit negotiation.Cap `msgpack:"credit"`
	// Lanes, unless zero, is how many tasks the buyer's agreement lets run at once, and Slots how many the supplier offered.
	Lanes int `msgpack:"lanes,omitempty"`
	Slots int `msgpack:"slots,omitempty"`
	// Declined, once set, is why the tasks that have not started go back.
	Declined string `msgpack:"declined,omitempty"`
	// Orphaned is set when the buyer is gone. The broker then receives the entries, and pays for them.
	Orphaned bool `msgpack:"orphaned,omitempty"`
	// Seen counts the entries that have passed up, Settled their tasks, and Worked their bill.
	Seen    int         `msgpack:"seen,omitempty"`
	Settled int         `msgpack:"settled,omitempty"`
	Worked  ledger.Bill `msgpack:"worked"`

	// terms are those of the contract that was bought.
	terms negotiation.Terms
	// kept is the files of each entry that has passed up and has not been received.
	kept map[int][]blob.Ref
	// waiting is the statements that wait for their files. The first fetching of them are being fetched.
	waiting        []*negotiation.Statement
	fetching       int
	fetchingInputs bool
	repeats        int
	resend         negotiation.Alarm
}

func (l *link) key() string     { return l.Order.Contract.Key(l.Sold.Peer) }
func (l *link) downKey() string { return l.Down.Key(l.Bought.Peer) }
func (l *link) version() uint64 { return l.Order.Version + l.Changes }

func (b *Broker) add(l *link) {
	b.sold[l.key()], b.bought[l.downKey()], l.kept = l, l, map[int][]blob.Ref{}
	l.resend.Ring = func(time.Time) {
		l.repeats++
		b.news.Add(l)
	}
	b.news.Add(l)
}

// Order takes a buyer's position if the contract is one to pass on. Otherwise the caller gives the order to the seller,
// with the refusal, if there is one.
func (b *Broker) Order(now time.Time, buyer string, o *negotiation.Order) (taken bool, refusal *negotiation.Refusal) {
	l := b.sold[o.Contract.Key(buyer)]
	if l == nil && o.Award != nil && o.Award.Route != "" {
		l, refusal = b.accept(now, buyer, o)
	}
	if l == nil {
		return false, refusal
	}
	b.news.Add(l)
	b.Out.Urgent = true
	if o.Version > l.Order.Version && !l.Orphaned {
		receipt := l.Order.Receipt
		l.Order = *o
		l.Order.Award, l.Order.Receipt, l.Order.Disown = nil, receipt, false
		b.receipt(now, l, o.Receipt)
		b.changed.Add(l)
	}
	if o.Disown {
		b.orphan(l)
	}
	if !l.Ready {
		b.Out.Send(buyer, negotiation.Message{Statement: &negotiation.Statement{Contract: o.Contract, Waits: "it is fetching the inputs"}})
	}
	return true, nil
}

func (b *Broker) accept(now time.Time, buyer string, o *negotiation.Order) (*link, *negotiation.Refusal) {
	t := *o.Award
	if err := t.Unseal(b.Notary); err != nil {
		return nil, negotiation.Never("%v", err)
	}
	client, refusal := b.admit(now, buyer, &t.Origin, t.Path, &t.Step)
	if refusal != nil {
		return nil, refusal
	}
	route, offered := b.routes[quoted{buyer, t.Route, t.Rate}]
	if !offered || !t.Origin.Resell || len(t.Path) >= negotiation.MaxPath || b.desk.Closed(route.supplier, t.Origin.Partners) != nil {
		return nil, negotiation.NotNow("its offer has lapsed")
	}
	lanes := 0
	if client.Terms.MaxCPUs != nil || client.Terms.MaxGPUs != nil && t.Step.Need.GPUs > 0 {
		free, _ := b.lanes(client.Owner, t.Step.Need, "")
		if lanes = min(free, route.slots); lanes == 0 {
			return nil, negotiation.NotNow(noLanes)
		}
	}
	if !b.Fresh(buyer, o) {
		return nil, nil
	}
	b.awarded[route.supplier]++
	negotiation.Put(&b.Out, awardedKey+route.supplier, b.awarded[route.supplier])
	l := &link{
		Order: negotiation.Order{Contract: o.Contract, Cap: o.Cap}, Down: negotiation.ContractID{Epoch: b.epoch(), Number: b.awarded[route.supplier]},
		SupplierEpoch: route.epoch, Period: t.Period(now), Rate: t.Rate, Lanes: lanes, Slots: route.slots, Ready: len(t.Step.Files()) == 0,
		Sold: t.Entry(buyer, client.Owner), Bought: t.Entry(route.supplier, b.Owners[route.supplier]),
	}
	t.Route, t.Rate, t.Path = route.route, route.rate, append(slices.Clone(t.Path), b.Site)
	l.terms = t
	negotiation.Put(&b.Out, termsKey+l.key(), t)
	b.add(l)
	b.fund(l, negotiation.Wanted(0, 0))
	b.changed.Add(l)
	return l, nil
}

// receipt writes both ledgers from the buyer's receipt, and lets go of the files that it has.
func (b *Broker) receipt(now time.Time, l *link, r negotiation.Receipt) {
	if r.Entries <= l.Order.Receipt.Entries || r.Entries > l.Seen || r.Bill.Micros < l.Bought.Bill.Micros {
		return
	}
	for _, n := range slices.Sorted(maps.Keys(l.kept)) {
		if n < r.Entries {
			delete(l.kept, n)
			b.Out.Delete(l.fileKey(n))
		}
	}
	if bought := r.Bill.At(l.terms.Rate, l.Credit.Exposure); bought != l.Bought.Bill {
		b.Post(now, negotiation.Bought, l.downKey(), &l.Bought, bought, 0)
		if !l.Orphaned {
			b.Post(now, negotiation.Sold, l.key(), &l.Sold, r.Bill.At(l.Rate, l.Credit.Exposure), 0)
			b.desk.Hold(l.key(), &l.Sold, l.Rate, l.Credit.Exposure)
		}
	}
	l.Order.Receipt = negotiation.Receipt{Entries: r.Entries, Bill: l.Bought.Bill}
}

// amend notes a change of the broker's own to the order.
func (b *Broker) amend(l *link) {
	l.Changes++
	b.changed.Add(l)
	b.news.Add(l)
	b.Out.Urgent = true
}

func (b *Broker) decline(l *link, reason string) {
	if l.Declined == "" {
		l.Declined = reason
		b.amend(l)
	}
}

func (b *Broker) orphan(l *link) {
	if !l.Orphaned {
		l.Orphaned, l.Order.Cancelled, l.waiting, l.fetching = true, span.Range(0, job.MaxTasks), nil, 0
		l.Missing, l.Ready = sums(l.terms.Step.Files()), true
		b.amend(l)
	}
}

// order sends the buyer's position down, once the inputs are here.
func (b *Broker) order(now time.Time, l *link) {
	b.Clock.Set(&l.resend, now.Add(negotiation.Resend(l.repeats)))
	if !l.Ready {
		b.fetchInputs(l)
		return
	}
	o := l.Order
	o.Contract, o.SellerEpoch, o.Version, o.Cap = l.Down, l.SupplierEpoch, l.version(), min(o.Cap, l.Credit.Limit)
	if l.Lanes > 0 {
		o.Lanes = min(l.Lanes, cmp.Or(o.Lanes, l.terms.Lanes, l.Lanes))
	}
	if l.Declined != "" {
		o.Recall = negotiation.Recall{Number: o.Recall.Number + 1, Count: job.MaxTasks}
	}
	if !l.Accepted {
		o.Award = new(l.terms)
		o.Award.SetPeriod(now, l.Period)
	}
	b.Out.Send(l.Bought.Peer, negotiation.Message{Order: &o})
}

// close forgets a link whose supplier has, and tells the buyer so.
func (b *Broker) close(now time.Time, l *link) {
	delete(b.sold, l.key())
	delete(b.bought, l.downKey())
	b.Clock.Clear(&l.resend)
	b.Out.Delete(linksKey + l.key())
	b.Out.Delete(termsKey + l.key())
	b.Out.DeleteAll(filesKey + l.key() + "/")
	worked := l.Bought.Bill.Micros
	if !b.Gone(&l.Bought) && l.Seen <= l.Order.Receipt.Entries {
		worked = max(worked, l.Worked.Micros)
	}
	b.desk.Close(now, l.key(), &l.Sold, l.Rate, min(worked, l.Credit.Exposure))
	b.Out.Send(l.Sold.Peer, negotiation.Message{Statement: &negotiation.Statement{Contract: l.Order.Contract, Closed: true}})
	b.Out.Urgent = true
	if l.Lanes > 0 {
		b.widen(l.Sold.Owner)
	}
}

// widen gives an owner's links the lanes that have come free.
func (b *Broker) widen(owner string) {
	for _, l := range b.links() {
		if l.Sold.Owner != owner || l.Lanes == 0 || l.Lanes >= min(l.Slots, l.open()) {
			continue
		}
		free, _ := b.lanes(owner, l.terms.Step.Need, "")
		if free == 0 {
			return
		}
		l.Lanes = min(l.Lanes+free, l.Slots)
		b.amend(l)
	}
}

func (l *link) open() int { return l.terms.Tasks.Len() - l.Settled }
