package mesh

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

const (
	// quietAfter is how long a site that memberlist has given up must have sent nothing before it is doubted.
	quietAfter = 8 * time.Second

	// How long a connection has to answer: one that was doubted, and one that another could replace.
	doubtTimeout     = 10 * time.Second
	duplicateTimeout = 3 * time.Second
)

// ear notes when each site last sent anything. Files can queue for a minute on a slow line, and every probe waits
// behind them, so only silence shows that a site is gone.
type ear struct {
	metrics.Reporter // nil: the swarm only logs
	mesh             *Mesh
}

func (e ear) LogRecvMessageStream(size int64, _ protocol.ID, id peer.ID) {
	e.mesh.mu.Lock()
	defer e.mesh.mu.Unlock()
	if s := e.mesh.sites[id]; s != nil && size > 0 {
		s.heard = time.Now()
	}
}

func (ear) LogSentMessageStream(int64, protocol.ID, peer.ID) {}
func (ear) LogRecvMessage(int64)                             {}
func (ear) LogSentMessage(int64)                             {}

func (s *site) heardSince(t time.Time) bool {
	s.mesh.mu.Lock()
	defer s.mesh.mu.Unlock()
	return s.heard.After(t)
}

// watch stands in for memberlist from when that gives the site up until it takes it back, or the connection ends.
func (s *site) watch() {
	cfg := s.mesh.cfg
	for {
		var watching, doubted bool
		s.update(func() {
			watching = !s.seen && s.mesh.isConnected(s.ID)
			doubted = watching && time.Since(s.heard) > cfg.scaled(quietAfter)
			s.doubted = doubted
		})
		if doubted {
			s.prune(doubtTimeout)
		}
		if !watching || !sleep(s.ctx, cfg.scaled(time.Second)) {
			return
		}
	}
}

// prune closes the site's connections that do not answer in time, and relayed ones if a direct one does. If none
// answers while bytes still arrive, one of them is merely slow, and all stay.
func (s *site) prune(timeout time.Duration) {
	conns, start := s.mesh.swarm().ConnsToPeer(s.ID), time.Now()
	answered := make([]bool, len(conns))
	var probes sync.WaitGroup
	for i, c := range conns {
		probes.Go(func() { answered[i] = answers(s.ctx, c, s.mesh.cfg.scaled(timeout)) })
	}
	probes.Wait()
	var some, direct bool
	for i, c := range conns {
		some = some || answered[i]
		direct = direct || answered[i] && !isRelayed(c.RemoteMultiaddr())
	}
	if s.ctx.Err() != nil || !some && s.heardSince(start) {
		return
	}
	for i, c := range conns {
		if !answered[i] || direct && isRelayed(c.RemoteMultiaddr()) {
			c.Close()
		}
	}
}

// answers tests one connection. A libp2p host speaks first on every new stream, to negotiate its protocol.
func answers(ctx context.Context, c network.Conn, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err := c.NewStream(ctx)
	if err != nil {
		return false
	}
	context.AfterFunc(ctx, func() { abort(stream) })
	_, err = io.ReadFull(stream, make([]byte, 1))
	return err == nil
}
