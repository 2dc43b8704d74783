// Package login works out the environment that tasks start from: what the account gets when it logs in, followed by
// the site's set-up lines. That takes a shell and often seconds, so it is done once and the outcome kept as an Env.
package login

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/proc"
)

// Patience is how long the login files and the set-up lines may take together.
const Patience = 2 * time.Minute

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Account returns what a login begins with, before any shell has run. Of this process's environment only the
// account's name, home and shell are in it.
func Account() Env {
	env := Env{"PATH=" + defaultPath}
	for _, file := range []string{"/etc/environment", "/etc/default/locale"} {
		text, _ := os.ReadFile(file)
		for line := range strings.Lines(string(text)) {
			key, value, ok := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
			if ok && key != "" && !strings.ContainsAny(key, "# \t") {
				env = env.With(key + "=" + strings.Trim(value, `"'`))
			}
		}
	}
	var entry []string
	for _, v := range []struct {
		key   string
		field int
	}{{"USER", 0}, {"LOGNAME", 0}, {"HOME", 5}, {"SHELL", 6}} {
		value := os.Getenv(v.key)
		if value == "" {
			if entry == nil {
				entry = passwdEntry()
			}
			value = entry[v.field]
		}
		env = env.With(v.key + "=" + value)
	}
	return env
}

// Passwd returns the seven fields of an account, given its name or id. It asks getent, because a static program cannot
// see the accounts of a directory service by itself.
func Passwd(account string) (entry []string, found bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "/usr/bin/getent", "passwd", "--", account).Output()
	entry = strings.Split(strings.TrimSpace(string(out)), ":")
	return entry, len(entry) == 7
}

func passwdEntry() []string {
	uid := strconv.Itoa(os.Getuid())
	if entry, found := Passwd(uid); found {
		return entry
	}
	return []string{uid, "", uid, "", "", "/", "/bin/sh"}
}

// Evaluate logs in from the environment start, runs the set-up lines, and returns the environment that they leave,
// exported shell functions included. Each line is a whole bash command, and the first to fail is the error.
func Evaluate(ctx context.Context, start Env, lines []string) (Env, error) {
	// Files, not pipes: login files print what they like, and start daemons that would hold a pipe open.
	dir, err := os.MkdirTemp("", "souk-login-")
	if err != nil {
		if dir, err = os.MkdirTemp("/tmp", "souk-login-"); err != nil {
			return nil, fmt.Errorf("cannot run the login shell: %w", err)
		}
	}
	defer os.RemoveAll(dir)
	log, err := os.Create(dir + "/log")
	if err != nil {
		return nil, fmt.Errorf("cannot run the login shell: %w", err)
	}
	defer log.Close()

	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	cmd := shell(ctx, start, script(dir, lines))
	cmd.Stdout, cmd.Stderr = log, log
	err = cmd.Run()
	dump, _ := os.ReadFile(dir + "/env")
	if err == nil && len(dump) > 0 {
		env := Env(strings.Split(strings.TrimSuffix(string(dump), "\x00"), "\x00"))
		return env.Without(func(key string) bool {
			return slices.Contains([]string{"_", "SHLVL", "PWD", "OLDPWD", scriptVariable}, key)
		}), nil
	}

	what, how := "the account's login files", "ended the shell"
	if n, err := strconv.Atoi(folder.LastWords(dir + "/line")); err == nil && n >= 0 && n < len(lines) {
		what = fmt.Sprintf("the set-up line %.200q", lines[n])
	}
	if ctx.Err() != nil {
		how = "did not finish in time"
	} else if err != nil {
		how = "failed with " + err.Error()
	}
	if words := folder.LastWords(log.Name()); words != "" {
		how += ": " + words
	}
	return nil, fmt.Errorf("%s %s", what, how)
}

func script(dir string, lines []string) string {
	var s strings.Builder
	for n, line := range lines {
		fmt.Fprintf(&s, "echo %d >|%s/line; exec >|%[2]s/log 2>&1; eval %s || exit\n", n, command.Quote(dir), command.Quote(line))
	}
	// Some sites define the module command without exporting it.
	s.WriteString(`[ -z "${BASH_VERSION-}" ] || export -f module ml _module_raw 2>/dev/null || :` + "\n")
	s.WriteString(saveLimits + "\n")
	fmt.Fprintf(&s, "/usr/bin/env -0 >|%s/env\n", command.Quote(dir))
	return s.String()
}

// scriptVariable carries the script past a shell that has other rules for quoting.
const scriptVariable = "SOUK_LOGIN_SCRIPT"

// shell returns the command that logs in and runs a script.
func shell(ctx context.Context, start Env, script string) *exec.Cmd {
	bash, err := start.With("PATH="+defaultPath).Find("bash", "/")
	if err != nil {
		bash = "/bin/sh"
	}
	cmd := exec.CommandContext(ctx, bash, "-l", "-c", script)
	own, err := start.Find(start.Get("SHELL"), "/")
	if name := filepath.Base(own); err == nil && slices.Contains([]string{"zsh", "tcsh", "csh", "ksh", "fish"}, name) {
		// The account's own shell reads its files. Bash then reads the system's, which define the module command.
		cmd = exec.CommandContext(ctx, own, "-c", "exec "+bash+` -c 'eval "$`+scriptVariable+`"'`)
		cmd.Args[0] = "-" + name
		start = start.With(scriptVariable + "=" + `souk_path=$PATH; . /etc/profile; PATH=$souk_path` + "\n" + script)
	}
	cmd.Env, cmd.Dir = start, "/"
	if info, err := os.Stat(start.Get("HOME")); err == nil && info.IsDir() && syscall.Access(start.Get("HOME"), 1) == nil {
		cmd.Dir = start.Get("HOME")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		endGroup(cmd.Process.Pid)
		return nil
	}
	return cmd
}

// endGroup ends a login. Its programs get time to tidy up first: a lock that one leaves, as pyenv's does, hangs all later
// logins. The shell itself goes at once, so it is the group that is waited for.
func endGroup(group int) {
	_ = syscall.Kill(-group, syscall.SIGTERM)
	for start := time.Now(); syscall.Kill(-group, 0) == nil; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > proc.Grace {
			_ = syscall.Kill(-group, syscall.SIGKILL)
			return
		}
	}
}
