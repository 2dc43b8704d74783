package trust

import (
	"bytes"
	"crypto/ed25519"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/souk/souk/store/codec"
)

func TestMain(m *testing.M) {
	value(0, flag.Set("rapid.seed", "1"))
	m.Run()
}

// signer holds a certificate and signs whatever it is told to, which a Store would not.
type signer struct {
	key  crypto.PrivKey
	id   peer.ID
	cert Record
}

func keyOf(seed byte) signer {
	key := value(crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))))
	return signer{key: key, id: value(peer.IDFromPrivateKey(key))}
}

func founding() (signer, *Roster) {
	s := keyOf(0)
	s.cert = value(sign(s.key, statement{Kind: certificate, Key: []byte(s.id), Name: "founder", Owner: "founder", Admin: true, Time: 1}))
	return s, value(newRoster([]byte(s.cert.hash()), s.id, []Record{s.cert}))
}

func (s signer) says(st statement) Record {
	st.Parent = []byte(s.cert.hash())
	return value(sign(s.key, st))
}

func (s signer) admits(seed byte, name string, admin bool, at int64) signer {
	other := keyOf(seed)
	other.cert = s.says(statement{Kind: certificate, Key: []byte(other.id), Name: name, Owner: "founder", Admin: admin, Time: at})
	return other
}

func (s signer) revokes(other signer, keep ...Record) Record {
	st := statement{Kind: revocation, Key: []byte(other.id)}
	for _, record := range keep {
		st.Keep = append(st.Keep, []byte(record.hash()))
	}
	return s.says(st)
}

func TestRecordsWithoutAuthorityChangeNothing(t *testing.T) {
	founder, r := founding()
	senior, junior := founder.admits(1, "senior", true, 1), founder.admits(2, "junior", true, 2)
	plain, out := founder.admits(3, "plain", false, 3), founder.admits(4, "out", true, 0)
	r = r.with([]Record{senior.cert, junior.cert, plain.cert, out.cert, founder.revokes(out)})
	hasMembers(t, r, "founder", "junior", "plain", "senior")

	newcomer := founder.admits(9, "x", false, 0).cert
	for what, record := range map[string]Record{
		"a plain site admits":             plain.admits(9, "x", false, 0).cert,
		"a plain site revokes":            plain.revokes(junior),
		"an admin revokes its senior":     junior.revokes(senior),
		"an admin revokes the founder":    senior.revokes(founder),
		"a revoked admin backdates":       out.admits(9, "x", true, -1).cert,
		"a revoked admin strikes back":    out.revokes(plain),
		"a key signs for another":         signer{key: plain.key, cert: founder.cert}.admits(9, "x", false, 0).cert,
		"a signature has another purpose": value(Seal(founder.key, "other", newcomer.Body)),
		"a body is altered":               {Body: bytes.Replace(newcomer.Body, []byte("\xa1x"), []byte("\xa1y"), 1), Signature: newcomer.Signature},
		"a name is not a site's":          founder.admits(9, "../x", false, 0).cert,
		"the owner is another":            founder.says(statement{Kind: certificate, Key: []byte(keyOf(9).id), Name: "x", Owner: "x"}),
		"the kind is unknown":             founder.says(statement{Kind: "later", Key: []byte(plain.id)}),
	} {
		if !bytes.Equal(r.with([]Record{record}).Digest(), r.Digest()) {
			t.Errorf("the roster changed when %s", what)
		}
	}
	hasMembers(t, r.with([]Record{founder.admits(4, "again", false, -1).cert}), "founder", "junior", "plain", "senior")
}

func TestChainsAreBounded(t *testing.T) {
	s, r := founding()
	for i := range byte(maxDepth + 2) {
		s = s.admits(i+1, fmt.Sprint("s", i), true, 0)
		r = r.with([]Record{s.cert})
	}
	if got := len(r.Members()); got != maxDepth {
		t.Fatalf("a chain holds %d sites", got)
	}
}

func TestUnknownFieldsSurvive(t *testing.T) {
	founder, r := founding()
	record := value(Seal(founder.key, rosterPurpose, value(codec.Encode(map[string][]byte{
		"kind": []byte(certificate), "parent": r.Grid(), "key": []byte(keyOf(1).id), "name": []byte("b"), "owner": []byte("founder"), "later": {1},
	}))))
	r = value(newRoster(r.Grid(), founder.id, r.with([]Record{record}).Records()))
	hasMembers(t, r, "b", "founder")
}

func TestADismissalTellsASiteWhyAndNoMore(t *testing.T) {
	founder, r := founding()
	admin, bystander := founder.admits(1, "admin", true, 1), founder.admits(2, "x", false, 2)
	late := admin.admits(3, "late", false, 3)
	r = r.with([]Record{admin.cert, bystander.cert, founder.revokes(admin)})
	chain := []Record{founder.cert, admin.cert, late.cert}

	told := value(newRoster(r.Grid(), late.id, chain)).with(r.Dismissal(late.id, chain))
	if hasMembers(t, told, "founder"); !told.Expelled() {
		t.Error("the site does not know that it is out")
	}
	if got := r.Dismissal(keyOf(9).id, chain); got != nil {
		t.Errorf("a stranger that shows another's chain gets %d records", len(got))
	}
}

// Sites hear records in any order, from honest and dishonest signers alike.
func TestSitesThatExchangeRecordsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		founder, empty := founding()
		signers, records := []signer{founder}, []Record(nil)
		views := []*Roster{empty, empty, empty}
		for range rapid.IntRange(1, 14).Draw(t, "steps") {
			by := signers[rapid.IntRange(0, len(signers)-1).Draw(t, "signer")]
			if rapid.Bool().Draw(t, "admits") {
				name := rapid.SampledFrom([]string{"a", "b", "c", "founder"}).Draw(t, "name")
				s := by.admits(rapid.ByteRange(0, 6).Draw(t, "key"), name, rapid.Bool().Draw(t, "admin"), rapid.Int64Range(0, 3).Draw(t, "time"))
				signers, records = append(signers, s), append(records, s.cert)
			} else {
				keep := slices.DeleteFunc(slices.Clone(records), func(Record) bool { return rapid.Bool().Draw(t, "drop") })
				records = append(records, by.revokes(signers[rapid.IntRange(0, len(signers)-1).Draw(t, "target")], keep...))
			}
		}
		for i := range views {
			for _, record := range slices.Concat(rapid.Permutation(records).Draw(t, "order"), records) {
				views[i] = views[i].with([]Record{record})
			}
		}
		for range 2 {
			for i := range views {
				for _, other := range views {
					views[i] = views[i].with(other.Records())
				}
			}
		}
		for _, view := range views {
			restarted := value(newRoster(view.Grid(), founder.id, view.Records()))
			if !slices.Equal(restarted.Members(), views[0].Members()) || !bytes.Equal(view.Digest(), views[0].Digest()) {
				t.Fatalf("one site has %v and another %v", restarted.Members(), views[0].Members())
			}
			if site, _ := view.Named("founder"); site.ID != founder.id {
				t.Fatalf("the founder was displaced by %v", site)
			}
		}
	})
}
