package node

import (
	"context"
	"errors"
	"time"

	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

// actor returns the function that carries out each batch once it is on disk.
func (n *node) actor(ctx context.Context) func(engine.Turn, *negotiation.Batch) {
	first, reserve := true, n.reserver(ctx)
	return func(t engine.Turn, b *negotiation.Batch) {
		for _, c := range b.Commands {
			n.fleet.Do(c)
		}
		if first && n.fleet != nil {
			n.fleet.Sweep(t.Seller.Tags())
		}
		first = false
		reserve(b.Reservings)
		for _, f := range b.Fetches {
			go n.fetch(ctx, f)
		}
		for _, e := range b.Messages {
			n.send(t, e)
		}
	}
}

func (n *node) send(t engine.Turn, e negotiation.Envelope) {
	switch {
	case e.To != t.Context.Site:
		payload, err := codec.Encode(e.Message)
		if err != nil {
			n.log.Error("a message cannot be sent", "to", e.To, "error", err)
			return
		}
		n.mesh.Send(e.To, payload)
	case e.Message.Request != nil:
		// Answering it looks at files, which may be slow.
		go n.receive(e.To, &e.Message)
	default:
		t.Receive(t.Now, e.To, &e.Message, negotiation.Findings{})
	}
}

// shared returns the files that contracts with another owner's site let it fetch.
func (n *node) shared(ctx context.Context, site string) (map[blob.Sum]bool, error) {
	sums := map[blob.Sum]bool{}
	err := n.engine.Add(ctx, func(t engine.Turn) error {
		for _, f := range t.Shared(site) {
			sums[f.Sum] = true
		}
		return nil
	})
	return sums, err
}

// sweep deletes, now and then, the files that no job or contract needs.
func (n *node) sweep(ctx context.Context) {
	for tick := time.Tick(5 * time.Minute); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if err := n.sweepOnce(ctx); err != nil && ctx.Err() == nil {
			n.log.Warn("old files cannot be cleared away", "error", err)
		}
	}
}

func (n *node) sweepOnce(ctx context.Context) error {
	pinned := map[blob.Sum]bool{}
	// The seller's come first: a file passes from the site's seller to its buyer, and never the other way for long.
	if err := n.engine.Do(ctx, func(t engine.Turn) error {
		for _, f := range append(t.Seller.Files(), t.Broker.Files()...) {
			pinned[f.Sum] = true
		}
		return nil
	}); err != nil {
		return err
	}
	pin := func(sum blob.Sum) { pinned[sum] = true }
	if err := errors.Join(seller.Kept(n.records, pin), buyer.Files(n.records, pin)); err != nil {
		return err
	}
	return n.blobs.Sweep(time.Now(), int64(n.settings.CacheMB)<<20, func(sum blob.Sum) bool { return pinned[sum] })
}
