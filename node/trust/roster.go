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
	Owner string
	Admin bool
}

// Roster is one node's view of its grid at one moment. It never changes.
type Roster struct {
	grid hash
	self *entry // kept even when void, so that an expelled node knows its name

	entries     []*entry // those in force, by seniority, so each follows its issuer
	known       map[hash]*entry
	certs       map[peer.ID]*entry // each key's most senior certificate
	revocations map[peer.ID][]*entry
	members     map[string]*entry
	digest      hash
}

func newRoster(grid []byte, self peer.ID, records []Record) (*Roster, error) {
	r := &Roster{grid: hash(grid)}
	pool := r.pool(records)
	if r.self = certificateOf(self, pool); r.self == nil {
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
	}
	sorted := slices.SortedFunc(maps.Values(pool), bySeniority)
	revokes := map[hash][]*entry{}
	for _, e := range sorted {
		if e.Kind == revocation {
			revokes[e.issuer.hash] = append(revokes[e.issuer.hash], e)
		}
	}
	seated := map[peer.ID]bool{}
	for _, cert := range sorted {
		if cert.Kind != certificate || !next.authorises(cert) || len(next.certs) == maxCertificates {
			continue
		}
		next.known[cert.hash] = cert
		next.certs[cert.id] = cmp.Or(next.certs[cert.id], cert)
		seated[cert.id] = seated[cert.id] || cert.Admin
		for _, e := range revokes[cert.hash] {
			if !seated[e.id] && next.authorises(e) {
				next.known[e.hash] = e
				next.revocations[e.id] = append(next.revocations[e.id], e)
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
		if next.certs[e.id] == e && len(next.revocations[e.id]) == 0 {
			next.members[e.Name] = cmp.Or(next.members[e.Name], e)
		}
	}
	next.digest = hash(digest.Sum(nil))
	next.self = cmp.Or(next.certs[r.self.id], r.self)
	return next
}

// authorises reports whether e's issuer is in force, and every revocation of that issuer keeps e.
func (r *Roster) authorises(e *entry) bool {
	if e.issuer == nil {
		return true
	}
	voids := func(revoked *entry) bool { return !revoked.keeps(e) }
	return r.known[e.issuer.hash] != nil && !slices.ContainsFunc(r.revocations[e.issuer.id], voids)
}

func (r *Roster) signedBy(id peer.ID) (hashes [][]byte) {
	for _, e := range r.entries {
		if e.issuer != nil && e.issuer.id == id {
			hashes = append(hashes, []byte(e.hash))
		}
	}
	return hashes
}

func (r *Roster) checkAdmin(verb string) error {
	switch {
	case r.Expelled():
		return fmt.Errorf("%s was revoked and cannot %s", r.self.Name, verb)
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

// Expelled reports whether this node was revoked, lost its name in a clash, or was admitted by an admin that had been
// revoked.
func (r *Roster) Expelled() bool {
	_, ok := r.Member(r.self.id)
	return !ok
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
	for e := cert; e != nil; e = e.issuer {
		for _, revoked := range r.revocations[e.id] {
			records = append(records, revoked.chain()...)
		}
	}
	if holder := r.members[cert.Name]; len(records) == 0 && holder != nil && holder.id != id {
		return holder.chain()
	}
	return records
}
