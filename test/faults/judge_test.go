package faults

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// run is one execution of a task, in its own words.
type run struct {
	task    string
	attempt int
	site    string
	pid     int
}

func parseRun(line string) (r run, err error) {
	var job, index string
	_, err = fmt.Sscan(line, &job, &index, &r.attempt, &r.site, &r.pid)
	r.task = job + "." + index
	return r, err
}

// testimony reads the evidence: the starts of each task, and the runs that reached their end.
func (r *rig) testimony() (starts map[string][]run, ended map[run]bool) {
	content, err := os.ReadFile(r.evidence)
	expect.Must(r.t, err)
	starts, ended = map[string][]run{}, map[run]bool{}
	for line := range strings.Lines(string(content)) {
		what, rest, _ := strings.Cut(line, " ")
		run, err := parseRun(rest)
		if expect.Must(r.t, err); what == "start" {
			starts[run.task] = append(starts[run.task], run)
		} else {
			ended[run] = true
		}
	}
	return starts, ended
}

// eventually fails the test if some complaints are still there when its patience ends.
func (r *rig) eventually(complaints func() []string) {
	r.t.Helper()
	for deadline := time.Now().Add(grid.Patience); ; time.Sleep(200 * time.Millisecond) {
		if left := complaints(); len(left) == 0 {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatal(strings.Join(left, "\n"))
		}
	}
}

type statusWithTasks struct {
	api.Status
	Tasks []api.Task `json:"tasks"`
}

// judge waits for the grid to come to rest, and holds it to its promises.
func (r *rig) judge(jobs []submitted, s storm, figures map[string]int) {
	// A job that has ended with unknown tasks goes on when their site is back.
	for _, n := range r.nodes[:buyers] {
		n.AwaitPeers(sites)
	}
	for _, j := range jobs {
		r.nodes[j.buyer].Try("wait", j.id) // Its tasks are judged one by one.
	}
	r.eventually(r.disagreements)
	r.eventually(r.leftovers)
	starts, ended := r.testimony()
	for _, j := range jobs {
		status := grid.JSON[statusWithTasks](r.nodes[j.buyer], "status", j.id, "--tasks")
		if len(status.Tasks) != s.tasks {
			r.t.Errorf("job %s has %d tasks", j.id, len(status.Tasks))
		}
		r.judgeResults(j, status.Tasks, starts, ended, figures)
		r.judgeCharges(j, status.Status, s.sleep)
	}
	for _, b := range grid.JSON[[]api.Balance](r.nodes[partner], "ledger") {
		figures["disputed-s"] += int(b.Disputed / money.Credit)
	}
	for i, n := range r.nodes {
		n.Souk("down")
		grid.Await(r.t, "the last process of "+n.Name+" to end", func() bool { return len(r.net.processes(i)) == 0 })
	}
}

func (r *rig) judgeResults(j submitted, tasks []api.Task, starts map[string][]run, ended map[run]bool, figures map[string]int) {
	printed := map[string][]run{}
	for line := range strings.Lines(r.nodes[j.buyer].Try("logs", j.id).Stdout) {
		run, err := parseRun(line)
		expect.Must(r.t, err)
		printed[run.task] = append(printed[run.task], run)
	}
	for _, task := range tasks {
		runs, results, attempts := starts[task.Name], printed[task.Name], map[int]bool{}
		for _, run := range runs {
			attempts[run.attempt] = true
			if ended[run] && run.attempt < task.Attempt {
				figures["late-results"]++
			}
		}
		figures["tasks"]++
		figures["restarts"] += max(len(runs)-1, 0)
		switch {
		case len(attempts) < len(runs) || j.once && len(runs) > 1:
			r.t.Errorf("%s started too often: %v", task.Name, runs)
		case j.once && task.State == api.Unknown:
			figures["unknown"]++
		case task.State != api.Done:
			r.t.Errorf("%s is %s after the starts %v: %s", task.Name, task.State, runs, task.Note)
		case len(results) != 1 || !ended[results[0]] || results[0].attempt != task.Attempt || results[0].site != task.Site:
			r.t.Errorf("%s was accepted from attempt %d at %s with the output of %v, after the starts %v", task.Name, task.Attempt, task.Site, results, runs)
		}
	}
}

func (r *rig) ledger(site int) []api.LedgerEntry {
	return grid.JSON[[]api.LedgerEntry](r.nodes[site], "ledger", "--audit")
}

// judgeCharges checks that a job was charged once for each accepted result, by the site that gave it.
func (r *rig) judgeCharges(j submitted, status api.Status, sleep time.Duration) {
	var cost money.Amount
	charges := map[string]int{}
	for _, e := range r.ledger(j.buyer) {
		if e.Side == "bought" && e.Job == j.id {
			cost, charges[e.Peer] = cost+e.Charge, charges[e.Peer]+e.Attempts
		}
	}
	for _, n := range r.nodes {
		if charges[n.Name] != status.Sites[n.Name] {
			r.t.Errorf("job %s has %d results from %s, and %d charges", j.id, status.Sites[n.Name], n.Name, charges[n.Name])
		}
	}
	if cost != status.Cost || cost < money.Credit.Times(status.Counts.Done).Share(sleep.Milliseconds(), 1000) {
		r.t.Errorf("job %s cost %s for %d results, and its ledger says %s", j.id, status.Cost, status.Counts.Done, cost)
	}
}

// disagreements compares what each buyer has bought with what its sellers have sold to it.
func (r *rig) disagreements() (complaints []string) {
	balances := map[[2]string]api.Balance{}
	for _, n := range r.nodes {
		for _, b := range grid.JSON[[]api.Balance](n, "ledger") {
			balances[[2]string{n.Name, b.Peer}] = b
		}
	}
	for _, buyer := range r.nodes {
		for _, seller := range r.nodes {
			if bought, sold := balances[[2]string{buyer.Name, seller.Name}].Bought, balances[[2]string{seller.Name, buyer.Name}].Sold; bought != sold {
				complaints = append(complaints, fmt.Sprintf("%s has bought %s from %s, which has sold it %s", buyer.Name, bought, seller.Name, sold))
			}
		}
	}
	return complaints
}

// leftovers names whatever still runs, but for the nodes and their deputies.
func (r *rig) leftovers() (complaints []string) {
	for i, n := range r.nodes {
		for _, pid := range r.net.processes(i) {
			if args := procFile(pid, "cmdline"); pid != r.pids[i] && !slices.Contains(args, "deputy") {
				complaints = append(complaints, fmt.Sprintf("%s still runs %q", n.Name, args))
			}
		}
	}
	return complaints
}
