package trust

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Site is what a certificate says.
type Site struct {
	Name  string
	ID    peer.ID
	Owner string // the name of the founder, or of a partner's first site
	Admin bool
}

// Roster is one node's view of its grid at one moment. It never changes.
type Roster struct {
	grid hash
	self *entry // kept even when void, so that an expelled node knows its name

	entries     []*entry // those in force, by seniority, so each follows its issuer
	known       map[hash]*entry
	certs       map[peer.ID]*entry // each key's most senior certificate from the owner that it belongs to
	revocations map[peer.ID][]*entry
	members     map[string]*entry
	digest      hash

	names     map[string]*entry // the entry that gave each name to an owner
	keys      map[peer.ID]*entry
	namesakes map[string]*entry // a second partner of the same name
}

// newRoster takes this node's owner from the last certificate that records hold for it.
func newRoster(grid []byte, self peer.ID, records []Record) (*Roster, error) {
	r := &Roster{grid: hash(grid)}
	pool := r.pool(records)
	for _, record := range records {
		if e := pool[record.hash()]; e != nil && e.Kind == certificate && e.id == self {
			r.self = e
		}
	}
	if r.self == nil {
		return nil, errors.New("it holds no certificate for this site's key")
	}
	return r.judge(pool), nil
}

// with returns the roster that also holds records. Each must come after its issuer.
func (r *Roster) with(records []Record) *Roster {
	pool := r.pool(records)
	if len(pool) == len(r.known) {
		return r
	}
	return r.judge(pool)
}

// pool returns r's entries and those of records that verify.
func (r *Roster) pool(records []Record) map[hash]*entry {
	pool := make(map[hash]*entry, len(r.known))
	maps.Copy(pool, r.known)
	for _, record := range records {
		if pool[record.hash()] != nil {
			continue
		}
		if e := verify(record, r.grid, pool); e != nil {
			pool[e.hash] = e
		}
	}
	return pool
}

func certificateOf(id peer.ID, pool map[hash]*entry) (best *entry) {
	for _, e := range pool {
		if e.Kind == certificate && e.id == id && (best == nil || bySeniority(e, best) < 0) {
			best = e
		}
	}
	return best
}

// judge works out which entries are in force. It visits certificates from the most senior down, and applies each
// admin's revocations as it passes. As an admin cannot revoke a senior one, an admin's own standing is settled before
// anything that it signed is looked at: there are no cycles, and a revoked admin cannot strike back.
func (r *Roster) judge(pool map[hash]*entry) *Roster {
	next := &Roster{
		grid: r.grid, self: r.self,
		known: map[hash]*entry{}, certs: map[peer.ID]*entry{}, revocations: map[peer.ID][]*entry{}, members: map[string]*entry{},
		names: map[string]*entry{}, keys: map[peer.ID]*entry{}, namesakes: map[string]*entry{},
	}
	sorted := slices.SortedFunc(maps.Values(pool), bySeniority)
	revokes := map[hash][]*entry{}
	for _, e := range sorted {
		if e.Kind == revocation {
			revokes[e.issuer.hash] = append(revokes[e.issuer.hash], e)
		}
	}
	seated, spent := map[peer.ID]bool{}, allowances{}
	for _, e := range sorted {
		full := len(next.certs) == maxCertificates && e.Kind == certificate && !e.byPartner()
		if e.Kind == revocation || full || !next.authorises(e) || !spent.spend(e) {
			continue
		}
		next.known[e.hash] = e
		next.claim(e)
		if e.Kind == certificate && next.keys[e.id].Owner == e.Owner {
			next.certs[e.id] = cmp.Or(next.certs[e.id], e)
			seated[e.id] = seated[e.id] || e.Admin
		}
		for _, revoked := range revokes[e.hash] {
			if !seated[revoked.id] && next.authorises(revoked) && spent.spend(revoked) {
				next.known[revoked.hash] = revoked
				next.revocations[revoked.id] = append(next.revocations[revoked.id], revoked)
			}
		}
	}
	digest := sha256.New()
	for _, e := range sorted {
		if next.known[e.hash] == nil {
			continue
		}
		next.entries = append(next.entries, e)
		digest.Write([]byte(e.hash))
		if next.certs[e.id] == e && len(next.against(e)) == 0 && next.entitled(e) && next.ownerStands(e) {
			next.members[e.Name] = cmp.Or(next.members[e.Name], e)
		}
	}
	next.digest = hash(digest.Sum(nil))
	// A site runs its owner's jobs as its own, so not even the founder may hand it to another owner.
	if cert := next.certs[r.self.id]; cert != nil && cert.Owner == r.self.Owner {
		next.self = cert
	}
	return next
}

// authorises reports whether e's issuer is in force, and every revocation of that issuer keeps e.
func (r *Roster) authorises(e *entry) bool {
	if e.issuer == nil {
		return true
	}
	voids := func(revoked *entry) bool { return !revoked.keeps(e) }
	return r.known[e.issuer.hash] != nil && !slices.ContainsFunc(r.against(e.issuer), voids)
}

// against returns the revocations that put cert out: those of its key, and those of its partner's first site.
func (r *Roster) against(cert *entry) []*entry {
	all := r.revocations[cert.id]
	if cert.first != nil && cert.first.id != cert.id {
		all = slices.Concat(all, r.revocations[cert.first.id])
	}
	return slices.DeleteFunc(slices.Clone(all), func(e *entry) bool { return !e.issuer.governs(cert) })
}

// signedBy returns what revoking id would void: what it signed, and for a partner's first site, all that the partner did.
func (r *Roster) signedBy(id peer.ID) (hashes [][]byte) {
	for _, e := range r.entries {
		if e.issuer != nil && e.issuer.id == id || e.byPartner() && e.issuer.first.id == id {
			hashes = append(hashes, []byte(e.hash))
		}
	}
	return hashes
}

func (r *Roster) checkAdmin(verb string) error {
	switch {
	case r.Expelled():
		return fmt.Errorf("%s was revoked and cannot %s", r.self.Name, verb)
	case !r.self.Admin && r.self.first != nil:
		return fmt.Errorf("%s may not %s: do it from its owner's first site, %s, or from a site invited with --admin", r.self.Name, verb, r.self.Owner)
	case !r.self.Admin:
		return fmt.Errorf("%s may not %s: do it from the founder, %s, or from a site invited with --admin", r.self.Name, verb, r.entries[0].Name)
	}
	return nil
}

// Grid returns the grid's identity.
func (r *Roster) Grid() []byte { return []byte(r.grid) }

// Is reports whether r is of the given grid.
func (r *Roster) Is(grid []byte) bool { return r.grid == hash(grid) }

// Digest is equal for rosters that hold the same records.
func (r *Roster) Digest() []byte { return []byte(r.digest) }

// Self returns this node's site, even if it is expelled.
func (r *Roster) Self() Site { return r.self.site() }

// Expelled reports whether this node or its owner was revoked, lost its name in a clash, or was admitted by an admin
// that had been revoked.
func (r *Roster) Expelled() bool {
	return r.members[r.self.Name] != r.self
}

// Free reports whether this node may move to another grid.
func (r *Roster) Free() bool { return len(r.members) == 1 || r.Expelled() }

// Member returns the member that has the given key.
func (r *Roster) Member(id peer.ID) (Site, bool) {
	if cert := r.certs[id]; cert != nil && r.members[cert.Name] == cert {
		return cert.site(), true
	}
	return Site{}, false
}

// Named returns the member that has the given name.
func (r *Roster) Named(name string) (Site, bool) {
	if cert := r.members[name]; cert != nil {
		return cert.site(), true
	}
	return Site{}, false
}

// Members returns the members, by name.
func (r *Roster) Members() []Site { return r.sites(true) }

// Revoked returns the keys that were members, by name. A member may have one of those names now.
func (r *Roster) Revoked() []Site { return r.sites(false) }

func (r *Roster) sites(members bool) (sites []Site) {
	for id, cert := range r.certs {
		if _, ok := r.Member(id); ok == members {
			sites = append(sites, cert.site())
		}
	}
	slices.SortFunc(sites, func(a, b Site) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return sites
}

// Records returns all that is in force, each record after its issuer's certificate.
func (r *Roster) Records() []Record {
	records := make([]Record, len(r.entries))
	for i, e := range r.entries {
		records[i] = e.record
	}
	return records
}

// Chain returns the certificates that lead from the founder to id: its proof of membership.
func (r *Roster) Chain(id peer.ID) []Record {
	if id == r.self.id {
		return r.self.chain()
	}
	return r.certs[id].chain()
}

// Dismissal returns the records that show the holder of id why its chain does not make it a member, and no others. It
// is empty for a key that never had a certificate.
func (r *Roster) Dismissal(id peer.ID, chain []Record) (records []Record) {
	cert := certificateOf(id, r.pool(chain))
	if cert == nil {
		return nil
	}
	var reasons []*entry
	for e := cert; e != nil; e = e.issuer {
		reasons = append(reasons, r.against(e)...)
	}
	if _, member := r.Member(id); len(reasons) == 0 && !member {
		reasons = r.rivals(cert)
	}
	slices.SortFunc(reasons, bySeniority)
	for _, e := range slices.Compact(reasons) {
		records = append(records, e.chain()...)
	}
	return records
}
