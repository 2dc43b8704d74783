package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// In a script the default home is $WORK/homes/home, and other sites' homes lie beside it.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "scripts",
		Setup: func(env *testscript.Env) error {
			homes := filepath.Join(env.WorkDir, "homes")
			env.Setenv("PATH", filepath.Dir(grid.Binary)+":"+env.Getenv("PATH"))
			env.Setenv("SOUK_HOME", filepath.Join(homes, "home"))
			env.Defer(func() {
				made, _ := filepath.Glob(filepath.Join(homes, "*"))
				for _, home := range made {
					_ = exec.Command(grid.Binary, "down", "--home", home).Run()
				}
				_ = os.RemoveAll(homes)
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "until": until, "keep": keep},
	})
}

// exits CODE COMMAND... runs a command that must end with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := "exit status 0"
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("it ended with %s", got)
	}
}

// until TEXT COMMAND... repeats a command until it prints the text.
func until(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(grid.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if _ = ts.Exec(args[1], args[2:]...); strings.Contains(ts.ReadFile("stdout"), args[0]) {
			return
		}
	}
	ts.Fatalf("it never printed %q", args[0])
}

// keep NAME puts the last command's output in a variable.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}
