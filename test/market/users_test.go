package market

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

// dashboard reads a path of the API with an account's key.
func dashboard(t *testing.T, way api.Web, path string) string {
	r, _ := http.NewRequest(http.MethodGet, "http://"+way.Listen+"/v1/"+path, nil)
	r.Header.Set("Authorization", "Bearer "+way.Key)
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return string(text)
}

func TestSeveralUsersShareANode(t *testing.T) {
	t.Parallel()
	shared := filepath.Join(open(t), "door")
	node := site(t, "lab", "shared_home: "+shared, "users:", "  "+clusters.Ann+":", "  "+clusters.Bob+": {budget: 1}")
	node.Up("--lrm", "local", "--cpus", "2", "--price", creditASecond)
	as := func(account string) *grid.Node {
		return &grid.Node{T: t, Name: account, Home: shared, Dir: open(t), Prefix: []string{"setpriv", "--reuid", account, "--regid", account, "--init-groups"}}
	}
	ann, bob := as(clusters.Ann), as(clusters.Bob)
	as(clusters.Operator).Try("jobs").Says(t, 1, "permission denied")
	ann.Try("down").Says(t, 1, "permission denied")
	ann.Try("invite").Says(t, 1, "permission denied")

	data := strings.Repeat("hers\n", 100_000)
	ann.Write("data", data)
	if who := ann.Souk("run", "--send", "data", "--into", "out", "--", "sh", "-c", "id -un; cp data copy"); who != clusters.Ann || ann.Read("out/copy") != data {
		t.Errorf("her job ran as %q, or its file is wrong", who)
	}
	hers := ann.Status("last").Job
	for _, command := range []string{"status", "logs", "get", "cancel", "rm", "explain"} {
		bob.Try(command, hers).Says(t, 2, "there is no job")
	}
	if jobs, all := grid.JSON[[]api.Status](bob, "jobs"), grid.JSON[[]api.Status](node, "jobs"); len(jobs) != 0 || len(all) != 1 || all[0].User != clusters.Ann {
		t.Errorf("he sees %v, and the operator %v", jobs, all)
	}
	fetch := func(n *grid.Node) string {
		cmd := n.Command()
		cmd.Args = slices.Concat(n.Prefix, []string{"curl", "-s", "--unix-socket", shared + "/souk.sock", fmt.Sprintf("http://souk/v1/files/%x", sha256.Sum256([]byte(data)))})
		out, _ := cmd.Output()
		return string(out)
	}
	if _, err := exec.LookPath("curl"); err != nil {
		t.Log("without curl, files are not asked for by their sums")
	} else if his := fetch(bob); fetch(ann) != data || !strings.Contains(his, "no file") {
		t.Errorf("by its sum she cannot have her file, or he gets %.80q", his)
	}

	board := func(n *grid.Node, path string) string { return dashboard(t, grid.JSON[api.Web](n, "web"), path) }
	if got := board(bob, "jobs") + board(bob, "policies/rules.ad"); !strings.HasPrefix(got, `[]`) || !strings.Contains(got, "permission denied") || !strings.Contains(board(ann, "jobs"), hers) {
		t.Errorf("her dashboard lacks her job, or his shows %s", got)
	}
	ann.Try("web", "--url", "https://souk.example.org").Says(t, 1, "permission denied")

	for range 3 {
		bob.Souk("submit", "-a", "1-20", "--", "sleep", "0.1")
	}
	grid.Await(t, "his budget to run out", func() bool { return strings.Count(bob.Souk("--json", "jobs"), "budget is used up") == 3 })
	if spent := grid.JSON[api.Node](bob, "status").Spent; spent > credits(t, "1") || spent == 0 || balance(bob, "lab").Bought != spent {
		t.Errorf("he has spent %s, and his ledger says %s", spent, balance(bob, "lab").Bought)
	}
	ann.Souk("run", "--", "true")
	// The doctor finds no fault in a folder that she need not write.
	ann.Souk("doctor")
}
