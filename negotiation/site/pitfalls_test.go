package site_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/negotiation/seller"
	"github.com/souk/souk/store/codec"
)

// A closed lid stops no process: the node wakes with its memory, a clock that has leapt, and one site after the other.
func TestABuyerThatSleepsPastLostAfterRunsNothingAgain(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, 1)
		laptop := w.add("laptop", "none", 0, seller.Config{})
		laptop.config.LostAfter = 10 * time.Minute
		w.add("first", "local", 2, seller.Config{})
		late := w.add("late", "local", 2, seller.Config{})
		w.behave = func(string, *run) (time.Duration, int) { return 3 * time.Hour, 0 }
		w.start()
		number := laptop.begin(array(4))
		w.pass(time.Minute)
		asleep := laptop.machine
		late.cut = true
		w.regroup()
		w.pass(5 * time.Second)
		laptop.crash()
		w.pass(2*time.Hour + 55*time.Minute)
		if restart {
			laptop.up()
		} else {
			laptop.machine = asleep
			laptop.later(0, laptop.tick)
			w.regroup()
		}
		w.pass(6 * time.Minute)
		late.cut = false
		w.regroup()
		if v := laptop.finish(number, time.Minute); w.attempts() != 4 || v.Sites["late"].Done != 2 {
			t.Errorf("restart %v: 4 tasks took %d attempts, and ended at %v", restart, w.attempts(), v.Sites)
		}
	}
}

// skewedBids has a buyer ask a busy site and an idle one, each of which lives in a world with a clock of its own.
func skewedBids(t *testing.T, skews map[string]time.Duration) string {
	hosts := map[string]*host{}
	for _, name := range []string{"laptop", "busy", "idle"} {
		w := newWorld(t, 1)
		w.now = w.now.Add(skews[name])
		w.add("laptop", "none", 0, seller.Config{})
		busy := w.add("busy", "local", 1, seller.Config{})
		w.add("idle", "local", 1, seller.Config{})
		w.start()
		own := array(30)
		own.Sites = []string{"busy"}
		busy.begin(own)
		w.pass(time.Minute)
		hosts[name] = w.host(name)
	}
	var bids strings.Builder
	laptop, spec := hosts["laptop"], array(1)
	if err := laptop.machine.Buyer.Quote(laptop.now, &spec, true, func(_ time.Time, q buyer.Quote) {
		for _, a := range q.Bids {
			fmt.Fprintln(&bids, a.Site, a.Openings, a.TaskTime)
		}
	}); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		for _, name := range []string{"laptop", "busy", "idle"} {
			from := hosts[name]
			from.machine.Settle(from.now)
			for _, e := range from.machine.Flush(from.now).Messages {
				hosts[e.To].machine.Receive(hosts[e.To].now, name, &e.Message, negotiation.Findings{})
			}
		}
	}
	return bids.String()
}

func TestWrongClocksChangeNoBid(t *testing.T) {
	want := skewedBids(t, nil)
	got := skewedBids(t, map[string]time.Duration{"idle": 10 * time.Minute, "busy": -13 * time.Hour})
	if got != want || strings.Count(want, "\n") != 2 {
		t.Errorf("the bids are\n%swith wrong clocks, and\n%swith right ones", got, want)
	}
}

func TestANewerSitesMessagesWork(t *testing.T) {
	w := newWorld(t, 1)
	laptop, desk := w.add("laptop", "none", 0, seller.Config{}), w.add("desk", "local", 1, seller.Config{})
	w.start()
	type request struct {
		negotiation.Request `msgpack:",inline"`
		Carbon              []int `msgpack:"carbon"`
	}
	type message struct {
		Request *request          `msgpack:"request,omitempty"`
		Auction map[string]string `msgpack:"auction"`
	}
	asked := negotiation.Request{Round: 7, Origin: negotiation.Origin{Site: laptop.name, Epoch: "e"}, Step: array(1).Steps[0], Tasks: 1}
	for _, newer := range []message{{Auction: map[string]string{"lot": "1"}}, {Request: &request{asked, []int{1}}}} {
		var m negotiation.Message
		if data, err := codec.Encode(newer); err != nil || codec.Decode(data, &m) != nil || m.Check() != nil {
			t.Fatalf("%+v is refused", newer)
		}
		desk.machine.Receive(w.now, laptop.name, &m, negotiation.Findings{})
	}
	if sent := desk.machine.Flush(w.now).Messages; len(sent) != 1 || sent[0].Message.Bid.Round != 7 || sent[0].Message.Bid.Offers[0].Refusal != nil {
		t.Errorf("the answers are %+v", sent)
	}
}

func TestAwardsThatAreNeverConfirmedDoNotPileUp(t *testing.T) {
	w := newWorld(t, 1)
	desk, stranger := w.add("desk", "local", 1, seller.Config{}), w.add("stranger", "none", 0, seller.Config{})
	stranger.owner = "them"
	w.start()
	stranger.crash()
	before := len(desk.disk.values)
	for i := range 3000 {
		desk.machine.Receive(w.now, stranger.name, &negotiation.Message{Order: &negotiation.Order{
			Contract: negotiation.ContractID{Epoch: "e", Number: i + 1}, SellerEpoch: "edesk", Version: 1,
			Award: &negotiation.Terms{Brief: negotiation.Brief{Step: array(1).Steps[0]}, Tasks: span.Of(0), Attempt: 1},
		}}, negotiation.Findings{})
		if i%1000 == 999 {
			desk.settle(true)
			desk.crash()
			desk.up()
		}
	}
	// A contract is three records.
	if kept := len(desk.disk.values) - before; kept < 256 || kept > 4*256 {
		t.Errorf("the site keeps %d records for them", kept)
	}
	desk.finish(desk.begin(array(1)), time.Minute)
}

func TestASiteThatDeclinesManyAwardsAtOnceIsUsedAgain(t *testing.T) {
	w := newWorld(t, 1)
	laptop, desk := w.add("laptop", "none", 0, seller.Config{}), w.add("desk", "local", 64, seller.Config{})
	w.start()
	const jobs = 300
	w.overhear = func(_, _ int, data []byte) {
		if m := new(negotiation.Message); codec.Decode(data, m) == nil && m.Order != nil {
			desk.machine.SetTrouble("its disk is full")
		}
	}
	for range jobs {
		laptop.submit(array(1), func(uint64) {})
	}
	w.pass(5 * time.Second)
	w.overhear = nil
	desk.machine.SetTrouble("")
	for number := range uint64(jobs) {
		laptop.finish(number+1, 10*time.Minute)
	}
}

// FuzzHear gives a site at work any report that passes its check. Its job must still be there to end.
func FuzzHear(f *testing.F) {
	w := busyChain(f, nil)
	for _, h := range w.hosts {
		r := h.machine.Describe(w.now)
		r.Serial, r.Load.Traits.Attributes, r.Bandwidth, r.Absences = r.Serial+1, `[room = "b2"]`, map[string]int64{"a": 1}, map[string]float64{"c": 0.5}
		data, _ := codec.Encode(r)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var r availability.Report
		if codec.Decode(data, &r) != nil || r.Check() != nil {
			return
		}
		w := busyChain(t, nil)
		for i, from := range w.hosts {
			to := w.hosts[(i+2)%3]
			to.user(func() { to.machine.Hear(w.now, from.name, r) })
		}
		w.hosts[0].quote(abroad(3))
		w.hosts[0].finish(1, 10*time.Minute)
	})
}
