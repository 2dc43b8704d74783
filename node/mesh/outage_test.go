package mesh

import (
	"crypto/rand"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"
)

// wire carries bytes like a network that can slow to 250 kB/s, or fail silently. A connection that was frozen never carries any again.
type wire struct {
	t          testing.TB
	down, slow atomic.Bool
}

func (w *wire) freeze() { w.down.Store(true) }
func (w *wire) mend()   { w.down.Store(false) }

func (w *wire) join(a, b io.ReadWriteCloser) {
	carry := func(to, from io.ReadWriteCloser) {
		defer to.Close()
		for buf := make([]byte, 32<<10); ; {
			n, err := from.Read(buf)
			if w.slow.Load() {
				time.Sleep(time.Duration(n) * 4 * time.Microsecond)
			}
			if w.down.Load() {
				<-w.t.Context().Done()
				return
			}
			if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
				return
			}
		}
	}
	go carry(a, b)
	go carry(b, a)
}

// start starts a node that others can dial only through the wire.
func (w *wire) start(name string, speedup int) *node {
	front := value(net.Listen("tcp", anyPort))
	w.t.Cleanup(func() { front.Close() })
	n := startWith(w.t, Config{Home: w.t.TempDir(), Name: name, Listen: anyPort, Announce: []string{front.Addr().String()}, speedup: speedup})
	go func() {
		for {
			in, err := front.Accept()
			if err != nil {
				return
			}
			if out, err := net.Dial("tcp", n.Addr()); err != nil {
				in.Close()
			} else if w.down.Load() {
				in.Close()
				out.Close()
			} else {
				w.join(in, out)
			}
		}
	}()
	return n
}

func (n *node) inMemberlist(count int) func() bool {
	return func() bool { return n.hints.list.NumMembers() == count }
}

func TestALongPartitionHeals(t *testing.T) {
	t.Parallel()
	w := &wire{t: t}
	hub := w.start("hub", 10)
	a, b := hub.add("a", noPort, Ordinary), hub.add("b", noPort, Ordinary)
	converse(t, hub, a, b)
	eventually(t, "memberlist knows all", a.inMemberlist(3))

	w.freeze()
	a.awaitState("hub", "dead")
	a.awaitState("b", "dead")
	hub.awaitState("a", "dead")
	time.Sleep(hub.cfg.scaled(35 * time.Second)) // memberlist forgets the dead
	w.mend()
	converse(t, hub, a, b)
	eventually(t, "memberlist knows all again", a.inMemberlist(3))
}

// Probes wait behind the files on a slow line, so memberlist gives up on a site that is busy sending.
func TestASlowLineIsKept(t *testing.T) {
	t.Parallel()
	w := &wire{t: t}
	a := w.start("a", 4)
	a.Handle(fileProtocol, endless)
	b := a.add("b", noPort, Ordinary)
	eventually(t, "memberlist knows both", b.inMemberlist(2))
	w.slow.Store(true)
	for range 8 {
		stream := value(b.Dial(t.Context(), "a", fileProtocol))
		go func() { _, _ = io.Copy(io.Discard, stream) }()
	}
	conn := b.directConn(a.id)
	eventually(t, "memberlist gives up", b.inMemberlist(1))
	for end := time.Now().Add(b.cfg.scaled(doubtTimeout + quietAfter)); time.Now().Before(end); {
		b.Send("a", []byte("still here"))
		time.Sleep(50 * time.Millisecond)
	}
	if conn.IsClosed() || b.sees("a") != "alive" {
		t.Fatalf("b sees a %s; the connection is closed: %v", b.sees("a"), conn.IsClosed())
	}
}

func endless(_ string, s net.Conn) { _, _ = io.Copy(s, rand.Reader) }

func TestARelayGivesWayToADirectConnection(t *testing.T) {
	t.Parallel()
	hub := startWith(t, Config{Home: t.TempDir(), Name: "hub", Listen: anyPort, speedup: 10})
	firewall := &wire{t: t}
	firewall.freeze()
	a, b := firewall.start("a", 10), hub.add("b", noPort, Ordinary)
	must(t, a.Join(t.Context(), hub.token(Ordinary)))
	converse(t, a, b)
	if b.directConn(a.id) != nil {
		t.Fatal("b got past the firewall")
	}
	firewall.mend()
	eventually(t, "b has only a direct connection", func() bool {
		return b.directConn(a.id) != nil && len(b.swarm().ConnsToPeer(a.id)) == 1
	})
	converse(t, a, b)
}

func TestTheGridRunsWithoutItsFounder(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	admin, b := founder.add("admin", anyPort, Admin), founder.add("b", noPort, Ordinary)
	b.awaitAddress(admin)
	restartFounder := founder.stop()

	restartAdmin, restartB := admin.stop(), b.stop()
	b, admin = restartB(), restartAdmin()
	c := admin.add("c", noPort, Ordinary)
	converse(t, admin, b, c)
	converse(t, restartFounder(), admin, b, c)
}

// As when `souk up --join TOKEN` is run a second time.
func TestJoiningAgainDoesNotWaitForTheInviter(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	founder.awaitAddress(founder.add("hub", anyPort, Ordinary))
	token := founder.token(Ordinary)
	b := start(t, "b", noPort)
	must(t, b.Join(t.Context(), token))
	founder.stop()

	b = b.stop()()
	must(t, b.Join(t.Context(), token))
	// Had it waited for the founder, the founder would be dead by now.
	if b.sees("hub") != "alive" || b.sees("founder") != "suspect" {
		t.Fatalf("after Join, b has %v", b.Members())
	}
}

func TestASiteThatMovesIsFoundAgain(t *testing.T) {
	t.Parallel()
	hub := start(t, "hub", anyPort)
	a := hub.add("a", noPort, Ordinary)
	converse(t, hub, a)
	hub.stop()
	hub = startWith(t, hub.cfg) // on another port, which a cannot know
	token := hub.token(Ordinary)
	must(t, a.Join(t.Context(), token))
	a.awaitAddress(hub)
	converse(t, hub, a.stop()())
	must(t, start(t, "b", noPort).Join(t.Context(), token))
}
