package mesh

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/store/codec"
)

// MaxReport is the longest payload that Publish carries.
const MaxReport = 16 << 10

const (
	reportTopic = "souk/reports/1"
	// maxGossip bounds what gossipsub reads at once, and so each entry of its queues. It splits longer lists itself.
	maxGossip = 2 * MaxReport
)

// report numbers a payload. It may arrive both by gossip and in a greeting, in either order.
type report struct {
	Life    uint64 `msgpack:"life"` // drawn at each start
	Number  uint64 `msgpack:"number"`
	Payload []byte `msgpack:"payload"`
}

// reportOrder is the newest report delivered from one site.
type reportOrder struct {
	mu           sync.Mutex
	life, number uint64
}

type reports struct {
	mesh         *Mesh
	topic        *pubsub.Topic
	subscription *pubsub.Subscription

	life       uint64
	publishing sync.Mutex
	latest     atomic.Pointer[report]
}

func (m *Mesh) openReports() error {
	r := &reports{mesh: m, life: rand.Uint64()}
	m.reports = r
	// A report goes straight to every site that is connected, so passing it on is only a spare route. The defaults would
	// bring six more copies, and list every recent report to a quarter of the grid each second.
	spare := pubsub.DefaultGossipSubParams()
	spare.D, spare.Dlo, spare.Dhi, spare.Dscore, spare.Dout = 3, 2, 6, 2, 0
	spare.Dlazy, spare.GossipFactor = 3, 0
	// The queues hold a report from every site at once; the defaults lose part of such a burst.
	gossip, err := pubsub.NewGossipSub(m.ctx, m.members,
		pubsub.WithMessageSignaturePolicy(pubsub.StrictSign),
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(reportTopic)),
		pubsub.WithGossipSubParams(spare),
		pubsub.WithFloodPublish(true),
		pubsub.WithAppSpecificRpcInspector(r.ration),
		pubsub.WithMaxMessageSize(maxGossip),
		pubsub.WithPeerOutboundQueueSize(maxSites),
		pubsub.WithValidateQueueSize(4*maxSites),
		pubsub.WithValidateWorkers(2))
	if err != nil {
		return err
	}
	if err := gossip.RegisterTopicValidator(reportTopic, r.validate, pubsub.WithValidatorInline(true)); err != nil {
		return err
	}
	if r.topic, err = gossip.Join(reportTopic); err != nil {
		return err
	}
	r.subscription, err = r.topic.Subscribe(pubsub.WithBufferSize(maxSites))
	return err
}

// Publish gossips this node's report, and keeps it for members that connect later. Each report must be complete: a
// member may miss some, but never gets one twice or after a later one.
func (m *Mesh) Publish(payload []byte) {
	if len(payload) > MaxReport {
		m.log.Error("the report is too long to publish", "bytes", len(payload), "limit", MaxReport)
		return
	}
	r := m.reports
	r.publishing.Lock()
	defer r.publishing.Unlock()
	next := &report{Life: r.life, Number: 1, Payload: slices.Clone(payload)}
	if last := r.latest.Load(); last != nil {
		next.Number = last.Number + 1
	}
	r.latest.Store(next)
	data, err := codec.Encode(next)
	if err == nil {
		err = r.topic.Publish(m.ctx, data)
	}
	if err != nil && m.ctx.Err() == nil {
		m.log.Warn("cannot publish the report", "error", err)
	}
	// Gossipsub takes a moment to adopt a new connection, and gives up on one that keeps breaking.
	gossiping := r.topic.ListPeers()
	for _, s := range m.greeted() {
		if !slices.Contains(gossiping, s.ID) {
			s.greetSoon()
		}
	}
}

// validate lets through what a member wrote. Gossipsub has checked the author's signature.
func (r *reports) validate(_ context.Context, _ peer.ID, msg *pubsub.Message) bool {
	var decoded report
	if author := msg.GetFrom(); author != r.mesh.id && r.mesh.site(author) == nil {
		return false
	}
	if codec.Decode(msg.Data, &decoded) != nil || len(decoded.Payload) > MaxReport {
		return false
	}
	msg.ValidatorData = decoded
	return true
}

func (r *reports) receive() {
	for {
		msg, err := r.subscription.Next(r.mesh.ctx)
		if err != nil {
			return
		}
		if author := r.mesh.site(msg.GetFrom()); author != nil {
			r.deliver(author, msg.ValidatorData.(report))
		}
	}
}

func (r *reports) deliver(from *site, got report) {
	last := &from.report
	last.mu.Lock()
	defer last.mu.Unlock()
	stale := got.Life == last.life && got.Number <= last.number
	if stale || len(got.Payload) > MaxReport || from.ctx.Err() != nil || r.mesh.cfg.OnReport == nil {
		return
	}
	last.life, last.number = got.Life, got.Number
	r.mesh.cfg.OnReport(from.Name, got.Payload)
}
