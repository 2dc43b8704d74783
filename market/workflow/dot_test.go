package workflow

import (
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/test/expect"
)

func TestDOT(t *testing.T) {
	var out strings.Builder
	expect.Must(t, DOT(&out, "a\"b\\\x1b", []Node{
		{Name: "c/a", State: "done"},
		{Name: "b", Label: "b\n2 & 3", Needs: []job.Need{{Step: "c/a", As: "a"}, {Step: "z", Each: true, When: job.WhenRunning}}},
	}))
	wantEqual(t, out.String(), `digraph "a\"b\\`+"\ufffd"+`" {
	node [shape=box, style="rounded,filled", fillcolor=white];
	"c/a" [label="c/a\ndone", fillcolor=palegreen];
	"b" [label="b\n2 &amp; 3"];
	"c/a" -> "b";
	"z" -> "b" [label="each running", style=dashed];
}
`)
}
