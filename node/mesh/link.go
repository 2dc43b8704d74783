package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"

	"github.com/souk/souk/node/trust"
)

const (
	// Each end starts with a line of its mark and its id. The marks differ, so that an echo is not taken for an answer.
	callMark   = "souk-link/1 call "
	answerMark = "souk-link/1 answer "

	maxLinkNoise = 1 << 20
	linkTimeout  = time.Minute
)

// standing is what each end of a link says of itself, once the link is encrypted.
type standing struct {
	Grid []byte `msgpack:"grid"`
	Name string `msgpack:"name"`
	Free bool   `msgpack:"free,omitempty"` // it may move to another grid
	// Consent lets the caller certify the answering end, if that is free.
	Consent []byte `msgpack:"consent,omitempty"`
	// Records is the sender's chain. It is sent only by the answering end, to a caller of the same grid.
	Records []trust.Record `msgpack:"records,omitempty"`
}

// Link runs a member connection over conn, such as the standard input and output of ssh, and closes conn before it
// returns. Exactly one end is the caller. An answering node that is free to join a grid joins the caller's, under the
// caller's owner, if the caller may invite. up is called with the other site's name once the two are Alive to each
// other.
//
// Link waits for the other end for as long as ctx allows, since a person may be typing a password. Once the link is up,
// it returns nil when the link breaks, or ctx's error.
func (m *Mesh) Link(ctx context.Context, conn io.ReadWriteCloser, caller bool, up func(site string)) error {
	defer conn.Close()
	if err := m.awaitStart(ctx); err != nil {
		return err
	}
	c := m.links.wrap(conn)
	defer func() {
		c.Close()
		select {
		case <-c.broken:
		case <-time.After(flushTimeout):
		}
	}()
	// live ends with the caller's wish, the node, the stream or the connection over it.
	live, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-c.broken:
		case <-c.closed:
		case <-m.ctx.Done():
		case <-live.Done():
		}
		cancel()
		c.Close()
	}()

	s, err := m.establish(ctx, c, caller)
	if err == nil && !m.awaitMutual(live, s.ID) {
		err = fmt.Errorf("the link to %s broke as it came up", s.Name)
	}
	if err == nil {
		if up != nil {
			up(s.Name)
		}
		<-live.Done()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// establish takes a link from its first byte to a connection in the swarm.
func (m *Mesh) establish(ctx context.Context, c linkConn, caller bool) (*site, error) {
	ours, theirs := answerMark, callMark
	if caller {
		ours, theirs = theirs, ours
	}
	// The pump takes the line at once. If it is gone, the read says more than the write could.
	_, _ = fmt.Fprintf(c, "\n%s%s\n", ours, m.id)
	id, err := readMark(c, theirs)
	if err != nil {
		return nil, err
	}
	if id == m.id {
		return nil, errors.New("both ends of the link are the same node: the command must reach another site, with a home of its own")
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	secured, err := m.links.secure(ctx, c, caller, id)
	if err != nil {
		return nil, fmt.Errorf("cannot secure the link, which must pass bytes unchanged (for ssh, use -T and not -t): %w", err)
	}
	s, err := m.agree(ctx, secured, caller)
	if err != nil {
		secured.Close()
		return nil, err
	}
	select {
	case m.links.ready <- secured:
		return s, nil
	case <-m.ctx.Done():
		secured.Close()
		return nil, errClosed
	}
}

// readMark skips whatever a login shell prints, up to the end of the other side's first line. It reads byte by byte,
// because the handshake follows.
func readMark(r io.Reader, mark string) (peer.ID, error) {
	var line []byte
	last := ""
	b := make([]byte, 1)
	for range maxLinkNoise {
		_, err := io.ReadFull(r, b)
		if err == nil && b[0] != '\n' {
			line = append(line, b[0])
			continue
		}
		if rest, ok := bytes.CutPrefix(line, []byte(mark)); ok && err == nil {
			if bytes.HasSuffix(rest, []byte("\r")) {
				return "", errors.New("the link runs through a terminal, which alters its bytes: for ssh, use -T and not -t")
			}
			if id, err := peer.Decode(string(rest)); err == nil {
				return id, nil
			}
		}
		if text := strings.TrimSpace(string(line)); text != "" {
			last = fmt.Sprintf(" after %.200q", text)
		}
		if err != nil {
			return "", fmt.Errorf("the link closed%s, before a node answered: the command must run `souk link --stdio` where a node is up", last)
		}
		line = line[:0]
	}
	return "", errors.New("the link's command printed 1 MiB and no node answered: it must run `souk link --stdio`")
}

// agree has the two ends settle, on the connection's first stream, that they are members of one grid.
func (m *Mesh) agree(ctx context.Context, c transport.CapableConn, caller bool) (*site, error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	open, talk := c.AcceptStream, m.answerLink
	if caller {
		open, talk = func() (network.MuxedStream, error) { return c.OpenStream(ctx) }, m.callLink
	}
	stream, err := open()
	if err != nil {
		return nil, brokeEarly(err)
	}
	defer stream.Close()
	if err := talk(stream, c.RemotePeer()); err != nil {
		return nil, err
	}
	if s := m.site(c.RemotePeer()); s != nil {
		return s, nil
	}
	return nil, errors.New("the other end of the link is not a member of this grid")
}

func brokeEarly(err error) error { return fmt.Errorf("the link broke as it came up: %w", err) }

// callLink decides: it hears the other's standing, sends an admission, and hears whether that was taken.
func (m *Mesh) callLink(stream io.ReadWriter, id peer.ID) error {
	roster := m.trust.Roster()
	self := roster.Self().Name
	other, err := ask[standing](stream, standing{Grid: roster.Grid(), Name: self}, maxGreeting)
	if err != nil {
		return brokeEarly(err)
	}
	name := printable(other.Name)
	var offer admission
	switch {
	case roster.Is(other.Grid):
		m.learn(other.Records)
		if offer = m.admission(m.checkLinked(id, name)); offer.Refusal != "" {
			offer.Records = m.trust.Roster().Dismissal(id, other.Records)
		}
	case other.Free:
		offer = m.admission(m.trust.Admit(id, other.Name, other.Consent))
	default:
		offer.Refusal = fmt.Sprintf("%s and %s belong to different grids: a link joins members of one grid, or brings the answering site into the caller's if it is still alone", self, name)
	}
	outcome, err := ask[admission](stream, offer, maxGreeting)
	m.learn(outcome.Records)
	switch {
	case offer.Refusal != "":
		return errors.New(offer.Refusal)
	case err != nil:
		return brokeEarly(err)
	case outcome.Refusal != "":
		return errors.New(printable(outcome.Refusal))
	}
	return nil
}

func (m *Mesh) answerLink(stream io.ReadWriter, id peer.ID) error {
	other, err := ReadValue[standing](stream, maxGreeting)
	if err != nil {
		return brokeEarly(err)
	}
	roster := m.trust.Roster()
	own := standing{Grid: roster.Grid(), Name: roster.Self().Name, Free: roster.Free()}
	if roster.Is(other.Grid) {
		own.Records = roster.Chain(m.id)
	} else if own.Free {
		own.Consent = m.trust.Consent(id)
	}
	offer, err := ask[admission](stream, own, maxNews)
	if err != nil {
		return brokeEarly(err)
	}
	if offer.Refusal != "" {
		m.learn(offer.Records)
		return errors.New(printable(offer.Refusal))
	}
	if err = m.adopt(other.Grid, offer); err == nil {
		err = m.checkLinked(id, printable(other.Name))
	}
	if err == nil {
		return WriteValue(stream, admission{})
	}
	if WriteValue(stream, admission{Refusal: err.Error(), Records: m.trust.Roster().Dismissal(id, offer.Records)}) == nil {
		_ = awaitClose(stream) // closing first could lose the reason
	}
	return err
}

// checkLinked says why two sites of one grid may not link, if they may not.
func (m *Mesh) checkLinked(id peer.ID, name string) error {
	roster := m.trust.Roster()
	if roster.Expelled() {
		name = roster.Self().Name
	} else if _, ok := roster.Member(id); ok {
		return nil
	}
	return fmt.Errorf("%s was revoked from this grid: to bring it back, stop its node and remove the folder trust from its home, which gives it a new key", name)
}
