package trust

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func open(t *testing.T, name string) *Store { return value(Open(t.TempDir(), name)) }

func (s *Store) reopen(name string) (*Store, error) { return Open(filepath.Dir(s.dir), name) }

func (s *Store) join(inviter *Store, token Token) error {
	if err := inviter.Redeem(s.Request(token)); err != nil {
		return err
	}
	return s.Adopt(token.Grid, inviter.Roster().Records())
}

func (s *Store) add(t *testing.T, name string, role Role) *Store {
	joiner := open(t, name)
	value(0, joiner.join(s, value(s.Invite(role, time.Hour))))
	return joiner
}

func (s *Store) hear(others ...*Store) {
	for _, other := range others {
		value(s.Merge(other.Roster().Records()))
	}
}

func hasMembers(t *testing.T, r *Roster, want ...string) {
	t.Helper()
	var got []string
	for _, site := range r.Members() {
		got = append(got, site.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s counts %v as members, want %v", r.Self().Name, got, want)
	}
}

func TestInvitations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c := open(t, "a"), open(t, "b"), open(t, "c")
		token, late := value(a.Invite(Ordinary, time.Hour)), value(a.Invite(Ordinary, time.Hour))

		// A member that passes a request on cannot make it its own.
		stolen := token.request(b.Roster().Self())
		stolen.Key = []byte(c.id)
		refused(t, a.Redeem(stolen), "no such invitation")
		refused(t, a.Redeem(token.request(Site{ID: b.id, Name: "B\n"})), "cannot name a site")
		refused(t, a.Redeem(token.request(Site{ID: "no key", Name: "b"})), "Ed25519")

		a = value(a.reopen("a"))
		value(0, a.Redeem(token.request(b.Roster().Self()))) // and the answer is lost
		a = value(a.reopen("a"))
		refused(t, c.join(a, token), "already used")
		time.Sleep(time.Hour)
		value(0, b.join(a, token))
		refused(t, c.join(a, late), "expired at 2000-01-01T01:00:00Z")

		value(0, a.Revoke("b"))
		refused(t, b.join(a, token), "this key was revoked")
		hasMembers(t, a.Roster(), "a")

		time.Sleep(remembered + time.Second)
		if value(a.Invite(Ordinary, time.Hour)); len(a.invitations) != 1 {
			t.Fatalf("%d invitations are remembered", len(a.invitations))
		}
	})
}

func TestWhoMayRevoke(t *testing.T) {
	founder := open(t, "founder")
	senior, junior := founder.add(t, "senior", Admin), founder.add(t, "junior", Admin)
	plain := junior.add(t, "plain", Ordinary)
	refused(t, plain.Revoke("junior"), "may not revoke")
	refused(t, junior.Revoke("senior"), "senior to junior")
	refused(t, junior.Revoke("founder"), "cannot be revoked")
	refused(t, junior.Revoke("junior"), "cannot revoke itself")
	refused(t, junior.Revoke("nobody"), "no site named")

	senior.hear(junior)
	value(0, senior.Revoke(junior.id.String()))
	junior.hear(senior)
	refused(t, junior.Revoke("plain"), "was revoked")
	hasMembers(t, value(junior.reopen("junior")).Roster(), "founder", "plain", "senior")
}

func TestRenaming(t *testing.T) {
	a := value(open(t, "old").reopen("a"))
	b := a.add(t, "b", Ordinary)
	_, err := b.reopen("c")
	refused(t, err, "start it with --name b")

	value(0, a.Revoke("b"))
	b.hear(a)
	c := value(b.reopen("c"))
	value(0, c.join(a, value(a.Invite(Ordinary, time.Hour))))
	hasMembers(t, c.Roster(), "a", "c")
}

func TestAdoptChecksTheGrid(t *testing.T) {
	a, other, b := open(t, "a"), open(t, "other"), open(t, "b")
	value(0, other.Admit(b.id, "renamed", nil))
	refused(t, b.Adopt(a.Roster().Grid(), other.Roster().Records()), "no certificate")
	refused(t, b.Adopt(other.Roster().Grid(), other.Roster().Records()), `does not admit this site as "b"`)
	hasMembers(t, b.Roster(), "b")
}

func TestARevocationHoldsEvenIfItCannotBeSaved(t *testing.T) {
	a := open(t, "a")
	a.add(t, "b", Ordinary)
	c := a.add(t, "c", Ordinary)
	value(0, a.Revoke("b"))
	value(0, os.RemoveAll(c.dir))
	_, err := c.Merge(a.Roster().Records())
	refused(t, err, "save ")
	hasMembers(t, c.Roster(), "a", "c")
}

func TestDamagedFilesAreNamedAndLeftAlone(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{rosterFile, "", "is damaged"},
		{rosterFile, "souk-trust 1\n\x83", "is damaged"},
		{rosterFile, "souk-trust 1\n\x80", "no certificate"},
		{rosterFile, "souk-trust 2\n", "upgrade souk"},
		{keyFile, "souk-trust 1\n\xc4\x01x", "restore the key"},
	} {
		s := open(t, "a")
		path := filepath.Join(s.dir, c.file)
		value(0, os.WriteFile(path, []byte(c.content), 0o600))
		_, err := s.reopen("a")
		refused(t, err, c.want)
		refused(t, err, path)
		if got := value(os.ReadFile(path)); string(got) != c.content {
			t.Errorf("%s was overwritten", c.file)
		}
	}
}

func TestFilesArePrivate(t *testing.T) {
	value(0, filepath.Walk(open(t, "a").dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, info.Mode())
		}
		return err
	}))
}
