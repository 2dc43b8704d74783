//go:build !race

package coalloc

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestAReservationFromBookingToRelease(t *testing.T) {
	t.Parallel()
	n := machine(t, "lab", 4, "price: 3600", "resources:", "  matlab: 2").Up()
	n.Try("reserve", "-c", "5", "-t", "10").Says(t, 1, "it can never fit", "lab: it has 4 cores in all")
	n.Try("reserve", "--resource", "matlab:3", "-t", "10").Says(t, 1, "it has 2 of the resource matlab")
	n.Try("reserve", "--at", "2020-01-01T10:00", "-t", "10").Says(t, 2, "the start is in the past")
	n.Try("reserve", "-c", "2").Says(t, 2, "--time")
	n.Try("run", "--reservation", "lab-r9", "--", "true").Says(t, 2, "there is no reservation lab-r9")

	id := n.Souk("reserve", "-c", "3", "--resource", "matlab:2", "-t", "30")
	n.Try("reserve", "-c", "2", "-t", "10", "--at", "10m").Says(t, 1, "not free at that time", "it has 1 cores free then")
	if next := grid.JSON[api.Reservation](n, "reserve", "--resource", "matlab", "-t", "10"); !next.Start.Equal(reservations(n)[0].End) {
		t.Errorf("the first fit for a licence is %+v", next)
	}
	for want, flags := range map[string]string{api.Guaranteed: "-t 1 --reservation " + id, api.Forecast: "--estimate 1s", api.Missed: "--estimate 1h"} {
		if bids := grid.JSON[api.Quote](n, strings.Fields("bids --deadline 20m -a 1-6 "+flags+" -- true")...).Bids; bids[0].Deadline != want {
			t.Errorf("with %s the bid is %+v", flags, bids[0])
		}
	}
	if got := n.Souk("run", "--reservation", id, "-a", "1-4", "--resource", "matlab", "--", "sh", "-c", "echo $SOUK_TASK"); len(strings.Fields(got)) != 4 {
		t.Errorf("the tasks printed %q", got)
	}
	outside, inside := n.Souk("submit", "-c", "2", "-t", "1", "--", "true"), n.Souk("submit", "--reservation", id, "--", "sleep", "600")
	grid.Await(t, "one job to run and one to wait", func() bool {
		return n.Status(inside).State == api.Running && strings.Contains(n.Status(outside).Waits, "booked")
	})
	n.Souk("release", id)
	n.Souk("wait", outside)
	n.Try("wait", inside).Says(t, 143)
	grid.Await(t, "the bill", func() bool {
		paid := grid.JSON[[]api.Balance](n, "ledger")[0]
		return paid.Bought == paid.Sold && paid.Bought == reservations(n)[0].Cost+n.Status(outside).Cost
	})
	if r := reservations(n)[0]; r.State != "ended" || r.Cost == 0 || n.Status(inside).Cost != 0 {
		t.Errorf("the reservation is %+v, and the job in it cost %s", r, n.Status(inside).Cost)
	}
}

func TestPartsArePlacedStoppedAndRetriedTogether(t *testing.T) {
	t.Parallel()
	a, b := machine(t, "a", 4), machine(t, "b", 2)
	join(a, b)
	a.Try("submit", "--components", "a:4,b:3", "--", "true").Says(t, 1, "it can never fit", "b: it has 2 cores in all")
	a.Try("submit", "--components", "total:7", "--", "true").Says(t, 1, "it can never fit")
	a.Try("submit", "--components", "2,2", "--begin", "2020-01-01", "--", "true").Says(t, 2, "the start is in the past")
	a.Try("submit", "--components", "2,2", "-a", "1-2", "--", "true").Says(t, 2, "--array")
	a.Try("submit", "--components", "a:", "--", "true").Says(t, 2, "a:16,b:8")
	a.Souk("data", "add", "set", "b:"+b.Dir)
	if q := grid.JSON[api.Quote](a, "bids", "--components", "1,1", "--data", "set", "--", "true"); len(q.Bids) != 2 || q.Bids[0].Site != "b" || q.Bids[1].Site != "b" {
		t.Errorf("with its data at b the bids are %+v", q.Bids)
	}

	// Part 1 fails in the first attempt, which only the end of part 0 can end.
	script := `echo $SOUK_ATTEMPT $SOUK_RANK/$SOUK_PARTS $SOUK_PART_SITES $SOUK_PART_CPUS; [ $SOUK_ATTEMPT -gt 1 ] || { [ $SOUK_RANK = 1 ] && exit 7; sleep 600; }`
	job := a.Souk("submit", "--components", "total:6", "--retries", "3", "--", "sh", "-c", script)
	a.Souk("wait", job)
	if got := a.Souk("logs", job); !strings.Contains(got, " 0/2 a,b 4,2") || !strings.Contains(got, " 1/2 a,b 4,2") || strings.HasPrefix(got, "1 ") || spread(a, job) > time.Second {
		t.Errorf("the parts printed %q, %s apart", got, spread(a, job))
	}
	job = a.Souk("submit", "--components", "2,4", "--", "sleep", "600")
	grid.Await(t, "both parts to run", func() bool { return a.Status(job).Counts.Running == 2 })
	a.Souk("cancel", job)
	a.Try("wait", job).Says(t, 143)
	awaitNoneSold(a, b)
}

func TestABuyerThatDiesLeavesNothingAtTheBarrier(t *testing.T) {
	t.Parallel()
	a, buyer := machine(t, "a", 2), configure(grid.New(t, "laptop"), "lrm: none")
	join(a, buyer)
	buyer.Souk("submit", "--components", "1,1", "--begin", "4s", "--barrier", "1s", "--", "true")
	grid.Await(t, "the slot", func() bool {
		// On a slow machine the job may be past that already, and must leave nothing all the same.
		status := buyer.Status("last")
		return strings.Contains(status.Waits, "it has booked") || status.State.Ended()
	})
	buyer.Kill()
	awaitNoneSold(a)
	grid.Await(t, "the allocations to go", func() bool {
		folders, _ := filepath.Glob(filepath.Join(a.Home, "work", "souk-*-r*"))
		return len(folders) == 0
	})
}

func TestTwentyCoallocationsFromTwoBuyers(t *testing.T) {
	t.Parallel()
	sites := []*grid.Node{machine(t, "a", 5), machine(t, "b", 5)}
	join(sites...)
	sites[1].AwaitPeers(2)
	for i := range 20 {
		sites[i%2].Souk("submit", "--components", []string{"a:1,b:1", "b:1,a:1"}[i/10], "--", "true")
	}
	for i := range 20 {
		n := sites[i%2]
		job := fmt.Sprint(n.Name, "-", i/2+1)
		if n.Souk("wait", job); spread(n, job) > time.Second {
			t.Errorf("the parts of %s started %s apart", job, spread(n, job))
		}
	}
	awaitNoneSold(sites...)
}

func TestUsersSeeAndReleaseOnlyTheirOwnReservations(t *testing.T) {
	t.Parallel()
	open := func() string {
		dir, err := os.MkdirTemp(clusters.AccountsDir(t), "open-")
		if err != nil || os.Chmod(dir, os.ModeSticky|0o777) != nil {
			t.Fatal(err)
		}
		return dir
	}
	door := filepath.Join(open(), "door")
	node := configure(grid.NewIn(t, "lab", open()), "lrm: local", "cpus: 4", "price: 60", "shared_home: "+door, "guest_dir: "+open(),
		"users:", "  "+clusters.Ann+":", "  "+clusters.Bob+": {budget: 15}").Up()
	as := func(account string) *grid.Node {
		return &grid.Node{T: t, Name: account, Home: door, Dir: open(), Prefix: []string{"setpriv", "--reuid", account, "--regid", account, "--init-groups"}}
	}
	ann, bob := as(clusters.Ann), as(clusters.Bob)
	hers, his := ann.Souk("reserve", "-t", "10"), bob.Souk("reserve", "-t", "10", "--at", "1h")
	bob.Try("reserve", "-t", "10").Says(t, 1, "the budget leaves 5")
	bob.Try("release", hers).Says(t, 2, "there is no reservation")
	bob.Try("run", "--reservation", hers, "--", "true").Says(t, 2, "there is no reservation")
	bob.Try("reservations", "--sold").Says(t, 1, "permission denied")
	if seen := reservations(bob); len(seen) != 1 || seen[0].ID != his || len(reservations(node)) != 2 {
		t.Errorf("he sees %+v, and the operator %+v", seen, reservations(node))
	}
	if who := ann.Souk("run", "--reservation", "last", "--", "id", "-un"); who != clusters.Ann {
		t.Errorf("her job ran as %s", who)
	}
	if got := ann.Souk("run", "--components", "1,1", "--", "sh", "-c", "echo $SOUK_RANK $(id -un)"); !strings.Contains(got, "1 "+clusters.Ann) {
		t.Errorf("her parts printed %q", got)
	}
	node.Souk("release", hers)
	bob.Souk("release", his)
	grid.Await(t, "his budget to be whole again", func() bool { return grid.JSON[api.Node](bob, "status").Spent == 0 })
	awaitNoneSold(node)
}
