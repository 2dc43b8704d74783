package mesh

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// MaxMessage is the longest payload that Send carries.
const MaxMessage = 8 << 20

const (
	messageProtocol   = "/souk/message/1"
	maxQueuedMessages = 4 * MaxMessage // bytes, for each site
	// queueOverhead is what a queued payload counts for beyond its length, so that empty ones fill the queue too.
	queueOverhead = 64
	streamBuffer  = 16 << 10
)

// Send queues a payload for a site and returns at once. The caller must not change it afterwards. Payloads arrive in
// order or not at all: they are lost if the connection breaks, the site stays away for seconds, or its queue is full.
func (m *Mesh) Send(site string, payload []byte) {
	if len(payload) > MaxMessage {
		m.log.Error("a message is too long to send", "site", site, "bytes", len(payload), "limit", MaxMessage)
		return
	}
	if s, err := m.named(site); err != nil || !s.messages.put(payload) {
		m.log.Debug("message dropped", "site", site, "bytes", len(payload))
	}
}

// outbox writes payloads to one long-lived stream, from a goroutine that starts with the first of them.
type outbox struct {
	site     *site
	protocol protocol.ID
	limit    int

	mu    sync.Mutex
	queue [][]byte
	size  int
	wake  signal
}

func (o *outbox) put(payload []byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	size := o.size + len(payload) + queueOverhead
	if size > o.limit {
		return false
	}
	if o.wake == nil {
		o.wake = newSignal()
		go o.run()
	}
	o.queue, o.size = append(o.queue, payload), size
	o.wake.raise()
	return true
}

func (o *outbox) take() [][]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.queue
	o.queue, o.size = nil, 0
	return batch
}

func (o *outbox) run() {
	for o.wake.wait(o.site.ctx, forever) {
		stream, err := o.site.open(o.site.ctx, o.protocol)
		if err != nil {
			o.take()
			continue
		}
		o.write(stream)
	}
}

// write empties the queue into stream until that ends.
func (o *outbox) write(stream network.Stream) {
	defer abort(stream)
	// Nothing is ever sent back. Reading shows that the stream has ended before a payload is spent on finding out.
	ctx, ended := context.WithCancel(o.site.ctx)
	defer ended()
	go func() {
		_ = awaitClose(stream)
		ended()
	}()
	w := bufio.NewWriterSize(stream, streamBuffer)
	for ctx.Err() == nil && !stream.Conn().IsClosed() {
		for _, payload := range o.take() {
			_ = writeFrame(w, payload) // Flush reports it
		}
		if w.Flush() != nil {
			break
		}
		select {
		case <-o.wake:
		case <-ctx.Done():
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) > 0 {
		o.wake.raise()
	}
}

// inbox lets one stream from a site deliver at a time, which keeps the order when the site opens another.
type inbox struct {
	delivering sync.Mutex

	mu      sync.Mutex
	current network.Stream
}

func (in *inbox) replace(stream network.Stream) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.current != nil {
		abort(in.current)
	}
	in.current = stream
}

func (in *inbox) holds(stream network.Stream) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.current == stream
}

func (m *Mesh) serveMessages(from *site, stream network.Stream) {
	defer abort(stream)
	from.inbox.replace(stream)
	from.inbox.delivering.Lock()
	defer from.inbox.delivering.Unlock()
	r := bufio.NewReaderSize(stream, streamBuffer)
	for m.cfg.OnMessage != nil {
		payload, err := readFrame(r, MaxMessage)
		if from.ctx.Err() != nil || !from.inbox.holds(stream) {
			return
		}
		if err == nil {
			err = m.cfg.OnMessage(from.Name, payload)
		}
		if err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, network.ErrReset) && !stream.Conn().IsClosed() {
				m.log.Warn("dropped a site's message stream", "site", from.Name, "error", err)
			}
			return
		}
	}
}
