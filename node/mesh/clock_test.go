package mesh

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

const clockVariable = "SOUK_TEST_CLOCK"

// A node in another process, whose clock is wrong, admits two sites over links and relays between them.
func TestClocksThatDifferByHours(t *testing.T) {
	t.Parallel()
	for _, offset := range []time.Duration{13 * time.Hour, -13 * time.Hour} {
		child := exec.Command(os.Args[0], "-test.run=^TestNodeWithAWrongClock$")
		child.Env = append(os.Environ(), clockVariable+"="+time.Now().Add(offset).Format(time.RFC3339))
		child.Stdout, child.Stderr = t.Output(), t.Output()
		a, b := start(t, "a", noPort), start(t, "b", noPort)
		var links []*linkEnd
		for _, n := range []*node{a, b} {
			near, far := socketPair()
			child.ExtraFiles = append(child.ExtraFiles, far)
			links = append(links, n.runLink(near, false))
		}
		must(t, child.Start())
		t.Cleanup(func() { _ = child.Process.Kill() })
		for i, link := range links {
			child.ExtraFiles[i].Close()
			link.awaitUp("skewed")
		}
		converse(t, a, b)
		a.awaitReport("skewed:hello")
		a.Send("skewed", []byte("goodbye"))
		must(t, child.Wait())
	}
}

// TestNodeWithAWrongClock is that process. A synctest bubble gives all of its code, libraries included, the wrong time.
func TestNodeWithAWrongClock(t *testing.T) {
	now, err := time.Parse(time.RFC3339, os.Getenv(clockVariable))
	if err != nil {
		return
	}
	home := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now))
		n := startWith(t, Config{Home: home, Name: "skewed"})
		n.Publish([]byte("hello"))
		for fd := range 2 {
			value(0, syscall.SetNonblock(3+fd, true))
			n.runLink(polled(3+fd), true)
		}
		n.awaitMessage("a:goodbye")
		must(t, n.Close())
		time.Sleep(2 * time.Minute) // libp2p's goroutines must end inside the bubble
	})
}

// polled is a socket that never blocks in the kernel, which would stop a bubble's clock.
type polled int

func (fd polled) Read(p []byte) (int, error) {
	for {
		n, err := syscall.Read(int(fd), p)
		switch {
		case n > 0:
			return n, nil
		case !errors.Is(err, syscall.EAGAIN):
			return 0, io.EOF
		}
		// Waiting for real too keeps the bubble's clock from racing ahead.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1)
		time.Sleep(time.Millisecond)
	}
}

func (fd polled) Write(p []byte) (int, error) { return syscall.Write(int(fd), p) }
func (fd polled) Close() error                { return syscall.Shutdown(int(fd), syscall.SHUT_RDWR) }
