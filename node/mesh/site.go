package mesh

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/souk/souk/node/trust"
)

const (
	minRedial = 300 * time.Millisecond
	maxRedial = 10 * time.Second
	// deadAfter is how long a site stays Suspect at least.
	deadAfter = 10 * time.Second
	// shortcutEvery is how often a direct connection is tried for a site that is reached through a relay.
	shortcutEvery = 30 * time.Second
	// reachTimeout is how long a message or a stream waits for its site to come up.
	reachTimeout = 5 * time.Second
	// greetGap lets a burst of changes travel in one greeting.
	greetGap = 20 * time.Millisecond
)

// site is another member, and all that this node holds for it.
type site struct {
	trust.Site
	mesh   *Mesh
	chain  []trust.Record
	ctx    context.Context // ends when the site is revoked or the mesh closes
	cancel context.CancelFunc
	wake   signal // for keep

	messages, packets *outbox
	inbox             inbox
	report            reportOrder
	pace              pace

	// Guarded by mesh.mu.
	state    State
	since    time.Time // when it was last Alive
	heard    time.Time // when it last sent anything
	tips     []string  // its addresses by a token, which may be newer than the book's
	drops    int       // how often it has lost its last connection
	hasNews  bool      // we owe it a greeting
	greeted  bool      // it has accepted our greeting since it connected
	greetsUs bool      // and we have accepted its greeting
	seen     bool      // memberlist counts it among the living
	doubted  bool      // memberlist has given it up, and it is silent
}

func (m *Mesh) newSite(member trust.Site, chain []trust.Record) *site {
	s := &site{Site: member, mesh: m, chain: chain, wake: newSignal(), state: Suspect, since: time.Now(), hasNews: true}
	s.ctx, s.cancel = context.WithCancel(m.ctx)
	s.pace = newPace(m.cfg.speedup)
	s.messages = &outbox{site: s, protocol: messageProtocol, limit: maxQueuedMessages}
	s.packets = &outbox{site: s, protocol: packetProtocol, limit: maxQueuedPackets}
	return s
}

// update applies a change to the site, works out its state, and tells those who wait if anything moved.
func (s *site) update(change func()) {
	s.mesh.mu.Lock()
	defer s.mesh.mu.Unlock()
	was, greeted, greetsUs, seen := s.state, s.greeted, s.greetsUs, s.seen
	change()
	if was == Alive {
		s.since = time.Now()
	}
	switch {
	case s.greeted && !s.doubted:
		s.state = Alive
	case s.greeted || s.seen && s.mesh.inTouchLocked() || time.Since(s.since) < s.mesh.cfg.scaled(deadAfter):
		s.state = Suspect
	default:
		s.state = Dead
	}
	if s.state != was && s.ctx.Err() == nil {
		s.mesh.log.Info("site is "+s.state.String(), "site", s.Name)
	}
	if s.state != was || s.greeted != greeted || s.greetsUs != greetsUs || s.seen != seen {
		s.mesh.changeLocked()
	}
}

// inTouchLocked reports whether there is any site for memberlist to hear from. Without one its word is only old.
func (m *Mesh) inTouchLocked() bool {
	for _, s := range m.sites {
		if s.greeted {
			return true
		}
	}
	return false
}

// greetSoon has keep greet the site, or dial it if it is not connected.
func (s *site) greetSoon() {
	s.update(func() { s.hasNews = true })
	s.wake.raise()
}

// keep holds a connection to the site and keeps it informed, for as long as it is a member.
func (s *site) keep() {
	m := s.mesh
	if m.awaitStart(s.ctx) != nil {
		return
	}
	for tried := time.Now(); ; {
		// The swarm makes 160 dials at once, and one that a firewall swallows keeps its place until it times out.
		shortcut := m.cfg.scaled(shortcutEvery) * time.Duration(1+m.size()/32)
		if !m.isConnected(s.ID) {
			tried = time.Now()
			if err := s.reach(); err != nil {
				m.log.Debug("cannot reach site", "site", s.Name, "error", err)
			}
		}
		settled := s.greetIfOwed()
		pause := shortcut
		if !settled {
			pause = s.redialPause()
		}
		if !sleep(s.ctx, greetGap) || !s.wake.wait(s.ctx, pause) {
			return
		}
		if settled && time.Since(tried) >= shortcut && m.directConn(s.ID) == nil {
			tried = time.Now()
			// On failure the relay serves on.
			_ = m.dial(network.WithForceDirectDial(s.ctx, "leave the relay"), s.ID, s.routes())
		}
	}
}

// reach dials the site, unless that gets through first. A dial that hangs, as one through a relay can for half a minute,
// would keep it waiting for our greeting and our messages.
func (s *site) reach() error {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go func() {
		defer cancel()
		_ = s.mesh.await(ctx, func() bool { return s.greetsUs }) // It fails only when the dial is over.
	}()
	return s.mesh.dial(ctx, s.ID, s.routes())
}

// greetIfOwed reports whether the site is connected and up to date.
func (s *site) greetIfOwed() bool {
	var owed bool
	var drops int
	s.update(func() { owed, drops, s.hasNews = s.hasNews || !s.greeted, s.drops, false })
	if !s.mesh.isConnected(s.ID) {
		return false
	}
	if !owed {
		return true
	}
	err := s.mesh.greet(s, func() {
		s.update(func() {
			if s.drops == drops {
				s.greeted, s.doubted = true, false
			}
		})
	})
	if err != nil {
		s.mesh.log.Debug("greeting failed", "site", s.Name, "error", err)
		s.update(func() { s.hasNews = true })
	}
	return err == nil
}

// redialPause grows with the site's absence, to a second after ten minutes, and with the number of absent sites.
func (s *site) redialPause() time.Duration {
	s.mesh.mu.Lock()
	defer s.mesh.mu.Unlock()
	absent := 0
	for _, other := range s.mesh.sites {
		if !other.greeted {
			absent++
		}
	}
	return min(max(time.Since(s.since)/600, minRedial)*time.Duration(1+absent/16), maxRedial)
}

// open opens a stream to the site, and gives it a moment to come up.
func (s *site) open(ctx context.Context, id protocol.ID) (network.Stream, error) {
	wait, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if err := s.mesh.await(wait, func() bool { return s.greeted || s.ctx.Err() != nil }); err != nil {
		return nil, err
	}
	return s.mesh.members.NewStream(ctx, s.ID, id)
}

func (m *Mesh) connected(_ network.Network, c network.Conn) {
	s := m.site(c.RemotePeer())
	if s == nil {
		m.gate.seeOut(c)
		return
	}
	s.greetSoon()
	if len(m.swarm().ConnsToPeer(s.ID)) > 1 {
		// A peer that dials again may have lost the old connection without our hearing of it.
		go s.prune(duplicateTimeout)
	}
}

func (m *Mesh) disconnected(_ network.Network, c network.Conn) {
	s := m.site(c.RemotePeer())
	if s == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.changeLocked()
		return
	}
	s.update(func() {
		if !m.isConnected(s.ID) {
			s.greeted, s.greetsUs = false, false
			s.drops++
		}
		s.hasNews = true
		m.changeLocked()
	})
	s.wake.raise()
}
