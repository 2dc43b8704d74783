package client_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

// onGrid is set for the process in which an example runs.
const onGrid = "SOUK_TEST_EXAMPLES"

// TestMain leaves the examples to TestExamples, so that they never reach a node that the developer runs.
func TestMain(m *testing.M) {
	if flag.Parse(); os.Getenv(onGrid) == "" {
		_ = flag.Set("test.skip", strings.TrimPrefix(flag.Lookup("test.skip").Value.String()+"|^Example", "|"))
	}
	m.Run()
}

type run func() int

func (r run) Run() int { return r() }

func TestExamples(t *testing.T) {
	listed, err := exec.Command(os.Args[0], "-test.list", "^Example").Output()
	expect.Must(t, err)
	onRealNodes := func(t *testing.T) {
		oslo := grid.Up(t, "oslo", "--lrm", "local", "--cpus", "2", "--price", "2")
		oslo.Invite("lyon", "--lrm", "local", "--cpus", "1", "--price", "1").AwaitPeers(2)
		oslo.AwaitPeers(2)
		for name := range strings.FieldsSeq(string(listed)) {
			t.Run(name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), grid.Patience)
				defer cancel()
				example := exec.CommandContext(ctx, os.Args[0], "-test.v", "-test.run", "^"+name+"$")
				example.Env = append(os.Environ(), onGrid+"=1", "SOUK_HOME="+oslo.Home)
				if out, err := example.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+name) {
					t.Errorf("%v\n%s", err, out)
				}
			})
		}
	}
	if len(listed) == 0 || grid.Main(run(func() int { t.Run("grid", onRealNodes); return 0 })) != 0 {
		t.Error("there are no examples, or no program to run them with")
	}
}

func TestTheClientLinksNoDaemon(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	expect.Must(t, err)
	for name := range strings.FieldsSeq(string(packages)) {
		if strings.Contains(name, "libp2p") || strings.Contains(name, "badger") || strings.Contains(name, "memberlist") {
			t.Errorf("the client imports %s", name)
		}
	}
}
