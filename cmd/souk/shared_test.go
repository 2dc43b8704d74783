package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/store/blob"
	"github.com/souk/souk/store/pack"
)

// asSouk makes the test binary act as the command itself.
const asSouk = "SOUK_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asSouk) != "" {
		main()
	}
	m.Run()
}

func TestAnotherAccountNeedsNoWriteAccessToTheHome(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another account")
	}
	const nobody = 65534
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The folders of t.TempDir and of the test binary are closed to other accounts.
	dir, err := os.MkdirTemp("", "souk-shared")
	must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	door, work, souk := filepath.Join(dir, "door"), filepath.Join(dir, "work"), filepath.Join(dir, "souk")
	self, err := os.Executable()
	must(err)
	must(exec.Command("install", self, souk).Run())
	must(os.Chmod(dir, 0o755))
	must(os.Mkdir(work, 0o755))
	must(os.Chown(work, nobody, nobody))
	input := bytes.Repeat([]byte("x"), 2*blob.MaxInline)
	must(os.WriteFile(filepath.Join(work, "in"), input, 0o644))

	var made bytes.Buffer
	must(pack.WriteTree(&made, files(t, "result", "42")))
	node := quoting(t, api.Status{State: api.Done, Unfetched: true})
	node.Share(t, door)
	node.Do(func() {
		node.Tasks = []api.Task{{State: api.Done, Attempt: 1, Stdout: node.Store([]byte("hello")), Made: node.Store(made.Bytes())}}
	})
	for line, want := range map[string]string{
		"run --send in -- true": "hello", "submit -- true": "lyon-42", "logs last": "hello", "get last": "fetched 1 file",
		"wait last": "done", "plans -- true": "fastest", "replan last --budget 1": "follows",
	} {
		node.Do(func() { node.Status.Unfetched = true })
		cmd := exec.Command(souk, strings.Fields(line)...)
		cmd.Dir, cmd.Env = work, []string{asSouk + "=1", "SOUK_HOME=" + door}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s gave %s, %v", line, out, err)
		}
	}
	sent, _ := blob.SumOf(bytes.NewReader(input))
	node.Do(func() {
		if result, _ := os.ReadFile(filepath.Join(work, "souk-lyon-42", "result")); string(result) != "42" || node.Files[sent.Sum] == nil {
			t.Errorf("the result is %q, after %q", result, node.Calls)
		}
	})
}
