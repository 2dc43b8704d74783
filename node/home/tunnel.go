package home

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxTunnels is how many tunnels a node serves at once. Further ones wait.
const maxTunnels = 128

// A tunnel is one end of a connection through a folder in the shared home. The client makes the folder, with a lane for
// each direction, and keeps touching it. The node answers with an empty frame. Whoever reads the other's last frame
// removes the folder, and the node removes any that its client has stopped touching.
type tunnel struct {
	dir     string
	in, out lane
	// pipe is the far end of the caller's connection, which thereby gets deadlines.
	pipe net.Conn
	// sent tells the reader that an answer is likely soon.
	sent chan struct{}
}

// tunnelled is the node's end of a tunnel.
type tunnelled struct{ net.Conn }

func tunnelsDir(dir string) string { return filepath.Join(dir, "tunnels") }

// tunnelPrefix ties a tunnel to one claim, so that a restarted node never runs a request a second time.
func tunnelPrefix(claim int) string { return strconv.Itoa(claim) + "-" }

func newTunnel(dir, in, out string) (*tunnel, net.Conn) {
	conn, pipe := net.Pipe()
	return &tunnel{
		dir:  dir,
		in:   lane{prefix: filepath.Join(dir, in)},
		out:  lane{prefix: filepath.Join(dir, out)},
		pipe: pipe,
		sent: make(chan struct{}, 1),
	}, conn
}

// carry moves bytes both ways until either end closes. Once ctx ends, it finishes with what has been written already.
func (t *tunnel) carry(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() {
		defer cancel()
		t.sendAll(ctx)
	})
	peerEnded := errors.Is(t.receiveAll(ctx), io.EOF)
	cancel()
	_ = t.pipe.Close()
	sender.Wait()
	if peerEnded {
		_ = os.RemoveAll(t.dir)
	}
}

// sendAll copies from the caller to the lane.
func (t *tunnel) sendAll(ctx context.Context) {
	buf := make([]byte, maxPayload)
	for {
		n, err := t.gather(buf)
		if err != nil || t.out.send(ctx, buf[:n]) != nil {
			_ = t.out.write(endFrame, nil)
			return
		}
		select {
		case t.sent <- struct{}{}:
		default:
		}
	}
}

// gather waits for data and adds what follows within a millisecond, since each frame costs round trips to a server.
func (t *tunnel) gather(buf []byte) (int, error) {
	_ = t.pipe.SetReadDeadline(time.Time{})
	n, err := t.pipe.Read(buf)
	if err != nil {
		return 0, err
	}
	_ = t.pipe.SetReadDeadline(time.Now().Add(time.Millisecond))
	more, _ := io.ReadFull(t.pipe, buf[n:])
	return n + more, nil
}

// receiveAll copies from the lane to the caller. It returns io.EOF if the other end closed.
func (t *tunnel) receiveAll(ctx context.Context) error {
	var wait backoff
	for {
		over := ctx.Err()
		data, ok, err := t.in.receive()
		if len(data) > 0 {
			_, err = t.pipe.Write(data)
		}
		switch {
		case err != nil:
			return err
		case ok:
			wait = backoff{}
			continue
		case over != nil:
			return over
		}
		select {
		case <-t.sent:
			wait = backoff{}
		case <-ctx.Done():
		case <-time.After(wait.next()):
		}
	}
}

func dialTunnel(ctx context.Context, dir string, node holder) (net.Conn, error) {
	if info, err := os.Stat(dir); err == nil && !mine(info) {
		return nil, errNotYours(dir)
	}
	t, conn := newTunnel(filepath.Join(tunnelsDir(dir), tunnelPrefix(node.number)+rand.Text()), "down", "up")
	if err := t.create(); err != nil {
		return nil, fmt.Errorf("cannot reach the node %s, through the shared home: %w", node, err)
	}
	alive, end := context.WithCancelCause(context.Background())
	go func() { end(t.keepAlive(alive, dir, node)) }()
	finish := func() {
		// The node tidies up after its clients, unless it is the one that has gone.
		if errors.Is(context.Cause(alive), ErrNotRunning) {
			_ = os.RemoveAll(t.dir)
		}
		end(nil)
	}
	if err := t.awaitAnswer(ctx, alive); err != nil {
		finish()
		_ = os.RemoveAll(t.dir)
		return nil, err
	}
	go func() {
		t.carry(alive)
		finish()
	}()
	return conn, nil
}

// create makes the tunnel's folder appear with both lanes in it.
func (t *tunnel) create() error {
	draft, _ := newTunnel(filepath.Join(filepath.Dir(t.dir), "new-"+rand.Text()), "down", "up")
	defer os.RemoveAll(draft.dir)
	if err := errors.Join(os.MkdirAll(draft.dir, 0o700), draft.in.create(0), draft.out.create(0)); err != nil {
		return err
	}
	return os.Rename(draft.dir, t.dir)
}

func (t *tunnel) awaitAnswer(ctx, alive context.Context) error {
	for alive.Err() == nil {
		if _, ok, err := t.in.receive(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, 2*lookEvery); err != nil {
			return err
		}
	}
	return context.Cause(alive)
}

// keepAlive shows the node that the client lives, and returns when the node does not.
func (t *tunnel) keepAlive(ctx context.Context, dir string, node holder) error {
	var beat pulse
	for {
		if err := sleep(ctx, beatEvery/2); err != nil {
			return err
		}
		_ = touch(t.dir)
		now, err := current(dir)
		switch {
		case err == nil && (now.released() || now.number != node.number):
			return errNotRunning(dir)
		case beat.silence(now.beat) > deadAfter:
			return fmt.Errorf("%w in %s: the one %s, has gone silent; run 'souk up' there or, if that host is down, "+
				"'souk up --takeover' here", ErrNotRunning, dir, node)
		}
	}
}

// A visitor is a folder in tunnels, as the node sees it.
type visitor struct {
	pulse   pulse
	checked time.Time
	// hangUp is nil until the tunnel is served.
	hangUp context.CancelFunc
}

// acceptTunnels serves new tunnels and removes abandoned ones, until l is closed.
func (h *Hold) acceptTunnels(l *listener) {
	var (
		visitors = map[string]*visitor{}
		slots    = make(chan struct{}, maxTunnels)
		wait     = backoff{idle: time.Minute}
	)
	for {
		entries, err := os.ReadDir(tunnelsDir(h.dir))
		if err == nil {
			present := make(map[string]*visitor, len(entries))
			for _, e := range entries {
				present[e.Name()] = cmp.Or(visitors[e.Name()], new(visitor))
				delete(visitors, e.Name())
			}
			for _, left := range visitors {
				if left.hangUp != nil {
					left.hangUp()
				}
			}
			visitors = present
		}
		for name, v := range visitors {
			dir := filepath.Join(tunnelsDir(h.dir), name)
			if v.abandoned(dir) {
				_ = os.RemoveAll(dir)
			} else if v.hangUp == nil && len(slots) < cap(slots) && strings.HasPrefix(name, tunnelPrefix(h.number)) {
				v.hangUp = h.serve(l, dir, slots)
				wait = backoff{}
			}
		}
		if wait.sleep(l.ctx) != nil {
			return
		}
	}
}

func (v *visitor) abandoned(dir string) bool {
	if time.Since(v.checked) < beatEvery {
		return false
	}
	v.checked = time.Now()
	f, err := os.Open(dir) // A bare stat could answer from a cache.
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	return err == nil && v.pulse.silence(info.ModTime()) > 2*deadAfter
}

// serve answers a tunnel if the node's own account made it, and returns the way to end it.
func (h *Hold) serve(l *listener, dir string, slots chan struct{}) context.CancelFunc {
	ctx, hangUp := context.WithCancel(h.ctx)
	t, conn := newTunnel(dir, "up", "down")
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() || !mine(info) || t.out.write(dataFrame, nil) != nil {
		return hangUp
	}
	// The node must not wait for a handler that has stopped reading.
	context.AfterFunc(ctx, func() { _ = t.pipe.Close() })
	slots <- struct{}{}
	h.workers.Go(func() {
		t.carry(ctx)
		<-slots
	})
	l.offer(tunnelled{conn})
	return hangUp
}
