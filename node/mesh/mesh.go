// Package mesh connects the members of a grid, and nobody else. Its callers know sites by name.
//
// The roster comes from package trust. For each other member a goroutine keeps a libp2p connection (site.go): to an
// address that the member has signed (address.go), through another member (relay.go), or over a byte stream that the
// user supplied (link.go). On every new connection each side greets the other (greet.go): it shows its certificates,
// and then hands over its roster, the addresses it knows and its latest report. A site that has accepted our greeting
// is alive, and only then does anything else flow: messages (message.go), reports over gossipsub (report.go), the
// caller's own streams (stream.go), and memberlist, which notices a peer that has gone quiet (liveness.go,
// probe.go). Each member has its own rates (pace.go), and so has news (news.go).
//
// A key that the roster does not admit is a guest (gate.go). It has a few seconds to show certificates or to join
// (join.go), and every other protocol is closed to it. A partner's site is a member like any other here: callers ask
// for its owner (owner.go) and decide what it may have.
package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/node/trust"
)

// Config describes a node to the mesh. The callbacks run on the mesh's goroutines, only after Start, and may be nil.
type Config struct {
	Home, Name string
	// Listen is HOST:PORT, or empty for no port.
	Listen string
	// Announce lists what others should dial, as HOST or HOST:PORT, in place of this machine's own addresses.
	Announce []string
	Log      *slog.Logger

	// OnMessage gets what a site gave to Send, in order, and may keep the payload. It may block, which holds back that
	// site alone. An error costs the sender its stream, with whatever is on it, and nothing more.
	OnMessage func(from string, payload []byte) error
	// OnReport gets what another site gave to Publish. from is the verified author.
	OnReport func(from string, payload []byte)
	// OnChange says that the roster, a site's state or a connection has changed. It must not block.
	OnChange func()

	speedup int // of the timers that take many seconds, so that tests can see them expire
}

func (c Config) scaled(d time.Duration) time.Duration { return d / time.Duration(max(1, c.speedup)) }

// State says whether a site can be reached.
type State int

// A site is Alive while it is connected and answers, Suspect from the moment that ends, and Dead once it has been gone
// for a while and no other member sees it either.
const (
	Alive State = iota
	Suspect
	Dead
)

func (s State) String() string { return [...]string{"alive", "suspect", "dead"}[s] }

// Member is a site of the grid.
type Member struct {
	Name, ID string
	// Owner is the name of the founder, or of a partner's first site.
	Owner       string
	Admin, Self bool
	State       State
}

// Mesh is one node's connection to its grid. It is safe for concurrent use.
type Mesh struct {
	cfg   Config
	log   *slog.Logger
	trust *trust.Store
	id    peer.ID

	host    host.Host
	members host.Host // the same host, for protocols that are closed to guests
	gate    *gate
	links   *linkTransport
	book    *addressBook
	relays  *relays
	reports *reports
	hints   *liveness

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	changes signal
	hearsay signal // for passOn
	close   func() error

	mu      sync.Mutex // guards what follows, and the state of every site
	started bool
	sites   map[peer.ID]*site // the other members
	changed chan struct{}     // closed and replaced at every change
}

// Open loads or makes the node's identity and binds its port. It talks to nobody until Start.
func Open(cfg Config) (*Mesh, error) {
	store, err := trust.Open(cfg.Home, cfg.Name)
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		cfg: cfg, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), trust: store, id: store.Roster().Self().ID,
		changes: newSignal(), hearsay: newSignal(), sites: map[peer.ID]*site{}, changed: make(chan struct{}),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.close = sync.OnceValue(m.shutDown)
	for _, open := range []func() error{m.openHost, m.openBook, m.openRelays, m.openReports, m.openLiveness} {
		if err := open(); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	m.host.SetStreamHandler(greetProtocol, m.serveGreeting)
	m.host.SetStreamHandler(joinProtocol, m.serveJoin)
	m.handle(messageProtocol, m.serveMessages)
	m.host.Network().Notify(&network.NotifyBundle{ConnectedF: m.connected, DisconnectedF: m.disconnected})
	m.followRoster()
	return m, nil
}

// Start begins to accept and to dial.
func (m *Mesh) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.started || m.ctx.Err() != nil {
		return
	}
	m.started = true
	m.workers.Go(m.relays.keep)
	m.workers.Go(m.hints.keep)
	m.workers.Go(m.tellChanges)
	m.workers.Go(m.passOn)
	go m.reports.receive()
	m.changeLocked()
}

// Close drops every connection. It does not wait for a callback that is blocked.
func (m *Mesh) Close() error { return m.close() }

func (m *Mesh) shutDown() error {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	var errs []error
	if m.hints != nil {
		errs = append(errs, m.hints.list.Shutdown())
	}
	if m.relays != nil {
		errs = append(errs, m.relays.service.Close())
	}
	if m.host != nil {
		errs = append(errs, m.host.Close())
	}
	m.workers.Wait()
	m.trust.Close()
	return errors.Join(errs...)
}

// Self returns this node's site.
func (m *Mesh) Self() Member { return m.describe(m.trust.Roster().Self(), Alive) }

// Members returns the members by name, this node among them. An expelled node lists itself alone.
func (m *Mesh) Members() []Member {
	roster := m.trust.Roster()
	if roster.Expelled() {
		return []Member{m.Self()}
	}
	sites := roster.Members()
	members := make([]Member, len(sites))
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, s := range sites {
		state := Suspect
		if s.ID == m.id {
			state = Alive
		} else if known := m.sites[s.ID]; known != nil {
			state = known.state
		}
		members[i] = m.describe(s, state)
	}
	return members
}

// Revoked returns the former members. A present member may have the name of one.
func (m *Mesh) Revoked() []Member {
	var revoked []Member
	for _, s := range m.trust.Roster().Revoked() {
		revoked = append(revoked, m.describe(s, Dead))
	}
	return revoked
}

// Expelled reports whether this node has learnt that it is no longer a member.
func (m *Mesh) Expelled() bool { return m.trust.Roster().Expelled() }

// Revoke expels a site and cuts it off, and with a partner's first site all of that partner's. The other members hear of
// it now, or when they next connect to one that has.
func (m *Mesh) Revoke(site string) error {
	defer m.greetAll()
	defer m.followRoster()
	return m.trust.Revoke(site)
}

func (m *Mesh) describe(s trust.Site, state State) Member {
	return Member{Name: s.Name, ID: s.ID.String(), Owner: s.Owner, Admin: s.Admin, Self: s.ID == m.id, State: state}
}

// learn takes in roster records from anyone.
func (m *Mesh) learn(records []trust.Record) {
	changed, err := m.trust.Merge(records)
	if err != nil && m.ctx.Err() == nil {
		m.log.Error("the roster changed but could not be saved", "error", err)
	}
	if changed {
		m.followRoster()
	}
}

// followRoster makes the set of sites match the roster, and has the roster passed on to them.
func (m *Mesh) followRoster() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	roster := m.trust.Roster()
	for id, s := range m.sites {
		if now, _ := roster.Member(id); now != s.Site || roster.Expelled() {
			delete(m.sites, id)
			s.cancel()
			m.workers.Go(func() { m.dismiss(s) })
		}
	}
	for _, member := range roster.Members() {
		if member.ID != m.id && m.sites[member.ID] == nil && !roster.Expelled() {
			s := m.newSite(member, roster.Chain(member.ID))
			m.sites[s.ID] = s
			m.workers.Go(s.keep)
		}
	}
	m.passOnLocked()
	m.changeLocked()
}

// site returns the other member that has the given key, or nil.
func (m *Mesh) site(id peer.ID) *site {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sites[id]
}

func (m *Mesh) named(name string) (*site, error) {
	member, _ := m.trust.Roster().Named(name)
	if s := m.site(member.ID); s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("%q is not another member of this grid", name)
}

// greeted returns the sites that have accepted our greeting on a connection that still stands.
func (m *Mesh) greeted() (sites []*site) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sites {
		if s.greeted {
			sites = append(sites, s)
		}
	}
	return sites
}

func (m *Mesh) changeLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
	m.changes.raise()
}

// tellChanges calls OnChange with no lock held, so that it may call back in.
func (m *Mesh) tellChanges() {
	for m.changes.wait(m.ctx, forever) {
		m.relays.review.raise()
		m.hints.review.raise()
		if m.cfg.OnChange != nil {
			m.cfg.OnChange()
		}
	}
}

var errClosed = errors.New("the node is shutting down")

// await waits until done, which is called with m.mu held, reports true.
func (m *Mesh) await(ctx context.Context, done func() bool) error {
	for {
		m.mu.Lock()
		ok, changed := done(), m.changed
		m.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-m.ctx.Done():
			return errClosed
		}
	}
}

func (m *Mesh) awaitStart(ctx context.Context) error {
	return m.await(ctx, func() bool { return m.started })
}
