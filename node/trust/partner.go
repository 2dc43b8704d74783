package trust

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A partner signs certificates and revocations for its own sites, and is trusted with nothing else. Four rules hold it
// to that:
//
//   - Its certificates carry the consent of their keys, so it cannot enlist a site that did not ask.
//   - A name or key belongs to one owner for good, and whatever the founder's owner signed has first claim. A partner can
//     backdate, so between two partners only a confirmation shows who came first.
//   - Its revocations count only against its own sites.
//   - It has an allowance, so it can neither crowd others out of the roster nor make that too long to send.
const (
	allowance        = 64 << 10 // bytes, for each partner and kind of record
	maxConfirmations = 256      // for each partner; more than the certificates that fit its allowance

	consentPurpose = "souk consent 1"
)

func consent(issuer peer.ID, name string) []byte {
	return fmt.Appendf(nil, "%x %x", string(issuer), name)
}

// consented reports whether the key that e admits asked for that, under that name and of that issuer.
func (e *entry) consented() bool {
	return Record{Body: consent(e.issuer.id, e.Name), Signature: e.Consent}.SealedBy(e.id, consentPurpose)
}

// byPartner reports whether a partner signed e.
func (e *entry) byPartner() bool { return e.issuer != nil && e.issuer.first != nil }

// governs reports whether the admin that e certifies may have a say over cert.
func (e *entry) governs(cert *entry) bool { return e.first == nil || e.Owner == cert.Owner }

// claim gives e's name and key to its owner, unless they belong to one already.
func (r *Roster) claim(e *entry) {
	r.names[e.Name] = cmp.Or(r.names[e.Name], e)
	r.keys[e.id] = cmp.Or(r.keys[e.id], e)
	// Whoever knew only one of two partners of the same name must not take the other for it, so both are out.
	if holder := r.names[e.Name]; e.first == e && holder.first == holder && holder.id != e.id {
		r.namesakes[e.Owner] = e
	}
}

// entitled reports whether e's name and key both belong to its owner.
func (r *Roster) entitled(e *entry) bool {
	return r.names[e.Name].Owner == e.Owner && r.keys[e.id].Owner == e.Owner
}

// ownerStands reports whether cert's owner has a place in the grid, revocations aside.
func (r *Roster) ownerStands(cert *entry) bool {
	return cert.first == nil || r.entitled(cert.first) && r.namesakes[cert.Owner] == nil
}

// rivals returns the entries that keep cert's name, key or owner from it.
func (r *Roster) rivals(cert *entry) []*entry {
	rivals := []*entry{r.members[cert.Name], r.names[cert.Name], r.keys[cert.id]}
	if first := cert.first; first != nil {
		rivals = append(rivals, r.names[first.Name], r.keys[first.id], r.namesakes[cert.Owner])
	}
	return slices.DeleteFunc(rivals, func(e *entry) bool { return e == nil })
}

// unconfirmed returns the confirmations that this node should sign: one for each site whose name or key rests on a
// partner's word alone.
func (r *Roster) unconfirmed() (due []statement) {
	if r.self.first != nil || r.checkAdmin("confirm") != nil {
		return nil
	}
	confirmed := map[string]int{}
	for _, e := range r.entries {
		switch {
		case r.names[e.Name] != e && r.keys[e.id] != e:
		case e.Kind == confirmation:
			confirmed[e.Owner]++
		case e.byPartner() && r.entitled(e) && confirmed[e.Owner] < maxConfirmations:
			confirmed[e.Owner]++
			due = append(due, statement{Kind: confirmation, Key: e.Key, Name: e.Name, Owner: e.Owner})
		}
	}
	return due
}

// allowances counts the bytes that each partner has in a roster.
type allowances map[struct{ owner, kind string }]int

// spend reports whether e fits, and if so counts it.
func (a allowances) spend(e *entry) bool {
	if !e.byPartner() {
		return true
	}
	account := struct{ owner, kind string }{e.issuer.Owner, e.Kind}
	spent := a[account] + len(e.record.Body) + len(e.record.Signature)
	if spent > allowance {
		return false
	}
	a[account] = spent
	return true
}
