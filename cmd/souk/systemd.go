package main

import (
	"net"
	"os"
)

// tellServiceManager says that the node is ready, if a systemd unit of Type=notify waits for that.
func (c *cli) tellServiceManager() {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		defer conn.Close()
		_, err = conn.Write([]byte("READY=1"))
	}
	if err != nil {
		c.remark("cannot tell the service manager that the node is ready: %v", err)
	}
}
