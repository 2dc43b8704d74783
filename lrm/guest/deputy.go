package guest

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sys/unix"

	"github.com/souk/souk/lrm/fleet"
	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/negotiation/queue"
	"github.com/souk/souk/store/codec"
)

// Deputy is the whole life of a deputy, which ends with its standard input. It takes the process over.
func Deputy() error {
	shed()
	session, err := join(os.Stdin, os.Stdout, yamux.Server)
	if err != nil {
		return err
	}
	control, err := session.Accept()
	if err != nil {
		return errors.New("a deputy is started by a node, which speaks to it on standard input")
	}
	b, err := receive[brief](control, codec.MaxSize)
	if err != nil {
		return err
	}
	node := &principal{session: session, control: control}
	config, err := b.prepare()
	var f *fleet.Fleet
	if err == nil && !b.CheckOnly {
		config.Principal, config.Notify = node, node.notify
		f, err = fleet.New(config)
	}
	var v verdict
	if err != nil {
		v.No = err.Error()
	}
	if _ = send(control, v); f == nil {
		// To leave now might lose the verdict.
		<-session.CloseChan()
		return nil
	}
	defer f.Close()
	node.fleet = f
	go answerAll(session, func(p peek, stream net.Conn) {
		output, _ := f.Output(p.Tag, p.Lease, p.Task, p.Part, p.Offset, p.Limit)
		_, _ = stream.Write(output)
	})
	for {
		i, err := receive[instruction](control, codec.MaxSize)
		switch {
		case err != nil:
			return nil
		case i.Command != nil:
			f.Do(*i.Command)
		default:
			f.Sweep(i.Known)
			go func() { _ = node.report(report{Tidy: f.Tidy()}) }()
		}
	}
}

// shed drops what the process has inherited, which its agents would inherit in turn.
func shed() {
	os.Clearenv()
	syscall.Umask(0o022)
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 4))
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		// Those that Go has opened are marked to close on exec.
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// prepare checks the account, takes on its environment, and returns most of its fleet's settings.
func (b *brief) prepare() (c fleet.Config, err error) {
	if b.Protocol != protocol {
		return c, errors.New("the souk program has been replaced by another version; restart the node")
	}
	if os.Getuid() != b.UID || os.Geteuid() != b.UID {
		return c, fmt.Errorf("sudo ran its deputy with the user id %d; correct sudoers", os.Geteuid())
	}
	if err := b.checkRights(); err != nil {
		return c, err
	}
	env := login.Account().With(b.Env...)
	for _, pair := range env {
		key, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(key, value)
	}
	c = fleet.Config{
		Local: b.System.Name == queue.Local, NoMemory: b.NoMemory, Site: b.Site, Epoch: b.Epoch, Binary: b.Binary,
		Setup: b.Setup, Poll: b.Poll, Idle: b.Idle, Log: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	if c.WorkDir, err = b.makeWorkDir(env); err != nil {
		return c, fmt.Errorf("it has no private folder for allocations: %w; give it a home that compute nodes share, or set guest_dir", err)
	}
	c.Driver, err = b.System.Driver(c.WorkDir)
	return c, err
}
