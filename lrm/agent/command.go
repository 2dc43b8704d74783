package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/souk/souk/lrm/folder"
	"github.com/souk/souk/lrm/proc"
	"github.com/souk/souk/market/span"
)

// The exit codes that a shell gives when it cannot start a command.
const (
	cannotRun = 126
	notFound  = 127
)

// forkPatience is how long a launch waits for the host to have a process to spare.
const forkPatience = 5 * time.Second

// A command is a task's process, ready to start.
type command struct {
	path string
	args []string
	dir  string
	env  []string
	// outputs is the files of --output and --error, and stdout and stderr the descriptors that the process gets.
	outputs        []*os.File
	stdout, stderr uintptr
}

func (c *command) close() {
	if c != nil {
		for _, f := range c.outputs {
			_ = f.Close()
		}
	}
}

func (t *task) command(gpus span.Set) (c *command, err error) {
	p, step, s := t.lease.program, &t.lease.Step, t.slot
	c = &command{dir: cmp.Or(step.Chdir, s.work()), stdout: s.stdout.writer, stderr: s.stderr.writer}
	if step.Chdir != "" {
		if _, err := os.Stat(step.Chdir + "/."); err != nil {
			return nil, jobError{cannotRun, fmt.Errorf("cannot run in the folder %s on %s: %w", step.Chdir, t.site.host, errors.Unwrap(err))}
		}
	}
	if err := p.checkData(); err != nil {
		return nil, err
	}
	if c.env, err = p.environment(t.number, gpus, c.dir); err != nil {
		return nil, err
	}
	if step.Checkpoint {
		c.env = append(c.env, pair(checkpointVariable, s.checkpoint()))
	}
	if err := t.redirect(c); err != nil {
		return c, jobError{cannotRun, fmt.Errorf("cannot open the file for the task's output: %w", err)}
	}
	c.args = slices.Concat(s.script, step.Command)
	if image := step.Batch.Container; image != "" {
		if c.path, err = p.env.Apptainer(); err != nil {
			return c, jobError{notFound, err}
		}
		c.args = slices.Concat([]string{c.path}, containerOptions(s.dir, c.dir, step.Need.GPUs > 0), p.dataMounts(), []string{image}, c.args)
		return c, nil
	}
	c.path, err = p.find(c.args[0], c.dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && step.Chdir == "" && strings.HasPrefix(c.args[0], "./"):
		return c, jobError{notFound, fmt.Errorf("%.200s: command not found in the task's folder, which holds only what --send names", c.args[0])}
	case errors.Is(err, fs.ErrNotExist):
		return c, jobError{notFound, fmt.Errorf("%.200s: command not found on %s", c.args[0], t.site.host)}
	case err != nil:
		return c, jobError{cannotRun, fmt.Errorf("%.200s: it is a folder, or lacks the permission to be run", c.args[0])}
	}
	return c, nil
}

// containerOptions makes the script and the task's folder appear in the container where they are outside.
func containerOptions(slotDir, dir string, gpus bool) []string {
	options := []string{"exec", "--pwd", dir}
	if gpus {
		options = append(options, "--nv")
	}
	for _, path := range []string{slotDir, dir} {
		options = append(options, "--mount", bind(path))
		if strings.HasPrefix(dir, slotDir+"/") {
			break
		}
	}
	return options
}

// bind is a value for Apptainer's --mount. It is a line of CSV, which unlike --bind can hold any name.
func bind(path string) string {
	path = strings.ReplaceAll(path, `"`, `""`)
	return `type=bind,"source=` + path + `","destination=` + path + `"`
}

// redirect sends output to the files of --output and --error.
func (t *task) redirect(c *command) (err error) {
	step := &t.lease.Step
	open := func(pattern string) (uintptr, error) {
		path := t.lease.program.names(t.number).expand(pattern)
		if !filepath.IsAbs(path) {
			path = c.dir + "/" + path
		}
		// Opened here, these would be the agent's own.
		switch path {
		case "/dev/stdout":
			return c.stdout, nil
		case "/dev/stderr":
			return t.slot.stderr.writer, nil
		}
		// Every write appends, so that streams and tasks can share a file. O_NONBLOCK is for a pipe with no reader.
		flag := os.O_WRONLY | os.O_CREATE | os.O_APPEND | syscall.O_NONBLOCK
		if !step.Append && t.saving.resumed == "" {
			flag |= os.O_TRUNC
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return 0, err
		}
		f, err := os.OpenFile(path, flag, 0o666)
		if err != nil {
			return 0, err
		}
		c.outputs = append(c.outputs, f)
		return f.Fd(), syscall.SetNonblock(int(f.Fd()), false)
	}
	if step.Stdout != "" {
		c.stdout, err = open(step.Stdout)
		c.stderr = c.stdout
	}
	if step.Stderr != "" && err == nil {
		c.stderr, err = open(step.Stderr)
	}
	return err
}

// launch starts the process, and the first time sets the result's Started.
func (t *task) launch(c *command) (*proc.Tree, error) {
	path, args := c.path, c.args
	for first := time.Now(); ; {
		t.awaitResume()
		if err := t.wanted(); err != nil {
			return nil, err
		}
		if t.started.IsZero() {
			t.result.Started = time.Now()
		}
		tree, err := t.reaper.Start(path, args, syscall.ProcAttr{
			Dir:   c.dir,
			Env:   append(c.env, t.endTime()...),
			Files: []uintptr{t.site.nothing.Fd(), c.stdout, c.stderr},
		})
		switch waited := time.Since(first); {
		case err == nil:
			return tree, nil
		// An input is busy for an instant if another task was forked while it was being written.
		case (errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ETXTBSY)) && waited < forkPatience:
			time.Sleep(time.Millisecond + waited/4)
		case errors.Is(err, syscall.ENOEXEC) && path == c.path && isText(path):
			path, args = "/bin/sh", slices.Concat([]string{"sh", path}, args[1:])
		case errors.Is(err, syscall.ENOENT):
			if _, err := os.Stat(c.dir); err != nil {
				return nil, fmt.Errorf("the task's folder has vanished: %w", err)
			}
			return nil, jobError{notFound, fmt.Errorf("%.200s: it, or its interpreter, is not on %s", c.args[0], t.site.host)}
		default:
			return nil, jobError{cannotRun, fmt.Errorf("cannot start %.200s: %w", c.args[0], err)}
		}
	}
}

// endTime returns the variable that tells the task when it will be stopped, if it will be.
func (t *task) endTime() []string {
	end := t.last
	if own := t.result.Started.Add(t.lease.Limit); t.lease.Limit > 0 && (end.IsZero() || own.Before(end)) {
		end = own
	}
	if end.IsZero() {
		return nil
	}
	return []string{pair(endVariable, end.Unix())}
}

// isText tells a script with no first line, which a shell would run, from a program for another kind of machine.
func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, 128)
	n, _ := f.Read(start)
	return bytes.IndexByte(start[:n], 0) < 0
}

// interpreter returns the words that run a script, as Linux reads its first line. Naming the interpreter ourselves
// works on a file system that is mounted noexec too.
func interpreter(script string) ([]string, error) {
	start, err := folder.ReadAt(script, 0, 4096)
	line, _, _ := strings.Cut(strings.TrimPrefix(string(start), "#!"), "\n")
	line = strings.TrimSpace(line)
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return []string{line[:i], strings.TrimSpace(line[i:]), script}, err
	}
	return []string{cmp.Or(line, "/bin/sh"), script}, err
}
