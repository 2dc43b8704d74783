package node

import (
	"context"
	"fmt"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/codec"
)

func (n *node) members() map[string]bool {
	members := map[string]bool{}
	for _, m := range n.mesh.Members() {
		members[m.Name] = m.State == mesh.Alive
	}
	return members
}

// regroup brings the machine up to date with the mesh.
func (n *node) regroup(t engine.Turn) { t.SetMembers(t.Now, n.members()) }

// meet does so for a site that speaks before the news of its arrival has come round.
func (n *node) meet(t engine.Turn, site string) {
	if !t.Members[site] {
		n.regroup(t)
	}
}

func (n *node) onChange() {
	select {
	case n.regrouped <- struct{}{}:
	default:
	}
}

func (n *node) onMessage(from string, payload []byte) error {
	var m negotiation.Message
	if err := codec.Decode(payload, &m); err != nil {
		return err
	}
	if err := m.Check(); err != nil {
		return fmt.Errorf("checking a message: %w", err)
	}
	n.receive(from, &m)
	return nil
}

// lookPatience bounds the look at the machine that a bid waits for. Past it the site bids, and a task finds out.
const lookPatience = 250 * time.Millisecond

func (n *node) receive(from string, m *negotiation.Message) {
	var unfit *negotiation.Refusal
	// A private machine does not even tell others which programs it has.
	if m.Request != nil && n.fleet != nil && (!n.batch.private || from == n.mesh.Self().Name) {
		ctx, cancel := context.WithTimeout(context.Background(), lookPatience)
		unfit = n.fleet.Lacks(ctx, &m.Request.Step)
		cancel()
	}
	n.engine.Post(func(t engine.Turn) {
		n.meet(t, from)
		t.Receive(t.Now, from, m, unfit)
	})
}

func (n *node) onReport(from string, payload []byte) {
	var r availability.Report
	if codec.Decode(payload, &r) != nil || r.Check() != nil {
		return
	}
	n.engine.Post(func(t engine.Turn) {
		n.meet(t, from)
		t.Hear(t.Now, from, r)
	})
}

// tend tells the machine of the grid's members and the disk's room, and the grid of the site's load.
func (n *node) tend(ctx context.Context) {
	reports := make(chan availability.Report, 1)
	look := func() {
		trouble := ""
		if err := n.records.Room(); err != nil {
			trouble = err.Error()
		}
		n.engine.Post(func(t engine.Turn) {
			t.Seller.Trouble = trouble
			if len(reports) == 0 {
				if r, due := t.Report(t.Now); due {
					reports <- r
				}
			}
			t.Look(t.Now)
		})
	}
	look()
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			look()
		case <-n.regrouped:
			n.engine.Post(n.regroup)
		case r := <-reports:
			if payload, err := codec.Encode(r); err == nil {
				n.mesh.Publish(payload)
			}
		}
	}
}
