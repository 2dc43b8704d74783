package mesh

import (
	"context"
	"fmt"
	"net"

	"github.com/libp2p/go-libp2p/core/network"
	libp2p "github.com/libp2p/go-libp2p/core/protocol"
)

// Handle serves a protocol, such as "/souk/files/1", to members. Each stream has a goroutine, and is closed when the
// handler returns or its site is revoked.
func (m *Mesh) Handle(protocol string, handler func(from string, s net.Conn)) {
	m.handle(libp2p.ID(protocol), func(from *site, s network.Stream) {
		defer s.Close()
		handler(from.Name, streamConn{s})
	})
}

// Dial opens a stream to a member's handler. It waits a few seconds for a site that is not connected. ctx bounds the
// opening alone.
func (m *Mesh) Dial(ctx context.Context, site, protocol string) (net.Conn, error) {
	s, err := m.named(site)
	if err != nil {
		return nil, err
	}
	stream, err := s.open(ctx, libp2p.ID(protocol))
	if err != nil {
		return nil, fmt.Errorf("cannot reach site %s: %w", site, err)
	}
	return streamConn{stream}, nil
}

// Abort ends a stream from Dial or Handle at both ends, and drops what is unread. Close would leave the other end
// blocked if it is still writing.
func Abort(stream net.Conn) { abort(stream.(streamConn)) }

// streamConn is a stream as a net.Conn.
type streamConn struct{ network.Stream }

func (c streamConn) LocalAddr() net.Addr  { return peerAddr(c.Conn().LocalPeer().String()) }
func (c streamConn) RemoteAddr() net.Addr { return peerAddr(c.Conn().RemotePeer().String()) }

type peerAddr string

func (peerAddr) Network() string  { return "souk" }
func (a peerAddr) String() string { return string(a) }
