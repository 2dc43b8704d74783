package mesh

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
)

func TestAFloodOfReportsIsDropped(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	loud, quiet := a.add("loud", noPort, Ordinary), a.add("quiet", noPort, Ordinary)
	converse(t, a, loud, quiet)
	began := time.Now()
	for i := range 1000 {
		loud.Publish(fmt.Append(nil, i))
	}
	quiet.Publish([]byte("still here"))
	a.awaitReport("quiet:still here")
	eventually(t, "loud is heard again", func() bool {
		loud.Publish([]byte("calm"))
		time.Sleep(time.Second / reportRate)
		_, reports := a.heard()
		return strings.Contains(fmt.Sprint(reports), "loud:calm")
	})
	// They come from loud itself, by way of quiet, and in greetings.
	_, reports := a.heard()
	if most := 100 + time.Since(began).Seconds()*(2*reportRate+greetingRate); float64(len(reports)) > most {
		t.Errorf("%d reports were delivered, want at most %.0f", len(reports), most)
	}
}

func TestAMemberMayHoldFewCostlyStreams(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	b := a.add("b", noPort, Ordinary)
	converse(t, a, b)
	for _, id := range []protocol.ID{greetProtocol, exchangeProtocol} {
		ctx, leave := context.WithCancel(t.Context())
		const opened = 4 * maxCostlyStreams
		ends := make(chan error, opened)
		for range opened {
			stream := value(b.newStream(ctx, a.id, id))
			context.AfterFunc(ctx, func() { abort(stream) })
			go func() { ends <- awaitClose(stream) }()
		}
		// A stream that is served ends in a timeout, or not at all.
		for range opened - maxCostlyStreams {
			refused(t, <-ends, "0x1002")
		}
		leave()
	}
	converse(t, a, b)
}

// BenchmarkGossip has 50 sites report once each every five seconds, and counts all that one of them reads meanwhile.
func BenchmarkGossip(b *testing.B) {
	const sites, period = 50, 5 * time.Second
	nodes, began := []*node{start(b, "s0", anyPort)}, time.Now()
	for i := 1; i < sites; i++ {
		nodes = append(nodes, nodes[0].add(fmt.Sprint("s", i), anyPort, Ordinary))
	}
	for _, n := range nodes {
		eventually(b, n.name()+" meets all", func() bool { return len(n.greeted()) == sites-1 })
	}
	joining := time.Since(began)
	round := func() {
		word := fmt.Sprintf("%300d", time.Now().UnixNano())
		for _, n := range nodes {
			n.Publish([]byte(word))
			time.Sleep(period / sites)
		}
		for _, n := range nodes[1:] {
			nodes[0].awaitReport(n.name() + ":" + word)
		}
	}
	read := func() (bytes float64) {
		counters, err := os.ReadFile("/proc/self/io")
		if err != nil {
			b.Skip("needs Linux, to count bytes")
		}
		value(fmt.Sscanf(string(counters), "rchar: %f", &bytes))
		return bytes
	}
	round()
	round()
	before := read()
	for b.Loop() {
		round()
	}
	b.ReportMetric((read()-before)/sites/b.Elapsed().Seconds()/1000, "kB/s")
	b.ReportMetric(joining.Seconds(), "s-to-join")
}
