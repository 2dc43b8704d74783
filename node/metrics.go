package node

import (
	"fmt"
	"net"

	"golang.org/x/net/netutil"
)

// maxScrapers keeps strangers at the port for metrics from taking the node's descriptors.
const maxScrapers = 16

// listenForMetrics returns nil unless the operator has asked for the port.
func (n *node) listenForMetrics() (net.Listener, error) {
	if n.settings.Metrics == "" {
		return nil, nil
	}
	port, err := net.Listen("tcp", n.settings.Metrics)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; change the key metrics in souk.yaml", err)
	}
	n.log.Info("serving metrics", "address", port.Addr())
	return netutil.LimitListener(port, maxScrapers), nil
}
