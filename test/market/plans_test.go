package market

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

// The testbed of the InterS paper: two sites and 42 tasks.
func TestTheInterSTestbed(t *testing.T) {
	t.Parallel()
	davinchi := grid.Up(t, "davinchi", "--lrm", "local", "--cpus", "16", "--price", "1.872")
	davinchi.Invite("kuruwa", "--lrm", "local", "--cpus", "40", "--price", "3.6")
	davinchi.AwaitPeers(2)
	davinchi.Write("mine.ad", `mine = {"davinchi", "davinchi", "kuruwa"};`)
	flags := []string{"-a", "1-42", "--estimate", "davinchi=120s,kuruwa=70s", "--policy", "mine.ad"}
	plans := grid.JSON[api.Quote](davinchi, slices.Concat([]string{"plans"}, flags, []string{"--", "true"})...).Plans
	for name, want := range map[string]struct {
		davinchi int
		time     job.Seconds
		cost     string
	}{
		"performance-prior": {2, 120, "2.9248"}, "cost-prior": {16, 120, "2.8184"}, "mine": {32, 240, "2.6968"},
		"fastest": {16, 120, "2.8184"}, "balanced": {32, 240, "2.6968"}, "cheapest": {42, 360, "2.6208"},
	} {
		p := plans[slices.IndexFunc(plans, func(p api.Plan) bool { return slices.Contains(p.Names, name) })]
		if p.Tasks["davinchi"] != want.davinchi || p.Tasks["kuruwa"] != 42-want.davinchi || p.FinishIn != want.time || p.Cost.String() != want.cost {
			t.Errorf("%s is %+v", name, p)
		}
	}
	if frontier := slices.DeleteFunc(plans, func(p api.Plan) bool { return p.Beaten }); len(frontier) != 3 {
		t.Errorf("the frontier is %+v", frontier)
	}

	ask := davinchi.Command(slices.Concat([]string{"run", "--plan", "ask"}, flags, []string{"--", "true"})...)
	ask.Stdin = strings.NewReader("performance-prior\n")
	if out, err := ask.CombinedOutput(); err != nil || davinchi.Status("last").Sites["kuruwa"] != 40 {
		t.Errorf("the plan that was picked ran at %v: %v: %s", davinchi.Status("last").Sites, err, out)
	}
}

func TestThePapersPolicyFileLoads(t *testing.T) {
	t.Parallel()
	paper, err := os.ReadFile(filepath.Join(os.Getenv("SOUK_TEST_DATA"), "../papers/inters-interactive-scheduling.txt"))
	if err != nil {
		t.Skip("set SOUK_TEST_DATA to a folder beside papers/, which holds the text of the InterS paper")
	}
	figure := regexp.MustCompile(`(?s)1\. costLimitation.*?\];`).Find(paper)
	n := grid.Up(t, "gs", "--lrm", "local", "--cpus", "3")
	n.Write("fig9.ad", regexp.MustCompile(`(?m)^\d+\. `).ReplaceAllString(string(figure), ""))
	if n.Souk("run", "--policy", "fig9.ad", "--require", "corePerCPU == 3 && cpuInfo == 1263.475", "--", "true"); n.Status("last").Budget.String() != "17" {
		t.Errorf("the job is %+v", n.Status("last"))
	}
}

func TestABudgetHoldsThroughRetriesAndCrashes(t *testing.T) {
	t.Parallel()
	one := grid.Up(t, "one", "--lrm", "local", "--cpus", "2", "--price", creditASecond)
	two := one.Invite("two", "--lrm", "local", "--cpus", "2", "--price", creditASecond)
	laptop := one.Invite("laptop", "--lrm", "none")
	laptop.AwaitPeers(3)
	id := laptop.Souk("submit", "--budget", "3", "--retries", "1", "-a", "1-40", "--", "sh", "-c", `sleep 0.1; [ $SOUK_ATTEMPT -gt 1 ]`)
	for _, n := range []*grid.Node{two, laptop, one} {
		n.Kill()
		n.Up()
	}
	grid.Await(t, "the budget to run out", func() bool { return laptop.Status(id).Asks })
	if s := laptop.Status(id); s.Cost > credits(t, "3") || s.Cost < credits(t, "2") || !strings.Contains(s.Waits, "--budget") {
		t.Fatalf("the job is %+v", s)
	}
	laptop.Souk("replan", id, "--budget", "1000")
	laptop.Souk("wait", id)
	if sum := agreed(laptop, one) + agreed(laptop, two); sum != laptop.Status(id).Cost {
		t.Errorf("the ledgers hold %s, and the job cost %s", sum, laptop.Status(id).Cost)
	}

	id = laptop.Souk("submit", "--budget", "0.5", "--", "sleep", "1000")
	grid.Await(t, "the task to be stopped", func() bool { return laptop.Status(id).Asks })
	if cost := laptop.Status(id).Cost; cost != credits(t, "0.5") {
		t.Errorf("a task that met its cap cost %s", cost)
	}
	laptop.Souk("cancel", id)
	laptop.Try("submit", "--budget", "5", "--estimate", "1m", "--", "true").Says(t, 1, "the cheapest plan costs 60 credits")
}

func TestEditsApplyLiveAndBrokenOnesDoNot(t *testing.T) {
	t.Parallel()
	small := grid.Up(t, "small", "--lrm", "local", "--cpus", "1")
	large := small.Invite("large", "--lrm", "local", "--cpus", "4", "--price", "1")
	small.AwaitPeers(2)
	small.Write("p.ad", "require = cpus == 1\n")
	id := small.Souk("submit", "--policy", "p.ad", "-a", "1-1000", "--", "sleep", "0.5")
	small.Write("p.ad", "// wider\nrequire = cpus > (1\n")
	grid.Await(t, "the remark", func() bool { return strings.Contains(small.Status(id).Remark, "p.ad, line 3, column 1") })
	if done := small.Status(id).Sites["large"]; done > 0 {
		t.Errorf("%d tasks ran where the old policy forbids", done)
	}
	small.Write("p.ad", "require = cpus > 1\n")
	grid.Await(t, "the job to move", func() bool { return small.Status(id).Sites["large"] > 0 })
	small.Souk("cancel", id)

	price := func() string {
		q := grid.JSON[api.Quote](small, "bids", "--sites", "large", "-a", "1-5", "--", "true")
		if len(q.Bids) == 0 {
			return q.Refusals[0].Reason
		}
		return q.Bids[0].Price.String()
	}
	large.Write("large/rules.ad", "price = base_price * tasks")
	grid.Await(t, "the new price", func() bool { return price() == "5" })
	large.Write("large/rules.ad", "price = * 2")
	grid.Await(t, "the fault", func() bool { return strings.Contains(large.Souk("status"), "rules.ad, line 1, column 9") })
	if price() != "5" {
		t.Errorf("after a broken edit the site answers %q", price())
	}
	large.Write("large/rules.ad", "admit = tasks < 5\nreason = \"small jobs only\"")
	grid.Await(t, "the refusal", func() bool { return strings.Contains(price(), "small jobs only") })

	small.Write("small/policy.ad", "costLimitation = 7")
	if small.Souk("run", "--", "true"); small.Status("last").Budget.String() != "7" {
		t.Errorf("the home's policy was not applied: %+v", small.Status("last"))
	}
}

func TestTestJobsComeBeforeTheChoice(t *testing.T) {
	t.Parallel()
	slow := grid.Up(t, "slow", "--lrm", "local", "--cpus", "2", "--price", creditASecond)
	slow.Invite("quick", "--lrm", "local", "--cpus", "2", "--price", "7200")
	slow.AwaitPeers(2)
	id := slow.Souk("submit", "--test-jobs", "1", "--plan", "ask", "-a", "1-10", "--", "sh", "-c", `[ $SOUK_SITE = quick ] || sleep 2`)
	grid.Await(t, "the question", func() bool { return slow.Status(id).Asks })
	if done := slow.Status(id).Counts.Done; done != 2 {
		t.Errorf("%d tasks ran as tests", done)
	}
	slow.Souk("replan", id, "--plan", "cheapest")
	if slow.Souk("wait", id); slow.Status(id).Sites["quick"] != 9 {
		t.Errorf("the job ran at %v", slow.Status(id).Sites)
	}
}
