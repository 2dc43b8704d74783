package mesh

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	packetProtocol   = "/souk/memberlist/packet/1"
	exchangeProtocol = "/souk/memberlist/stream/1"
	maxPacket        = 4 << 10  // memberlist fills 1,400 bytes
	maxQueuedPackets = 64 << 10 // bytes, for each site
	rejoinEvery      = 5 * time.Second
)

// nowhere is the address that every node gives memberlist, which insists on one. Traffic is routed by node name, which
// is the peer id, and nothing is ever sent to this address.
var nowhere = &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

// liveness runs memberlist over libp2p streams, as its transport and its delegates. Any member can forge memberlist's
// messages, so its word is a hint: it makes us test a connection, and it keeps a site that others see from being Dead.
type liveness struct {
	mesh    *Mesh
	list    *memberlist.Memberlist
	packets chan *memberlist.Packet
	streams chan net.Conn
	review  signal
}

func (m *Mesh) openLiveness() error {
	l := &liveness{mesh: m, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn), review: newSignal()}
	cfg := memberlist.DefaultLANConfig()
	cfg.Name, cfg.RequireNodeNames = m.id.String(), true
	cfg.Transport, cfg.Events, cfg.Alive = l, l, l
	cfg.Logger = slog.NewLogLogger(m.log.Handler(), slog.LevelDebug)
	second := m.cfg.scaled(time.Second)
	cfg.ProbeInterval, cfg.ProbeTimeout, cfg.GossipInterval = 2*second, second, second
	cfg.GossipToTheDeadTime = 30 * second
	cfg.SuspicionMult, cfg.SuspicionMaxTimeoutMult = 3, 2
	cfg.AwarenessMaxMultiplier = 2 // or it slows eightfold just when many sites are gone
	cfg.EnableCompression = false
	var err error
	if l.list, err = memberlist.Create(cfg); err != nil {
		return err
	}
	m.hints = l
	m.handle(packetProtocol, l.servePackets)
	m.handle(exchangeProtocol, func(from *site, s network.Stream) {
		select {
		case l.streams <- streamConn{s}:
		case <-from.ctx.Done():
			abort(s)
		}
	})
	return nil
}

// keep joins memberlist to each connected site that it lacks. Left alone, it never heals a long partition.
func (l *liveness) keep() {
	m := l.mesh
	for l.review.wait(m.ctx, m.cfg.scaled(rejoinEvery)) {
		for _, s := range m.greeted() {
			var seen bool
			if s.update(func() { seen = s.seen }); seen {
				continue
			}
			if _, err := l.list.Join([]string{s.ID.String() + "/" + nowhere.String()}); err != nil {
				m.log.Debug("memberlist could not join", "site", s.Name, "error", err)
			}
		}
	}
}

func (l *liveness) site(nodeName string) *site {
	id, _ := peer.Decode(nodeName) // a bad name is no site's id
	return l.mesh.site(id)
}

var errNotMember = errors.New("not a member of this grid")

func (l *liveness) NotifyAlive(node *memberlist.Node) error {
	if node.Name != l.mesh.id.String() && l.site(node.Name) == nil {
		return errNotMember
	}
	return nil
}

func (l *liveness) NotifyJoin(node *memberlist.Node) {
	if s := l.site(node.Name); s != nil {
		s.update(func() { s.seen = true })
	}
}

func (l *liveness) NotifyLeave(node *memberlist.Node) {
	if s := l.site(node.Name); s != nil {
		s.update(func() { s.seen = false })
		go s.watch()
	}
}

func (*liveness) NotifyUpdate(*memberlist.Node) {}

func (l *liveness) servePackets(from *site, s network.Stream) {
	defer abort(s)
	for {
		packet, err := readFrame(s, maxPacket)
		if err != nil || from.pace.packets.Wait(from.ctx) != nil {
			return
		}
		select {
		case l.packets <- &memberlist.Packet{Buf: packet, From: nowhere, Timestamp: time.Now()}:
		case <-from.ctx.Done():
			return
		}
	}
}

func (l *liveness) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	if s := l.site(to.Name); s != nil && l.mesh.isConnected(s.ID) {
		s.packets.put(append([]byte(nil), packet...))
	}
	return time.Now(), nil
}

func (l *liveness) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	s := l.site(to.Name)
	if s == nil {
		return nil, errNotMember
	}
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	stream, err := l.mesh.members.NewStream(ctx, s.ID, exchangeProtocol)
	if err != nil {
		return nil, err
	}
	return streamConn{stream}, nil
}

func (*liveness) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return nowhere.IP, nowhere.Port, nil
}

// An address without a node name leads nowhere.
func (*liveness) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNotMember }
func (*liveness) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNotMember }

func (l *liveness) PacketCh() <-chan *memberlist.Packet { return l.packets }
func (l *liveness) StreamCh() <-chan net.Conn           { return l.streams }
func (*liveness) Shutdown() error                       { return nil }
