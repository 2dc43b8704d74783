package workflow

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/souk/souk/market/job"
)

// Node is a step as DOT draws it.
type Node struct {
	Name  string
	Needs []job.Need
	// Label, if set, is shown in place of the name, and may have several lines. State, such as "done", is shown below it.
	Label, State string
}

var stateColours = map[string]string{
	"running": "lightblue", "suspended": "khaki", "done": "palegreen", "failed": "lightcoral",
	"cancelling": "lightgray", "cancelled": "lightgray", "skipped": "lightgray", "unknown": "orange",
}

// DOT writes a graph for Graphviz. An edge is dashed if no files travel along it.
func DOT(w io.Writer, name string, steps []Node) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "digraph %s {\n\tnode [shape=box, style=\"rounded,filled\", fillcolor=white];\n", quoteDOT(name))
	for _, s := range steps {
		label := strings.TrimSuffix(cmp.Or(s.Label, s.Name)+"\n"+s.State, "\n")
		fmt.Fprintf(out, "\t%s [label=%s", quoteDOT(s.Name), quoteDOT(label))
		if colour, ok := stateColours[s.State]; ok {
			fmt.Fprintf(out, ", fillcolor=%s", colour)
		}
		fmt.Fprint(out, "];\n")
		for _, need := range s.Needs {
			fmt.Fprintf(out, "\t%s -> %s%s;\n", quoteDOT(need.Step), quoteDOT(s.Name), edgeStyle(need))
		}
	}
	fmt.Fprint(out, "}\n")
	return out.Flush()
}

func edgeStyle(need job.Need) string {
	var attributes []string
	label := string(need.When)
	if need.Each {
		label = strings.TrimSpace("each " + label)
	}
	if label != "" {
		attributes = append(attributes, "label="+quoteDOT(label))
	}
	if need.As == "" {
		attributes = append(attributes, "style=dashed")
	}
	if attributes == nil {
		return ""
	}
	return " [" + strings.Join(attributes, ", ") + "]"
}

// Graphviz expands entities as well as backslashes in a label.
var escapeDOT = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "&", "&amp;")

func quoteDOT(text string) string { return `"` + printable(escapeDOT.Replace(text)) + `"` }
