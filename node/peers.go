package node

import (
	"context"
	"fmt"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/site"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
	"github.com/souk/souk/store/codec"
)

func (n *node) roster() site.Roster {
	r := site.Roster{Reachable: map[string]bool{}, Owners: map[string]string{}}
	for _, m := range n.mesh.Members() {
		r.Reachable[m.Name], r.Owners[m.Name] = m.State == mesh.Alive, m.Owner
	}
	return r
}

// regroup brings the machine up to date with the mesh.
func (n *node) regroup(t engine.Turn) { t.SetMembers(t.Now, n.roster()) }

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
	// A message may be a hundred times as large once it is decoded, so it waits before that.
	done := n.intake.admit(from, len(payload))
	var m negotiation.Message
	err := codec.Decode(payload, &m)
	if err == nil {
		err = m.Check()
	}
	if err != nil {
		done(0)
		return fmt.Errorf("reading a message: %w", err)
	}
	event := n.arrival(from, &m)
	n.engine.Post(func(t engine.Turn) {
		began := time.Now()
		event(t)
		done(time.Since(began))
	})
	return nil
}

// lookPatience bounds the look at the machine that a bid waits for. Past it the site bids, and a task finds out.
const lookPatience = 250 * time.Millisecond

func (n *node) receive(from string, m *negotiation.Message) { n.engine.Post(n.arrival(from, m)) }

// arrival makes a message an event, with whatever must be looked up outside the engine.
func (n *node) arrival(from string, m *negotiation.Message) func(engine.Turn) {
	var found negotiation.Findings
	if m.Request != nil {
		found = n.look(from, m.Request)
	}
	return func(t engine.Turn) {
		n.meet(t, from)
		t.Receive(t.Now, from, m, found)
	}
}

// look finds what the machine has of a request's needs. It looks for programs and folders with the node's own rights,
// and so only for jobs that would have those. A private machine does not even tell others which programs it has.
func (n *node) look(from string, r *negotiation.Request) (found negotiation.Findings) {
	if n.batch.private && from != n.mesh.Self().Name {
		return found
	}
	found.Cached = n.files.Cached(from, r.Largest)
	if _, foreign := n.mesh.Owner(from); n.fleet == nil || foreign {
		return found
	}
	if found.Unfit = n.names.Wrong(&r.Step); found.Unfit == nil && r.Origin.User == "" {
		ctx, cancel := context.WithTimeout(context.Background(), lookPatience)
		defer cancel()
		found.Unfit = n.fleet.Lacks(ctx, &r.Step)
	}
	return found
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
			t.SetTrouble(trouble)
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
