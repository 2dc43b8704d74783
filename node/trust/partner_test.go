package trust

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk/souk/store/codec"
)

// hasOwners checks the members, as "site/owner".
func hasOwners(t *testing.T, r *Roster, want string) {
	t.Helper()
	var got []string
	for _, site := range r.Members() {
		got = append(got, site.Name+"/"+site.Owner)
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("%s counts %v as members, want %s", r.Self().Name, got, want)
	}
}

// enlists certifies a key, which consents, for any owner.
func (s signer) enlists(seed byte, name, owner string, at int64) signer {
	other := keyOf(seed)
	other.cert = s.says(statement{
		Kind: certificate, Key: []byte(other.id), Name: name, Owner: owner, Admin: true, Time: at,
		Consent: value(Seal(other.key, consentPurpose, consent(s.id, name))).Signature,
	})
	return other
}

func (s signer) confirms(other signer, name, owner string, at int64) Record {
	return s.says(statement{Kind: confirmation, Key: []byte(other.id), Name: name, Owner: owner, Time: at})
}

func TestAPartnerRunsItsOwnSites(t *testing.T) {
	founder := open(t, "founder")
	acme := founder.add(t, "acme", Partner)
	deputy := acme.add(t, "deputy", Admin)
	plain := deputy.add(t, "plain", Ordinary)
	founder.hear(plain)
	founder.add(t, "zeta", Partner)
	for _, s := range []*Store{founder, acme, deputy, plain} {
		s.hear(founder)
		hasOwners(t, value(s.reopen(s.Roster().Self().Name)).Roster(), "acme/acme deputy/acme founder/founder plain/acme zeta/zeta")
	}

	_, err := acme.Invite(Partner, time.Hour)
	refused(t, err, "only sites of its own owner")
	_, err = plain.Invite(Ordinary, time.Hour)
	refused(t, err, "its owner's first site, acme")
	refused(t, acme.Revoke("founder"), "only its own sites")
	refused(t, acme.Revoke("zeta"), "only its own sites")
	refused(t, deputy.Revoke("acme"), "senior to deputy")
	refused(t, acme.Admit(keyOf(1).id, "unasked", nil), "did not sign its request")
	refused(t, acme.Admit(founder.id, "founder", founder.Consent(acme.id)), "cannot change its owner")

	value(0, deputy.Revoke("plain"))
	founder.hear(deputy)
	hasMembers(t, founder.Roster(), "acme", "deputy", "founder", "zeta")
}

func TestRevokingAPartnersFirstSiteEndsThePartner(t *testing.T) {
	founder := open(t, "founder")
	acme := founder.add(t, "acme", Partner)
	deputy := acme.add(t, "deputy", Admin)
	plain := deputy.add(t, "plain", Ordinary)
	founder.hear(plain)
	junior := founder.add(t, "admin", Admin).add(t, "junior", Admin)
	value(0, junior.Revoke("acme"))

	late := deputy.add(t, "late", Ordinary)
	junior.hear(late)
	hasMembers(t, junior.Roster(), "admin", "founder", "junior")
	if got := junior.Roster().Revoked(); len(got) != 3 {
		t.Errorf("the former members are %v", got)
	}
	for _, s := range []*Store{acme, deputy, plain, late} {
		if value(s.Merge(junior.Roster().Dismissal(s.id, s.Roster().Chain(s.id)))); !s.Roster().Expelled() {
			t.Errorf("%s does not know that it is out", s.Roster().Self().Name)
		}
	}
}

func TestANameStaysWithItsOwner(t *testing.T) {
	founder := open(t, "founder")
	founder.add(t, "old", Ordinary)
	gone, acme := founder.add(t, "gone", Partner), founder.add(t, "acme", Partner)
	founder.hear(gone.add(t, "gpu", Ordinary), acme.add(t, "cpu", Ordinary))
	for _, name := range []string{"old", "gone", "cpu"} {
		value(0, founder.Revoke(name))
	}
	founder = value(founder.reopen("founder"))
	acme.hear(founder)
	for _, c := range []struct {
		inviter *Store
		role    Role
		name    string
	}{
		{founder, Partner, "gone"}, {founder, Partner, "founder"}, {founder, Partner, "old"}, {founder, Partner, "acme"},
		{founder, Ordinary, "gone"}, {founder, Ordinary, "gpu"}, {acme, Ordinary, "old"}, {acme, Admin, "gone"},
	} {
		refused(t, open(t, c.name).join(c.inviter, value(c.inviter.Invite(c.role, time.Hour))), "a name stays with its owner")
	}
	founder.hear(acme.add(t, "cpu", Ordinary))
	hasOwners(t, founder.Roster(), "acme/acme cpu/acme founder/founder")
}

func TestTwoPartnersOfOneNameAreBothOut(t *testing.T) {
	founder := open(t, "founder")
	admin := founder.add(t, "admin", Admin)
	one, other := founder.add(t, "acme", Partner), admin.add(t, "acme", Partner)
	site := other.add(t, "site", Ordinary)
	founder.hear(site)
	hasMembers(t, founder.Roster(), "admin", "founder")
	for _, s := range []*Store{one, other, site} {
		if value(s.Merge(founder.Roster().Dismissal(s.id, s.Roster().Chain(s.id)))); !s.Roster().Expelled() {
			t.Errorf("%s does not know that it is out", s.Roster().Self().Name)
		}
	}
}

func TestAnAdminConfirmsAPartnersSiteOnce(t *testing.T) {
	founder := open(t, "founder")
	admin := founder.add(t, "admin", Admin)
	senior, junior := founder.add(t, "senior", Partner), founder.add(t, "junior", Partner)
	admin.hear(junior.add(t, "x", Ordinary))
	twin := senior.add(t, "x", Ordinary)
	founder.hear(twin, admin) // the founder confirms the twin, but later
	admin.hear(founder)
	for _, s := range []*Store{founder, admin} {
		hasOwners(t, s.Roster(), "admin/founder founder/founder junior/junior senior/senior x/junior")
	}
	if value(founder.Merge(admin.Roster().Records())) || founder.Roster().unconfirmed() != nil {
		t.Error("the admins go on signing")
	}
	if value(twin.Merge(admin.Roster().Dismissal(twin.id, twin.Roster().Chain(twin.id)))); !twin.Roster().Expelled() {
		t.Error("the twin does not know that it is out")
	}
}

func TestAPartnersRecordsTouchNoOtherOwner(t *testing.T) {
	founder, r := founding()
	acme, zeta := founder.enlists(1, "acme", "acme", 0), founder.enlists(2, "zeta", "zeta", 9)
	admin := founder.admits(3, "admin", true, 9)
	deep, theirs := admin.admits(4, "deep", false, 9), zeta.enlists(5, "theirs", "zeta", 9)
	r = r.with([]Record{acme.cert, zeta.cert, admin.cert, deep.cert, theirs.cert, admin.confirms(theirs, "theirs", "zeta", 9)})
	hasOwners(t, r, "acme/acme admin/founder deep/founder founder/founder theirs/zeta zeta/zeta")

	for what, record := range map[string]Record{
		"gives a site to the founder":  acme.enlists(9, "x", "founder", 0).cert,
		"gives a site to a partner":    acme.enlists(9, "x", "zeta", 0).cert,
		"makes a partner":              acme.enlists(9, "x", "x", 0).cert,
		"doubles a partner":            acme.enlists(9, "zeta", "zeta", 0).cert,
		"takes a deeper site's name":   acme.enlists(9, "deep", "acme", 0).cert,
		"takes a partner's name":       acme.enlists(9, "zeta", "acme", 0).cert,
		"takes a confirmed name":       acme.enlists(9, "theirs", "acme", 0).cert,
		"takes a deeper site's key":    acme.enlists(4, "x", "acme", 0).cert,
		"takes a confirmed key":        acme.enlists(5, "x", "acme", 0).cert,
		"enlists a key unasked":        acme.says(statement{Kind: certificate, Key: []byte(keyOf(9).id), Name: "x", Owner: "acme"}),
		"uses another's consent":       acme.says(statement{Kind: certificate, Key: []byte(keyOf(9).id), Name: "x", Owner: "acme", Consent: value(Seal(keyOf(9).key, consentPurpose, consent(founder.id, "x"))).Signature}),
		"confirms for itself":          acme.confirms(theirs, "theirs", "acme", 0),
		"revokes a plain site":         acme.revokes(deep),
		"revokes an admin":             acme.revokes(admin),
		"revokes a junior partner":     acme.revokes(zeta),
		"revokes a partner's own site": acme.revokes(theirs),
	} {
		if got := r.with([]Record{record}).Members(); !slices.Equal(got, r.Members()) {
			t.Errorf("when a partner %s, the members are %v", what, got)
		}
	}
}

func TestTheFounderCannotTakeOverAPartnersSite(t *testing.T) {
	founder := open(t, "founder")
	acme := founder.add(t, "acme", Partner)
	cert := statement{Kind: certificate, Key: []byte(acme.id), Name: "acme", Owner: "founder"}
	value(acme.Merge(value(founder.signAll(founder.Roster(), []statement{cert}))))
	for _, r := range []*Roster{acme.Roster(), value(acme.reopen("acme")).Roster()} {
		if r.Self().Owner != "acme" || !r.Expelled() {
			t.Errorf("the site is %+v, and expelled is %v", r.Self(), r.Expelled())
		}
	}
}

func TestAPartnerHasAnAllowance(t *testing.T) {
	founder := open(t, "founder")
	acme, zeta := founder.add(t, "acme", Partner), founder.add(t, "zeta", Partner)
	by := signer{key: acme.key, id: acme.id, cert: acme.Roster().self.record}
	var flood []Record
	for i := range byte(255) {
		flood = append(flood, by.enlists(i, fmt.Sprint("s", i), "acme", time.Now().UnixNano()).cert, by.revokes(keyOf(255), flood[:min(len(flood), 99)]...))
	}
	value(founder.Merge(flood))
	founder.hear(zeta.add(t, "theirs", Ordinary))
	r := founder.Roster()
	if _, ok := r.Named("theirs"); !ok || len(r.Members()) < 200 || len(value(codec.Encode(r.Records()))) > 4*allowance {
		t.Fatalf("%d members take %d bytes", len(r.Members()), len(value(codec.Encode(r.Records()))))
	}
	acme.hear(founder)
	refused(t, open(t, "one-more").join(acme, value(acme.Invite(Ordinary, time.Hour))), "64 KiB")
}

func TestASiteWithAGridOfItsOwnCannotJoin(t *testing.T) {
	founder, acme := open(t, "founder"), open(t, "acme")
	gpu := acme.add(t, "gpu", Ordinary)
	token := value(founder.Invite(Partner, time.Hour))
	refused(t, acme.CanJoin(token.Grid), "grids do not merge: revoke its other sites")
	refused(t, gpu.CanJoin(token.Grid), "have it revoked there")

	value(0, acme.Revoke("gpu"))
	gpu.hear(acme)
	value(0, acme.join(founder, token))
	value(0, gpu.join(acme, value(acme.Invite(Ordinary, time.Hour))))
	hasOwners(t, gpu.Roster(), "acme/acme founder/founder gpu/acme")
}

// One partner signs anything, with any key's consent, and sites hear that in any order.
func TestSitesAgreeOnOwnersWhateverAPartnerSigns(t *testing.T) {
	founder, settled := founding()
	acme, zeta := founder.enlists(1, "acme", "acme", 0), founder.enlists(2, "zeta", "zeta", 2)
	admin := founder.admits(3, "admin", true, 2)
	deep, theirs := admin.admits(4, "deep", false, 2), zeta.enlists(5, "theirs", "zeta", 2)
	settled = settled.with([]Record{acme.cert, zeta.cert, admin.cert, deep.cert, theirs.cert, admin.confirms(theirs, "theirs", "zeta", 2)})
	others := func(r *Roster) []Site {
		return slices.DeleteFunc(r.Members(), func(s Site) bool { return s.Owner == "acme" })
	}
	rapid.Check(t, func(t *rapid.T) {
		signers, records := []signer{acme}, []Record(nil)
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			by := signers[rapid.IntRange(0, len(signers)-1).Draw(t, "signer")]
			key := rapid.ByteRange(0, 9).Draw(t, "key")
			if rapid.Bool().Draw(t, "admits") {
				name := rapid.SampledFrom([]string{"a", "b", "acme", "founder", "deep", "zeta", "theirs"}).Draw(t, "name")
				owner := rapid.SampledFrom([]string{"acme", "acme", "founder", "zeta", name}).Draw(t, "owner")
				s := by.enlists(key, name, owner, rapid.Int64Range(0, 3).Draw(t, "time"))
				signers, records = append(signers, s), append(records, s.cert)
			} else {
				records = append(records, by.revokes(keyOf(key)))
			}
		}
		one, other := settled.with(records), settled
		for _, record := range rapid.Permutation(records).Draw(t, "order") {
			other = other.with([]Record{record})
		}
		for range 2 {
			one = one.with(other.Records())
			other = other.with(one.Records())
		}
		if !bytes.Equal(one.Digest(), other.Digest()) || !slices.Equal(one.Members(), other.Members()) || !slices.Equal(others(one), others(settled)) {
			t.Fatalf("one site has %v and another %v", one.Members(), other.Members())
		}
	})
}

func TestPartnerGoldenBytes(t *testing.T) {
	b := []byte("x")
	for want, got := range map[string][]byte{
		"\x84\xa4kind\xacconfirmation\xa3key\xc4\x01x\xa4time\x01\xa7consent\xc4\x01x":                value(codec.Encode(statement{Kind: confirmation, Key: b, Time: 1, Consent: b})),
		"\x83\xa6secret\xc4\x01x\xa7partner\xc3\xa7expires\x01":                                       value(codec.Encode(invitation{Secret: b, Partner: true, Expires: 1})),
		"\x85\xa7inviter\xc4\x01x\xa3key\xc4\x01x\xa4name\xa1n\xa5proof\xc4\x01x\xa7consent\xc4\x01x": value(codec.Encode(Request{b, b, "n", b, b})),
		"souk consent 1 78 6e": fmt.Appendf(nil, "%s %s", consentPurpose, consent("x", "n")),
	} {
		if string(got) != want {
			t.Errorf("the format changed:\n got %q\nwant %q", got, want)
		}
	}
}
