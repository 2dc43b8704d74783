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
		`{"error":"permission denied: this node is not open to your account; ask its operator"}` + "\n"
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

// Unknown is the Caller of a connection that no listener of this package gave. It is no account's id.
const Unknown = -1

// Caller returns the id of the account at the other end of a connection, as the kernel gives it. A tunnel's is the
// node's own, because no other is answered.
func Caller(conn net.Conn) (uid int) {
	uid = Unknown
	switch conn := conn.(type) {
	case tunnelled:
		uid = os.Geteuid()
	case *net.UnixConn:
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if peer, err := peerUID(int(fd)); err == nil {
					uid = peer
				}
			})
		}
	}
	return uid
}

// Dial connects to the node in the home dir, from its own host or from any other that shares the home. On the node's
// host, dir may also be a folder that the node of another account has opened with Share.
func Dial(ctx context.Context, dir string) (net.Conn, error) {
	conn, err := dialSocket(ctx, dir)
	switch {
	case err == nil:
		if err := checkListener(dir, Caller(conn)); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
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

// A listener merges the connections of a socket and of any tunnels.
type listener struct {
	addr   net.Addr
	conns  chan net.Conn
	ctx    context.Context
	cancel context.CancelFunc
	socket io.Closer
}

// Listen returns the connections that the node's own account makes with Dial. Any other account gets an HTTP refusal.
func (h *Hold) Listen() (net.Listener, error) {
	if err := os.MkdirAll(tunnelsDir(h.dir), 0o700); err != nil {
		return nil, err
	}
	l, err := h.listenIn(h.dir, 0o600, func(int) bool { return false })
	if err != nil {
		return nil, err
	}
	h.workers.Go(func() { h.acceptTunnels(l) })
	return l, nil
}

// listenIn makes a socket in dir, for the node's own account and the others that are allowed.
func (h *Hold) listenIn(dir string, mode fs.FileMode, allowed func(uid int) bool) (*listener, error) {
	path := filepath.Join(dir, socketName)
	_ = os.Remove(path) // A killed node leaves it.
	socket, err := atSocket(dir, func(address string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: address})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the socket %s: %w", path, err)
	}
	socket.SetUnlinkOnClose(false) // By then the name may be a successor's.
	if err := os.Chmod(path, mode); err != nil {
		_ = socket.Close()
		return nil, err
	}
	l := &listener{addr: &net.UnixAddr{Net: "unix", Name: path}, conns: make(chan net.Conn), socket: socket}
	l.ctx, l.cancel = context.WithCancel(h.ctx)
	context.AfterFunc(l.ctx, func() { _ = socket.Close() })
	h.workers.Go(func() { l.acceptFrom(socket, allowed) })
	return l, nil
}

func (l *listener) acceptFrom(socket net.Listener, allowed func(uid int) bool) {
	refusals := make(chan struct{}, maxRefusals)
	for l.ctx.Err() == nil {
		conn, err := socket.Accept()
		if err != nil {
			_ = sleep(l.ctx, lookEvery) // Closed, or out of descriptors for now.
			continue
		}
		if uid := Caller(conn); uid == os.Geteuid() || uid != Unknown && allowed(uid) {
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
