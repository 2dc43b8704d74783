package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client/fakenode"
)

var testbed = api.Quote{
	Bids: []api.Bid{{Site: "kuruwa", Slots: 40, TaskTime: 70, Subcontracted: true}},
	Plans: []api.Plan{
		{Names: []string{"fastest", "cost-prior"}, FinishIn: 120, Cost: 2_818_400, Tasks: map[string]int{"davinchi": 16, "kuruwa": 26}},
		{Names: []string{"performance-prior"}, FinishIn: 120, Cost: 2_924_800, Tasks: map[string]int{"davinchi": 2, "kuruwa": 40}, Beaten: true},
		{FinishIn: 240, Cost: 2_696_800, Tasks: map[string]int{"davinchi": 32, "kuruwa": 10}},
	},
	Remarks: []string{"no plan\nends in time"},
}

const testbedTable = `#  PLAN                 ENDS IN  COST    TASKS
1  fastest, cost-prior  2m00s    2.8184  kuruwa 26, davinchi 16
2  performance-prior    2m00s    2.9248  kuruwa 40, davinchi 2   (beaten)
3  -                    4m00s    2.6968  davinchi 32, kuruwa 10
`

func quoting(t *testing.T, status api.Status) *fakenode.Node {
	node := fakenode.Start(t)
	status.Job = fakenode.Job
	node.Do(func() { node.Quote, node.Status = testbed, status })
	return node
}

// files makes a working folder with pairs of a name and a content.
func files(t *testing.T, pairs ...string) string {
	dir := t.TempDir()
	t.Chdir(dir)
	for i := 0; i < len(pairs); i += 2 {
		if err := os.WriteFile(pairs[i], []byte(pairs[i+1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func wantJSON[T any](t *testing.T, value T, want string) {
	t.Helper()
	if got, _ := json.Marshal(value); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// shows wants success and some parts of standard output, in which any run of spaces counts as one.
func (p printed) shows(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if p.code != 0 || !strings.Contains(strings.Join(strings.Fields(p.stdout), " "), part) {
			t.Errorf("want %q in %+v", part, p)
		}
	}
}

func TestMistakesInWishesNeedNoNode(t *testing.T) {
	files(t, "bad.ad", "a = 1;\nb = (2;", "minus.ad", "\n  costLimitation = -1", "empty.ad", "", "rules.ad", `price = "2"`)
	for line, remark := range map[string]string{
		"run --policy bad.ad -- true":                   "bad.ad, line 2, column 7",
		"submit --policy minus.ad -- true":              "minus.ad, line 2, column 3: costLimitation",
		"plans --policy nope.ad -- true":                "--policy: open nope.ad",
		"plans --policy . -- true":                      "is a folder",
		"bids --require strcatt(a) -- true":             "--require: line 1, column 1",
		`bids --rank "-price" -- true`:                  "remove the double quotes",
		"run --policy empty.ad --plan quickest -- true": `"quickest" is not a plan`,
		"run --partners oslo -- true":                   "--partners=oslo",
		"run --deadline yesterday -- true":              "has passed",
		"replan 42 --policy minus.ad":                   "minus.ad, line 2",
		"replan 42 --cpus 2":                            "unknown flag",
		"replan 42.1 --plan fastest":                    "whole jobs",
		"plans --job 42 --budget 3":                     "souk replan",
		"plans --job 42 -- true":                        "no command",
		"policy check bad.ad":                           "bad.ad, line 2, column 7",
		"policy check rules.ad":                         "rules.ad, line 1, column 1: price",
		"policy eval 1+":                                "column 3",
		"policy eval -price":                            "put --",
		"policy evil":                                   "one of check, eval",
	} {
		invoke(t.Context(), "home", strings.Fields(line)...).expect(t, 2, "", remark)
	}
}

func TestAPolicyTravelsOnlyIfGiven(t *testing.T) {
	dir := files(t, "p.ad", "\ufeffcostLimitaton = 3\r\n", "empty.ad", "")
	node := fakenode.Start(t)
	sends := func(want string, args ...string) printed {
		got := invokeWith(t.Context(), strings.NewReader("plan = \"fastest\""), node.Home, append(append([]string{"submit"}, args...), "--", "true")...)
		node.Do(func() { wantJSON(t, node.Spec.Wishes, want) })
		return got
	}
	sends(fmt.Sprintf(`{"policy":"costLimitaton = 3\n","policy_path":%q}`, filepath.Join(dir, "p.ad")), "--policy", "p.ad").
		expect(t, 0, "lyon-42\n", "p.ad, line 1, column 1: costLimitaton has no effect")
	sends(`{"policy":"plan = \"fastest\""}`, "--policy", "-")
	sends(`{"policy":"\n"}`, "--policy", os.DevNull)
	invoke(t.Context(), node.Home, "submit", "--policy", "empty.ad", "--", "true").expect(t, 0, "lyon-42\n", "empty.ad is empty")
	// The name may be a ranking in the node's own policy.
	sends(`{"plan":"homefirst","partners":["*"]}`, "--plan", "HomeFirst", "--partners")
}

func TestSpecShowsTheWishes(t *testing.T) {
	invoke(t.Context(), files(t, "p.ad", ""), strings.Fields(`spec --partners=oslo,kyoto --require ssd --rank -price --budget 2.5 --worth 1
		--begin 2099-01-01 --deadline 2099-01-02T08:00 --window sat,sun --policy p.ad --test-jobs 2 --test-budget 0 --no-subcontract -- true`)...).
		shows(t, "Require ssd Rank -price Partners oslo, kyoto Subcontract no Plan ranked Budget 2.5 credits Test budget 0 credits",
			"worth 1 credits Test jobs 2 at each site Begin 2099-01-01 00:00:00 Deadline 2099-01-02 08:00:00 Window Sat,Sun Policy /")
	if got := invoke(t.Context(), "home", "spec", "--plan", "quickest", "--", "true"); !strings.Contains(got.stderr, "is not a plan") {
		t.Errorf("got %+v", got)
	}
}

func TestPlansTable(t *testing.T) {
	node := quoting(t, api.Status{})
	invoke(t.Context(), node.Home, "plans", "--", "true").expect(t, 0, testbedTable, "souk: no plan ends in time")
	invoke(t.Context(), node.Home, "plans", "--job", "last").expect(t, 0, testbedTable)
	invoke(t.Context(), node.Home, "bids", "--job", "last").shows(t, "kuruwa 40 now 1m10s 0 0 (subcontracted)")
}

func TestAskingBeforeTheJobIsSubmitted(t *testing.T) {
	for answer, want := range map[string]string{
		"3\n":         `{"plan":"3","plan_cost":2.6968}`,
		"1 \r\n":      `{"plan":"1","plan_cost":2.8184}`,
		"2":           `{"plan":"performance-prior"}`,
		"costPrior\n": `{"plan":"cost-prior"}`,
		"":            "", "\n": "", "4\n": "", "0\n": "", "cheapest\n": "", "ask\n": "",
	} {
		node := quoting(t, api.Status{})
		got := invokeWith(t.Context(), strings.NewReader(answer), node.Home, "submit", "--plan", "ask", "--", "true")
		node.Do(func() {
			if want != "" {
				got.expect(t, 0, "lyon-42\n", testbedTable)
				wantJSON(t, node.Spec.Wishes, want)
			} else if got.expect(t, 2, "", testbedTable); len(node.Calls) != 1 {
				t.Errorf("%q led to %q", answer, node.Calls)
			}
		})
	}
	none := answering(t, 200, api.Quote{Refusals: []api.Refusal{{Site: "oslo", Reason: "full"}}})
	invoke(t.Context(), none, "run", "--plan", "ask", "--", "true").expect(t, 1, "", "no site bids\noslo refuses: full")
}

func TestAPersonMayCorrectAnAnswer(t *testing.T) {
	var said strings.Builder
	c := (&cli{stdin: strings.NewReader("9\n\nfastest\n"), stderr: &said}).chooser()
	c.typed = true
	var wishes job.Wishes
	if err := c.choose(t.Context(), testbed, &wishes); err != nil || wishes.Plan != "fastest" || strings.Count(said.String(), "Which plan?") != 3 {
		t.Errorf("got %+v, %v after %s", wishes, err, &said)
	}
}

var (
	asking    = api.Status{State: api.Pending, Asks: true, Waits: "its test jobs are done"}
	afterTest = strings.Fields("--plan ask --test-jobs 1 -- true")
)

func TestRunAsksAfterTheTestJobs(t *testing.T) {
	node := quoting(t, asking)
	invoke(t.Context(), node.Home, append([]string{"submit"}, afterTest...)...).expect(t, 0, "lyon-42\n", "'souk replan lyon-42 --plan ask'")
	invokeWith(t.Context(), strings.NewReader("3\n"), node.Home, append([]string{"run"}, afterTest...)...).
		expect(t, 0, "", "waits: its test jobs are done\n"+testbedTable, "lyon-42 follows fastest")
	node.Do(func() {
		wantJSON(t, []job.Wishes{node.Spec.Wishes, node.Wishes}, `[{"plan":"ask","test_jobs":1},{"plan":"3","plan_cost":2.6968}]`)
	})
}

func TestRunOutlivesItsQuestion(t *testing.T) {
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	stay := func(*fakenode.Node) {}
	asks := func(n *fakenode.Node) { n.Quote, n.Status, n.Status.Job = testbed, asking, fakenode.Job }
	answered := func(n *fakenode.Node) { n.Status.Asks, n.Status.State = false, api.Done }
	run := append([]string{"run"}, afterTest...)

	invokeWith(t.Context(), silent, staged(t, asks, stay, answered).Home, run...).expect(t, 0, "", "lyon-42 done")
	invoke(t.Context(), staged(t, asks, stay, stay, stay, stay, answered).Home, run...).
		expect(t, 0, "", "standard input has no answer", "to go on, pick a plan", "lyon-42 done")
	ctx, interrupt := context.WithCancel(t.Context())
	invokeWith(ctx, silent, staged(t, asks, stay, func(*fakenode.Node) { interrupt() }).Home, run...).expect(t, 130, "", "detached")
}

func TestASpentBudgetIsShownOnceWithTheWayOn(t *testing.T) {
	spent := func(n *fakenode.Node) {
		n.Status = api.Status{
			Job: fakenode.Job, State: api.Pending, Asks: true, Waits: "it has used up its budget", Remark: "p.ad is broken",
			Cost: 4_900_000, Budget: new(5 * money.Credit), User: "ann",
		}
	}
	const way = "raise its budget of 5 credits with 'souk replan lyon-42 --budget CREDITS'"
	got := invoke(t.Context(), staged(t, spent, spent, spent, finishing(1, "")).Home, "run", "--budget", "5", "--", "true")
	got.expect(t, 0, "", "lyon-42: p.ad is broken", "waits: it has used up its budget\nsouk: to go on, "+way, "for 4.9 of a budget of 5 credits")
	if strings.Count(got.stderr, way) != 1 {
		t.Errorf("got %s", got.stderr)
	}
	node := staged(t, spent)
	invoke(t.Context(), node.Home, "status", "last").shows(t, "User ann", way, "Remark p.ad is broken", "Cost 4.9 of a budget of 5 credits")
	var status api.Status
	node.Do(func() { status = node.Status })
	invoke(t.Context(), answering(t, 200, []api.Status{status}), "jobs").shows(t, "JOB USER", "lyon-42 ann pending 0/0 0 4.9/5", "souk replan")
}

func TestReplanSendsOnlyWhatIsGiven(t *testing.T) {
	node := quoting(t, asking)
	invoke(t.Context(), node.Home, "replan", "last", "--budget", "0", "--deadline", "2099-01-01T00:00:00Z").
		expect(t, 0, "lyon-42 follows fastest, cost-prior: the rest ends in 2m00s, for 2.8184 credits (kuruwa 26, davinchi 16)\n")
	node.Do(func() { wantJSON(t, node.Wishes, `{"budget":0,"deadline":"2099-01-01T00:00:00Z"}`) })
	invokeWith(t.Context(), strings.NewReader("1"), node.Home, "replan", "last", "--plan", "ask", "--json").shows(t, `{"job":"lyon-42","names":["fastest"`)
	node.Do(func() { wantJSON(t, node.Wishes, `{"plan":"1","plan_cost":2.8184}`) })
}

func TestNodeAndPeersShowOwnersAndFaults(t *testing.T) {
	home := answering(t, 200, api.Node{Name: "lyon", Owner: "inria", User: "ann", Spent: money.Credit, Budget: new(9 * money.Credit), Faults: []string{"rules.ad, line 2"}})
	invoke(t.Context(), home, "status").shows(t, "Owner inria", "User ann Spent 1 of a budget of 9 credits Fault rules.ad, line 2")
	invoke(t.Context(), home, "up").shows(t, "lyon is already up")
	invoke(t.Context(), home, "up", "--price", "1").expect(t, 1, "", "only its operator")
	invoke(t.Context(), answering(t, 200, []api.Peer{{Name: "oslo", Owner: "uio", State: "alive"}}), "peers").shows(t, "oslo uio alive")
}

func TestPolicyCheck(t *testing.T) {
	files(t, "p.ad", `costLimitation = 17; Near = {"a", "a", "b"}; plan = "near"; partners = true; require = ssd; admit = true`,
		"rules.ad", "admit = !partner\nprice = base_price*2")
	invoke(t.Context(), "home", "policy", "check", "p.ad").expect(t, 0, `Valid     policy with 6 attributes
Require   ssd
Partners  any
Plan      Near
Budget    17 credits
Rankings  Near={a, a, b}
`, "p.ad, line 1, column 93: admit has no effect")
	invoke(t.Context(), "home", "policy", "check", "rules.ad").shows(t, "Admit !partner Price base_price * 2")
	invoke(t.Context(), "home", "policy", "check", "--rules", "--json", "-").expect(t, 0, `{"kind":"rules","attributes":{},"remarks":[]}`+"\n")
}

func TestPolicyEval(t *testing.T) {
	invoke(t.Context(), files(t, "p.ad", "least = 8; require = free_cpus >= least && ssd"), "policy", "eval", "--", "-7 / 2").expect(t, 0, "-3\n")
	invoke(t.Context(), "home", "policy", "eval", "cpus").expect(t, 0, "undefined\n", "cpus is not defined")
	invoke(t.Context(), "home", "policy", "eval", "--json", "--policy", "p.ad", "least").expect(t, 0, `{"value":"8"}`+"\n")
	grid := answering(t, 200, []api.Peer{
		{Name: "oslo", Owner: "uio", FreeCPUs: 9, NodeMemMB: 64, Price: money.Credit / 2, Attributes: "[ssd = true]", ReportAge: new(job.InSeconds(time.Second))},
		{Name: "new"},
	})
	for expression, want := range map[string]string{"require": "true", "owner": `"uio"`, "price": "0.5", "REMOTE_NODE_MEMINFO": "64", "slots": "undefined"} {
		invoke(t.Context(), grid, "policy", "eval", "--site", "oslo", "--policy", "p.ad", expression).expect(t, 0, want+"\n")
	}
	invoke(t.Context(), grid, "policy", "eval", "--site", "rome", "1").expect(t, 2, "", "no site")
	invoke(t.Context(), grid, "policy", "eval", "--site", "new", "1").expect(t, 1, "", "no report")
}

// recording starts a node that gives one answer to everything, a line for each value, and tells the last request.
func recording[T any](t *testing.T, values ...T) (home string, last func() string) {
	node := fakenode.Start(t)
	var request string
	node.Do(func() {
		node.Before = func(w http.ResponseWriter, r *http.Request) bool {
			body, _ := io.ReadAll(r.Body)
			request = strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.RequestURI, body))
			for _, value := range values {
				_ = json.NewEncoder(w).Encode(value)
			}
			return true
		}
	})
	return node.Home, func() (got string) {
		node.Do(func() { got = request })
		return got
	}
}
