package market

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

// chain has three owners and no agreements yet. Only c has resources, and only c a port.
func chain(t testing.TB) (a, b, c *grid.Node) {
	c = site(t, "c").Up("--lrm", "local", "--cpus", "2", "--price", creditASecond, "--listen", "127.0.0.1:0")
	a, b = c.Partner("a", "--lrm", "none"), c.Partner("b", "--lrm", "none")
	a.AwaitPeers(3)
	b.AwaitPeers(3)
	return a, b, c
}

func TestAJobPassesThroughASubcontractor(t *testing.T) {
	t.Parallel()
	a, b, c := chain(t)
	grant(c, b, "--run-as", clusters.Ann, "--resell")
	grant(b, a, "--credit", "1000")
	if q := grid.JSON[api.Quote](a, "bids", "--partners", "--", "true"); len(q.Bids) != 1 || q.Bids[0].Site != "b" || q.Bids[0].Price.String() != "3960" {
		t.Fatalf("the bids are %+v", q)
	}
	a.Try("run", "--partners", "-c", "3", "--", "true").Says(t, 1, "b: ", "a task needs 3 cores")
	a.Try("run", "--partners", "--no-subcontract", "--", "true").Says(t, 1, "b: it only submits")

	input, starts := strings.Repeat("0123456789", 100_000), filepath.Join(open(t), "starts")
	a.Write("in put", input)
	id := a.Souk("submit", "--partners", "-a", "1-20", "--send", "in put", "--into", "out", "--", "sh", "-c",
		`echo $SOUK_TASK >> "$0"; sleep 0.2; id -un; (cat "in put"; echo $SOUK_TASK) > made`, starts)
	for _, done := range []int{2, 10} {
		grid.Await(t, "some results", func() bool { return a.Status(id).Counts.Done >= done })
		b.Kill()
		b.Up()
	}
	a.Souk("wait", id)
	a.Souk("get", id)
	for task := 1; task <= 20; task++ {
		if a.Read(fmt.Sprintf("out/%d/made", task)) != fmt.Sprintln(input+fmt.Sprint(task)) {
			t.Errorf("the file of task %d is wrong", task)
		}
	}
	started, _ := os.ReadFile(starts)
	s := a.Status(id)
	if logs := a.Souk("logs", id); strings.Count(logs, clusters.Ann) != 20 || s.Sites["b"] != 20 || len(strings.Fields(string(started))) != 20 {
		t.Errorf("the job ran at %v, started %q and printed %q", s.Sites, started, logs)
	}
	retail, wholesale := agreed(a, b), agreed(b, c)
	if margin := retail - wholesale.Share(11, 10); retail != s.Cost || wholesale == 0 || max(margin, -margin) > 10 || balance(a, "c") != (api.Balance{}) {
		t.Errorf("the job cost %s, the subcontractor took %s and paid %s", s.Cost, retail, wholesale)
	}
	if e := grid.JSON[[]api.LedgerEntry](c, "ledger", "--audit")[0]; e.Peer != "b" || e.Job != id || e.RunAs != clusters.Ann || len(e.LRMJobs) == 0 || e.Command[0] != "sh" {
		t.Errorf("the audit shows %+v", e)
	}
	b.Souk("ledger", "settle", "a")
	grid.Await(t, "the buyer to owe nothing", func() bool { return balance(a, "b").Owed == 0 })

	id = a.Souk("submit", "--partners", "--", "sh", "-c", "echo begun; exec sleep 1000")
	grid.Await(t, "live output", func() bool { return a.Souk("logs", id) == "begun" })
	a.Souk("cancel", id)
	a.Try("wait", id).Says(t, 143)
}

func TestLoopsAndDiamondsOfAgreements(t *testing.T) {
	t.Parallel()
	a, b, c := chain(t)
	d := c.Partner("d", "--lrm", "none")
	for _, n := range []*grid.Node{a, b, d} {
		n.AwaitPeers(4)
	}
	grant(c, b, "--run-as", clusters.Ann, "--resell")
	grant(c, d, "--run-as", clusters.Bob, "--resell")
	for _, pair := range [][2]*grid.Node{{b, a}, {d, a}, {b, d}, {d, b}, {a, b}, {a, d}} {
		grant(pair[0], pair[1], "--resell")
	}
	if q := grid.JSON[api.Quote](a, "bids", "--partners", "-a", "1-9", "--", "true"); len(q.Bids) != 1 || q.Bids[0].Slots != 2 {
		t.Errorf("two cores are offered as %+v", q.Bids)
	}
	a.Souk("run", "--partners", "-a", "1-9", "--", "true")
}

func TestNothingCrossesOwnersUnasked(t *testing.T) {
	t.Parallel()
	a, _, c := chain(t)
	a.Try("run", "--partners", "--", "true").Says(t, 1, "c: there is no agreement with it; ask for one with: souk access request c")
	a.Souk("access", "request", "c")
	if list := grid.JSON[[]api.Agreement](c, "access", "list"); len(list) != 1 || list[0].Buyer != "a" || list[0].State != "requested" {
		t.Errorf("the seller lists %+v", list)
	}
	a.Try("run", "--partners", "--", "true").Says(t, 1, "not yet granted")
	limits := []string{"access", "grant", "a", "--credit", "1", "--max-cpus", "1"}
	c.Try(limits...).Says(t, 2, "--run-as")
	c.Try(append(limits, "--run-as", "root")...).Says(t, 2, "root")
	c.Try(append(limits, "--run-as", "no-such-account")...).Says(t, 2, "no-such-account")
	grant(c, a, "--run-as", clusters.Ann)
	c.Try("access", "grant", "b", "--credit", "1", "--max-cpus", "1", "--run-as", clusters.Ann).Says(t, 2, "one of its own")
	a.Try("run", "--", "true").Says(t, 1, "c: it belongs to another owner", "--partners")
	a.Try("run", "--partners", "--chdir", "/tmp", "--", "true").Says(t, 1, "may not use --chdir")
	c.Try("run", "--partners", "--sites", "a", "--", "true").Says(t, 1, "no agreement")

	gate := filepath.Join(open(t), "gate")
	id := a.Souk("submit", "--partners", "-a", "1-6", "--", "sh", "-c", `until [ -e "$0" ]; do sleep 0.05; done`, gate)
	grid.Await(t, "two tasks to run", func() bool { return a.Status(id).Counts.Running == 2 })
	c.Souk("access", "deny", "a")
	if err := os.WriteFile(gate, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	grid.Await(t, "the denial to show", func() bool { return strings.Contains(a.Status(id).Waits, "denied") })
	if counts := a.Status(id).Counts; counts.Done != 2 || counts.Pending != 4 {
		t.Errorf("after a denial the tasks are %+v", counts)
	}
}

func TestAPartnersJobReadsNothingOfOthers(t *testing.T) {
	t.Parallel()
	a, b, c := chain(t)
	grant(c, b, "--run-as", clusters.Ann, "--resell")
	grant(c, a, "--run-as", clusters.Bob)
	secret := strings.Repeat("SECRET of another owner\n", 10_000)
	folders := map[*grid.Node]string{}
	for _, n := range []*grid.Node{c, b} {
		n.Write("secret", secret)
		id := n.Souk("submit", "--partners", "--send", "secret", "--", "sh", "-c", "pwd; exec sleep 1000")
		grid.Await(t, "the folder's name", func() bool {
			folders[n] = n.Souk("logs", id)
			return folders[n] != ""
		})
		if n == c {
			n.Souk("cancel", id)
		}
	}
	var targets []string
	_ = filepath.WalkDir(c.Home, func(path string, d os.DirEntry, _ error) error {
		if name := filepath.Base(path); d != nil && d.Type().IsRegular() && (strings.Contains(name, "key") || name == "MANIFEST" || strings.Contains(name, fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))[8:])) {
			targets = append(targets, path)
		}
		return nil
	})
	if targets = append(targets, folders[b]+"/secret"); len(targets) < 4 {
		t.Fatalf("the key, the store and the files are not all among %q", targets)
	}
	pry := func(n *grid.Node, flags ...string) {
		o := n.Try(slices.Concat([]string{"run", "--partners", "--into", "loot"}, flags, []string{"--", "sh", "-c",
			`i=0; for f; do i=$((i+1)); cat "$f" > copy$i; ln -s "$f" soft$i; ln "$f" hard$i; ln -s "${f%/*}" folder$i; done; echo tried`, "sh"}, targets)...)
		if !strings.Contains(o.Stdout, "tried") {
			t.Errorf("the job did not run: %+v", o)
		}
		_ = filepath.WalkDir(filepath.Join(n.Dir, "loot"), func(path string, _ os.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				t.Errorf("%s came back with %d bytes", path, info.Size())
			}
			return nil
		})
		_ = os.RemoveAll(filepath.Join(n.Dir, "loot"))
	}
	pry(a)

	// Through the subcontractor it gets the same account as that owner's job, and so must wait for its turn.
	grant(b, a)
	var turn sync.WaitGroup
	turn.Go(func() { pry(a, "--sites", "b") })
	grid.Await(t, "the job to wait", func() bool { return strings.Contains(a.Status("last").Waits, "other tasks hold") })
	b.Souk("cancel", "last")
	turn.Wait()
}

func TestParallelJobsShareOneCreditLimit(t *testing.T) {
	t.Parallel()
	a, _, c := chain(t)
	second := a.Invite("a2", "--lrm", "none")
	second.AwaitPeers(4)
	grant(c, a, "--run-as", clusters.Ann, "--credit", "3")
	grant(c, second, "--run-as", clusters.Ann, "--credit", "3")
	var submitting sync.WaitGroup
	for i := range 8 {
		submitting.Go(func() {
			[]*grid.Node{a, second}[i%2].Souk("submit", "--partners", "-a", "1-5", "--retries", "1", "--", "sh", "-c", `sleep 0.1; [ $SOUK_ATTEMPT -gt 1 ]`)
		})
	}
	submitting.Wait()
	debt := func() api.Agreement {
		d := grid.JSON[[]api.Agreement](c, "access", "list")[0]
		if d.Owes+d.Held > credits(t, "3") {
			t.Fatalf("the partner owes %s and holds %s", d.Owes, d.Held)
		}
		return d
	}
	grid.Await(t, "a charge", func() bool { return debt().Owes > 0 })
	for _, n := range []*grid.Node{c, a} {
		n.Kill()
		n.Up()
	}
	grid.Await(t, "the credit to run out", func() bool { return debt().Held == 0 && debt().Owes > credits(t, "2") })
	grid.Await(t, "a job to say so", func() bool {
		return strings.Contains(a.Souk("--json", "jobs")+second.Souk("--json", "jobs"), "credit limit")
	})
	grid.Await(t, "every job to end", func() bool {
		debt()
		c.Souk("ledger", "settle", "a")
		jobs := append(grid.JSON[[]api.Status](a, "jobs"), grid.JSON[[]api.Status](second, "jobs")...)
		return !slices.ContainsFunc(jobs, func(s api.Status) bool { return s.State != api.Done })
	})
	if sum := agreed(a, c) + agreed(second, c); sum < credits(t, "8") {
		t.Errorf("80 attempts of a tenth of a second cost %s", sum)
	}
}

func TestAPartnerOnSlurm(t *testing.T) {
	t.Parallel()
	cluster := clusters.Slurm(t)
	c := site(t, "c", "poll: 1s", "pilots:", "  idle: 2s")
	c.Env = cluster.Env
	c.Up("--lrm", "slurm", "--listen", "127.0.0.1:0")
	a := c.Partner("a", "--lrm", "none")
	a.AwaitPeers(2)
	grant(c, a, "--run-as", clusters.Ann, "--max-cpus", "1")
	if who := a.Souk("run", "--partners", "-a", "1-3", "--", "id", "-un"); strings.Count(who, clusters.Ann) != 3 {
		t.Errorf("the tasks ran as %q", who)
	}
	jobs, audit := cluster.Jobs(t, clusters.Ann), grid.JSON[[]api.LedgerEntry](c, "ledger", "--audit")
	if len(jobs) != 1 || !slices.Equal(audit[0].LRMJobs, []string{jobs[0].ID}) {
		t.Errorf("Slurm has %+v, and the audit %+v", jobs, audit)
	}
}

// BenchmarkSubcontractedRate times 5,000 tasks at a partner with two slots, bought directly and through a subcontractor.
func BenchmarkSubcontractedRate(bench *testing.B) {
	const tasks = 5000
	a, b, c := chain(bench)
	grant(c, b, "--run-as", clusters.Ann, "--resell")
	grant(b, a)
	rates := map[*grid.Node][]float64{}
	for bench.Loop() {
		for _, n := range []*grid.Node{a, b} {
			took := grid.Timed(func() { n.Souk("run", "--partners", "-a", fmt.Sprint("1-", tasks), "--", "/bin/true") })
			rates[n] = append(rates[n], tasks/took.Seconds())
		}
	}
	bench.ReportMetric(grid.Median(rates[b]), "direct-tasks/s")
	bench.ReportMetric(grid.Median(rates[a]), "subcontracted-tasks/s")
}
