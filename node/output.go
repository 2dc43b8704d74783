package node

import (
	"context"
	"net"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/mesh"
)

// A buyer reads what a running task has printed from its seller, which may ask its own supplier.
// That is a courtesy: the result brings all.
const (
	outputProtocol = "/souk/output/1"
	maxPiece       = 1 << 20
	outputPatience = 3 * time.Second
)

type outputRequest struct {
	Contract negotiation.ContractID `msgpack:"contract"`
	Task     int                    `msgpack:"task"`
	Stderr   bool                   `msgpack:"stderr,omitempty"`
	Offset   int64                  `msgpack:"offset,omitempty"`
}

func (n *node) output(ctx context.Context, seller string, contract negotiation.ContractID, task int, stderr bool, offset int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, outputPatience)
	defer cancel()
	r := outputRequest{contract, task, stderr, offset}
	if seller == n.mesh.Self().Name {
		return n.readOutput(ctx, seller, r), nil
	}
	stream, err := n.mesh.Dial(ctx, seller, outputProtocol)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(outputPatience))
	if err := mesh.WriteValue(stream, r); err != nil {
		return nil, err
	}
	return mesh.ReadValue[[]byte](stream, 2*maxPiece)
}

func (n *node) serveOutput(buyer string, stream net.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), outputPatience)
	defer cancel()
	_ = stream.SetDeadline(time.Now().Add(outputPatience))
	if r, err := mesh.ReadValue[outputRequest](stream, 1<<10); err == nil {
		_ = mesh.WriteValue(stream, n.readOutput(ctx, buyer, r)) // The buyer asks again.
	}
}

// readOutput gives nothing for a task that is not running here for that buyer.
func (n *node) readOutput(ctx context.Context, buyer string, r outputRequest) []byte {
	var tag work.Tag
	var lease work.LeaseID
	var running, passed bool
	var supplier string
	var bought negotiation.ContractID
	err := n.engine.Add(ctx, func(t engine.Turn) error {
		tag, lease, running = t.Seller.Running(buyer, r.Contract, r.Task)
		supplier, bought, passed = t.Broker.Supplier(buyer, r.Contract)
		return nil
	})
	if err == nil && passed {
		piece, _ := n.output(ctx, supplier, bought, r.Task, r.Stderr, r.Offset)
		return piece
	}
	if err != nil || !running || r.Offset < 0 {
		return nil
	}
	part := folder.Stdout
	if r.Stderr {
		part = folder.Stderr
	}
	piece, _ := n.fleet.Output(tag, lease, r.Task, part, r.Offset, maxPiece)
	return piece
}
