package transfer

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/blob"
)

// share lets every foreign site fetch refs, and counts how often that is looked up.
func (s *site) share(refs ...blob.Ref) (calls *atomic.Int32) {
	calls = new(atomic.Int32)
	shared := map[blob.Sum]bool{}
	for _, ref := range refs {
		shared[ref.Sum] = true
	}
	s.shared.Store(new(func(ctx context.Context, _ string) (map[blob.Sum]bool, error) {
		calls.Add(1)
		return shared, ctx.Err()
	}))
	return calls
}

func (s *site) misses(from string, ref blob.Ref) {
	s.t.Helper()
	if missing, _, err := s.Fetch(s.t.Context(), from, []blob.Ref{ref}); err != nil || !slices.Equal(missing, []blob.Sum{ref.Sum}) {
		s.t.Fatalf("from %s: missing %v, error %v", from, missing, err)
	}
}

// costs checks what Cached foretells, and what a fetch then moves.
func (s *site) costs(from string, cached, moved int64, refs ...blob.Ref) {
	s.t.Helper()
	if gotCached, gotMoved := s.Cached(from, refs), s.moves(from, refs...); gotCached != cached || gotMoved != moved {
		s.t.Fatalf("from %s, %d bytes were cached and %d moved; want %d and %d", from, gotCached, gotMoved, cached, moved)
	}
}

func (s *site) begin(ref blob.Ref, data []byte) {
	partial := ok(s.cfg.Blobs.Partial(ref.Sum))
	ok(partial.Write(data))
	partial.Close()
}

func TestAForeignSiteGetsOnlyWhatIsShared(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	acme := source.addAs("acme", mesh.Partner)
	refs := source.putMany(2*window, 1000)
	secret, shared := refs[0], refs[1:]
	calls := source.share(shared...)
	acme.gets("source", shared...)
	sink.gets("source", secret)
	if got := calls.Load(); got != 1 {
		t.Errorf("Shared was called %d times", got)
	}

	conn := ok(acme.cfg.Mesh.Dial(t.Context(), "source", protocol))
	for _, ref := range []blob.Ref{secret, {Sum: secret.Sum, Size: 1}, ok(blob.SumOf(strings.NewReader("nowhere")))} {
		ok(0, mesh.WriteValue(conn, want{Sum: ref.Sum, Size: ref.Size}))
		if got := ok(mesh.ReadValue[answer](conn, maxFrame)); got != (answer{Missing: true}) {
			t.Errorf("%+v got the answer %+v", ref, got)
		}
	}

	source.shared.Store(new(func(context.Context, string) (map[blob.Sum]bool, error) { return nil, errors.New("closed") }))
	acme.fails("source", "cannot tell just now", secret)
}

func TestKnowingASumGivesAForeignSiteNothing(t *testing.T) {
	t.Parallel()
	home := newSite(t, "home", "127.0.0.1:0")
	acme, zeta := home.addAs("acme", mesh.Partner), home.addAs("zeta", mesh.Partner)
	ours, theirs := home.put(1, 1000), zeta.put(2, 1000)
	zeta.share(theirs)
	home.gets("zeta", theirs)
	home.misses("acme", ours)
	home.misses("acme", theirs)

	acme.intercept(func(asked want, conn net.Conn) bool {
		ok(0, mesh.WriteValue(conn, answer{}))
		ok(conn.Write(make([]byte, asked.Size)))
		return true
	})
	for _, ref := range []blob.Ref{ours, theirs, {Sum: ours.Sum, Size: 1}} {
		home.fails("acme", blob.ErrMismatch.Error(), ref)
	}
	if got := home.Cached("acme", []blob.Ref{ours, theirs}); got != 0 {
		t.Errorf("a partner is told of %d bytes", got)
	}
	home.gets("home", ours, theirs)
}

func TestEachOwnerSendsAFileOnce(t *testing.T) {
	t.Parallel()
	home, own := pair(t)
	acme := home.addAs("acme", mesh.Partner)
	gpu := acme.add("gpu")
	ref, fresh := home.put(1, 1000), own.put(2, 500)
	acme.share(acme.put(1, 1000))
	gpu.share(gpu.put(1, 1000), gpu.put(2, 500))

	home.costs("sink", 1000, 500, ref, ref, fresh, blob.Inline([]byte("small")))
	home.costs("acme", 0, 1000, ref)
	home.costs("acme", 1000, 0, ref)
	home.costs("gpu", 1000, 500, ref, fresh)
	home.costs("source", 1500, 0, ref, fresh)
	if got := home.Cached("sink", []blob.Ref{{Sum: ref.Sum, Size: 1}, {Sum: fresh.Sum}, {Sum: "../key", Size: 1}}); got != 0 {
		t.Errorf("wrong refs count for %d bytes", got)
	}
}

func TestAForeignSiteResumesOnlyItsOwnersPart(t *testing.T) {
	t.Parallel()
	home := newSite(t, "home", "127.0.0.1:0")
	acme := home.addAs("acme", mesh.Partner)
	refs := acme.putMany(3, 1000)
	acme.share(refs...)
	for seed, part := range []int{999, 1000} {
		home.begin(refs[seed], content(seed, 1000)[:part])
		home.costs("acme", 0, 1000, refs[seed])
	}

	acme.intercept(func(asked want, conn net.Conn) bool {
		if asked.From == 0 {
			ok(0, mesh.WriteValue(conn, answer{}))
			ok(conn.Write(content(2, 1000)[:600]))
			conn.Close()
		}
		return asked.From == 0
	})
	if _, moved, err := home.Fetch(t.Context(), "acme", refs[2:]); err == nil || moved != 600 {
		t.Fatalf("a broken stream moved %d bytes, with the error %v", moved, err)
	}
	home.costs("acme", 0, 400, refs[2])
}

func TestAFetchOfMoreThanIsRememberedEnds(t *testing.T) {
	t.Parallel()
	home := newSite(t, "home", "127.0.0.1:0")
	acme := home.addAs("acme", mesh.Partner)
	refs := acme.putMany(20, 100)
	acme.share(refs...)
	home.delivered = newRecent[delivery, struct{}](4)
	home.costs("acme", 0, 2000, refs...)
	if kept := len(home.delivered.young) + len(home.delivered.old); kept < 4 || kept > 8 {
		t.Errorf("%d files are remembered", kept)
	}
}
