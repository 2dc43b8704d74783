package trust

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/store/codec"
)

const (
	maxCertificates = 4096
	maxDepth        = 16
	maxBody         = 512 << 10 // room for a revocation that keeps a full roster

	rosterPurpose = "souk roster 1"
)

// Record is signed bytes. They are stored and passed on as they are, so fields that this version does not know survive.
type Record struct {
	Body      []byte `msgpack:"body"`
	Signature []byte `msgpack:"sig"`
}

// Seal signs body. The purpose is signed too, so that a record of one kind cannot pass for another.
func Seal(key crypto.PrivKey, purpose string, body []byte) (Record, error) {
	signature, err := key.Sign(slices.Concat([]byte(purpose), []byte{0}, body))
	return Record{Body: body, Signature: signature}, err
}

// SealedBy reports whether id signed r for the purpose.
func (r Record) SealedBy(id peer.ID, purpose string) bool {
	key, err := id.ExtractPublicKey()
	if err != nil {
		return false
	}
	ok, err := key.Verify(slices.Concat([]byte(purpose), []byte{0}, r.Body), r.Signature)
	return ok && err == nil
}

// hash names a record: the SHA-256 of its body, raw.
type hash string

func (r Record) hash() hash {
	sum := sha256.Sum256(r.Body)
	return hash(sum[:])
}

const (
	certificate = "certificate"
	revocation  = "revocation"
	// A confirmation is the word of the founder's owner that a name and a key are a partner's.
	confirmation = "confirmation"
)

// statement is the body of a roster record.
type statement struct {
	Kind   string `msgpack:"kind"`
	Parent []byte `msgpack:"parent,omitempty"` // hash of the signer's certificate; empty in the founder's own
	Key    []byte `msgpack:"key"`              // the peer id that is admitted, revoked or confirmed
	Time   int64  `msgpack:"time"`             // the signer's clock; only ranks records of equal depth

	Name  string `msgpack:"name,omitempty"`
	Owner string `msgpack:"owner,omitempty"`
	Admin bool   `msgpack:"admin,omitempty"`
	// Consent is Key's own signature, which a certificate needs if a partner signs it.
	Consent []byte `msgpack:"consent,omitempty"`

	// Keep lists the records signed by the revoked key that stay valid. A list, unlike a date, cannot be got round by
	// backdating.
	Keep [][]byte `msgpack:"keep,omitempty"`
}

func sign(key crypto.PrivKey, st statement) (Record, error) {
	body, err := codec.Encode(st)
	if err != nil {
		return Record{}, err
	}
	return Seal(key, rosterPurpose, body)
}

// entry is a record whose signatures lead back to the founder. Revocations may yet void it.
type entry struct {
	statement
	record Record
	hash   hash
	id     peer.ID
	issuer *entry // nil for the founder
	first  *entry // in a certificate for a partner's site, that of the partner's first site
	depth  int
}

// verify returns the entry for a record, or nil. known holds the entries that may have issued it.
func verify(record Record, grid hash, known map[hash]*entry) *entry {
	e := &entry{record: record, hash: record.hash()}
	if len(record.Body) > maxBody || codec.Decode(record.Body, &e.statement) != nil {
		return nil
	}
	e.id = peer.ID(e.Key)
	if key, err := e.id.ExtractPublicKey(); err != nil || key.Type() != crypto.Ed25519 {
		return nil
	}
	signer := e.id
	if e.hash != grid {
		if e.issuer = known[hash(e.Parent)]; e.issuer == nil || e.issuer.Kind != certificate || !e.issuer.Admin {
			return nil
		}
		signer = e.issuer.id
	}
	if e.place() && record.SealedBy(signer, rosterPurpose) {
		return e
	}
	return nil
}

// place sets e's depth and partner, and reports whether its issuer may say such a thing at all.
func (e *entry) place() bool {
	named := job.CheckSiteName(e.Name) == nil
	if e.issuer == nil {
		return e.Kind == certificate && named && e.Owner == e.Name
	}
	if e.Kind == confirmation {
		return named && !e.byPartner() // its depth stays 0, so that the earliest counts, whichever admin signed it
	}
	e.depth = e.issuer.depth + 1
	switch {
	case e.Kind != certificate:
		return e.Kind == revocation
	case !named || e.depth >= maxDepth:
		return false
	case e.Owner == e.issuer.Owner:
		e.first = e.issuer.first
		return !e.byPartner() || e.consented()
	}
	e.first = e
	return !e.byPartner() && e.Owner == e.Name && e.Admin
}

func (e *entry) keeps(other *entry) bool {
	return slices.ContainsFunc(e.Keep, func(h []byte) bool { return hash(h) == other.hash })
}

// chain returns the records from the founder's certificate down to e.
func (e *entry) chain() []Record {
	if e == nil {
		return nil
	}
	return append(e.issuer.chain(), e.record)
}

func (e *entry) site() Site { return Site{Name: e.Name, ID: e.id, Owner: e.Owner, Admin: e.Admin} }

// tier ranks e by how far it rests on the founder's owner.
func (e *entry) tier() int {
	switch {
	case e.byPartner():
		return 3
	case e.Kind == confirmation:
		return 2
	case e.first != nil:
		return 1
	}
	return 0
}

// bySeniority orders entries: by tier, then nearer to the founder first, then older first. Nobody can issue a
// certificate that is senior to their own.
func bySeniority(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(a.depth, b.depth), cmp.Compare(a.Time, b.Time), cmp.Compare(a.hash, b.hash))
}
