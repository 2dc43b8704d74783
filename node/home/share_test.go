package home

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const operator, member, outsider = 1, 2, 65534

// nameCallers answers each connection with its caller.
func nameCallers(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		_, _ = conn.Read(make([]byte, 1))
		_, _ = fmt.Fprint(conn, "caller ", Caller(conn))
		_ = conn.Close()
	}
}

// call returns what the node in dir answers, or why it was not asked.
func call(dir string) string {
	conn, err := Dial(context.Background(), dir)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	must(io.WriteString(conn, "?"))
	return string(must(io.ReadAll(conn)))
}

// playSharer is a node that is open to one member, until its input ends.
func playSharer(dir string) {
	l, err := must(Claim(os.Args[1], false)).Share(dir, func(uid int) bool { return uid == member })
	if fmt.Println(err); err == nil {
		go nameCallers(l)
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

// A host is a folder that all can enter, with the test program and a sticky folder "tmp" in it.
type host struct {
	*testing.T
	top string
}

func newHost(t *testing.T) host {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to play other accounts")
	}
	h := host{t, must(os.MkdirTemp("/tmp", "souk"))}
	t.Cleanup(func() { check(os.RemoveAll(h.top)) })
	h.folder("", 0, 0o755)
	h.folder("tmp", 0, 0o777|os.ModeSticky)
	check(exec.Command("install", "-m", "755", os.Args[0], h.top+"/program").Run())
	return h
}

func (h host) folder(name string, uid int, mode os.FileMode) string {
	dir := filepath.Join(h.top, name)
	check(errors.Join(os.MkdirAll(dir, 0o700), os.Chown(dir, uid, uid), os.Chmod(dir, mode)))
	return dir
}

func (h host) as(uid uint32, role, dir string, args ...string) *exec.Cmd {
	cmd := child(role, dir, append([]string{h.top + "/program"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

func (h host) call(uid uint32, dir string) error {
	return errors.New(string(must(h.as(uid, "caller", dir).Output())))
}

// share starts a node, and returns what Share said.
func (h host) share(uid uint32, home, dir string) error {
	cmd := h.as(uid, "sharer", dir, filepath.Join(h.top, "tmp", home))
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	stop := func() { check(errors.Join(in.Close(), cmd.Wait())) }
	said := must(bufio.NewReader(out).ReadString('\n'))
	if said == "<nil>\n" {
		h.Cleanup(stop)
	} else {
		// It must let go of its home before the next one claims it.
		stop()
	}
	return errors.New(said)
}

func TestSharedNodeKnowsItsCallers(t *testing.T) {
	h := newHost(t)
	dir := h.folder("srv", operator, 0o755) + "/" + strings.Repeat("long", 40)
	wantError(t, h.call(member, h.top+"/srv"), ErrNotRunning.Error(), "operator")
	wantError(t, h.share(operator, "home", dir), "<nil>")
	check(os.Symlink("tmp/../srv/"+filepath.Base(dir), h.top+"/link"))
	wantError(t, h.call(member, dir), "caller 2")
	wantError(t, h.call(member, h.top+"/link"), "caller 2")
	wantError(t, h.call(operator, dir), "caller 1")
	wantError(t, h.call(outsider, dir), "403", "not open to your account")
	wantError(t, h.call(0, dir), "403")
	wantError(t, h.share(operator, "second", dir), "answers there already")
}

func TestShareRefusesUnfitFolders(t *testing.T) {
	h := newHost(t)
	for dir, words := range map[string]string{
		h.top + "/tmp/home/inside":           "cannot enter",
		h.top + "/tmp/souk":                  "can write in " + h.top + "/tmp",
		h.folder("open", operator, 0o777):    "can write in " + h.top + "/open",
		h.folder("foreign", outsider, 0o755): "third account",
	} {
		wantError(t, h.share(operator, "home", dir), words)
	}
}

func TestPlantedSocketGetsNothing(t *testing.T) {
	h := newHost(t)
	dir := h.folder("stranger", outsider, 0o755)
	wantError(t, h.share(outsider, "home", dir), "<nil>")
	link := h.top + "/tmp/link"
	check(errors.Join(os.Symlink(dir, link), os.Lchown(link, outsider, outsider)))
	planted := []string{link}
	for _, place := range []string{
		h.top + "/tmp", h.folder("tmp/souk", outsider, 0o755), h.folder("tmp/souk/deeper", outsider, 0o755),
		h.folder("group", 0, 0o775), h.folder("group/souk", outsider, 0o755), h.folder("mine", member, 0o777),
	} {
		check(os.Link(filepath.Join(dir, socketName), filepath.Join(place, socketName)))
		planted = append(planted, place)
	}
	for _, place := range planted {
		wantError(t, h.call(member, place), "impostor")
	}
}

func TestCallerOfTheHomeAndOfATunnel(t *testing.T) {
	h := claim(t, t.TempDir(), false)
	go nameCallers(must(h.Listen()))
	wantError(t, errors.New(call(h.dir)), fmt.Sprint("caller ", os.Geteuid()))
	_, client, server := tunnelTo(t)
	defer client.Close()
	if stray, _ := net.Pipe(); Caller(server) != os.Geteuid() || Caller(stray) != Unknown {
		t.Error(Caller(server), Caller(stray))
	}
}
