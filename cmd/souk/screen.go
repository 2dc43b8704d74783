package main

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
)

// screen shares standard output and error among task output, remarks and a progress bar, so that none garbles another.
// It is a client.Sink.
type screen struct {
	out, err *outlet
	// latest is the only outlet that may hold unwritten bytes, which keeps the order of the two.
	latest *outlet
	// width gives the columns for the bar. It is nil when there is to be none.
	width func() int
	// drawn is set while the bar is shown, and midLine while a task has left a line open where remarks go.
	drawn, midLine bool
	// steps are some that run, for the bar.
	steps []string
}

// outlet is standard output or error.
type outlet struct {
	*bufio.Writer
	// guard is set for a terminal.
	guard *escapeGuard
	// withRemarks is set if what is written here shows up among the remarks.
	withRemarks bool
	// piped is set if another program reads it, and may be writing it to the terminal at any time.
	piped bool
}

func (c *cli) screen() *screen {
	s := &screen{out: newOutlet(c.stdout), err: newOutlet(c.stderr)}
	s.latest = s.err
	s.out.withRemarks, s.err.withRemarks = s.out.guard != nil, true
	if file := terminal(c.stderr); file != nil && os.Getenv("TERM") != "dumb" {
		s.width = func() int {
			if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
				return columns
			}
			return 80
		}
	}
	return s
}

func newOutlet(w io.Writer) *outlet {
	o := &outlet{Writer: bufio.NewWriterSize(w, 64<<10)}
	if terminal(w) != nil {
		o.guard = &escapeGuard{}
	} else if file, ok := w.(*os.File); ok {
		info, err := file.Stat()
		o.piped = err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
	}
	return o
}

// terminal returns w if it is a terminal, and otherwise nil.
func terminal(w io.Writer) *os.File {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

// turnTo removes the bar and makes o the outlet to write to.
func (s *screen) turnTo(o *outlet) {
	if s.drawn {
		s.drawn = false
		fmt.Fprint(s.err, "\r\x1b[K")
	}
	if s.latest != o {
		_ = s.latest.Flush() // The error sticks, and flush reports it.
		s.latest = o
	}
}

// Output passes on what a task printed.
func (s *screen) Output(_ api.Task, stream client.Stream, p []byte) error {
	o := s.out
	if stream == client.Stderr {
		o = s.err
	}
	s.turnTo(o)
	if o.piped {
		s.width = nil
	}
	if o.guard != nil {
		p = o.guard.filter(p)
	}
	if o.withRemarks && len(p) > 0 {
		s.midLine = p[len(p)-1] != '\n'
	}
	_, err := o.Write(p)
	return err
}

// Redone warns that a task's output starts over.
func (s *screen) Redone(task api.Task) {
	s.remark("%s was run again; its output above is from attempt %d, which does not count", task.Name, task.Attempt)
}

// freshLine ends a line that a task left open, so that a message can follow.
func (s *screen) freshLine() {
	s.turnTo(s.err)
	if s.midLine {
		s.midLine = false
		fmt.Fprintln(s.err)
	}
}

func (s *screen) remark(format string, args ...any) {
	s.freshLine()
	fmt.Fprint(s.err, remarkText(format, args...))
	_ = s.err.Flush() // A remark that cannot be made is no reason to stop.
}

// progress writes out what is waiting, and then draws the bar if there is a free line for it.
func (s *screen) progress(status api.Status) error {
	if s.width != nil && !s.midLine {
		s.turnTo(s.err)
		fmt.Fprint(s.err, progressBar(status, s.width(), s.steps...))
		s.drawn = true
	}
	return s.flush()
}

// end removes the bar and writes out what is waiting.
func (s *screen) end() error {
	s.turnTo(s.err)
	return s.flush()
}

func (s *screen) flush() error {
	_ = s.err.Flush() // Only the loss of data is a failure.
	if err := s.out.Flush(); err != nil {
		return fmt.Errorf("writing the job's output: %w", err)
	}
	return nil
}

// progressBar is narrower than the terminal, because a line that wraps cannot be erased.
func progressBar(status api.Status, columns int, steps ...string) string {
	const cells = 20
	all, ended := total(status.Counts), finished(status.Counts)
	full := cells * ended / max(all, 1)
	line := fmt.Sprintf("%s [%s%s] %s/%s", clean(status.Job), strings.Repeat("#", full), strings.Repeat("-", cells-full),
		number(ended), number(all))
	if status.ETA != nil {
		line += ", ETA " + roughly(*status.ETA)
	}
	if n := status.Counts.Failed; n > 0 {
		line += ", " + number(n) + " failed"
	}
	if n := status.Counts.Running; n > 0 {
		line += ", " + number(n) + " running"
	}
	if len(steps) > 0 && status.Counts.Running > 0 {
		line += " (" + strings.Join(steps, ", ") + ")"
	}
	if status.State == api.Suspended {
		line += ", suspended"
	}
	if status.Open {
		line += ", open for more"
	}
	return fmt.Sprintf("%.*s", columns-1, line)
}

// escapeGuard keeps a task from steering the user's terminal. It lets through text, line movement and colours, drops
// other control sequences, and copes with a sequence that is split between writes.
type escapeGuard struct {
	// held is the start of a sequence, or the first byte of what may be a C1 control.
	held []byte
}

const (
	escape      = 0x1b
	c1Lead      = 0xc2
	maxSequence = 64
)

func (g *escapeGuard) filter(p []byte) []byte {
	out := make([]byte, 0, len(p))
	for _, b := range p {
		if len(g.held) > 0 {
			var used bool
			if out, used = g.resume(out, b); used {
				continue
			}
		}
		switch {
		case b == escape, b == c1Lead:
			g.held = append(g.held, b)
		case b >= ' ' && b != 0x7f, b == '\n', b == '\r', b == '\t', b == '\b':
			out = append(out, b)
		}
	}
	return out
}

// resume decides on the held bytes now that b follows them, and reports whether b belonged with them.
func (g *escapeGuard) resume(out []byte, b byte) (_ []byte, used bool) {
	held := g.held
	g.held = g.held[:0]
	switch {
	case held[0] == c1Lead && b >= 0xa0 && b <= 0xbf:
		return append(out, c1Lead, b), true
	case held[0] == c1Lead:
		return out, b >= 0x80 && b < 0xa0
	case len(held) == 1 && b == '[', len(held) > 1 && len(held) < maxSequence && b >= ' ' && b < '@':
		g.held = append(g.held[:len(held)], b)
		return out, true
	case len(held) == 1 || b < '@' || b > '~':
		return out, false
	case (b == 'm' || b == 'K') && strings.Trim(string(held[2:]), "0123456789;:") == "":
		return append(append(out, held...), b), true
	}
	return out, true
}
