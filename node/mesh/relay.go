package mesh

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	wantedRelays = 4
	maxRelays    = 32
	// A reservation ends with its connection. The client holds the relay's expiry date against its own clock, so the
	// lifetime must dwarf any difference between clocks.
	reservationLife = 365 * 24 * time.Hour
	renewAfter      = time.Hour
	reviewEvery     = 10 * time.Second
	// A relay holds two buffers for every pair of sites that meet through it.
	circuitBuffer = 16 << 10
)

// relays makes this node a relay for other members, and reachable through some of them. A node with a port reserves
// too: it cannot know whether a firewall lets anyone in.
type relays struct {
	mesh    *Mesh
	service *relay.Relay
	review  signal
	held    map[peer.ID]reservation // only keep touches it
}

type reservation struct {
	conn network.Conn
	made time.Time
}

func (m *Mesh) openRelays() error {
	if err := client.AddTransport(m.members, m.links.upgrader); err != nil {
		return err
	}
	r := &relays{mesh: m, review: newSignal(), held: map[peer.ID]reservation{}}
	var err error
	// No limit on a circuit's time or bytes: gossipsub and streams refuse a limited connection.
	r.service, err = relay.New(m.members, relay.WithACL(r), relay.WithResources(relay.Resources{
		ReservationTTL: reservationLife, BufferSize: circuitBuffer, MaxCircuits: maxSites,
		MaxReservations: maxSites, MaxReservationsPerIP: maxSites, MaxReservationsPerASN: maxSites,
	}))
	if err == nil {
		m.relays = r
	}
	return err
}

func (r *relays) AllowReserve(id peer.ID, _ ma.Multiaddr) bool { return r.mesh.site(id) != nil }

func (r *relays) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	return r.mesh.site(from) != nil && r.mesh.site(to) != nil
}

// keep holds reservations and announces them, along with any change in the machine's own addresses.
func (r *relays) keep() {
	m := r.mesh
	for r.review.wait(m.ctx, reviewEvery) {
		r.reserve()
		var ids [][]byte
		for _, id := range slices.Sorted(maps.Keys(r.held)) {
			ids = append(ids, []byte(id))
		}
		if err := m.announce(ids); err != nil {
			m.log.Warn("cannot announce this site's addresses", "error", err)
		}
	}
}

func (r *relays) reserve() {
	m := r.mesh
	maps.DeleteFunc(r.held, func(_ peer.ID, held reservation) bool {
		return held.conn.IsClosed() || time.Since(held.made) > renewAfter
	})
	// A member with a port is of more use than one without, and an owner's nodes all prefer the same ones.
	var withPort, others []network.Conn
	for _, s := range m.helpers() {
		switch c := m.directConn(s.ID); {
		case c == nil:
		case len(m.book.get(s.ID).Addrs) > 0:
			withPort = append(withPort, c)
		default:
			others = append(others, c)
		}
	}
	for rank, c := range slices.Concat(withPort, others) {
		id := c.RemotePeer()
		// The far end of a link may have no other way to the sites behind it.
		wanted := rank < wantedRelays || isLink(c.RemoteMultiaddr())
		if _, held := r.held[id]; held || !wanted || len(r.held) == maxRelays {
			continue
		}
		if err := r.ask(id); err != nil {
			m.log.Debug("a member would not relay for us", "id", id, "error", err)
			continue
		}
		r.held[id] = reservation{conn: c, made: time.Now()}
	}
}

// ask makes one reservation. client.Reserve would wait a minute for a relay that is frozen, whatever its context says.
func (r *relays) ask(id peer.ID) error {
	ctx, cancel := context.WithTimeout(r.mesh.ctx, dialTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := client.Reserve(ctx, r.mesh.members, peer.AddrInfo{ID: id})
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
