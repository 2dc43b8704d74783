package mesh

import (
	"cmp"
	"slices"

	"github.com/souk/souk/node/trust"
)

const signPurpose = "souk statement 1"

// Owner returns a site's owner, and whether that is another than this node's. A name that no member has is foreign, and
// has no owner.
func (m *Mesh) Owner(site string) (owner string, foreign bool) {
	roster := m.trust.Roster()
	member, _ := memberNamed(roster, site)
	return member.Owner, member.Owner != roster.Self().Owner
}

// Sign returns this site's signature of body. It cannot pass for any signature that the network itself relies on. It
// takes no lock and does no I/O, and nor does Signed.
func (m *Mesh) Sign(body []byte) []byte { return m.trust.Sign(signPurpose, body) }

// Signed reports whether signature is what Sign gave for body at site. It is false once the site has been revoked.
func (m *Mesh) Signed(site string, body, signature []byte) bool {
	member, ok := memberNamed(m.trust.Roster(), site)
	return ok && trust.Record{Body: body, Signature: signature}.SealedBy(member.ID, signPurpose)
}

// memberNamed agrees with Members: an expelled node knows itself alone.
func memberNamed(roster *trust.Roster, name string) (trust.Site, bool) {
	switch self := roster.Self(); {
	case name == self.Name:
		return self, true
	case roster.Expelled():
		return trust.Site{}, false
	}
	return roster.Named(name)
}

// helpers returns the connected sites in the order in which to rely on them as relays and contacts: those of this
// node's owner first, so that another owner cannot take every place.
func (m *Mesh) helpers() []*site {
	sites, owner := m.greeted(), m.Self().Owner
	distance := func(s *site) int {
		if s.Owner == owner {
			return 0
		}
		return 1
	}
	slices.SortFunc(sites, func(a, b *site) int { return cmp.Or(distance(a)-distance(b), cmp.Compare(a.ID, b.ID)) })
	return sites
}
