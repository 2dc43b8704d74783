package site_test

import (
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation/seller"
)

// flood has 300 jobs of one task, far more than stand in line at their site of two cores.
func flood(t *testing.T) (w *world, laptop *host, numbers []uint64) {
	w = newWorld(t, 1)
	laptop = w.add("laptop", "none", 0, seller.Config{})
	w.add("desk", "none", 0, seller.Config{})
	w.add("a", "local", 2, priced(1))
	w.add("b", "local", 8, priced(1))
	w.start()
	w.host("b").drain(true)
	for range 300 {
		numbers = append(numbers, laptop.begin(timed(1)))
	}
	return w, laptop, numbers
}

func TestAFloodOfJobsRunsInOrderAndShutsNobodyOut(t *testing.T) {
	w, laptop, numbers := flood(t)
	a, desk := w.host("a"), w.host("desk")
	if queued := a.machine.Seller.Load().Queued; queued < 290 {
		t.Errorf("the site reports %d waiting tasks", queued)
	}
	if q := laptop.quote(timed(1)); q.Bids[0].Openings[0].In < 20*time.Minute {
		t.Errorf("the site bids %v", q.Bids[0].Openings)
	}
	desk.finish(desk.begin(timed(1)), 4*time.Minute)
	laptop.user(func() { laptop.machine.Buyer.Cancel(w.now, laptop.job(numbers[200]), span.Of(0), true) })
	a.crash()
	a.up()
	var ends []time.Time
	for _, number := range slices.Delete(numbers, 200, 201) {
		ends = append(ends, laptop.finish(number, 30*time.Minute).Ended.Truncate(time.Second))
	}
	for i := range ends[2:] {
		if ends[i+2].Before(ends[i]) {
			t.Fatalf("job %d ended before job %d", i+3, i+1)
		}
	}
	if w.pass(time.Minute); w.attempts() != 300 || a.machine.Seller.Busy() {
		t.Errorf("there were %d attempts", w.attempts())
	}
}

func TestAFloodOfJobsSpreadsToASiteThatComesFree(t *testing.T) {
	w, laptop, numbers := flood(t)
	w.host("b").drain(false)
	// Both sites together need 300 s, and the first alone 1,500.
	if !w.until(400*time.Second, func() bool { return !laptop.machine.Buyer.Busy() }) || w.attempts() != len(numbers) {
		t.Errorf("%d attempts have been made", w.attempts())
	}
}
