package mesh

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/souk/souk/node/trust"
)

const fileProtocol = "/test/files/1"

// raw opens a stream with none of the mesh's checks on our side, writes data, and returns all that comes back.
func (n *node) raw(to *node, id protocol.ID, data []byte) ([]byte, error) {
	n.t.Helper()
	stream := value(n.newStream(n.t.Context(), to.id, id))
	defer abort(stream)
	must(n.t, stream.SetDeadline(time.Now().Add(patience)))
	_, _ = stream.Write(data) // the other end may have hung up already
	return io.ReadAll(stream)
}

func frame(payload []byte) []byte {
	var b bytes.Buffer
	value(0, writeFrame(&b, payload))
	return b.Bytes()
}

func framed[T any](v T) []byte {
	var b bytes.Buffer
	value(0, WriteValue(&b, v))
	return b.Bytes()
}

// memberProtocols returns all that n serves, but for what a guest may use.
func (n *node) memberProtocols() []protocol.ID {
	return slices.DeleteFunc(n.host.Mux().Protocols(), func(id protocol.ID) bool {
		return id == greetProtocol || id == joinProtocol || strings.HasPrefix(string(id), "/ipfs/id/")
	})
}

// outsider turns a node into one that will not take no for an answer: it accepts every stream, and notes it.
func (n *node) outsider() (offered func() []protocol.ID) {
	var mu sync.Mutex
	var seen []protocol.ID
	for _, id := range n.memberProtocols() {
		n.host.SetStreamHandler(id, func(s network.Stream) {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, id)
			abort(s)
		})
	}
	return func() []protocol.ID {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

// getsNothing connects n to a member and checks that no protocol serves it, and that nothing is sent to it.
func (n *node) getsNothing(member, witness *node) {
	t := n.t
	t.Helper()
	member.Handle(fileProtocol, func(_ string, s net.Conn) { _, _ = io.WriteString(s, "a file") })
	n = n.stop()() // or a node that was just expelled would close the new connection with the old ones
	offered := n.outsider()
	must(t, n.dial(t.Context(), member.id, dialable([]string{member.Addr()})))

	hello, _ := n.raw(member, greetProtocol, framed(greeting{Records: n.trust.Roster().Chain(n.id)}))
	if answer := value(ReadValue[welcome](bytes.NewReader(hello), maxNews)); answer.Member || answer.Roster != nil || answer.Addresses != nil {
		t.Errorf("%s was welcomed: %+v", n.name(), answer)
	}
	for _, id := range member.memberProtocols() {
		if got, err := n.raw(member, id, frame([]byte("intrusion"))); err == nil || len(got) > 0 {
			t.Errorf("%s gave %s %q and the error %v", id, n.name(), got, err)
		}
	}
	member.Send(n.name(), []byte("secret"))
	converse(t, member, witness)
	if messages, _ := member.heard(); slices.Contains(messages, n.name()+":intrusion") || len(offered()) > 0 {
		t.Errorf("the member heard %q and opened %v", messages, offered())
	}
}

func TestOutsidersGetNothing(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	used := a.token(Ordinary)
	witness := start(t, "witness", noPort)
	must(t, witness.Join(t.Context(), used))
	expired := value(a.Invite(Ordinary, time.Millisecond))
	guessed := value(trust.ParseToken(a.token(Ordinary)))
	guessed.Secret[0]++

	start(t, "uninvited", noPort).getsNothing(a, witness)
	for token, reason := range map[string]string{used: "already used", expired: "expired at", value(guessed.Encode()): "no such invitation"} {
		n := start(t, "n", noPort)
		refused(t, n.Join(t.Context(), token), reason)
		n.getsNothing(a, witness)
	}

	revoked := a.add("revoked", noPort, Admin)
	restart := revoked.stop()
	must(t, a.Revoke("revoked"))
	revoked = restart()
	revoked.awaitExpulsion()
	revoked.getsNothing(a, witness)
	refused(t, revoked.Join(t.Context(), a.token(Ordinary)), "no longer accepted")
	if got := a.Members(); len(got) != 2 {
		t.Fatalf("the members are %v", got)
	}
}

func TestGuestsAreSeenOut(t *testing.T) {
	t.Parallel()
	a := startWith(t, Config{Home: t.TempDir(), Name: "a", Listen: anyPort, speedup: 10})
	b, guest := a.add("b", noPort, Ordinary), start(t, "guest", noPort)
	kept := b.directConn(a.id)
	must(t, guest.dial(t.Context(), a.id, dialable([]string{a.Addr()})))
	eventually(t, "the guest is gone", func() bool { return !guest.isConnected(a.id) })
	if kept.IsClosed() {
		t.Fatal("a guest that had joined was seen out too")
	}
}

func TestAGuestMayHoldFewStreamsAndSayLittle(t *testing.T) {
	t.Parallel()
	a, guest := start(t, "a", anyPort), start(t, "guest", noPort)
	must(t, guest.dial(t.Context(), a.id, dialable([]string{a.Addr()})))
	long := greeting{Records: []trust.Record{{Body: make([]byte, maxGuestGreeting)}}}
	if got, err := guest.raw(a, greetProtocol, framed(long)); err == nil {
		t.Errorf("a long greeting got the answer %q", got)
	}
	conn := guest.directConn(a.id)
	for range 2 * maxGuestStreams {
		_, _ = conn.NewStream(t.Context())
	}
	ctx, cancel := context.WithTimeout(t.Context(), guestStay/2)
	defer cancel()
	must(t, guest.await(ctx, conn.IsClosed))
}

func TestABadFrameCostsOnlyItsStream(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	b := a.add("b", noPort, Ordinary)
	converse(t, a, b)
	conn := b.directConn(a.id)
	oversized := []byte{0xff, 0xff, 0xff, 0xff}
	hugeList := frame([]byte("\x81\xa7records\xdd\xff\xff\xff\xff"))
	for id, inputs := range map[protocol.ID][][]byte{
		greetProtocol:   {oversized, hugeList, frame(nil), slices.Concat(framed(greeting{}), hugeList)},
		joinProtocol:    {oversized, hugeList, framed(trust.Request{})},
		messageProtocol: {oversized, frame([]byte(poison))},
		packetProtocol:  {slices.Concat(frame(nil), frame([]byte("\x07\xff")), oversized)},
	} {
		for _, input := range inputs {
			if _, err := b.raw(a, id, input); !isReset(err) {
				t.Errorf("%s answered %q with the error %v, want a reset", id, input, err)
			}
		}
	}
	// The libraries' protocols end the stream in their own ways.
	for _, id := range a.memberProtocols() {
		if _, err := b.raw(a, id, bytes.Repeat(oversized, 100)); err != nil && !isReset(err) {
			t.Errorf("%s: %v", id, err)
		}
	}
	converse(t, a, b)
	if conn.IsClosed() {
		t.Fatal("the connection was closed")
	}
}

func isReset(err error) bool { return errors.Is(err, network.ErrReset) }

func TestUnknownFieldsAreIgnored(t *testing.T) {
	t.Parallel()
	type novelty map[string][]float64
	type newReport struct {
		Number  uint64 `msgpack:"number"`
		Payload string `msgpack:"payload"`
		Extra   novelty
	}
	extra := novelty{"x": {1.5}}
	a, b := start(t, "a", anyPort), start(t, "b", noPort)
	token := value(trust.ParseToken(a.token(Ordinary)))
	must(t, b.dial(t.Context(), a.id, dialable([]string{a.Addr()})))
	reply := value(b.raw(a, joinProtocol, framed(struct {
		trust.Request `msgpack:",inline"`
		Extra         novelty
	}{b.trust.Request(token), extra})))
	must(t, b.adopt(token.Grid, value(ReadValue[admission](bytes.NewReader(reply), maxNews))))
	b.awaitState("a", "alive")

	value(b.raw(a, greetProtocol, slices.Concat(
		framed(map[string]novelty{"extra": extra}),
		framed(map[string]newReport{"extra": {}, "report": {1, "new", extra}}))))
	a.awaitReport("b:new")
}
