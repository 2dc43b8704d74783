package transfer

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/blob"
)

// site is a real node on loopback.
type site struct {
	*Transfer
	t      testing.TB
	dir    string
	sent   atomic.Int64 // bytes served
	shared atomic.Pointer[func(context.Context, string) (map[blob.Sum]bool, error)]
}

type countingWriter struct {
	io.Writer
	count *atomic.Int64
}

func (c countingWriter) Write(p []byte) (int, error) {
	c.count.Add(int64(len(p)))
	return c.Writer.Write(p)
}

func ok[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newSite(t testing.TB, name, listen string) *site {
	m := ok(mesh.Open(mesh.Config{Home: t.TempDir(), Name: name, Listen: listen}))
	t.Cleanup(func() { m.Close() })
	s := &site{t: t, dir: t.TempDir()}
	s.share()
	s.Transfer = New(Config{
		Mesh: m, Blobs: ok(blob.Open(s.dir)), Room: func() error { return nil }, Owner: m.Owner,
		Shared: func(ctx context.Context, site string) (map[blob.Sum]bool, error) {
			return (*s.shared.Load())(ctx, site)
		},
	})
	m.Start()
	return s
}

func (s *site) add(name string) *site { return s.addAs(name, mesh.Ordinary) }

func (s *site) addAs(name string, role mesh.Role) *site {
	joiner := newSite(s.t, name, "")
	if err := joiner.cfg.Mesh.Join(s.t.Context(), ok(s.cfg.Mesh.Invite(role, time.Hour))); err != nil {
		s.t.Fatal(err)
	}
	return joiner
}

// pair returns the sites "source" and "sink".
func pair(t testing.TB) (source, sink *site) {
	source = newSite(t, "source", "127.0.0.1:0")
	return source, source.add("sink")
}

// intercept has the site pass each want through f, which may write what it likes. The rest is served as usual.
func (s *site) intercept(f func(asked want, conn net.Conn) (handled bool)) {
	s.cfg.Mesh.Handle(protocol, func(_ string, conn net.Conn) {
		for {
			asked, err := mesh.ReadValue[want](conn, maxFrame)
			if err != nil || !f(asked, conn) && s.send(countingWriter{conn, &s.sent}, asked, true) != nil {
				return
			}
		}
	})
}

func (s *site) count() { s.intercept(func(want, net.Conn) bool { return false }) }

func noise(seed int) io.Reader { return rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}) }

func content(seed, size int) []byte {
	data := make([]byte, size)
	ok(noise(seed).Read(data))
	return data
}

func (s *site) put(seed, size int) blob.Ref {
	return ok(s.cfg.Blobs.Put(io.LimitReader(noise(seed), int64(size))))
}

func (s *site) putMany(n, size int) (refs []blob.Ref) {
	for seed := range n {
		refs = append(refs, s.put(seed, size))
	}
	return refs
}

// moves fetches refs, and returns how many bytes that took.
func (s *site) moves(from string, refs ...blob.Ref) int64 {
	s.t.Helper()
	missing, moved, err := s.Fetch(s.t.Context(), from, refs)
	if err != nil || missing != nil {
		s.t.Errorf("Fetch: missing %v, error %v", missing, err)
	}
	return moved
}

// gets checks that fetching refs puts their true content on disk.
func (s *site) gets(from string, refs ...blob.Ref) {
	s.t.Helper()
	if s.moves(from, refs...); s.t.Failed() {
		return
	}
	for _, ref := range blob.Files(refs...) {
		f := ok(s.cfg.Blobs.Open(ref))
		if got := ok(blob.SumOf(f)); got.Sum != ref.Sum {
			s.t.Errorf("file %s has the sum %s", ref.Sum, got.Sum)
		}
		f.Close()
	}
}

func (s *site) fails(from, want string, refs ...blob.Ref) {
	s.t.Helper()
	if _, _, err := s.Fetch(s.t.Context(), from, refs); err == nil || !strings.Contains(err.Error(), want) {
		s.t.Fatalf("got error %v, want one with %q", err, want)
	}
}

// sentAbout checks how much content was served. Each answer adds a few bytes.
func (s *site) sentAbout(want int64) {
	s.t.Helper()
	if got := s.sent.Load(); got < want || got > want+want/100 {
		s.t.Fatalf("%d bytes were served, want about %d", got, want)
	}
}

func TestFetchesWhatIsNotStored(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	source.count()
	refs := source.putMany(3*window, 5000)
	sink.put(0, 5000)
	sink.gets("source", slices.Concat(refs, refs, []blob.Ref{{}, blob.Inline([]byte("small"))})...)
	sink.gets("source", refs...)
	source.sentAbout((3*window - 1) * 5000)
}

func TestManyFilesOfMixedSizes(t *testing.T) {
	source, sink := pair(t)
	refs := source.putMany(3*maxBatch+5, 100)
	sink.gets("source", slices.Insert(refs, window+3, source.put(1, smallFile))...)
}

func TestMissing(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	there, here, resized := source.put(1, 100), sink.put(2, 100), source.put(3, 100)
	resized.Size++
	nowhere := ok(blob.SumOf(strings.NewReader("nowhere")))
	for _, c := range []struct {
		from string
		want []blob.Sum
	}{
		{"sink", []blob.Sum{nowhere.Sum, resized.Sum, there.Sum}},
		{"source", []blob.Sum{nowhere.Sum, resized.Sum}},
	} {
		missing, _, err := sink.Fetch(t.Context(), c.from, []blob.Ref{nowhere, here, resized, nowhere, there})
		if err != nil || !slices.Equal(missing, c.want) {
			t.Errorf("from %s: missing %v, error %v; want %v", c.from, missing, err, c.want)
		}
	}
	sink.gets("sink", there)
	there.Size--
	if missing, _, err := sink.Fetch(t.Context(), "source", []blob.Ref{there}); err != nil || len(missing) != 1 {
		t.Errorf("a stored file under a wrong size: missing %v, error %v", missing, err)
	}
	sink.fails("source", "malformed", blob.Ref{Sum: "../key", Size: 1})
	sink.fails("nobody", "not another member", nowhere)
}

func TestConcurrentCallsFetchEachFileOnce(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	source.count()
	refs := source.putMany(60, 20_000)
	var calls sync.WaitGroup
	for seed := range uint64(3 * maxStreams) {
		mine := slices.Clone(refs)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(mine), func(i, j int) { mine[i], mine[j] = mine[j], mine[i] })
		calls.Go(func() { sink.gets("source", mine...) })
	}
	calls.Wait()
	source.sentAbout(60 * 20_000)
}

func TestAWaitingCallTakesOverFromOneThatIsCancelled(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	ref := source.put(1, 1000)
	asked := make(chan struct{})
	var wants atomic.Int32
	source.intercept(func(want, net.Conn) bool {
		first := wants.Add(1) == 1
		if first {
			close(asked)
		}
		return first
	})
	ctx, cancel := context.WithCancel(t.Context())
	var second sync.WaitGroup
	second.Go(func() {
		<-asked
		time.AfterFunc(20*time.Millisecond, cancel)
		sink.gets("source", ref)
	})
	if _, _, err := sink.Fetch(ctx, "source", []blob.Ref{ref}); !errors.Is(err, context.Canceled) {
		t.Errorf("got error %v, want a cancellation", err)
	}
	second.Wait()
}

func TestWantsArePipelined(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	refs := source.putMany(window, 100)
	var held []want
	source.intercept(func(asked want, conn net.Conn) bool {
		if held = append(held, asked); len(held) == len(refs) {
			for _, w := range held {
				ok(0, source.send(conn, w, true))
			}
		}
		return true
	})
	sink.gets("source", refs...)
}

func TestAStalledStreamIsGivenUpAndResumed(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	const size, part = 100_000, 60_000
	ref := source.put(1, size)
	source.intercept(func(asked want, conn net.Conn) bool {
		if asked.From == 0 {
			ok(0, mesh.WriteValue(conn, answer{}))
			ok(conn.Write(content(1, size)[:part]))
		}
		return asked.From == 0
	})
	sink.stall = 2 * time.Second
	sink.fails("source", "sent nothing for 2s", ref)
	sink.gets("source", ref)
	source.sentAbout(size - part)
}

func TestADamagedPartIsFetchedAgain(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	for seed, length := range []int{500, 1000, 2000} {
		ref := source.put(seed, 1000)
		sink.begin(ref, make([]byte, length))
		sink.gets("source", ref)
	}
}

func TestABadFileIsRefusedAndTheRestArrive(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	refs := source.putMany(2*window, 1000)
	path := filepath.Join(source.dir, string(refs[0].Sum))
	ok(0, errors.Join(os.Remove(path), os.WriteFile(path, make([]byte, 1000), 0o600)))
	sink.fails("source", blob.ErrMismatch.Error(), refs...)
	if sink.cfg.Blobs.Has(refs[0].Sum) {
		t.Fatal("the wrong content was stored")
	}
	sink.gets("sink", refs[1:]...)
}

func TestBadAnswers(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	ref := source.put(1, 1000)
	for reply, want := range map[string]string{
		"\xff\xff\xff\xff":                         "over the limit",
		"\x00\x00\x00\x01\xc1":                     "malformed",
		"\x00\x00\x00\x0c\x81\xa7refusal\xa2\x1bc": `"\x1bc"`,
		"\x00\x00\x00\x01\x80short":                "the stream broke",
	} {
		source.cfg.Mesh.Handle(protocol, func(_ string, conn net.Conn) {
			ok(mesh.ReadValue[struct{}](conn, maxFrame))
			ok(io.WriteString(conn, reply))
		})
		sink.fails("source", want, ref)
	}
}

func TestBadWantsCostOnlyTheStream(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	ref := source.put(1, 1000)
	for _, bad := range []want{{}, {Sum: "../key", Size: 1}, {Sum: ref.Sum}, {ref.Sum, 1000, -1}, {ref.Sum, 1000, 1001}} {
		conn := ok(sink.cfg.Mesh.Dial(t.Context(), "source", protocol))
		ok(0, mesh.WriteValue(conn, bad))
		if got, err := io.ReadAll(conn); err == nil || len(got) > 0 {
			t.Errorf("%+v got %d bytes and error %v", bad, len(got), err)
		}
	}
	sink.gets("source", ref)
}

func TestRoom(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	ref := source.put(1, roomEvery+1000)
	var looks atomic.Int32
	sink.cfg.Room = func() error {
		if looks.Add(-1) < 0 {
			return errors.New("the disk is full")
		}
		return nil
	}
	sink.gets("source", sink.put(2, 10)) // needs no room
	sink.fails("source", "the disk is full", ref)
	looks.Store(2)
	sink.fails("source", "the disk is full", ref)
	looks.Store(2) // enough only because the first part was kept
	sink.gets("source", ref)
}

func TestStreamsAreBounded(t *testing.T) {
	t.Parallel()
	source, sink := pair(t)
	refs := source.putMany(4*maxServed, 1000)
	var calls sync.WaitGroup
	for _, ref := range refs[1:] {
		calls.Go(func() { sink.gets("source", ref) })
	}
	calls.Wait()

	greedy := source.add("greedy")
	for range maxServed {
		conn := ok(greedy.cfg.Mesh.Dial(t.Context(), "source", protocol))
		ok(0, mesh.WriteValue(conn, want{Sum: refs[0].Sum, Size: 1000}))
		ok(mesh.ReadValue[answer](conn, maxFrame))
	}
	greedy.fails("source", "at most 16 streams", refs[0])
	sink.gets("source", refs[0])
}

func TestThroughARelayUntilRevoked(t *testing.T) {
	t.Parallel()
	hub := newSite(t, "hub", "127.0.0.1:0")
	a, b := hub.add("a"), hub.add("b")
	b.gets("a", a.put(1, 3<<20))

	ok(0, hub.cfg.Mesh.Revoke("b"))
	secret := hub.put(2, 1000)
	b.fails("hub", "cannot fetch", secret)
	if b.cfg.Blobs.Has(secret.Sum) {
		t.Fatal("a revoked site got a file")
	}
}

func TestGoldenFrames(t *testing.T) {
	var got bytes.Buffer
	ok(0, errors.Join(mesh.WriteValue(&got, want{Sum: "ab", Size: 300, From: 2}), mesh.WriteValue(&got, answer{Missing: true, Refusal: "no"})))
	const golden = "00000016" + "83a373756da26162a473697a65cd012ca466726f6d02" + "00000015" + "82a76d697373696e67c3a77265667573616ca26e6f"
	if text := hex.EncodeToString(got.Bytes()); text != golden {
		t.Fatalf("the wire format changed: %s", text)
	}
}

func BenchmarkFetch(b *testing.B) {
	for _, c := range []struct {
		name        string
		files, size int
	}{{"1x1GiB", 1, 1 << 30}, {"64x4MiB", 64, 4 << 20}, {"10000x20kB", 10_000, 20_000}} {
		b.Run(c.name, func(b *testing.B) {
			source, sink := pair(b)
			refs := source.putMany(c.files, c.size)
			b.SetBytes(int64(c.files * c.size))
			var cpu time.Duration
			for b.Loop() {
				b.StopTimer()
				// Removing files would slow the making of new ones, on some file systems.
				sink.cfg.Blobs = ok(blob.Open(b.TempDir()))
				b.StartTimer()
				cpu -= cpuTime()
				sink.moves("source", refs...)
				cpu += cpuTime()
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
		})
	}
}

// cpuTime is that of both sites together.
func cpuTime() time.Duration {
	var used syscall.Rusage
	ok(0, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
