package mesh

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/time/rate"
)

const (
	guestStay       = 20 * time.Second
	maxGuestStreams = 16
)

// gate decides who may connect. It cannot turn away every unknown key, because a member that joined while this node
// was off looks like a stranger until it has shown its certificates. So it lets guests in, few at a time and briefly.
type gate struct {
	mesh        *Mesh
	connections *rate.Limiter
	calls       *rate.Limiter
}

func newGate(m *Mesh) *gate {
	return &gate{mesh: m, connections: rate.NewLimiter(10, 100), calls: rate.NewLimiter(40, 400)}
}

// Only Mesh.dial starts a dial, and it names both the peer and the addresses.
func (*gate) InterceptPeerDial(peer.ID) bool { return true }

// InterceptAddrDial sees an address once its name is resolved. Another owner has no site on this machine's own network
// link, where a cloud keeps its hosts' credentials.
func (g *gate) InterceptAddrDial(id peer.ID, addr ma.Multiaddr) bool {
	roster := g.mesh.trust.Roster()
	if site, ok := roster.Member(id); !ok || site.Owner == roster.Self().Owner {
		return true
	}
	ip, err := manet.ToIP(addr)
	return err != nil || ip.IsGlobalUnicast() || ip.IsLoopback() // a route through a relay has no IP address
}

func (g *gate) InterceptAccept(network.ConnMultiaddrs) bool {
	g.mesh.mu.Lock()
	defer g.mesh.mu.Unlock()
	return g.mesh.started
}

func (g *gate) InterceptSecured(dir network.Direction, id peer.ID, addrs network.ConnMultiaddrs) bool {
	return dir == network.DirOutbound || isLink(addrs.RemoteMultiaddr()) || g.mesh.site(id) != nil ||
		!g.mesh.Expelled() && g.connections.Allow()
}

func (*gate) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }

// seeOut closes a guest's connection when its time is up, unless it has become a member.
func (g *gate) seeOut(c network.Conn) {
	time.AfterFunc(g.mesh.cfg.scaled(guestStay), func() {
		if g.mesh.site(c.RemotePeer()) == nil {
			c.Close()
		}
	})
}

// limitStreams drops a guest that opens more streams than an honest one needs.
func (g *gate) limitStreams(next network.StreamHandler) network.StreamHandler {
	return func(s network.Stream) {
		if c := s.Conn(); g.mesh.site(c.RemotePeer()) == nil && c.Stat().NumStreams > maxGuestStreams {
			c.Close()
			return
		}
		next(s)
	}
}

// mayCall reports whether id may greet or ask to join now.
func (g *gate) mayCall(id peer.ID) bool { return g.mesh.site(id) != nil || g.calls.Allow() }

// memberHost is the host as every protocol but greeting and joining sees it, gossipsub and the relay included. It
// serves only members, opens streams only to those that have accepted our greeting, and never dials.
type memberHost struct {
	host.Host
	mesh *Mesh
}

func (h memberHost) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.mesh.handle(id, func(_ *site, s network.Stream) { handler(s) })
}

func (h memberHost) SetStreamHandlerMatch(id protocol.ID, _ func(protocol.ID) bool, handler network.StreamHandler) {
	h.SetStreamHandler(id, handler)
}

func (h memberHost) Connect(context.Context, peer.AddrInfo) error { return network.ErrNoConn }

func (h memberHost) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	m, greeted := h.mesh, false
	if err := m.await(ctx, func() bool {
		greeted = m.sites[id] != nil && m.sites[id].greeted
		return greeted || !m.isConnected(id)
	}); err != nil {
		return nil, err
	}
	if !greeted {
		return nil, fmt.Errorf("open a stream to %s: %w", id, network.ErrNoConn)
	}
	return m.newStream(ctx, id, protocols...)
}

// handle serves a protocol to members.
func (m *Mesh) handle(id protocol.ID, handler func(*site, network.Stream)) {
	m.host.SetStreamHandler(id, func(s network.Stream) {
		if from := m.site(s.Conn().RemotePeer()); from != nil {
			handler(from, s)
		} else {
			abort(s)
		}
	})
}

// newStream opens a stream on a connection that exists, to a member or not.
func (m *Mesh) newStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	return m.host.NewStream(network.WithNoDial(ctx, "only the site's keeper dials"), id, protocols...)
}

// abort resets a stream. That fails only if the connection is gone, which has the same effect.
func abort(s network.MuxedStream) { _ = s.Reset() }
