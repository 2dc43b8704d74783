//go:build !race

package web

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// tab is a browser with one page. An exception in it, or a breach of its content security policy, fails the test.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func newTab(t testing.TB) *tab {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("SOUK_TEST_CLUSTERS") == "" {
		t.Skip("chromium is not installed; test/clusters/install.sh installs it")
	} else if err != nil {
		t.Fatal(err)
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1200, 1400), chromedp.WSURLReadTimeout(grid.Patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, _ = chromedp.NewContext(ctx)
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil && (m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy")) {
				t.Errorf("%s:%d: %s", m.URL, m.Line+1, m.Text)
			}
		}
	}()
	t.Cleanup(func() {
		stop()
		<-done
	})
	return &tab{t, ctx}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, grid.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v; the page says:\n%s", err, b.text("body"))
	}
}

func eval[T any](b *tab, code string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](code))
	if err != nil {
		b.t.Fatalf("%s: %v", code, err)
	}
	return value
}

func (b *tab) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// visit goes to another page of the dashboard, with no reload.
func (b *tab) visit(page string) {
	b.t.Helper()
	eval[string](b, fmt.Sprintf("location.hash = %q", "#/"+page))
	b.await(fmt.Sprintf("document.getElementById(%q) != null", "page#/"+page))
}

func (b *tab) text(selector string) string {
	return eval[string](b, fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector))
}

func (b *tab) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(grid.Patience); !eval[bool](b, condition); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) || b.t.Failed() {
			b.t.Fatalf("gave up waiting for %s; the page says:\n%s", condition, b.text("body"))
		}
	}
}

// sees waits until an element has some text.
func (b *tab) sees(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("[...document.querySelectorAll(%q)].some((e) => e.textContent.includes(%q))", selector, text))
}

// click waits for an element, and clicks whatever lies at its middle. It is one step, as a live page may move between two.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((e) => {
		if (!e || e.disabled) return false;
		e.scrollIntoView({block: "center", behavior: "instant"});
		const box = e.getBoundingClientRect(), top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
		if (!e.contains(top)) return false;
		top.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
		return true;
	})(document.querySelector(%q))`, selector))
}

func (b *tab) write(selector, text string) {
	b.t.Helper()
	b.sees(selector, "")
	eval[bool](b, fmt.Sprintf(`((e) => (e.focus(), e.select(), document.execCommand("insertText", false, %q)))(document.querySelector(%q))`, text, selector))
}
