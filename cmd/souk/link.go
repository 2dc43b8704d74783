package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/souk/souk/node/client"
)

const (
	linkLogName = "link.log"
	// linksName is a folder with a file for each background link, named after its site. The link's process holds a lock
	// on that file, and ends when it is removed or replaced. So no process id is trusted, and any login node can stop it.
	linksName = "links"
)

func (c *cli) linkCommand() *cobra.Command {
	var stdio, background, stop, detached bool
	cmd := &cobra.Command{
		Use:   "link [--background] -- COMMAND... | --stdio | --stop [SITE...]",
		Short: "Connect to a site through a command, such as ssh",
		Long: `Connect to a site through a command, such as ssh. Neither site needs an open port.

The command must run 'souk link --stdio' where the other node is up, or on any login node that shares its home. It may
ask for passwords. If that node is still alone, it joins this site's grid. Tasks go on while there is no link.

A link that breaks is made again, with pauses that grow from a second to a minute, and outlasts a restart of either
node. It gives up if the first try fails or a login is refused. In the background it cannot ask for a password again;
it logs to link.log in the home, and replaces an earlier background link to the same site.`,
		Example: `  souk link -- ssh lyon souk link --stdio          until Ctrl-C
  souk link -b -- ssh oslo bin/souk link --stdio   return once the link is up, and keep it
  souk link --stop oslo`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer cancel()
			context.AfterFunc(ctx, cancel) // A second signal kills.
			switch {
			case stdio && (stop || background || len(args) > 0), stop && background:
				return usagef("link takes only one of a command, --stdio and --stop")
			case stdio && terminal(os.Stdout) != nil:
				return usagef("--stdio is the far end of 'souk link -- COMMAND', and a terminal would alter its bytes: for ssh, use -T and not -t")
			case stdio:
				return c.client().AnswerLink(ctx, os.Stdin, os.Stdout)
			case stop:
				return c.stopLinks(args)
			case len(args) == 0 || cmd.ArgsLenAtDash() != 0:
				return usagef("link takes a command after --, as in: souk link -- ssh HOST souk link --stdio")
			case background:
				return c.startLink(ctx, args)
			}
			return c.keepLink(ctx, args, detached)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&background, "background", "b", false, "return once the link is up, and keep it in the background")
	flags.BoolVar(&stop, "stop", false, "end the background links to these sites, or to all")
	flags.BoolVar(&stdio, "stdio", false, "be the far end, on standard input and output")
	flags.BoolVar(&detached, detachedFlag, false, "")
	flags.Lookup(detachedFlag).Hidden = true
	return cmd
}

// keepLink keeps a link until ctx ends. With detach, it is the process that startLink makes.
func (c *cli) keepLink(ctx context.Context, command []string, detach bool) error {
	var starter *os.File
	if detach {
		starter = starterPipe()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	note := func(format string, args ...any) { c.remark("%s %s", clock(time.Now()), fmt.Sprintf(format, args...)) }
	first := true
	err := c.client().KeepLink(ctx, client.Link{
		Command: command, Stderr: &guarded{to: c.stderr}, Note: note,
		Attended: func() bool { return terminal(c.stderr) != nil },
		Up: func(site string) {
			if !first {
				note("the link to %s is up again", site)
			} else if err := c.firstUp(ctx, stop, site, starter); err != nil {
				stop(err)
			}
			first = false
		},
	})
	if err = cmp.Or(context.Cause(ctx), err); errors.Is(err, context.Canceled) {
		return interruption("the link is closed; tasks go on at the other site")
	}
	return err
}

// firstUp says that the link is up. If there is a starter, it then leaves the terminal and lets the starter return.
func (c *cli) firstUp(ctx context.Context, stop context.CancelCauseFunc, site string, starter *os.File) error {
	say := func(how string) error {
		return c.show(map[string]string{"linked": site}, func(w io.Writer) { fmt.Fprintf(w, "The link to %s is up; %s\n", clean(site), how) })
	}
	if starter == nil {
		return say("Ctrl-C ends it")
	}
	log, err := openLog(filepath.Join(c.home, linkLogName))
	if err != nil {
		return err
	}
	defer log.Close()
	if err := holdLinkFile(ctx, filepath.Join(c.home, linksName, site), func() { stop(exit(0)) }); err != nil {
		return err
	}
	if err := say("'souk link --stop' ends it"); err != nil {
		return err
	}
	_, err = unix.Setsid()
	if err := errors.Join(err, unix.Dup2(int(log.Fd()), unix.Stdout), unix.Dup2(int(log.Fd()), unix.Stderr)); err != nil {
		return fmt.Errorf("cannot go into the background: %w", err)
	}
	go keepLogShort(ctx, log.Name())
	fmt.Fprint(starter, readyWord)
	return starter.Close()
}

// startLink runs the link in a child, which has the terminal until the link is up and speaks for itself until then.
func (c *cli) startLink(ctx context.Context, command []string) error {
	cmd := &exec.Cmd{Stdout: os.Stdout, Stderr: os.Stderr}
	said, wait, err := c.startSelf(ctx, cmd, slices.Concat([]string{"link", fmt.Sprint("--json=", c.json), "--"}, command)...)
	if err != nil || said == readyWord {
		return err
	}
	if err := wait(); cmd.ProcessState.ExitCode() < 0 {
		return fmt.Errorf("the link's process died: %w", err)
	}
	return exit(cmd.ProcessState.ExitCode())
}

// holdLinkFile makes a link's file and locks it until this process ends. It calls lost if the file goes.
func holdLinkFile(ctx context.Context, path string, lost func()) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path)); err != nil {
		return err
	}
	// A bare descriptor is never closed by the garbage collector.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", path, err)
	}
	_ = unix.Flock(fd, unix.LOCK_EX) // Without locks, --stop only returns sooner.
	mine, err := os.Stat(path)
	if err != nil {
		return err
	}
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			if now, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(mine, now) {
				lost()
			}
		}
	}()
	return nil
}

// stopLinks ends the background links to some sites, or to all, and waits for them.
func (c *cli) stopLinks(sites []string) error {
	dir := filepath.Join(c.home, linksName)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	var kept []string
	for _, e := range entries {
		if e.Name()[0] != '.' { // NFS renames a removed file for as long as it is open.
			kept = append(kept, e.Name())
		}
	}
	if len(sites) == 0 {
		sites = kept
	}
	sites = slices.Compact(slices.Sorted(slices.Values(sites)))
	if i := slices.IndexFunc(sites, func(site string) bool { return !slices.Contains(kept, site) }); i >= 0 {
		return usagef("there is no background link to %s; one in the foreground ends with Ctrl-C", sites[i])
	}
	var files []*os.File
	for _, site := range sites {
		f, err := os.Open(filepath.Join(dir, site))
		if err != nil {
			return err
		}
		defer f.Close()
		if err := os.Remove(f.Name()); err != nil {
			return err
		}
		files = append(files, f)
	}
	// A process that is suspended ends when it runs again.
	deadline := time.Now().Add(answerWithin)
	for _, f := range files {
		for errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) && time.Now().Before(deadline) {
			time.Sleep(20 * time.Millisecond)
		}
	}
	return c.show(map[string][]string{"stopped": list(sites)}, func(w io.Writer) {
		for _, site := range sites {
			fmt.Fprintf(w, "The link to %s is closed\n", clean(site))
		}
		if len(sites) == 0 {
			fmt.Fprintln(w, "There is no background link")
		}
	})
}

// guarded keeps what another machine prints from steering the terminal.
type guarded struct {
	to    io.Writer
	guard escapeGuard
}

func (g *guarded) Write(p []byte) (int, error) {
	_, err := g.to.Write(g.guard.filter(p))
	return len(p), err
}
