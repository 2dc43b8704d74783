package home

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	socketName    = "souk.sock"
	maxSocketPath = 103
	// maxRefusals bounds the connections of other accounts that are being told no.
	maxRefusals = 16
	refusal     = "HTTP/1.1 403 Forbidden\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n" +
		`{"error":"permission denied: only the account that runs this node may use it"}` + "\n"
)

// atSocket calls fn with an address of the home's socket that is short enough, however long the home's path.
func atSocket[T any](dir string, fn func(address string) (T, error)) (result T, err error) {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath && filepath.IsAbs(path) {
		return fn(path)
	}
	d, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer d.Close()
	return fn(socketIn(d))
}

// sameAccount asks the kernel whether the other end of a Unix connection runs as this process does.
func sameAccount(conn net.Conn) (same bool) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		uid, err := peerUID(int(fd))
		same = err == nil && uid == os.Geteuid()
	})
	return same && err == nil
}

// Dial connects to the node in the home dir, from its own host or from any other that shares the home.
func Dial(ctx context.Context, dir string) (net.Conn, error) {
	conn, err := dialSocket(ctx, dir)
	switch {
	case err == nil && sameAccount(conn):
		return conn, nil
	case err == nil:
		_ = conn.Close()
		return nil, errNotYours(dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, errNotYours(dir)
	case !gone(err) && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOTSOCK):
		return nil, fmt.Errorf("cannot reach the node in %s: %w", dir, err)
	}
	node, err := current(dir)
	if err != nil {
		return nil, err
	}
	if !node.elsewhere() {
		return nil, errNotRunning(dir)
	}
	return dialTunnel(ctx, dir, node)
}

func dialSocket(ctx context.Context, dir string) (net.Conn, error) {
	var wait backoff
	for {
		conn, err := atSocket(dir, func(address string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", address) })
		// EAGAIN is a full backlog.
		if !errors.Is(err, syscall.EAGAIN) || wait.idle > deadAfter || wait.sleep(ctx) != nil {
			return conn, err
		}
	}
}

// A listener merges the connections of the socket and of the tunnels.
type listener struct {
	addr   net.Addr
	conns  chan net.Conn
	ctx    context.Context
	cancel context.CancelFunc
	socket io.Closer
}

// Listen returns the connections that the node's own account makes with Dial. Any other account gets an HTTP refusal.
func (h *Hold) Listen() (net.Listener, error) {
	path := filepath.Join(h.dir, socketName)
	_ = os.Remove(path) // A killed node leaves it.
	socket, err := atSocket(h.dir, func(address string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: address})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the socket %s: %w", path, err)
	}
	socket.SetUnlinkOnClose(false) // By then the name may be a successor's.
	if err := errors.Join(os.Chmod(path, 0o600), os.MkdirAll(tunnelsDir(h.dir), 0o700)); err != nil {
		_ = socket.Close()
		return nil, err
	}
	l := &listener{addr: &net.UnixAddr{Net: "unix", Name: path}, conns: make(chan net.Conn), socket: socket}
	l.ctx, l.cancel = context.WithCancel(h.ctx)
	context.AfterFunc(l.ctx, func() { _ = socket.Close() })
	h.workers.Go(func() { l.acceptFrom(socket) })
	h.workers.Go(func() { h.acceptTunnels(l) })
	return l, nil
}

func (l *listener) acceptFrom(socket net.Listener) {
	refusals := make(chan struct{}, maxRefusals)
	for l.ctx.Err() == nil {
		conn, err := socket.Accept()
		if err != nil {
			_ = sleep(l.ctx, lookEvery) // Closed, or out of descriptors for now.
			continue
		}
		if sameAccount(conn) {
			l.offer(conn)
			continue
		}
		select {
		case refusals <- struct{}{}:
			go func() {
				refuse(conn)
				<-refusals
			}()
		default:
			_ = conn.Close()
		}
	}
}

// refuse lets the request come first and end first: otherwise the client would see a broken pipe, not the reason.
func refuse(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = conn.Read(make([]byte, 1))
	_, _ = io.WriteString(conn, refusal)
	_ = conn.(*net.UnixConn).CloseWrite()
	_, _ = io.CopyN(io.Discard, conn, 1<<20)
}

func (l *listener) offer(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.ctx.Done():
		_ = conn.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.cancel()
	_ = l.socket.Close()
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
