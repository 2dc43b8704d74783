package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/node/trust"
)

const (
	logName = "souk.log"
	// inForceName holds the settings that the running node started with, as souk.yaml may have been edited since.
	inForceName = "in-force.json"
	// detachedFlag marks a process that startSelf made.
	detachedFlag = "detached"
	readyWord    = "\x00ready"
	maxTokenSize = 64 << 10
	answerWithin = 30 * time.Second
)

// savedFlags are the flags of up that set the key of the same name in souk.yaml.
var savedFlags = []struct{ name, help string }{
	{"name", "the site's `NAME` (default: this host's)"},
	{"lrm", "the batch system, `KIND`: auto (default), local, slurm, gridengine, oar, pbs, condor, or none to only submit"},
	{"listen", "accept other sites at `HOST:PORT`; port 0 picks one and keeps it (default: open no port)"},
	{"announce", "the `HOST:PORT,...` at which other sites reach that port, if not the same"},
	{"cpus", "offer at most `N` cores"},
	{"gpus", "a local site has `N` GPUs; no effect on a cluster"},
	{"mem", "a local site has `SIZE` of memory, as in 64G; no effect on a cluster"},
	{"price", "`CREDITS` per core-hour (default 0)"},
	{"gpu-price", "`CREDITS` per GPU-hour (default 0)"},
}

type upOptions struct {
	settings             map[string]string
	token                string
	foreground, takeover bool
}

func (c *cli) upCommand() *cobra.Command {
	var (
		o        upOptions
		detached bool
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start this site's node",
		Long: `Start this site's node in the background, and return when it is ready.

The flags that describe the site are saved to souk.yaml in the home, so a bare 'souk up' restarts the same site.
The node's log is souk.log, beside it.`,
		Example: `  souk up                                      run jobs on this machine or its cluster
  souk up --name lyon --listen 0.0.0.0:7100    a site that others can join
  souk up --lrm none --join TOKEN              join a grid, only to submit`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.read(cmd); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal kills.
			if detached {
				return c.runDetached(ctx)
			}
			return c.up(ctx, o)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, f := range savedFlags {
		flags.String(f.name, "", f.help)
	}
	flags.StringVar(&o.token, "join", "", "join the grid that issued `TOKEN`; - reads it from standard input")
	flags.BoolVar(&o.foreground, "foreground", false, "stay attached and log to standard error, as a service manager expects")
	flags.BoolVar(&o.takeover, "takeover", false, "take the home from a node whose host has died")
	flags.BoolVar(&detached, detachedFlag, false, "")
	flags.Lookup(detachedFlag).Hidden = true
	return cmd
}

// read checks the saved flags that were given, and fetches the token.
func (o *upOptions) read(cmd *cobra.Command) error {
	o.settings = map[string]string{}
	for _, f := range savedFlags {
		if flag, key := cmd.Flag(f.name), strings.ReplaceAll(f.name, "-", "_"); flag.Changed {
			o.settings[key] = flag.Value.String()
			if err := config.Check(key, o.settings[key]); err != nil {
				return usagef("--%s: %w", f.name, err)
			}
		}
	}
	if o.token == "-" {
		var err error
		if o.token, err = readToken(cmd.InOrStdin()); err != nil {
			return usagef("--join -: cannot read the token: %w", err)
		}
	}
	if o.token = strings.Trim(o.token, "\ufeff \t\r\n"); o.token == "" && cmd.Flag("join").Changed {
		return usagef("--join: the token is empty; get one with 'souk invite' at a site of the grid")
	}
	if _, err := trust.ParseToken(o.token); o.token != "" && err != nil {
		return usagef("--join: %w", err)
	}
	return nil
}

// readToken reads one line from a terminal, and everything from a pipe or a file.
func readToken(in io.Reader) (token string, err error) {
	if f, ok := in.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		fmt.Fprint(os.Stderr, "Token: ")
		_, err := fmt.Fscanln(f, &token)
		return token, err
	}
	text, err := io.ReadAll(io.LimitReader(in, maxTokenSize))
	return string(text), err
}

// draft applies the flags to souk.yaml, in memory.
func (c *cli) draft(settings map[string]string) (*config.Draft, error) {
	if saved, err := config.Load(c.home); err == nil {
		host, port, _ := net.SplitHostPort(settings["listen"])
		if savedHost, _, err := net.SplitHostPort(saved.Listen); err == nil && port == "0" && host == savedHost {
			delete(settings, "listen") // Other sites know the port that was picked.
		}
	}
	draft, err := config.Edit(c.home, settings)
	if err == nil {
		// The default name is saved too, so that the site keeps it on another login node.
		settings["name"] = draft.Config.Name
		draft, err = config.Edit(c.home, settings)
	}
	if err != nil {
		return nil, usageError{err}
	}
	return draft, nil
}

func (c *cli) up(ctx context.Context, o upOptions) error {
	if !o.foreground && !home.Elsewhere(c.home) {
		if running, err := c.describe(ctx); err == nil {
			return c.alreadyUp(ctx, running, o)
		} else if !client.Away(err) {
			return err
		}
	}
	draft, err := c.draft(o.settings)
	if err != nil {
		return err
	}
	// Holding the home for the change keeps it from a node that runs, here or on another host.
	if err := c.holding(o.takeover, draft.Save); err != nil {
		return err
	}
	start := c.startDetached
	if o.foreground {
		start = c.startAttached
	}
	nodeCtx, stop := context.WithCancel(ctx)
	defer stop()
	wait, err := start(nodeCtx)
	if err == nil {
		if err = c.greet(ctx, o.token, "is up"); err != nil {
			stop()
			_ = wait()
		}
	}
	if err != nil {
		_ = c.holding(false, draft.Undo) // It fails if another up has won the home, and with it the file.
		return err
	}
	if o.foreground {
		c.tellServiceManager()
		return wait()
	}
	return nil
}

func (c *cli) holding(takeover bool, change func() error) error {
	hold, err := home.Claim(c.home, takeover)
	if err != nil {
		return err
	}
	return errors.Join(change(), hold.Release())
}

// describe asks the node about itself, and gives up on one that is frozen.
func (c *cli) describe(ctx context.Context) (api.Node, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerWithin,
		fmt.Errorf("the node does not answer: see %s, and whether its process is suspended", filepath.Join(c.home, logName)))
	defer cancel()
	running, err := c.client().Node(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return running, err
}

func (c *cli) alreadyUp(ctx context.Context, running api.Node, o upOptions) error {
	if running.User != "" {
		if len(o.settings) > 0 {
			return fmt.Errorf("%s is another account's node, and only its operator can change its settings", running.Name)
		}
		return c.greet(ctx, o.token, "is already up")
	}
	draft, err := c.draft(o.settings)
	if err != nil {
		return err
	}
	var inForce config.Config
	if text, err := os.ReadFile(filepath.Join(c.home, inForceName)); err != nil || json.Unmarshal(text, &inForce) != nil {
		if inForce, err = config.Load(c.home); err != nil {
			return usageError{err}
		}
	}
	if !reflect.DeepEqual(draft.Config, inForce) {
		return fmt.Errorf("%s is already up on %s, as process %d, with other settings: run 'souk down' first; running tasks go on meanwhile",
			running.Name, running.Host, running.PID)
	}
	return c.greet(ctx, o.token, "is already up")
}

// greet joins the grid if there is a token, and prints the node.
func (c *cli) greet(ctx context.Context, token, state string) error {
	if token != "" {
		if err := c.client().Join(ctx, token); err != nil {
			return fmt.Errorf("cannot join: %w", err)
		}
		state += " and has joined the grid"
	}
	running, err := c.describe(ctx)
	if err != nil {
		return err
	}
	port := "no open port"
	if running.Listen != "" {
		port = "listening on " + running.Listen
	}
	return c.show(running, func(w io.Writer) {
		fmt.Fprintf(w, "%s %s: LRM %s, %s, process %d\n", running.Name, state, running.LRM, port, running.PID)
	})
}

// startAttached runs the node in this process, and returns when it is ready. It stops with ctx.
func (c *cli) startAttached(ctx context.Context) (wait func() error, err error) {
	ready, ended, inForce := make(chan struct{}), make(chan error, 1), filepath.Join(c.home, inForceName)
	log := slog.New(slog.NewTextHandler(c.stderr, nil))
	go func() {
		ended <- node.Run(ctx, node.Options{Home: c.home, Version: buildVersion(), Log: log, Ready: func() { close(ready) }})
	}()
	select {
	case <-ready:
	case err := <-ended:
		return nil, cmp.Or(err, errors.New("the node was stopped before it was ready"))
	}
	// Without this record, souk.yaml stands in for it.
	_ = os.Remove(inForce)
	if settings, err := config.Load(c.home); err == nil {
		text, _ := json.Marshal(settings)
		_ = os.WriteFile(inForce, text, 0o600)
	}
	return func() error { return <-ended }, nil
}

// runDetached is the process that startDetached makes.
func (c *cli) runDetached(ctx context.Context) error {
	starter := starterPipe()
	wait, err := c.startAttached(ctx)
	if err != nil {
		fmt.Fprint(starter, err)
		return err
	}
	fmt.Fprint(starter, readyWord)
	_ = starter.Close()
	go keepLogShort(ctx, filepath.Join(c.home, logName))
	return wait()
}

// startDetached runs the node in a session of its own, and returns when it is ready.
func (c *cli) startDetached(ctx context.Context) (wait func() error, err error) {
	log, err := openLog(filepath.Join(c.home, logName))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := &exec.Cmd{Dir: "/", Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	said, wait, err := c.startSelf(ctx, cmd, "up", "--foreground")
	if err != nil || said == readyWord {
		return wait, err
	}
	if ended := wait(); said == "" {
		return nil, fmt.Errorf("the node died as it started (%w): see %s", ended, log.Name())
	}
	return nil, errors.New(said)
}

// startSelf runs a detached command of this program as cmd, and returns what that writes to its starterPipe. If ctx ends
// before that, or during wait, the process is stopped.
func (c *cli) startSelf(ctx context.Context, cmd *exec.Cmd, args ...string) (said string, wait func() error, err error) {
	if cmd.Path, err = os.Executable(); err != nil {
		return "", nil, err
	}
	news, starter, err := os.Pipe()
	if err != nil {
		return "", nil, err
	}
	defer news.Close()
	cmd.Args = slices.Concat([]string{cmd.Path, args[0], "--" + detachedFlag, "--home", c.home}, args[1:])
	cmd.ExtraFiles = []*os.File{starter}
	if err := errors.Join(cmd.Start(), starter.Close()); err != nil {
		return "", nil, fmt.Errorf("cannot start a background process: %w", err)
	}
	stop := func() { _ = cmd.Process.Signal(syscall.SIGTERM) }
	defer context.AfterFunc(ctx, stop)()
	text, _ := io.ReadAll(news)
	return string(text), func() error {
		defer context.AfterFunc(ctx, stop)()
		return cmd.Wait()
	}, nil
}

// starterPipe is where a process that startSelf made writes readyWord, or else what stopped it.
func starterPipe() *os.File {
	const descriptor = 3
	syscall.CloseOnExec(descriptor)
	return os.NewFile(descriptor, "starter")
}
