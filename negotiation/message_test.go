package negotiation

import (
	"encoding/hex"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/ledger"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/codec"
)

var update = flag.Bool("update", false, "write testdata/messages.hex afresh")

// examples has one message of each kind.
func examples() []Message {
	at := time.Unix(1_900_000_000, 0)
	file := blob.Ref{Size: 1 << 20, Sum: blob.Sum(strings.Repeat("a", 64))}
	step := job.Step{Command: []string{"fit", "-v"}, Need: job.Resources{CPUs: 2, MemMB: 100}, Array: job.Array{{Count: 9, Stride: 1}}, Time: 60}
	origin := Origin{Site: "lyon", Epoch: "abc", Job: 4, User: "ann", Partners: []string{"oslo"}, Resell: true}
	id := ContractID{Epoch: "abc", Number: 7}
	return []Message{
		{Request: &Request{Round: 1, Origin: origin, Path: Path{"oslo"}, Step: step, Bytes: file.Size, Largest: []blob.Ref{file}, Tasks: 9, Estimate: time.Second, Describe: true}},
		{Bid: &Bid{Round: 1, Epoch: "def", Offers: []Offer{
			{Refusal: &Refusal{Reason: "no", Final: true, NoCommand: true}},
			{
				Source: "s", Route: "r", Holding: 1, Openings: availability.Openings{{Slots: 2, In: time.Minute}}, TaskTime: time.Second, Guessed: true,
				Price: 2, Rate: 4, Ignores: "-q", Load: &availability.Load{LRM: "slurm", CPUs: 8},
			},
		}}},
		{Order: &Order{
			Contract: id, SellerEpoch: "def", Version: 3, Recall: Recall{1, 2}, Cancelled: span.Of(8), Cap: 5, Disown: true,
			Receipt: Receipt{Entries: 1, Bill: ledger.Bill{Attempts: 1, Micros: 2, Charge: 3}},
			Award: &Terms{
				Brief: Brief{Origin: origin, Job: "lyon-4", JobName: "fit", Step: step}, Route: "r", Path: Path{"oslo"},
				Mandate: &Mandate{[]byte("body"), []byte("signature")}, Tasks: span.Range(0, 9), Attempt: 1, Rate: 4, TaskTime: time.Second,
				Lanes: 2, StartIn: time.Second, StartWithin: time.Hour,
			},
		}},
		{Statement: &Statement{
			Contract: id, Closed: true, Heard: 3, Cap: 5, Wants: 6, From: 1, Running: []Started{{2, at}}, Waits: AtCap,
			Entries: []Entry{{
				Returned: span.Of(3), Declined: "no", Lost: span.Of(4), Loss: "gone",
				Results: []work.Result{{Task: 1, Outcome: work.Capped, Exit: 143, Note: "n", Started: at, Took: 2, Unbilled: 1, Stdout: blob.Inline([]byte("x")), Made: file}},
			}},
		}},
		{Petition: true},
		{Standing: &Standing{Epoch: "def", Version: 2, State: access.Granted, Paid: 1, Terms: access.Terms{Credit: new(money.Credit), MaxCPUs: new(4), Resell: true}}},
	}
}

// Sites never upgrade together, so what an older one sends must keep its meaning.
func TestMessagesKeepTheirFormat(t *testing.T) {
	const path = "testdata/messages.hex"
	if *update {
		var lines strings.Builder
		for _, m := range examples() {
			lines.WriteString(hex.EncodeToString(mustEncode(m)) + "\n")
		}
		if err := os.WriteFile(path, []byte(lines.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Fields(string(text))
	for i, want := range examples() {
		data, _ := hex.DecodeString(lines[i])
		var got Message
		if err := codec.Decode(data, &got); err != nil || got.Check() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("message %d reads as %+v: %v, %v", i, got, err, got.Check())
		}
	}
}
