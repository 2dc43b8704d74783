package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// pair is a buyer and a seller of two slots, on loopback.
type pair struct{ buyer, seller *grid.Node }

func newPair(t *testing.T) pair {
	clusters.Require(t)
	t.Parallel()
	seller := grid.Up(t, "seller", "--lrm", "local", "--cpus", "2", "--price", "3600")
	buyer := seller.Invite("buyer", "--lrm", "none")
	buyer.AwaitPeers(2)
	return pair{buyer, seller}
}

// submit hands in tasks that note their starts under a name, and end once they are let through.
func (p pair) submit(name string, tasks int, flags ...string) string {
	const script = `echo $SOUK_TASK >> "$0.starts"; until [ -e "$0.$SOUK_TASK" ]; do sleep 0.1; done; basename "$0"`
	args := append([]string{"submit", "-a", fmt.Sprint("1-", tasks)}, flags...)
	return p.buyer.Souk(append(args, "--", "sh", "-c", script, filepath.Join(p.buyer.Dir, name))...)
}

func (p pair) let(name string, tasks ...int) {
	for _, task := range tasks {
		p.buyer.Write(fmt.Sprint(name, ".", task), "")
	}
}

func (p pair) starts(name string) int { return len(strings.Fields(p.buyer.Read(name + ".starts"))) }

func (p pair) await(job string, want api.Counts) {
	p.buyer.T.Helper()
	grid.Await(p.buyer.T, fmt.Sprintf("job %s to be at %+v", job, want), func() bool { return p.buyer.Status(job).Counts == want })
}

// works checks that a new job, which may not start twice, gives its own output.
func (p pair) works() {
	p.buyer.T.Helper()
	p.let("new", 1, 2)
	job := p.submit("new", 2, "--no-requeue")
	if p.buyer.Souk("wait", job); p.buyer.Souk("logs", job) != "new\nnew" || p.starts("new") != 2 {
		p.buyer.T.Errorf("a new job started %d tasks and printed %q", p.starts("new"), p.buyer.Souk("logs", job))
	}
}

// replace gives a node a copy of a store, or with "" none.
func replace(n *grid.Node, store string) {
	n.Kill()
	path := filepath.Join(n.Home, "store")
	if expect.Must(n.T, os.RemoveAll(path)); store != "" {
		expect.Must(n.T, os.Rename(store, path))
	}
	n.Up()
}

func backUp(n *grid.Node) (store string) {
	n.Souk("down")
	store = filepath.Join(n.Dir, "backup")
	expect.Must(n.T, os.CopyFS(store, os.DirFS(filepath.Join(n.Home, "store"))))
	n.Up()
	return store
}

func TestASellerLosesItsStore(t *testing.T) {
	p := newPair(t)
	again := p.submit("again", 1)
	once := p.submit("once", 1, "--no-requeue")
	p.await(again, api.Counts{Running: 1})
	p.await(once, api.Counts{Running: 1})
	replace(p.seller, "")
	p.await(once, api.Counts{Unknown: 1})
	p.let("again", 1)
	p.let("once", 1)
	p.await(again, api.Counts{Done: 1})
	if p.works(); p.starts("again") != 2 || p.starts("once") != 1 {
		t.Errorf("the tasks started %d and %d times", p.starts("again"), p.starts("once"))
	}
}

func TestABuyerLosesItsStore(t *testing.T) {
	p := newPair(t)
	p.await(p.submit("old", 4), api.Counts{Running: 2, Pending: 2})
	replace(p.buyer, "")
	// The old tasks never end by themselves, so the seller has room only if it has stopped them.
	if p.works(); p.starts("old") != 2 {
		t.Errorf("%d tasks started that nobody waits for", p.starts("old"))
	}
}

func TestASellerGoesBackToAnOlderStore(t *testing.T) {
	p := newPair(t)
	job := p.submit("old", 6, "--no-requeue")
	p.await(job, api.Counts{Running: 2, Pending: 4})
	old := backUp(p.seller)
	for task := 1; task <= 4; task++ {
		p.let("old", task)
		p.await(job, api.Counts{Done: task, Running: 2, Pending: 4 - task})
	}
	replace(p.seller, old)
	p.await(job, api.Counts{Done: 4, Unknown: 2})
	if p.works(); p.starts("old") != 6 {
		t.Errorf("6 tasks had %d starts", p.starts("old"))
	}
}

func TestABuyerGoesBackToAnOlderStore(t *testing.T) {
	p := newPair(t)
	job := p.submit("old", 3)
	p.await(job, api.Counts{Running: 2, Pending: 1})
	old := backUp(p.buyer)
	p.let("old", 1, 2)
	p.await(job, api.Counts{Done: 2, Running: 1})
	// The copy knows nothing of this job, whose id and contract number it will use again.
	p.await(p.submit("forgotten", 2), api.Counts{Running: 1, Pending: 1})
	replace(p.buyer, old)
	p.works()
	p.let("old", 3)
	if p.await(job, api.Counts{Done: 3}); p.buyer.Souk("logs", job) != "old\nold\nold" {
		t.Errorf("the job printed %q", p.buyer.Souk("logs", job))
	}
}
