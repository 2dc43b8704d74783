package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/node/trust"
)

const (
	joinProtocol   = "/souk/join/1"
	joinTimeout    = 15 * time.Second
	maxJoinRequest = 1 << 10
	maxContacts    = 3
)

// admission answers a request to join: a refusal, or all that a new member needs.
type admission struct {
	Refusal string `msgpack:"refusal,omitempty"`
	// Absent says that the refusal comes from a member that could not reach the inviter. Another member might.
	Absent    bool           `msgpack:"absent,omitempty"`
	Records   []trust.Record `msgpack:"records,omitempty"`
	Addresses []trust.Record `msgpack:"addresses,omitempty"`
}

// Role is what an invitation makes of the site that uses it.
type Role = trust.Role

// The roles are described in package trust.
const (
	Ordinary = trust.Ordinary
	Admin    = trust.Admin
	Partner  = trust.Partner
)

// RoleFor returns the role that the flags --admin and --partner ask for. A partner's first site is an admin anyway.
func RoleFor(admin, partner bool) Role {
	switch {
	case partner:
		return Partner
	case admin:
		return Admin
	}
	return Ordinary
}

// Invite returns a token that admits one site until ttl has passed. This node must be running when it is used.
func (m *Mesh) Invite(role Role, ttl time.Duration) (string, error) {
	token, err := m.trust.Invite(role, ttl)
	if err != nil {
		return "", err
	}
	// This node first, then members that can pass a request on, then those that may be back by the time.
	ids := []peer.ID{m.id}
	for _, s := range m.helpers() {
		ids = append(ids, s.ID)
	}
	for _, s := range m.trust.Roster().Members() {
		if !slices.Contains(ids, s.ID) {
			ids = append(ids, s.ID)
		}
	}
	for _, id := range ids {
		if addrs := m.book.get(id).Addrs; len(addrs) > 0 && len(token.Contacts) < maxContacts {
			token.Contacts = append(token.Contacts, trust.Contact{ID: []byte(id), Addrs: addrs})
		}
	}
	if len(token.Contacts) == 0 {
		return "", errors.New("no site of this grid has a port for a newcomer to dial: start one with --listen HOST:PORT, or add the site with `souk link`")
	}
	return token.Encode()
}

// Join moves this node to the token's grid. When it returns, this node and the inviter are Alive to each other, unless
// the inviter has just gone away. For a node that is a member already it only reconnects, and spares the token.
func (m *Mesh) Join(ctx context.Context, text string) error {
	token, err := trust.ParseToken(text)
	if err != nil {
		return err
	}
	if peer.ID(token.Inviter) == m.id {
		return errors.New("this site issued that invitation: use it on the site that is to join")
	}
	if err := errors.Join(m.trust.CanJoin(token.Grid), m.awaitStart(ctx)); err != nil {
		return err
	}
	var failures []string
	member := m.trust.Roster().Is(token.Grid)
	for _, contact := range token.Contacts {
		answer, err := m.askContact(ctx, token, contact)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			failures = append(failures, printable(fmt.Sprintf("%s: %v", strings.Join(contact.Addrs, ", "), err)))
		case answer.Refusal != "":
			return errors.New(printable(answer.Refusal))
		default:
			if err := m.adopt(token.Grid, answer); err != nil {
				return err
			}
			host := token.Inviter
			if member {
				host = contact.ID // the inviter may be off
			}
			m.awaitMutual(ctx, peer.ID(host))
			return m.trust.CanJoin(token.Grid) // a member that was away may just have learnt of its revocation
		}
	}
	if member {
		return m.trust.CanJoin(token.Grid)
	}
	return fmt.Errorf("cannot reach the inviter (%s): check that its node is running and that the address can be reached from here", strings.Join(failures, "; "))
}

func (m *Mesh) askContact(ctx context.Context, token trust.Token, contact trust.Contact) (admission, error) {
	id := peer.ID(contact.ID)
	if s := m.site(id); s != nil {
		// The dial below may find a connection to where the site was before it moved. Its keeper takes over from that.
		s.update(func() { s.tips = contact.Addrs })
	}
	if err := m.dial(ctx, id, dialable(contact.Addrs)); err != nil {
		return admission{}, dialCause(err)
	}
	if m.trust.Roster().Is(token.Grid) {
		return admission{}, nil
	}
	answer, err := m.requestAdmission(ctx, id, m.trust.Request(token))
	if err == nil && answer.Absent {
		err = errors.New(answer.Refusal)
	}
	if err != nil || answer.Refusal != "" {
		// The next try starts with a guest's full time.
		_ = m.swarm().ClosePeer(id)
	}
	return answer, err
}

func (m *Mesh) requestAdmission(ctx context.Context, id peer.ID, request trust.Request) (admission, error) {
	stream, err := m.newStream(ctx, id, joinProtocol)
	if err != nil {
		return admission{}, err
	}
	defer bound(ctx, stream, joinTimeout)()
	return ask[admission](stream, request, maxNews)
}

func (m *Mesh) adopt(grid []byte, answer admission) error {
	if err := m.trust.Adopt(grid, answer.Records); err != nil {
		return err
	}
	m.learnAddresses(answer.Addresses)
	m.followRoster()
	return nil
}

// awaitMutual waits a while for this node and a site to be Alive to each other, and reports whether they are.
func (m *Mesh) awaitMutual(ctx context.Context, id peer.ID) (mutual bool) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	err := m.await(ctx, func() bool {
		s := m.sites[id]
		mutual = s != nil && s.state == Alive && s.greetsUs
		return mutual || s == nil
	})
	return err == nil && mutual
}

func (m *Mesh) serveJoin(stream network.Stream) {
	from := stream.Conn().RemotePeer()
	if !m.gate.mayCall(from) {
		abort(stream)
		return
	}
	defer bound(m.ctx, stream, joinTimeout)()
	request, err := ReadValue[trust.Request](stream, maxJoinRequest)
	own := peer.ID(request.Key) == from
	var answer admission
	switch inviter := peer.ID(request.Inviter); {
	case err == nil && inviter == m.id && (own || m.site(from) != nil):
		answer = m.admission(m.trust.Redeem(request))
	case err == nil && own:
		answer = m.forward(inviter, request)
	default:
		abort(stream)
		return
	}
	// A joiner that misses the answer asks again.
	_ = WriteValue(stream, answer)
}

// admission returns the answer for a site that the trust store has just admitted, or refused with err.
func (m *Mesh) admission(err error) admission {
	if err != nil {
		m.log.Debug("refused a site that asked to join", "error", err)
		return admission{Refusal: err.Error()}
	}
	m.followRoster()
	m.greetAll()
	return admission{Records: m.trust.Roster().Records(), Addresses: m.book.records()}
}

// forward passes a guest's request to an inviter that the guest cannot dial.
func (m *Mesh) forward(inviter peer.ID, request trust.Request) admission {
	absent := admission{Absent: true, Refusal: "this member is not in touch with the inviter"}
	if s := m.site(inviter); s == nil || !s.Admin {
		return absent
	}
	answer, err := m.requestAdmission(m.ctx, inviter, request)
	if err != nil {
		return absent
	}
	m.learn(answer.Records)
	return answer
}
