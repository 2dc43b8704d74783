package guest

import (
	"bytes"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/test/expect"
)

// TestADeputyIsNotBelieved plays a deputy that the account has replaced.
func TestADeputyIsNotBelieved(t *testing.T) {
	blobs, err := blob.Open(t.TempDir())
	expect.Must(t, err)
	secret, err := blobs.Put(strings.NewReader("secret"))
	expect.Must(t, err)
	var heard []seller.News
	f := &Fleet{
		config:      Config{MaxFile: 100, Config: fleet.Config{Blobs: blobs, Notify: func(n seller.News) { heard = append(heard, n) }}},
		allocations: map[work.Tag]*allocation{},
	}
	liar, other := &account{fleet: f, allocations: map[work.Tag]*allocation{}}, &account{fleet: f, allocations: map[work.Tag]*allocation{}}
	liar.add(negotiation.Command{Tag: "mine"})
	other.add(negotiation.Command{Tag: "theirs"})
	lend := func(tag work.Tag) {
		f.Do(negotiation.Command{Tag: tag, Verb: negotiation.Tell, Order: lease(1, "true", job.Input{Path: "data", Content: secret})})
	}
	obtains := func() bool {
		near, far := net.Pipe()
		defer near.Close()
		go liar.give(secret.Sum, far)
		size, err := receive[int64](near, maxShort)
		expect.Must(t, err)
		return size > 0
	}
	// passes reports whether the seller gets to hear a report.
	passes := func(r report) bool {
		near, far := net.Pipe()
		go func() { _, _ = send(far, r), far.Close() }()
		heard = nil
		_ = liar.listen(&deputy{control: near})
		return len(heard) > 0
	}
	result := func(cursor uint64, ref blob.Ref) report {
		finished := &work.Finished{Lease: 1, Result: work.Result{Started: time.Now(), Stdout: ref}}
		return report{News: seller.News{Tag: "mine", Cursor: cursor, Events: []work.Event{{Finished: finished}}}}
	}

	lend("theirs")
	expect.Equal(t, "another account's input is given", obtains(), false)
	lend("mine")
	expect.Equal(t, "its own input is given", obtains(), true)
	passes(report{News: seller.News{Tag: "mine"}, Written: 1 << 40})
	expect.Equal(t, "the input is given once its lease is written", obtains(), false)

	expect.Equal(t, "news of another account's allocation passes", passes(report{News: seller.News{Tag: "theirs", Ended: true}}), false)
	_, v := liar.consider(errand{File: secret, Tag: "theirs", Name: "1-0.stdout"})
	expect.Mentions(t, v.No, "no such file")

	offer := errand{File: secret, Tag: "mine", Name: "1-0.stdout"}
	known, _ := liar.consider(offer)
	expect.Equal(t, "a sum stands for content", known, false)
	expect.Mentions(t, liar.store(offer, strings.NewReader("guess!")).No, "does not match")
	longer := errand{File: blob.Ref{Sum: secret.Sum, Size: 50}, Tag: "mine", Name: offer.Name}
	expect.Mentions(t, liar.store(longer, strings.NewReader("secret")).No, "does not match")
	expect.Equal(t, "a result without content passes", passes(result(1, secret)), false)
	expect.Equal(t, "verdict", liar.store(offer, strings.NewReader("secret")), verdict{})
	expect.Equal(t, "a result with a wrong size passes", passes(result(1, longer.File)), false)
	expect.Equal(t, "a result with content passes", passes(result(1, secret)), true)
	expect.Equal(t, "a repeated cursor passes", passes(result(1, blob.Ref{})), false)
	expect.Equal(t, "a malformed result passes", passes(result(2, blob.Ref{Size: 5})), false)

	keeping := result(2, blob.Ref{})
	keeping.News.Events[0].Finished.Result.Kept, keeping.News.Events[0].Finished.Result.Stays = secret, true
	expect.Equal(t, "kept files without content pass", passes(keeping), false)
	liar.store(errand{File: secret, Tag: "mine", Name: "1-0.kept"}, strings.NewReader("secret"))
	expect.Equal(t, "kept files with content pass", passes(keeping), true)
	expect.Equal(t, "they stay", heard[0].Events[0].Finished.Result.Stays, false)

	passes(report{News: seller.News{Tag: "mine", Ended: true, Reason: "a\x1b[2Jb"}})
	expect.Equal(t, "reason", heard[0].Reason, "a [2Jb")
	expect.Equal(t, "news after the end passes", passes(result(3, blob.Ref{})), false)

	_, err = receive[errand](bytes.NewReader([]byte{255, 255, 255, 255}), maxShort)
	expect.Mentions(t, err.Error(), "claims 4294967295 bytes")
}
