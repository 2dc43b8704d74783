package faults

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// network is a namespace for each host, and one more that holds the bridges between them. It has no route out.
type network struct {
	t    testing.TB
	name string
}

var networks atomic.Int32

// The hosts on one bridge reach each other. A partition moves some to another.
const mainland, islands = 0, 2

func newNetwork(t testing.TB, hosts int) *network {
	n := &network{t, fmt.Sprintf("souk-faults-%d-%d", os.Getpid(), networks.Add(1))}
	if out, err := exec.Command("ip", "netns", "add", n.name).CombinedOutput(); err != nil {
		t.Skipf("making network namespaces needs root and iproute2: %v %s", err, out)
	}
	t.Cleanup(func() { n.ip("netns del %s", n.name) })
	for bridge := range 1 + islands {
		n.ip("-n %s link add name bridge%d up type bridge", n.name, bridge)
	}
	for host := range hosts {
		space := n.space(host)
		n.ip("netns add %s", space)
		t.Cleanup(func() {
			for _, pid := range n.processes(host) {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have just ended.
			}
			n.ip("netns del %s", space)
		})
		n.ip("-n %s link add name port%d up type veth peer name eth0 netns %s", n.name, host, space)
		n.ip("-n %s address add %s/24 dev eth0", space, address(host))
		n.ip("-n %s link set eth0 up", space)
		n.ip("-n %s link set lo up", space)
		n.plug(host, mainland)
	}
	return n
}

func (n *network) ip(format string, args ...any) string {
	n.t.Helper()
	line := fmt.Sprintf(format, args...)
	out, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput()
	if err != nil {
		n.t.Fatalf("ip %s: %v: %s", line, err, out)
	}
	return string(out)
}

func (n *network) space(host int) string { return fmt.Sprint(n.name, "-", host) }

func address(host int) string { return fmt.Sprint("10.77.0.", host+1) }

// plug moves a host to a bridge. Packets to the others then vanish, and no connection is reset.
func (n *network) plug(host, bridge int) {
	n.ip("-n %s link set port%d master bridge%d", n.name, host, bridge)
}

// processes lists all that runs on a host, whatever has become of its parents.
func (n *network) processes(host int) (pids []int) {
	for word := range strings.FieldsSeq(n.ip("netns pids %s", n.space(host))) {
		pid, err := strconv.Atoi(word)
		if err != nil {
			n.t.Fatal(err)
		}
		pids = append(pids, pid)
	}
	return pids
}
