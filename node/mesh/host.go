package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/x/rate"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// maxSites sizes every limit that grows with the grid. All of them may sit behind one IP address.
	maxSites    = 1024
	dialTimeout = 5 * time.Second
	// maxCostlyStreams bounds a peer's streams of each protocol in which one takes megabytes. Memberlist allocates for a
	// million nodes on a header's word.
	maxCostlyStreams = 4
	// relayDelay is the head start that a direct address has over a relay.
	relayDelay = 300 * time.Millisecond
)

// openHost makes a libp2p host that speaks TCP and Noise, and discovers, maps and advertises nothing by itself.
func (m *Mesh) openHost() error {
	resources, err := newResourceManager()
	if err != nil {
		return err
	}
	m.gate = newGate(m)
	m.host, err = libp2p.New(
		libp2p.Identity(m.trust.Key()),
		libp2p.UserAgent("souk"),
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.Transport(func(upgrader transport.Upgrader) *linkTransport {
			m.links = newLinkTransport(upgrader)
			return m.links
		}),
		// Not TLS: libp2p dates its certificates, and refuses a peer whose clock is more than an hour ahead.
		libp2p.Security(noise.ID, noise.New),
		libp2p.NoListenAddrs,
		libp2p.ConnectionGater(m.gate),
		libp2p.BandwidthReporter(ear{mesh: m}),
		libp2p.ResourceManager(resources),
		libp2p.ConnectionManager(connmgr.NullConnMgr{}), // every member is wanted, and the gate sees guests out
		libp2p.AddrsFactory(func([]ma.Multiaddr) []ma.Multiaddr { return nil }),
		libp2p.DisableIdentifyAddressDiscovery(),
		libp2p.ForceReachabilityPrivate(),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
		libp2p.DisableRelay(), // openRelays adds it back, behind the gate
		libp2p.DisableMetrics(),
		libp2p.Ping(false),
		libp2p.SwarmOpts(swarm.WithDialRanker(directFirst), swarm.WithDialTimeout(dialTimeout)),
	)
	if err != nil {
		return errors.Join(fmt.Errorf("start the network: %w", err), resources.Close())
	}
	m.members = memberHost{Host: m.host, mesh: m}
	m.swarm().SetStreamHandler(m.gate.limitStreams(m.swarm().StreamHandler()))
	if err := m.swarm().AddListenAddr(linkAddr(0)); err != nil {
		return err
	}
	if m.cfg.Listen == "" {
		return nil
	}
	if err := m.listen(m.cfg.Listen); err != nil {
		return fmt.Errorf("cannot listen on %q: %w; give --listen a free HOST:PORT of this machine", m.cfg.Listen, err)
	}
	return nil
}

func (m *Mesh) listen(hostPort string) error {
	addr, err := net.ResolveTCPAddr("tcp", hostPort)
	if err != nil {
		return err
	}
	if addr.IP == nil {
		addr.IP = net.IPv4zero
	}
	local, err := manet.FromNetAddr(addr)
	if err != nil {
		return err
	}
	return m.swarm().AddListenAddr(local)
}

// Addr returns the HOST:PORT that the node is bound to, or "" if it has no port.
func (m *Mesh) Addr() string {
	for _, addr := range m.swarm().ListenAddresses() {
		if bound, err := manet.ToNetAddr(addr); err == nil && bound.Network() == "tcp" {
			return bound.String()
		}
	}
	return ""
}

func (m *Mesh) swarm() *swarm.Swarm { return m.host.Network().(*swarm.Swarm) }

func newResourceManager() (network.ResourceManager, error) {
	limits := rcmgr.PartialLimitConfig{
		System:      rcmgr.ResourceLimits{Conns: 4 * maxSites},
		Transient:   rcmgr.ResourceLimits{ConnsInbound: maxSites / 2},
		PeerDefault: rcmgr.ResourceLimits{Conns: 16, Streams: 2 * maxSites, Memory: 1 << 30},
		ProtocolPeer: map[protocol.ID]rcmgr.ResourceLimits{
			greetProtocol: {StreamsInbound: maxCostlyStreams}, exchangeProtocol: {StreamsInbound: maxCostlyStreams},
		},
	}.Build(rcmgr.InfiniteLimits)
	perSecond := rate.Limit{RPS: 100, Burst: maxSites}
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: 2 * maxSites}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: 2 * maxSites}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{SubnetRateLimiter: rate.SubnetLimiter{
			IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: perSecond}},
			IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: perSecond}},
			GracePeriod:      time.Minute,
		}}))
}

// directFirst schedules a dial's attempts. The swarm brings the next one forward when all before it have failed.
func directFirst(addrs []ma.Multiaddr) []network.AddrDelay {
	plan := make([]network.AddrDelay, len(addrs))
	var delay time.Duration
	for i, addr := range addrs {
		plan[i].Addr = addr
		if isRelayed(addr) {
			delay += relayDelay
			plan[i].Delay = delay
		}
	}
	return plan
}

func isRelayed(addr ma.Multiaddr) bool { return hasProtocol(addr, ma.P_CIRCUIT) }

func hasProtocol(addr ma.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == code })
}

// dial connects to id at these addresses and no others. The caller decides how often, so the swarm's back-off is lifted.
func (m *Mesh) dial(ctx context.Context, id peer.ID, addrs []ma.Multiaddr) error {
	m.host.Peerstore().ClearAddrs(id)
	m.host.Peerstore().AddAddrs(id, addrs, peerstore.TempAddrTTL)
	m.swarm().Backoff().Clear(id)
	_, err := m.swarm().DialPeer(ctx, id)
	return err
}

// directConn returns a connection to id that passes through no relay, or nil.
func (m *Mesh) directConn(id peer.ID) network.Conn {
	for _, c := range m.swarm().ConnsToPeer(id) {
		if !isRelayed(c.RemoteMultiaddr()) && !c.IsClosed() {
			return c
		}
	}
	return nil
}

func (m *Mesh) isConnected(id peer.ID) bool { return m.swarm().Connectedness(id) == network.Connected }

// dialCause strips a dial's error of what libp2p says about itself.
func dialCause(err error) error {
	if failed, ok := errors.AsType[*swarm.DialError](err); ok && len(failed.DialErrors) > 0 {
		return failed.DialErrors[0].Cause
	}
	return err
}
