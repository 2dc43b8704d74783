package scale

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

// cpuTime is what a node's process has used so far.
func cpuTime(n *grid.Node, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		n.T.Fatal(err)
	}
	var user, system time.Duration
	_, _ = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	return (user + system) * 10 * time.Millisecond
}

func medianOf(times int, do func()) time.Duration {
	took := make([]time.Duration, times)
	for i := range took {
		took[i] = grid.Timed(do)
	}
	return grid.Median(took)
}

// BenchmarkFiftyNodes measures a grid of real daemons: idle, planning, and when one of them dies.
func BenchmarkFiftyNodes(b *testing.B) {
	const count, idle = 50, time.Minute
	nodes := []*grid.Node{grid.Up(b, "site0", "--lrm", "local", "--cpus", "2")}
	for i := 1; i < count; i++ {
		nodes = append(nodes, nodes[0].Invite(fmt.Sprint("site", i), "--lrm", "local", "--cpus", "2", "--listen", "127.0.0.1:0"))
	}
	buyer := nodes[count/2]
	buyer.AwaitPeers(count)
	time.Sleep(idle / 2)
	for b.Loop() {
		pids, before := map[*grid.Node]int{}, map[*grid.Node]time.Duration{}
		for _, n := range nodes {
			pids[n] = n.PID()
		}
		for _, n := range nodes {
			before[n] = cpuTime(n, pids[n])
		}
		time.Sleep(idle)
		b.ReportMetric(most(nodes, func(n *grid.Node) float64 { return 100 * (cpuTime(n, pids[n]) - before[n]).Seconds() / idle.Seconds() }), "idle-%-of-a-core")
		b.ReportMetric(float64(most(nodes, func(n *grid.Node) int { return n.MemoryMB("VmRSS") })), "idle-MB")
		b.ReportMetric(1000*medianOf(15, func() { buyer.Souk("plans", "-a", "1-1000", "--", "true") }).Seconds(), "plans-ms")

		dead := nodes[count-1]
		dead.Kill()
		b.ReportMetric(grid.Timed(func() {
			grid.Await(b, "the dead site to be noticed", func() bool {
				return slices.ContainsFunc(grid.JSON[[]api.Peer](buyer, "peers"), func(p api.Peer) bool { return p.Name == dead.Name && p.State != "alive" })
			})
		}).Seconds(), "dead-avoided-s")
		dead.Up()
	}
}

// far returns an address at which a connection reaches another with a delay each way, and with no limit on its rate.
func far(b *testing.B, delay time.Duration, target func() string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if other, err := net.Dial("tcp", target()); err != nil {
				near.Close()
			} else {
				go carry(near, other, delay)
				go carry(other, near, delay)
			}
		}
	}()
	return listener.Addr().String()
}

func carry(to io.WriteCloser, from io.Reader, delay time.Duration) {
	type chunk struct {
		due  time.Time
		data []byte
	}
	line := make(chan chunk, 1<<16)
	go func() {
		defer to.Close()
		for c := range line {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.data) // The reader at that end notices.
		}
	}()
	defer close(line)
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		line <- chunk{time.Now().Add(delay), slices.Clone(buffer[:n])}
	}
}

// BenchmarkFarSites compares a seller that is a round trip of 100 ms away with one behind the same relay and no delay.
func BenchmarkFarSites(b *testing.B) {
	const roundTrip, tasks = 100 * time.Millisecond, 10_000
	measure := func(delay time.Duration) (plans, one, array time.Duration) {
		seller := grid.New(b, "seller")
		listen := make(chan string, 1)
		seller.Up("--lrm", "local", "--cpus", "2", "--listen", "127.0.0.1:0", "--announce", far(b, delay, func() string {
			address := <-listen
			listen <- address
			return address
		}))
		listen <- grid.JSON[api.Node](seller, "status").Listen
		buyer := seller.Invite("buyer", "--lrm", "none")
		buyer.AwaitPeers(2)
		return medianOf(9, func() { buyer.Souk("plans", "--", "/bin/true") }), medianOf(9, func() { buyer.Souk("run", "--", "/bin/true") }),
			medianOf(3, func() { buyer.Souk("run", "-a", fmt.Sprint("1-", tasks), "--", "/bin/true") })
	}
	for b.Loop() {
		_, _, near := measure(0)
		plans, one, array := measure(roundTrip / 2)
		b.ReportMetric(plans.Seconds()/roundTrip.Seconds(), "plans-round-trips")
		b.ReportMetric(one.Seconds()/roundTrip.Seconds(), "one-task-round-trips")
		b.ReportMetric(100*near.Seconds()/array.Seconds(), "%-of-near-rate")
	}
}
