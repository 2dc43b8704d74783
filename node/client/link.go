package client

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/souk/souk/node/api"
)

const (
	maxLinkFrame = 1 << 20
	// stallLimit ends a link whose stream takes no more bytes, like an ssh that has lost its network. The node gives
	// up sooner, but its word is queued behind those bytes.
	stallLimit = 20 * time.Second
	// exitGrace is how long a command has to end by itself, and then again after SIGTERM.
	exitGrace = 2 * time.Second

	firstPause, maxPause = time.Second, time.Minute
	// steadyAfter is how long a link must have lasted for the pauses to start afresh.
	steadyAfter = 10 * time.Second
)

// openLink returns a connection that the node has handed to its mesh. The frames on it are described in package server.
func (c *Client) openLink(ctx context.Context, caller bool) (io.ReadWriteCloser, error) {
	body, err := c.open(ctx, request{method: http.MethodPost, path: "link", query: url.Values{"caller": {strconv.FormatBool(caller)}}})
	if err != nil {
		return nil, err
	}
	node, upgraded := body.(answer).ReadCloser.(io.ReadWriteCloser)
	if !upgraded {
		return nil, errors.Join(errors.New("the node did not take the link; if it runs another version of souk, restart it"), body.Close())
	}
	return node, nil
}

// carry passes bytes between the node and a stream, and closes node. Once up has been called, a break is no error.
func carry(ctx context.Context, node io.ReadWriteCloser, in io.Reader, out io.Writer, up func(site string)) error {
	defer node.Close()
	go func() {
		chunks := httputil.NewChunkedWriter(node)
		_, _ = io.Copy(chunks, in) // However it ends, the node says what that means.
		_ = chunks.Close()
	}()
	frames, linked, written := bufio.NewReaderSize(node, 64<<10), false, make(chan struct{}, 1)
	defer context.AfterFunc(ctx, func() { _ = node.Close() })()
	for {
		kind, payload, err := readLinkFrame(frames)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && linked:
			return nil
		case err != nil:
			return broken(ctx, err)
		case kind == "error":
			return errors.New(string(payload))
		case kind == "up":
			linked = true
			up(string(payload))
		case kind == "data":
			// A write to standard output cannot be interrupted, only left behind.
			go func() {
				_, _ = out.Write(payload) // A stream that fails here ends on the reading side too, after its last words.
				written <- struct{}{}
			}()
			select {
			case <-written:
			case <-ctx.Done():
			case <-time.After(stallLimit):
				_ = node.Close()
				frames.Reset(node) // The next read fails.
			}
		}
	}
}

func readLinkFrame(r *bufio.Reader) (kind string, payload []byte, err error) {
	var size uint
	if _, err := fmt.Fscanf(r, "%s %d\n", &kind, &size); err != nil {
		return "", nil, err
	} else if size > maxLinkFrame {
		return "", nil, fmt.Errorf("a frame of %d bytes", size)
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return kind, payload, err
}

// AnswerLink makes the node the far end of a link, until that breaks.
func (c *Client) AnswerLink(ctx context.Context, in io.Reader, out io.Writer) error {
	node, err := c.openLink(ctx, false)
	if err != nil {
		return err
	}
	return carry(ctx, node, in, out, func(string) {})
}

// A Link is the calling end of a link over a command.
type Link struct {
	// Command must reach an AnswerLink. It shares this process's terminal, where ssh asks for passwords.
	Command []string
	// Stderr gets the command's standard error as it comes.
	Stderr io.Writer
	// Attended says whether somebody may be typing a password. Otherwise a command that gets no answer is given up.
	Attended func() bool
	// Up is called each time that the link comes up, and Note with news of any other kind.
	Up   func(site string)
	Note func(format string, args ...any)
}

// KeepLink makes a link, and makes it again whenever it breaks, until ctx ends. It gives up if the first try fails, if a
// login is refused, since more tries could lock the account, or if the site has left the grid.
func (c *Client) KeepLink(ctx context.Context, l Link) error {
	for site, pause := "", firstPause; ; pause = min(2*pause, maxPause) {
		var since time.Time
		err := c.callLink(ctx, l, func(name string) {
			site, since = name, time.Now()
			l.Up(name)
		})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case site == "":
			return fmt.Errorf("no link: %w", err)
		case errors.Is(err, errLoginRefused):
			return fmt.Errorf("gave up the link to %s: %w", site, err)
		case err == nil:
			if time.Since(since) > steadyAfter {
				pause = firstPause
			}
			l.Note("the link to %s broke; trying again in %s", site, pause)
		default:
			l.Note("no link to %s: %v; trying again in %s", site, err, pause)
		}
		if err := c.awaitMember(ctx, l, site, pause); err != nil {
			return err
		}
	}
}

// awaitMember pauses, waits for the node if that is away, and fails unless the site is still in its grid.
func (c *Client) awaitMember(ctx context.Context, l Link, site string, pause time.Duration) error {
	for noted := false; ; noted, pause = true, firstPause {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		peers, err := c.Peers(ctx)
		if err == nil && !slices.ContainsFunc(peers, func(p api.Peer) bool { return p.Name == site }) {
			return fmt.Errorf("gave up the link to %s: it and this site are no longer in one grid", site)
		} else if !Away(err) {
			return err
		}
		if !noted {
			l.Note("this site's node is down; the link to %s waits for 'souk up'", site)
		}
	}
}

// callLink runs the command once. It returns nil if the link came up.
func (c *Client) callLink(ctx context.Context, l Link, up func(site string)) error {
	node, err := c.openLink(ctx, true) // First, so that nobody types a password in vain.
	if err != nil {
		return err
	}
	defer node.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	said := &lastWords{to: l.Stderr}
	cmd := exec.CommandContext(ctx, l.Command[0], l.Command[1:]...)
	cmd.Stderr, cmd.WaitDelay = said, exitGrace
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	out, outErr := cmd.StdinPipe()
	in, inErr := cmd.StdoutPipe()
	if err := errors.Join(outErr, inErr, cmd.Start()); err != nil {
		return fmt.Errorf("cannot run the link's command: %w", err)
	}

	slow := time.AfterFunc(time.Minute, func() {
		silence := fmt.Errorf("no node has answered for a minute: does %s run 'souk link --stdio' at the other site?", l.Command[0])
		if l.Attended() {
			l.Note("%v", silence)
		} else {
			stop(silence)
		}
	})
	err = carry(ctx, node, in, out, func(site string) {
		slow.Stop()
		up(site)
	})
	slow.Stop()
	_ = out.Close()
	defer time.AfterFunc(exitGrace, func() { stop(nil) }).Stop()
	_ = cmd.Wait() // The code says it all.
	if err == nil {
		return nil
	}
	return diagnose(err, l.Command[0], cmd.ProcessState.ExitCode(), string(said.tail))
}

var (
	errLoginRefused = errors.New("the login was refused")
	// These are OpenSSH's words. "Permission denied, please try again" is not yet a refusal.
	loginRefusal = regexp.MustCompile(`(?m)^.*(Permission denied \(|Too many authentication failures|Authentication failed|Host key verification failed).*$`)
	// csh exits with 1 where other shells have 127.
	notFound = regexp.MustCompile(`(?i)command not found`)
)

// diagnose says why a link did not come up. A command that failed knows more than the node, which only saw it end.
func diagnose(nodeSaw error, program string, code int, stderr string) error {
	const sshFailed, noSuchCommand = 255, 127
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	last := strings.TrimSpace(lines[len(lines)-1])
	switch refusal := loginRefusal.FindString(stderr); {
	case code <= 0 || last == "" || strings.Contains(last, nodeSaw.Error()):
		return nodeSaw
	case code == sshFailed && refusal != "":
		return fmt.Errorf("%w (%s): run 'souk link' again in a terminal, once you can log in", errLoginRefused, strings.TrimSpace(refusal))
	case code == noSuchCommand || notFound.MatchString(last):
		return fmt.Errorf("souk was not found at the other end (%s): a command run by ssh often has a shorter PATH than a login, "+
			"so give the path, as in 'souk link -- ssh HOST bin/souk link --stdio'", last)
	case strings.HasPrefix(last, "souk: "):
		return fmt.Errorf("at the other end, %s", strings.TrimPrefix(last, "souk: "))
	case code == sshFailed:
		return fmt.Errorf("%s failed: %s", program, last)
	}
	return fmt.Errorf("%w (%s exited with %d: %s)", nodeSaw, program, code, last)
}

// lastWords passes text on, and keeps its end.
type lastWords struct {
	to   io.Writer
	tail []byte
}

func (w *lastWords) Write(p []byte) (int, error) {
	const keep = 1 << 10
	w.tail = append(w.tail, p...)
	w.tail = w.tail[max(len(w.tail)-keep, 0):]
	_, _ = w.to.Write(p) // A closed terminal is no reason to end the link.
	return len(p), nil
}
