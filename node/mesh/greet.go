package mesh

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/trust"
)

const (
	greetProtocol = "/souk/greet/1"
	greetTimeout  = 30 * time.Second
	// farewellTimeout is how long a revoked site's connection stays, good for nothing, so that it can be told.
	farewellTimeout = time.Second

	// A guest has only a chain to show, and every record costs a signature check. A member may bring revocations.
	maxGuestGreeting = 16 << 10
	maxGreeting      = 256 << 10
	maxNews          = 8 << 20
)

// greeting opens the exchange. It may come from a guest.
type greeting struct {
	Records []trust.Record `msgpack:"records"` // the caller's chain
}

// welcome answers a greeting. A guest gets no digests.
type welcome struct {
	Member    bool           `msgpack:"member"`
	Roster    []byte         `msgpack:"roster,omitempty"`
	Addresses []byte         `msgpack:"addresses,omitempty"`
	Dismissal []trust.Record `msgpack:"dismissal,omitempty"`
}

// news ends the exchange. Records and addresses are left out if the digests matched.
type news struct {
	Records   []trust.Record `msgpack:"records,omitempty"`
	Addresses []trust.Record `msgpack:"addresses,omitempty"`
	Report    *report        `msgpack:"report,omitempty"`
}

// greet proves our membership to a site and tells it what we know. News flows one way; the site greets us likewise.
// accepted is called before the news goes out, so a site that has our news knows that it is alive to us.
func (m *Mesh) greet(s *site, accepted func()) error {
	stream, err := m.newStream(s.ctx, s.ID, greetProtocol)
	if err != nil {
		return err
	}
	defer bound(s.ctx, stream, greetTimeout)()
	answer, err := ask[welcome](stream, greeting{Records: m.trust.Roster().Chain(m.id)}, maxNews)
	if err != nil {
		return err
	}
	if !answer.Member {
		m.learn(answer.Dismissal)
		return errors.New("the site does not count us as a member")
	}
	accepted()
	update := news{Report: m.reports.latest.Load()}
	if roster := m.trust.Roster(); !bytes.Equal(answer.Roster, roster.Digest()) {
		update.Records = roster.Records()
	}
	if !bytes.Equal(answer.Addresses, m.book.digest()) {
		update.Addresses = m.book.records()
	}
	if err := WriteValue(stream, update); err != nil {
		return err
	}
	return awaitClose(stream)
}

// awaitClose returns once the other end has read all and closed the stream.
func awaitClose(s io.Reader) error {
	if _, err := s.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (m *Mesh) serveGreeting(stream network.Stream) {
	id := stream.Conn().RemotePeer()
	if !m.gate.mayCall(id) {
		abort(stream)
		return
	}
	defer bound(m.ctx, stream, greetTimeout)()
	limit := maxGuestGreeting
	if s := m.site(id); s != nil {
		limit = maxGreeting
		_ = s.pace.greetings.Wait(s.ctx) // A site that is revoked meanwhile is told so below.
	}
	hello, err := ReadValue[greeting](stream, limit)
	if err != nil {
		abort(stream)
		return
	}
	m.learn(hello.Records)
	s, roster := m.site(id), m.trust.Roster()
	if s == nil {
		// A guest that does not wait for the answer loses only the answer.
		_ = WriteValue(stream, welcome{Dismissal: roster.Dismissal(id, hello.Records)})
		return
	}
	s.wake.raise()
	update, err := ask[news](stream, welcome{Member: true, Roster: roster.Digest(), Addresses: m.book.digest()}, maxNews)
	if err != nil {
		abort(stream)
		return
	}
	m.learn(update.Records)
	if m.learnAddresses(update.Addresses); len(update.Addresses) > 0 {
		m.relays.review.raise() // they may hold what this node announced in an earlier life, which it must outbid
	}
	s.update(func() { s.greetsUs = m.isConnected(id) })
	stream.Close() // OnReport may take its time
	if update.Report != nil {
		m.reports.deliver(s, *update.Report)
	}
}

// dismiss cuts off a site that is no longer a member, and tells it why in a last greeting.
func (m *Mesh) dismiss(s *site) {
	conns := m.swarm().ConnsToPeer(s.ID)
	for _, c := range conns {
		defer c.Close()
		for _, stream := range c.GetStreams() {
			abort(stream)
		}
	}
	records := m.trust.Roster().Dismissal(s.ID, s.chain)
	if len(records) == 0 {
		return
	}
	m.log.Info("site is no longer a member", "site", s.Name)
	ctx, cancel := context.WithTimeout(m.ctx, farewellTimeout)
	defer cancel()
	if stream, err := m.newStream(ctx, s.ID, greetProtocol); err == nil {
		defer bound(ctx, stream, farewellTimeout)()
		// If this fails, the site is told when it next greets a member.
		_, _ = ask[welcome](stream, greeting{Records: records}, maxGreeting)
	}
}
