package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func socketPair() (a, b *os.File) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds := value(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0))
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		value(0, syscall.SetNonblock(fd, true))
	}
	return os.NewFile(uintptr(fds[0]), "a"), os.NewFile(uintptr(fds[1]), "b")
}

// stdio is a command's standard output and input.
type stdio struct {
	io.ReadCloser
	io.WriteCloser
}

func (s stdio) Close() error { return errors.Join(s.ReadCloser.Close(), s.WriteCloser.Close()) }

func pipes(t testing.TB) (a, b stdio) {
	r1, w1, err1 := os.Pipe()
	r2, w2, err2 := os.Pipe()
	must(t, errors.Join(err1, err2))
	return stdio{r1, w2}, stdio{r2, w1}
}

// linkEnd is a call of Link in progress.
type linkEnd struct {
	t    testing.TB
	up   chan string
	done chan error
}

func (n *node) runLink(conn io.ReadWriteCloser, caller bool) *linkEnd {
	end := &linkEnd{t: n.t, up: make(chan string, 1), done: make(chan error, 1)}
	go func() { end.done <- n.Link(n.t.Context(), conn, caller, func(site string) { end.up <- site }) }()
	return end
}

func (e *linkEnd) awaitUp(want string) {
	e.t.Helper()
	select {
	case got := <-e.up:
		if got != want {
			e.t.Fatalf("the link came up to %s, want %s", got, want)
		}
	case err := <-e.done:
		e.t.Fatalf("the link to %s ended: %v", want, err)
	}
}

func (e *linkEnd) result() error {
	e.t.Helper()
	eventually(e.t, "the link ends", func() bool { return len(e.done) > 0 })
	return <-e.done
}

// linkOver brings a link up, and returns the two ends.
func linkOver(caller, answerer *node, near, far io.ReadWriteCloser) (call, answer *linkEnd) {
	caller.t.Helper()
	call, answer = caller.runLink(near, true), answerer.runLink(far, false)
	call.awaitUp(answerer.name())
	answer.awaitUp(caller.name())
	return call, answer
}

func link(caller, answerer *node) {
	caller.t.Helper()
	near, far := pipes(caller.t)
	linkOver(caller, answerer, near, far)
}

// linkRefused checks that both ends give the reason.
func linkRefused(caller, answerer *node, want string) {
	caller.t.Helper()
	near, far := pipes(caller.t)
	call, answer := caller.runLink(near, true), answerer.runLink(far, false)
	refused(caller.t, call.result(), want)
	refused(caller.t, answer.result(), want)
}

func TestFirstJoinOverALinkThatBreaksAndIsRemade(t *testing.T) {
	t.Parallel()
	laptop, cluster := start(t, "laptop", noPort), start(t, "cluster", noPort)
	for range 6 { // more often than gossipsub forgives
		near, far := pipes(t)
		value(io.WriteString(far, "Welcome!\nmodule: no newline after this"))
		call, answer := linkOver(laptop, cluster, near, far)
		converse(t, laptop, cluster)
		far.Close()
		must(t, errors.Join(call.result(), answer.result()))
		laptop.awaitState("cluster", "suspect")
	}
	if self := cluster.Self(); self.Owner != "laptop" || self.Admin {
		t.Fatalf("the cluster is %+v", self)
	}
	laptop, cluster = laptop.stop()(), cluster.stop()()
	link(cluster, laptop)
	converse(t, laptop, cluster)
}

func TestLinkedSitesMeetThroughTheCaller(t *testing.T) {
	t.Parallel()
	laptop, a, b := start(t, "laptop", noPort), start(t, "a", noPort), start(t, "b", noPort)
	link(laptop, a)
	link(laptop, b)
	converse(t, laptop, a, b)
}

// An ssh that has lost its network neither reads nor exits.
func TestAHungLinkEnds(t *testing.T) {
	t.Parallel()
	laptop := startWith(t, Config{Home: t.TempDir(), Name: "laptop", speedup: 10})
	cluster := start(t, "cluster", noPort)
	near, nearWire := pipes(t)
	far, farWire := pipes(t)
	w := &wire{t: t}
	w.join(nearWire, farWire)
	call, _ := linkOver(laptop, cluster, near, far)
	converse(t, laptop, cluster)

	w.freeze()
	laptop.Send("cluster", make([]byte, 1<<20)) // fills the pipe
	must(t, call.result())
	link(laptop, cluster)
	converse(t, laptop, cluster)
}

func TestLinkRefusals(t *testing.T) {
	t.Parallel()
	a, other := start(t, "a", noPort), start(t, "other", noPort)
	b := start(t, "b", noPort)
	link(a, b)
	link(other, start(t, "c", noPort))

	linkRefused(a, a, "the same node")
	linkRefused(a, other, "different grids")
	linkRefused(b, start(t, "d", noPort), "b may not invite")
	linkRefused(a, start(t, "b", noPort), `already has a site named "b"`)

	restart := b.stop()
	must(t, a.Revoke("b"))
	b = restart()
	linkRefused(b, a, "b was revoked")
	b.awaitExpulsion()
	linkRefused(a, b, "b was revoked")
}

func TestLinkToSomethingElse(t *testing.T) {
	t.Parallel()
	a := start(t, "a", noPort)
	mark := answerMark + start(t, "b", noPort).Self().ID
	for output, want := range map[string]string{
		"":                                      "before a node answered",
		"motd\nsouk: not found\x1b[2J\n":        `after "souk: not found\x1b[2J"`,
		mark + "\r\n":                           "use -T",
		mark + "\nnot a handshake":              "cannot secure the link",
		strings.Repeat("y\n", maxLinkNoise/2+1): "printed 1 MiB",
	} {
		_, sink := net.Pipe()
		refused(t, a.Link(t.Context(), stdio{io.NopCloser(strings.NewReader(output)), sink}, true, nil), want)
	}

	silent, far := pipes(t)
	defer far.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	refused(t, a.Link(ctx, silent, true, nil), context.DeadlineExceeded.Error())
}
