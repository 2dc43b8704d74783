package mesh

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/trust"
	"github.com/souk/souk/store/codec"
)

const (
	addressFile     = "addresses"
	addressPurpose  = "souk addresses 1"
	maxAddrs        = 16
	maxAnnouncement = 8 << 10
)

// announcement is a site's signed word on how to reach it.
type announcement struct {
	ID     []byte   `msgpack:"id"`
	Number int64    `msgpack:"number"` // the highest wins
	Addrs  []string `msgpack:"addrs,omitempty"`
	Relays [][]byte `msgpack:"relays,omitempty"`
}

type bookEntry struct {
	announcement
	record trust.Record
}

// addressBook holds the newest announcement of every member, this node included.
type addressBook struct {
	mesh *Mesh

	mu      sync.Mutex
	entries map[peer.ID]bookEntry
}

func (m *Mesh) openBook() error {
	m.book = &addressBook{mesh: m, entries: map[peer.ID]bookEntry{}}
	var records []trust.Record
	if err := trust.Load(m.trust.Folder, addressFile, &records); err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.log.Warn("the other sites' addresses are lost until one of them connects", "error", err)
	}
	m.book.merge(records)
	return m.announce(nil)
}

// announce publishes this node's addresses and relays, if they have changed.
func (m *Mesh) announce(relays [][]byte) error {
	addrs, err := ownAddrs(m.Addr(), m.cfg.Announce)
	if err != nil {
		return err
	}
	old := m.book.get(m.id)
	if old.Number != 0 && slices.Equal(old.Addrs, addrs) && slices.EqualFunc(old.Relays, relays, slices.Equal) {
		return nil
	}
	// The clock outranks what an earlier life announced and did not save.
	body, err := codec.Encode(announcement{ID: []byte(m.id), Number: max(old.Number+1, time.Now().UnixNano()), Addrs: addrs, Relays: relays})
	if err != nil {
		return err
	}
	record, err := trust.Seal(m.trust.Key(), addressPurpose, body)
	if err == nil {
		m.learnAddresses([]trust.Record{record})
		m.greetAll()
	}
	return err
}

// learnAddresses takes in announcements, and passes on what was new.
func (m *Mesh) learnAddresses(records []trust.Record) {
	changed, moved := m.book.merge(records)
	if moved {
		m.book.save()
	}
	if changed {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.passOnLocked()
	}
}

// merge reports whether anything changed, and whether an address did. Relays alone are not worth a write to disk.
func (b *addressBook) merge(records []trust.Record) (changed, moved bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, record := range records {
		e := bookEntry{record: record}
		if len(record.Body) > maxAnnouncement || codec.Decode(record.Body, &e.announcement) != nil {
			continue
		}
		id := peer.ID(e.ID)
		old := b.entries[id]
		if b.wants(id) && e.Number > old.Number && len(e.Addrs) <= maxAddrs && record.SealedBy(id, addressPurpose) {
			b.entries[id] = e
			changed, moved = true, moved || !slices.Equal(old.Addrs, e.Addrs)
		}
	}
	return changed, moved
}

func (b *addressBook) wants(id peer.ID) bool {
	_, member := b.mesh.trust.Roster().Member(id)
	return member || id == b.mesh.id
}

func (b *addressBook) save() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := trust.Save(b.mesh.trust.Folder, addressFile, b.recordsLocked()); err != nil && b.mesh.ctx.Err() == nil {
		b.mesh.log.Error("the other sites' addresses could not be saved", "error", err)
	}
}

func (b *addressBook) get(id peer.ID) announcement {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.entries[id].announcement
}

func (b *addressBook) records() []trust.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.recordsLocked()
}

func (b *addressBook) recordsLocked() (records []trust.Record) {
	for _, id := range slices.Sorted(maps.Keys(b.entries)) {
		if b.wants(id) {
			records = append(records, b.entries[id].record)
		}
	}
	return records
}

func (b *addressBook) digest() []byte {
	sum := sha256.New()
	for _, record := range b.records() {
		sum.Write(record.Signature)
	}
	return sum.Sum(nil)
}

// routes returns the ways to a site: its own addresses, and those of its relays that we are connected to.
func (s *site) routes() []ma.Multiaddr {
	m := s.mesh
	announced := m.book.get(s.ID)
	m.mu.Lock()
	addrs := slices.Concat(announced.Addrs, s.tips)
	m.mu.Unlock()
	routes := dialable(addrs)
	for _, raw := range announced.Relays {
		if relay := peer.ID(raw); m.site(relay) != nil && m.directConn(relay) != nil {
			routes = append(routes, ma.StringCast("/p2p/"+relay.String()+"/p2p-circuit"))
		}
	}
	return routes
}

// dialable converts those of addrs that are well formed.
func dialable(addrs []string) (converted []ma.Multiaddr) {
	for _, addr := range addrs {
		if a, err := toMultiaddr(addr); err == nil {
			converted = append(converted, a)
		}
	}
	return converted
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)

func toMultiaddr(hostPort string) (ma.Multiaddr, error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("the port must be from 1 to 65535")
	}
	ip, err := netip.ParseAddr(host)
	kind := "ip6"
	switch {
	case err != nil && hostName.MatchString(host):
		kind = "dns"
	case err != nil || ip.IsUnspecified() || ip.Zone() != "":
		return nil, errors.New("the host must be a name or an address that other sites can dial")
	case ip.Is4():
		kind = "ip4"
	}
	return ma.NewMultiaddr(fmt.Sprintf("/%s/%s/tcp/%s", kind, host, port))
}

// ownAddrs returns what a node that is bound to the given HOST:PORT should announce.
func ownAddrs(bound string, override []string) ([]string, error) {
	if bound == "" {
		if len(override) > 0 {
			return nil, errors.New("the node has addresses to announce but no port: give --listen too")
		}
		return nil, nil
	}
	local, err := netip.ParseAddrPort(bound)
	if err != nil {
		return nil, err
	}
	switch {
	case len(override) > maxAddrs:
		return nil, fmt.Errorf("cannot announce %d addresses: the limit is %d", len(override), maxAddrs)
	case len(override) > 0:
		return withPort(override, local.Port())
	case local.Addr().IsUnspecified():
		return interfaceAddrs(local)
	}
	return []string{bound}, nil
}

func withPort(hosts []string, port uint16) (addrs []string, err error) {
	for _, host := range hosts {
		addr := strings.TrimSpace(host)
		if _, _, err := net.SplitHostPort(addr); err != nil {
			addr = net.JoinHostPort(strings.Trim(addr, "[]"), strconv.Itoa(int(port)))
		}
		if _, err := toMultiaddr(addr); err != nil {
			return nil, fmt.Errorf("cannot announce %q: %w", host, err)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// interfaceAddrs returns the machine's addresses of the same family as local, public ones first. Loopback is left out
// unless it is all that there is.
func interfaceAddrs(local netip.AddrPort) ([]string, error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("cannot list this machine's addresses: %w; name one in --listen", err)
	}
	var public, private, loopback []string
	for _, a := range all {
		prefix, err := netip.ParsePrefix(a.String())
		ip := prefix.Addr()
		switch addr := netip.AddrPortFrom(ip, local.Port()).String(); {
		case err != nil || ip.Is4() != local.Addr().Is4():
		case ip.IsLoopback():
			loopback = append(loopback, addr)
		case ip.IsPrivate():
			private = append(private, addr)
		case ip.IsGlobalUnicast():
			public = append(public, addr)
		}
	}
	addrs := slices.Concat(public, private, loopback)
	return addrs[:min(cmp.Or(len(public)+len(private), len(addrs)), maxAddrs)], nil
}
