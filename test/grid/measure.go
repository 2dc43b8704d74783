package grid

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// Pair starts a node that only submits, and another with some slots.
func Pair(t testing.TB, slots int) (buyer, seller *Node) {
	seller = Up(t, "seller", "--lrm", "local", "--cpus", fmt.Sprint(slots))
	buyer = seller.Invite("buyer", "--lrm", "none")
	buyer.AwaitPeers(2)
	return buyer, seller
}

// Timed is how long something takes.
func Timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// Median is the middle one of some values.
func Median[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
