//go:build !race

package ship

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/test/expect"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(m)) }

// checkout is the top of the source.
var checkout, _ = filepath.Abs("../..")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	expect.Must(t, err)
	return string(text)
}

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
}

// shell runs commands that must succeed as a node's user, with the program on the path, and returns all that they print.
func shell(n *grid.Node, commands string) string {
	n.T.Helper()
	ctx, cancel := context.WithTimeout(n.T.Context(), 3*grid.Patience)
	defer cancel()
	line := slices.Concat(n.Prefix, []string{"bash", "-e", "-o", "pipefail", "-c", commands})
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir, cmd.WaitDelay = n.Dir, time.Second
	cmd.Env = append(os.Environ(), "SOUK_HOME="+n.Home, "CHECKOUT="+checkout, "PATH="+filepath.Dir(grid.Binary)+":"+os.Getenv("PATH"))
	cmd.Env = append(cmd.Env, n.Env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		n.T.Fatalf("%v from:\n%s\nwhich said:\n%s", err, commands, out)
	}
	return string(out)
}

// blocks returns a page's blocks of code in one language.
func blocks(t *testing.T, page, language string) (code []string) {
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(read(t, filepath.Join(checkout, page)), -1) {
		if block[1] == language {
			code = append(code, block[2])
		}
	}
	if len(code) == 0 {
		t.Fatalf("%s has no block of %q", page, language)
	}
	return code
}

// site prepares a node with a souk.yaml.
func site(t *testing.T, name, settings string) *grid.Node {
	n := grid.New(t, name)
	n.Write(name+"/souk.yaml", settings)
	return n
}
