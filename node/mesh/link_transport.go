package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
)

// flushTimeout is how long a link that we close has to write out its last bytes.
const flushTimeout = time.Second

// linkTransport brings byte streams into the swarm. It dials nothing. It is its own listener, which "accepts" each
// finished link, at both ends.
type linkTransport struct {
	upgrader transport.Upgrader
	count    atomic.Uint64
	ready    chan transport.CapableConn
	closed   context.Context
	close    context.CancelFunc
}

func newLinkTransport(upgrader transport.Upgrader) *linkTransport {
	t := &linkTransport{upgrader: upgrader, ready: make(chan transport.CapableConn)}
	t.closed, t.close = context.WithCancel(context.Background())
	return t
}

// linkAddr labels a link. It starts with an IP address only because the relay counts reservations by one.
func linkAddr(n uint64) ma.Multiaddr {
	return ma.StringCast(fmt.Sprintf("/ip4/127.0.0.1/memory/%d", n))
}

func isLink(addr ma.Multiaddr) bool { return hasProtocol(addr, ma.P_MEMORY) }

func (*linkTransport) Dial(context.Context, ma.Multiaddr, peer.ID) (transport.CapableConn, error) {
	return nil, errors.ErrUnsupported
}

func (t *linkTransport) Listen(ma.Multiaddr) (transport.Listener, error) { return t, nil }

func (*linkTransport) CanDial(ma.Multiaddr) bool { return false }
func (*linkTransport) Protocols() []int          { return []int{ma.P_MEMORY} }
func (*linkTransport) Proxy() bool               { return false }
func (*linkTransport) Addr() net.Addr            { return peerAddr("link") }
func (*linkTransport) Multiaddr() ma.Multiaddr   { return linkAddr(0) }

func (t *linkTransport) Accept() (transport.CapableConn, error) {
	select {
	case c := <-t.ready:
		return c, nil
	case <-t.closed.Done():
		return nil, transport.ErrListenerClosed
	}
}

func (t *linkTransport) Close() error {
	t.close()
	return nil
}

// linkConn is a byte stream as a connection. It is one end of a net.Pipe, which adds the deadlines that a command's
// pipes may lack, and can be closed even while a read of the stream cannot be interrupted.
type linkConn struct {
	net.Conn
	addr   ma.Multiaddr
	broken <-chan struct{} // closed when the stream has ended, or all that was written before Close has gone out
	closed <-chan struct{} // closed by Close, even if the stream hangs
	close  func()
}

func (t *linkTransport) wrap(stream io.ReadWriter) linkConn {
	near, far := net.Pipe()
	broken := make(chan struct{})
	end := sync.OnceFunc(func() {
		far.Close()
		close(broken)
	})
	pump := func(to io.Writer, from io.Reader) {
		defer end()
		_, _ = io.Copy(to, from) // however it ends, the link is over
	}
	go pump(stream, far)
	go pump(far, stream)
	open, shut := context.WithCancel(context.Background())
	return linkConn{Conn: near, addr: linkAddr(t.count.Add(1)), broken: broken, closed: open.Done(), close: shut}
}

func (c linkConn) Close() error {
	c.close()
	return c.Conn.Close()
}

func (c linkConn) LocalMultiaddr() ma.Multiaddr  { return linkAddr(0) }
func (c linkConn) RemoteMultiaddr() ma.Multiaddr { return c.addr }

// secure runs encryption and the multiplexer over c, as over TCP, and checks that the far end holds the key of id.
func (t *linkTransport) secure(ctx context.Context, c linkConn, caller bool, id peer.ID) (transport.CapableConn, error) {
	direction := network.DirInbound
	if caller {
		direction = network.DirOutbound
	}
	return t.upgrader.Upgrade(ctx, t, c, direction, id, &network.NullScope{})
}
