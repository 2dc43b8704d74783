package mesh

import (
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// What one member may send a second, and at once after a quiet while. An honest one reports once a second at most, and
// pauses for greetGap between greetings.
const (
	reportRate, reportBurst     = 5, 20
	greetingRate, greetingBurst = 50, 50
	packetRate, packetBurst     = 50, 200
	// passedOnRate is for each member of the grid, whose reports it may be passing on.
	passedOnRate, passedOnBurst = 2, 10
)

// pace keeps one member from taking what all of them share: the queue of signatures to check, and the processor.
// Messages have no rate. OnMessage holds back their sender.
type pace struct{ reports, passedOn, greetings, packets *rate.Limiter }

func newPace(speedup int) pace {
	return pace{
		reports: rate.NewLimiter(reportRate, reportBurst), passedOn: rate.NewLimiter(passedOnRate, passedOnBurst),
		greetings: rate.NewLimiter(greetingRate, greetingBurst), packets: rate.NewLimiter(rate.Limit(packetRate*max(1, speedup)), packetBurst),
	}
}

// ration drops the reports that a site sends beyond its rate, before they queue for their signatures to be checked.
// Its own and those that it passes on are counted apart, so that a third site's flood cannot silence it.
func (r *reports) ration(from peer.ID, rpc *pubsub.RPC) error {
	if len(rpc.Publish) == 0 {
		return nil
	}
	s, now := r.mesh.site(from), time.Now()
	if s == nil {
		return errNotMember
	}
	if sites := r.mesh.size(); s.pace.passedOn.Burst() != sites*passedOnBurst {
		s.pace.passedOn = rate.NewLimiter(rate.Limit(sites*passedOnRate), sites*passedOnBurst) // Only gossipsub's loop uses it.
	}
	rpc.Publish = slices.DeleteFunc(rpc.Publish, func(m *pb.Message) bool {
		if string(m.From) == string(from) {
			return !s.pace.reports.AllowN(now, 1)
		}
		return !s.pace.passedOn.AllowN(now, 1)
	})
	return nil
}

// size counts the members, this node included.
func (m *Mesh) size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return 1 + len(m.sites)
}
