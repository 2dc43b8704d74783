// Package command is what the cluster drivers share, all of which work through their batch system's commands.
//
// A driver's Submit goes through it in order: Check the request, Spread its shape over hosts, write the job's Script,
// and have a Judge run the submit command and say whether a failure was a refusal. A driver's Snapshot
// fills a Census.
package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/souk/souk/lrm"
)

const (
	// timeout bounds each command. Left alone, Grid Engine's wait two minutes for a hung controller.
	timeout = time.Minute
	// maxOutput holds the most wordy listing of 100,000 jobs.
	maxOutput = 512 << 20
	maxErrors = 64 << 10
	// maxWords bounds the batch system's part of an error message.
	maxWords = 600
)

// Call is one command.
type Call struct {
	Name string
	Args []string
	// Dir is the working folder. Empty means the root, which cannot be removed under us.
	Dir   string
	Stdin string
}

// Output is what a command printed.
type Output struct {
	Stdout, Stderr string
}

// Failure is a command that ended by itself, with a code other than 0.
type Failure struct {
	Name string
	Exit int
	Output
}

func (f *Failure) Error() string {
	words := strings.TrimPrefix(Words(f.Stderr+"\n"+f.Stdout), f.Name+": ")
	return fmt.Sprintf("%s: %s (exit %d)", f.Name, words, f.Exit)
}

var errNotStarted = errors.New("cannot start")

// Run runs a command for a minute at most. If it ends by itself, what it printed is returned even with an error, which
// is then a *Failure. Standard error alone is never taken for failure: sites print banners and warnings there.
func (r *Runner) Run(ctx context.Context, c Call) (Output, error) {
	path, err := r.Find(c.Name)
	if err != nil {
		return Output{}, fmt.Errorf("%w: %w", errNotStarted, err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	stdout := capped{room: r.maxOutput, full: func() { stop(fmt.Errorf("it printed over %d MB", r.maxOutput>>20)) }}
	stderr := capped{room: maxErrors, full: func() {}}
	cmd := exec.Command(path, c.Args...)
	cmd.Env, cmd.Dir = r.env, "/"
	if c.Dir != "" {
		cmd.Dir = c.Dir
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.Stdin), &stdout, &stderr
	// With a session of its own it cannot prompt on a terminal, and its children can be killed with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// PBS's qsub leaves a daemon behind, which may keep the pipes open.
	cmd.WaitDelay = 5 * time.Second
	if err = ctx.Err(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return Output{}, fmt.Errorf("%w %s in %q: %w", errNotStarted, c.Name, cmd.Dir, err)
	}

	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case err = <-done:
	case <-ctx.Done():
		// OAR's commands change user and so cannot be killed. Do not wait for them.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		return Output{}, fmt.Errorf("gave up on %s: %w", c.Name, context.Cause(ctx))
	}
	out := Output{stdout.text.String(), stderr.text.String()}
	switch exit := cmd.ProcessState.ExitCode(); {
	case stdout.cut:
		return Output{}, fmt.Errorf("gave up on %s: %w", c.Name, context.Cause(ctx))
	case exit > 0:
		return out, &Failure{c.Name, exit, out}
	case exit < 0:
		return Output{}, fmt.Errorf("%s: %w", c.Name, err)
	}
	return out, nil
}

// Ask runs a command that needs only arguments, and returns its standard output as Run does.
func (r *Runner) Ask(ctx context.Context, name string, args ...string) (string, error) {
	out, err := r.Run(ctx, Call{Name: name, Args: args})
	return out.Stdout, err
}

// capped keeps the start of a stream.
type capped struct {
	text bytes.Buffer
	room int
	cut  bool
	full func()
}

func (c *capped) Write(p []byte) (int, error) {
	keep := min(len(p), c.room-c.text.Len())
	c.text.Write(p[:keep])
	if keep < len(p) {
		c.cut = true
		c.full()
	}
	return len(p), nil
}

// Said reports whether err is a Failure whose output holds one of the phrases.
func Said(err error, phrases ...string) bool {
	var f *Failure
	if !errors.As(err, &f) {
		return false
	}
	for _, p := range phrases {
		if strings.Contains(f.Stderr, p) || strings.Contains(f.Stdout, p) {
			return true
		}
	}
	return false
}

// Unless returns err, or nil if the command Said one of the harmless phrases.
func Unless(err error, harmless ...string) error {
	if Said(err, harmless...) {
		return nil
	}
	return err
}

// Judge tells a definite refusal from a submit whose outcome is unknown. Words that it has never seen are unknown,
// which costs a look-up; a wrong refusal would leave a job that nobody watches.
type Judge struct {
	// No matches the words of a refusal, and Unsure those of a lost connection, which count for more.
	No, Unsure *regexp.Regexp
	// Exits are exit codes that mean what No does.
	Exits []int
}

// Explain returns the error for a submit that gave no id. It wraps lrm.ErrRefused only if nothing can have been queued.
func (j Judge) Explain(out Output, err error) error {
	text := out.Stderr + "\n" + out.Stdout
	var f *Failure
	switch {
	case err == nil:
		return fmt.Errorf("the batch system reported success in a form that is not understood: %q", Words(text))
	case errors.Is(err, errNotStarted),
		errors.As(err, &f) && (j.No.MatchString(text) || slices.Contains(j.Exits, f.Exit)) && !j.Unsure.MatchString(text):
		return fmt.Errorf("%w: %w", lrm.ErrRefused, err)
	}
	return err
}

// Queue runs a command that queues something, and returns the id that the pattern finds in what it prints.
func (j Judge) Queue(ctx context.Context, r *Runner, c Call, id *regexp.Regexp) (string, error) {
	out, err := r.Run(ctx, c)
	if found := Last(id, out.Stdout); found != "" && err == nil {
		return found, nil
	}
	return "", j.Explain(out, err)
}

// Refuse returns an error that wraps lrm.ErrRefused.
func Refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", lrm.ErrRefused, fmt.Sprintf(format, args...))
}

// Last returns the first group of the last match in text, or "". Site wrappers print before the real command does.
func Last(pattern *regexp.Regexp, text string) string {
	all := pattern.FindAllStringSubmatch(text, -1)
	if all == nil {
		return ""
	}
	return all[len(all)-1][1]
}

// Words makes a batch system's text one short line that is safe on a terminal. Of a long text it keeps both ends.
func Words(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := strings.Join(words, " ")
	if len(line) > maxWords {
		line = strings.ToValidUTF8(line[:maxWords/2]+" ... "+line[len(line)-maxWords/2:], "")
	}
	return line
}

// Unreadable returns the error for output that is not in the expected form. Reading it as an empty queue would be worse.
func Unreadable(name, text string) error {
	return fmt.Errorf("cannot read the output of %s at %q", name, Words(text[:min(len(text), maxWords)]))
}
