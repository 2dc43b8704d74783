//go:build linux

package login

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func write(t *testing.T, path, text string, mode fs.FileMode) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), mode)); err != nil {
		t.Fatal(err)
	}
}

// account returns the start of a login whose home holds one file.
func account(t *testing.T, shell, file, text string) Env {
	home := filepath.Join(t.TempDir(), "it's home")
	write(t, filepath.Join(home, file), text, 0o600)
	return Env{"PATH=" + defaultPath, "HOME=" + home, "SHELL=" + shell}
}

func TestAccountHasNothingElseOfThisProcess(t *testing.T) {
	t.Setenv("API_TOKEN", "hunter2")
	t.Setenv("PATH", "/hunter2:/usr/bin:/bin")
	t.Setenv("HOME", "/home/ada")
	t.Setenv("USER", "")
	env := Account()
	name, _ := exec.Command("id", "-un").Output()
	if strings.Contains(strings.Join(env, "\n"), "hunter2") || env.Get("HOME") != "/home/ada" || env.Get("USER") != strings.TrimSpace(string(name)) {
		t.Errorf("got %q", env)
	}
}

func TestEvaluate(t *testing.T) {
	t.Setenv("API_TOKEN", "hunter2")
	start := account(t, "/bin/bash", ".bash_profile", "echo noise; set -C; export A=1; module() { export LOADED=$2; }\n")
	env, err := Evaluate(t.Context(), start, []string{
		"module load gcc", "export B=\"$A it's\nlong\"", "if true; then\n  cd /; export EMPTY=\nfi", "read line || true",
	})
	if err != nil {
		t.Fatal(err)
	}
	if env.Get("LOADED") != "gcc" || env.Get("B") != "1 it's\nlong" || !env.Has("EMPTY") || slices.ContainsFunc([]string{"API_TOKEN", "PWD", "SHLVL"}, env.Has) {
		t.Errorf("got %q", env)
	}
	script := exec.Command("bash", "-c", "module load python; echo $LOADED")
	script.Env = env
	if out, err := script.CombinedOutput(); string(out) != "python\n" {
		t.Errorf("a script that loads a module gave %q, %v", out, err)
	}
}

func TestOtherShells(t *testing.T) {
	for shell, file := range map[string][2]string{
		"zsh": {".zprofile", "export A=1 PATH=/mine:$PATH\n"}, "tcsh": {".login", "setenv A 1\nsetenv PATH /mine:$PATH\n"},
	} {
		t.Run(shell, func(t *testing.T) {
			path, err := exec.LookPath(shell)
			if err != nil {
				t.Skip(err)
			}
			env, err := Evaluate(t.Context(), account(t, path, file[0], file[1]), []string{`export B="$A, it's so!"`})
			if err != nil || env.Get("B") != "1, it's so!" || !strings.HasPrefix(env.Get("PATH"), "/mine:") || env.Has(scriptVariable) {
				t.Errorf("got %q, %v", env, err)
			}
		})
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	for _, c := range []struct{ profile, line, want string }{
		{"echo noise", "modulo load gcc", `the set-up line "modulo load gcc" failed with exit status 127: `},
		{"echo noise", "echo why; false", `the set-up line "echo why; false" failed with exit status 1: why`},
		{"", "if", `the set-up line "if" failed`},
		{"", "exit 0", `the set-up line "exit 0" ended the shell`},
		{"echo account expired; exit 3", "true", "the account's login files failed with exit status 3: "},
	} {
		_, err := Evaluate(t.Context(), account(t, "/bin/sh", ".profile", c.profile), []string{"true", c.line, "true"})
		if err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestLoginThatHangs(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := Evaluate(ctx, account(t, "/bin/sh", ".profile", "sleep 300"), nil)
	if err == nil || !strings.Contains(err.Error(), "did not finish in time") {
		t.Errorf("got %v", err)
	}
}

func TestCancelledLoginMayTidyUp(t *testing.T) {
	start := account(t, "/bin/sh", ".profile", `
		sh -c 'trap "" TERM; echo $$ >deaf; exec sleep 300' &
		sh -c 'trap "sleep 0.2; rm lock; exit" TERM; until [ -s deaf ]; do :; done; : >lock; while :; do sleep 0.05; done'`)
	lock := start.Get("HOME") + "/lock"
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for _, err := os.Stat(lock); err != nil && ctx.Err() == nil; _, err = os.Stat(lock) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	if _, err := Evaluate(ctx, start, nil); err == nil {
		t.Fatal("the login ended by itself")
	}
	if _, err := os.Stat(lock); err == nil {
		t.Error("the lock was left")
	}
	deaf, _ := os.ReadFile(start.Get("HOME") + "/deaf")
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if words, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(deaf)) + "/cmdline"); len(words) == 0 {
			break
		} else if time.Since(began) > time.Minute {
			t.Fatal("a program that ignores SIGTERM lives on")
		}
	}
}

func TestWith(t *testing.T) {
	env := Env{"A=1", "B=2"}
	if got := env.With("B=3=4", "C=", "A=5", "A=6"); !slices.Equal(got, Env{"A=6", "B=3=4", "C="}) || env.Get("B") != "2" {
		t.Errorf("got %q from %q", got, env)
	}
}

func TestFind(t *testing.T) {
	top := t.TempDir()
	write(t, top+"/a/tool", "", 0o600)
	write(t, top+"/b/tool", "", 0o700)
	write(t, top+"/a/text", "", 0o600)
	write(t, top+"/a/folder/x", "", 0o600)
	absolute, relative := Env{"PATH=" + top + "/a:" + top + "/b"}, Env{"PATH=b:/nowhere"}
	for _, c := range []struct {
		env           Env
		command, want string
		err           error
		depends       bool
	}{
		{absolute, "tool", top + "/b/tool", nil, false},
		{relative, "tool", top + "/b/tool", nil, true},
		{absolute, "b/tool", top + "/b/tool", nil, true},
		{absolute, top + "/b/tool", top + "/b/tool", nil, false},
		{absolute, "text", "", fs.ErrPermission, false},
		{absolute, "./a", "", fs.ErrPermission, true},
		{absolute, "folder", "", fs.ErrNotExist, false},
		{nil, "tool", "", fs.ErrNotExist, false},
	} {
		if got, err := c.env.Find(c.command, top); got != c.want || !errors.Is(err, c.err) || c.env.DependsOnDir(c.command) != c.depends {
			t.Errorf("%+v gave %q, %v", c, got, err)
		}
	}
}
