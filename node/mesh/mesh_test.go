package mesh

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

func TestJoinLeavesBothAlive(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	a.Publish([]byte("before"))
	b := a.add("b", noPort, Ordinary)
	if a.sees("b") != "alive" || b.sees("a") != "alive" {
		t.Fatalf("after Join, a has %v and b has %v", a.Members(), b.Members())
	}
	if self := b.Self(); self.Owner != "a" || self.Admin || !self.Self || b.Addr() != "" {
		t.Fatalf("b is %+v at %q", self, b.Addr())
	}
	b.awaitReport("a:before")
	converse(t, a, b)
}

func TestMessagesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	b := a.add("b", noPort, Ordinary)
	var want []string
	for i := range 5000 {
		payload := fmt.Sprint(i)
		switch i {
		case 100:
			payload = strings.Repeat("x", MaxMessage)
		case 200:
			payload = ""
		}
		a.Send("b", []byte(payload))
		want = append(want, "a:"+payload)
	}
	b.awaitMessage("a:4999")
	if got, _ := b.heard(); !slices.Equal(got, want) {
		t.Fatalf("got %d messages, or another order; want %d", len(got), len(want))
	}
}

func TestPortlessSitesMeetThroughAMember(t *testing.T) {
	t.Parallel()
	hub := start(t, "hub", anyPort)
	a, b := hub.add("a", noPort, Ordinary), hub.add("b", noPort, Ordinary)
	converse(t, hub, a, b)

	// Far more than libp2p lets through a relay by default.
	const size = 4 << 20
	b.Handle("/test/1", func(from string, s net.Conn) { _, _ = io.WriteString(s, strings.Repeat(from, size)) })
	conn, err := a.Dial(t.Context(), "b", "/test/1")
	must(t, err)
	got, err := io.ReadAll(conn)
	if must(t, err); string(got) != strings.Repeat("a", size) {
		t.Fatalf("read %d bytes, want %d times the caller's name", len(got), size)
	}

	restart := hub.stop()
	a.awaitState("b", "suspect")
	converse(t, restart(), a, b)
}

func TestRestartsReconnect(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	b := a.add("b", noPort, Ordinary)
	id := a.Self().ID

	restart := a.stop()
	b.awaitState("a", "suspect")
	a = restart()
	converse(t, a, b)
	if a.Self().ID != id {
		t.Fatal("the key changed")
	}

	restartA, restartB := a.stop(), b.stop()
	b = restartB()
	converse(t, restartA(), b)
}

func TestPortlessInviter(t *testing.T) {
	t.Parallel()
	hub := start(t, "hub", anyPort)
	laptop := hub.add("laptop", noPort, Admin)
	c := laptop.add("c", noPort, Ordinary)
	if laptop.sees("c") != "alive" || c.sees("laptop") != "alive" {
		t.Fatalf("after Join, laptop has %v and c has %v", laptop.Members(), c.Members())
	}
	converse(t, hub, laptop, c)

	token := laptop.token(Ordinary)
	laptop.stop()
	hub.awaitState("laptop", "suspect")
	refused(t, start(t, "d", noPort).Join(t.Context(), token), "not in touch with the inviter")
}

func TestATakenPortIsRefused(t *testing.T) {
	t.Parallel()
	_, err := Open(Config{Home: t.TempDir(), Name: "b", Listen: start(t, "a", anyPort).Addr()})
	refused(t, err, "address already in use")
}

func BenchmarkOpenAndStart(b *testing.B) {
	cfg := Config{Home: b.TempDir(), Name: "a", Listen: anyPort}
	for b.Loop() {
		m := value(Open(cfg))
		m.Start()
		must(b, m.Close())
	}
}

func BenchmarkRejoin(b *testing.B) {
	a := start(b, "a", anyPort).add("b", noPort, Ordinary)
	for b.Loop() {
		a = a.stop()()
		a.awaitMutual(b.Context(), value(a.named("a")).ID)
	}
}
