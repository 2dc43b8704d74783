//go:build !race

package web

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/souk/souk/market/advice"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/grid"
)

const markup = `<script>document.title = "ran"</script><img src=x>`

// held is a command that ends once a file is there.
func held(file string) string { return fmt.Sprintf("until test -e %s; do sleep 0.1; done", file) }

func TestPages(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	lyon := grid.Up(t, "lyon", "--lrm", "local", "--cpus", "1", "--price", "1")
	address := lyon.Souk("web")

	bare, _, _ := strings.Cut(address, "#")
	b.open(bare)
	b.write("#key input", address)
	b.click("#key button")
	b.sees("#sites", "0 of 1 core busy")
	lyon.Invite("oslo", "--lrm", "local", "--cpus", "4", "--price", "9")
	b.sees("#sites", "0 of 4 cores busy")

	// Both plans are picked in the chart, and the job follows the last, which is not the one offered first.
	b.visit("submit")
	b.write("[name=text]", "cat note.txt\n"+held(lyon.Dir+"/go")+"\necho at $SOUK_SITE")
	b.write("[name=name]", "<script>")
	b.write("[name=array]", "1-4")
	b.write("[name=estimate]", "soon")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("[name=files]"), []string{lyon.Write("note.txt", markup)}))
	b.sees(".option", "note.txt")
	b.click("#ask")
	b.sees(".toast", "--estimate")
	b.write("[name=estimate]", "1h")
	b.click("#ask")
	b.sees("#bids", "oslo")
	b.click("[data-plan~=fastest] circle:last-of-type")
	b.sees("#picked", "oslo 3")
	b.click("[data-plan~=cheapest] circle:last-of-type")
	b.sees("#picked", "for 4 credits")
	b.click("#submit")
	b.sees("#state", "running")
	b.sees("#output pre", markup)
	b.visit("gantt")
	b.sees("#gantt .block.waiting", "lyon-1: 3 tasks")
	lyon.Souk("reserve", "-M", "lyon", "--time", "1h", "--at", "48h")
	b.sees("#reservations", "lyon-r1: 1 core")

	// The page outlasts its node, and sees the job end with no reload.
	b.visit("jobs/lyon-1")
	b.sees("#state", "running")
	lyon.Souk("down")
	b.sees("#link", "away")
	lyon.Souk("up")
	b.sees("#link", "live")
	lyon.Write("go", "")
	b.sees("#state", "done")
	b.sees("#output pre", "at lyon")
	b.await(`document.querySelectorAll("#timeline .bar").length === 4`)
	if sites := lyon.Status("lyon-1").Sites; sites["lyon"] != 4 {
		t.Errorf("the cheapest plan ran at %v", sites)
	}
	if name, made := b.text("#name"), eval[int](b, `document.querySelectorAll("main script, main img").length`); name != "<script>" || made > 0 {
		t.Errorf("the job is shown as %q, and its text became %d elements", name, made)
	}

	b.visit("jobs")
	b.sees("#jobs .name", "<script>")
	lyon.Souk("submit", lyon.Write("flow.yaml", "steps:\n  a: {array: 1-12, run: 'true'}\n  b: {needs: [a], run: 'seq 100000; exit 3'}\n"))
	b.sees("#jobs .badge", "failed")
	b.click("#jobs a")
	b.sees("#output", "exit code 3")
	b.sees("#output pre", "99999\n100000")
	b.click("#next")
	b.sees("#tasks", "lyon-2.a.12")
	b.click("[data-step=b]")
	b.await(`document.querySelectorAll("#tasks tbody tr").length === 1 && document.querySelectorAll("#graph .need").length === 1`)

	b.visit("policy")
	b.write("#policy textarea", "costLimitation = = 5")
	b.click("#save")
	b.sees(".toast", "ine 1")
	b.write("#policy textarea", "costLimitation = 5")
	b.click("#save")
	b.sees("#saved", "Saved")
	if text := lyon.Read("lyon/policy.ad"); text != "costLimitation = 5" {
		t.Errorf("the policy file holds %q", text)
	}
	b.visit("ledger")
	b.sees("#entries", "lyon-1")

	b.do(chromedp.EmulateViewport(360, 700))
	for _, page := range []string{"sites", "jobs", "jobs/lyon-1", "jobs/lyon-2", "submit", "advice", "gantt", "policy", "ledger"} {
		b.visit(page)
		b.sees("main .card", "")
		if !eval[bool](b, "document.documentElement.scrollWidth <= innerWidth") {
			t.Errorf("the page %s is wider than a phone", page)
		}
	}
	b.visit("gantt")
	b.sees("#reservations", "lyon-r1")
	if !eval[bool](b, `document.querySelector("#reservations tspan").getComputedTextLength() > 0`) {
		t.Error("a phone does not show when the reservation is")
	}

	b.visit("submit")
	b.write("[name=array]", "1-40")
	b.write("[name=estimate]", "1m")
	b.click("#ask")
	b.sees("#plans .point text", "cheapest")
	if !eval[bool](b, `[...document.querySelectorAll(".point text")].map((e) => e.getBoundingClientRect()).every((a, i, all) => a.right < innerWidth &&
		all.slice(0, i).every((b) => a.left > b.right || b.left > a.right || a.top > b.bottom || b.top > a.bottom))`) {
		t.Error("the names of plans overlap, or run off the screen")
	}

	// Plans would have a co-allocation's parts run apart.
	b.visit("jobs/" + lyon.Souk("submit", "--components", "lyon:1,oslo:1", "--begin", "24h", "--time", "1m", "--", "true"))
	b.click("#replan")
	b.sees("#plans", "")
	if text := b.text("#plans"); !strings.Contains(text, "no plans to pick from") {
		t.Errorf("a co-allocation is offered %s", text)
	}

	renewed := lyon.Souk("web", "--new-key")
	b.sees("#link", "locked")
	b.open("about:blank")
	b.open(renewed)
	b.sees("#sites", "oslo")
	if left := eval[string](b, "location.hash + document.cookie"); left != "#/sites" {
		t.Errorf("the address and the cookies hold %q", left)
	}
}

func TestAdvice(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	var link atomic.Pointer[string]
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if n := (api.Notice{}); json.NewDecoder(r.Body).Decode(&n) == nil && n.AnswerURL != "" {
			link.Store(&n.AnswerURL)
		}
	}))
	t.Cleanup(hook.Close)
	lyon := grid.New(t, "lyon")
	lyon.Write("lyon/souk.yaml", "notify: {webhook: '"+hook.URL+"'}\n")
	lyon.Up("--lrm", "local", "--cpus", "1", "--price", "1", "--listen", "127.0.0.1:0")
	submit := func(notices string) string {
		return lyon.Souk("submit", "--notify", notices, "-a", "1-8", "--estimate", "1h", "--", "sh", "-c", held(lyon.Dir+"/go"))
	}
	first, second, third := submit("none"), submit("none"), submit("advice")
	b.open(lyon.Souk("web", "--url", "http://"+grid.JSON[api.Web](lyon, "web").Listen))
	b.visit("advice")
	b.sees("#none", "Nothing waits")

	// A dearer site is used only with the user's consent.
	lyon.Invite("oslo", "--lrm", "local", "--cpus", "8", "--price", "1.5")
	b.sees("nav .count", "3")
	b.click(fmt.Sprintf(".advice:has([href$=%s]) [name=deny]", second))
	b.sees("#past", "denied")
	b.visit("jobs/" + first)
	b.sees(".advice", "to oslo")
	b.click(".advice [name=accept]")
	b.sees("#timeline .band", "oslo")
	b.sees("nav .count", "1")

	// The link in a notice is served on the same port.
	grid.Await(t, "a notice", func() bool { return link.Load() != nil })
	b.open(*link.Load())
	b.do(chromedp.Click(chromedp.CSS("[value=deny]")), chromedp.WaitNotPresent(chromedp.CSS("form")))
	b.open(lyon.Souk("web"))
	b.visit("jobs/" + first)
	for job, want := range map[string]advice.State{first: advice.Used, second: advice.Denied, third: advice.Denied} {
		if all := grid.JSON[[]api.Advice](lyon, "advice", job); !slices.ContainsFunc(all, func(a api.Advice) bool { return a.State == want }) {
			t.Errorf("%s has no advice that is %s: %+v", job, want, all)
		}
	}

	eval[bool](b, "(window.confirm = () => true)()")
	b.click("#cancel")
	b.sees("#state", "cancelled")
	b.visit("jobs/" + second)
	b.click("#replan")
	b.click("[data-plan~=fastest] circle:last-of-type")
	b.click("#follow")
	b.sees("#timeline .band", "oslo")
}
