// Souk joins batch clusters into one grid with no broker. This is its command line: flags in, tables out.
//
// Each command is a method of cli that returns a cobra command, and root lists them. A command reaches the node through
// package client, prints its data with show and its remarks with remark, and returns an error that exitCode turns into
// the exit code.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/node/api"
	"github.com/souk/souk/node/client"
	"github.com/souk/souk/node/home"
)

func main() {
	c := &cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(c.execute(context.Background(), os.Args[1:]))
}

// cli is what all commands share.
type cli struct {
	// home is the node's folder. It is absolute by the time that a command runs.
	home           string
	json           bool
	stdin          io.Reader
	stdout, stderr io.Writer

	node *client.Client
	// parsed is set once the command line has been accepted, so that earlier errors count as bad usage.
	parsed bool
}

func (c *cli) client() *client.Client {
	if c.node == nil {
		c.node = client.New(c.home)
	}
	return c.node
}

func (c *cli) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "souk",
		Short: "Run jobs wherever there is room, on a grid of clusters with no broker",
		Example: `  souk demo                                   see three sites share a job
  souk up                                     start this machine's node
  souk run -a 1-100 --send in.csv ./fit.sh    run 100 tasks and fetch their files`,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			c.parsed = true
			if c.home == "" {
				c.home = home.Default()
			}
			c.home, err = filepath.Abs(c.home)
			return err
		},
	}
	root.PersistentFlags().StringVar(&c.home, "home", "", "the `DIR` that holds the node (default $SOUK_HOME, or souk under $XDG_STATE_HOME)")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print JSON")

	group(root, "Running jobs:",
		c.run(),
		c.submit(),
		c.bids(),
		c.plans(),
		c.spec(),
		c.graph(),
		c.policy(),
	)
	group(root, "Following jobs (a JOB is an id such as lyon-42, or last; lyon-42.7 is one task, and lyon-42.count one step):",
		c.jobs(),
		c.status(),
		c.wait(),
		c.logs(),
		c.get(),
		c.explain(),
		c.advice(),
		c.replan(),
		c.cancel(),
		c.suspend(),
		c.proceed(),
		c.retry(),
		c.rm(),
	)
	group(root, "Reserving cores:",
		c.reserve(),
		c.reservations(),
		c.release(),
	)
	group(root, "Sites:",
		c.demo(),
		c.upCommand(),
		c.downCommand(),
		c.drain(),
		c.resume(),
		c.downtime(),
		c.invite(),
		c.revoke(),
		c.linkCommand(),
		c.peers(),
		c.web(),
		c.data(),
		c.doctor(),
	)
	group(root, "Trading with other owners:",
		c.access(),
		c.ledger(),
	)
	group(root, "Asking what if:",
		c.sim(),
	)
	group(root, "For other programs:",
		c.metrics(),
		c.schema(),
		c.man(),
	)
	root.AddCommand(c.version())
	root.AddCommand(c.agent())
	return root
}

// group adds commands under a heading of the help page.
func group(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// family gives cmd subcommands. Left to itself, cobra would answer a mistyped one with the help page and exit 0.
func family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	var names []string
	for _, member := range members {
		names = append(names, member.Name())
	}
	cmd.AddCommand(members...)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return usagef("%s takes one of %s\nSee '%s --help'.", cmd.Name(), strings.Join(names, ", "), cmd.CommandPath())
	}
	return cmd
}

// execute runs one command line, reports its error if it has one, and returns the exit code.
func (c *cli) execute(ctx context.Context, args []string) int {
	root := c.root()
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		c.completeAll(root)
	}
	root.SetArgs(args)
	root.SetIn(c.stdin)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if code, silent := errors.AsType[exit](err); silent || err == nil {
		return int(code)
	}
	if !c.parsed {
		err = usagef("%w\nSee '%s --help'.", err, cmd.CommandPath())
		// Parsing may have stopped before it came to --json.
		end := slices.Index(append(args, "--"), "--")
		c.json = c.json || slices.Contains(args[:end], "--json")
	}
	if c.json {
		_ = c.printJSON(api.Error{Message: err.Error()}) // There is nowhere left to report a failure.
	} else {
		c.remark("%v", err)
	}
	return exitCode(err)
}

// exit ends a command with a code and no message.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// interruption is the message with which a command ends on Ctrl-C.
type interruption string

func (i interruption) Error() string { return string(i) }

// usageError blames the user's command line or files.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
	refusal, refused := errors.AsType[*api.Error](err)
	_, misused := errors.AsType[usageError](err)
	_, badInput := errors.AsType[*client.InputError](err)
	_, interrupted := errors.AsType[interruption](err)
	switch {
	case interrupted:
		return 130
	case refused && refusal.NoCommand:
		return 127
	case misused, badInput, refused && (refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusNotFound):
		return 2
	}
	return 1
}
