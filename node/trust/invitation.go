package trust

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	secretSize     = 16
	maxInvitations = 4096
	// remembered is how long after its expiry an invitation can still be named as expired or used.
	remembered = 7 * 24 * time.Hour
)

// Role is what an invitation makes of the site that uses it.
type Role int

const (
	// Ordinary is one more site of the inviter's owner.
	Ordinary Role = iota
	// Admin is such a site that may also invite and revoke.
	Admin
	// Partner is the first site, and an admin, of a new owner that takes its name.
	Partner
)

// invitation is the inviter's half of a token.
type invitation struct {
	Secret  []byte `msgpack:"secret"`
	Admin   bool   `msgpack:"admin,omitempty"`
	Partner bool   `msgpack:"partner,omitempty"`
	Expires int64  `msgpack:"expires"` // Unix milliseconds
	UsedBy  []byte `msgpack:"used_by,omitempty"`
}

func (i invitation) role() Role {
	switch {
	case i.Partner:
		return Partner
	case i.Admin:
		return Admin
	}
	return Ordinary
}

// Request asks an inviter for a certificate. It proves knowledge of the token's secret without showing it, so a member
// that passes the request on cannot use the invitation for a key of its own.
type Request struct {
	Inviter []byte `msgpack:"inviter"`
	Key     []byte `msgpack:"key"`
	Name    string `msgpack:"name"`
	Proof   []byte `msgpack:"proof"`
	Consent []byte `msgpack:"consent,omitempty"`
}

func (r Request) proof(secret []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "souk join 1 %x %x %x", r.Inviter, r.Key, r.Name)
	return mac.Sum(nil)
}

// Request returns the request with which this node takes up an invitation.
func (s *Store) Request(t Token) Request {
	r := t.request(s.Roster().Self())
	r.Consent = s.Consent(peer.ID(t.Inviter))
	return r
}

// Consent returns this node's word that issuer may certify it.
func (s *Store) Consent(issuer peer.ID) []byte {
	return s.Sign(consentPurpose, consent(issuer, s.Roster().Self().Name))
}

func (t Token) request(site Site) Request {
	r := Request{Inviter: t.Inviter, Key: []byte(site.ID), Name: site.Name}
	r.Proof = r.proof(t.Secret)
	return r
}

// Invite opens an invitation for one site. The caller adds the token's contacts.
func (s *Store) Invite(role Role, ttl time.Duration) (Token, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, now := s.Roster(), time.Now()
	if err := r.checkAdmin("invite"); err != nil {
		return Token{}, err
	}
	if role == Partner && r.self.first != nil {
		return Token{}, fmt.Errorf("%s is a partner's site and may invite only sites of its own owner: ask the founder, %s, to invite another partner", r.self.Name, r.entries[0].Name)
	}
	if ttl <= 0 {
		return Token{}, fmt.Errorf("an invitation must last for some time, not %s", ttl)
	}
	kept := slices.DeleteFunc(slices.Clone(s.invitations), func(i invitation) bool {
		return now.Sub(time.UnixMilli(i.Expires)) > remembered
	})
	if len(kept) >= maxInvitations {
		return Token{}, fmt.Errorf("%s holds %d recent invitations, which is the limit: invite from another admin", r.self.Name, maxInvitations)
	}
	secret := make([]byte, secretSize)
	rand.Read(secret)
	if err := s.commit(r, append(kept, invitation{Secret: secret, Admin: role == Admin, Partner: role == Partner, Expires: now.Add(ttl).UnixMilli()})); err != nil {
		return Token{}, err
	}
	return Token{Grid: r.Grid(), Inviter: []byte(s.id), Secret: secret}, nil
}

// Redeem admits the site that req names, and uses up the invitation. A refusal leaves the invitation open. The key that
// used an invitation may ask again, as it does if it crashed before it had saved the answer.
func (s *Store) Redeem(req Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.invitations, func(i invitation) bool { return hmac.Equal(req.Proof, req.proof(i.Secret)) })
	if i < 0 {
		return errors.New("the inviter knows of no such invitation: ask for a new one from `souk invite`")
	}
	invitations := slices.Clone(s.invitations)
	found := &invitations[i]
	switch expires := time.UnixMilli(found.Expires); {
	case bytes.Equal(found.UsedBy, req.Key) && len(req.Key) > 0:
	case len(found.UsedBy) > 0:
		return errors.New("the invitation was already used: each admits one site, so ask for a new one from `souk invite`")
	case !time.Now().Before(expires):
		return fmt.Errorf("the invitation expired at %s: ask for a new one from `souk invite`", expires.UTC().Format(time.RFC3339))
	}
	found.UsedBy = req.Key
	return s.admit(peer.ID(req.Key), req.Name, req.Consent, found.role(), invitations)
}
