package mesh

import (
	"context"
	"fmt"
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
