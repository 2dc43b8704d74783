package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/time/rate"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/lrm/local"
	"github.com/souk/souk/lrm/login"
)

// farewell is how long a deputy has to leave.
const farewell = 3 * time.Second

// A deputy is the node's end of a process that runs as a mapped account.
type deputy struct {
	process *os.Process
	session *yamux.Session
	control net.Conn
	pipes   []io.Closer
	// gone is closed once the process has ended, and lastWords may then be read.
	gone      chan struct{}
	lastWords string
}

// appoint starts an account's deputy, and returns it once that has found the account fit. With an error it may still
// return one, dismissed.
func (c *Config) appoint(ctx context.Context, account string, checkOnly bool) (d *deputy, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot run jobs as %.100q: %w", account, err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd, uid, err := become(ctx, account, c.Binary)
	if err != nil {
		return nil, err
	}
	advice := fmt.Sprintf("the account must be able to run %s, so install souk in a folder such as /usr/local/bin", c.Binary)
	if cmd.SysProcAttr.Credential == nil {
		self, _ := login.Passwd(strconv.Itoa(os.Geteuid()))
		advice = fmt.Sprintf("sudo must be installed, sudoers needs the line \"%s ALL=(%s) NOPASSWD: %s agent deputy\", and %s", self[0], account, c.Binary, advice)
	}
	if d, err = start(cmd, c.Log.With("account", account)); err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	defer context.AfterFunc(ctx, func() { _ = d.session.Close() })()
	var v verdict
	if d.control, err = d.session.Open(ctx); err == nil {
		if err = send(d.control, c.brief(uid, checkOnly)); err == nil {
			v, err = receive[verdict](d.control, maxShort)
		}
	}
	if err == nil && v.No == "" {
		return d, nil
	}
	switch left := d.dismiss(); {
	case err == nil:
		return d, errors.New(command.Words(v.No))
	case left && ctx.Err() == nil:
		return d, fmt.Errorf("its deputy ended with %q; %s", d.lastWords, advice)
	}
	return d, errors.New("its deputy did not answer in time; look for a file system or directory service that hangs")
}

func (c *Config) brief(uid int, checkOnly bool) brief {
	b := brief{
		Protocol: protocol, UID: uid, NodeUID: os.Geteuid(), Dir: c.Dir, System: c.System, CheckOnly: checkOnly,
		Site: c.Site, Epoch: c.Epoch, Setup: c.Setup, NoMemory: c.NoMemory, Poll: c.Poll, Idle: c.Idle,
	}
	b.Binary, _ = filepath.EvalSymlinks(c.Binary)
	// An operator may have moved a part of the home to another disk, and left a link.
	for _, part := range []string{".", "trust", "trust/key", "store", "files"} {
		if path, err := filepath.EvalSymlinks(filepath.Join(c.Home, part)); err == nil {
			b.Secrets = append(b.Secrets, path)
		}
	}
	env := login.Env(b.System.Options.Env)
	if b.System.Options.Env = nil; env == nil {
		env = os.Environ()
	}
	b.Env = env.Without(func(key string) bool { return !command.Impersonal(key) && key != local.VisibleGPUs })
	return b
}

// become returns the command that runs a deputy as an account, and the account's id.
func become(ctx context.Context, account, binary string) (*exec.Cmd, int, error) {
	entry, found := login.Passwd(account)
	if !found || entry[0] != account || command.CheckNames(account) != nil {
		return nil, 0, errors.New("there is no account of that name; make one, as with useradd --create-home")
	}
	uid, err := strconv.Atoi(entry[2])
	if err != nil || uid <= 0 {
		return nil, 0, errors.New("it is root; name an account without privileges")
	} else if uid == os.Geteuid() {
		return nil, 0, errors.New("it is the node's own account, which can read the node's key; name another")
	}
	cmd := exec.Command("sudo", "-n", "-u", account, "--", binary, "agent", "deputy")
	// A session of its own keeps the account from the node's terminal.
	attributes := &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		cmd = exec.Command(binary, "agent", "deputy")
		groups, err := groupsOf(ctx, account)
		if err != nil {
			return nil, 0, fmt.Errorf("cannot list its groups: %w", err)
		}
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: groups[0], Groups: groups}
	}
	cmd.SysProcAttr, cmd.Dir, cmd.Env = attributes, "/", []string{"PATH=/usr/bin:/bin"}
	return cmd, uid, nil
}

// groupsOf returns an account's groups, the primary one first.
func groupsOf(ctx context.Context, account string) (groups []uint32, err error) {
	out, err := exec.CommandContext(ctx, "/usr/bin/id", "-G", "--", account).Output()
	if err != nil {
		return nil, err
	}
	for word := range strings.SplitSeq(strings.TrimSpace(string(out)), " ") {
		gid, err := strconv.ParseUint(word, 10, 32)
		if err != nil {
			return nil, err
		}
		groups = append(groups, uint32(gid))
	}
	return groups, nil
}

func start(cmd *exec.Cmd, log *slog.Logger) (*deputy, error) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	remarks, stderr := io.Pipe()
	cmd.Stderr, cmd.WaitDelay = stderr, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d := &deputy{process: cmd.Process, pipes: []io.Closer{in, out}, gone: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		_ = stderr.Close()
	}()
	go func() {
		defer close(d.gone)
		// The account must not be able to fill the node's log.
		quota := rate.NewLimiter(rate.Every(10*time.Second), 50)
		for lines := bufio.NewScanner(remarks); lines.Scan(); {
			if d.lastWords = command.Words(lines.Text()); quota.Allow() {
				log.Info("a deputy says", "words", d.lastWords)
			}
		}
		_, _ = io.Copy(io.Discard, remarks)
	}()
	var err error
	if d.session, err = join(out, in, yamux.Client); err != nil {
		_ = in.Close()
	}
	return d, err
}

// dismiss ends the deputy, and reports whether its process has gone. Only a node that is root can force that.
func (d *deputy) dismiss() bool {
	_ = d.session.Close()
	for _, pipe := range d.pipes {
		_ = pipe.Close()
	}
	for range 2 {
		select {
		case <-d.gone:
			return true
		case <-time.After(farewell):
			_ = d.process.Kill()
		}
	}
	return false
}

func (d *deputy) peek(p peek) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	stream, err := d.session.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Reset() }()
	_ = stream.SetDeadline(time.Now().Add(farewell))
	if err := send(stream, p); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(stream, int64(p.Limit)))
}
