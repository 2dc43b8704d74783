package home

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// TestMain lets the test program play a second process: a node that echoes, or a client.
func TestMain(m *testing.M) {
	beatEvery, deadAfter = 50*time.Millisecond, 1500*time.Millisecond
	switch dir := os.Getenv("SOUK_HOME"); os.Getenv("SOUK_TEST_ROLE") {
	case "node":
		h := must(Claim(dir, false))
		go echo(must(h.Listen()))
		fmt.Println("ready")
		<-h.Lost()
		fmt.Println("lost")
	case "sharer":
		playSharer(dir)
	case "caller":
		fmt.Print(call(dir))
	case "client":
		_, err := Dial(context.Background(), dir)
		fmt.Println(err)
		conn := must(net.Dial("unix", filepath.Join(dir, socketName)))
		must(io.WriteString(conn, "GET /v1/node HTTP/1.1\r\n\r\n"))
		must(io.CopyN(os.Stdout, conn, 12))
	default:
		os.Exit(m.Run())
	}
}

func echo(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func child(role, dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "SOUK_TEST_ROLE="+role, "SOUK_HOME="+dir)
	cmd.Stderr = os.Stderr
	return cmd
}

// startNode runs a node in a child process, after the words of wrapper.
func startNode(t *testing.T, dir string, wrapper ...string) (*exec.Cmd, *bufio.Scanner) {
	cmd := child("node", dir, append(wrapper, os.Args[0])...)
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	t.Cleanup(func() { kill(cmd) })
	if !lines.Scan() {
		t.Fatal("the node did not start")
	}
	return cmd, lines
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// startFarNode runs a node under another host name, and puts its socket out of reach.
func startFarNode(t *testing.T, dir string) (*exec.Cmd, *bufio.Scanner) {
	if err := exec.Command("unshare", "--uts", "hostname", "login2").Run(); err != nil {
		t.Skip("needs root, to play another host:", err)
	}
	cmd, lines := startNode(t, dir, "unshare", "--uts", "sh", "-c", `hostname login2 && exec "$0"`)
	check(os.Remove(filepath.Join(dir, socketName)))
	return cmd, lines
}

func claim(t *testing.T, dir string, takeover bool) *Hold {
	h := must(Claim(dir, takeover))
	t.Cleanup(func() { check(h.Release()) })
	return h
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got %v, want %q in it", err, word)
		}
	}
}

// wantEcho streams size bytes through conn in both directions at once.
func wantEcho(t *testing.T, conn net.Conn, size int64) {
	t.Helper()
	want, got := sha256.New(), sha256.New()
	must(io.CopyN(want, rand.NewChaCha8([32]byte{}), size))
	go func() { _, _ = io.CopyN(conn, rand.NewChaCha8([32]byte{}), size) }()
	if _, err := io.CopyN(got, conn, size); err != nil || !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
		t.Fatal("the echo is wrong:", err)
	}
}

func awaitNoTunnels(t *testing.T, dir string) {
	t.Helper()
	for start := time.Now(); len(must(os.ReadDir(tunnelsDir(dir)))) > 0; time.Sleep(lookEvery) {
		if time.Since(start) > time.Minute {
			t.Fatal("a tunnel was left behind")
		}
	}
}

func TestDefault(t *testing.T) {
	t.Setenv("SOUK_HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	for _, c := range [][3]string{{"HOME", "/u", "/u/.local/state/souk"}, {"XDG_STATE_HOME", "/x", "/x/souk"}, {"SOUK_HOME", "/s", "/s"}} {
		if t.Setenv(c[0], c[1]); Default() != c[2] {
			t.Error(c, Default())
		}
	}
}

func TestOneNodeAHome(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	_, err := Dial(t.Context(), dir)
	wantError(t, err, ErrNotRunning.Error(), "souk up")
	first, _ := startNode(t, dir)
	wantEcho(t, must(Dial(t.Context(), dir)), 1000)
	_, err = Claim(dir, true)
	wantError(t, err, self().Host, fmt.Sprint(first.Process.Pid))

	kill(first)
	if _, err := Dial(t.Context(), dir); !errors.Is(err, ErrNotRunning) {
		t.Fatal(err)
	}
	check(os.Chmod(dir, 0o755))
	h := claim(t, dir, false)
	go echo(must(h.Listen()))
	wantEcho(t, must(Dial(t.Context(), dir)), 1000)
	if mode := must(os.Stat(dir)).Mode().Perm(); mode != 0o700 {
		t.Error(mode)
	}
	check(errors.Join(h.Release(), AwaitRelease(t.Context(), dir, os.Getpid())))
	claim(t, dir, false)
}

func TestStartAfterReboot(t *testing.T) {
	dir := t.TempDir()
	check(os.Mkdir(claimsDir(dir), 0o700))
	check(os.WriteFile(claimPath(dir, 7), must(json.Marshal(holder{Host: self().Host, Boot: "earlier", PID: 1})), 0o600))
	check(os.Chtimes(claimPath(dir, 7), time.Time{}, time.Now().Add(-time.Hour)))
	if h := claim(t, dir, false); h.number != 8 {
		t.Fatal(h.number)
	}
}

func TestOtherAccountIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to play another account")
	}
	dir := must(os.MkdirTemp("", "souk"))
	defer os.RemoveAll(dir)
	go echo(must(claim(t, dir, false).Listen()))
	check(errors.Join(os.Chmod(dir, 0o777), os.Chmod(filepath.Join(dir, socketName), 0o777)))
	check(os.WriteFile(dir+"/client", must(os.ReadFile(os.Args[0])), 0o755))
	cmd := child("client", dir, dir+"/client")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	wantError(t, errors.New(string(must(cmd.Output()))), "another account", "HTTP/1.1 403")
}

func TestAnotherHost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	far, lines := startFarNode(t, dir)
	if !Elsewhere(dir) {
		t.Error("the node seems to be here")
	}
	_, err := Claim(dir, false)
	wantError(t, err, "login2", "--takeover")
	_, err = Claim(dir, true)
	wantError(t, err, "login2", "already runs")
	conn := must(Dial(t.Context(), dir))
	wantEcho(t, conn, 1000)

	check(far.Process.Signal(syscall.SIGSTOP))
	_, err = Dial(t.Context(), dir)
	wantError(t, err, ErrNotRunning.Error(), "login2", "--takeover")
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
	claim(t, dir, true)
	check(far.Process.Signal(syscall.SIGCONT))
	if !lines.Scan() || lines.Text() != "lost" {
		t.Error("the first node did not learn of the takeover")
	}
}

func tunnelTo(t *testing.T) (h *Hold, client, server net.Conn) {
	h = claim(t, t.TempDir(), false)
	l := must(h.Listen())
	client = must(dialTunnel(t.Context(), h.dir, must(current(h.dir))))
	return h, client, must(l.Accept())
}

func TestTunnelCarriesLongStreams(t *testing.T) {
	t.Parallel()
	h, client, server := tunnelTo(t)
	go func() { _, _ = io.Copy(server, server) }()
	wantEcho(t, client, 3*maxSegments*segmentSize)
	time.Sleep(3 * deadAfter) // An idle connection is not an abandoned one.
	wantEcho(t, client, 10)
	check(client.Close())
	awaitNoTunnels(t, h.dir)
}

func TestTunnelIsBounded(t *testing.T) {
	_, client, _ := tunnelTo(t)
	defer client.Close()
	check(client.SetWriteDeadline(time.Now().Add(time.Second)))
	if _, err := client.Write(make([]byte, (maxSegments+1)*segmentSize)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
}

func TestLastWordsOutliveTheNode(t *testing.T) {
	h, client, server := tunnelTo(t)
	must(io.WriteString(server, "bye"))
	check(h.Release())
	if got := string(must(io.ReadAll(client))); got != "bye" {
		t.Fatal(got)
	}
	awaitNoTunnels(t, h.dir)
}

func TestAbandonedTunnelIsRemoved(t *testing.T) {
	t.Parallel()
	h := claim(t, t.TempDir(), false)
	l := must(h.Listen())
	left, _ := newTunnel(filepath.Join(tunnelsDir(h.dir), tunnelPrefix(h.number)+"killed"), "down", "up")
	check(left.create())
	must(io.ReadAll(must(l.Accept())))
	awaitNoTunnels(t, h.dir)
}

func TestUnfinishedFrameIsReadAgain(t *testing.T) {
	prefix := filepath.Join(t.TempDir(), "up")
	w, r := lane{prefix: prefix}, lane{prefix: prefix}
	check(errors.Join(w.create(0), w.send(t.Context(), []byte("hello"))))
	whole := must(os.ReadFile(w.path(0)))
	for n := range whole {
		for _, seen := range [][]byte{whole[:n], append(whole[:n:n], make([]byte, 50)...)} {
			check(os.WriteFile(w.path(0), seen, 0o600))
			if data, ok, err := r.receive(); ok || err != nil {
				t.Fatal(seen, data, err)
			}
		}
	}
	check(os.WriteFile(w.path(0), whole, 0o600))
	if data, _, err := r.receive(); string(data) != "hello" {
		t.Fatal(data, err)
	}
}
