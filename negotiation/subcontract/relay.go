package subcontract

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/store/blob"
)

// kept is the files of one entry.
type kept struct {
	Entry int        `msgpack:"entry"`
	Files []blob.Ref `msgpack:"files"`
}

func (l *link) fileKey(entry int) string { return fmt.Sprintf("%s%s/%012d", filesKey, l.key(), entry) }

func (l *link) results() (refs []blob.Ref) {
	for _, files := range l.kept {
		refs = append(refs, files...)
	}
	return refs
}

func (l *link) inputs() []blob.Ref { return without(l.terms.Step.Files(), l.Missing) }

// without drops the files that were never received. The store may have them from someone else, who did not share them.
func without(files []blob.Ref, missing []blob.Sum) []blob.Ref {
	return slices.DeleteFunc(files, func(f blob.Ref) bool { return slices.Contains(missing, f.Sum) })
}

func sums(files []blob.Ref) (sums []blob.Sum) {
	for _, f := range files {
		sums = append(sums, f.Sum)
	}
	return sums
}

// Statement takes a supplier's position, and passes it up once its files are here.
func (b *Broker) Statement(now time.Time, supplier string, s *negotiation.Statement) {
	l := b.bought[s.Contract.Key(supplier)]
	switch {
	case l == nil:
		return
	case s.Closed:
		b.close(now, l)
		return
	case !l.Accepted:
		l.Accepted = true
		b.changed.Add(l)
	}
	if s.Heard >= l.version() {
		l.repeats = 0
		b.Clock.Set(&l.resend, now.Add(negotiation.Pulse))
	}
	if l.Credit.Hear(s, l.Worked.Micros) {
		b.desk.Hold(l.key(), &l.Sold, l.Rate, l.Credit.Exposure)
		b.changed.Add(l)
	}
	switch {
	case l.Orphaned:
	case s.Waits == negotiation.Early:
		b.fund(l, 0)
	case !b.fund(l, s.Wants) && s.Waits == negotiation.AtCap && s.Heard >= l.version() && l.Credit.Limit < min(s.Wants, l.Order.Cap):
		b.decline(l, partner.NoCredit)
	}
	if l.Orphaned {
		b.count(l, s)
		if len(s.Entries) > 0 {
			b.receipt(now, l, negotiation.Receipt{Entries: l.Seen, Bill: l.Worked})
			b.amend(l)
		}
		return
	}
	weight := 0
	for _, w := range l.waiting {
		weight += 1024 + 32*len(w.Running)
		for i := range w.Entries {
			weight += w.Entries[i].Weight()
		}
	}
	if weight < negotiation.MaxUnfetched {
		l.waiting = append(l.waiting, s)
	}
	b.pump(l, 0, nil)
}

// fund sets aside as much of the buyer's credit as the supplier wants, and reports whether that changed anything. While
// there is plenty it adds a part of that, so that tasks outlast an outage of this site.
func (b *Broker) fund(l *link, wants int64) bool {
	limit, billed := b.desk.Room(l.key(), &l.Sold, l.Rate), l.Sold.Bill.Micros
	if limit < money.Forever {
		wants = min(wants, l.Order.Cap)
		limit = min(limit, max(wants, billed+(limit-billed)/16))
	}
	if !l.Credit.Worth(limit, billed, wants) {
		return false
	}
	b.amend(l)
	l.Credit.Set(limit, l.version())
	b.desk.Hold(l.key(), &l.Sold, l.Rate, l.Credit.Exposure)
	return true
}

// lacking visits the entries of a statement whose files are not here.
func (l *link) lacking(s *negotiation.Statement, visit func(n int, files []blob.Ref)) {
	for i := range s.Entries {
		n := s.From + i
		if _, here := l.kept[n]; !here && n >= l.Order.Receipt.Entries {
			if files := s.Entries[i].Files(); len(files) > 0 {
				visit(n, files)
			}
		}
	}
}

// pump passes up the first fetched statements and any that follow with no files, and fetches for the rest.
func (b *Broker) pump(l *link, fetched int, missing []blob.Sum) {
	if l.fetching > 0 {
		return
	}
	var wanted []blob.Ref
	for i, s := range l.waiting {
		l.lacking(s, func(n int, files []blob.Ref) {
			if i >= fetched {
				wanted = append(wanted, files...)
				return
			}
			l.kept[n] = without(files, missing)
			negotiation.Put(&b.Out, l.fileKey(n), kept{n, l.kept[n]})
		})
		if len(wanted) == 0 {
			b.passUp(l, s)
		} else {
			l.fetching++
		}
	}
	if l.waiting = l.waiting[len(l.waiting)-l.fetching:]; l.fetching > 0 {
		b.Out.Fetches = append(b.Out.Fetches, negotiation.Fetch{Site: l.Bought.Peer, Link: l.key(), Files: wanted})
		b.Out.Urgent = true
	}
}

func (b *Broker) passUp(l *link, s *negotiation.Statement) {
	b.count(l, s)
	up := *s
	// The supplier has heard at least this much of the buyer, whichever of the broker's own changes it has.
	up.Contract, up.Heard, up.Entries = l.Order.Contract, s.Heard-min(s.Heard, l.Changes), slices.Clone(s.Entries)
	if s.From > l.Seen {
		// Whatever the buyer may receive has been counted.
		up.Entries = nil
	}
	if s.Waits == negotiation.AtCap && l.Credit.Limit < l.Order.Cap {
		up.Waits = "it is setting credit aside"
	}
	for i := range up.Entries {
		if e := &up.Entries[i]; !e.Returned.Empty() {
			e.Declined = cmp.Or(l.Declined, e.Declined)
		}
	}
	b.Out.Send(l.Sold.Peer, negotiation.Message{Statement: &up})
	b.Out.Urgent = true
}

// count adds up the entries that come for the first time.
func (b *Broker) count(l *link, s *negotiation.Statement) {
	for i := l.Seen - s.From; i >= 0 && i < len(s.Entries); i++ {
		e := &s.Entries[i]
		l.Seen, l.Settled = l.Seen+1, min(l.Settled+len(e.Results)+e.Returned.Len()+e.Lost.Len(), l.terms.Tasks.Len())
		for k := range e.Results {
			if r := &e.Results[k]; r.Billed() > 0 {
				l.Worked = l.Worked.Add(r.Billed(), 0)
			}
		}
		b.changed.Add(l)
	}
}

func (b *Broker) fetchInputs(l *link) {
	if !l.fetchingInputs {
		l.fetchingInputs = true
		b.Out.Fetches = append(b.Out.Fetches, negotiation.Fetch{Site: l.Sold.Peer, Link: l.key(), Inputs: true, Files: l.terms.Step.Files()})
	}
}

// Fetched takes the answer to a fetch. A file that is missing is passed on as missing, for the ends to deal with.
func (b *Broker) Fetched(f negotiation.Fetch, end negotiation.Fetched) {
	l := b.sold[f.Link]
	if l == nil || l.Orphaned {
		return
	}
	broke := end.Failure != "" && len(end.Missing) == 0
	if f.Inputs {
		if l.fetchingInputs = false; !broke {
			l.Ready, l.Missing, l.repeats = true, end.Missing, 0
			b.amend(l)
		}
		return
	}
	fetched := l.fetching
	if l.fetching = 0; broke {
		// The supplier will send them again.
		l.waiting = nil
		return
	}
	b.pump(l, fetched, end.Missing)
}
