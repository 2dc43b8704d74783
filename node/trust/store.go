// Package trust decides who belongs to a grid.
//
// A grid is a set of signed records. The first is the founder's certificate for itself, and its hash names the grid.
// Every other record is a certificate, a revocation or a confirmation, signed by an admin and naming that admin's
// certificate. A [Roster] is what a set of records means: the same set means the same everywhere, in whatever order it
// arrived, so members agree by handing each other records.
//
// Every site has an owner: the founder's, or a partner. A partner's admins speak only for its own sites (partner.go).
//
// A [Store] keeps one node's key, records and invitations in files. A new node founds a grid of one. To move to
// another grid it turns a [Token] into a [Request]; the inviter answers that with [Store.Redeem], and the joiner passes
// the inviter's records to [Store.Adopt]. Package mesh carries these between nodes.
package trust

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/market/job"
)

const (
	keyFile    = "key"
	rosterFile = "roster"
)

// saved is the roster file. Invitations share it, so that one write both admits a site and uses up its invitation.
type saved struct {
	Grid        []byte       `msgpack:"grid"`
	Records     []Record     `msgpack:"records"`
	Invitations []invitation `msgpack:"invitations"`
}

// Store is a node's key and its view of the grid. It is safe for concurrent use.
type Store struct {
	*Folder
	key    crypto.PrivKey
	id     peer.ID
	roster atomic.Pointer[Roster]

	mu          sync.Mutex // held for every change
	invitations []invitation
}

// Open loads the store in home, or makes a key and founds a grid of one. A site that has company keeps the name on its
// certificate. One that is alone or revoked founds a new grid under the new name.
func Open(home, name string) (*Store, error) {
	if err := job.CheckSiteName(name); err != nil {
		return nil, err
	}
	s := &Store{Folder: &Folder{dir: filepath.Join(home, "trust")}}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the folder for this site's key: %w", err)
	}
	var file saved
	switch err := Load(s.Folder, rosterFile, &file); {
	case errors.Is(err, fs.ErrNotExist):
		return s, s.found(name)
	case err != nil:
		return nil, err
	}
	if err := s.loadKey(); err != nil {
		return nil, fmt.Errorf("%w; restore the key, or %s", err, s.startAfresh())
	}
	roster, err := newRoster(file.Grid, s.id, file.Records)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; restore it, or %s", filepath.Join(s.dir, rosterFile), err, s.startAfresh())
	}
	s.roster.Store(roster)
	s.invitations = file.Invitations
	switch old := roster.Self().Name; {
	case old == name:
		return s, nil
	case !roster.Free():
		return nil, fmt.Errorf("this site is known to its grid as %q and cannot become %q: start it with --name %s, or use another --home", old, name, old)
	case roster.Expelled():
		// The grid that knows this key will not take it back, under any name.
		if err := errors.Join(s.remove(rosterFile), s.remove(keyFile)); err != nil {
			return nil, err
		}
	}
	return s, s.found(name)
}

func (s *Store) startAfresh() string {
	return fmt.Sprintf("stop the node, remove %s to give it a new key, and join with a new invitation", s.dir)
}

func (s *Store) loadKey() error {
	var raw []byte
	if err := Load(s.Folder, keyFile, &raw); err != nil {
		return err
	}
	key, err := crypto.UnmarshalEd25519PrivateKey(raw)
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", filepath.Join(s.dir, keyFile), err)
	}
	s.key = key
	s.id, err = peer.IDFromPrivateKey(key)
	return err
}

func (s *Store) makeKey() error {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	if err != nil {
		return err
	}
	raw, err := key.Raw()
	if err != nil {
		return err
	}
	if err := Save(s.Folder, keyFile, raw); err != nil {
		return err
	}
	return s.loadKey()
}

func (s *Store) found(name string) error {
	err := s.loadKey()
	if errors.Is(err, fs.ErrNotExist) {
		err = s.makeKey()
	}
	if err != nil {
		return err
	}
	root, err := sign(s.key, statement{Kind: certificate, Key: []byte(s.id), Name: name, Owner: name, Admin: true, Time: time.Now().UnixNano()})
	if err != nil {
		return err
	}
	grid := root.hash()
	roster, err := newRoster([]byte(grid), s.id, []Record{root})
	if err != nil {
		return err
	}
	return s.commit(roster, nil)
}

// commit changes the store, on disk first.
func (s *Store) commit(r *Roster, invitations []invitation) error {
	// This node's own chain comes last, where newRoster looks for its owner.
	if err := Save(s.Folder, rosterFile, saved{Grid: r.Grid(), Records: slices.Concat(r.Records(), r.Chain(s.id)), Invitations: invitations}); err != nil {
		return err
	}
	s.roster.Store(r)
	s.invitations = invitations
	return nil
}

// Key returns the node's private key.
func (s *Store) Key() crypto.PrivKey { return s.key }

// Sign returns the signature that [Seal] would give body under the node's key.
func (s *Store) Sign(purpose string, body []byte) []byte {
	record, _ := Seal(s.key, purpose, body) // an Ed25519 key cannot fail to sign
	return record.Signature
}

// Roster returns the present roster.
func (s *Store) Roster() *Roster { return s.roster.Load() }

// Merge takes in those of records that hold, and ignores the rest. What it learns applies even if it cannot be saved:
// a full disk must not keep a revoked key alive.
func (s *Store) Merge(records []Record) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.merge(records)
}

func (s *Store) merge(records []Record) (changed bool, err error) {
	old := s.Roster()
	next := old.with(records)
	if next.digest == old.digest {
		return false, nil
	}
	confirmations, err := s.signAll(next, next.unconfirmed())
	next = next.with(confirmations)
	s.roster.Store(next)
	return true, errors.Join(err, s.commit(next, s.invitations))
}

// CanJoin says why this node may not move to the given grid, if it may not.
func (s *Store) CanJoin(grid []byte) error {
	r := s.Roster()
	switch {
	case r.Expelled() && r.Is(grid):
		return fmt.Errorf("the key of %s is no longer accepted in this grid: %s", r.Self().Name, s.startAfresh())
	case !r.Free() && !r.Is(grid):
		return fmt.Errorf("%s already belongs to another grid, of %d sites, and grids do not merge: %s, or use another --home", r.Self().Name, len(r.members), r.wayOut())
	}
	return nil
}

// wayOut says how this node becomes free.
func (r *Roster) wayOut() string {
	if r.self.issuer == nil {
		return "revoke its other sites, join, and have them invited to the new grid"
	}
	return "have it revoked there"
}

// Adopt moves this node to the given grid, whose records must admit it under its present name.
func (s *Store) Adopt(grid []byte, records []Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.CanJoin(grid); err != nil {
		return err
	}
	old := s.Roster()
	if old.Is(grid) {
		_, err := s.merge(records)
		return err
	}
	next, err := newRoster(grid, s.id, records)
	if err != nil {
		return fmt.Errorf("the inviter's roster is unusable: %w", err)
	}
	if next.Expelled() || next.Self().Name != old.Self().Name {
		return fmt.Errorf("the inviter's roster does not admit this site as %q", old.Self().Name)
	}
	return s.commit(next, nil)
}

// Admit certifies a key as an ordinary site, without an invitation. consent comes from that site's [Store.Consent].
func (s *Store) Admit(id peer.ID, name string, consent []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admit(id, name, consent, Ordinary, s.invitations)
}

func (s *Store) admit(id peer.ID, name string, consent []byte, role Role, invitations []invitation) error {
	r := s.Roster()
	if err := errors.Join(r.checkAdmin("invite"), job.CheckSiteName(name)); err != nil {
		return err
	}
	cert := statement{Kind: certificate, Key: []byte(id), Name: name, Owner: r.self.Owner, Admin: role != Ordinary}
	if role == Partner {
		cert.Owner = name
	}
	if site, ok := r.Member(id); ok {
		switch {
		case site.Name != name:
			return fmt.Errorf("this key has already joined as %q: start the site with --name %s", site.Name, site.Name)
		case site.Owner != cert.Owner:
			return fmt.Errorf("this key has already joined as a site of %s, and cannot change its owner: join with another --home and --name", site.Owner)
		}
		return s.commit(r, invitations)
	}
	if r.keys[id] != nil {
		return errors.New("this key was revoked: stop the node, remove the folder trust from its home to give it a new key, and join again")
	}
	if err := r.checkName(cert, role); err != nil {
		return err
	}
	if r.self.first != nil {
		cert.Consent = consent
		if asked := (&entry{statement: cert, id: id, issuer: r.self}); !asked.consented() {
			return errors.New("the site did not sign its request to join a partner: upgrade souk there, and join again")
		}
	}
	return s.issue(invitations, cert)
}

// checkName says why a new site cannot have the name on cert, if it cannot.
func (r *Roster) checkName(cert statement, role Role) error {
	holder := r.names[cert.Name]
	switch {
	case holder == nil:
		return nil
	case role == Partner || holder.Owner != cert.Owner:
		return fmt.Errorf("the grid has or had a site named %q, and a name stays with its owner, %s: choose another --name and join again", cert.Name, holder.Owner)
	case r.members[cert.Name] != nil:
		return fmt.Errorf("the grid already has a site named %q: choose another --name and join again, or revoke the old site first", cert.Name)
	}
	return nil
}

// Revoke expels a site, given by name or by id, and with a partner's first site all of that partner's. What they have
// signed so far, as far as this node knows, stays.
func (s *Store) Revoke(site string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.Roster()
	if err := r.checkAdmin("revoke"); err != nil {
		return err
	}
	var revocations []statement
	none := fmt.Errorf("the grid has no site named %q: `souk peers` lists its sites", site)
	// A key that lost the name in a clash goes too, or it would inherit the name.
	for id, cert := range r.certs {
		if cert.Name != site && id.String() != site || len(r.against(cert)) > 0 {
			continue
		}
		switch {
		case !r.self.governs(cert):
			none = fmt.Errorf("%s belongs to %s, and a partner may revoke only its own sites: ask that owner, or the founder, %s", site, cert.Owner, r.entries[0].Name)
			continue
		case id == s.id:
			return errors.New("a site cannot revoke itself: do it from the founder or another admin")
		case cert.issuer == nil:
			return fmt.Errorf("%s founded the grid and cannot be revoked: to be rid of it, found a new grid and invite the other sites", site)
		case cert.Admin && bySeniority(cert, r.self) < 0:
			return fmt.Errorf("%s is an admin senior to %s: revoke it from the founder, %s", site, r.self.Name, r.entries[0].Name)
		}
		revocations = append(revocations, statement{Kind: revocation, Key: []byte(id), Keep: r.signedBy(id)})
	}
	if len(revocations) == 0 {
		return none
	}
	return s.issue(s.invitations, revocations...)
}

// issue signs statements and commits them, unless the roster has no room for them.
func (s *Store) issue(invitations []invitation, statements ...statement) error {
	r := s.Roster()
	records, err := s.signAll(r, statements)
	if err != nil {
		return err
	}
	next := r.with(records)
	refused := slices.ContainsFunc(records, func(record Record) bool { return next.known[record.hash()] == nil })
	// A full roster would make room for a senior certificate by dropping a junior one.
	if refused || statements[0].Kind == certificate && len(next.entries) <= len(r.entries) {
		return fmt.Errorf("the roster cannot take this record: it holds at most %d certificates, in chains of at most %d, for Ed25519 keys, and %d KiB each of a partner's certificates and revocations", maxCertificates, maxDepth, allowance>>10)
	}
	return s.commit(next, invitations)
}

// signAll signs statements under this node's certificate in r.
func (s *Store) signAll(r *Roster, statements []statement) (records []Record, err error) {
	for _, st := range statements {
		st.Parent, st.Time = []byte(r.self.hash), time.Now().UnixNano()
		record, err := sign(s.key, st)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}
