package mesh

import (
	"slices"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/trust"
)

func (n *node) knowsOwners(want map[string]string) {
	n.t.Helper()
	for _, member := range n.Members() {
		owner, foreign := n.Owner(member.Name)
		if owner != want[member.Name] || member.Owner != owner || foreign != (owner != want[n.name()]) {
			n.t.Errorf("%s has %+v, with the owner %q, and foreign is %v", n.name(), member, owner, foreign)
		}
	}
}

func TestPartnersJoinAndMeetThroughARelay(t *testing.T) {
	t.Parallel()
	hub := start(t, "hub", anyPort)
	laptop, acme := hub.add("laptop", noPort, Ordinary), hub.add("acme", noPort, Partner)
	gpu := acme.add("gpu", noPort, Ordinary) // the hub passes its request on
	converse(t, hub, laptop, acme, gpu)
	for _, n := range []*node{hub, laptop, acme, gpu} {
		n.knowsOwners(map[string]string{"hub": "hub", "laptop": "hub", "acme": "acme", "gpu": "acme"})
	}
	refused(t, acme.Revoke("laptop"), "only its own sites")

	must(t, hub.Revoke("acme"))
	acme.awaitExpulsion()
	gpu.awaitExpulsion()
	laptop.awaitState("gpu", "absent")
	if owner, foreign := laptop.Owner("gpu"); owner != "" || !foreign {
		t.Errorf("a revoked site has the owner %q, and foreign is %v", owner, foreign)
	}
	gpu.getsNothing(hub, laptop)
}

func TestAPartnerRelaysAndLinks(t *testing.T) {
	t.Parallel()
	founder, acme := start(t, "founder", noPort), start(t, "acme", anyPort)
	porter := start(t, "porter", anyPort)
	link(founder, porter)
	must(t, acme.Join(t.Context(), founder.token(Partner)))
	founder.awaitAddress(acme)
	porter.stop()
	converse(t, founder, acme)

	// The partner now has the only port.
	laptop, cluster := founder.add("laptop", noPort, Ordinary), start(t, "cluster", noPort)
	link(acme, cluster)
	converse(t, founder, laptop, acme, cluster)
	link(laptop, cluster)
	converse(t, laptop, cluster)
	for _, n := range []*node{laptop, cluster} {
		n.knowsOwners(map[string]string{"founder": "founder", "porter": "founder", "laptop": "founder", "acme": "acme", "cluster": "acme"})
	}
}

func TestAnOwnerReliesOnItsOwnSitesFirst(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	for _, name := range []string{"p", "q", "r"} {
		founder.add(name, anyPort, Partner)
	}
	own := founder.add("own", anyPort, Ordinary)
	founder.awaitAddress(own)
	if contacts := value(trust.ParseToken(founder.token(Ordinary))).Contacts; peer.ID(contacts[1].ID) != own.id {
		t.Errorf("the contacts are %v", contacts)
	}
}

// The gate is only asked: nothing is dialled.
func TestWhereAPartnerMayBeDialled(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	own, acme := founder.add("own", noPort, Ordinary), founder.add("acme", noPort, Partner)
	for text, want := range map[string]bool{
		"/ip4/192.0.2.1/tcp/7": true, "/ip4/10.0.0.1/tcp/7": true, "/ip4/127.0.0.1/tcp/7": true, "/p2p/" + own.id.String() + "/p2p-circuit": true,
		"/ip4/169.254.0.1/tcp/7": false, "/ip6/::ffff:169.254.0.1/tcp/7": false, "/ip6/fe80::1/tcp/7": false, "/ip4/224.0.0.1/tcp/7": false,
	} {
		addr := ma.StringCast(text)
		if founder.gate.InterceptAddrDial(acme.id, addr) != want || !founder.gate.InterceptAddrDial(own.id, addr) {
			t.Errorf("%s must be open to the founder's own site, and to a partner's: %v", text, want)
		}
	}
}

func TestSignatures(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	b := a.add("b", noPort, Partner)
	body := []byte("spec")
	signature := b.Sign(body)
	var checks sync.WaitGroup
	for _, n := range []*node{a, b, a, b} {
		checks.Go(func() {
			if !n.Signed("b", body, b.Sign(body)) {
				t.Errorf("%s refuses a true signature", n.name())
			}
		})
	}
	checks.Wait()

	announced := value(trust.Seal(b.trust.Key(), addressPurpose, body))
	for what, accepted := range map[string]bool{
		"another site's":       a.Signed("a", body, signature),
		"nobody's":             a.Signed("c", body, signature),
		"another body's":       a.Signed("b", []byte("spec2"), signature),
		"no signature":         a.Signed("b", body, nil),
		"a longer one":         a.Signed("b", body, append(slices.Clone(signature), 0)),
		"the bare key's":       a.Signed("b", body, value(b.trust.Key().Sign(body))),
		"an announcement's":    a.Signed("b", body, announced.Signature),
		"as an announcement's": trust.Record{Body: body, Signature: signature}.SealedBy(b.id, addressPurpose),
	} {
		if accepted {
			t.Errorf("accepted: %s", what)
		}
	}
	if must(t, a.Revoke("b")); a.Signed("b", body, signature) {
		t.Error("a revoked site's signature holds")
	}
}

func BenchmarkSignatures(b *testing.B) {
	n, body := start(b, "a", noPort), make([]byte, 1<<10)
	signature := n.Sign(body)
	b.Run("Sign", func(b *testing.B) {
		for b.Loop() {
			n.Sign(body)
		}
	})
	b.Run("Signed", func(b *testing.B) {
		for b.Loop() {
			n.Signed("a", body, signature)
		}
	})
}
