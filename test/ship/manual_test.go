//go:build !race

package ship

import (
	"strings"
	"testing"

	"github.com/souk/souk/test/grid"
)

// smaller shrinks the pages' arrays, and keeps their deadline from depending on the hour.
var smaller = strings.NewReplacer("1-1000", "1-3", "1-500", "1-3", "--deadline 08:00", "--deadline 8h")

func TestTheExamplesOfTheJobsPage(t *testing.T) {
	t.Parallel()
	lyon := grid.Up(t, "lyon", "--lrm", "local", "--cpus", "4", "--mem", "16G")
	laptop := lyon.Invite("laptop", "--lrm", "none")
	laptop.AwaitPeers(2)
	for name, content := range map[string]string{
		"reads.fq": "ACGT\n", "align.sh": "#!/bin/sh\ncat $1\n", "names.txt": "ann\n", "model/fit": "#!/bin/sh\necho \"$@\"\n",
		"fit.sh": "#!/bin/sh\necho $SOUK_TASK > fit.csv\n", "bin/dot": "#!/bin/sh\ncat\n",
		"flow.yaml": "steps:\n  count: {array: 7, run: echo seven}\n",
	} {
		laptop.Write(name, content)
	}
	// The first section has the examples.
	_, examples, _ := strings.Cut(read(t, checkout+"/docs/jobs.md"), "\n## ")
	examples, _, _ = strings.Cut(examples, "\n## ")
	said := ""
	for _, block := range blocks(t, "docs/jobs.md", "sh") {
		if !strings.Contains(examples, block) {
			continue
		}
		if block = smaller.Replace(block); strings.HasPrefix(block, "#!") {
			laptop.Write("script.sh", block)
			block = "souk run --into script script.sh; cat script/2/fit.csv"
		}
		// With no terminal to ask on, the job that asks for a plan is left waiting for one.
		block = strings.Replace(block, "souk run -a 1-3 --plan ask", "souk submit -a 1-30 --plan ask", 1)
		said += shell(laptop, "PATH=$PWD/bin:$PATH\n"+block)
	}
	has(t, said, "ACGT\n", "hello ann\n", "--seed 2\n", "seven\n")
	has(t, laptop.Read("results/3/fit.csv")+laptop.Read("flow.svg"), "3\ndigraph")
}

func TestTheExamplesOfTheSbatchAndWorkflowPages(t *testing.T) {
	t.Parallel()
	n := grid.New(t, "lyon").Up("--lrm", "local")
	n.Write("fit", "#!/bin/sh\necho \"$@\"\n")
	has(t, shell(n, "mkdir logs\n"+smaller.Replace(blocks(t, "docs/sbatch.md", "sh")[0])+"souk wait lyon-1; cat logs/fit-2.out souk-lyon-2/3/logs/*"),
		"--seed 2\n--seed 3\n")
	has(t, shell(n, `mkdir docs; cp -R "$CHECKOUT/docs/examples" docs`+"\n"+blocks(t, "docs/workflows.md", "")[0]),
		read(t, checkout+"/docs/examples/words/expected.txt"))
}
